//! Everything that concerns AWS. Workers read the `Inventory` and state what they want in it;
//! the tasks here fill it, under one `Limiter`, and wake the Nodes whose answers have come.

mod aws;
mod convert;
mod error;
pub mod facts;
pub mod identity;
mod inventory;
mod limiter;
pub mod lookups;
pub mod optional;
mod routes;
mod topology;

pub use aws::Aws;
pub use error::{CloudError, ErrorKind};
pub use inventory::Inventory;
pub use limiter::{Limiter, Permit, Quota};
pub use topology::Topology;
