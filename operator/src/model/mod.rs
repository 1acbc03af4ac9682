//! Plain data that every layer shares.

mod barriers;
mod bulletin;
mod cloud;
mod excerpt;
mod node;
mod policy;
mod selector;
mod string_map;

pub use barriers::*;
pub use bulletin::*;
pub use cloud::*;
pub use excerpt::*;
pub use node::*;
pub use policy::*;
pub use string_map::*;

/// The server ends each watch after this long, and one that is silent for 5 s more is dropped.
/// kube's default would hide a dead connection for five minutes.
pub const WATCH_SECONDS: u32 = 20;
pub use selector::{Requirement, Selector};
