use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, Node};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use muster_testbed::cloud::{Action, Call, State};
use muster_testbed::{
    ApiWrite, Boot, HollowNode, OPERATOR_USER, Operator, OperatorCommand, Ready, TestBed,
    eventually, throughout,
};

pub const LEADS: &str = "leader_election_master_status";
pub const ROLE_PREFIX: &str = "k8s.io/cluster-autoscaler/node-template/label/";
/// Long enough for several of the operator's shortened periods to pass.
pub const A_WHILE: Duration = Duration::from_secs(4);

pub fn alone(bed: &TestBed) -> OperatorCommand {
    bed.operator().arg("--leader-elect=false")
}

/// Lifecycle's minutes shrunk to seconds.
pub const HASTE: [&str; 3] = [
    "--node-monitor-period=100ms",
    "--min-sync-period=20ms",
    "--node-deletion-grace=2s",
];
/// As in [`HASTE`].
pub const GRACE: Duration = Duration::from_secs(2);

pub fn hasty(bed: &TestBed) -> OperatorCommand {
    alone(bed).args(HASTE)
}

pub fn reporting(ready: Ready) -> Boot {
    Boot::with_report().ready(ready)
}

pub async fn boot_one(bed: &TestBed, boot: &Boot) -> HollowNode {
    bed.fleet.boot(1, boot).await.unwrap().remove(0)
}

pub fn set_state(bed: &TestBed, node: &HollowNode, state: State) {
    bed.cloud
        .update(&node.instance_id, |instance| instance.state = state);
}

/// From the first of these calls to the last.
pub fn span(calls: &[Call]) -> Duration {
    (calls.first().zip(calls.last())).map_or(Duration::ZERO, |(first, last)| last.at - first.at)
}

pub async fn deleted(bed: &TestBed, node: &HollowNode) {
    let what = format!("{} is deleted", node.name);
    eventually(&what, async || !exists(bed, node).await).await;
}

/// Panics, naming them, if any of these Nodes is gone or goes within [`A_WHILE`].
pub async fn kept(bed: &TestBed, nodes: &[(impl std::fmt::Debug, HollowNode)]) {
    throughout(A_WHILE, "the Nodes are kept", async || {
        let all = bed.plane.nodes().list(&Default::default()).await.unwrap();
        let is_gone = |node: &HollowNode| all.iter().all(|one| one.name_any() != node.name);
        let gone = nodes.iter().filter(|(_, node)| is_gone(node));
        let gone: Vec<_> = gone.map(|(what, _)| what).collect();
        assert!(gone.is_empty(), "deleted: {gone:#?}");
        true
    })
    .await;
}

pub fn node_writes(bed: &TestBed) -> Vec<ApiWrite> {
    let mut writes = bed.plane.writes_by(OPERATOR_USER);
    writes.retain(|write| write.resource.starts_with("nodes"));
    writes
}

pub fn lookups(bed: &TestBed) -> Vec<Call> {
    bed.cloud.calls_to(Action::DescribeInstances)
}

pub async fn verified(operator: &Operator, count: usize) {
    operator
        .wait_for_metric("muster_nodes_verified", count as f64)
        .await;
}

pub async fn initialized(node: &HollowNode) {
    eventually("the Node is initialised", async || {
        node.is_initialized().await
    })
    .await;
}

pub async fn exists(bed: &TestBed, node: &HollowNode) -> bool {
    bed.plane
        .nodes()
        .get_opt(&node.name)
        .await
        .unwrap()
        .is_some()
}

pub async fn label(node: &HollowNode, key: &str) -> Option<String> {
    node.get().await.unwrap().labels().get(key).cloned()
}

/// As `InternalIP=10.0.0.5`.
pub fn addresses(node: &Node) -> Vec<String> {
    let all = node
        .status
        .iter()
        .flat_map(|status| &status.addresses)
        .flatten();
    all.map(|entry| format!("{}={}", entry.type_, entry.address))
        .collect()
}

pub async fn events(bed: &TestBed) -> Vec<Event> {
    let all = Api::<Event>::namespaced(bed.plane.client(), "default");
    all.list(&ListParams::default().fields("source=muster-operator"))
        .await
        .unwrap()
        .items
}

/// Waits for an Event, and returns its message.
pub async fn event(bed: &TestBed, node: &HollowNode, reason: &str) -> String {
    let find = async || {
        events(bed).await.into_iter().find(|event| {
            event.involved_object.name.as_ref() == Some(&node.name)
                && event.reason.as_deref() == Some(reason)
        })
    };
    eventually(
        &format!("{} has the Event {reason}", node.name),
        async || find().await.is_some(),
    )
    .await;
    find().await.unwrap().message.unwrap()
}
