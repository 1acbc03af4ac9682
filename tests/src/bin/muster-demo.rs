//! `cargo demo`: boots a fleet against the real operator while a simulated EC2 throttles it.

use std::io::{IsTerminal, Write};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use futures::{StreamExt, TryStreamExt};
use muster_testbed::cloud::{Group, Instance, OPERATOR_KEY, Outcome, Preset};
use muster_testbed::{
    Boot, ControlPlaneOptions, HollowNode, NodeWatch, Operator, Ready, TestBed, programs,
    run_until_interrupted,
};

const GROUP: &str = "workers";
/// With no report nobody gets through a blackout, so it cannot last until everybody has.
const BLACKOUT_WITHOUT_REPORTS: Duration = Duration::from_secs(10);
/// Longer than any backoff of the operator's.
const STALL_LIMIT: Duration = Duration::from_secs(180);
/// Real heartbeats from thousands of nodes would alone fill a small machine.
const STATUS_POSTS_PER_SECOND: f64 = 10.0;

/// Boots hollow nodes against the real muster-operator, a real API server and a simulated AWS.
#[derive(Parser)]
#[command(name = "cargo demo", bin_name = "cargo demo")]
struct Flags {
    /// How many nodes boot
    #[arg(long, default_value_t = 300, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    nodes: u32,
    /// The account's API quota. A blackout lifts once every node is schedulable
    #[arg(long, value_enum, default_value_t = Preset::Scarce, ignore_case = true)]
    cloud: Preset,
    /// Boot as stock kops does, without nodeup, so that each Node needs EC2's answer
    #[arg(long)]
    no_report: bool,
    /// Plant a few stragglers and stay up until Ctrl-C, for trying `kubectl muster`
    #[arg(long)]
    keep: bool,
    /// Only find or install etcd, kube-apiserver and kubectl, and print kube-apiserver's folder
    #[arg(long, exclusive = true)]
    setup_only: bool,
}

#[tokio::main]
async fn main() -> ExitCode {
    let flags = Flags::parse();
    run_until_interrupted(demo(&flags)).await
}

async fn demo(flags: &Flags) -> Result<()> {
    let programs = programs::control_plane().await?;
    if flags.setup_only {
        let folder = programs.kube_apiserver.with_file_name("");
        println!("{}", folder.components().as_path().display());
        return Ok(());
    }
    println!("Building muster-operator");
    programs::workspace_binary("muster-operator")?;
    println!("Starting etcd, kube-apiserver and a simulated AWS, all on loopback");
    let options = ControlPlaneOptions {
        audit: false,
        ..Default::default()
    };
    let bed = TestBed::start_with(options).await?;
    bed.plane.apply_crds()?;
    bed.cloud.put_group(Group::new(GROUP, flags.nodes));
    bed.cloud.set_preset(flags.cloud);
    bed.cloud
        .configure(|settings| settings.latency = Duration::from_millis(50));
    let operator = bed.operator().start().await?;

    let (boot, style) = match flags.no_report {
        true => (Boot::stock_kops(), "as under stock kops"),
        false => (Boot::with_report(), "with nodeup"),
    };
    println!(
        "Booting {} nodes {style}; the cloud is: {}\n",
        flags.nodes,
        flags.cloud.name()
    );
    let instances: Vec<_> = (0..flags.nodes).map(|_| launch(&bed)).collect();
    let watch = bed.plane.watch_nodes().await?;
    let booting = async {
        let (mut nodes, mut posting) = (Vec::new(), None);
        for wave in instances.chunks(500) {
            nodes.extend(bed.fleet.boot_all(wave, &boot).await?);
            posting = Some(
                bed.fleet
                    .post_status_in_background(&nodes, STATUS_POSTS_PER_SECOND),
            );
        }
        anyhow::Ok((nodes, posting))
    };
    let following = follow(flags, &bed, &operator, &watch);
    let ((nodes, _posting), milestones) = tokio::try_join!(booting, following)?;
    summarize(&bed, &watch, &milestones);

    if flags.keep {
        keep_running(&bed, &operator, &nodes, &boot).await?;
    }
    Ok(())
}

fn launch(bed: &TestBed) -> Instance {
    bed.cloud
        .launch_with(|instance| instance.join_group(GROUP, "InService"))
}

struct Milestones {
    schedulable: Duration,
    verified: Duration,
    blackout_lifted: Option<Duration>,
}

