use jiff::SignedDuration;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use muster_crds::node_group::NodeGroup;

use super::*;
use crate::fixtures::{NOW, good_cluster, group, node, status, straggle};
use crate::records::Mismatch;

type Change = fn(&mut Cluster);

fn headings(change: Change) -> Vec<String> {
    let mut cluster = good_cluster(2);
    change(&mut cluster);
    let verdict = judge(&cluster, 0, NOW);
    assert_eq!(verdict.valid, verdict.problems.is_empty());
    verdict.problems.iter().map(Blocker::heading).collect()
}

fn add_node(cluster: &mut Cluster, record: NodeRecord) {
    cluster.nodes.items.insert(
        "other".into(),
        NodeRecord {
            name: "other".into(),
            ..record
        },
    );
}

#[test]
fn missing_information_never_passes() {
    let cases: [(Change, &str); 12] = [
        (|c| c.groups.state = State::NotInstalled, "NotInstalled"),
        (|c| c.groups.items.clear(), "NoNodeGroups"),
        (|c| group(c).status = None, "NoStatus (1)"),
        (|c| status(c).conditions.clear(), "NoStatus (1)"),
        (|c| group(c).generation = Some(2), "OutdatedStatus (1)"),
        (|c| status(c).stale_since = Some(Time(NOW)), "Stale (1)"),
        (
            |c| status(c).conditions[0].status = "Unknown".into(),
            "Stale (1)",
        ),
        (
            |c| status(c).conditions[0].status = "False".into(),
            "NotConverged (1)",
        ),
        (|c| c.lease.items.clear(), "NoLeader"),
        (
            |c| {
                c.lease
                    .items
                    .values_mut()
                    .for_each(|lease| lease.holder = None)
            },
            "NoLeader",
        ),
        (|c| node(c, 0).ready = false, "OutdatedStatus"),
        (
            |c| {
                c.pods.state = State::Failed {
                    message: "down".into(),
                    refused: false,
                }
            },
            "ClusterUnreadable",
        ),
    ];
    for (change, expected) in cases {
        assert_eq!(headings(change), [expected]);
    }
}

#[test]
fn the_lease_counts_until_its_duration_is_over() {
    let valid_after = |seconds| {
        judge(
            &good_cluster(1),
            0,
            NOW + SignedDuration::from_secs(seconds),
        )
        .valid
    };
    assert!(valid_after(15));
    assert!(!valid_after(16));
}

#[test]
fn nodes_outside_the_groups_fail_only_for_what_is_the_operators_work() {
    let tainted = |c: &mut _| {
        add_node(
            c,
            NodeRecord {
                uninitialized: true,
                ..NodeRecord::default()
            },
        )
    };
    assert_eq!(headings(tainted), ["NotInitialized (1)"]);
    let mismatched = |c: &mut _| {
        let mismatch = Some(Mismatch {
            cause: "InstanceTerminated".into(),
            message: "gone".into(),
        });
        add_node(
            c,
            NodeRecord {
                mismatch,
                ready: true,
                ..NodeRecord::default()
            },
        );
    };
    assert_eq!(headings(mismatched), ["InstanceTerminated (1)"]);

    let mut cluster = good_cluster(2);
    add_node(
        &mut cluster,
        NodeRecord {
            uninitialized: true,
            foreign: true,
            ..NodeRecord::default()
        },
    );
    let verdict = judge(&cluster, 0, NOW);
    assert!(verdict.valid);
    assert_eq!(
        verdict.notes,
        ["Not Ready, but in no group's count: 1 Node, such as other."]
    );
}

#[test]
fn a_straggler_is_counted_once() {
    let beyond_the_list = |c: &mut Cluster| {
        c.nodes
            .items
            .values_mut()
            .for_each(|node| node.uninitialized = true);
        straggle(c, 0, Reason::WaitingForEC2, 2);
    };
    assert_eq!(headings(beyond_the_list), ["WaitingForEC2 (2)"]);
    let followed_twice = |c: &mut Cluster| {
        straggle(c, 0, Reason::NotReady, 1);
        let twin = group(c).clone();
        c.groups.items.insert("twin".into(), twin);
    };
    assert_eq!(headings(followed_twice), ["NotReady (1)"]);
}

#[test]
fn min_nodes_fails_a_cluster_that_has_not_begun_to_grow() {
    assert!(judge(&good_cluster(2), 2, NOW).valid);
    assert_eq!(
        judge(&good_cluster(2), 3, NOW).problems[0].cause,
        "TooFewNodes"
    );
}

#[test]
fn every_reason_of_the_crd_is_a_cause() {
    let crd = serde_json::to_value(<NodeGroup as kube::CustomResourceExt>::crd()).unwrap();
    let status = &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["status"];
    let reasons = &status["properties"]["stragglers"]["items"]["properties"]["reason"]["enum"];
    for reason in reasons.as_array().unwrap() {
        assert!(
            NODE_CAUSES.iter().any(|(cause, _)| reason == cause),
            "{reason}"
        );
    }
}

#[test]
fn a_weighted_group_may_have_fewer_instances_than_its_desired_capacity() {
    assert!(headings(|c| status(c).desired = 8).is_empty());
}
