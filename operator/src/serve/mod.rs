//! What every replica answers over HTTP.

pub mod gateway;
pub mod probes;
