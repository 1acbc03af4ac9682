//! The live table.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use muster_testbed::cloud::{Outcome, Preset};
use muster_testbed::{Operator, TestBed};

use crate::blackout::Blackout;

/// Longer than any backoff of the operator's.
const STALL_LIMIT: Duration = Duration::from_secs(180);

pub struct Progress<'a, const N: usize> {
    bed: &'a TestBed,
    operator: &'a Operator,
    columns: [&'static str; N],
    start: Instant,
    counts: [usize; N],
    last_change: Instant,
    last_line: Instant,
}

impl<'a, const N: usize> Progress<'a, N> {
    pub fn start(bed: &'a TestBed, operator: &'a Operator, columns: [&'static str; N]) -> Self {
        println!("   time  {}  AWS calls  throttled", columns.join("  "));
        let start = Instant::now();
        Self {
            bed,
            operator,
            columns,
            start,
            counts: [0; N],
            last_change: start,
            last_line: start,
        }
    }

    /// Waits a moment and returns the time since the start. An exit or a stall is an error.
    pub async fn tick(&mut self, blackout: &Blackout) -> Result<Duration> {
        if blackout.is_held() {
            self.last_change = Instant::now();
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
        self.operator.ensure_running()?;
        ensure!(
            self.last_change.elapsed() <= STALL_LIMIT,
            "no progress for {STALL_LIMIT:?}\n{}",
            self.operator.log_tail()
        );
        Ok(self.start.elapsed())
    }

    /// A line that `stays` is always printed, and never overwritten.
    pub fn show(&mut self, counts: [usize; N], stays: bool) -> Result<()> {
        if counts != self.counts {
            (self.counts, self.last_change) = (counts, Instant::now());
        }
        let terminal = std::io::stdout().is_terminal();
        if !(terminal || stays || self.last_line.elapsed() >= Duration::from_secs(2)) {
            return Ok(());
        }
        self.last_line = Instant::now();
        print!("{:6.1}s", self.start.elapsed().as_secs_f64());
        for (count, column) in counts.iter().zip(self.columns) {
            print!("  {count:width$}", width = column.len());
        }
        let cloud = &self.bed.cloud;
        print!(
            "  {:9}  {:9}{}",
            cloud.count_calls(|_| true),
            cloud.count_calls(|call| call.outcome == Outcome::Throttled),
            if terminal && !stays { '\r' } else { '\n' },
        );
        Ok(std::io::stdout().flush()?)
    }

    pub fn lift_blackout(&self) {
        println!("         (the blackout lifts)");
        self.bed.cloud.set_preset(Preset::Healthy);
    }
}
