//! The log. Whatever can happen once for each Node is capped, so it does not grow with the fleet.

use std::io::IsTerminal;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use tracing_subscriber::EnvFilter;

use super::log_writer::LogWriter;
use crate::rate::TokenBucket;

/// As in Kubernetes' components, where 4 is the first level meant for debugging.
const DEBUG_VERBOSITY: u8 = 4;
const CAP_PERIOD: Duration = Duration::from_secs(10);
const CAP_BURST: u32 = 5;

pub fn init(as_json: bool, verbosity: u8) -> LogWriter {
    let level = if verbosity >= DEBUG_VERBOSITY {
        "debug"
    } else {
        "info"
    };
    // Libraries are silent: we report their errors ourselves, capped, and at their lower levels
    // they print requests with credentials.
    let filter = EnvFilter::new(format!("off,muster_operator={level}"));
    let writer = LogWriter::start();
    let shared = writer.clone();
    let logs = tracing_subscriber::fmt()
        .with_env_filter(filter)
        .with_target(false)
        .log_internal_errors(false)
        .with_writer(move || shared.clone());
    if as_json {
        logs.json().flatten_event(true).init();
    } else {
        logs.with_ansi(std::io::stderr().is_terminal()).init();
    }
    writer
}

/// The limit of one logging statement.
pub struct Cap {
    bucket: TokenBucket,
    suppressed: AtomicU64,
}

impl Cap {
    pub fn new() -> Self {
        Self {
            bucket: TokenBucket::new(CAP_PERIOD, CAP_BURST),
            suppressed: AtomicU64::new(0),
        }
    }

    /// If a line may be logged, how many were dropped since the last.
    pub fn admit(&self) -> Option<u64> {
        if self.bucket.try_take().is_ok() {
            return Some(self.suppressed.swap(0, Ordering::Relaxed));
        }
        self.suppressed.fetch_add(1, Ordering::Relaxed);
        None
    }
}

macro_rules! log_capped {
    ($level:expr, $($field:tt)*) => {{
        static CAP: std::sync::LazyLock<$crate::observe::logs::Cap> =
            std::sync::LazyLock::new($crate::observe::logs::Cap::new);
        if let Some(dropped) = CAP.admit() {
            tracing::event!($level, suppressed = std::num::NonZeroU64::new(dropped), $($field)*);
        }
    }};
}

macro_rules! warn_capped {
    ($($field:tt)*) => { $crate::observe::logs::log_capped!(tracing::Level::WARN, $($field)*) };
}

macro_rules! info_capped {
    ($($field:tt)*) => { $crate::observe::logs::log_capped!(tracing::Level::INFO, $($field)*) };
}

pub(crate) use {info_capped, log_capped, warn_capped};

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_becomes_a_few_lines_and_a_count() {
        let cap = Cap::new();
        assert_eq!((0..5000).filter_map(|_| cap.admit()).count(), 5);
        tokio::time::advance(CAP_PERIOD).await;
        assert_eq!(cap.admit(), Some(4995));
    }
}
