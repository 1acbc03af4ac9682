//! By `kubelet-args`, by bootstrap token and by kubeadm.

use std::time::Duration;

use muster_crds::names;
use muster_testbed::cloud::{Bucket, Preset, Quota};
use muster_testbed::kubelet::{
    SANDBOX_FLAG, apply, create_bootstrap_token, start_controller_manager,
};
use muster_testbed::{ControlPlane, eventually, has_taint, throughout};
use rcgen::PublicKeyData;
use serde_json::json;
use sha2::{Digest, Sha256};

use super::cluster::{Cluster, label};
use crate::folder_node::HOOK;

#[tokio::test]
#[ignore = "needs kubelet, kube-controller-manager and containerd; .ci/run runs it"]
async fn a_kubelet_given_kubelet_args_is_initialised_and_later_verified() {
    let cluster = Cluster::start(&[]).await;
    let credentials = cluster.ready_made_credentials(cluster.id());
    let start = format!(
        "flags=$(nodeup kubelet-args --max-pods=eni) || exit
         kubelet {credentials} $flags --rotate-server-certificates >/var/log/kubelet.service.log 2>&1 &"
    );
    cluster.machine.sh(&start).unwrap();
    let node = cluster.joined(cluster.id(), "report").await;
    assert_eq!(node.status.unwrap().capacity.unwrap()["pods"].0, "29");

    let serving_requests = || {
        let requests = cluster.bed.plane.kubectl(&["get", "csr"]).unwrap();
        requests.matches("kubernetes.io/kubelet-serving").count()
    };
    eventually("it asks for a certificate", async || {
        serving_requests() == 1
    })
    .await;
    // While that request is pending, the kubelet may make no other.
    let plane = &cluster.bed.plane;
    let _signer = start_controller_manager(plane).unwrap();
    let first = plane.kubectl(&["get", "csr", "--output=name"]).unwrap();
    (plane.kubectl(&["certificate", "approve", first.trim()])).unwrap();

    cluster.bed.cloud.set_preset(Preset::Healthy);
    eventually("it is verified", async || {
        let annotations = cluster
            .node(cluster.id())
            .await
            .unwrap()
            .metadata
            .annotations;
        annotations
            .unwrap()
            .contains_key(names::ANNOTATION_VERIFIED_AT)
    })
    .await;
    // Verification has added EC2's DNS name to the Node's addresses.
    eventually("it asks for another", async || serving_requests() == 2).await;
}

#[tokio::test]
#[ignore = "needs kubelet, kube-controller-manager, containerd and curl; .ci/run runs it"]
async fn a_token_join_from_userdata_goes_through_a_pool_a_reboot_and_reuse() {
    let mut cluster = Cluster::start(&[]).await;
    let cloud = cluster.bed.cloud.clone();
    cloud.set_quota(Bucket::AutoScaling, Quota::UNLIMITED);
    create_bootstrap_token(&cluster.bed.plane).unwrap();
    let _signer = start_controller_manager(&cluster.bed.plane).unwrap();
    let spec = [
        &format!("kubelet: {{maxPods: eni, kubeReserved: auto, flags: [{SANDBOX_FLAG}]}}"),
        "node: {labels: {team: a}, taints: [{key: b, effect: NoSchedule}]}",
        "warmPool: {reuse: true}",
        HOOK,
    ];
    cluster.set_lifecycle_state("Warmed:Pending:Wait");
    cluster.first_boot(&cluster.userdata("self-managed.mime", &spec));
    eventually("it is warm", async || cloud.hook_completions().len() == 1).await;
    assert!(!cluster.machine.is_active("kubelet") && cluster.node(cluster.id()).await.is_none());

    cluster.set_lifecycle_state("Pending:Wait");
    let node = cluster.joined(cluster.id(), "report").await;
    assert!(label(&node, "team") == "a" && has_taint(&node, "b"));
    let requests = cluster.bed.plane.kubectl(&["get", "csr"]).unwrap();
    assert!(requests.contains("system:bootstrap:abcdef") && requests.contains("Approved,Issued"));
    eventually("it is in service", async || {
        cloud.hook_completions().len() == 2
    })
    .await;
    cluster.machine.sh("nodeup doctor").unwrap();

    cluster.set_lifecycle_state("Warmed:Running");
    eventually("the kubelet stops", async || {
        !cluster.machine.is_active("kubelet")
    })
    .await;
    // The kubelet now has credentials, and the image enables it: only the gate is in its way.
    let wants = "/etc/systemd/system/multi-user.target.wants";
    cluster
        .machine
        .sh(&format!("ln -s ../kubelet.service {wants}"))
        .unwrap();
    cluster.machine.reboot().await.unwrap();
    throughout(
        Duration::from_secs(2),
        "the kubelet stays down",
        async || {
            cluster.machine.sh("systemctl start kubelet").unwrap();
            !cluster.machine.is_active("kubelet")
        },
    )
    .await;

    // It comes back on its own certificate.
    let plane = &cluster.bed.plane;
    plane
        .kubectl(&["delete", "-n=kube-system", "secret/bootstrap-token-abcdef"])
        .unwrap();
    plane.kubectl(&["delete", "node", cluster.id()]).unwrap();
    cluster.set_lifecycle_state("Pending:Wait");
    cluster.joined(cluster.id(), "report").await;
    eventually("it is in service", async || {
        cloud.hook_completions().len() == 3
    })
    .await;
}

