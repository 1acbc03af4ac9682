//! Decides whether the cluster is good.
//!
//! Only the operator knows which instances a group has, so its statuses come first. They are some
//! seconds old and cover only the groups, so the Nodes themselves are checked too.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use muster_crds::node_group::Reason;
use muster_operator::Scope;
use serde::Serialize;

use crate::blocker::{Blocker, Example};
use crate::cluster::{Cluster, State};
use crate::doubts::{doubts, unreadable};
use crate::pairing::awaited_gateways;
use crate::pods::{UnreadyPod, awaited_and_not};
use crate::records::{NodeRecord, advice};
use crate::scope::scope;
use crate::text::counted;

/// The causes that hold an instance, in the order of its stages, and what each means.
const NODE_CAUSES: [(&str, &str); 10] = [
    ("NotRegistered", "Launched, but no Node has registered."),
    ("WaitingForEC2", "The operator is waiting for EC2's answer."),
    ("UnknownToEC2", "EC2 does not list the Node's instance."),
    ("WrongNodeIP", "The instance does not own the Node's IP."),
    ("InstanceTerminated", "The Node's instance is terminated."),
    ("Mismatch", "The Node contradicts what EC2 says."),
    (
        "NotInitialized",
        "The Node still has the uninitialized taint.",
    ),
    ("NotReady", "The Node is not Ready."),
    (
        "UnprovenIdentity",
        "Nothing proves that the Node is the instance that it claims to be.",
    ),
    (
        "HookPending",
        "The Node is usable, but its lifecycle hook is not completed.",
    ),
];

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Verdict {
    pub valid: bool,
    pub groups: u64,
    pub desired: u64,
    pub ready: u64,
    pub problems: Vec<Blocker>,
    /// Worth knowing, but no failure.
    pub notes: Vec<String>,
}

pub fn judge(cluster: &Cluster, min_nodes: u64, now: Timestamp) -> Verdict {
    if let Some(problem) = unreadable(cluster) {
        return Verdict {
            problems: vec![problem],
            ..Verdict::default()
        };
    }
    let ready = cluster.total(|status| status.ready);
    let scope = scope(cluster);
    let (pods, passed_over) = awaited_and_not(cluster, &scope, now);
    let mut problems = doubts(cluster, now);
    problems.extend(group_problems(cluster));
    problems.extend(node_problems(cluster, &scope));
    if problems.is_empty() {
        problems.extend(unexplained(cluster, ready));
    }
    if ready < min_nodes && cluster.groups.state == State::Live {
        let have = counted(ready, "Ready node");
        let message = format!("The groups have {have}, and --min-nodes asks for {min_nodes}.");
        problems.push(Blocker::general("TooFewNodes", message));
    }
    problems.extend(awaited_gateways(cluster));
    problems.extend(pod_problem(&pods));
    Verdict {
        valid: problems.is_empty(),
        groups: cluster.groups.items.len() as u64,
        desired: cluster.total(|status| status.desired),
        ready,
        notes: if problems.is_empty() {
            notes(cluster, &passed_over)
        } else {
            Vec::new()
        },
        problems,
    }
}

fn group_problems(cluster: &Cluster) -> impl Iterator<Item = Blocker> {
    let with_reason = |reason: &str, message: &str| {
        let examples = cluster.groups.items.values().filter_map(|group| {
            let condition = group.converged().filter(|c| c.reason == reason)?;
            Some(Example::group(&group.name, Some(condition.message.clone())))
        });
        Blocker::of(reason, message, examples.collect())
    };
    let problems = [
        with_reason(
            "GroupNotFound",
            "There is no such Auto Scaling group. Correct or delete the NodeGroup.",
        ),
        with_reason(
            "InvalidHook",
            "The operator cannot use the NodeGroup's spec.lifecycleHook. Correct or remove it.",
        ),
        // Only the operator can tell: desired capacity may be in weights, which a status lacks.
        with_reason("BelowDesired", "The group has too few instances."),
    ];
    problems.into_iter().flatten()
}

