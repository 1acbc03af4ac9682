//! Keeps the NodeGroup objects and their status in line with the listing and the fleet.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use http::Method;
use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use muster_crds::node_group::{NodeGroup, NodeGroupStatus};
use muster_crds::{InstanceId, ProviderId};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep, timeout};

use super::listing::Snapshot;
use super::status::{self, NodeView, World};
use super::{Groups, discovery};
use crate::api::{ApiError, Call};
use crate::cloud::Quota;
use crate::cloud::facts::{Interest, Key, Priority, Want};
use crate::context::Context;
use crate::nodes::node::NodeName;
use crate::observe::warn_capped;
use crate::plan::Standing;

const BUSY_PERIOD: Duration = Duration::from_secs(1);
/// Also how often a status may be written, and how long it yields to Nodes that wait for a worker:
/// no longer, because a long burst is just when people are watching.
const WRITE_PERIOD: Duration = Duration::from_secs(3);
/// A new leader has verified nothing. It gets this long to, rather than report a setback.
const WARM_UP: Duration = Duration::from_secs(10);

struct Synchronizer<'a> {
    groups: &'a Groups,
    context: &'a Context,
    /// By object name.
    last_writes: HashMap<String, Instant>,
    /// Listed stragglers without a Node, whose launch time we have asked the inventory for.
    asked_about: HashSet<InstanceId>,
}

pub async fn run(groups: &Groups) {
    let context = &*groups.context;
    context.fleet.listed().await;
    let warm = async {
        while context.fleet.queue.len() > 0 || context.inventory.lock().unanswered() > 0 {
            sleep(BUSY_PERIOD / 10).await;
        }
    };
    let _ = timeout(WARM_UP, warm).await;
    let mut sync = Synchronizer {
        groups,
        context,
        last_writes: HashMap::new(),
        asked_about: HashSet::new(),
    };
    loop {
        if groups.is_watching() {
            let _ = timeout(WRITE_PERIOD, context.fleet.queue.calm()).await;
            sync.pass().await;
        }
        sleep(BUSY_PERIOD).await;
    }
}

