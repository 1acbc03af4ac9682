//! The cache of Nodes, and the queue of those that need a look. Work starts with the first page
//! of the first list.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::{Api, Client};
use kube_runtime::watcher::Event;
use parking_lot::Mutex;
use tokio::sync::watch;
use tokio::time::Instant;

use super::Record;
use super::node::{NodeName, Revision, WireNode};
use super::queue::{Lane, Queue};
use crate::observe::{Health, warn_capped};
use crate::plan::Standing;
use crate::text::error_chain;
use crate::watch::{follow, overlapped, sequential};

/// New Nodes wait while the watch is down, so it is retried often.
const LONGEST_WATCH_RETRY: Duration = Duration::from_secs(4);

#[derive(Default)]
pub struct Fleet {
    state: Mutex<State>,
    pub queue: Queue,
    listed: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    records: HashMap<NodeName, Record>,
    listing: u64,
    last_arrival: Option<Instant>,
    /// A standby only keeps the cache warm.
    queues_work: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Census {
    pub nodes: usize,
    pub foreign: usize,
    pub waiting: usize,
    pub verified: usize,
    pub unverified: usize,
    pub mismatched: usize,
    pub deletions_held_back: usize,
    pub oldest_waiting: Option<Timestamp>,
}

impl Fleet {
    /// Keeps the cache current, or with `list_only` fills it once.
    pub async fn follow(
        self: Arc<Self>,
        client: Client,
        selector: Option<String>,
        list_only: bool,
        health: Arc<Health>,
    ) {
        let nodes: Api<WireNode> = Api::all(client);
        // A change from the watch would undo the writes that a dry run only imagines.
        let start = if list_only { sequential } else { overlapped };
        follow(
            start,
            nodes,
            selector.as_deref(),
            LONGEST_WATCH_RETRY,
            |event| {
                match event {
                    Ok(event) => {
                        if matches!(event, Event::InitDone) {
                            health.note_listed();
                        }
                        self.absorb(event);
                    }
                    Err(error) => {
                        let error = error_chain(error);
                        warn_capped!(%error, "cannot watch Nodes; retrying");
                        health.note_watch_error(error);
                    }
                }
                !(list_only && *self.listed.borrow())
            },
        )
        .await;
        std::future::pending().await
    }

    /// Returns once the first list is complete.
    pub async fn listed(&self) {
        let _ = self.listed.subscribe().wait_for(|listed| *listed).await;
    }

    /// Queues every Node, those that have waited longest first, and from now on each change.
    pub fn start_work(&self) {
        self.state.lock().queues_work = true;
        self.wake_all();
    }

    pub fn wake(&self, names: impl IntoIterator<Item = NodeName>) {
        let mut state = self.state.lock();
        for name in names {
            if let Some(record) = state.records.get_mut(&name) {
                self.enqueue(record);
            }
        }
    }

    pub fn wake_all(&self) {
        let mut state = self.state.lock();
        let mut records: Vec<&mut Record> = state.records.values_mut().collect();
        records.sort_by_key(|record| record.node.created_at);
        records.into_iter().for_each(|record| self.enqueue(record));
    }

    /// Queues the Nodes whose plan may have changed with time alone.
    pub fn wake_due(&self, now: Instant) {
        for record in self.state.lock().records.values_mut() {
            if record.replan_at.take_if(|time| *time <= now).is_some() {
                self.enqueue(record);
            }
        }
    }

    pub fn with<T>(&self, name: &str, access: impl FnOnce(&mut Record) -> T) -> Option<T> {
        self.state.lock().records.get_mut(name).map(access)
    }

    pub fn for_each(&self, visit: impl FnMut(&Record)) {
        self.state.lock().records.values().for_each(visit);
    }

    /// Drops a Node that is known to be gone, unless a new one has its name by now.
    pub fn remove(&self, name: &NodeName, uid: &str) {
        let mut state = self.state.lock();
        if state
            .records
            .get(name)
            .is_some_and(|record| record.node.uid == uid)
        {
            state.records.remove(name);
            self.announce_removal(&state, name.clone());
        }
    }

    pub fn len(&self) -> usize {
        self.state.lock().records.len()
    }

    /// When a Node last registered while we watched.
    pub fn last_arrival(&self) -> Option<Instant> {
        self.state.lock().last_arrival
    }

    pub fn census(&self) -> Census {
        let mut census = Census::default();
        self.for_each(
            |Record {
                 node,
                 standing,
                 deletion_held_back,
                 ..
             }| {
                census.nodes += 1;
                census.deletions_held_back += usize::from(*deletion_held_back);
                match standing {
                    Standing::Foreign => census.foreign += 1,
                    _ if node.is_uninitialized() => {
                        census.waiting += 1;
                        let oldest = census.oldest_waiting.get_or_insert(node.created_at);
                        *oldest = node.created_at.min(*oldest);
                    }
                    Standing::Verified { .. } => census.verified += 1,
                    Standing::Mismatch(_) => census.mismatched += 1,
                    _ => census.unverified += 1,
                }
            },
        );
        census
    }

    fn absorb(&self, event: Event<WireNode>) {
        match event {
            Event::Init => self.state.lock().listing += 1,
            Event::InitApply(node) => self.store(node.into(), true),
            Event::Apply(node) => self.store(node.into(), false),
            Event::Delete(node) => {
                let node = Revision::from(node).node;
                self.remove(&node.name, &node.uid);
            }
            Event::InitDone => {
                let mut state = self.state.lock();
                let listing = state.listing;
                let unlisted = state
                    .records
                    .extract_if(|_, record| record.listing != listing);
                for name in unlisted.map(|(name, _)| name).collect::<Vec<NodeName>>() {
                    self.announce_removal(&state, name);
                }
                self.listed.send_replace(true);
            }
        }
    }

    /// A list is believed even if its versions are lower, as they are after etcd was restored.
    fn store(&self, revision: Revision, from_list: bool) {
        let now = Instant::now();
        let mut state = self.state.lock();
        let State {
            records,
            listing,
            last_arrival,
            queues_work,
        } = &mut *state;
        let (record, changed) = match records.entry(revision.node.name.clone()) {
            Entry::Occupied(known) if known.get().node.uid == revision.node.uid => {
                let record = known.into_mut();
                let changed =
                    (from_list || record.is_behind(&revision)) && record.update(revision, now);
                (record, changed)
            }
            new => {
                if !from_list {
                    *last_arrival = Some(now);
                }
                (
                    new.insert_entry(Record::new(revision, now)).into_mut(),
                    true,
                )
            }
        };
        record.listing = *listing;
        if changed && *queues_work {
            self.enqueue(record);
        }
    }

    fn enqueue(&self, record: &mut Record) {
        record.queued_at.get_or_insert_with(Instant::now);
        self.queue.push(record.node.name.clone(), record.lane());
    }

    /// The worker that finds the record gone withdraws its lookups.
    fn announce_removal(&self, state: &State, name: NodeName) {
        if state.queues_work {
            self.queue.push(name, Lane::Maintenance);
        }
    }
}
