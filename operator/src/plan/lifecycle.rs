//! What becomes of a Node that is not Ready: the shutdown taint, deletion, or another look later.

use std::time::Duration;

use super::deletion::{self, Verdict};
use super::reconcile::note_mismatch;
use super::{Diagnosis, Plan, Situation, Standing, Write};
use crate::model::{Answer, InstanceState, Priority, Readiness, Taint, Want};

/// The shortest and longest wait between two looks, in `--node-monitor-period`s.
const RECHECK_WHILE_SILENT: (u32, u32) = (1, 12);
/// The same while a kubelet reports NotReady, as each does while it boots. Its instance is almost
/// surely running, and if it dies the Node turns Unknown, which is looked into at once.
const RECHECK_WHILE_POSTING: (u32, u32) = (60, 120);

/// Adds lifecycle's part to a plan. Initialisation keeps its place; any other write yields.
pub fn extend(situation: &Situation<'_>, plan: &mut Plan, want: &mut Option<Want>) {
    let node = situation.node;
    let mut write = None;
    if node.readiness == Readiness::Ready {
        write = node
            .has_taint(Taint::Shutdown)
            .then_some(Write::LiftShutdownTaint);
    } else {
        let next = match situation.answer {
            Some(answer) if answer.requested_at >= situation.history.readiness_changed => {
                write = has_stopped(situation, plan).then_some(Write::AddShutdownTaint);
                recheck(situation, answer, plan)
            }
            // Verification is about to ask for a Node that has only just registered.
            None if node.readiness == Readiness::NotReady => None,
            _ => Some(Want::at(Priority::Lifecycle, situation.now)),
        };
        *want = want.iter().copied().chain(next).reduce(Want::and);
    }
    match deletion::verdict(situation) {
        Verdict::Keep => {}
        Verdict::Protect(id) => write = note_mismatch(node, &Diagnosis::Terminated(id)),
        Verdict::NotBefore(time) => plan.replan_by(time),
        Verdict::HeldBack(until) => {
            plan.deletion_held_back = true;
            until.into_iter().for_each(|time| plan.replan_by(time));
        }
        Verdict::Delete(death) => write = Some(Write::Delete(death)),
    }
    let initializing = node.is_uninitialized() && plan.write.is_some();
    if write.is_some() && !initializing {
        plan.write = write;
    }
}

fn has_stopped(situation: &Situation<'_>, plan: &Plan) -> bool {
    // The kubelet on this Node runs on some other machine, whose state we do not know.
    let is_another_machine = matches!(
        plan.standing,
        Standing::Mismatch(Diagnosis::NodeIpNotOwned(..))
            | Standing::Waiting(Diagnosis::NodeIpNotOwned(..))
    );
    let is_stopped =
        (situation.instance()).is_ok_and(|found| found.state == InstanceState::Stopped);
    is_stopped && !is_another_machine && !situation.node.has_taint(Taint::Shutdown)
}

fn recheck(situation: &Situation<'_>, answer: &Answer, plan: &Plan) -> Option<Want> {
    let Situation {
        node,
        policy,
        history,
        ..
    } = *situation;
    let terminated = situation
        .instance()
        .is_ok_and(|found| found.state == InstanceState::Terminated);
    let never_found = node.provider_id.is_empty() && situation.instance().is_err();
    if terminated || never_found || plan.standing == Standing::Foreign {
        return None;
    }
    let (shortest, longest) = match node.readiness {
        Readiness::NotReady => RECHECK_WHILE_POSTING,
        _ => RECHECK_WHILE_SILENT,
    };
    let lasted = answer
        .requested_at
        .saturating_duration_since(history.readiness_changed);
    let wait: Duration = lasted.clamp(
        policy.monitor_period * shortest,
        policy.monitor_period * longest,
    );
    Some(Want {
        priority: Priority::Lifecycle,
        // Riding along early pulls Nodes that turned NotReady at different times into one batch.
        earliest: answer.requested_at + wait / 2,
        due: answer.requested_at + wait,
    })
}
