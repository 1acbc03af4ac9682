//! Nodes that come, go, stop, lose touch and hand their names on, and what must be true of each.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use fastrand::Rng;
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use muster_crds::names::{LABEL_ZONE, TAINT_SHUTDOWN};

use crate::cloud::State;
use crate::{Boot, HollowNode, Ready, TestBed, has_taint, is_initialized};

pub(super) struct Churn<'a> {
    bed: &'a TestBed,
    random: Rng,
    /// Their instances run and their kubelets post.
    healthy: Vec<HollowNode>,
    /// Alive, but Unknown for now: stopped, or cut off from the API server.
    away: Vec<HollowNode>,
    /// A new machine's kubelet keeps the old instance's Node Ready.
    taken_over: Vec<HollowNode>,
    /// Live nodes whose Node was gone when they next posted.
    lost: Vec<String>,
    pub changes: usize,
}

/// The names of the Nodes that are not as they should be.
#[derive(Debug, Default, PartialEq)]
pub struct Faults {
    /// Tainted, or labelled from another instance.
    pub stuck: Vec<String>,
    pub live_deleted: Vec<String>,
    pub dead_kept: Vec<String>,
}

impl<'a> Churn<'a> {
    pub async fn start(bed: &'a TestBed, nodes: usize, seed: u64) -> Result<Self> {
        let with_report = Boot::with_report().ready(Ready::True);
        let mut healthy = bed.fleet.boot(nodes / 2, &with_report).await?;
        let stock = Boot::stock_kops().ready(Ready::True);
        healthy.extend(bed.fleet.boot(nodes - nodes / 2, &stock).await?);
        Ok(Self {
            bed,
            random: Rng::with_seed(seed),
            healthy,
            away: Vec::new(),
            taken_over: Vec::new(),
            lost: Vec::new(),
            changes: 0,
        })
    }

    pub fn healthy(&self) -> &[HollowNode] {
        &self.healthy
    }

    /// One change, after which the fleet is the size it was.
    pub async fn step(&mut self) -> Result<()> {
        self.changes += 1;
        // A twentieth of the fleet is away at most, each for a while.
        if self.away.len() * 20 > self.healthy.len() {
            let node = self.away.remove(0);
            return self.bring_back(node).await;
        }
        let node = self
            .healthy
            .swap_remove(self.random.usize(..self.healthy.len()));
        let (cloud, id) = (&self.bed.cloud, &node.instance_id);
        let set_state = |state| cloud.update(id, |instance| instance.state = state);
        let kind = self.random.u32(..100);
        if kind < 2 && self.taken_over.len() < 10 {
            set_state(State::Terminated);
            self.taken_over.push(node);
            return self.launch(None).await;
        }
        if !self.post(&node, Ready::Unknown).await? {
            return self.launch(None).await;
        }
        match kind {
            ..40 => set_state(State::Terminated),
            40..50 => cloud.remove(id),
            50..70 => {
                set_state(State::Terminated);
                // The operator may be deleting it at this very moment.
                tokio::time::sleep(Duration::from_millis(self.random.u64(..100))).await;
                let deleted = self
                    .bed
                    .plane
                    .nodes()
                    .delete(&node.name, &Default::default())
                    .await;
                match deleted {
                    Err(kube::Error::Api(status)) if status.code == 404 => {}
                    other => drop(other?),
                }
                return self.launch(Some(&node.name)).await;
            }
            _ => {
                if kind < 85 {
                    set_state(State::Stopped);
                }
                self.away.push(node);
                return Ok(());
            }
        }
        self.launch(None).await
    }

    pub async fn bring_all_back(&mut self) -> Result<()> {
        while let Some(node) = self.away.pop() {
            self.bring_back(node).await?;
        }
        Ok(())
    }

    async fn bring_back(&mut self, node: HollowNode) -> Result<()> {
        (self.bed.cloud).update(&node.instance_id, |instance| {
            instance.state = State::Running
        });
        if self.post(&node, Ready::True).await? {
            self.healthy.push(node);
        }
        Ok(())
    }

    async fn launch(&mut self, reused_name: Option<&str>) -> Result<()> {
        let late = (self.random.u32(..10) == 0).then(|| self.random.u64(..8000));
        let instance = self.bed.cloud.launch_with(|instance| {
            instance.hide_for(Duration::from_millis(late.unwrap_or(0)));
            if let Some(name) = reused_name {
                instance.private_dns_name = name.into();
            }
        });
        let mut boot = if self.random.bool() {
            Boot::with_report()
        } else {
            Boot::stock_kops()
        };
        if let Some(name) = reused_name {
            boot = boot.kubelet_flag(format!("--hostname-override={name}"));
        }
        let node = self.bed.fleet.boot_on(&instance, &boot).await?;
        // The others stay NotReady, as when the network plugin is slow.
        if self.random.u32(..5) == 0 || self.post(&node, Ready::True).await? {
            self.healthy.push(node);
        }
        Ok(())
    }

    /// Whether its Node was still there.
    async fn post(&mut self, node: &HollowNode, ready: Ready) -> Result<bool> {
        let Err(error) = node.set_ready(ready).await else {
            return Ok(true);
        };
        if self.bed.plane.nodes().get_opt(&node.name).await?.is_some() {
            return Err(error);
        }
        self.lost.push(node.name.clone());
        Ok(false)
    }

    pub async fn faults(&self) -> Result<Faults> {
        let listed = self.bed.plane.nodes().list(&Default::default()).await?;
        let mut nodes: BTreeMap<String, Node> =
            (listed.into_iter().map(|node| (node.name_any(), node))).collect();
        let mut faults = Faults {
            live_deleted: self.lost.clone(),
            ..Faults::default()
        };
        for hollow in self.healthy.iter().chain(&self.away) {
            let zone = self.bed.cloud.instance(&hollow.instance_id).zone;
            match nodes.remove(&hollow.name) {
                None => faults.live_deleted.push(hollow.name.clone()),
                Some(node) => {
                    let usable = is_initialized(&node) && !has_taint(&node, TAINT_SHUTDOWN);
                    if !usable || node.labels().get(LABEL_ZONE) != Some(&zone) {
                        faults.stuck.push(hollow.name.clone());
                    }
                }
            }
        }
        let missing = self
            .taken_over
            .iter()
            .filter(|one| nodes.remove(&one.name).is_none());
        faults
            .live_deleted
            .extend(missing.map(|one| one.name.clone()));
        faults.dead_kept = nodes.into_keys().collect();
        Ok(faults)
    }
}
