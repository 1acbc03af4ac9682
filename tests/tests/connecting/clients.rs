//! Runs kubectl, the plugin and the operator with one kubeconfig and one environment.

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::Command;

use muster_testbed::programs::{control_plane, find, workspace_binary};
use muster_testbed::{Process, Scratch, TestBed};
use serde_json::Value;

use crate::forward_proxy::ForwardProxy;

pub struct Clients {
    pub bed: TestBed,
    pub folder: Scratch,
    pub proxy: ForwardProxy,
    /// A command that each client is run under.
    pub wrapper: Vec<OsString>,
    kubectl: PathBuf,
}

impl Clients {
    pub async fn start() -> Self {
        Self {
            bed: TestBed::start().await.unwrap(),
            folder: Scratch::new().unwrap(),
            proxy: ForwardProxy::start().await,
            wrapper: Vec::new(),
            kubectl: control_plane().await.unwrap().kubectl,
        }
    }

    /// From now on these names lead to loopback, for the clients alone.
    pub fn resolve(&mut self, names: &str) {
        let hosts = self.folder.write("hosts", format!("127.0.0.1 {names}\n"));
        let script = r#"mount --bind "$0" /etc/hosts && exec "$@""#;
        self.wrapper = vec![find("unshare").unwrap().into()];
        let words = ["--map-root-user", "--mount", "sh", "-c", script];
        self.wrapper.extend(words.map(OsString::from));
        self.wrapper.push(hosts.unwrap().into());
    }

    /// The admin's kubeconfig, with these fields of its cluster replaced.
    pub fn kubeconfig(&self, cluster: Value) -> Value {
        let text = std::fs::read(self.bed.plane.kubeconfig().path()).unwrap();
        let mut kubeconfig: Value = serde_json::from_slice(&text).unwrap();
        for (key, value) in cluster.as_object().unwrap() {
            kubeconfig["clusters"][0]["cluster"][key] = value.clone();
        }
        kubeconfig
    }

    /// As the file that `KUBECONFIG` names unless a case sets that.
    pub fn save(&self, kubeconfig: impl ToString) {
        self.folder.write("config", kubeconfig.to_string()).unwrap();
    }

    /// kubectl, the plugin and the operator. `variables` are `NAME=VALUE;…`, in which `@PROXY`
    /// and `@PORT` stand for the proxy's address and the API server's port.
    pub fn commands(&self, variables: &str) -> [Command; 3] {
        let ours = |name| workspace_binary(name).unwrap();
        let lines = [
            (self.kubectl.clone(), "get nodes"),
            (ours("kubectl-muster"), "status"),
            (ours("muster-operator"), "--dry-run --cluster-id=any"),
        ];
        let variables = (variables.replace("@PROXY", &self.proxy.address))
            .replace("@PORT", &self.bed.plane.port().to_string());
        lines.map(|(program, arguments)| {
            let mut words = self.wrapper.iter().cloned().chain([program.into()]);
            let mut command = Command::new(words.next().unwrap());
            command.args(words).args(arguments.split(' ')).env_clear();
            command.envs(self.bed.cloud.environment("dummy"));
            command.env("PATH", "/usr/bin:/bin");
            command.env("HOME", self.folder.path());
            command.env("KUBECONFIG", self.folder.path().join("config"));
            command.envs(variables.split(';').filter_map(|one| one.split_once('=')));
            command
        })
    }

    /// Each must be let in by the API server, and by that route.
    pub async fn all_reach(&self, case: &str, variables: &str, route: &str) {
        // With no NodeGroup to show, the plugin's answer is a no.
        let expected = [("kubectl", 0), ("plugin", 1), ("operator", 0)];
        for (mut command, (name, code)) in self.commands(variables).into_iter().zip(expected) {
            let process = Process::spawn(&mut command).unwrap();
            let what = format!("{name}, {case}, {variables}");
            muster_testbed::eventually(&what, async || process.exit_status().is_some()).await;
            let status = process.exited().await;
            assert_eq!(status.code(), Some(code), "{what}: {}", process.stderr());
            assert_eq!(self.proxy.take_route(), route, "{what}");
        }
    }

    /// Both of ours must stop, say `phrase`, and not quote the word `s3cret`.
    pub async fn ours_refuse(&self, variables: &str, phrase: &str) {
        for mut command in self.commands(variables).into_iter().skip(1) {
            let process = Process::spawn(&mut command).unwrap();
            muster_testbed::eventually(phrase, async || process.exit_status().is_some()).await;
            let said = process.stderr();
            assert!(!process.exited().await.success());
            assert!(said.contains(phrase) && !said.contains("s3cret"), "{said}");
        }
    }
}
