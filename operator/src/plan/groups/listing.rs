//! The one listing of Auto Scaling groups that every NodeGroup is computed from, and when to
//! repeat it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use muster_crds::InstanceId;
use muster_crds::node_group::NodeGroup;
use tokio::time::Instant;

use super::discovery;
use crate::model::ScalingGroup;

const BUSY_PERIOD: Duration = Duration::from_secs(10);
const RESTING_PERIOD: Duration = Duration::from_secs(60);
/// One throttled listing must not turn `Converged` Unknown; a second in a row does.
const FAILURES_BEFORE_STALE: u32 = 2;

#[derive(Clone, Default)]
pub struct Listing {
    pub latest: Option<Arc<Snapshot>>,
    pub last_attempt: Option<Instant>,
    pub failures: u32,
    pub denied: bool,
    /// Some group has not converged.
    pub converging: bool,
}

pub struct Snapshot {
    pub groups: HashMap<String, ScalingGroup>,
    /// If not, it has only the groups with the cluster's tag.
    pub covers_account: bool,
    pub requested_at: Instant,
    pub wall_clock: Timestamp,
    /// The listing gives no launch times, so this is what tells old members from new.
    pub first_listed: HashMap<InstanceId, Timestamp>,
}

impl Listing {
    pub fn is_stale(&self) -> bool {
        self.denied || self.failures >= FAILURES_BEFORE_STALE
    }

    pub fn is_due(&self, last_arrival: Option<Instant>, now: Instant) -> bool {
        let is_busy = self.failures > 0 || self.converging || last_arrival > self.last_attempt;
        let period = if is_busy && !self.denied {
            BUSY_PERIOD
        } else {
            RESTING_PERIOD
        };
        self.last_attempt
            .is_none_or(|attempt| now >= attempt + period)
    }

    /// Names and tags cannot be asked for in one call, so one untagged group widens the listing.
    pub fn needs_account(&self, objects: &[Arc<NodeGroup>], cluster_id: Option<&str>) -> bool {
        objects.iter().any(|object| {
            let name = &object.spec.auto_scaling_group_name;
            let listed = (self.latest.as_ref()).and_then(|latest| latest.groups.get(name));
            let is_tagged = (listed.zip(cluster_id))
                .is_some_and(|(group, id)| group.clusters.iter().any(|tag| tag == id));
            !is_tagged && (cluster_id.is_none() || !discovery::is_ours(object))
        })
    }

    pub fn record(
        &mut self,
        found: Vec<ScalingGroup>,
        covers_account: bool,
        (requested_at, wall_clock): (Instant, Timestamp),
    ) {
        let earlier = |id: &InstanceId| self.latest.as_ref()?.first_listed.get(id).copied();
        let ids = found
            .iter()
            .flat_map(|group| &group.members)
            .map(|member| &member.id);
        let first_listed = ids.map(|id| (id.clone(), earlier(id).unwrap_or(wall_clock)));
        self.latest = Some(Arc::new(Snapshot {
            first_listed: first_listed.collect(),
            groups: (found.into_iter().map(|group| (group.name.clone(), group))).collect(),
            covers_account,
            requested_at,
            wall_clock,
        }));
        (self.failures, self.denied) = (0, false);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_listed_often_only_while_that_can_help_and_one_failure_is_not_stale() {
        let start = Instant::now();
        let (earlier, later) = (Some(start), Some(start + BUSY_PERIOD * 2));
        for (failures, denied, converging, arrival, period, is_stale) in [
            (0, false, false, earlier, RESTING_PERIOD, false),
            (0, false, false, later, BUSY_PERIOD, false),
            (0, false, true, None, BUSY_PERIOD, false),
            (1, false, false, None, BUSY_PERIOD, false),
            (2, false, false, None, BUSY_PERIOD, true),
            (1, true, true, later, RESTING_PERIOD, true),
        ] {
            let attempt = start + BUSY_PERIOD;
            let listing = Listing {
                latest: None,
                last_attempt: Some(attempt),
                failures,
                denied,
                converging,
            };
            let is_due = [period / 2, period].map(|wait| listing.is_due(arrival, attempt + wait));
            assert_eq!((is_due, listing.is_stale()), ([false, true], is_stale));
        }
    }
}
