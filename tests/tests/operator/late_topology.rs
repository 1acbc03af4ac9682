//! EC2 leaves an instance that is too new out of DescribeInstanceTopology.

use muster_crds::names::LABEL_NETWORK_LAYER_PREFIX;
use muster_testbed::cloud::Action;
use muster_testbed::{Boot, HollowNode, TestBed, eventually};

use crate::support::*;

#[tokio::test]
async fn a_type_that_was_left_out_once_gets_its_topology_after_all() {
    let bed = TestBed::start().await.unwrap();
    let boot = async |topology: &[&str]| {
        let instance = bed.cloud.launch_with(|instance| {
            instance.instance_type = "g6e.48xlarge".into();
            instance.topology = topology.iter().map(|&name| name.into()).collect();
        });
        bed.fleet
            .boot_on(&instance, &Boot::with_report())
            .await
            .unwrap()
    };
    let labelled = async |node: &HollowNode, name: &str| {
        let key = format!("{LABEL_NETWORK_LAYER_PREFIX}1");
        eventually(&format!("a Node is in {name}"), async || {
            label(node, &key).await.as_deref() == Some(name)
        })
        .await;
    };
    let calls = || bed.cloud.calls_to(Action::DescribeInstanceTopology).len();
    let first = boot(&[]).await;
    let _operator = alone(&bed).start().await.unwrap();
    eventually("it is left out", async || calls() > 0).await;

    (bed.cloud).update(&first.instance_id, |one| one.topology = vec!["nn-1".into()]);
    let meanwhile = boot(&["nn-2"]).await;
    labelled(&first, "nn-1").await;
    labelled(&meanwhile, "nn-2").await;
    labelled(&boot(&["nn-3"]).await, "nn-3").await;
    assert!(calls() <= 4, "{} calls", calls());
}
