//! The NodeGroup controller. One task lists the Auto Scaling groups, one keeps the objects and
//! their status in line with that listing and the fleet, and one completes lifecycle hooks.
//! Initialising Nodes depends on none of them.

mod discovery;
mod hooks;
mod listing;
mod status;
mod sync;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kube::{Api, Client};
use kube_runtime::reflector::{self, Store};
use kube_runtime::watcher::{self, Event};
use muster_crds::node_group::NodeGroup;
use parking_lot::Mutex;

use crate::context::Context;
use crate::text::error_chain;

/// Mostly spent waiting for somebody to install the CRD, which needs no hurry.
const LONGEST_WATCH_RETRY: Duration = Duration::from_secs(30);

struct Groups {
    context: Arc<Context>,
    objects: Store<NodeGroup>,
    /// Whether `objects` can be relied on. False without the CRD or the right to list it.
    watching: AtomicBool,
    /// Whether some group has not converged, which is when the listing should be frequent.
    converging: AtomicBool,
    listing: Mutex<listing::Listing>,
    hooks: Mutex<hooks::Hooks>,
}

pub async fn run(context: Arc<Context>, client: Client) {
    let (objects, mut writer) = reflector::store();
    let groups = Arc::new(Groups {
        context,
        objects,
        watching: AtomicBool::new(false),
        converging: AtomicBool::new(false),
        listing: Mutex::default(),
        hooks: Mutex::default(),
    });
    let mut said_so = false;
    let watch = crate::watch::follow(
        crate::watch::sequential,
        Api::<NodeGroup>::all(client),
        None,
        LONGEST_WATCH_RETRY,
        |event| {
            match event {
                Ok(event) => {
                    writer.apply_watcher_event(&event);
                    if matches!(event, Event::InitDone) {
                        groups.watching.store(true, Ordering::Relaxed);
                        said_so = false;
                    }
                }
                Err(error @ watcher::Error::InitialListFailed(_)) => {
                    groups.watching.store(false, Ordering::Relaxed);
                    if !std::mem::replace(&mut said_so, true) {
                        tracing::warn!(
                            error = %error_chain(error),
                            "NodeGroups are off until they can be listed; apply the CRD and its RBAC. Nodes are not affected"
                        );
                    }
                }
                Err(error) => {
                    tracing::debug!(error = %error_chain(error), "the watch on NodeGroups broke")
                }
            }
            true
        },
    );
    tokio::join!(
        watch,
        listing::run(&groups),
        sync::run(&groups),
        hooks::run(&groups)
    );
}

impl Groups {
    fn is_watching(&self) -> bool {
        self.watching.load(Ordering::Relaxed)
    }
}
