//! `cargo benchmark`: see docs/benchmark.md.

use std::process::ExitCode;

use clap::Parser;
use muster_testbed::{bench, run_until_interrupted};

#[tokio::main]
async fn main() -> ExitCode {
    run_until_interrupted(bench::run(bench::Options::parse())).await
}
