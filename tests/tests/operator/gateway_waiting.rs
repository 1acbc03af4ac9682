//! A request waits rather than fails, up to a stated number of them.

use std::time::{Duration, Instant};

use futures::future::join_all;
use muster_testbed::cloud::{
    Action, Bucket, Damage, Fault, Instance, Outcome, Preset, Quota, ZONES,
};
use muster_testbed::{Cloud, eventually};

use crate::gateway_client::*;

const MOST_OPEN: usize = 8192;
/// Longer than a call's deadline, and than an instance may be absent.
const LONG_TROUBLE: Duration = Duration::from_secs(13);

#[tokio::test]
async fn while_ec2_fails_a_request_is_held_and_never_told_not_found() {
    let damaged = [Damage::InsideRecord, Damage::EmptyRoot, Damage::EmptyBody];
    let damaged = damaged.map(|how| Fault::Damaged { how, page: 0 });
    let faults = [Fault::Hang, Fault::Deny, Fault::InternalError];
    let faults = faults.into_iter().chain(damaged).map(Some);
    // With no fault, EC2 answers once, before it knows the instance, and then throttles.
    join_all(faults.chain([None]).map(async |fault| {
        let (cloud, instance) = (Cloud::start().unwrap(), Instance::numbered(1));
        cloud.set_fault_everywhere(fault);
        if fault.is_some() {
            cloud.put(instance.clone());
        } else {
            cloud.set_preset(Preset::Blackout);
            cloud.set_quota(Bucket::Instances, Quota::new(1.0, 0.0));
        }
        let gateway = Gateway::without_cluster(&cloud).await;
        let sent = Instant::now();
        let record = gateway.send(&instance_query(&instance.id)).await;
        let interfaces = gateway.send(&interface_query(&instance.id)).await;
        let held = [&record, &interfaces].map(|request| request.is_held_for(LONG_TROUBLE));
        assert_eq!(join_all(held).await, [true; 2], "{fault:?}");
        let oldest = "muster_gateway_oldest_request_age_seconds";
        let oldest = gateway.operator.metric(oldest).await.unwrap();
        assert!((5.0..=sent.elapsed().as_secs_f64()).contains(&oldest));
        let calls = cloud.calls_to(Action::DescribeInstances).len() as u64;
        assert!(calls <= 5 + 2 * sent.elapsed().as_secs(), "{fault:?}");

        cloud.put(instance.clone());
        cloud.set_preset(Preset::Healthy);
        cloud.set_fault_everywhere(None);
        assert_eq!(record.reply().await.instance(), cloud.record(&instance.id));
        assert_eq!(
            interfaces.reply().await.interfaces(),
            cloud.interface_records(&instance.id)
        );
    }))
    .await;
}

#[tokio::test]
async fn the_answer_for_a_caller_that_left_is_kept_for_its_retry() {
    let cloud = Cloud::start().unwrap();
    let id = cloud.launch().id;
    cloud.set_preset(Preset::Blackout);
    let gateway = Gateway::without_cluster(&cloud).await;
    let request = gateway.send(&instance_query(&id)).await;
    gateway.holds(1).await;
    drop(request);
    (gateway.has_counted("DescribeInstances", "abandoned", 1)).await;
    gateway.holds(0).await;

    // One call gets through, and no other after it.
    cloud.set_quota(Bucket::Instances, Quota::new(1.0, 0.0));
    eventually("the lookup goes ahead", async || {
        cloud.count_calls(|call| call.outcome == Outcome::Ok && call.ids.contains(&id)) == 1
    })
    .await;
    gateway.expect_record(&cloud, &id).await;
    let operator = &gateway.operator;
    (operator.wait_for_metric("muster_gateway_records", 1.0)).await;
    let timed = "muster_gateway_request_duration_seconds_count";
    assert!(operator.metric(timed).await >= Some(1.0));
}

#[tokio::test]
async fn past_the_cap_a_request_is_refused_at_once_and_the_others_are_unharmed() {
    allow_open_files(16_000);
    let cloud = Cloud::start().unwrap();
    let ids: Vec<_> = (0..100).map(|_| cloud.launch().id).collect();
    cloud.set_preset(Preset::Blackout);
    let gateway = Gateway::without_cluster(&cloud).await;
    let mut requests = Vec::new();
    for id in ids.iter().cycle().take(MOST_OPEN) {
        requests.push((id, gateway.send(&instance_query(id)).await));
    }
    gateway.holds(MOST_OPEN).await;

    for query in [instance_query(&ids[0]), interface_query(&ids[0])] {
        let reply = gateway.ask(&query).await;
        assert_eq!(reply.error(), (503, "RequestLimitExceeded"));
    }
    (gateway.has_counted("DescribeInstances", "overloaded", 1)).await;
    // A probe that failed now would have the pod restarted, and every request lost.
    assert_eq!(gateway.operator.get("/gatewayz").await.unwrap().0, 200);

    // A caller that leaves makes room.
    requests.pop();
    gateway.holds(MOST_OPEN - 1).await;
    requests.push((&ids[0], gateway.send(&instance_query(&ids[0])).await));
    gateway.holds(MOST_OPEN).await;

    cloud.set_preset(Preset::Healthy);
    for (id, request) in requests {
        let reply = request.reply().await;
        assert!(reply.body.contains(id) && reply.status == 200, "{reply:?}");
    }
    gateway.holds(0).await;
}

#[tokio::test]
async fn in_a_zone_outage_only_that_zones_callers_wait() {
    let cloud = Cloud::start().unwrap();
    let lost = ZONES[0].0;
    cloud.configure(|settings| settings.zone_outage = Some(lost.into()));
    let gateway = Gateway::without_cluster(&cloud).await;
    // They are booting, so no Node says which zone each is in.
    let mut requests = Vec::new();
    for instance in (0..9).map(|_| cloud.launch()) {
        requests.push((gateway.send(&instance_query(&instance.id)).await, instance));
    }
    let (dark, healthy): (Vec<_>, Vec<_>) =
        (requests.into_iter()).partition(|(_, instance)| instance.zone == lost);
    for (request, instance) in healthy {
        assert_eq!(request.reply().await.instance(), cloud.record(&instance.id));
    }
    gateway.holds(dark.len()).await;
    cloud.configure(|settings| settings.zone_outage = None);
    for (request, instance) in dark {
        assert_eq!(request.reply().await.instance(), cloud.record(&instance.id));
    }
}
