//! What this instance is, from IMDS and a built-in table.

pub mod capacity;
pub mod facts;
pub mod imds;
