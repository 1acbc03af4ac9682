use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use kube::Api;
use muster_testbed::{
    Boot, Operator, OperatorCommand, Proxy, Ready, Signal, TestBed, eventually, throughout,
};

use crate::support::*;

const SHORT_LEASE: [&str; 3] = [
    "--leader-elect-lease-duration=10s",
    "--leader-elect-renew-deadline=7s",
    "--leader-elect-retry-period=500ms",
];

/// A replica that acts as user `name`, behind a proxy of its own.
fn replica(bed: &TestBed, name: &str) -> (OperatorCommand, Proxy) {
    let proxy = bed.plane.proxy().unwrap();
    let kubeconfig = bed
        .plane
        .kubeconfig_for(name, &["system:masters"])
        .through_port(proxy.port());
    (
        bed.operator().kubeconfig(&kubeconfig).args(SHORT_LEASE),
        proxy,
    )
}

struct Pair {
    leader: Operator,
    standby: Operator,
    leaders_link: Proxy,
    _standbys_link: Proxy,
}

async fn pair(bed: &TestBed, flags: &[&str]) -> Pair {
    let (leader, leaders_link) = replica(bed, "first");
    let leader = leader.args(flags.iter().copied()).start().await.unwrap();
    leader.wait_for_metric(LEADS, 1.0).await;
    let (standby, _standbys_link) = replica(bed, "second");
    let standby = standby.start().await.unwrap();
    eventually("the standby is ready", async || standby.is_ready().await).await;
    assert_eq!(standby.metric(LEADS).await, Some(0.0));
    Pair {
        leader,
        standby,
        leaders_link,
        _standbys_link,
    }
}

async fn lease(bed: &TestBed) -> LeaseSpec {
    let leases = Api::<Lease>::namespaced(bed.plane.client(), "kube-system");
    leases.get("muster-operator").await.unwrap().spec.unwrap()
}

/// Nothing of the first replica's took effect once the second had begun.
fn assert_no_overlap(bed: &TestBed) {
    let times = |user: &str| -> Vec<Timestamp> {
        bed.plane
            .writes_by(user)
            .iter()
            .filter(|write| write.succeeded())
            .map(|write| write.at)
            .collect()
    };
    assert!(times("first").iter().max().unwrap() < times("second").iter().min().unwrap());
}

#[tokio::test]
async fn a_leader_killed_mid_burst_loses_nothing() {
    let bed = TestBed::start().await.unwrap();
    let watch = bed.plane.watch_nodes().await.unwrap();
    let Pair {
        leader, standby, ..
    } = &pair(
        &bed,
        &[
            "--kube-api-qps=5",
            "--kube-api-burst=1",
            "--concurrent-node-syncs=4",
        ],
    )
    .await;
    bed.fleet
        .boot(100, &Boot::stock_kops().ready(Ready::Unknown))
        .await
        .unwrap();
    bed.fleet.boot(100, &Boot::with_report()).await.unwrap();
    eventually("the burst is under way", async || watch.initialized() >= 3).await;
    leader.signal(Signal::KILL);
    assert!(watch.initialized() < 200);
    verified(standby, 200).await;
    assert_no_overlap(&bed);
    assert_eq!(watch.deleted(), [""; 0]);
}

#[tokio::test]
async fn a_leader_that_is_cut_off_stops_before_its_lease_expires() {
    let bed = TestBed::start().await.unwrap();
    let Pair {
        leader,
        standby,
        leaders_link,
        ..
    } = &pair(&bed, &[]).await;
    leaders_link.go_silent();
    bed.fleet.boot(20, &Boot::with_report()).await.unwrap();
    standby.wait_for_metric(LEADS, 1.0).await;
    assert_eq!(
        leader.exit_status().and_then(|status| status.code()),
        Some(1)
    );
    assert!(leader.stderr().contains("lost the Lease"));
    leaders_link.restore();
    verified(standby, 20).await;
    assert_no_overlap(&bed);
}

#[tokio::test]
async fn a_leader_that_wakes_from_a_pause_writes_nothing() {
    let bed = TestBed::start().await.unwrap();
    let Pair {
        leader, standby, ..
    } = &pair(&bed, &[]).await;
    leader.signal(Signal::STOP);
    bed.fleet.boot(20, &Boot::with_report()).await.unwrap();
    verified(standby, 20).await;
    leader.signal(Signal::CONT);
    assert_eq!(leader.exited().await.code(), Some(1));
    assert!(
        bed.plane
            .writes_by("first")
            .iter()
            .all(|write| write.resource == "leases")
    );
    assert_no_overlap(&bed);
}

#[tokio::test]
async fn sigterm_hands_the_lease_over_without_waiting_for_it_to_expire() {
    let bed = TestBed::start().await.unwrap();
    // Waiting this Lease out would outlast the test's patience.
    let Pair {
        leader, standby, ..
    } = &pair(&bed, &["--leader-elect-lease-duration=1h"]).await;
    bed.fleet.boot(50, &Boot::with_report()).await.unwrap();
    let before = lease(&bed).await;
    leader.signal(Signal::TERM);
    assert_eq!(leader.exited().await.code(), Some(0));
    verified(standby, 50).await;
    let after = lease(&bed).await;
    assert_ne!(after.holder_identity, before.holder_identity);
    assert_eq!(after.lease_transitions, Some(1));
    assert_no_overlap(&bed);
}

#[tokio::test]
async fn an_absent_api_server_a_restart_and_an_expired_resource_version_are_survived() {
    let bed = TestBed::start().await.unwrap();
    let (command, link) = replica(&bed, "first");
    link.cut();
    let patient = [
        "--leader-elect-lease-duration=10m",
        "--leader-elect-renew-deadline=5m",
    ];
    let operator = command.args(patient).args([
        "--node-monitor-period=100ms",
        "--leader-elect-retry-period=2s",
    ]);
    let operator = operator.start().await.unwrap();
    let started = std::time::Instant::now();
    throughout(A_WHILE, "it is alive and not ready", async || {
        operator.is_healthy().await && !operator.is_ready().await
    })
    .await;
    assert!(
        link.connections() as u64 <= 15 + 2 * started.elapsed().as_secs(),
        "{} connections",
        link.connections()
    );
    link.restore();
    let first = bed.fleet.boot(5, &Boot::with_report()).await.unwrap();
    verified(&operator, 5).await;

    // A restarted API server remembers no event from before its start.
    link.cut();
    eventually("it reports the broken watch", async || {
        !operator.is_ready().await
    })
    .await;
    bed.plane
        .nodes()
        .delete(&first[0].name, &Default::default())
        .await
        .unwrap();
    bed.fleet.boot(10, &Boot::stock_kops()).await.unwrap();
    bed.plane.restart_api_server().await.unwrap();
    link.restore();
    verified(&operator, 14).await;
    assert_eq!(operator.metric("muster_nodes").await, Some(14.0));
    assert!(operator.is_ready().await);
}

#[tokio::test]
async fn a_watch_and_writes_that_go_silent_are_given_up_on() {
    let bed = TestBed::start().await.unwrap();
    let (command, link) = replica(&bed, "first");
    let operator = command.arg("--leader-elect=false").start().await.unwrap();
    bed.fleet.boot(1, &Boot::with_report()).await.unwrap();
    verified(&operator, 1).await;
    link.silence_open_connections();
    bed.fleet.boot(3, &Boot::with_report()).await.unwrap();
    verified(&operator, 4).await;
}
