//! The one paged listing of Auto Scaling groups that every NodeGroup is computed from.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use jiff::Timestamp;
use muster_crds::InstanceId;
use tokio::time::{Instant, sleep};

use super::{Groups, discovery};
use crate::cloud::facts::ScalingGroup;
use crate::cloud::{ErrorKind, Quota};
use crate::observe::warn_capped;

const BUSY_PERIOD: Duration = Duration::from_secs(10);
const RESTING_PERIOD: Duration = Duration::from_secs(60);
/// One throttled listing must not turn `Converged` Unknown; a second in a row does.
const FAILURES_BEFORE_STALE: u32 = 2;
const POLL: Duration = Duration::from_millis(250);

#[derive(Default)]
pub struct Listing {
    pub latest: Option<Arc<Snapshot>>,
    pub stale: bool,
}

pub struct Snapshot {
    pub groups: HashMap<String, ScalingGroup>,
    /// If not, it has only the groups with the cluster's tag.
    pub covers_account: bool,
    pub requested_at: Instant,
    pub wall_clock: Timestamp,
    /// The listing gives no launch times, so this is what tells old members from new.
    pub first_listed: HashMap<InstanceId, Instant>,
}

pub async fn run(groups: &Groups) {
    let context = &groups.context;
    let mut last_attempt: Option<Instant> = None;
    let (mut failures, mut denied) = (0, false);
    loop {
        sleep(POLL).await;
        let latest = groups.listing.lock().latest.clone();
        let cluster_id = context.cluster_id();
        let needs_account = names_untagged_group(groups, latest.as_deref(), cluster_id);
        let is_busy = failures > 0
            || groups.converging.load(Ordering::Relaxed)
            || context
                .fleet
                .last_arrival()
                .zip(last_attempt)
                .is_some_and(|(arrival, attempt)| arrival > attempt);
        let period = if is_busy && !denied {
            BUSY_PERIOD
        } else {
            RESTING_PERIOD
        };
        let has_a_question = groups.is_watching() && (needs_account || cluster_id.is_some());
        if !has_a_question || last_attempt.is_some_and(|attempt| attempt.elapsed() < period) {
            continue;
        }

        let permit = context.limiter.acquire(Quota::AutoScaling).await;
        let (requested_at, wall_clock) = (Instant::now(), Timestamp::now());
        last_attempt = Some(requested_at);
        match context
            .aws
            .describe_groups(permit, cluster_id.filter(|_| !needs_account))
            .await
        {
            Ok(found) => {
                let members = found.iter().flat_map(|group| &group.members);
                let first_listed = members.map(|member| {
                    let earlier = latest
                        .as_ref()
                        .and_then(|latest| latest.first_listed.get(&member.id));
                    (member.id.clone(), earlier.copied().unwrap_or(requested_at))
                });
                let snapshot = Snapshot {
                    first_listed: first_listed.collect(),
                    groups: found
                        .into_iter()
                        .map(|group| (group.name.clone(), group))
                        .collect(),
                    covers_account: needs_account,
                    requested_at,
                    wall_clock,
                };
                *groups.listing.lock() = Listing {
                    latest: Some(Arc::new(snapshot)),
                    stale: false,
                };
                (failures, denied) = (0, false);
            }
            Err(error) => {
                let was_denied = std::mem::replace(&mut denied, error.kind == ErrorKind::Denied);
                if !denied {
                    warn_capped!(%error, "cannot list the Auto Scaling groups; retrying");
                } else if !was_denied {
                    tracing::warn!(%error, "NodeGroups are off until autoscaling:DescribeAutoScalingGroups is granted. Nodes are not affected");
                }
                failures += 1;
                groups.listing.lock().stale = denied || failures >= FAILURES_BEFORE_STALE;
            }
        }
    }
}

/// Names and tags cannot be asked for in one call, so one such object widens the listing.
fn names_untagged_group(
    groups: &Groups,
    latest: Option<&Snapshot>,
    cluster_id: Option<&str>,
) -> bool {
    groups.objects.state().iter().any(|object| {
        let listed =
            latest.and_then(|latest| latest.groups.get(&object.spec.auto_scaling_group_name));
        let is_tagged = listed
            .zip(cluster_id)
            .is_some_and(|(group, id)| group.clusters.iter().any(|c| c == id));
        !is_tagged && (cluster_id.is_none() || !discovery::is_ours(object))
    })
}
