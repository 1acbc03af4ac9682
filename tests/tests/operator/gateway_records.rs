//! An answer is EC2's own record of exactly the id asked for, and absence is never guessed.

use std::time::{Duration, Instant};

use aws_sdk_ec2::config::{Credentials, Region};
use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::types::Filter;
use futures::future::join_all;
use muster_testbed::cloud::{
    Action, Bucket, Instance, OPERATOR_KEY, Outcome, Preset, Quota, REGION, State,
};
use muster_testbed::{Cloud, OperatorCommand, eventually};

use crate::gateway_client::*;

const OLDEST_ANSWER: Duration = Duration::from_secs(60);
const SHORTEST_ABSENCE: Duration = Duration::from_secs(10);
const NOT_FOUND: (u16, &str) = (400, "InvalidInstanceID.NotFound");
const PREFIX: &str = "2001:db8:0:0:1::/80";

/// Has the record name another instance wherever a careless reader might look for its id.
fn add_decoys(instance: &mut Instance, other: &str) {
    let id = format!("<instanceId>{other}</instanceId>");
    instance.unknown_elements = format!(
        "<peer>{id}<attachment>{id}</attachment>\
         <instancesSet><item>{id}</item></instancesSet></peer>"
    );
    instance.tags.insert("note".into(), format!("</item>{id}"));
}

fn answers_about(cloud: &Cloud, id: &str) -> usize {
    cloud.count_calls(|call| call.outcome == Outcome::Ok && call.ids.iter().any(|one| one == id))
}

#[tokio::test]
async fn each_of_thousands_of_callers_gets_its_own_instance_from_throttled_and_noisy_pages() {
    allow_open_files(16_000);
    let cloud = Cloud::start().unwrap();
    let mut ids = vec![cloud.own_instance_id()];
    for _ in 1..1500 {
        let instance = cloud.launch_with(|one| add_decoys(one, ids.last().unwrap()));
        ids.push(instance.id);
    }
    cloud.configure(|settings| {
        (settings.page_size, settings.empty_pages) = (Some(70), true);
        settings.noisy_pages = true;
    });
    cloud.set_preset(Preset::Blackout);
    let eager = OperatorCommand::without_cluster(&cloud).arg("--cloud-qps=100");
    let gateway = Gateway::start(eager).await;

    // As under kops, each is asked for twice. Half of the requests wait for the first answer.
    let mut asked = [&ids[..], &ids[..]].concat();
    fastrand::Rng::with_seed(1).shuffle(&mut asked);
    let mut requests = Vec::new();
    for id in &asked {
        if requests.len() == ids.len() {
            gateway.holds(ids.len()).await;
            cloud.set_quota(Bucket::Instances, Quota::new(2.0, 6.0));
            cloud.take_calls();
        }
        requests.push(gateway.send(&instance_query(id)).await);
    }
    let replies = join_all(requests.into_iter().map(Request::reply)).await;
    for (id, reply) in asked.iter().zip(replies) {
        assert_eq!(reply.instance(), cloud.record(id));
    }

    let calls = cloud.calls_to(Action::DescribeInstances);
    assert!(calls.iter().any(|call| call.outcome == Outcome::Throttled));
    assert!(calls.len() < asked.len() / 10, "{} calls", calls.len());
    (gateway.has_counted("DescribeInstances", "answered", asked.len())).await;
    gateway.holds(0).await;
}

#[tokio::test]
async fn a_record_keeps_every_byte_that_ec2_sent() {
    let cloud = Cloud::start().unwrap();
    let other = cloud.launch();
    let odd = cloud.launch_with(|instance| {
        add_decoys(instance, &other.id);
        instance.unknown_elements += "\r\n  <newer kind='a &amp; \"b\"'>&lt;&#233;&#x1F980;&quot;\
            é &amp;amp; <empty/><spaced  ></spaced ></newer>\t\
            <raw><![CDATA[</item>&]]></raw><!-- </item> -->";
        instance.instance_type = "z9future.3xlarge".into();
    });
    let terminated = cloud.launch_with(|instance| instance.state = State::Terminated);
    let gateway = Gateway::without_cluster(&cloud).await;
    for instance in [&odd, &other, &terminated] {
        gateway.expect_record(&cloud, &instance.id).await;
    }
    let twice = format!("{}&InstanceId.2={}", instance_query(&odd.id), odd.id);
    assert_eq!(gateway.ask(&twice).await.instance(), cloud.record(&odd.id));
    let interfaces = gateway.ask(&interface_query(&odd.id)).await;
    assert_eq!(interfaces.interfaces(), cloud.interface_records(&odd.id));
}

