//! What the demo's and the benchmark's `main` share.

use std::process::ExitCode;

use anyhow::Result;

/// The shell's convention for SIGINT.
const INTERRUPTED: u8 = 130;

/// On Ctrl-C drops `work`, which stops its programs and removes its folders before we exit.
pub async fn run_until_interrupted(work: impl Future<Output = Result<()>>) -> ExitCode {
    tokio::select! {
        biased;
        _ = tokio::signal::ctrl_c() => {
            eprintln!();
            ExitCode::from(INTERRUPTED)
        }
        result = work => result.map_or_else(
            |error| {
                eprintln!("error: {error:#}");
                ExitCode::FAILURE
            },
            |()| ExitCode::SUCCESS,
        ),
    }
}
