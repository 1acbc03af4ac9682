//! The Node controllers: a watch fills the `Fleet`, which queues what changed; workers plan each
//! Node and apply the plan.

mod deletions;
pub mod events;
mod fleet;
pub mod node;
mod patch;
mod planning;
mod protobuf;
mod queue;
mod record;
pub mod worker;

pub use deletions::DeletionBudget;
pub use events::Events;
pub use fleet::{Census, Fleet};
pub use queue::Lane;
pub use record::Record;
