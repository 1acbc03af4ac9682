//! The workers: plan a Node, make the plan's write, plan again. They wait for the API server and
//! for nothing else; what they need from the cloud they leave as a want in the inventory.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use jiff::Timestamp;
use serde::de::IgnoredAny;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::node::{Node, NodeName, Revision, WireNode};
use super::planning::{self, Step};
use super::protobuf::ProtobufNode;
use super::record::Failing;
use super::{Lane, Record, patch};
use crate::api::ApiError;
use crate::context::Context;
use crate::observe::{info_capped, warn_capped};
use crate::plan::{Death, Problem, Write};
use crate::retry::Backoff;

/// A Node needs three writes at most. More means that something undoes them.
const MAX_WRITES_IN_A_ROW: usize = 8;
const FIRST_RETRY: Duration = Duration::from_millis(500);
const LONGEST_RETRY: Duration = Duration::from_secs(5);
const LONGEST_RETRY_WHEN_REFUSED: Duration = Duration::from_secs(60);
/// A worker rests after an outage's error, so the pool probes at its width and not the fleet's.
const REST_WHEN_UNAVAILABLE: Duration = Duration::from_millis(500);
const TIMER_RESOLUTION: Duration = Duration::from_millis(250);

/// Works on one lane. When told to stop, it finishes the Node in hand.
pub async fn run(context: Arc<Context>, lane: Lane, stop: CancellationToken) {
    let queue = &context.fleet.queue;
    while let Some(name) = stop.run_until_cancelled(queue.pop(lane)).await {
        let rest = AssertUnwindSafe(settle(&context, &name, lane)).catch_unwind().await.unwrap_or_else(|_| {
            warn_capped!(node = %name, "a bug made a worker fail on this Node; the others go on");
            back_off(&context, &name, None, Duration::ZERO);
            None
        });
        queue.done(name);
        context.health.note_progress();
        match rest {
            Some(rest) => drop(stop.run_until_cancelled(tokio::time::sleep(rest)).await),
            // A run of Nodes that need no write would otherwise keep the thread from the Lease.
            None => tokio::task::consume_budget().await,
        }
    }
}

pub async fn timers(context: Arc<Context>) {
    loop {
        tokio::time::sleep(TIMER_RESOLUTION).await;
        context.fleet.wake_due(Instant::now());
    }
}

/// Returns how long the worker should rest, if the API server is in trouble.
async fn settle(context: &Context, name: &NodeName, lane: Lane) -> Option<Duration> {
    for _ in 0..MAX_WRITES_IN_A_ROW {
        let step = planning::next_step(context, name)?;
        if lane == Lane::Initialization && !step.write.initializes(&step.node) {
            context.fleet.queue.push(name.clone(), Lane::Maintenance);
            return None;
        }
        if step.write == Write::Delete(Death::Absent) && !may_delete(context, &step.node) {
            return None;
        }
        let started = Instant::now();
        let result = apply(context, &step).await;
        context.fleet.with(name, |record| {
            if let Some(timeline) = &mut record.timeline {
                timeline.note_write(step.write.kind(), started, result.is_ok());
            }
        });
        let error = match result {
            Ok(revision) => {
                succeeded(context, &step, revision);
                continue;
            }
            Err(ApiError::Outdated(message)) => match reload(context, &step).await {
                Ok(true) => continue,
                // Nothing has changed, so this was no guard of ours.
                Ok(false) => ApiError::Refused(message),
                Err(error) => error,
            },
            Err(error) => error,
        };
        return failed(context, &step, error);
    }
    back_off(
        context,
        name,
        Some("its writes keep being undone or overtaken".to_owned()),
        Duration::ZERO,
    );
    None
}

fn may_delete(context: &Context, node: &Node) -> bool {
    let fleet_size = context.fleet.len();
    let Err(retry_at) = context
        .deletions
        .lock()
        .try_spend(&node.uid, fleet_size, Instant::now())
    else {
        return true;
    };
    warn_capped!(node = %node.name, "too many instances are absent at once, so deletions are held back; --max-node-deletions raises the cap");
    context.fleet.with(&node.name, |record| {
        record.deletion_held_back = true;
        record.replan_by(retry_at);
    });
    false
}

