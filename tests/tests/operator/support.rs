use std::time::Duration;

use k8s_openapi::api::core::v1::{Event, Node};
use kube::api::ListParams;
use kube::{Api, ResourceExt};
use muster_testbed::cloud::{Action, Call};
use muster_testbed::{
    ApiWrite, HollowNode, OPERATOR_USER, Operator, OperatorCommand, TestBed, eventually,
};

pub const ROLE_PREFIX: &str = "k8s.io/cluster-autoscaler/node-template/label/";
/// Long enough for several of the operator's shortened periods to pass.
pub const A_WHILE: Duration = Duration::from_secs(4);

pub fn alone(bed: &TestBed) -> OperatorCommand {
    bed.operator().arg("--leader-elect=false")
}

/// With lifecycle's minutes shrunk to seconds.
pub fn hasty(bed: &TestBed) -> OperatorCommand {
    alone(bed).args([
        "--node-monitor-period=100ms",
        "--min-sync-period=20ms",
        "--node-deletion-grace=2s",
    ])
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
