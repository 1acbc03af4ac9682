//! The work queue. A Node is in it at most once and with one worker at a time, and nothing leaves
//! the maintenance lane while a Node waits to be initialised.
//!
//! kube-runtime's own scheduler is first in, first out, which would put a new Node behind
//! thousands of address updates.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::model::{Lane, NodeName};

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    work: [Notify; 2],
    calm: Notify,
}

#[derive(Default)]
struct State {
    /// May hold names that have since moved to the other lane; `slots` is the truth.
    lanes: [VecDeque<NodeName>; 2],
    slots: HashMap<NodeName, Slot>,
}

#[derive(Clone, Copy, PartialEq)]
enum Slot {
    Queued(Lane),
    Running { again: Option<Lane> },
}

impl Queue {
    pub fn push(&self, name: NodeName, lane: Lane) {
        let mut state = self.state.lock();
        match state.slots.get_mut(&name) {
            Some(Slot::Running { again }) => {
                *again = Some(again.map_or(lane, |again| again.min(lane)))
            }
            Some(Slot::Queued(queued)) if *queued <= lane => {}
            _ => {
                state.slots.insert(name.clone(), Slot::Queued(lane));
                state.lanes[lane as usize].push_back(name);
                self.work[lane as usize].notify_one();
            }
        }
    }

    /// The caller owns the Node until it calls `done`. Cancelling loses nothing.
    pub async fn pop(&self, lane: Lane) -> NodeName {
        loop {
            if let Some(name) = self.try_pop(lane) {
                return name;
            }
            self.work[lane as usize].notified().await;
        }
    }

    pub fn done(&self, name: NodeName) {
        let slot = self.state.lock().slots.remove(&name);
        if let Some(Slot::Running { again: Some(lane) }) = slot {
            self.push(name, lane);
        }
    }

    /// Returns when no Node is waiting for an initialisation worker.
    pub async fn calm(&self) {
        loop {
            let calm = self.calm.notified();
            if self.state.lock().lanes[Lane::Initialization as usize].is_empty() {
                return;
            }
            calm.await;
        }
    }

    /// For when no worker is left.
    pub fn clear(&self) {
        *self.state.lock() = State::default();
    }

    /// Queued or running.
    pub fn len(&self) -> usize {
        self.state.lock().slots.len()
    }

    fn try_pop(&self, lane: Lane) -> Option<NodeName> {
        let mut state = self.state.lock();
        if lane == Lane::Maintenance && !state.lanes[Lane::Initialization as usize].is_empty() {
            return None;
        }
        let name = loop {
            let name = state.lanes[lane as usize].pop_front()?;
            if state.slots.get(&name) == Some(&Slot::Queued(lane)) {
                break name;
            }
        };
        state
            .slots
            .insert(name.clone(), Slot::Running { again: None });
        // `Notify` remembers one wake-up, so each worker passes it on.
        if !state.lanes[lane as usize].is_empty() {
            self.work[lane as usize].notify_one();
        } else if lane == Lane::Initialization {
            self.work[Lane::Maintenance as usize].notify_one();
            self.calm.notify_waiters();
        }
        Some(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_queued_once_and_runs_again_if_it_changed_meanwhile() {
        let queue = Queue::default();
        for _ in 0..178 {
            queue.push("a".into(), Lane::Initialization);
        }
        let name = queue.try_pop(Lane::Initialization).unwrap();
        assert_eq!(queue.try_pop(Lane::Initialization), None);
        queue.push("a".into(), Lane::Initialization);
        assert_eq!(queue.try_pop(Lane::Initialization), None);
        queue.done(name.clone());
        assert_eq!(queue.try_pop(Lane::Initialization), Some(name));
    }

    #[test]
    fn maintenance_waits_for_every_node_that_is_to_be_initialised() {
        let queue = Queue::default();
        for name in ["old", "promoted"] {
            queue.push(name.into(), Lane::Maintenance);
        }
        for name in ["new", "promoted"] {
            queue.push(name.into(), Lane::Initialization);
        }
        for name in ["new", "promoted"] {
            assert_eq!(queue.try_pop(Lane::Maintenance), None);
            assert_eq!(queue.try_pop(Lane::Initialization), Some(name.into()));
        }
        assert_eq!(queue.try_pop(Lane::Maintenance), Some("old".into()));
        assert_eq!(queue.try_pop(Lane::Maintenance), None);
    }
}