fn node_problems(cluster: &Cluster, scope: &Scope) -> Vec<Blocker> {
    let mut examples: BTreeMap<String, Vec<Example>> = BTreeMap::new();
    let mut named = BTreeSet::new();
    let mut instances = BTreeSet::new();
    for (group, straggler) in cluster.stragglers() {
        named.extend(straggler.node.as_deref());
        if instances.insert(&straggler.instance_id) {
            let node = straggler
                .node
                .as_ref()
                .and_then(|name| cluster.nodes.items.get(name));
            examples
                .entry(straggler.reason.to_string())
                .or_default()
                .push(Example {
                    instance_id: Some(straggler.instance_id.clone()),
                    node: straggler.node.clone(),
                    started_at: straggler.launched_at.as_ref().map(|time| time.0),
                    ..Example::group(&group.name, Some(advice(straggler, node)))
                });
        }
    }
    // Otherwise a tainted Node may be counted already, under the reason that keeps its taint on.
    let unnamed_are_uncounted = cluster.names_every_straggler();
    for node in cluster.nodes.items.values() {
        if node.stopped || named.contains(node.name.as_str()) {
            continue;
        }
        let (cause, message) = match &node.mismatch {
            Some(mismatch) => (mismatch.cause.clone(), Some(mismatch.message.clone())),
            None if node.uninitialized && unnamed_are_uncounted => {
                (Reason::NotInitialized.to_string(), None)
            }
            None => continue,
        };
        if scope.leaves_alone(node.claim()).is_some() {
            continue;
        }
        examples
            .entry(cause)
            .or_default()
            .push(node_example(node, message));
    }
    let counts = cluster.straggler_counts();
    let problems = NODE_CAUSES.iter().filter_map(|(cause, message)| {
        let count = counts.get(cause).copied().unwrap_or(0);
        Blocker::of_at_least(
            count,
            cause,
            message,
            examples.remove(*cause).unwrap_or_default(),
        )
    });
    problems.collect()
}

fn node_example(node: &NodeRecord, message: Option<String>) -> Example {
    Example {
        instance_id: node.instance.as_ref().map(ToString::to_string),
        node: Some(node.name.clone()),
        started_at: node.launched_at.or(node.registered_at),
        message,
        ..Example::default()
    }
}

/// The last guards: whatever the cause, only converged groups whose Nodes are there may pass.
fn unexplained(cluster: &Cluster, claimed_ready: u64) -> Option<Blocker> {
    let unconverged = cluster.groups.items.values().filter_map(|group| {
        let condition = group.converged().filter(|c| c.status != "True")?;
        let message = format!("{}: {}", condition.reason, condition.message);
        Some(Example::group(&group.name, Some(message)))
    });
    let message = "The operator says that the group has not converged.";
    Blocker::of("NotConverged", message, unconverged.collect()).or_else(|| {
        let nodes = cluster.nodes.items.values();
        // As in a status, which counts a member's Node even if the operator leaves it alone.
        let may_be_member =
            |node: &NodeRecord| node.instance.is_some() || node.provider_id.is_empty();
        let ready = nodes
            .filter(|node| node.ready && may_be_member(node))
            .count() as u64;
        let message = format!(
            "The NodeGroups count {}, but the cluster has {ready}. The operator catches up within \
             seconds, unless it runs with --initialize-only.",
            counted(claimed_ready, "Ready node")
        );
        (ready < claimed_ready).then(|| Blocker::general("OutdatedStatus", message))
    })
}

fn pod_problem(pods: &[&UnreadyPod]) -> Option<Blocker> {
    let examples = pods.iter().map(|pod| Example {
        pod: Some(pod.name.clone()),
        node: pod.node.clone(),
        started_at: pod.created_at,
        message: Some(pod.state.clone()),
        ..Example::default()
    });
    let message = "A system-cluster-critical or system-node-critical pod is not ready.";
    Blocker::of("CriticalPodNotReady", message, examples.collect())
}

fn notes(cluster: &Cluster, passed_over: &[&UnreadyPod]) -> Vec<String> {
    let mut notes = Vec::new();
    let unverified = cluster.total(|status| status.registered.saturating_sub(status.verified));
    if unverified > 0 {
        let nodes = counted(unverified, "node");
        notes.push(format!(
            "EC2 has yet to confirm {nodes}: see `kubectl muster status`."
        ));
    }
    // Such a Node is leaving its group, stopped in a warm pool, or was never in a group.
    let mut not_ready = cluster.nodes.items.values().filter(|node| !node.ready);
    if let Some(first) = not_ready.next() {
        let nodes = counted(not_ready.count() as u64 + 1, "Node");
        notes.push(format!(
            "Not Ready, but in no group's count: {nodes}, such as {}.",
            first.name
        ));
    }
    if let Some(first) = passed_over.first() {
        let pods = counted(passed_over.len() as u64, "critical pod");
        notes.push(format!(
            "Not ready, but finished or on a Node that does not count: {pods}, such as {}.",
            first.name
        ));
    }
    notes
}

#[cfg(test)]
mod tests;
