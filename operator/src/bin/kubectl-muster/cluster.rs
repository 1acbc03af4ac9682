//! The plugin's copy of the cluster, and how far each part of it can be believed.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use muster_crds::node_group::{NodeGroupStatus, Straggler};

use crate::kops::{ControllerPod, OperatorPod, PodTemplate};
use crate::pods::UnreadyPod;
use crate::records::{GroupRecord, LeaseRecord, NodeRecord};
use crate::scope::OperatorFlags;

#[derive(Default)]
pub struct Cluster {
    pub groups: Mirror<GroupRecord>,
    pub lease: Mirror<LeaseRecord>,
    pub nodes: Mirror<NodeRecord>,
    pub pods: Mirror<UnreadyPod>,
    pub pod_templates: Mirror<PodTemplate>,
    pub controllers: Mirror<ControllerPod>,
    pub operators: Mirror<OperatorPod>,
    pub operator_flags: Mirror<OperatorFlags>,
}

/// The objects of one kind, by namespace and name.
pub struct Mirror<T> {
    pub state: State,
    pub items: BTreeMap<String, T>,
}

impl<T> Default for Mirror<T> {
    fn default() -> Self {
        Self {
            state: State::Unwatched,
            items: BTreeMap::new(),
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// The command has no need of this kind.
    Unwatched,
    /// The first list is under way.
    Listing,
    Live,
    /// The API server does not serve this kind.
    NotInstalled,
    /// We may not list this kind, and the command can do without.
    Forbidden,
    /// Until a new list succeeds.
    Failed {
        message: String,
        /// Our credentials have never been enough, so waiting will not help.
        refused: bool,
    },
}

impl Cluster {
    pub fn states(&self) -> [&State; 8] {
        [
            &self.groups.state,
            &self.lease.state,
            &self.nodes.state,
            &self.pods.state,
            &self.pod_templates.state,
            &self.controllers.state,
            &self.operators.state,
            &self.operator_flags.state,
        ]
    }

    pub fn pod_template(&self) -> Option<&PodTemplate> {
        self.pod_templates.items.values().next()
    }

    pub fn leader(&self, now: Timestamp) -> Option<&str> {
        self.lease.items.values().next()?.live_holder(now)
    }

    /// One status for each Auto Scaling group, though several NodeGroups may follow it.
    pub fn distinct_statuses(&self) -> impl Iterator<Item = &NodeGroupStatus> {
        let mut seen = BTreeSet::new();
        self.groups.items.values().filter_map(move |group| {
            let status = group.status.as_ref()?;
            seen.insert(&group.auto_scaling_group).then_some(status)
        })
    }

    pub fn total(&self, count: impl Fn(&NodeGroupStatus) -> u32) -> u64 {
        self.distinct_statuses().map(count).map(u64::from).sum()
    }

    pub fn stragglers(&self) -> impl Iterator<Item = (&GroupRecord, &Straggler)> {
        self.groups.items.values().flat_map(|group| {
            let listed = group.status.iter().flat_map(|status| &status.stragglers);
            listed.map(move |straggler| (group, straggler))
        })
    }

    /// How many instances each reason holds, named in a status or not.
    pub fn straggler_counts(&self) -> BTreeMap<&str, u64> {
        // Of two NodeGroups for one group, only the one with a hook counts pending hooks.
        let mut by_group = BTreeMap::new();
        for group in self.groups.items.values() {
            for (reason, count) in group.status.iter().flat_map(|s| &s.straggler_counts) {
                let most = by_group
                    .entry((reason, &group.auto_scaling_group))
                    .or_insert(0);
                *most = (*count).max(*most);
            }
        }
        let mut counts = BTreeMap::new();
        for ((reason, _), count) in by_group {
            *counts.entry(reason.as_str()).or_default() += u64::from(count);
        }
        counts
    }

    /// Whether every straggler is named, so that a Node that is not named is none.
    pub fn names_every_straggler(&self) -> bool {
        let mut statuses = self.groups.items.values().flat_map(|group| &group.status);
        statuses.all(|status| {
            let counted: u64 = status
                .straggler_counts
                .values()
                .map(|n| u64::from(*n))
                .sum();
            counted <= status.stragglers.len() as u64
        })
    }
}
