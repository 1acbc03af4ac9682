//! The userdata and units in deploy/.

use std::fs;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use muster_testbed::kubelet::{BOOTSTRAP_TOKEN, Machine};
use muster_testbed::programs::{find, workspace_binary, workspace_root};
use muster_testbed::{Cloud, Scratch};
use serde_json::Value;
use sha2::{Digest, Sha256};

use crate::folder_node::*;

pub const USERDATA: [&str; 4] = [
    "self-managed.mime",
    "kubeadm.mime",
    "eks-al2023.mime",
    "kops.yaml",
];
/// kops adds its own script of about 4 KB, and EC2 takes 16 KB in all.
const MAX_USERDATA_BYTES: usize = 8 * 1024;

/// A file of deploy/userdata/, with its capitalised blanks filled in as a user would.
pub fn userdata(name: &str, api_server: &str, ca: &str) -> String {
    let nodeup = workspace_binary("nodeup").unwrap();
    let path = workspace_root().join("deploy/userdata").join(name);
    let mut text = fs::read_to_string(path).unwrap();
    if name == "kops.yaml" {
        let group: Value = serde_saphyr::from_str(&text).unwrap();
        text = group["spec"]["additionalUserData"][0]["content"]
            .as_str()
            .unwrap()
            .into();
    }
    // A machine has the binary there, in place of a download site.
    text.replace("NODEUP_URL", "file:///usr/local/bin/nodeup")
        .replace(
            "NODEUP_SHA256",
            &hex::encode(Sha256::digest(fs::read(nodeup).unwrap())),
        )
        .replace("API_SERVER", api_server)
        .replace("CA_BASE64", &BASE64_STANDARD.encode(ca))
        .replace("BOOTSTRAP_TOKEN", BOOTSTRAP_TOKEN)
        .replace("CLUSTER_DNS", "10.96.0.10")
}

/// The part that cloud-init runs.
pub fn script(userdata: &str) -> &str {
    let start = userdata.find("#!/bin/sh").unwrap();
    userdata[start..].split("\n--part").next().unwrap()
}

fn sample(name: &str) -> String {
    userdata(name, "api.example.com:6443", &certificate("ca", 2100))
        .replace("CLUSTER_NAME", "prod")
        .replace("SERVICE_CIDR", "10.96.0.0/12")
        .replace("CA_HASH", "0f3a")
}

#[test]
fn each_userdata_fits_and_holds_a_valid_config() {
    let node = FolderNode::new(&[]);
    for name in USERDATA {
        let text = sample(name);
        assert!(text.len() < MAX_USERDATA_BYTES, "{name}");
        let written = text
            .split("CONFIG")
            .nth(1)
            .map(|c| c.trim_start_matches('\''));
        let config = written.unwrap_or(&text);
        // The settings that the comments offer must work too.
        let mut uncommented = config.to_owned();
        for key in ["warmPool:", "lifecycleHook:", "node:"] {
            uncommented = uncommented.replace(&format!("# {key}"), key);
        }
        for variant in [config, &uncommented] {
            node.write("../userdata", variant);
            node.nodeup(&["check-config", "userdata"]).expect(name);
        }
    }
}

#[test]
#[ignore = "needs shellcheck and cloud-init; .ci/run runs it"]
fn cloud_init_finds_each_script_and_shellcheck_passes_it() {
    const PRINT_SCRIPTS: &str = "
import sys
from cloudinit import helpers, user_data
processor = user_data.UserDataProcessor(helpers.Paths({'cloud_dir': '.'}))
for part in processor.process(open(sys.argv[1]).read()).walk():
    if part.get_content_type() == 'text/x-shellscript':
        print(part.get_payload())
";
    let cloud_init = fs::read_to_string(find("cloud-init").unwrap()).unwrap();
    let python = cloud_init.lines().next().unwrap().trim_start_matches("#!");
    let folder = Scratch::new().unwrap();
    for name in USERDATA {
        let text = sample(name);
        folder.write("userdata", &text).unwrap();
        let mut parse = Command::new("sh");
        parse.args(["-c", &format!("{python} -c \"$0\" userdata"), PRINT_SCRIPTS]);
        let parsed = parse.current_dir(folder.path()).output().unwrap();
        let found = String::from_utf8_lossy(&parsed.stdout);
        assert_eq!(found.trim(), script(&text).trim(), "{name}: {parsed:?}");
        let mut check = Command::new(find("shellcheck").unwrap());
        check.arg(folder.write("script", script(&text)).unwrap());
        assert!(check.status().unwrap().success(), "{name}");
    }
}

async fn machine() -> (Cloud, Machine) {
    let cloud = Cloud::start().unwrap();
    let nodeup = [workspace_binary("nodeup").unwrap()];
    let machine = Machine::boot(cloud.launch(), &cloud, None, &nodeup).await;
    (cloud, machine.unwrap())
}

#[tokio::test]
#[ignore = "needs kubelet, containerd and curl; .ci/run runs it"]
async fn a_download_with_another_checksum_is_never_run() {
    let (_cloud, machine) = machine().await;
    machine
        .write("/opt/tampered", "#!/bin/sh\ntouch /opt/ran\n")
        .unwrap();
    for name in USERDATA {
        let text = sample(name).replace("/usr/local/bin/nodeup", "/opt/tampered");
        let error = machine.sh(script(&text)).unwrap_err().to_string();
        assert!(error.contains("did NOT match"), "{error}");
        assert!(
            !machine.path("/opt/ran").exists() && !machine.path("/opt/muster/bin/nodeup").exists()
        );
    }
}

#[tokio::test]
#[ignore = "needs systemd-analyze, kubelet and containerd; .ci/run runs it"]
async fn every_unit_and_drop_in_passes_systemd_analyze() {
    find("systemd-analyze").unwrap();
    let (_cloud, machine) = machine().await;
    machine.sh("nodeup install --no-start").unwrap();
    let pool = "warmPool: {reuse: true}";
    for (index, spec) in [
        [&token_join(), pool],
        ["join: {command: {run: kubeadm join}}", ""],
        ["join: {beside: kops}", "node: {ipFamilies: [ipv4]}"],
        ["join: {beside: nodeadm}", pool],
    ]
    .iter()
    .enumerate()
    {
        if index == 1 {
            let unit = "[Service]\nExecStart=/usr/local/bin/kubelet \"$THEIRS\"\n";
            for name in ["kubelet", "nodeadm-run"] {
                machine
                    .write(&format!("/etc/systemd/system/{name}.service"), unit)
                    .unwrap();
            }
        }
        machine
            .write("/etc/my 100% config.yaml", config(spec))
            .unwrap();
        machine
            .sh("nodeup configure --config '/etc/my 100% config.yaml'")
            .unwrap();
        let verify = "cd /etc/systemd/system && systemd-analyze verify --man=no ./*.service 2>&1";
        assert_eq!(machine.sh(verify).unwrap(), "", "{spec:?}");
    }
}
