//! Another controller keeps resetting a label that the operator copies from a tag.

use muster_testbed::{HollowNode, Ready, TestBed, eventually, throughout};
use serde_json::json;

use crate::support::*;

const KEY: &str = "team";

async fn becomes(node: &HollowNode, value: &str) {
    eventually(&format!("the label is {value}"), async || {
        label(node, KEY).await.as_deref() == Some(value)
    })
    .await;
}

#[tokio::test]
async fn a_fight_over_a_label_ends_with_a_warning_and_a_changing_tag_is_no_fight() {
    let bed = TestBed::start().await.unwrap();
    let node = boot_one(&bed, &reporting(Ready::True)).await;
    let tag = |value: &str| {
        bed.cloud.update(&node.instance_id, |instance| {
            instance
                .tags
                .insert(format!("{ROLE_PREFIX}{KEY}"), value.into());
        });
    };
    let operator = hasty(&bed).args([
        format!("--node-label-tag-prefix={ROLE_PREFIX}"),
        "--node-status-update-frequency=1s".into(),
    ]);
    let _operator = operator.start().await.unwrap();
    for value in ["red", "green", "blue", "ours"] {
        tag(value);
        becomes(&node, value).await;
    }

    let since = jiff::Timestamp::now();
    let has_warned = async || {
        let events = events(&bed).await;
        let reasons = events.iter().filter_map(|event| event.reason.as_deref());
        reasons.filter(|reason| *reason == "LabelContested").count()
    };
    eventually("the operator gives way", async || {
        let reset = json!({"metadata": {"labels": {KEY: "theirs"}}});
        node.patch_status(reset).await.unwrap();
        has_warned().await > 0
    })
    .await;
    let warning = event(&bed, &node, "LabelContested").await;
    assert!(
        warning.contains(r#"team is "theirs" and should be "ours""#),
        "{warning}"
    );
    throughout(A_WHILE, "the label is left alone", async || {
        label(&node, KEY).await.as_deref() == Some("theirs")
    })
    .await;
    let writes = node_writes(&bed).into_iter();
    let writes = writes.filter(|write| write.at > since && write.succeeded());
    assert!((1..=2).contains(&writes.count()));
    assert_eq!(has_warned().await, 1);
}
