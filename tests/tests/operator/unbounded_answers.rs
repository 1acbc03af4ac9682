//! Answers that are too long, or whose pages never end, are given up and asked for afresh.

use muster_testbed::cloud::{Action, Fault, Preset};
use muster_testbed::{Boot, OperatorCommand, TestBed, eventually};

use crate::support::*;

/// Returns the highest page that was asked for.
async fn is_asked_afresh(bed: &TestBed, operator: OperatorCommand, fault: Fault) -> u64 {
    let node = boot_one(bed, &Boot::stock_kops()).await;
    bed.cloud.take_calls();
    bed.cloud.set_fault(Action::DescribeInstances, Some(fault));
    let operator = operator.start().await.unwrap();
    eventually("a call has failed, and another has begun", async || {
        let failures = r#"cloudprovider_aws_api_request_errors{request="describe_instance"}"#;
        let has_failed = operator.metric(failures).await > Some(0.0);
        has_failed && lookups(bed).iter().filter(|call| call.page == 0).count() > 1
    })
    .await;
    assert!(!node.is_initialized().await, "{fault:?} was believed");
    bed.cloud.set_fault(Action::DescribeInstances, None);
    initialized(&node).await;
    lookups(bed).iter().map(|call| call.page).max().unwrap()
}

#[tokio::test]
async fn an_answer_has_a_limit_in_bytes_in_pages_and_in_time() {
    let bed = TestBed::start().await.unwrap();
    bed.cloud.set_preset(Preset::Unlimited);
    is_asked_afresh(&bed, alone(&bed), Fault::Oversized).await;
    let taken = bed.cloud.most_bytes_taken() >> 20;
    assert!((1..64).contains(&taken), "{taken} MiB were read");

    let quick = alone(&bed).arg("--cloud-qps=1000");
    let last_page = is_asked_afresh(&bed, quick, Fault::EndlessPages).await;
    assert!((4..250).contains(&last_page), "{last_page}");

    // At this pace 250 pages would outlast the test's patience.
    let slow = alone(&bed).args(["--cloud-qps=1", "--cloud-burst=1"]);
    let last_page = is_asked_afresh(&bed, slow, Fault::EndlessPages).await;
    assert!((4..60).contains(&last_page), "{last_page}");
}
