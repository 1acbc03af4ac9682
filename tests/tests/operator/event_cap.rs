use std::time::Instant;

use muster_testbed::cloud::State;
use muster_testbed::{Boot, Ready, TestBed, eventually, throughout};

use crate::support::*;

/// Of each type. One more is allowed each second.
const BURST: usize = 50;
const NODES: usize = 3 * BURST;

#[tokio::test]
async fn events_do_not_grow_with_the_fleet_and_neither_type_silences_the_other() {
    let bed = TestBed::start().await.unwrap();
    let malformed = Boot::stock_kops().kubelet_flag("--provider-id=aws:///nonsense");
    bed.fleet.boot(NODES, &malformed).await.unwrap();
    let silent = Boot::stock_kops().ready(Ready::Unknown);
    for node in bed.fleet.boot(NODES, &silent).await.unwrap() {
        set_state(&bed, &node, State::Terminated);
    }
    let started = Instant::now();
    let operator = alone(&bed).start().await.unwrap();
    let counts = async || {
        let events = events(&bed).await;
        ["Warning", "Normal"].map(|kind| {
            (events
                .iter()
                .filter(|one| one.type_.as_deref() == Some(kind)))
            .count()
        })
    };
    operator
        .wait_for_metric("muster_node_deletions_total", NODES as f64)
        .await;
    eventually("each type has had its burst", async || {
        counts().await.iter().all(|count| *count >= BURST)
    })
    .await;
    throughout(A_WHILE, "each type keeps to its cap", async || {
        let counts = counts().await;
        let cap = BURST + 1 + started.elapsed().as_secs() as usize;
        assert!(cap < NODES, "this took too long to show anything");
        counts.iter().all(|count| *count <= cap)
    })
    .await;
}
