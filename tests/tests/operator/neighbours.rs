//! Others who write to the same Nodes.

use std::process::Command;
use std::time::Duration;

use kube::ResourceExt;
use muster_crds::names::*;
use muster_testbed::{Boot, Process, Ready, TestBed, eventually, has_taint, programs};
use serde_json::json;

use crate::support::*;

const NOT_READY: &str = "node.kubernetes.io/not-ready";

#[tokio::test]
#[ignore = "needs kube-controller-manager; .ci/run runs it"]
async fn a_real_controller_manager_rewrites_the_same_taint_lists() {
    let bed = TestBed::start().await.unwrap();
    let kubeconfig = bed
        .plane
        .kubeconfig_for("controller-manager", &["system:masters"]);
    let mut command = Command::new(programs::find("kube-controller-manager").unwrap());
    command.arg("--kubeconfig").arg(kubeconfig.path()).args([
        "--controllers=node-lifecycle-controller",
        "--leader-elect=false",
        "--secure-port=0",
        "--kube-api-qps=500",
        "--kube-api-burst=500",
        "--node-monitor-grace-period=10m",
    ]);
    let _manager = Process::spawn(&mut command).unwrap();
    let ready = bed
        .fleet
        .boot(1, &Boot::with_report().ready(Ready::True))
        .await
        .unwrap();
    eventually("it is at work", async || {
        !has_taint(&ready[0].get().await.unwrap(), NOT_READY)
    })
    .await;

    let watch = bed.plane.watch_nodes().await.unwrap();
    let operator = hasty(&bed).start().await.unwrap();
    // With `not-ready` in front, each time it goes the index of our taint moves.
    let taints = format!("--register-with-taints={NOT_READY}:NoSchedule,dedicated=gpu:NoSchedule");
    let boots = [Boot::with_report(), Boot::stock_kops()]
        .map(|boot| boot.ready(Ready::True).kubelet_flag(&taints));
    let (with, without) = tokio::join!(
        bed.fleet.boot(150, &boots[0]),
        bed.fleet.boot(150, &boots[1])
    );
    let nodes = [with.unwrap(), without.unwrap()].concat();
    verified(&operator, 301).await;
    for node in &nodes {
        eventually("only the user's taint is left", async || {
            let taints = node
                .get()
                .await
                .unwrap()
                .spec
                .unwrap()
                .taints
                .unwrap_or_default();
            assert!(
                taints.iter().any(|taint| taint.key == "dedicated"),
                "the wrong taint was removed"
            );
            taints.len() == 1
        })
        .await;
    }
    assert_eq!(watch.deleted(), [""; 0]);
    assert!(bed.plane.writes_by("controller-manager").len() >= 300);
    assert_eq!(events(&bed).await.len(), 0);
}

#[tokio::test]
async fn a_taint_that_moved_fails_the_guard_and_the_node_is_planned_again() {
    let bed = TestBed::start().await.unwrap();
    let boot = Boot::stock_kops().kubelet_flag("--register-with-taints=first:NoSchedule");
    // The addresses are right already, so lifting the taint is the only write.
    let instance = bed
        .cloud
        .launch_with(|instance| instance.hide_for(Duration::from_secs(3600)));
    let mut object = bed.fleet.node_for(&instance, &boot).await.unwrap();
    let name = &instance.private_dns_name;
    let listed = [
        ("InternalIP", &instance.ipv4().unwrap().to_string()),
        ("InternalDNS", name),
        ("Hostname", name),
    ];
    let listed = listed.map(|(kind, address)| json!({"type": kind, "address": address}));
    object.status.as_mut().unwrap().addresses = serde_json::from_value(listed.into()).unwrap();
    let node = bed.fleet.register(&instance, &object).await.unwrap();
    let proxy = bed.plane.proxy().unwrap();
    let kubeconfig = bed
        .plane
        .kubeconfig_for(muster_testbed::OPERATOR_USER, &["system:masters"]);
    let operator = alone(&bed)
        .kubeconfig(&kubeconfig.through_port(proxy.port()))
        .start()
        .await
        .unwrap();
    eventually("it has asked", async || !lookups(&bed).is_empty()).await;

    proxy.silence_open_connections();
    bed.plane
        .kubectl(&["taint", "node", &node.name, "first-"])
        .unwrap();
    bed.cloud
        .update(&instance.id, |instance| instance.visible_at = None);
    verified(&operator, 1).await;
    eventually("both writes are logged", async || {
        node_writes(&bed).len() == 2
    })
    .await;
    assert_eq!(
        node_writes(&bed)
            .iter()
            .map(|write| write.code)
            .collect::<Vec<_>>(),
        [422, 200]
    );
    assert!(has_taint(&node.get().await.unwrap(), NOT_READY));
}

