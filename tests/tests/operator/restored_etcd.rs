//! etcd goes back to a backup, and resource versions with it.

use kube::ResourceExt;
use muster_testbed::{Boot, HollowNode, OPERATOR_USER, Signal, TestBed, eventually};

use crate::support::*;

const SHORT_LEASE: [&str; 3] = [
    "--leader-elect-lease-duration=15s",
    "--leader-elect-renew-deadline=14s",
    "--leader-elect-retry-period=1s",
];
/// More versions than a restored cluster makes before the test's patience ends.
const LOST_WRITES: usize = 400;

async fn version(node: &HollowNode) -> u64 {
    let node = node.get().await.unwrap();
    node.resource_version().unwrap().parse().unwrap()
}

/// A standby that does not see the outage resumes its watch, from a version in the future.
async fn the_standby_catches_up(sees_the_outage: bool) {
    let bed = TestBed::start().await.unwrap();
    let old = boot_one(&bed, &Boot::with_report()).await;
    let revived = boot_one(&bed, &Boot::stock_kops()).await;
    let backup = bed.plane.back_up_etcd().unwrap();

    let leader = bed.operator().args(SHORT_LEASE).start().await.unwrap();
    verified(&leader, 2).await;
    let link = bed.plane.proxy().unwrap();
    let kubeconfig = bed.plane.kubeconfig_for(OPERATOR_USER, &["system:masters"]);
    let standby = bed
        .operator()
        .kubeconfig(&kubeconfig.through_port(link.port()));
    bed.plane
        .nodes()
        .delete(&revived.name, &Default::default())
        .await
        .unwrap();
    let forgotten = bed.fleet.boot(3, &Boot::with_report()).await.unwrap();
    for count in 0..LOST_WRITES {
        let patch = serde_json::json!({"metadata": {"annotations": {"count": count.to_string()}}});
        forgotten[0].patch_status(patch).await.unwrap();
    }
    let lost_version = version(&forgotten[0]).await;
    let standby = standby.args(SHORT_LEASE).start().await.unwrap();
    eventually("the standby is ready", async || standby.is_ready().await).await;

    leader.signal(Signal::KILL);
    if sees_the_outage {
        link.cut();
        eventually("/readyz says that it cannot see", async || {
            let (status, why) = standby.get("/readyz").await.unwrap();
            status != 200 && why.contains("Nodes")
        })
        .await;
    } else {
        link.go_silent();
    }
    bed.plane.restore_etcd(&backup).await.unwrap();
    assert!(!old.is_initialized().await);
    let new = boot_one(&bed, &Boot::with_report()).await;
    assert!(version(&new).await < lost_version);
    assert!(!sees_the_outage || !standby.is_ready().await);
    link.restore();

    for node in [&old, &revived, &new] {
        initialized(node).await;
    }
    verified(&standby, 3).await;
    standby.wait_for_metric("muster_nodes", 3.0).await;
    eventually("it is ready again", async || standby.is_ready().await).await;
    // Else it waited until the cluster's versions had caught up with its own.
    assert!(version(&new).await < lost_version);
}

#[tokio::test]
async fn a_standby_is_unready_during_a_restore_and_then_lists_again() {
    the_standby_catches_up(true).await;
}

#[tokio::test]
async fn a_standby_that_missed_the_restore_finds_out_by_itself() {
    the_standby_catches_up(false).await;
}
