//! The admission policy, on the real API server.

mod afterwards;
mod cases;
mod counting;
mod flags;
mod generate;
mod installing;
mod parity;
mod support;

#[allow(dead_code, reason = "shared with the tests of deploy/")]
#[path = "../deploy/shipped.rs"]
mod shipped;