#[tokio::test]
async fn a_dead_admission_webhook_is_named_on_the_nodes_that_it_holds() {
    let bed = TestBed::start().await.unwrap();
    let webhook = json!({
        "apiVersion": "admissionregistration.k8s.io/v1",
        "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "dead"},
        "webhooks": [{
            "name": "dead.example.com",
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "clientConfig": {"url": "https://127.0.0.1:9"},
            "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "operations": ["UPDATE"], "resources": ["nodes"]}],
        }],
    });
    let file = bed.plane.pki_folder().join("webhook.json");
    std::fs::write(&file, webhook.to_string()).unwrap();
    bed.plane.apply(&file).unwrap();
    let node = bed
        .fleet
        .boot(1, &Boot::with_report())
        .await
        .unwrap()
        .remove(0);
    eventually("the webhook is in force", async || {
        let annotate = ["annotate", "node", &node.name, "a=b", "--dry-run=server"];
        bed.plane.kubectl(&annotate).is_err()
    })
    .await;
    let _operator = alone(&bed).start().await.unwrap();
    let message = event(&bed, &node, "WriteRefused").await;
    assert!(message.contains("dead.example.com"), "{message}");
    let delete = ["delete", "validatingwebhookconfiguration", "dead"];
    bed.plane.kubectl(&delete).unwrap();
    initialized(&node).await;
}

#[tokio::test]
async fn a_kubelet_that_claims_a_control_plane_instance_gets_none_of_its_tags() {
    let bed = TestBed::start().await.unwrap();
    let role = "node-role.kubernetes.io/control-plane";
    let target = bed.cloud.launch_with(|instance| {
        drop(
            instance
                .tags
                .insert(format!("{ROLE_PREFIX}{role}"), String::new()),
        )
    });
    let claim = format!("--provider-id={}", target.provider_id());
    let bare = bed
        .fleet
        .boot(1, &Boot::stock_kops().kubelet_flag(&claim))
        .await
        .unwrap()
        .remove(0);
    // This one forges a whole report, and our annotations too.
    let own = bed
        .cloud
        .launch_with(|instance| instance.zone.clone_from(&target.zone));
    let mut forged = bed
        .fleet
        .node_for(&own, &Boot::with_report().kubelet_flag(&claim))
        .await
        .unwrap();
    forged
        .annotations_mut()
        .insert(ANNOTATION_VERIFIED_AT.into(), "2026-01-01T00:00:00Z".into());
    let forged = bed.fleet.register(&own, &forged).await.unwrap();
    let real = bed
        .fleet
        .boot_on(&target, &Boot::stock_kops())
        .await
        .unwrap();

    let operator = hasty(&bed)
        .arg(format!("--node-label-tag-prefix={ROLE_PREFIX}"))
        .start()
        .await
        .unwrap();
    verified(&operator, 2).await;
    operator
        .wait_for_metric("muster_nodes_mismatched", 1.0)
        .await;
    event(&bed, &bare, "UnprovenIdentity").await;
    event(&bed, &forged, "WrongNodeIP").await;
    assert_eq!(label(&real, role).await.as_deref(), Some(""));
    for impostor in [&bare, &forged] {
        assert_eq!(label(impostor, role).await, None);
        assert!(impostor.is_initialized().await);
    }
}
