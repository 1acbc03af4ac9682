//! An answer with status 200 that is not whole is a failed call, and proves nothing.

use futures::future::join_all;
use kube::{Api, ResourceExt};
use muster_crds::node_group::NodeGroup;
use muster_testbed::cloud::{Action, Damage, Fault, Group, Instance, Outcome};
use muster_testbed::{
    Cloud, Fleet, HollowNode, OPERATOR_USER, Operator, OperatorCommand, Ready, TestBed, eventually,
};

use crate::support::*;

const FAILED_CALLS: &str = "cloudprovider_aws_api_request_errors";
/// With two to a page, the second page has a page before it and one after.
const LISTED: u32 = 5;

/// Each damage on a first page, and on a later one those that could pass for the last page.
fn faults() -> impl Iterator<Item = Fault> {
    let later = [
        Damage::BetweenRecords,
        Damage::BeforeToken,
        Damage::EmptyBody,
    ];
    let first = Damage::ALL.map(|how| Fault::Damaged { how, page: 0 });
    (first.into_iter()).chain(later.map(|how| Fault::Damaged { how, page: 1 }))
}

fn list_two_by_two(cloud: &Cloud) {
    cloud.configure(|settings| (settings.page_size, settings.shuffle) = (Some(2), false));
}

/// A cloud, a few Nodes and an operator of their own, so that the faults can share an API server.
struct Case {
    user: String,
    cloud: Cloud,
    nodes: Vec<HollowNode>,
    operator: Operator,
}

impl Case {
    /// The first instance to be listed has a Ready Node, which bears out any absence behind it.
    async fn start(bed: &TestBed, number: u32) -> Self {
        let (cloud, user) = (Cloud::start().unwrap(), format!("case-{number}"));
        list_two_by_two(&cloud);
        let numbers = (1..=LISTED).map(|index| number * LISTED + index);
        let mut instances: Vec<_> = numbers.map(Instance::numbered).collect();
        Cloud::sort_as_listed(&mut instances);
        let mut nodes = Vec::new();
        for instance in instances {
            cloud.put(instance.clone());
            let ready = match nodes.is_empty() {
                true => Ready::True,
                false => Ready::Unknown,
            };
            let boot = reporting(ready).kubelet_flag(format!("--node-labels=case={number}"));
            let fleet = Fleet::new(&bed.plane, &cloud);
            nodes.push(fleet.boot_on(&instance, &boot).await.unwrap());
        }
        let kubeconfig = bed.plane.kubeconfig_for(&user, &["system:masters"]);
        let operator = OperatorCommand::new(&kubeconfig, &cloud).args(HASTE).args([
            "--leader-elect=false",
            "--node-status-update-frequency=1s",
            &format!("--node-selector=case={number}"),
        ]);
        let operator = operator.start().await.unwrap();
        verified(&operator, nodes.len()).await;
        Self {
            user,
            cloud,
            nodes,
            operator,
        }
    }

    /// What the operator did that it should not have.
    async fn harm(&self, bed: &TestBed, fault: Fault) -> Vec<String> {
        let since = jiff::Timestamp::now();
        self.cloud.set_fault(Action::DescribeInstances, Some(fault));
        let mut harm = Vec::new();
        eventually("the damage has outlasted the grace period", async || {
            let metrics = self.operator.metrics().await.unwrap();
            let verified = metrics.get("muster_nodes_verified").unwrap();
            if harm.is_empty() && verified < f64::from(LISTED) {
                harm.push(format!("only {verified} Nodes stayed verified"));
            }
            let mut calls = self.cloud.calls();
            calls.retain(|call| call.outcome == Outcome::Damaged);
            // The last may still be under way.
            calls.pop();
            calls.len() >= 3 && span(&calls) > GRACE
                || metrics.get("muster_nodes") < Some(f64::from(LISTED))
        })
        .await;
        if self.operator.metric(FAILED_CALLS).await < Some(3.0) {
            harm.push("the calls were not counted as failed".into());
        }
        let writes = bed.plane.writes_by(&self.user).into_iter();
        let writes = writes.filter(|write| write.at > since);
        harm.extend(writes.map(|write| format!("{} {}", write.verb, write.resource)));
        harm.iter()
            .map(|what| format!("{fault:?}: {what}"))
            .collect()
    }
}

#[tokio::test]
async fn a_damaged_list_of_instances_deletes_warns_and_corrects_nothing() {
    let bed = TestBed::start().await.unwrap();
    let cases = (0..).zip(faults()).map(async |(number, fault)| {
        let case = Case::start(&bed, number).await;
        let harm = case.harm(&bed, fault).await;
        if harm.is_empty() {
            // The same Nodes and flags do lead to a deletion, once an answer is whole.
            let last = case.nodes.last().unwrap();
            case.cloud.remove(&last.instance_id);
            case.cloud.set_fault(Action::DescribeInstances, None);
            deleted(&bed, last).await;
        }
        harm
    });
    let harm = join_all(cases).await.concat();
    assert!(harm.is_empty(), "{harm:#?}");
}

#[tokio::test]
async fn a_damaged_list_of_groups_removes_and_adds_no_node_group() {
    let bed = TestBed::start().await.unwrap();
    bed.plane.apply_crds().unwrap();
    list_two_by_two(&bed.cloud);
    let mut groups: Vec<_> = (0..LISTED).map(|index| format!("g{index}")).collect();
    (groups.iter()).for_each(|name| bed.cloud.put_group(Group::new(name, 0)));
    let objects = async || -> Vec<String> {
        let all = Api::<NodeGroup>::all(bed.plane.client());
        let all = all.list(&Default::default()).await.unwrap();
        all.iter().map(ResourceExt::name_any).collect()
    };
    // An operator lists at its start, and then no more than once in ten seconds.
    let operator = alone(&bed).start().await.unwrap();
    eventually("they are discovered", async || objects().await == groups).await;
    drop(operator);

    for fault in faults() {
        (bed.cloud).set_fault(Action::DescribeAutoScalingGroups, Some(fault));
        let operator = alone(&bed).start().await.unwrap();
        eventually(&format!("{fault:?} is a failed call"), async || {
            assert_eq!(objects().await, groups, "{fault:?}");
            (operator.stderr()).contains("cannot list the Auto Scaling groups")
        })
        .await;
    }

    let removed = groups.remove(0);
    bed.cloud.remove_group(&removed);
    (bed.cloud).set_fault(Action::DescribeAutoScalingGroups, None);
    let _operator = alone(&bed).start().await.unwrap();
    eventually("a whole list counts", async || objects().await == groups).await;
    let writes = bed.plane.writes_by(OPERATOR_USER).into_iter();
    let mut deletions = writes.filter(|write| write.verb == "delete");
    assert!(deletions.all(|write| write.name == removed));
}
