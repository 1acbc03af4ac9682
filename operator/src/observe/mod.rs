//! How the operator shows what it is doing: logs, metrics, health and traces.

mod health;
mod log_writer;
pub mod logs;
mod metrics;
mod traces;

pub use health::Health;
pub(crate) use logs::{info_capped, warn_capped};
pub use metrics::Metrics;
pub use traces::{Timeline, Traces};