#[tokio::test]
async fn the_sdk_reads_from_the_gateway_what_it_reads_from_ec2() {
    let cloud = Cloud::start().unwrap();
    let instance = cloud.launch_with(|instance| {
        add_decoys(instance, &cloud.own_instance_id());
        instance.public_ip = Some([203, 0, 113, 7].into());
        instance.spot = true;
        instance.interfaces[0].ipv6_prefixes = vec![PREFIX.into()];
    });
    let gateway = Gateway::without_cluster(&cloud).await;
    let client = async |endpoint: String| {
        let config = aws_config::from_env()
            .endpoint_url(endpoint)
            .region(Region::new(REGION))
            .credentials_provider(Credentials::new("AKIAKOPS", "dummy", None, None, "test"));
        aws_sdk_ec2::Client::new(&config.load().await)
    };
    let look_up = async |ec2: &aws_sdk_ec2::Client| {
        let found = ec2.describe_instances().instance_ids(&instance.id);
        let mut reservations = found.send().await.unwrap().reservations.unwrap();
        assert_eq!(reservations.len(), 1);
        let filter = Filter::builder().name("attachment.instance-id");
        let filter = filter.values(&instance.id).build();
        let interfaces = ec2.describe_network_interfaces().filters(filter);
        let interfaces = interfaces.send().await.unwrap().network_interfaces;
        (reservations.remove(0).instances, interfaces.unwrap())
    };

    let through_gateway = client(format!("http://{}", gateway.address)).await;
    let answers = look_up(&through_gateway).await;
    let refusal = through_gateway.describe_availability_zones().send().await;
    assert_eq!(refusal.unwrap_err().code(), Some("InvalidAction"));
    // The gateway's calls are its own, and not the caller's passed on.
    let calls = cloud.calls();
    assert!((calls.iter()).all(|call| call.caller == OPERATOR_KEY && !call.by_id));
    assert_eq!(answers, look_up(&client(cloud.endpoint()).await).await);
    assert_eq!(answers.1[0].ipv6_prefixes()[0].ipv6_prefix(), Some(PREFIX));
}

#[tokio::test]
async fn no_answer_is_older_than_a_minute_even_while_ec2_gives_no_newer() {
    let cloud = Cloud::start().unwrap();
    let instance = cloud.launch_with(|one| one.interfaces[0].ipv6_prefixes = vec![PREFIX.into()]);
    let gateway = Gateway::without_cluster(&cloud).await;
    let queries = [instance_query(&instance.id), interface_query(&instance.id)];
    for query in &queries {
        assert_eq!(gateway.ask(query).await.status, 200);
    }
    cloud.set_preset(Preset::Blackout);
    cloud.update(&instance.id, |one| one.unknown_elements = "<new/>".into());
    let changed = Instant::now();

    // Being asked for must not keep a record young.
    let mut pace = tokio::time::interval(Duration::from_secs(1));
    while changed.elapsed() <= OLDEST_ANSWER {
        let requests = join_all(queries.iter().map(|query| gateway.send(query))).await;
        pace.tick().await;
        drop(requests);
    }
    let [record, interfaces] = [
        gateway.send(&queries[0]).await,
        gateway.send(&queries[1]).await,
    ];
    assert!(record.is_held_for(Duration::from_secs(1)).await);
    cloud.set_preset(Preset::Healthy);
    assert_eq!(record.reply().await.instance(), cloud.record(&instance.id));
    assert_eq!(
        interfaces.reply().await.interfaces(),
        cloud.interface_records(&instance.id)
    );
}

#[tokio::test]
async fn absence_is_asked_about_anew_for_each_request_and_never_kept() {
    let cloud = Cloud::start().unwrap();
    cloud.configure(|settings| settings.noisy_pages = true);
    let (unknown, late) = (Instance::numbered(100), Instance::numbered(101));
    let gateway = Gateway::without_cluster(&cloud).await;
    let is_not_found = async || {
        let (sent, before) = (Instant::now(), answers_about(&cloud, &unknown.id));
        let reply = gateway.ask(&instance_query(&unknown.id)).await;
        assert_eq!(reply.error(), NOT_FOUND);
        assert!(sent.elapsed() >= SHORTEST_ABSENCE, "{:?}", sent.elapsed());
        assert!(answers_about(&cloud, &unknown.id) >= before + 2);
    };
    let was_missed_twice = async |id: &str| {
        let what = "EC2 has left it out twice";
        eventually(what, async || answers_about(&cloud, id) >= 2).await;
    };
    let second_caller = async {
        was_missed_twice(&unknown.id).await;
        is_not_found().await;
    };
    let new_instance = async {
        let request = gateway.send(&instance_query(&late.id)).await;
        was_missed_twice(&late.id).await;
        cloud.put(late.clone());
        assert_eq!(request.reply().await.instance(), cloud.record(&late.id));
    };
    tokio::join!(is_not_found(), second_caller, new_instance);
    (gateway.has_counted("DescribeInstances", "not_found", 2)).await;

    cloud.put(unknown.clone());
    gateway.expect_record(&cloud, &unknown.id).await;
}

#[tokio::test]
async fn a_record_that_ec2_has_yet_to_fill_in_is_not_served_again() {
    let cloud = Cloud::start().unwrap();
    let gateway = Gateway::without_cluster(&cloud).await;
    let gaps: [fn(&mut Instance); 3] = [
        |instance| instance.state = State::Pending,
        |instance| instance.private_dns_name.clear(),
        |instance| instance.tags.clear(),
    ];
    for gap in gaps {
        let finished = cloud.launch();
        cloud.update(&finished.id, gap);
        gateway.expect_record(&cloud, &finished.id).await;
        cloud.put(finished.clone());
        gateway.expect_record(&cloud, &finished.id).await;
    }
}
