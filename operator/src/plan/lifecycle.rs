//! What becomes of a Node that is not Ready: the shutdown taint, deletion, or another look later.

use std::time::Duration;

use super::{Death, Plan, Problem, Situation, Standing, Write};
use crate::cloud::facts::{Absence, Answer, InstanceState, Priority, Want};
use crate::nodes::node::{Readiness, Taint};

/// One or two answers can both come from a replica of EC2 that lags.
const MISSES_BEFORE_DELETION: u32 = 3;
/// The shortest and longest wait between two looks, in `--node-monitor-period`s.
const RECHECK_WHILE_SILENT: (u32, u32) = (1, 12);
/// The same while a kubelet reports NotReady, as each does while it boots. Its instance is almost
/// surely running, and if it dies the Node turns Unknown, which is looked into at once.
const RECHECK_WHILE_POSTING: (u32, u32) = (60, 120);
/// Twice the time between a live kubelet's status posts.
const SILENCE_BEFORE_DELETION: Duration = Duration::from_secs(10 * 60);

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
                write = verdict(situation, answer, plan);
                recheck(situation, answer, plan)
            }
            // Verification is about to ask for a Node that has only just registered.
            None if node.readiness == Readiness::NotReady => None,
            _ => Some(Want::at(Priority::Lifecycle, situation.now)),
        };
        *want = want.iter().copied().chain(next).reduce(Want::and);
    }
    let initializing = node.is_uninitialized() && plan.write.is_some();
    if write.is_some() && !initializing {
        plan.write = write;
    }
}

fn verdict(situation: &Situation<'_>, answer: &Answer, plan: &mut Plan) -> Option<Write> {
    let Situation { node, history, .. } = *situation;
    if let Some(absence) = answer.absence {
        return verdict_on_absence(situation, answer, absence, plan);
    }
    // The kubelet on this Node runs on some other machine, whose state we do not know.
    let is_another_machine = matches!(
        plan.standing,
        Standing::Mismatch(Problem::NodeIpNotOwned(..))
            | Standing::Waiting(Problem::NodeIpNotOwned(..))
    );
    match situation.instance().ok()?.state {
        InstanceState::Stopped if !node.has_taint(Taint::Shutdown) && !is_another_machine => {
            Some(Write::AddShutdownTaint)
        }
        InstanceState::Terminated => {
            // NotReady may come from a new instance that is booting under this Node's name. If it
            // is the old one's last word, the node controller turns it Unknown within a minute.
            let may_be_taken_over =
                node.readiness == Readiness::NotReady || history.outlived_instance;
            let silent_from = history.heartbeat + SILENCE_BEFORE_DELETION;
            if may_be_taken_over && situation.now < silent_from {
                plan.replan_by(silent_from);
                return None;
            }
            Some(Write::Delete(Death::Terminated))
        }
        _ => None,
    }
}

fn verdict_on_absence(
    situation: &Situation<'_>,
    answer: &Answer,
    absence: Absence,
    plan: &mut Plan,
) -> Option<Write> {
    let Situation {
        node,
        policy,
        history,
        ..
    } = *situation;
    // Without a providerID, nothing says that the Node ever was an instance.
    if node.provider_id.is_empty() || node.readiness != Readiness::Unknown {
        return None;
    }
    let outlasted_grace =
        |since| answer.requested_at >= history.readiness_changed.max(since) + policy.deletion_grace;
    let Some(run) = absence.witnessed else {
        plan.deletion_held_back = outlasted_grace(absence.since);
        return None;
    };
    (run.answers >= MISSES_BEFORE_DELETION && outlasted_grace(run.since))
        .then_some(Write::Delete(Death::Absent))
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
