//! Completing launch hooks for instances whose Node works. At least once: nothing is stored, so a
//! new leader completes again whatever the listing still shows as waiting.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use futures::future::join_all;
use muster_crds::InstanceId;
use tokio::time::{Instant, sleep};

use super::Groups;
use crate::cloud::{ErrorKind, Quota};
use crate::nodes::node::{NodeName, Readiness};
use crate::observe::warn_capped;
use crate::plan::Standing;

/// Enough to use the whole rate at Auto Scaling's latency, and few enough that the listing, which
/// takes its turn at the same limiter, is not kept waiting.
const CALLERS: usize = 2;
/// An instance can stay held by another hook for an hour; it is not asked about at each listing.
const COMPLETE_AGAIN_AFTER: Duration = Duration::from_secs(120);
/// A failure that is not the quota's may be this instance's own, and must not block the others.
const RETRY_AFTER_FAILURE: Duration = Duration::from_secs(10);
const PAUSE_WHEN_DENIED: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(200);

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Action {
    pub group: String,
    pub hook: String,
    pub instance: InstanceId,
}

#[derive(Default)]
pub struct Hooks {
    /// Oldest first.
    due: VecDeque<(Action, NodeName)>,
    attempts: HashMap<Action, Attempt>,
    /// By group, since an IAM policy can allow some and not others.
    denied_at: HashMap<String, Instant>,
}

#[derive(Clone, Copy)]
enum Attempt {
    InFlight,
    Completed(Instant),
    Failed(Instant),
}

impl Hooks {
    /// `held` is every instance that the latest listing shows waiting with a usable Node.
    pub fn replace(&mut self, held: Vec<(Action, NodeName)>, now: Instant) {
        let mut earlier = std::mem::take(&mut self.attempts);
        self.due.clear();
        self.denied_at
            .retain(|group, _| held.iter().any(|(action, _)| action.group == *group));
        for (action, node) in held {
            match earlier
                .remove(&action)
                .filter(|attempt| attempt.still_counts(now))
            {
                Some(attempt) => drop(self.attempts.insert(action, attempt)),
                None => self.due.push_back((action, node)),
            }
        }
    }

    pub fn completed_at(&self, action: &Action) -> Option<Instant> {
        match self.attempts.get(action)? {
            Attempt::Completed(at) => Some(*at),
            Attempt::InFlight | Attempt::Failed(_) => None,
        }
    }

    fn has_work(&self) -> bool {
        self.due.iter().any(|(action, _)| !self.is_paused(action))
    }

    fn is_paused(&self, action: &Action) -> bool {
        let denied_at = self.denied_at.get(&action.group);
        denied_at.is_some_and(|at| at.elapsed() < PAUSE_WHEN_DENIED)
    }

    fn take(&mut self, is_usable: impl Fn(&NodeName) -> bool) -> Option<(Action, NodeName)> {
        loop {
            let (action, node) = self.due.pop_front()?;
            if !self.is_paused(&action) && !self.attempts.contains_key(&action) && is_usable(&node)
            {
                self.attempts.insert(action.clone(), Attempt::InFlight);
                return Some((action, node));
            }
        }
    }
}

impl Attempt {
    fn still_counts(self, now: Instant) -> bool {
        match self {
            Self::InFlight => true,
            Self::Completed(at) => now < at + COMPLETE_AGAIN_AFTER,
            Self::Failed(at) => now < at + RETRY_AFTER_FAILURE,
        }
    }
}

pub async fn run(groups: &Groups) {
    join_all([(); CALLERS].map(|()| call(groups))).await;
}

async fn call(Groups { context, hooks, .. }: &Groups) {
    // Asked again at the last moment, since the wait for a permit can be long.
    let is_usable = |node: &NodeName| {
        let usable = context.fleet.with(node, |record| {
            record.standing == Standing::Verified { proven: true }
                && record.node.readiness == Readiness::Ready
        });
        usable == Some(true)
    };
    loop {
        if !hooks.lock().has_work() {
            sleep(POLL).await;
            continue;
        }
        let permit = context.limiter.acquire(Quota::AutoScaling).await;
        let next = context.api.leads().then(|| hooks.lock().take(is_usable));
        let Some((action, node)) = next.flatten() else {
            continue;
        };
        let result = context
            .aws
            .complete_hook(permit, &action.group, &action.hook, &action.instance)
            .await;
        let now = Instant::now();
        let mut hooks = hooks.lock();
        let attempt = match result {
            Ok(()) => {
                context.metrics.hooks_completed.inc();
                hooks.denied_at.remove(&action.group);
                Attempt::Completed(now)
            }
            // No action is pending: an earlier leader or the hook's timeout was first.
            Err(error) if error.kind == ErrorKind::Validation => Attempt::Completed(now),
            Err(error) if error.kind == ErrorKind::Throttled => {
                warn_capped!(%error, "Auto Scaling is throttling; completing hooks more slowly");
                hooks.attempts.remove(&action);
                hooks.due.push_front((action, node));
                continue;
            }
            Err(error) => {
                if error.kind != ErrorKind::Denied {
                    warn_capped!(%error, instance = %action.instance, "cannot complete a lifecycle hook; retrying");
                } else if hooks.denied_at.insert(action.group.clone(), now).is_none() {
                    warn_capped!(%error, group = action.group, "lifecycle hooks wait until autoscaling:CompleteLifecycleAction is granted");
                }
                Attempt::Failed(now)
            }
        };
        hooks.attempts.insert(action, attempt);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held(group: &str, instance: &str) -> (Action, NodeName) {
        let action = Action {
            group: group.into(),
            hook: "ready".into(),
            instance: InstanceId::parse(instance).unwrap(),
        };
        (action, instance.into())
    }

    #[tokio::test(start_paused = true)]
    async fn a_denied_group_rests_and_holds_up_no_other() {
        let mut hooks = Hooks::default();
        hooks.denied_at.insert("denied".into(), Instant::now());
        let all = vec![held("denied", "i-1"), held("allowed", "i-2")];
        hooks.replace(all.clone(), Instant::now());
        assert!(hooks.has_work());
        assert_eq!(hooks.take(|_| true), Some(held("allowed", "i-2")));
        hooks.replace(all, Instant::now());
        assert!(!hooks.has_work());
        tokio::time::advance(PAUSE_WHEN_DENIED).await;
        assert_eq!(hooks.take(|_| true), Some(held("denied", "i-1")));
    }
}
