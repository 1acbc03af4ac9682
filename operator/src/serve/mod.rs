//! What every replica answers over HTTP.

pub mod probes;
