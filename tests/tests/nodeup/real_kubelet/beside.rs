//! From the units of kops and nodeadm, plus our drop-in.

use std::time::Duration;

use kube::ResourceExt;
use muster_crds::names;
use muster_testbed::cloud::Preset;
use muster_testbed::{ControlPlaneOptions, TestBed, eventually, is_initialized, throughout};

use super::cluster::{Cluster, label};

const UNIT: &str = "/etc/systemd/system/kubelet.service";
const KOPS_UNIT: &str = "[Service]
EnvironmentFile=/etc/sysconfig/kubelet
ExecStart=/usr/local/bin/kubelet \"$DAEMON_ARGS\"
Restart=always
";
const NODEADM_UNIT: &str = "[Service]
EnvironmentFile=/etc/eks/kubelet/environment
ExecStart=/usr/local/bin/kubelet $NODEADM_KUBELET_ARGS
Restart=on-failure
";

fn their_flags(cluster: &Cluster, name: &str) -> String {
    let credentials = cluster.ready_made_credentials(name);
    format!(
        "{credentials} --cloud-provider=external --hostname-override={name} --node-labels=theirs=kept"
    )
}

/// What kops's own agent does after our userdata script has run.
fn start_as_kops(cluster: &Cluster, more_flags: &str) {
    let flags = their_flags(cluster, cluster.id());
    let machine = &cluster.machine;
    machine.write(UNIT, KOPS_UNIT).unwrap();
    let variables = format!("DAEMON_ARGS=\"{flags} {more_flags}\"\n");
    machine.write("/etc/sysconfig/kubelet", variables).unwrap();
    machine
        .sh("systemctl daemon-reload && systemctl --no-block restart kubelet")
        .unwrap();
}

/// Has the kubelet register afresh after `breakage`, as on a new boot.
async fn reboot_after(cluster: &mut Cluster, breakage: &str) {
    cluster
        .machine
        .sh(&format!("systemctl stop kubelet && {breakage}"))
        .unwrap();
    cluster
        .bed
        .plane
        .kubectl(&["delete", "node", cluster.id()])
        .unwrap();
    cluster.machine.reboot().await.unwrap();
    cluster
        .machine
        .sh("systemctl --no-block start kubelet")
        .unwrap();
}

#[tokio::test]
#[ignore = "needs kubelet, containerd and curl; .ci/run runs it"]
async fn beside_kops_the_kubelet_starts_with_nodeup_working_or_broken() {
    let mut cluster = Cluster::start(&[]).await;
    let id = cluster.id().to_owned();
    cluster.first_boot(&cluster.userdata("kops.yaml", &[]));
    let ip = cluster.machine.instance.ipv4().unwrap();
    start_as_kops(&cluster, &format!("--node-ip={ip}"));
    assert_eq!(
        label(&cluster.joined(&id, "report").await, "theirs"),
        "kept"
    );

    let cloud = cluster.bed.cloud.clone();
    cloud.set_preset(Preset::Healthy);
    cloud.update(&id, |instance| {
        instance.imds.refuse = Some((503, usize::MAX))
    });
    reboot_after(&mut cluster, "true").await;
    cluster.joined(&id, "ec2").await;

    cloud.update(&id, |instance| instance.imds.refuse = None);
    reboot_after(&mut cluster, "rm /opt/muster/bin/nodeup").await;
    cluster.joined(&id, "ec2").await;
}

#[tokio::test]
#[ignore = "needs kubelet, containerd and curl; .ci/run runs it"]
async fn beside_kops_our_node_ip_fills_in_and_never_beats_theirs() {
    let cluster = Cluster::start(&[]).await;
    cluster.first_boot(&cluster.userdata("kops.yaml", &[]));
    start_as_kops(&cluster, "");
    cluster.joined(cluster.id(), "report").await;

    cluster
        .machine
        .sh("ip address add 10.9.9.9/32 dev lo")
        .unwrap();
    start_as_kops(&cluster, "--node-ip=10.9.9.9");
    eventually("the kubelet publishes their address", async || {
        let annotations = cluster
            .node(cluster.id())
            .await
            .unwrap()
            .metadata
            .annotations;
        annotations.unwrap()[names::ANNOTATION_PROVIDED_NODE_IP] == "10.9.9.9"
    })
    .await;
}

#[tokio::test]
#[ignore = "needs kubelet, containerd and curl; .ci/run runs it"]
async fn beside_nodeadm_a_configured_gate_holds_reopens_and_fails_closed() {
    let mut cluster = Cluster::start(&[]).await;
    let name = cluster.machine.instance.private_dns_name.clone();
    let ip = cluster.machine.instance.ipv4().unwrap();
    let variables = format!(
        "NODEADM_KUBELET_ARGS=\"{} --node-ip={ip}\"",
        their_flags(&cluster, &name)
    );
    cluster.machine.write(UNIT, NODEADM_UNIT).unwrap();
    cluster
        .machine
        .write("/etc/eks/kubelet/environment", variables)
        .unwrap();
    cluster.set_lifecycle_state("Warmed:Running");
    cluster.first_boot(&cluster.userdata("eks-al2023.mime", &["warmPool: {reuse: true}"]));
    stays_down(&cluster).await;
    assert!(cluster.node(&name).await.is_none());

    cluster.set_lifecycle_state("InService");
    cluster.joined(&name, "report").await;
    cluster.set_lifecycle_state("Warmed:Running");
    eventually("the kubelet stops", async || {
        !cluster.machine.is_active("kubelet")
    })
    .await;
    cluster.set_lifecycle_state("InService");
    eventually("it starts again", async || {
        cluster.machine.is_active("kubelet")
    })
    .await;

    cluster.machine.sh("rm /opt/muster/bin/nodeup").unwrap();
    cluster.machine.reboot().await.unwrap();
    stays_down(&cluster).await;
}

#[tokio::test]
#[ignore = "needs kubelet, containerd and curl; .ci/run runs it"]
async fn with_the_policy_and_no_operator_only_a_kubelet_with_a_report_is_schedulable() {
    let options = ControlPlaneOptions::default().with_admission_policies();
    let mut cluster = Cluster::start_on(TestBed::start_with(options).await.unwrap(), &[]).await;
    cluster.operator = None;
    cluster.bed.plane.install_admission_policy().await.unwrap();
    let id = cluster.id().to_owned();
    cluster.first_boot(&cluster.userdata("kops.yaml", &[]));
    start_as_kops(&cluster, "");
    let node = cluster.joined(&id, "policy").await;
    assert_eq!(
        label(&node, names::LABEL_BETA_ZONE),
        label(&node, names::LABEL_ZONE)
    );

    reboot_after(&mut cluster, "rm /opt/muster/bin/nodeup").await;
    eventually("it registers again", async || {
        cluster.node(&id).await.is_some()
    })
    .await;
    let node = cluster.node(&id).await.unwrap();
    assert!(!is_initialized(&node));
    assert!(
        !node
            .annotations()
            .contains_key(names::ANNOTATION_INITIALIZED_FROM)
    );
}

async fn stays_down(cluster: &Cluster) {
    cluster
        .machine
        .sh("systemctl --no-block start kubelet")
        .unwrap();
    let is_down = async || !cluster.machine.is_active("kubelet");
    throughout(Duration::from_secs(3), "the kubelet stays down", is_down).await;
}
