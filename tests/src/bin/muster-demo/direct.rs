//! Nodes that register as soon as they are launched.

use std::time::Duration;

use anyhow::Result;
use kube::ResourceExt;
use muster_crds::names::{ANNOTATION_INITIALIZED_FROM, INITIALIZED_FROM_POLICY};
use muster_testbed::cloud::{OPERATOR_KEY, Outcome};
use muster_testbed::{Boot, HollowNode, NodeWatch, Operator, TestBed};

use crate::blackout::{Blackout, TIMED_BLACKOUT};
use crate::progress::Progress;
use crate::{Flags, STATUS_POSTS_PER_SECOND, launch};

pub async fn show(
    flags: &Flags,
    bed: &TestBed,
    operator: &Operator,
    boot: &Boot,
) -> Result<Vec<HollowNode>> {
    let style = match boot.report {
        true => "with nodeup",
        false => "as under stock kops",
    };
    let (count, cloud) = (flags.nodes, flags.cloud().name());
    println!("Booting {count} nodes {style}; the cloud is: {cloud}\n");
    let instances: Vec<_> = (0..flags.nodes).map(|_| launch(bed)).collect();
    let watch = bed.plane.watch_nodes().await?;
    let booting = async {
        let (mut nodes, mut posting) = (Vec::new(), None);
        for wave in instances.chunks(500) {
            nodes.extend(bed.fleet.boot_all(wave, boot).await?);
            posting = Some(
                bed.fleet
                    .post_status_in_background(&nodes, STATUS_POSTS_PER_SECOND),
            );
        }
        anyhow::Ok((nodes, posting))
    };
    let following = follow(flags, bed, operator, &watch);
    let ((nodes, _posting), milestones) = tokio::try_join!(booting, following)?;
    summarize(bed, &watch, &milestones);
    if flags.policy {
        count_born_schedulable(bed).await?;
    }
    Ok(nodes)
}

async fn count_born_schedulable(bed: &TestBed) -> Result<()> {
    let nodes = bed.plane.nodes().list_metadata(&Default::default()).await?;
    let sources =
        (nodes.iter()).filter_map(|node| node.annotations().get(ANNOTATION_INITIALIZED_FROM));
    let born = sources
        .filter(|source| *source == INITIALIZED_FROM_POLICY)
        .count();
    println!(
        "{born} of {} were born schedulable: the API server initialised them as they registered",
        nodes.items.len()
    );
    Ok(())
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
    let mut blackout = Blackout::start(flags)?;
    let mut progress = Progress::start(bed, operator, ["registered", "schedulable", "verified"]);
    let (mut schedulable, mut blackout_lifted, mut verified) = (None, None, 0);
    loop {
        let elapsed = progress.tick(&blackout).await?;
        let scraped = operator.metric("muster_nodes_verified").await;
        verified = scraped.map_or(verified, |count| count as usize);
        let counts = [watch.registered(), watch.initialized(), verified];
        if counts[1] == total {
            schedulable.get_or_insert(elapsed);
        }
        let lift =
            blackout.ends(schedulable.is_some() || (flags.no_report && elapsed > TIMED_BLACKOUT));
        let done = schedulable.filter(|_| verified == total);
        progress.show(counts, lift || done.is_some())?;
        if lift {
            progress.lift_blackout();
            blackout_lifted = Some(elapsed);
        }
        if let Some(schedulable) = done {
            return Ok(Milestones {
                schedulable,
                verified: elapsed,
                blackout_lifted,
            });
        }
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
}
