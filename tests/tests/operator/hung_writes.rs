//! Slow work does not starve other work.

use std::collections::HashSet;
use std::time::Duration;

use kube::ResourceExt;
use muster_crds::names::{ANNOTATION_VERIFIED_AT, TAINT_SHUTDOWN};
use muster_testbed::cloud::{Preset, State};
use muster_testbed::{Ready, TestBed, Webhook, eventually, has_taint};

use crate::support::*;

/// `count` Nodes hang in a pool of `width`: from their first write, or only in verification.
async fn others_pass(
    bed: &TestBed,
    webhook: &Webhook,
    (count, width): (usize, usize),
    in_verification: bool,
) {
    let case = format!("case={count}-{in_verification}");
    let boot = |ready| reporting(ready).kubelet_flag(format!("--node-labels={case}"));
    let operator = hasty(bed).args([
        format!("--node-selector={case}"),
        format!("--concurrent-node-syncs={width}"),
        format!("--concurrent-node-status-updates={width}"),
    ]);
    let dead = boot_one(bed, &boot(Ready::True)).await;
    let operator = operator.start().await.unwrap();
    verified(&operator, 1).await;

    let launch = |_| bed.cloud.launch();
    let instances: Vec<_> = (0..count).map(launch).collect();
    let names = instances
        .iter()
        .flat_map(|one| [one.id.clone(), one.private_dns_name.clone()]);
    let names: HashSet<String> = names.collect();
    webhook.hang(move |name, is_status| names.contains(name) && (is_status || !in_verification));
    let stuck = bed
        .fleet
        .boot_all(&instances, &boot(Ready::True))
        .await
        .unwrap();
    eventually("the writes hang", async || {
        webhook.hung().begun >= count.min(width)
    })
    .await;

    dead.set_ready(Ready::Unknown).await.unwrap();
    set_state(bed, &dead, State::Terminated);
    let well = boot_one(bed, &boot(Ready::True)).await;
    eventually("the new Node is verified", async || {
        (well.get().await.unwrap().annotations()).contains_key(ANNOTATION_VERIFIED_AT)
    })
    .await;
    deleted(bed, &dead).await;
    assert_eq!(
        webhook.hung().ended,
        0,
        "{case}: they waited for a hung write"
    );
    assert!(well.is_initialized().await);

    for node in &stuck {
        assert!(event(bed, node, "WriteHangs").await.contains("webhooks"));
        assert_eq!(node.is_initialized().await, in_verification);
    }
    assert!(operator.is_healthy().await);
    webhook.release();
    verified(&operator, count + 1).await;
}

#[tokio::test]
async fn a_webhook_that_hangs_on_some_nodes_holds_up_no_other() {
    let bed = TestBed::start().await.unwrap();
    let webhook = bed
        .plane
        .install_webhook(Duration::from_secs(30))
        .await
        .unwrap();
    for sizes in [(10, 10), (24, 4)] {
        for in_verification in [false, true] {
            others_pass(&bed, &webhook, sizes, in_verification).await;
        }
    }
}

#[tokio::test]
async fn the_shutdown_taint_is_lifted_ahead_of_the_nodes_that_await_verification() {
    const WAITING: usize = 300;
    let bed = TestBed::start().await.unwrap();
    let watch = bed.plane.watch_nodes().await.unwrap();
    let stopped = boot_one(&bed, &reporting(Ready::Unknown)).await;
    set_state(&bed, &stopped, State::Stopped);
    let is_tainted = async || has_taint(&stopped.get().await.unwrap(), TAINT_SHUTDOWN);
    let operator = hasty(&bed).start().await.unwrap();
    eventually("the stopped Node is tainted", async || is_tainted().await).await;
    bed.cloud.set_preset(Preset::Blackout);
    bed.fleet
        .boot(WAITING, &reporting(Ready::True))
        .await
        .unwrap();
    eventually("all are schedulable", async || {
        watch.initialized() > WAITING
    })
    .await;
    drop(operator);

    // The limit keeps the backlog there on any machine.
    bed.cloud.set_preset(Preset::Healthy);
    let slowly = [
        "--kube-api-qps=5",
        "--kube-api-burst=1",
        "--concurrent-node-syncs=2",
    ];
    let operator = hasty(&bed).args(slowly).start().await.unwrap();
    eventually("verification is under way", async || {
        operator.metric("muster_nodes_verified").await >= Some(5.0)
    })
    .await;
    set_state(&bed, &stopped, State::Running);
    stopped.set_ready(Ready::True).await.unwrap();
    let back = jiff::Timestamp::now();
    eventually("the taint is lifted", async || !is_tainted().await).await;

    let ahead = node_writes(&bed)
        .into_iter()
        .filter(|write| write.at > back);
    let ahead = ahead.take_while(|write| write.name != stopped.name).count();
    assert!(ahead < WAITING / 10, "{ahead} writes went first");
    assert!(operator.metric("muster_nodes_unverified").await > Some(100.0));
}
