//! The Node controllers: pools of workers that settle whatever the fleet queues.

mod dry_run;
mod worker;

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::cloud::Cloud;
use crate::k8s::events::Events;
use crate::k8s::{Api, Fleet, Queue};
use crate::model::{Census, Lane, NodeName, Policy};
use crate::observe::{Health, Metrics, Traces, warn_capped};
use crate::plan::Deletions;
pub use dry_run::Summary;

const TIMER_RESOLUTION: Duration = Duration::from_millis(250);
const PROGRESS_PERIOD: Duration = Duration::from_secs(5);

pub struct Workers {
    fleet: Arc<Fleet>,
    cloud: Arc<Cloud>,
    policy: Policy,
    deletions: Mutex<Deletions>,
    effects: Effects,
    traces: Arc<Traces>,
}

/// Where writes and Warnings go.
pub enum Effects {
    Cluster {
        api: Arc<Api>,
        events: Events,
        metrics: Arc<Metrics>,
        health: Arc<Health>,
    },
    DryRun(Mutex<Summary>),
}

impl Workers {
    pub fn new(
        fleet: Arc<Fleet>,
        cloud: Arc<Cloud>,
        policy: Policy,
        effects: Effects,
        traces: Arc<Traces>,
    ) -> Self {
        Self {
            fleet,
            cloud,
            policy,
            deletions: Mutex::default(),
            effects,
            traces,
        }
    }

    /// One worker. When told to stop, it finishes the Node in hand.
    pub async fn work(self: Arc<Self>, lane: Lane, stop: CancellationToken) {
        let workers = &*self;
        let settle = |name: NodeName| async move { workers.settle(&name, lane).await };
        let on_panic = |name: &NodeName| self.back_off(name, None, Duration::ZERO);
        drain(&self.fleet.queue, lane, &stop, settle, on_panic).await;
    }
}

/// `settle` returns how long to rest before the next Node.
async fn drain<F: Future<Output = Option<Duration>>>(
    queue: &Queue,
    lane: Lane,
    stop: &CancellationToken,
    settle: impl Fn(NodeName) -> F,
    on_panic: impl Fn(&NodeName),
) {
    while let Some(name) = stop.run_until_cancelled(queue.pop(lane)).await {
        let outcome = AssertUnwindSafe(settle(name.clone())).catch_unwind().await;
        if outcome.is_err() {
            warn_capped!(node = %name, "a bug made a worker fail on this Node; the others go on");
            on_panic(&name);
        }
        queue.done(name);
        match outcome.ok().flatten() {
            Some(rest) => drop(stop.run_until_cancelled(sleep(rest)).await),
            // A run of Nodes that need no write would otherwise keep the thread from the Lease.
            None => tokio::task::consume_budget().await,
        }
    }
}

pub async fn wake_due(fleet: Arc<Fleet>) {
    loop {
        sleep(TIMER_RESOLUTION).await;
        fleet.wake_due(Instant::now());
    }
}

/// One line for the whole fleet, whenever its counts have changed.
pub async fn log_progress(fleet: Arc<Fleet>) {
    let mut last = Census::default();
    loop {
        sleep(PROGRESS_PERIOD).await;
        let now = fleet.census();
        if std::mem::replace(&mut last, now) != now {
            tracing::info!(
                nodes = now.nodes,
                waiting = now.waiting,
                unverified = now.unverified,
                verified = now.verified,
                mismatched = now.mismatched,
                foreign = now.foreign,
                "fleet"
            );
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_panic_on_one_node_leaves_the_worker_to_the_others() {
        let (queue, stop) = (&Queue::default(), &CancellationToken::new());
        for name in ["bad", "good"] {
            queue.push(name.into(), Lane::Initialization);
        }
        let failed = Mutex::new(Vec::new());
        let settle = |name: NodeName| async move {
            assert_eq!(&*name, "good");
            stop.cancel();
            None
        };
        drain(queue, Lane::Initialization, stop, settle, |name| {
            failed.lock().push(name.clone())
        })
        .await;
        assert_eq!(*failed.lock(), ["bad".into()]);
        assert_eq!(queue.len(), 0);
    }
}
