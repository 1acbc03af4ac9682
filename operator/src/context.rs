//! What the leader's tasks share. No lock here is held across an `await`.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::api::Api;
use crate::cloud::{Aws, Inventory, Limiter, Topology};
use crate::config::Settings;
use crate::dry_run::Summary;
use crate::nodes::{DeletionBudget, Events, Fleet};
use crate::observe::{Health, Metrics, Traces};

pub struct Context {
    pub settings: Settings,
    pub region: String,
    pub cluster_id: OnceLock<String>,

    pub api: Api,
    pub fleet: Arc<Fleet>,
    pub events: Events,
    pub deletions: Mutex<DeletionBudget>,
    /// Under `--dry-run`, where writes go instead.
    pub dry_run: Option<Mutex<Summary>>,

    pub aws: Aws,
    pub limiter: Arc<Limiter>,
    pub inventory: Mutex<Inventory>,
    pub lookup_wanted: Notify,
    pub topology: Mutex<Topology>,
    pub topology_wanted: Notify,
    /// By zone name, for an EC2 that leaves the id out of an instance's placement.
    pub zone_ids: RwLock<HashMap<String, String>>,
    pub zone_ids_wanted: Notify,

    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
    pub traces: Traces,
}

impl Context {
    pub fn cluster_id(&self) -> Option<&str> {
        self.cluster_id.get().map(String::as_str)
    }
}
