//! When a blackout ends.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use muster_testbed::cloud::Preset;
use tokio::signal::unix::{SignalKind, signal};

use crate::Flags;

/// Where nobody gets through a blackout, it cannot last until everybody has.
pub const TIMED_BLACKOUT: Duration = Duration::from_secs(10);

pub struct Blackout {
    is_on: bool,
    /// With `--hold`, whether the user has asked for its end.
    released: Option<Arc<AtomicBool>>,
}

impl Blackout {
    pub fn start(flags: &Flags) -> Result<Self> {
        Ok(Self {
            is_on: flags.cloud() == Preset::Blackout,
            released: flags.hold.then(await_release).transpose()?,
        })
    }

    /// True once. Unless it is held, that is when it `is_due`.
    pub fn ends(&mut self, is_due: bool) -> bool {
        let released = self.released.as_ref();
        let ends = self.is_on && released.map_or(is_due, |flag| flag.load(Ordering::Relaxed));
        self.is_on &= !ends;
        ends
    }

    pub fn is_held(&self) -> bool {
        self.is_on && self.released.is_some()
    }
}

fn await_release() -> Result<Arc<AtomicBool>> {
    let released = Arc::new(AtomicBool::new(false));
    let (by_signal, by_key) = (released.clone(), released.clone());
    let mut signals = signal(SignalKind::user_defined1())?;
    tokio::spawn(async move {
        signals.recv().await;
        by_signal.store(true, Ordering::Relaxed);
    });
    std::thread::spawn(move || {
        if matches!(std::io::stdin().lines().next(), Some(Ok(_))) {
            by_key.store(true, Ordering::Relaxed);
        }
    });
    println!(
        "The blackout lasts until you press Enter, or run: kill -USR1 {}",
        std::process::id()
    );
    Ok(released)
}
