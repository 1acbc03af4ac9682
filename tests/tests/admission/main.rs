//! The admission policy, on the real API server.

mod cases;
mod generate;
mod parity;
mod support;