impl Synchronizer<'_> {
    async fn pass(&mut self) {
        let objects = self.groups.objects.state();
        let (snapshot, stale) = {
            let listing = self.groups.listing.lock();
            (listing.latest.clone(), listing.stale)
        };
        self.last_writes.retain(|_, at| at.elapsed() < WRITE_PERIOD);
        for (object, status) in self.assess(&objects, snapshot.as_deref(), stale) {
            let patch = json!([
                {"op": "test", "path": "/metadata/uid", "value": object.uid()},
                {"op": "add", "path": "/status", "value": status},
            ]);
            let call = Call::new(
                "node_group",
                Method::PATCH,
                format!("{}/status", path(&object)),
                &patch,
            );
            self.write(&object, call).await;
        }
        let Some((snapshot, cluster_id)) = snapshot.zip(self.context.cluster_id()) else {
            return;
        };
        // A group whose Nodes the selector hides would never converge, and so fail `validate`.
        let selector = &self.context.settings.flags.node_selector;
        if selector.as_ref().is_some_and(|text| !text.is_empty()) {
            return;
        }
        let changes = discovery::plan(&objects, snapshot.groups.values(), cluster_id);
        for object in changes.create {
            let call = Call::new(
                "node_group",
                Method::POST,
                NodeGroup::url_path(&(), None),
                &object,
            );
            self.write(&object, call).await;
        }
        for object in changes.remove {
            let (uid, version) = (
                object.uid().unwrap_or_default(),
                object.resource_version().unwrap_or_default(),
            );
            self.write(
                &object,
                Call::delete("node_group", path(&object), &uid, &version),
            )
            .await;
        }
    }

    /// Hands the hooks their work, and returns the statuses that have changed.
    fn assess(
        &mut self,
        objects: &[Arc<NodeGroup>],
        snapshot: Option<&Snapshot>,
        stale: bool,
    ) -> Vec<(Arc<NodeGroup>, NodeGroupStatus)> {
        let (nodes, launch_times) = if objects.is_empty() {
            Default::default()
        } else {
            self.survey()
        };
        let mut hooks = self.groups.hooks.lock();
        let world = World {
            snapshot,
            stale,
            nodes: &nodes,
            launch_times: &launch_times,
            hooks: &hooks,
            ec2: self.context.limiter.health(Quota::Instances),
            auto_scaling: self.context.limiter.health(Quota::AutoScaling),
            wall_clock: Timestamp::now(),
        };
        let (mut changed, mut held, mut unregistered) = (Vec::new(), Vec::new(), HashSet::new());
        let mut converging = false;
        for object in objects {
            let Some(assessment) = status::assess(object, &world) else {
                converging = true;
                continue;
            };
            let status = assessment.status;
            converging |= status
                .conditions
                .iter()
                .any(|condition| condition.status != "True");
            let without_node = status
                .stragglers
                .iter()
                .filter(|straggler| straggler.node.is_none());
            unregistered.extend(
                without_node.filter_map(|straggler| InstanceId::parse(&straggler.instance_id)),
            );
            held.extend(assessment.held);
            if object.status.as_ref() != Some(&status) {
                changed.push((object.clone(), status));
            }
        }
        held.sort_by_key(|(launched_at, ..)| *launched_at);
        hooks.replace(
            held.into_iter()
                .map(|(_, action, node)| (action, node))
                .collect(),
            Instant::now(),
        );
        drop(hooks);
        self.groups.converging.store(converging, Ordering::Relaxed);
        self.ask_about(unregistered);
        changed
    }

    fn survey(
        &self,
    ) -> (
        HashMap<InstanceId, NodeView>,
        HashMap<InstanceId, Timestamp>,
    ) {
        let mut records = Vec::new();
        self.context.fleet.for_each(|record| {
            records.push((
                NodeView {
                    node: record.node.clone(),
                    standing: record.standing.clone(),
                },
                record.instance.clone(),
            ));
        });
        // Any kubelet can claim an instance. The one that is named after it is the real one.
        let rank = |id: &InstanceId, view: &NodeView| {
            (
                view.standing == Standing::Verified { proven: true },
                *view.node.name == *id.as_str(),
                view.node.name.clone(),
            )
        };
        let mut nodes: HashMap<InstanceId, NodeView> = HashMap::new();
        let mut launch_times = HashMap::new();
        for (view, instance) in records {
            let id = instance.as_ref().map(|instance| instance.id.clone());
            let Some(id) = id.or_else(|| Some(ProviderId::parse(&view.node.provider_id)?.instance))
            else {
                continue;
            };
            launch_times
                .extend(instance.and_then(|instance| Some((id.clone(), instance.launched_at?))));
            if nodes
                .get(&id)
                .is_none_or(|known| rank(&id, known) < rank(&id, &view))
            {
                nodes.insert(id, view);
            }
        }
        let inventory = self.context.inventory.lock();
        let answers = self
            .asked_about
            .iter()
            .filter_map(|id| inventory.answer(&Key::Id(id.clone())));
        let instances = answers.flat_map(|answer| &answer.instances);
        launch_times.extend(
            instances.filter_map(|instance| Some((instance.id.clone(), instance.launched_at?))),
        );
        (nodes, launch_times)
    }

    /// They ride along with other lookups, or share one call after a while.
    fn ask_about(&mut self, wanted: HashSet<InstanceId>) {
        // No Node's name has a slash.
        let subscriber = |id: &InstanceId| NodeName::from(format!("/{id}"));
        let mut inventory = self.context.inventory.lock();
        for id in self.asked_about.difference(&wanted) {
            inventory.unsubscribe(&subscriber(id));
        }
        let now = Instant::now();
        let want = Some(Want {
            priority: Priority::Verification,
            earliest: now,
            due: now + WRITE_PERIOD,
        });
        for id in wanted.difference(&self.asked_about) {
            let interest = Interest {
                key: Key::Id(id.clone()),
                zone: None,
                node_is_ready: false,
                want,
            };
            inventory.subscribe(&subscriber(id), Some(interest));
            self.context.lookup_wanted.notify_one();
        }
        self.asked_about = wanted;
    }

    /// A write that fails or comes too soon is planned again by a later pass.
    async fn write(&mut self, object: &NodeGroup, call: Call) {
        if self.last_writes.contains_key(&object.name_any()) {
            return;
        }
        let result = self.context.api.write::<IgnoredAny>(call).await;
        // A new object should not wait for its first status.
        if result.is_err() || object.uid().is_some() {
            self.last_writes.insert(object.name_any(), Instant::now());
        }
        if let Err(error @ (ApiError::Refused(_) | ApiError::Unavailable { .. })) = result {
            warn_capped!(node_group = object.name_any(), %error, "cannot write a NodeGroup; retrying");
        }
    }
}

fn path(object: &NodeGroup) -> String {
    format!("{}/{}", NodeGroup::url_path(&(), None), object.name_any())
}
