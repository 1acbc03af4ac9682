use anyhow::Result;
use muster_testbed::cloud::Action;
use muster_testbed::kops::{KOPS_KEY, Kops, KopsOptions, ScaleUp, Tally};
use muster_testbed::{NodeWatch, TestBed, eventually};

pub fn options(ec2_endpoint: Option<String>) -> KopsOptions {
    KopsOptions {
        program: crate::kops_controller(),
        ec2_endpoint,
        ..Default::default()
    }
}

/// The tally, once that many Nodes are schedulable and have their role label.
pub async fn all_usable(
    kops: &Kops,
    scale_up: &ScaleUp,
    watch: &NodeWatch,
    count: usize,
) -> Result<Tally> {
    eventually("every Node is usable", async || {
        watch.usable() == count || scale_up.tally().is_err() || kops.ensure_running().is_err()
    })
    .await;
    kops.ensure_running()?;
    scale_up.tally()
}

/// The ids that kops-controller has asked EC2 itself about.
pub fn asked_by_kops(bed: &TestBed) -> Vec<String> {
    let calls = bed.cloud.calls_to(Action::DescribeInstances).into_iter();
    let calls = calls.filter(|call| call.caller == KOPS_KEY);
    calls.flat_map(|call| call.ids).collect()
}
