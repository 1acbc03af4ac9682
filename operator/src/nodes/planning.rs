//! Gathers what `plan` needs for one Node, and files all of the plan but its write: the lookups,
//! the Warnings and the standing.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::Record;
use super::node::{Node, NodeName};
use crate::cloud::facts::Answer;
use crate::context::Context;
use crate::observe::warn_capped;
use crate::plan::{self, History, Plan, Problem, Situation, Standing, Write};

/// When to offer a Warning again that was over the Event limit.
const WARNING_RETRY: Duration = Duration::from_secs(30);

/// A write, and the Node that it was planned on.
pub struct Step {
    pub write: Write,
    pub node: Arc<Node>,
    pub resource_version: String,
}

/// The write that the Node needs now, if any.
pub fn next_step(context: &Context, name: &NodeName) -> Option<Step> {
    let now = Instant::now();
    let known = context.fleet.with(name, |record| {
        if record.standing == Standing::Unplanned && record.node.is_uninitialized() {
            record.timeline = context.traces.sample(record.history.first_seen);
        }
        if let (Some(queued_at), Some(timeline)) = (record.queued_at.take(), &mut record.timeline) {
            timeline.note_queued(queued_at, now);
        }
        (
            record.node.clone(),
            record.resource_version.clone(),
            record.history,
        )
    });
    let Some((node, resource_version, history)) = known else {
        context.inventory.lock().unsubscribe(name);
        context.topology.lock().want(name, None, now);
        return None;
    };
    let (mut plan, answer) = plan_and_subscribe(context, &node, &history, now);
    let write = context.fleet.with(name, |record| {
        if record.node.uid != node.uid {
            return None;
        }
        if let Some(timeline) = &mut record.timeline {
            timeline.note_lookup(answer.as_ref(), now);
        }
        let write = plan.write.take();
        file(context, record, plan, write, now)
    })??;
    Some(Step {
        write,
        node,
        resource_version,
    })
}

fn plan_and_subscribe(
    context: &Context,
    node: &Node,
    history: &History,
    now: Instant,
) -> (Plan, Option<Answer>) {
    let target = plan::target(node, &context.region);
    let zone_ids = context.zone_ids.read();
    let mut topology = context.topology.lock();
    // Held until the want is filed, or an answer in between would be asked for a second time.
    let mut inventory = context.inventory.lock();
    let answer = target.key().and_then(|key| inventory.answer(key)).cloned();
    let mut instances = answer.iter().flat_map(|answer| &answer.instances);
    let zone_id = instances
        .find(|instance| instance.zone_id.is_empty())
        .and_then(|instance| {
            let known = zone_ids.get(&instance.zone);
            if known.is_none() {
                context.zone_ids_wanted.notify_one();
            }
            known
        });
    let mut plan = plan::plan(&Situation {
        node,
        history,
        target: &target,
        answer: answer.as_ref(),
        zone_id: zone_id.map(String::as_str),
        topology: topology.layers(&node.name),
        region: &context.region,
        cluster_id: context.cluster_id(),
        policy: &context.settings.policy,
        now,
        wall_clock: Timestamp::now(),
    });
    if inventory.subscribe(&node.name, plan.interest.take()) {
        context.lookup_wanted.notify_one();
    }
    if topology.want(&node.name, plan.topology_for.take(), now) {
        context.topology_wanted.notify_one();
    }
    (plan, answer)
}

/// Returns the write, unless the Node is still backing off from a failed one.
fn file(
    context: &Context,
    record: &mut Record,
    mut plan: Plan,
    mut write: Option<Write>,
    now: Instant,
) -> Option<Write> {
    record.replan_at = plan.replan_at;
    record.instance = plan.instance;
    record.deletion_held_back = plan.deletion_held_back;
    if write.is_none() {
        record.failing = None;
    }
    if let Some(failing) = &record.failing {
        let retry_at = failing.retry_at;
        if let Some(refusal) = &failing.refusal {
            plan.warnings.push(refusal.clone());
            if record.node.is_uninitialized() {
                plan.standing = Standing::Waiting(refusal.clone());
            }
        }
        if now < retry_at {
            write = None;
            record.replan_by(retry_at);
        }
    }
    // Verified means that the Node is complete, and it is not until the write is made.
    let incomplete = matches!(plan.standing, Standing::Verified { .. })
        && (write.is_some() || record.failing.is_some());
    record.standing = if incomplete {
        Standing::Unverified(Problem::Completing)
    } else {
        plan.standing
    };
    if !record.node.is_uninitialized() {
        record.timeline = None;
    }
    for problem in &plan.warnings {
        warn(context, record, problem, now);
    }
    write
}

fn warn(context: &Context, record: &mut Record, problem: &Problem, now: Instant) {
    if record
        .next_warning(problem, now)
        .is_some_and(|due| due <= now)
    {
        if let Some(summary) = &context.dry_run {
            summary.lock().add_warning(&record.node, problem);
        } else if context.events.warn(&record.node, problem.reason(), problem) {
            warn_capped!(node = %record.node.name, reason = problem.reason(), "{problem}");
        } else {
            return record.replan_by(now + WARNING_RETRY);
        }
        record.note_warning(problem, now);
    }
    if let Some(next) = record.next_warning(problem, now) {
        record.replan_by(next);
    }
}
