use muster_testbed::cloud::{Action, Fault, Outcome, ZONES};
use muster_testbed::{Boot, Ready, TestBed, eventually, throughout};

use crate::support::*;

/// While AWS fails that way, reports go through one worker and nothing is deleted; afterwards the
/// rest follow.
async fn survives(fault: Fault, advice: &str) {
    let bed = TestBed::start().await.unwrap();
    bed.cloud.set_fault_everywhere(Some(fault));
    bed.fleet
        .boot(10, &Boot::stock_kops().ready(Ready::Unknown))
        .await
        .unwrap();
    let watch = bed.plane.watch_nodes().await.unwrap();
    let operator = hasty(&bed)
        .arg("--concurrent-node-syncs=1")
        .start()
        .await
        .unwrap();
    eventually("a lookup is under way", async || !lookups(&bed).is_empty()).await;
    bed.fleet
        .boot(10, &Boot::with_report().ready(Ready::Unknown))
        .await
        .unwrap();
    eventually("the reports are through", async || {
        watch.initialized() == 10
    })
    .await;
    eventually("the log says why", async || {
        operator.stderr().contains(advice)
    })
    .await;
    assert!(operator.is_healthy().await && operator.is_ready().await);
    bed.cloud.set_fault_everywhere(None);
    verified(&operator, 20).await;
    assert_eq!(watch.deleted(), [""; 0]);
}

#[tokio::test]
async fn aws_hanging() {
    survives(Fault::Hang, "no answer in 10s").await;
}

#[tokio::test]
async fn aws_denying_access() {
    survives(Fault::Deny, "grant ec2:DescribeInstances").await;
}

#[tokio::test]
async fn in_a_zone_outage_the_other_zones_are_asked_by_id() {
    let bed = TestBed::start().await.unwrap();
    let lost = ZONES[0].0;
    bed.cloud
        .configure(|settings| settings.zone_outage = Some(lost.into()));
    let nodes = bed
        .fleet
        .boot(30, &Boot::stock_kops().ready(Ready::Unknown))
        .await
        .unwrap();
    // One that EC2 does not know yet fails every call by id that it is in.
    let late = nodes
        .iter()
        .find(|node| bed.cloud.instance(&node.instance_id).zone != lost)
        .unwrap();
    bed.cloud.update(&late.instance_id, |instance| {
        instance.hide_for(std::time::Duration::from_secs(3600))
    });
    let watch = bed.plane.watch_nodes().await.unwrap();
    let operator = hasty(&bed).start().await.unwrap();
    verified(&operator, 19).await;
    assert!(
        lookups(&bed)
            .iter()
            .all(|call| call.outcome != Outcome::Ok || call.by_id)
    );

    bed.cloud
        .update(&late.instance_id, |instance| instance.visible_at = None);
    verified(&operator, 20).await;
    bed.cloud.configure(|settings| settings.zone_outage = None);
    verified(&operator, 30).await;
    assert_eq!(watch.deleted(), [""; 0]);
}

#[tokio::test]
async fn answers_for_the_wrong_account_delete_nothing() {
    let bed = TestBed::start().await.unwrap();
    bed.fleet
        .boot(5, &Boot::with_report().ready(Ready::True))
        .await
        .unwrap();
    bed.fleet
        .boot(5, &Boot::with_report().ready(Ready::Unknown))
        .await
        .unwrap();
    let watch = bed.plane.watch_nodes().await.unwrap();
    let operator = hasty(&bed).start().await.unwrap();
    verified(&operator, 10).await;
    bed.cloud
        .configure(|settings| settings.wrong_account = true);
    operator
        .wait_for_metric("muster_deletions_held_back", 5.0)
        .await;
    throughout(
        A_WHILE,
        "no Node is deleted or called a mismatch",
        async || {
            watch.deleted().is_empty()
                && operator.metric("muster_nodes_mismatched").await == Some(0.0)
        },
    )
    .await;
    bed.cloud
        .configure(|settings| settings.wrong_account = false);
    verified(&operator, 10).await;
    assert!(bed.cloud.calls_to(Action::Unknown).is_empty());
}

#[tokio::test]
async fn the_operator_starts_with_nothing_listening_for_aws() {
    let bed = TestBed::start().await.unwrap();
    let nodes = bed.fleet.boot(1, &Boot::with_report()).await.unwrap();
    let closed = muster_testbed::Port::reserve().unwrap();
    let nowhere = format!("http://127.0.0.1:{closed}");
    let operator = alone(&bed)
        .without_cloud_config()
        .env("AWS_ENDPOINT_URL", &nowhere)
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &nowhere);
    let operator = operator.start().await.unwrap();
    initialized(&nodes[0]).await;
    eventually("it says what it lacks", async || {
        operator.stderr().contains("pass --cluster-id")
    })
    .await;
    assert!(operator.is_ready().await);
}
