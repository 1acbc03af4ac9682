//! An instance in Linux namespaces, whose image has a real containerd and kubelet.
//!
//! It has its own /etc, /opt, /run and /var/lib, and a network of loopback alone, on which the
//! ports of its IMDS, the cloud and the API server are relayed. `machine-init` stands in for systemd.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use anyhow::{Context, Result, ensure};
use tokio::net::{TcpStream, UnixListener};

use crate::cloud::{Cloud, ImdsServer, Instance};
use crate::programs::{find, workspace_binary};
use crate::wait::{PATIENCE, holds_within};
use crate::{ControlPlane, Process, Scratch, Task, background};

/// Every kubelet on a [`Machine`] needs this flag, for the settings that a user namespace calls for.
pub const SANDBOX_FLAG: &str = "--config-dir=/etc/sandbox";

const IMAGE: &[(&str, &str)] = &[
    ("boot.sh", include_str!("boot.sh")),
    ("etc/hosts", "127.0.0.1 localhost\n"),
    ("etc/machine-id", "0123456789abcdef0123456789abcdef\n"),
    ("etc/os-release", "PRETTY_NAME=\"Muster test machine\"\n"),
    ("etc/resolv.conf", ""),
    (
        "etc/sandbox/sandbox.conf",
        "apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
featureGates: {KubeletInUserNamespace: true}
cgroupDriver: cgroupfs
cgroupsPerQOS: false
enforceNodeAllocatable: [none]
failCgroupV1: false
failSwapOn: false
localStorageCapacityIsolation: false
makeIPTablesUtilChains: false
nodeStatusReportFrequency: 2s
nodeStatusUpdateFrequency: 1s
",
    ),
    (
        "etc/containerd/config.toml",
        "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\".containerd]\nsnapshotter = \"native\"\n",
    ),
    (
        "etc/cni/net.d/10-test.conflist",
        r#"{"cniVersion": "1.0.0", "name": "test", "plugins": [{"type": "loopback"}]}"#,
    ),
];
const FOLDERS: &[&str] = &["opt", "sockets", "usr/local/bin", "var/lib", "var/log"];
const LOG_LINES: usize = 25;

pub struct Machine {
    pub instance: Instance,
    init: Option<Process>,
    programs: Vec<PathBuf>,
    environment: [(&'static str, String); 2],
    disk: Scratch,
    _relays: Vec<Task>,
    _imds: ImdsServer,
}

impl Machine {
    /// `extra_programs` go into /usr/local/bin, beside the kubelet.
    pub async fn boot(
        instance: Instance,
        cloud: &Cloud,
        plane: Option<&ControlPlane>,
        extra_programs: &[PathBuf],
    ) -> Result<Self> {
        for program in ["unshare", "nsenter", "ip"] {
            find(program)?;
        }
        let mut programs = vec![
            find("kubelet")?,
            find("containerd")?,
            workspace_binary("machine-init")?,
        ];
        programs.extend_from_slice(extra_programs);
        let disk = Scratch::new()?;
        for folder in FOLDERS {
            fs::create_dir_all(disk.path().join(folder))?;
        }
        let mut imds = cloud.imds_server(&instance.id, [127, 0, 0, 1])?;
        imds.listen()?;
        let imds_port = imds.endpoint().parse::<http::Uri>()?.port_u16();
        let ports = [imds_port, Some(cloud.port()), plane.map(ControlPlane::port)];
        let relays = ports.into_iter().flatten().map(|p| relay(disk.path(), p));
        let mut machine = Self {
            instance,
            init: None,
            programs,
            environment: [
                ("AWS_EC2_METADATA_SERVICE_ENDPOINT", imds.endpoint()),
                ("AWS_ENDPOINT_URL", cloud.endpoint()),
            ],
            _relays: relays.collect::<Result<_>>()?,
            disk,
            _imds: imds,
        };
        for (path, content) in IMAGE {
            machine.write(path, content)?;
        }
        machine.reboot().await?;
        Ok(machine)
    }

    /// Kills everything at once and starts the enabled units again. Only /run is lost.
    pub async fn reboot(&mut self) -> Result<()> {
        self.init = None;
        let ip = self.instance.ipv4().context("a machine needs IPv4")?;
        let init = Process::spawn(
            self.clean_command("unshare")
                .args(["--user", "--map-root-user", "--net", "--mount", "--uts"])
                .args(["--pid", "--fork", "--kill-child", "--mount-proc", "sh"])
                .args([&self.path("boot.sh"), self.disk.path()])
                .arg(ip.to_string())
                .args(&self.programs),
        )?;
        let has_booted = || init.stdout().contains("booted");
        holds_within(PATIENCE, async || {
            has_booted() || init.exit_status().is_some()
        })
        .await;
        ensure!(
            has_booted(),
            "the machine did not boot\n{}",
            init.log_tail()
        );
        self.init = Some(init);
        Ok(())
    }

    /// Where the machine's `path` is on ours. It must not be under /run.
    pub fn path(&self, path: &str) -> PathBuf {
        self.disk.path().join(path.trim_start_matches('/'))
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        let path = self.path(path);
        fs::create_dir_all(path.parent().context("the path has no folder")?)?;
        Ok(fs::write(path, content)?)
    }

    /// Runs a shell script on the machine, and returns its standard output if it succeeds.
    pub fn sh(&self, script: &str) -> Result<String> {
        let output = self.output_of(script)?;
        let stdout = String::from_utf8_lossy(&output.stdout).into_owned();
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "{script}\n{stdout}{stderr}");
        Ok(stdout)
    }

    fn output_of(&self, script: &str) -> Result<Output> {
        let pid = self.init.as_ref().context("the machine is off")?.pid();
        let output = (self.clean_command("nsenter"))
            .args(["--target", &pid.to_string(), "--preserve-credentials"])
            .args(["--user", "--net", "--mount", "--uts"])
            .arg(format!("--pid=/proc/{pid}/ns/pid_for_children"))
            .args(["sh", "-c", script])
            .output();
        Ok(output?)
    }

    /// Whether the unit's main process runs.
    pub fn is_active(&self, unit: &str) -> bool {
        self.sh(&format!("systemctl is-active {unit}")).is_ok()
    }

    /// What the unit has printed, over all boots.
    pub fn log(&self, unit: &str) -> String {
        let log = fs::read(self.path(&format!("var/log/{unit}.service.log")));
        String::from_utf8_lossy(&log.unwrap_or_default()).into_owned()
    }

    fn clean_command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        (command.env_clear().envs(self.environment.clone()))
            .env("PATH", "/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin");
        command
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        if !std::thread::panicking() {
            return;
        }
        for unit in ["muster-nodeup", "muster-pool-watch", "kubelet"] {
            let log = self.log(unit);
            let lines: Vec<_> = log.lines().collect();
            let tail = &lines[lines.len().saturating_sub(LOG_LINES)..];
            eprintln!("--- end of {unit}'s log ---\n{}", tail.join("\n"));
        }
    }
}

/// Our half of a relay: a socket file, named after the port, that leads to that port here.
fn relay(disk: &Path, port: u16) -> Result<Task> {
    let socket = disk.join(format!("sockets/{port}"));
    let listener = background::enter(|| UnixListener::bind(socket))?;
    Ok(Task::spawn(async move {
        while let Ok((mut inside, _)) = listener.accept().await {
            tokio::spawn(async move {
                let mut outside = TcpStream::connect(("127.0.0.1", port)).await?;
                tokio::io::copy_bidirectional(&mut inside, &mut outside).await
            });
        }
    }))
}
