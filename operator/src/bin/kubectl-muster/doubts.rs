//! Reasons not to believe the NodeGroups. Silence must never read as good news.

use jiff::Timestamp;

use crate::blocker::{Blocker, Example};
use crate::cluster::{Cluster, State};
use crate::records::GroupRecord;
use crate::text::whole_seconds;

const READ_THE_LOG: &str =
    "`kubectl logs -n kube-system -l app.kubernetes.io/name=muster-operator`";

pub fn doubts(cluster: &Cluster, now: Timestamp) -> Vec<Blocker> {
    if let Some(unreadable) = unreadable(cluster) {
        return vec![unreadable];
    }
    if cluster.groups.state == State::NotInstalled {
        return vec![Blocker::general(
            "NotInstalled",
            "This cluster has no NodeGroup CRD. Check the context, and install Muster's chart or \
             kops addon; the CRD alone is deploy/crds/nodegroups.yaml.",
        )];
    }
    let mut doubts = Vec::from_iter(no_leader(cluster, now));
    if cluster.groups.items.is_empty() {
        doubts.push(Blocker::general(
            "NoNodeGroups",
            format!(
                "There is no NodeGroup. The operator makes one for each Auto Scaling group with \
                 the tag kubernetes.io/cluster/<cluster id>, unless it runs with \
                 --initialize-only or lacks autoscaling:DescribeAutoScalingGroups. See \
                 {READ_THE_LOG}."
            ),
        ));
    }
    let doubted: Vec<_> = cluster.groups.items.values().filter_map(doubt).collect();
    for kind in Doubt::ALL {
        let examples = doubted.iter().filter(|(doubt, _)| *doubt == kind);
        let examples = examples.map(|(_, example)| example.clone()).collect();
        doubts.extend(Blocker::of(&format!("{kind:?}"), &kind.message(), examples));
    }
    doubts
}

pub fn unreadable(cluster: &Cluster) -> Option<Blocker> {
    cluster.states().into_iter().find_map(|state| match state {
        State::Failed { message, .. } => Some(Blocker::general("ClusterUnreadable", message)),
        _ => None,
    })
}

fn no_leader(cluster: &Cluster, now: Timestamp) -> Option<Blocker> {
    if cluster.lease.state == State::Unwatched || cluster.leader(now).is_some() {
        return None;
    }
    let (why, hint) = match cluster.lease.items.values().next() {
        None => (
            "does not exist".into(),
            " If it uses another Lease or none, say so with --lease.",
        ),
        Some(lease) => match (&lease.holder, lease.renewed_at) {
            (Some(holder), Some(time)) => {
                let time = whole_seconds(time);
                (
                    format!("has expired: {holder} last renewed it at {time}"),
                    "",
                )
            }
            _ => ("has no holder".into(), ""),
        },
    };
    Some(Blocker::general(
        "NoLeader",
        format!(
            "The operator's Lease {why}. Nobody keeps the NodeGroups current. See \
             `kubectl get pods -A -l app.kubernetes.io/name=muster-operator`.{hint}"
        ),
    ))
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Doubt {
    UnreadableNodeGroup,
    NoStatus,
    OutdatedStatus,
    Stale,
}

impl Doubt {
    const ALL: [Self; 4] = [
        Self::UnreadableNodeGroup,
        Self::NoStatus,
        Self::OutdatedStatus,
        Self::Stale,
    ];

    fn message(self) -> String {
        let what = match self {
            Self::UnreadableNodeGroup => {
                return "This kubectl-muster cannot read the NodeGroup. Use the version that the \
                        operator has."
                    .into();
            }
            Self::NoStatus => "The operator has not written a status yet.",
            Self::OutdatedStatus => "The status is from before the last change to the spec.",
            Self::Stale => {
                "The operator cannot list the Auto Scaling group, so its counts are old."
            }
        };
        format!("{what} If this lasts, see {READ_THE_LOG}.")
    }
}

fn doubt(group: &GroupRecord) -> Option<(Doubt, Example)> {
    let stale_since = group.status.as_ref().and_then(|s| s.stale_since.as_ref());
    let (doubt, message) = match group.converged() {
        None if group.unreadable.is_some() => {
            (Doubt::UnreadableNodeGroup, group.unreadable.clone())
        }
        None => (Doubt::NoStatus, None),
        Some(condition) if condition.observed_generation != group.generation => {
            (Doubt::OutdatedStatus, None)
        }
        Some(condition) if stale_since.is_some() || condition.status == "Unknown" => {
            let since = stale_since.map(|time| format!("Stale since {}. ", whole_seconds(time.0)));
            (
                Doubt::Stale,
                Some(since.unwrap_or_default() + &condition.message),
            )
        }
        Some(_) => return None,
    };
    Some((doubt, Example::group(&group.name, message)))
}
