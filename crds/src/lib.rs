//! The names and API types that Muster's agent and operator share.

pub mod labels;
pub mod names;
pub mod node_config;
#[cfg(feature = "node-group")]
pub mod node_group;
mod provider_id;

pub use provider_id::{InstanceId, ProviderId};
