//! The lookup that kops repeats in an IPv6-only cluster until an interface has its prefix.

use std::time::Duration;

use futures::future::join_all;
use muster_testbed::cloud::{Action, Bucket, Instance, Interface, Preset, Quota};
use muster_testbed::{Cloud, eventually};

use crate::gateway_client::*;

fn assign_prefix(instance: &mut Instance) {
    instance.interfaces[0].ipv6_prefixes = vec!["2001:db8:0:0:1::/80".into()];
}

#[tokio::test]
async fn an_answer_is_kept_only_once_it_has_a_prefix() {
    let cloud = Cloud::start().unwrap();
    let id = cloud.launch().id;
    let query = interface_query(&id);
    let calls = || cloud.calls_to(Action::DescribeNetworkInterfaces).len();
    let gateway = Gateway::without_cluster(&cloud).await;
    let bare = cloud.interface_records(&id);
    assert_eq!(gateway.ask(&query).await.interfaces(), bare);

    // A call that was under way when a request came is too old for it.
    cloud.configure(|settings| settings.latency = Duration::from_secs(2));
    let before = calls();
    let early = gateway.send(&query).await;
    eventually("it asks again", async || calls() > before).await;
    cloud.configure(|settings| settings.latency = Duration::ZERO);
    cloud.update(&id, assign_prefix);
    let complete = cloud.interface_records(&id);
    assert_eq!(gateway.ask(&query).await.interfaces(), complete);
    assert_eq!(early.reply().await.interfaces().len(), 1);

    cloud.set_preset(Preset::Blackout);
    assert_eq!(gateway.ask(&query).await.interfaces(), complete);
    (gateway.has_counted("DescribeNetworkInterfaces", "answered", 4)).await;
}

#[tokio::test]
async fn each_caller_gets_its_instances_interfaces_once_from_batches_of_noisy_pages() {
    allow_open_files(16_000);
    let cloud = Cloud::start().unwrap();
    let launch = |number: u32| {
        cloud.launch_with(|instance| {
            let more = (1..=number % 3).map(|device| Interface::new(0, device, &["2001:db8::1"]));
            instance.interfaces.extend(more);
            if number.is_multiple_of(2) {
                assign_prefix(instance);
            }
        })
    };
    let ids: Vec<_> = (0..300).map(|number| launch(number).id).collect();
    cloud.configure(|settings| (settings.page_size, settings.noisy_pages) = (Some(150), true));
    cloud.set_preset(Preset::Blackout);
    let gateway = Gateway::without_cluster(&cloud).await;
    let mut requests = Vec::new();
    for id in &ids {
        requests.push(gateway.send(&interface_query(id)).await);
    }
    let unknown = interface_query(&Instance::numbered(1000).id);
    let unknown = gateway.send(&unknown).await;
    gateway.holds(ids.len() + 1).await;
    cloud.take_calls();
    // DescribeInstances stays refused, and must not hold these up.
    cloud.set_quota(Bucket::Interfaces, Quota::UNLIMITED);

    let replies = join_all(requests.into_iter().map(Request::reply)).await;
    for (id, reply) in ids.iter().zip(replies) {
        let mut expected = cloud.interface_records(id);
        expected.sort();
        assert_eq!(reply.interfaces(), expected);
    }
    assert_eq!(unknown.reply().await.interfaces(), [""; 0]);
    let calls = cloud.calls_to(Action::DescribeNetworkInterfaces).len();
    assert!(calls <= 10, "{calls} calls");
}
