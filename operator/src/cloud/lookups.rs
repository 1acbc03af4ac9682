//! Turns the inventory's wants into DescribeInstances calls.

use std::sync::Arc;
use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::Instant;

use super::facts::{Instance, Key, Priority};
use super::inventory::{Batch, Demand};
use super::routes::{Route, Routes};
use super::{CloudError, ErrorKind, Quota};
use crate::context::Context;
use crate::observe::warn_capped;
use crate::rate::TokenBucket;

/// Enough to use the whole rate when a large answer takes a second or two.
const MAX_IN_FLIGHT: usize = 8;
/// The other places are kept for initialisation, even when these calls hang.
const MAX_BACKGROUND_IN_FLIGHT: usize = 4;
const ROUND_BURST: u32 = 2;
/// Nobody waits for background lookups, so they gather for this many `--min-sync-period`s and
/// leave the quota to others.
const BACKGROUND_ROUND: u32 = 10;
/// Of `--cloud-qps`. The rest keeps the bucket filling, so a new Node finds a token during a refresh.
const BACKGROUND_SHARE: f64 = 0.8;
/// Each fifth call goes to the route that has waited longest, so that none starves.
const FAIRNESS_TURN: u64 = 5;
/// Wants come in floods. Looking at each by itself would cost more than the wait.
const GATHER: Duration = Duration::from_millis(2);

/// When a route's wants are worth a call.
struct Pacer {
    urgent_rounds: TokenBucket,
    background_rounds: TokenBucket,
    background_batches: TokenBucket,
    background_round: Duration,
    /// The route of the last full background batch, and until when more are expected to fill.
    flood: Option<(Route, Instant)>,
}

impl Pacer {
    fn new(min_sync_period: Duration, qps: f64, burst: u32) -> Self {
        let background_round = min_sync_period * BACKGROUND_ROUND;
        Self {
            urgent_rounds: TokenBucket::new(min_sync_period, ROUND_BURST),
            background_rounds: TokenBucket::new(background_round, ROUND_BURST),
            background_batches: TokenBucket::new(
                Duration::from_secs_f64(1.0 / (qps * BACKGROUND_SHARE)),
                burst / 2,
            ),
            background_round,
            flood: None,
        }
    }

    /// Admits one call, or says how long to wait. A full batch gains nothing by waiting for a round.
    fn admit(&mut self, demand: &Demand) -> Result<(), Duration> {
        let now = Instant::now();
        match (demand.head.0, demand.full_at) {
            (_, Some(Priority::Initialization)) => Ok(()),
            (Priority::Initialization, _) => self.urgent_rounds.try_take(),
            (_, Some(_)) => {
                self.background_batches.try_take()?;
                self.flood = Some((demand.route.clone(), now + self.background_round));
                Ok(())
            }
            (_, None) => match &self.flood {
                Some((route, until)) if *route == demand.route && now < *until => Err(*until - now),
                _ => self.background_rounds.try_take(),
            },
        }
    }
}

struct Dispatcher {
    context: Arc<Context>,
    pacer: Pacer,
    routes: Routes,
    calls: JoinSet<(Route, Option<ErrorKind>)>,
    turn: u64,
}

pub async fn run(context: Arc<Context>) {
    let flags = &context.settings.flags;
    let mut dispatcher = Dispatcher {
        pacer: Pacer::new(flags.min_sync_period, flags.cloud_qps, flags.cloud_burst),
        routes: Routes::default(),
        calls: JoinSet::new(),
        turn: 0,
        context: context.clone(),
    };
    loop {
        while let Some(ended) = dispatcher.calls.try_join_next() {
            dispatcher.note(ended);
        }
        match dispatcher.choose(Instant::now()) {
            Ok(route) => dispatcher.dispatch(route).await,
            Err(wake_at) => tokio::select! {
                Some(ended) = dispatcher.calls.join_next() => dispatcher.note(ended),
                () = context.lookup_wanted.notified() => tokio::time::sleep(GATHER).await,
                () = tokio::time::sleep_until(wake_at) => {}
            },
        }
    }
}

pub async fn refresh(context: Arc<Context>) {
    loop {
        tokio::time::sleep(context.settings.flags.node_status_update_frequency).await;
        context.inventory.lock().start_refresh(Instant::now());
        context.lookup_wanted.notify_one();
    }
}

impl Dispatcher {
    /// The route of the next call, or when to look again.
    fn choose(&mut self, now: Instant) -> Result<Route, Instant> {
        let inventory = self.context.inventory.lock();
        let mut demands = inventory.demands(self.routes.asks_by_zone(), now);
        if self.turn % FAIRNESS_TURN == FAIRNESS_TURN - 1 {
            demands.sort_by_key(|demand| demand.head.1);
        }
        let mut wake_at = now + self.context.settings.flags.node_status_update_frequency;
        for demand in demands {
            let places = match demand.head.0 {
                Priority::Initialization => MAX_IN_FLIGHT,
                _ => MAX_BACKGROUND_IN_FLIGHT,
            };
            if self.calls.len() < places && self.routes.is_open(&demand.route, now) {
                match self.pacer.admit(&demand) {
                    Ok(()) => return Ok(demand.route),
                    Err(wait) => wake_at = wake_at.min(now + wait),
                }
            }
        }
        let others = inventory
            .next_due(now)
            .into_iter()
            .chain(self.routes.next_opening(now));
        Err(others.fold(wake_at, Instant::min))
    }

