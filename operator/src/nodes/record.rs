//! One Node, and what this process remembers about it. All of it can be lost without harm.

use std::sync::Arc;
use std::time::Duration;

use muster_crds::names::ANNOTATION_PROVIDED_NODE_IP;
use tokio::time::Instant;

use super::Lane;
use super::node::{Node, Readiness, Revision};
use crate::cloud::facts::{Instance, InstanceState};
use crate::observe::Timeline;
use crate::plan::{History, Problem, Standing};
use crate::retry::Backoff;

/// Events expire after an hour; a lasting problem should always have one.
const WARNING_REPEAT: Duration = Duration::from_secs(30 * 60);

pub struct Record {
    pub node: Arc<Node>,
    pub resource_version: String,
    heartbeat: Option<String>,
    pub history: History,
    pub standing: Standing,
    pub instance: Option<Arc<Instance>>,
    pub deletion_held_back: bool,
    pub replan_at: Option<Instant>,
    pub failing: Option<Box<Failing>>,
    /// Set from a Node's first plan until it loses its taint, if it is sampled.
    pub timeline: Option<Box<Timeline>>,
    pub queued_at: Option<Instant>,
    /// The Event reasons that were raised, and when.
    warned: Vec<(&'static str, Instant)>,
    /// The last listing that it was in.
    pub(super) listing: u64,
}

/// The Node's writes are failing.
pub struct Failing {
    pub retry_at: Instant,
    pub backoff: Backoff,
    pub refusal: Option<Problem>,
}

impl Record {
    pub fn new(
        Revision {
            node,
            resource_version,
            heartbeat,
        }: Revision,
        now: Instant,
    ) -> Self {
        Self {
            node: Arc::new(node),
            resource_version,
            heartbeat,
            history: History::starting_at(now),
            standing: Standing::Unplanned,
            instance: None,
            deletion_held_back: false,
            replan_at: None,
            failing: None,
            timeline: None,
            queued_at: None,
            warned: Vec::new(),
            listing: 0,
        }
    }

    /// Takes a later version of the same Node. Returns whether anything that we read has changed.
    pub fn update(
        &mut self,
        Revision {
            node,
            resource_version,
            heartbeat,
        }: Revision,
        now: Instant,
    ) -> bool {
        self.resource_version = resource_version;
        if self.heartbeat != heartbeat {
            self.heartbeat = heartbeat;
            self.history.heartbeat = now;
            let state = self.instance.as_ref().map(|instance| instance.state);
            self.history.outlived_instance |=
                state == Some(InstanceState::Terminated) && node.readiness != Readiness::Unknown;
        }
        let (old, history) = (&*self.node, &mut self.history);
        if *old == node {
            return false;
        }
        if old.labels != node.labels {
            history.label_changed = now;
        }
        if old.labels.keys().any(|key| !node.labels.contains_key(key)) {
            history.label_removed = now;
        }
        if old.addresses != node.addresses
            || old.annotation(ANNOTATION_PROVIDED_NODE_IP)
                != node.annotation(ANNOTATION_PROVIDED_NODE_IP)
        {
            history.addresses_changed = now;
        }
        if old.readiness != node.readiness {
            history.readiness_changed = now;
        }
        self.node = Arc::new(node);
        true
    }

    /// A write's response and the watch race each other. Versions that are no numbers cannot be
    /// ordered, and taking an old one costs only a failed guard.
    pub fn is_behind(&self, revision: &Revision) -> bool {
        match (
            self.resource_version.parse::<u128>(),
            revision.resource_version.parse::<u128>(),
        ) {
            (Ok(ours), Ok(theirs)) => ours < theirs,
            _ => true,
        }
    }

    /// Retries of refused writes must not keep all other work waiting.
    pub fn lane(&self) -> Lane {
        let is_refused = (self.failing.as_ref()).is_some_and(|failing| failing.refusal.is_some());
        if self.node.is_uninitialized() && !is_refused {
            Lane::Initialization
        } else {
            Lane::Maintenance
        }
    }

    /// When `problem` is next worth an Event; `None` for never.
    pub fn next_warning(&self, problem: &Problem, now: Instant) -> Option<Instant> {
        match self
            .warned
            .iter()
            .find(|(reason, _)| *reason == problem.reason())
        {
            None => Some(now),
            Some(_) if problem.is_advice() => None,
            Some((_, at)) => Some(*at + WARNING_REPEAT),
        }
    }

    pub fn has_warned(&self, problem: &Problem) -> bool {
        self.warned
            .iter()
            .any(|(reason, _)| *reason == problem.reason())
    }

    pub fn note_warning(&mut self, problem: &Problem, now: Instant) {
        self.warned
            .retain(|(reason, _)| *reason != problem.reason());
        self.warned.push((problem.reason(), now));
    }

    pub fn replan_by(&mut self, time: Instant) {
        self.replan_at = Some(self.replan_at.map_or(time, |earlier| earlier.min(time)));
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::nodes::node::WireNode;

    fn revision(version: u32, heartbeat: &str, ready: &str) -> Revision {
        let node: WireNode = serde_json::from_value(json!({
            "metadata": {
                "name": "a", "uid": "1", "resourceVersion": version.to_string(),
                "annotations": {"somebody/else": version.to_string()},
            },
            "status": {
                "conditions": [{"type": "Ready", "status": ready, "lastHeartbeatTime": heartbeat}],
                "images": [{"names": [version.to_string()]}],
            },
        }))
        .unwrap();
        node.into()
    }

    #[test]
    fn a_heartbeat_is_no_change_and_a_new_readiness_is() {
        let start = Instant::now();
        let later = start + Duration::from_secs(1);
        let mut record = Record::new(revision(9, "then", "False"), start);
        assert!(record.is_behind(&revision(10, "now", "False")));
        assert!(!record.update(revision(10, "now", "False"), later));
        assert!(!record.is_behind(&revision(9, "then", "False")));
        assert_eq!(
            (record.history.heartbeat, record.history.readiness_changed),
            (later, start)
        );
        assert!(record.update(revision(11, "now", "True"), later));
        assert_eq!(record.history.readiness_changed, later);
    }

    #[test]
    fn a_refused_node_yields_to_new_ones_and_one_behind_an_outage_does_not() {
        let now = Instant::now();
        let mut tainted = revision(1, "a", "False");
        tainted.node.taints = vec![crate::nodes::node::Taint::Uninitialized];
        let mut record = Record::new(tainted, now);
        for (refusal, lane) in [
            (None, Lane::Initialization),
            (Some(Problem::WriteRefused("no".into())), Lane::Maintenance),
        ] {
            record.failing = Some(Box::new(Failing {
                retry_at: now,
                backoff: Backoff::new(WARNING_REPEAT, WARNING_REPEAT),
                refusal,
            }));
            assert_eq!(record.lane(), lane);
        }
    }

    #[test]
    fn only_a_kubelets_post_after_the_instances_end_shows_a_takeover() {
        let now = Instant::now();
        let mut record = Record::new(revision(1, "a", "True"), now);
        record.update(revision(2, "b", "True"), now);
        record.instance = Some(Arc::new(Instance {
            state: InstanceState::Terminated,
            ..crate::plan::tests::instance("i-1")
        }));
        record.update(revision(3, "c", "Unknown"), now);
        assert!(!record.history.outlived_instance);
        record.update(revision(4, "d", "True"), now);
        record.update(revision(5, "d", "Unknown"), now);
        assert!(record.history.outlived_instance);
    }
}
