//! The API server answers 429 with Retry-After.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use http::request::Parts;
use muster_testbed::{Boot, TestBed, Throttle, eventually};
use parking_lot::Mutex;

use crate::support::*;

/// Longer than any of the operator's own first pauses.
const WAIT: Duration = Duration::from_secs(5);
const KINDS: [&str; 5] = [
    "list",
    "watch",
    "write",
    "read the Lease",
    "renew the Lease",
];

fn kind(request: &Parts) -> Option<&'static str> {
    let (path, query) = (request.uri.path(), request.uri.query().unwrap_or_default());
    let index = match request.method.as_str() {
        "GET" if path.ends_with("/nodes") && query.contains("limit=") => 0,
        "GET" if path.ends_with("/nodes") && query.contains("watch=true") => 1,
        "PATCH" if path.contains("/nodes/") => 2,
        "GET" if path.contains("/leases/") => 3,
        "PUT" if path.contains("/leases/") => 4,
        _ => return None,
    };
    Some(KINDS[index])
}

#[tokio::test]
async fn lists_watches_writes_and_the_lease_wait_as_told() {
    let bed = TestBed::start().await.unwrap();
    let node = boot_one(&bed, &Boot::with_report()).await;
    let throttle = Throttle::start(&bed.plane).await.unwrap();
    let arrivals = Arc::<Mutex<BTreeMap<&str, Vec<Instant>>>>::default();
    let log = arrivals.clone();
    throttle.refuse(move |request| {
        let mut log = log.lock();
        let times = log.entry(kind(request)?).or_default();
        times.push(Instant::now());
        (times.len() == 1).then_some(WAIT)
    });
    let operator = bed.operator().through_plain_port(throttle.port()).args([
        "--leader-elect-lease-duration=120s",
        "--leader-elect-renew-deadline=100s",
        "--leader-elect-retry-period=500ms",
    ]);
    let operator = operator.start().await.unwrap();

    initialized(&node).await;
    for kind in KINDS {
        let gap = || {
            let arrivals = arrivals.lock();
            let times = arrivals.get(kind)?;
            Some(*times.get(1)? - times[0])
        };
        eventually(&format!("it tries again to {kind}"), async || {
            gap().is_some()
        })
        .await;
        // A busy machine can only make it later.
        assert!(gap() >= Some(WAIT), "it tried to {kind} after {:?}", gap());
    }
    verified(&operator, 1).await;
    eventually("it is ready", async || operator.is_ready().await).await;
}