    async fn dispatch(&mut self, route: Route) {
        let context = self.context.clone();
        let permit = context.limiter.acquire(Quota::Instances).await;
        // Only now, so that whoever came while we waited for the permit is on board.
        let batch = context.inventory.lock().take_batch(route, Instant::now());
        if batch.keys.is_empty() {
            return;
        }
        self.turn += 1;
        self.routes.note_call(&batch.route, batch.requested_at);
        self.calls.spawn(async move {
            let result = context
                .aws
                .describe_instances(permit, &batch.route, &batch.keys)
                .await;
            let failure = file(&context, &batch, result);
            (batch.route, failure)
        });
    }

    fn note(&mut self, ended: Result<(Route, Option<ErrorKind>), tokio::task::JoinError>) {
        // Its batch would stay in flight for ever; only a restart mends that.
        let (route, failure) = ended.expect("a lookup does not panic");
        self.routes.note_outcome(&route, failure, Instant::now());
    }
}

/// Puts a call's result in the inventory, and returns what it says about the route.
fn file(
    context: &Context,
    batch: &Batch,
    result: Result<Vec<Instance>, CloudError>,
) -> Option<ErrorKind> {
    let now = Instant::now();
    let mut inventory = context.inventory.lock();
    let (woken, failure) = match result {
        Ok(instances) => (inventory.record(batch, instances, now), None),
        Err(error) => {
            // From a filtered call the same error is a hiccup of EC2's, and proves nothing.
            let by_id = matches!(batch.route, Route::Zone(_));
            let named = error.unknown_ids.iter().cloned().map(Key::Id);
            let unknown: Vec<Key> = named
                .filter(|key| by_id && batch.keys.contains(key))
                .collect();
            match error.kind {
                _ if !unknown.is_empty() => {}
                ErrorKind::Throttled => warn_capped!(%error, "EC2 is throttling; slowing down"),
                ErrorKind::Denied => {
                    warn_capped!(%error, "EC2 denies access; check the credentials and grant ec2:DescribeInstances");
                }
                _ => warn_capped!(%error, "cannot look instances up; retrying"),
            }
            (
                inventory.release(batch, &unknown, now),
                unknown.is_empty().then_some(error.kind),
            )
        }
    };
    if let Some(took) = inventory.take_finished_refresh() {
        context.metrics.refresh_finished(took);
    }
    drop(inventory);
    context.fleet.wake(woken);
    failure
}

#[cfg(test)]
mod tests {
    use super::*;

    fn demand(head: Priority, full_at: Option<Priority>) -> Demand {
        Demand {
            route: Route::Ids,
            head: (head, Instant::now()),
            full_at,
        }
    }

    #[tokio::test(start_paused = true)]
    async fn the_first_lookups_go_at_once_and_then_one_round_a_period() {
        let period = Duration::from_millis(200);
        let mut pacer = Pacer::new(period, 5.0, 20);
        let few = demand(Priority::Initialization, None);
        assert_eq!(
            [(); 3].map(|()| pacer.admit(&few)),
            [Ok(()), Ok(()), Err(period)]
        );
        let many = demand(Priority::Initialization, Some(Priority::Initialization));
        assert_eq!(pacer.admit(&many), Ok(()));
        tokio::time::advance(period).await;
        assert_eq!([(); 2].map(|()| pacer.admit(&few)), [Ok(()), Err(period)]);
    }

    #[tokio::test(start_paused = true)]
    async fn background_lookups_that_fill_their_batches_need_no_round_between_them() {
        let round = Duration::from_secs(2);
        let mut pacer = Pacer::new(Duration::from_millis(200), 5.0, 20);
        let full = demand(Priority::Verification, Some(Priority::Verification));
        let rest = demand(Priority::Verification, None);
        assert_eq!(pacer.admit(&full), Ok(()));
        assert_eq!(pacer.admit(&rest), Err(round));

        let elsewhere = Demand {
            route: Route::Names,
            ..demand(Priority::Verification, None)
        };
        assert_eq!(pacer.admit(&elsewhere), Ok(()));
        assert_eq!(pacer.admit(&demand(Priority::Initialization, None)), Ok(()));
        tokio::time::advance(round).await;
        assert_eq!(pacer.admit(&rest), Ok(()));
    }

    #[tokio::test(start_paused = true)]
    async fn a_refresh_leaves_half_the_burst_and_every_round_to_new_nodes() {
        let mut pacer = Pacer::new(Duration::from_millis(200), 5.0, 20);
        let refresh = demand(Priority::Verification, Some(Priority::Verification));
        assert_eq!(
            (0..25).filter(|_| pacer.admit(&refresh).is_ok()).count(),
            10
        );
        let newcomer = demand(Priority::Initialization, Some(Priority::Verification));
        assert_eq!(pacer.admit(&newcomer), Ok(()));
    }
}
