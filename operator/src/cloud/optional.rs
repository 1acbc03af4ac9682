//! The lookups that only add labels: zone ids and network topology. No Node waits for them, and
//! a missing right costs only their labels.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::{Cloud, CloudError, ErrorKind, Quota};
use crate::observe::warn_capped;
use crate::retry::Backoff;

const FIRST_RETRY: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(120);
/// Somebody may grant the right; nobody adds the call to a region in a hurry.
const PAUSE_WHEN_DENIED: Duration = Duration::from_secs(600);
const PAUSE_WHEN_UNSUPPORTED: Duration = Duration::from_secs(24 * 3600);
/// If a zone is still missing after a listing, listing again at once will not find it.
const PAUSE_BETWEEN_ZONE_LISTINGS: Duration = Duration::from_secs(300);

impl Cloud {
    pub async fn look_up_zone_ids(self: Arc<Self>) {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        loop {
            self.zone_ids_wanted.notified().await;
            let zones = loop {
                let permit = self.aws.limiter.acquire(Quota::Zones).await;
                match self.aws.describe_zones(permit).await {
                    Ok(zones) => break zones,
                    Err(error) => {
                        warn_capped!(%error, "Nodes go without the zone-id label for now");
                        sleep(pause(&error, &mut backoff)).await;
                    }
                }
            };
            self.known.lock().zone_ids = zones;
            self.wake_all();
            backoff.reset();
            sleep(PAUSE_BETWEEN_ZONE_LISTINGS).await;
        }
    }

    pub async fn look_up_topology(self: Arc<Self>) {
        let mut backoff = Backoff::new(FIRST_RETRY, LONGEST_RETRY);
        loop {
            let next_due = self.known.lock().topology.next_due();
            if next_due.is_none_or(|due| due > Instant::now()) {
                let wait = next_due.map_or(PAUSE_WHEN_UNSUPPORTED, |due| due - Instant::now());
                let _ = tokio::time::timeout(wait, self.topology_wanted.notified()).await;
                continue;
            }
            let permit = self.aws.limiter.acquire(Quota::Topology).await;
            let ids = self.known.lock().topology.batch(Instant::now());
            match self.aws.describe_topology(permit, &ids).await {
                Ok(found) => {
                    let woken = self
                        .known
                        .lock()
                        .topology
                        .record(&ids, found, Instant::now());
                    woken.map_or_else(|| self.wake_all(), &self.wake);
                    backoff.reset();
                }
                // Otherwise one vanished instance would fail every batch that it is in.
                Err(error) if error.unknown_ids.iter().any(|id| ids.contains(id)) => {
                    self.known
                        .lock()
                        .topology
                        .postpone(&error.unknown_ids, Instant::now());
                }
                Err(error) => {
                    warn_capped!(%error, "Nodes go without network topology labels for now");
                    sleep(pause(&error, &mut backoff)).await;
                }
            }
        }
    }
}

fn pause(error: &CloudError, backoff: &mut Backoff) -> Duration {
    match error.kind {
        ErrorKind::Denied => PAUSE_WHEN_DENIED,
        ErrorKind::Unsupported => PAUSE_WHEN_UNSUPPORTED,
        _ => backoff.next_delay(),
    }
}