/// The Node after the write, or `None` once deleted.
async fn apply(
    context: &Context,
    Step {
        node,
        write,
        resource_version,
    }: &Step,
) -> Result<Option<Revision>, ApiError> {
    if let Some(summary) = &context.dry_run {
        summary.lock().add(node, write);
        return Ok(write.applied_to(node).map(|node| Revision {
            node,
            ..Revision::default()
        }));
    }
    let call = patch::call(write, node, resource_version);
    match write {
        Write::Delete(_) => context.api.write::<IgnoredAny>(call).await.map(|_| None),
        _ => context
            .api
            .write_as::<ProtobufNode, WireNode>(call)
            .await
            .map(|node| Some(node.into())),
    }
}

/// Fetches the Node after a failed guard. Returns whether it differs from what was planned on.
async fn reload(context: &Context, step: &Step) -> Result<bool, ApiError> {
    let revision: Revision = context
        .api
        .get::<WireNode>(patch::path(&step.node))
        .await?
        .into();
    if revision.node.uid != step.node.uid {
        return Err(ApiError::NotFound);
    }
    let differs = revision.resource_version != step.resource_version;
    context
        .fleet
        .with(&step.node.name, |record| absorb(record, revision));
    Ok(differs)
}

fn absorb(record: &mut Record, revision: Revision) {
    if record.node.uid == revision.node.uid && record.is_behind(&revision) {
        record.update(revision, Instant::now());
    }
}

fn succeeded(context: &Context, Step { node, write, .. }: &Step, revision: Option<Revision>) {
    match revision {
        Some(revision) => drop(
            context
                .fleet
                .with(&node.name, |record| absorb(record, revision)),
        ),
        None => context.fleet.remove(&node.name, &node.uid),
    }
    if context.dry_run.is_some() {
        return;
    }
    tracing::debug!(node = %node.name, write = write.kind(), "wrote");
    context.health.note_node_write(None);
    if let Some(problem) = write.correction(node) {
        warn_capped!(node = %node.name, "{problem}");
        context.events.warn(node, problem.reason(), &problem);
    }
    match write {
        Write::Initialize { source, .. } => {
            let waited = Timestamp::now()
                .duration_since(node.created_at)
                .as_secs_f64();
            context.metrics.node_initialized(*source, waited.max(0.0));
            context.traces.finish(&context.fleet, node, *source);
        }
        Write::Delete(death) => {
            let why = match death {
                Death::Terminated => "Its instance is terminated.",
                Death::Absent => {
                    "EC2 has not listed its instance for the whole of --node-deletion-grace."
                }
            };
            info_capped!(node = %node.name, why, "deleted a dead Node");
            context.metrics.node_deletions.inc();
            context.events.notice(node, "DeletingNode", why);
        }
        _ => {}
    }
}

fn failed(context: &Context, Step { node, write, .. }: &Step, error: ApiError) -> Option<Duration> {
    if let ApiError::NotFound = error {
        context.fleet.remove(&node.name, &node.uid);
        return None;
    }
    warn_capped!(node = %node.name, write = write.kind(), %error, "cannot write to a Node; retrying");
    context
        .health
        .note_node_write(Some((&node.name, error.to_string())));
    match error {
        ApiError::Unavailable { retry_after, .. } => {
            back_off(context, &node.name, None, retry_after.unwrap_or_default());
            Some(retry_after.unwrap_or(REST_WHEN_UNAVAILABLE))
        }
        refusal => {
            back_off(
                context,
                &node.name,
                Some(refusal.to_string()),
                Duration::ZERO,
            );
            // To raise the Warning now, rather than at the next attempt.
            context.fleet.wake([node.name.clone()]);
            None
        }
    }
}

fn back_off(context: &Context, name: &str, refusal: Option<String>, at_least: Duration) {
    let now = Instant::now();
    context.fleet.with(name, |record| {
        let same_kind = record
            .failing
            .take()
            .filter(|failing| failing.refusal.is_some() == refusal.is_some());
        let longest = if refusal.is_some() {
            LONGEST_RETRY_WHEN_REFUSED
        } else {
            LONGEST_RETRY
        };
        let mut backoff = same_kind.map_or_else(
            || Backoff::new(FIRST_RETRY, longest),
            |failing| failing.backoff,
        );
        let retry_at = now + backoff.next_delay().max(at_least);
        record.failing = Some(Box::new(Failing {
            retry_at,
            backoff,
            refusal: refusal.map(Problem::WriteRefused),
        }));
        record.replan_by(retry_at);
    });
}
