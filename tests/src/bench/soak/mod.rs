//! Churn under seeded faults, with two operators that elect a leader.

mod churn;

use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;

use super::options::{Case, Options};
use super::results::Check;
use crate::cloud::{Bucket, Fault, Preset, ZONES};
use crate::{ControlPlaneOptions, Operator, OperatorCommand, Signal, TestBed};
use churn::Churn;
pub use churn::Faults;

const OPERATOR_FLAGS: [&str; 7] = [
    "--leader-elect-lease-duration=8s",
    "--leader-elect-renew-deadline=6s",
    "--leader-elect-retry-period=1s",
    "--node-deletion-grace=4s",
    "--node-monitor-period=1s",
    "--node-status-update-frequency=20s",
    "--cloud-qps=10",
];
const CHANGE_GAP: Duration = Duration::from_millis(100);
/// For the operator to come out of its backoff and work through the deletions that it rations.
const RECOVERY_LIMIT: Duration = Duration::from_secs(240);
/// An allocator's slack, which is no leak.
const FLAT_MEMORY: (f64, f64) = (1.1, 2.0);

pub struct Soak {
    pub nodes: usize,
    pub duration: Duration,
    /// How long each fault, and each calm between two, lasts on average.
    pub fault_period: Duration,
    pub seed: u64,
}

#[derive(Debug)]
pub struct Outcome {
    pub faults: Faults,
    pub changes: usize,
    pub injected: Vec<Trouble>,
    /// The resident MiB of the longest-serving leader, each second.
    pub memory: Vec<f64>,
    /// Operators that ended with anything but our signal or the status for a lost Lease.
    pub crashes: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Trouble {
    KillLeader,
    RestartApiServer,
    Blackout,
    Hang,
    WrongAccount,
    Scarce,
    OtherTenants,
    Deny,
    ZoneOutage,
    ShortPages,
}

impl Soak {
    pub async fn run(&self) -> Result<Outcome> {
        let options = ControlPlaneOptions {
            audit: false,
            ..Default::default()
        };
        let bed = TestBed::start_with(options).await?;
        let mut churn = Churn::start(&bed, self.nodes.max(20), self.seed).await?;
        let _posting = bed.fleet.post_status_in_background(churn.healthy(), 10.0);
        let mut replicas = Replicas::start(bed.operator().args(OPERATOR_FLAGS)).await?;
        let mut random = Rng::with_seed(self.seed);
        let (mut injected, mut deck) = (Vec::new(), Vec::new());

        // The schedule counts its own time, so that a slow machine meets the same faults.
        let mut elapsed = Duration::ZERO;
        while elapsed < self.duration {
            if deck.is_empty() {
                deck = self.deal(&mut random, elapsed);
            }
            let trouble = deck.remove(0);
            injected.push(trouble);
            for troubled in [true, false] {
                match troubled {
                    true => inject(trouble, &bed, &replicas).await?,
                    false => mend(&bed),
                }
                let period = self.fault_period.mul_f64(0.5 + random.f64());
                let start = Instant::now();
                while start.elapsed() < period {
                    churn.step().await?;
                    replicas.tend().await?;
                    tokio::time::sleep(CHANGE_GAP).await;
                }
                elapsed += period;
            }
        }

        churn.bring_all_back().await?;
        let recovery = Instant::now();
        let faults = loop {
            replicas.tend().await?;
            let faults = churn.faults().await?;
            let settled = faults.stuck.is_empty() && faults.dead_kept.is_empty();
            if settled || recovery.elapsed() > RECOVERY_LIMIT {
                break faults;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        };
        if faults != Faults::default() {
            replicas
                .running
                .iter()
                .for_each(|(operator, _)| eprintln!("{}", operator.log_tail()));
        }
        let stints = replicas.running.into_iter().map(|(_, memory)| memory);
        Ok(Outcome {
            faults,
            changes: churn.changes,
            injected,
            memory: stints.max_by_key(Vec::len).unwrap_or_default(),
            crashes: replicas.crashes,
        })
    }

    /// The next troubles. Those that end a leader stop early on, so that one lives long enough for
    /// a leak to show.
    fn deal(&self, random: &mut Rng, elapsed: Duration) -> Vec<Trouble> {
        use Trouble::*;
        let mut deck = vec![Scarce, OtherTenants, Deny, ZoneOutage, ShortPages];
        let mut first = vec![Blackout, Hang, WrongAccount];
        if elapsed < self.duration / 3 {
            first.extend([KillLeader, RestartApiServer]);
        }
        random.shuffle(&mut deck);
        random.shuffle(&mut first);
        [first, deck].concat()
    }
}

async fn inject(trouble: Trouble, bed: &TestBed, replicas: &Replicas) -> Result<()> {
    let cloud = &bed.cloud;
    match trouble {
        Trouble::KillLeader => {
            for (operator, _) in &replicas.running {
                if leads(operator).await {
                    operator.signal(Signal::KILL);
                }
            }
        }
        Trouble::RestartApiServer => bed.plane.restart_api_server().await?,
        Trouble::Blackout => cloud.set_preset(Preset::Blackout),
        Trouble::Scarce => cloud.set_preset(Preset::Scarce),
        Trouble::OtherTenants => cloud.set_other_tenants(Bucket::Instances, 100.0),
        Trouble::Hang => cloud.set_fault_everywhere(Some(Fault::Hang)),
        Trouble::Deny => cloud.set_fault_everywhere(Some(Fault::Deny)),
        Trouble::WrongAccount => cloud.configure(|settings| settings.wrong_account = true),
        Trouble::ZoneOutage => {
            cloud.configure(|settings| settings.zone_outage = Some(ZONES[0].0.into()))
        }
        Trouble::ShortPages => cloud.configure(|settings| {
            (settings.page_size, settings.empty_pages) = (Some(50), true);
        }),
    }
    Ok(())
}

fn mend(bed: &TestBed) {
    bed.cloud.set_preset(Preset::Healthy);
    bed.cloud.set_other_tenants(Bucket::Instances, 0.0);
    bed.cloud.set_fault_everywhere(None);
    bed.cloud.configure(|settings| {
        (settings.wrong_account, settings.zone_outage) = (false, None);
        (settings.page_size, settings.empty_pages) = (None, false);
    });
    bed.cloud.take_calls();
}

async fn leads(operator: &Operator) -> bool {
    operator.metric("leader_election_master_status").await == Some(1.0)
}

/// Two operators, restarted as a DaemonSet would, each with its memory while it led.
struct Replicas {
    command: OperatorCommand,
    running: Vec<(Operator, Vec<f64>)>,
    crashes: Vec<String>,
    tended: Instant,
}

impl Replicas {
    async fn start(command: OperatorCommand) -> Result<Self> {
        let running = vec![
            (command.start().await?, Vec::new()),
            (command.start().await?, Vec::new()),
        ];
        crate::eventually("an operator leads", async || {
            leads(&running[0].0).await || leads(&running[1].0).await
        })
        .await;
        Ok(Self {
            command,
            running,
            crashes: Vec::new(),
            tended: Instant::now(),
        })
    }

