//! The work queue: waiting for what `plan::Schedule` decides.
//!
//! kube-runtime's own scheduler is first in, first out, which would put a new Node behind
//! thousands of address updates.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout};

use crate::model::{Lane, NodeName};
use crate::plan::Schedule;

/// How soon the schedule's timers are noticed.
const POLL: Duration = Duration::from_millis(50);

#[derive(Default)]
pub struct Queue {
    schedule: Mutex<Schedule>,
    changed: Notify,
}

impl Queue {
    /// Drops all that is queued. For when no worker is running.
    pub fn reset(&self, widths: [usize; 3]) {
        *self.schedule.lock() = Schedule::new(widths);
    }

    pub fn push(&self, name: NodeName, lane: Lane) {
        self.schedule.lock().push(name, lane, Instant::now());
        self.changed.notify_one();
    }

    /// For one caller, which owns the Node until it calls `done`. Cancelling loses nothing.
    pub async fn pop(&self) -> (NodeName, Lane) {
        loop {
            if let Some(next) = self.schedule.lock().pop(Instant::now()) {
                return next;
            }
            if self.len() == 0 {
                self.changed.notified().await;
            } else {
                let _ = timeout(POLL, self.changed.notified()).await;
            }
        }
    }

    /// Makes a write, so that the schedule knows if it hangs.
    pub async fn time<T, E>(
        &self,
        name: &NodeName,
        lane: Lane,
        write: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        self.schedule
            .lock()
            .note_write_started(name, lane, Instant::now());
        let result = write.await;
        self.schedule
            .lock()
            .note_write_ended(name, lane, result.is_ok(), Instant::now());
        result
    }

    pub fn done(&self, name: NodeName, lane: Lane) {
        self.schedule.lock().done(name, lane, Instant::now());
        self.changed.notify_one();
    }

    /// Returns when a write would not delay the lifting of a taint.
    pub async fn calm(&self) {
        while !self.schedule.lock().is_calm(Instant::now()) {
            sleep(POLL).await;
        }
    }

    /// Queued or running.
    pub fn len(&self) -> usize {
        self.schedule.lock().len()
    }
}