const KUBEADM_UNIT: &str = "[Service]\nExecStart=/usr/local/bin/kubelet\nRestart=always\n";
const KUBEADM_DROP_IN: &str = r#"[Service]
Environment="KUBELET_KUBECONFIG_ARGS=--bootstrap-kubeconfig=/etc/kubernetes/bootstrap-kubelet.conf --kubeconfig=/etc/kubernetes/kubelet.conf"
Environment="KUBELET_CONFIG_ARGS=--config=/var/lib/kubelet/config.yaml"
EnvironmentFile=-/var/lib/kubelet/kubeadm-flags.env
ExecStart=
ExecStart=/usr/local/bin/kubelet $KUBELET_KUBECONFIG_ARGS $KUBELET_CONFIG_ARGS $KUBELET_KUBEADM_ARGS
"#;

#[tokio::test]
#[ignore = "needs kubeadm, kubelet, kube-controller-manager, containerd and curl; .ci/run runs it"]
async fn a_real_kubeadm_joins_from_userdata() {
    let cluster = Cluster::start(&["kubeadm"]).await;
    let (plane, machine) = (&cluster.bed.plane, &cluster.machine);
    create_bootstrap_token(plane).unwrap();
    publish_what_kubeadm_init_would(plane);
    let _signer = start_controller_manager(plane).unwrap();
    let unit = "/etc/systemd/system/kubelet.service";
    machine.write(unit, KUBEADM_UNIT).unwrap();
    machine
        .write(&format!("{unit}.d/10-kubeadm.conf"), KUBEADM_DROP_IN)
        .unwrap();
    // kubeadm's packages leave the kubelet in a crash loop until the join.
    machine.sh("systemctl start kubelet").unwrap();

    let key = std::fs::read_to_string(plane.pki_folder().join("ca.key")).unwrap();
    let key = rcgen::KeyPair::from_pem(&key)
        .unwrap()
        .subject_public_key_info();
    // The preflight checks look for a real machine's kernel modules and settings.
    let hash = format!(
        "{} --ignore-preflight-errors=all",
        hex::encode(Sha256::digest(key))
    );
    let flags = format!("kubelet: {{flags: [{SANDBOX_FLAG}]}}");
    cluster.first_boot(
        &cluster
            .userdata("kubeadm.mime", &[&flags])
            .replace("CA_HASH", &hash),
    );
    cluster.joined(cluster.id(), "report").await;
    let has_ended = || {
        machine
            .log("muster-nodeup")
            .contains("This node has joined the cluster")
    };
    eventually("kubeadm succeeds", async || has_ended()).await;
    assert!(!machine.sh("nodeup run 2>&1").unwrap().contains("kubeadm"));
    machine.sh("nodeup doctor").unwrap();
}

fn publish_what_kubeadm_init_would(plane: &ControlPlane) {
    let mut discovery: serde_json::Value =
        serde_json::from_slice(&std::fs::read(plane.kubeconfig().path()).unwrap()).unwrap();
    discovery["clusters"][0]["name"] = "".into();
    let discovery =
        json!({"apiVersion": "v1", "kind": "Config", "clusters": discovery["clusters"]});
    let minor = muster_testbed::programs::kubernetes_minor().unwrap();
    let api = if minor < 31 { "v1beta3" } else { "v1beta4" };
    let cluster = format!(
        "apiVersion: kubeadm.k8s.io/{api}\nkind: ClusterConfiguration\nkubernetesVersion: v1.{minor}.0"
    );
    let kubelet = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration";
    for (namespace, name, data) in [
        (
            "kube-public",
            "cluster-info",
            json!({"kubeconfig": discovery.to_string()}),
        ),
        (
            "kube-system",
            "kubeadm-config",
            json!({"ClusterConfiguration": cluster}),
        ),
        ("kube-system", "kubelet-config", json!({"kubelet": kubelet})),
    ] {
        let metadata = json!({"namespace": namespace, "name": name});
        let map =
            json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": data});
        apply(plane, &map).unwrap();
    }
    for command in [
        "create clusterrole discovery --verb=get --resource=configmaps,nodes",
        "create clusterrolebinding discovery --clusterrole=discovery --user=system:anonymous \
         --group=system:bootstrappers --group=system:nodes",
    ] {
        plane
            .kubectl(&command.split(' ').collect::<Vec<_>>())
            .unwrap();
    }
}