    async fn tend(&mut self) -> Result<()> {
        if self.tended.elapsed() < Duration::from_secs(1) {
            return Ok(());
        }
        self.tended = Instant::now();
        for (operator, memory) in &mut self.running {
            if let Some(status) = operator.exit_status() {
                use std::os::unix::process::ExitStatusExt;
                let expected =
                    status.code() == Some(1) || status.signal() == Some(Signal::KILL.as_raw());
                if !expected || operator.stderr().contains("panicked") {
                    self.crashes
                        .push(format!("{status}\n{}", operator.log_tail()));
                }
                (*operator, *memory) = (self.command.spawn()?, Vec::new());
            } else if leads(operator).await {
                memory.extend(
                    operator
                        .usage()
                        .map(|usage| usage.rss_bytes as f64 / f64::from(1 << 20)),
                );
            }
        }
        Ok(())
    }
}

pub(super) async fn for_benchmark(options: &Options) -> Result<Vec<Check>> {
    let soak = Soak {
        nodes: options.nodes(Case::Soak),
        duration: Duration::from_secs(options.soak_seconds.into()),
        fault_period: Duration::from_secs(6),
        seed: options.seed,
    };
    eprintln!("Soaking {} Nodes for {:?}", soak.nodes, soak.duration);
    let Outcome {
        faults,
        changes,
        injected,
        memory,
        crashes,
    } = soak.run().await?;
    if faults != Faults::default() || !crashes.is_empty() {
        println!("{faults:?}\n{}", crashes.join("\n"));
    }
    let case = format!(
        "soak, {} Nodes, {} s, {changes} changes, {} faults, seed {}",
        soak.nodes,
        options.soak_seconds,
        injected.len(),
        soak.seed
    );
    let none = |target, found: &[String]| {
        Check::new(&case, target, found.len().to_string(), found.is_empty())
    };
    let third = (memory.len() / 3).max(1);
    let mut means = memory
        .rchunks_exact(third)
        .map(|part| part.iter().sum::<f64>() / third as f64);
    let (late, middle) = (
        means.next().unwrap_or(f64::NAN),
        means.next().unwrap_or(f64::NAN),
    );
    Ok(vec![
        none("no Node stuck", &faults.stuck),
        none("no live Node deleted", &faults.live_deleted),
        none("no dead Node kept", &faults.dead_kept),
        none("no crash", &crashes),
        Check::new(
            &case,
            "flat memory",
            format!(
                "{middle:.1} then {late:.1} MiB, over the last two thirds of a leader's {} s",
                memory.len()
            ),
            late <= middle * FLAT_MEMORY.0 + FLAT_MEMORY.1,
        ),
    ])
}
