//! The upstream cloud-controller-manager, kept away from every real service.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};

use crate::cloud::{CLUSTER_ID, REGION};
use crate::{Process, Scratch, TestBed, programs};

pub(super) const UPSTREAM_KEY: &str = "AKIAUPSTREAM";
const NODE_CONTROLLERS: &str =
    "--controllers=cloud-node-controller,cloud-node-lifecycle-controller";
const ENTERED: &str = "MUSTER_BENCH_ISOLATED";
/// The kernel puts these in every namespace once their modules are loaded. They lead nowhere.
const FALLBACK_TUNNELS: [&str; 9] = [
    "erspan0", "gre0", "gretap0", "ip6_vti0", "ip6gre0", "ip6tnl0", "ip_vti0", "sit0", "tunl0",
];

fn is_isolated() -> bool {
    std::fs::read_to_string("/proc/self/net/dev").is_ok_and(|table| has_only_loopback(&table))
}

fn has_only_loopback(table: &str) -> bool {
    let mut names = table
        .lines()
        .filter_map(|line| Some(line.split_once(':')?.0.trim()));
    names.clone().any(|name| name == "lo")
        && names.all(|name| name == "lo" || FALLBACK_TUNNELS.contains(&name))
}

/// Unless only loopback can be reached, starts this command afresh where that is so.
pub(super) fn enter_isolation() -> Result<()> {
    if is_isolated() || std::env::var_os(ENTERED).is_some() {
        return Ok(());
    }
    programs::find("unshare")?;
    programs::find("ip")?;
    let error = Command::new(programs::workspace_root().join(".ci/isolated"))
        .arg(std::env::current_exe()?)
        .args(std::env::args_os().skip(1))
        .env(ENTERED, "1")
        .exec();
    Err(error).context("cannot enter a network namespace")
}

pub(super) struct Upstream {
    program: PathBuf,
    folder: Scratch,
}

impl Upstream {
    pub fn new(program: &Path) -> Result<Self> {
        // One misspelt word in its config would send its calls to the real AWS.
        ensure!(
            is_isolated(),
            "upstream runs only in a network namespace that has nothing but loopback"
        );
        let program = program.canonicalize();
        Ok(Self {
            program: program.context("--upstream names no file")?,
            folder: Scratch::new()?,
        })
    }

    pub fn version(&self) -> Result<String> {
        super::setting::version_of(&self.program, "--version")
    }

    /// Runs its two node controllers, unless `flags` name others. `config` adds to `[Global]`.
    pub fn spawn(&self, bed: &TestBed, flags: &[String], config: &str) -> Result<Process> {
        let endpoint = bed.cloud.endpoint();
        // A VPC, a subnet and a cluster id together spare it from looking up its own instance.
        let config = format!(
            "[Global]\nRegion = {REGION}\nVPC = vpc-1\nSubnetID = subnet-1\n\
             KubernetesClusterID = {CLUSTER_ID}\n{config}\n\
             [ServiceOverride \"1\"]\nService = EC2\nRegion = {REGION}\nURL = {endpoint}\n\
             SigningRegion = {REGION}\nSigningName = ec2\n"
        );
        let config = self.folder.write("cloud.config", config)?;
        let kubeconfig = bed.plane.kubeconfig_for("upstream", &["system:masters"]);
        let mut command = Command::new(&self.program);
        command
            .env_clear()
            .env("HOME", self.folder.path())
            .envs(bed.cloud.environment(UPSTREAM_KEY))
            .env("AWS_EC2_METADATA_DISABLED", "true")
            .arg(format!("--cloud-config={}", config.display()))
            .arg(format!("--kubeconfig={}", kubeconfig.path().display()))
            .args(["--cloud-provider=aws", "--configure-cloud-routes=false"])
            .args(["--leader-elect=false", "--secure-port=0"]);
        if !flags.iter().any(|flag| flag.starts_with("--controllers=")) {
            command.arg(NODE_CONTROLLERS);
        }
        Process::spawn(command.args(flags))
    }
}

pub(super) fn tuned_flags(workers: u32) -> Vec<String> {
    vec![
        format!("--concurrent-node-syncs={workers}"),
        "--kube-api-qps=100000".into(),
        "--kube-api-burst=100000".into(),
    ]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_real_interface_means_that_we_are_not_isolated() {
        let head = "Inter-|   Receive\n face |bytes    packets\n";
        assert!(has_only_loopback(&format!(
            "{head}    lo: 0 0\n  sit0: 0 0\n"
        )));
        assert!(!has_only_loopback(&format!(
            "{head}    lo: 0 0\n  eth0: 0 0\n"
        )));
        assert!(!has_only_loopback(head));
    }
}
