//! Says when AWS begins to throttle, for how long it has, and when it is over.

use std::sync::Arc;
use std::time::Duration;

use muster_crds::node_group::ApiHealth;
use tokio::time::{Instant, sleep};

use super::limiter::THROTTLE_MEMORY;
use super::{Cloud, Quota};

const POLL: Duration = Duration::from_millis(500);

impl Cloud {
    pub async fn report_throttling(self: Arc<Self>) {
        let limiter = &self.aws.limiter;
        let mut beginnings: [Option<Instant>; Quota::ALL.len()] = Default::default();
        loop {
            for (quota, began) in Quota::ALL.into_iter().zip(&mut beginnings) {
                let (bucket, latest) = (quota.as_str(), limiter.last_throttle(quota));
                let is_throttled = limiter.health(quota) == ApiHealth::Throttled
                    || latest.is_some_and(|at| at.elapsed() < THROTTLE_MEMORY);
                match (is_throttled, began.zip(latest)) {
                    (true, None) => {
                        tracing::warn!(bucket, "throttling has started");
                        *began = latest;
                    }
                    (false, Some((first, last))) => {
                        let lasted_seconds = (last - first).as_secs();
                        tracing::info!(bucket, lasted_seconds, "throttling has ended");
                        *began = None;
                    }
                    _ => {}
                }
                let lasted = began.zip(latest).map(|(first, last)| last - first);
                (self.metrics).set_throttled(bucket, lasted.unwrap_or_default());
            }
            sleep(POLL).await;
        }
    }
}