/// Shows progress until every node is verified.
async fn follow(
    flags: &Flags,
    bed: &TestBed,
    operator: &Operator,
    watch: &NodeWatch,
) -> Result<Milestones> {
    let total = flags.nodes as usize;
    let terminal = std::io::stdout().is_terminal();
    let start = Instant::now();
    let (mut schedulable, mut blackout_lifted) = (None, None);
    let (mut last_counts, mut last_change, mut last_line) = ([0; 3], start, start);
    println!("   time  registered  schedulable  verified  AWS calls  throttled");
    loop {
        tokio::time::sleep(Duration::from_millis(200)).await;
        operator.ensure_running()?;
        let verified = operator.metric("muster_nodes_verified").await;
        let verified = verified.map_or(last_counts[2], |count| count as usize);
        let counts = [watch.registered(), watch.initialized(), verified];
        if counts != last_counts {
            (last_counts, last_change) = (counts, Instant::now());
        }
        let elapsed = start.elapsed();
        if counts[1] == total {
            schedulable.get_or_insert(elapsed);
        }
        let lift = flags.cloud == Preset::Blackout
            && blackout_lifted.is_none()
            && (schedulable.is_some() || (flags.no_report && elapsed > BLACKOUT_WITHOUT_REPORTS));
        let done = schedulable.filter(|_| verified == total);

        if terminal || lift || done.is_some() || last_line.elapsed() >= Duration::from_secs(2) {
            last_line = Instant::now();
            print!(
                "{:6.1}s  {:10}  {:11}  {verified:8}  {:9}  {:9}{}",
                elapsed.as_secs_f64(),
                counts[0],
                counts[1],
                bed.cloud.count_calls(|_| true),
                bed.cloud
                    .count_calls(|call| call.outcome == Outcome::Throttled),
                if terminal && !lift && done.is_none() {
                    '\r'
                } else {
                    '\n'
                },
            );
            std::io::stdout().flush()?;
        }
        if lift {
            println!("         (the blackout lifts)");
            bed.cloud.set_preset(Preset::Healthy);
            blackout_lifted = Some(elapsed);
        }
        if let Some(schedulable) = done {
            return Ok(Milestones {
                schedulable,
                verified: elapsed,
                blackout_lifted,
            });
        }
        let stalled = last_change.elapsed() > STALL_LIMIT;
        ensure!(
            !stalled,
            "no progress for {STALL_LIMIT:?}\n{}",
            operator.log_tail()
        );
    }
}

fn summarize(bed: &TestBed, watch: &NodeWatch, milestones: &Milestones) {
    let all = watch.all();
    let waits = all
        .iter()
        .filter_map(|node| Some(node.initialized? - node.seen));
    let mut waits: Vec<Duration> = waits.collect();
    waits.sort();
    let during = match milestones.blackout_lifted {
        Some(lifted) if lifted >= milestones.schedulable => ", while AWS refused every call",
        _ => "",
    };
    println!(
        "\n{} nodes schedulable after {:.1?}{during}",
        waits.len(),
        milestones.schedulable
    );
    println!(
        "From registering to schedulable: {:.0?} at the median, {:.0?} at worst",
        waits[waits.len() / 2],
        waits[waits.len() - 1]
    );
    println!("All verified against EC2 after {:.1?}", milestones.verified);
    println!(
        "AWS calls: {} by the operator ({} throttled), {} by the nodes",
        bed.cloud.count_calls(|call| call.caller == OPERATOR_KEY),
        bed.cloud
            .count_calls(|call| call.outcome == Outcome::Throttled),
        bed.cloud.count_calls(|call| call.caller != OPERATOR_KEY),
    );
    if cfg!(debug_assertions) {
        println!("This is an unoptimised build; `cargo benchmark` measures the release build.");
    }
}

async fn keep_running(
    bed: &TestBed,
    operator: &Operator,
    nodes: &[HollowNode],
    boot: &Boot,
) -> Result<()> {
    println!("\nBuilding kubectl-muster, and turning the nodes Ready");
    let plugin = programs::workspace_binary("kubectl-muster")?;
    let posts = futures::stream::iter(nodes).map(|node| node.set_ready(Ready::True));
    posts.buffer_unordered(32).try_collect::<()>().await?;

    let ready = boot.clone().ready(Ready::True);
    bed.cloud.update_group(GROUP, |group| group.desired += 4);
    let [absent, wrong_ip, not_ready, unknown] = [(); 4].map(|()| launch(bed));
    bed.cloud.update(&unknown.id, |instance| {
        instance.hide_for(Duration::from_secs(86_400))
    });
    bed.fleet
        .boot_on(&wrong_ip, &ready.clone().kubelet_flag("--node-ip=10.9.9.9"))
        .await?;
    bed.fleet.boot_on(&not_ready, boot).await?;
    bed.fleet.boot_on(&unknown, &ready).await?;

    let quoted = |path: &std::path::Path| shell_words::quote(&path.to_string_lossy()).into_owned();
    let kubectl = programs::control_plane().await?.kubectl;
    let folders = [plugin, kubectl].map(|program| quoted(program.parent().unwrap_or(&program)));
    println!(
        "\nThe cluster stays up until Ctrl-C. Four stragglers have joined the group. In another terminal:\n
  export KUBECONFIG={}
  export PATH={}:\"$PATH\"
  kubectl get nodegroups
  kubectl muster status
  kubectl muster validate
  kubectl muster explain {}  # never registers
  kubectl muster explain {}  # has a node IP that its instance does not own
  kubectl muster explain {}  # stays NotReady
  kubectl muster explain {}  # is unknown to EC2",
        quoted(bed.plane.kubeconfig().path()),
        folders.join(":"),
        absent.id,
        wrong_ip.id,
        not_ready.id,
        unknown.id,
    );
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        operator.ensure_running()?;
    }
}
