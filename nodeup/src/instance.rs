//! What this instance is, from IMDS and a built-in table.

pub mod assigned;
pub mod capacity;
pub mod facts;
pub mod imds;
