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
    let fewest_of_a_type = async || {
        let events = events(&bed).await;
        let cap = BURST + 1 + started.elapsed().as_secs() as usize;
        let counts = ["Warning", "Normal"].map(|kind| {
            let of_type = events
                .iter()
                .filter(|one| one.type_.as_deref() == Some(kind));
            of_type.count()
        });
        assert!(counts.iter().all(|count| *count <= cap), "{counts:?}");
        counts[0].min(counts[1])
    };
    operator
        .wait_for_metric("muster_node_deletions_total", NODES as f64)
        .await;
    let both_are_heard = async || fewest_of_a_type().await > BURST / 2;
    eventually("both types are heard", both_are_heard).await;
    throughout(A_WHILE, "each keeps to its cap", both_are_heard).await;
}
