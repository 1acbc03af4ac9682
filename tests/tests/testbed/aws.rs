//! The simulated EC2 and Auto Scaling, as the real SDK sees them.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use aws_sdk_ec2::config::{Credentials, Region, retry::RetryConfig};
use aws_sdk_ec2::error::ProvideErrorMetadata;
use aws_sdk_ec2::operation::describe_instances::DescribeInstancesOutput;
use aws_sdk_ec2::types::{Filter, Instance};
use muster_testbed::Cloud;
use muster_testbed::cloud::{
    Action, Bucket, CLUSTER_TAG, Damage, Fault, Group, Interface, Outcome, Preset, Quota, REGION,
    State,
};

async fn start() -> Result<(Cloud, aws_sdk_ec2::Client, aws_sdk_autoscaling::Client)> {
    let cloud = Cloud::start()?;
    let config = aws_config::from_env()
        .endpoint_url(cloud.endpoint())
        .region(Region::new(REGION))
        .credentials_provider(Credentials::new("AKIATEST", "dummy", None, None, "test"))
        .retry_config(RetryConfig::disabled())
        .load()
        .await;
    let ec2 = aws_sdk_ec2::Client::new(&config);
    Ok((cloud, ec2, aws_sdk_autoscaling::Client::new(&config)))
}

fn code<T>(result: Result<T, impl ProvideErrorMetadata>) -> String {
    result.map_or_else(
        |error| error.code().unwrap_or("none").into(),
        |_| "ok".into(),
    )
}

fn filter(name: &str, values: &[&str]) -> Filter {
    let values = values.iter().map(ToString::to_string).collect();
    Filter::builder()
        .name(name)
        .set_values(Some(values))
        .build()
}

fn instances(output: DescribeInstancesOutput) -> Vec<Instance> {
    let reservations = output.reservations.into_iter().flatten();
    reservations
        .flat_map(|one| one.instances)
        .flatten()
        .collect()
}

#[tokio::test]
async fn an_instance_arrives_whole() -> Result<()> {
    let (cloud, ec2, _) = start().await?;
    let launched = cloud.launch_with(|instance| {
        instance.interfaces.push(Interface::new(
            1,
            2,
            &["10.0.1.9", "10.0.1.8", "2001:db8::b"],
        ));
        instance.public_ip = Some([203, 0, 113, 7].into());
        instance.tags.insert("note".into(), "<a & b>".into());
        instance.topology = vec!["nn-1".into(), "nn-2".into()];
    });
    let found = instances(
        ec2.describe_instances()
            .instance_ids(&launched.id)
            .send()
            .await?,
    )
    .remove(0);
    assert_eq!(found.private_dns_name(), Some(&*launched.private_dns_name));
    assert_eq!(found.public_ip_address(), Some("203.0.113.7"));
    assert_eq!(found.state().unwrap().name().unwrap().as_str(), "running");
    assert_eq!(
        found.launch_time().unwrap().secs(),
        launched.launched_at.as_second()
    );
    assert_eq!(
        found.placement().unwrap().availability_zone_id(),
        Some("use1-az6")
    );
    assert!(
        found
            .tags()
            .iter()
            .any(|tag| tag.value() == Some("<a & b>"))
    );
    let mut interfaces = found.network_interfaces().iter();
    let second = interfaces
        .find(|one| one.attachment().unwrap().device_index() == Some(2))
        .unwrap();
    assert_eq!(second.attachment().unwrap().network_card_index(), Some(1));
    assert_eq!(
        second.private_ip_addresses()[1].private_ip_address(),
        Some("10.0.1.8")
    );
    assert_eq!(
        second.ipv6_addresses()[0].ipv6_address(),
        Some("2001:db8::b")
    );
    assert!(second.association().is_none());
    let mut interfaces = found.network_interfaces().iter();
    let first = interfaces.find(|one| one.attachment().unwrap().device_index() == Some(0));
    let first = first.unwrap();
    assert_eq!(first.private_ip_address(), found.private_ip_address());
    assert_eq!(
        first.association().unwrap().public_ip(),
        Some("203.0.113.7")
    );

    let topology = ec2
        .describe_instance_topology()
        .instance_ids(&launched.id)
        .send()
        .await?;
    assert_eq!(topology.instances()[0].network_nodes(), ["nn-1", "nn-2"]);
    let zones = ec2.describe_availability_zones().send().await?;
    assert_eq!(zones.availability_zones()[1].zone_id(), Some("use1-az6"));
    let call = &cloud.calls()[0];
    assert_eq!(
        (&*call.caller, &call.ids, call.by_id),
        ("AKIATEST", &vec![launched.id], true)
    );
    Ok(())
}

#[tokio::test]
async fn a_terminated_instance_says_since_when() -> Result<()> {
    let (cloud, ec2, _) = start().await?;
    let id = cloud.launch_with(|instance| instance.spot = true).id;
    let describe = async || {
        let output = ec2.describe_instances().instance_ids(&id).send().await;
        instances(output.unwrap()).remove(0)
    };
    let running = describe().await;
    assert_eq!(running.state_transition_reason(), Some(""));
    assert_eq!(running.instance_lifecycle().unwrap().as_str(), "spot");

    let before = jiff::Timestamp::now();
    cloud.update(&id, |instance| instance.state = State::Terminated);
    assert!(cloud.instance(&id).terminated_at >= Some(before));
    cloud.update(&id, |instance| {
        instance.terminated_at = "2026-12-27T05:00:00Z".parse().ok();
    });
    let terminated = describe().await;
    assert_eq!(
        terminated.state_transition_reason(),
        Some("User initiated (2026-12-27 05:00:00 GMT)")
    );
    assert!(terminated.network_interfaces().is_empty());
    Ok(())
}

#[tokio::test]
async fn interfaces_are_listed_by_instance_from_a_bucket_of_their_own() -> Result<()> {
    let (cloud, ec2, _) = start().await?;
    let two = cloud.launch_with(|instance| {
        instance.interfaces[0].ipv6_prefixes = vec!["2001:db8::/80".into()];
        instance
            .interfaces
            .push(Interface::new(0, 1, &["10.0.1.9"]));
    });
    let one = cloud.launch();
    let none = cloud.launch_with(|instance| instance.state = State::Terminated);
    cloud.configure(|settings| settings.page_size = Some(2));
    cloud.set_quota(Bucket::Instances, Quota::NONE);
    let ids = [&*two.id, &one.id, &none.id, "i-0"];
    let request = ec2.describe_network_interfaces().max_results(1000);
    let request = request.filters(filter("attachment.instance-id", &ids));
    let pages = request.clone().into_paginator().send();
    let pages = pages.try_collect().await?;
    let listed = pages.iter().flat_map(|page| page.network_interfaces());
    let listed = listed.map(|found| {
        let prefixes = found.ipv6_prefixes().iter();
        (
            found.attachment().unwrap().instance_id().unwrap(),
            prefixes.filter_map(|one| one.ipv6_prefix()).collect(),
        )
    });
    let expected = [
        (&*two.id, vec!["2001:db8::/80"]),
        (&two.id, vec![]),
        (&one.id, vec![]),
    ];
    assert_eq!(
        (pages.len(), listed.collect()),
        (2, BTreeSet::from(expected))
    );

    cloud.set_quota(Bucket::Interfaces, Quota::NONE);
    assert_eq!(code(request.send().await), "RequestLimitExceeded");
    Ok(())
}

#[tokio::test]
async fn noisy_pages_repeat_records_and_add_strangers() -> Result<()> {
    let (cloud, ec2, _) = start().await?;
    let (asked, own) = (cloud.launch().id, cloud.own_instance_id());
    cloud.configure(|settings| settings.noisy_pages = true);
    let found = instances(ec2.describe_instances().instance_ids(&asked).send().await?);
    let mut ids: Vec<_> = found.iter().filter_map(Instance::instance_id).collect();
    ids.sort();
    assert_eq!(ids, [&own, &asked, &asked]);
    Ok(())
}

#[tokio::test]
async fn each_damage_is_done_to_its_page_alone_and_comes_with_status_200() -> Result<()> {
    let cloud = Cloud::start()?;
    (0..3).for_each(|_| drop(cloud.launch()));
    cloud.configure(|settings| (settings.page_size, settings.shuffle) = (Some(2), false));
    let client = reqwest::Client::builder().no_proxy().build()?;
    let first_page = async || {
        let request = client.post(cloud.endpoint());
        let request = request.header("authorization", "Credential=AKIATEST/");
        let request = request.body("Action=DescribeInstances&MaxResults=5");
        let response = request.send().await.unwrap();
        assert_eq!(response.status(), 200);
        response.text().await.unwrap()
    };
    let whole = first_page().await;
    for (how, records, ending) in [
        (Damage::BetweenRecords, 1, "</networkInterfaceSet></item>"),
        (Damage::InsideRecord, 1, "</privateDnsNameOptions>"),
        (Damage::InsideValue, 1, "<instanceType>m5.larg"),
        (Damage::BeforeToken, 2, "</reservationSet>"),
        (Damage::EmptyBody, 0, ""),
        (Damage::EmptyRoot, 0, "/\"></DescribeInstancesResponse>"),
        (Damage::OtherAction, 0, "</DescribeVolumesResponse>"),
        (Damage::WebPage, 0, "</html>"),
    ] {
        let damage = |page| Some(Fault::Damaged { how, page });
        cloud.set_fault(Action::DescribeInstances, damage(0));
        let damaged = first_page().await;
        assert!(damaged.ends_with(ending), "{how:?}: {damaged}");
        assert_eq!(damaged.matches("<instanceId>").count(), records, "{how:?}");
        cloud.set_fault(Action::DescribeInstances, damage(1));
        assert_eq!(first_page().await, whole);
    }
    let damaged = cloud.count_calls(|call| call.outcome == Outcome::Damaged);
    assert_eq!(damaged, Damage::ALL.len());
    Ok(())
}

#[tokio::test]
async fn lookups_fail_and_filter_as_ec2s_do() -> Result<()> {
    let (cloud, ec2, _) = start().await?;
    let known = cloud.launch();
    let late = cloud.launch_with(|instance| instance.hide_for(Duration::from_secs(3600)));
    let stopped = cloud.launch_with(|instance| instance.state = State::Stopped);
    let by_id = |id: &str| ec2.describe_instances().instance_ids(id);
    let filtered = |name, values: &[&str]| {
        ec2.describe_instances()
            .filters(filter(name, values))
            .send()
    };
    let count =
        async |name, values: &[&str]| instances(filtered(name, values).await.unwrap()).len();

    assert_eq!(
        code(by_id(&known.id).instance_ids(&late.id).send().await),
        "InvalidInstanceID.NotFound"
    );
    assert_eq!(
        code(by_id(&known.id).max_results(5).send().await),
        "InvalidParameterCombination"
    );
    assert_eq!(count("instance-id", &[&known.id, &late.id, "i-0"]).await, 1);
    assert_eq!(
        count("private-dns-name", &[&known.private_dns_name]).await,
        1
    );
    assert_eq!(count("instance-state-name", &["stopped"]).await, 1);
    assert_eq!(count("tag-key", &[CLUSTER_TAG]).await, 3);
    assert_eq!(code(filtered("instance-id", &["i-0"; 200]).await), "ok");
    assert_eq!(
        code(filtered("instance-id", &["i-0"; 201]).await),
        "FilterLimitExceeded"
    );

    cloud.configure(|settings| settings.zone_outage = Some(stopped.zone.clone()));
    assert_eq!(code(by_id(&known.id).send().await), "ok");
    assert_eq!(code(by_id(&stopped.id).send().await), "Unavailable");
    assert_eq!(
        code(filtered("instance-id", &[&known.id]).await),
        "Unavailable"
    );
    cloud.configure(|settings| (settings.zone_outage, settings.wrong_account) = (None, true));
    assert!(instances(by_id(&known.id).send().await?).is_empty());
    Ok(())
}

#[tokio::test]
async fn short_and_empty_pages_list_everything_once() -> Result<()> {
    let (cloud, ec2, _) = start().await?;
    let mut expected: BTreeSet<_> = (0..19).map(|_| cloud.launch().id).collect();
    expected.insert(cloud.own_instance_id());
    cloud.configure(|settings| (settings.page_size, settings.empty_pages) = (Some(7), true));
    let pages = ec2
        .describe_instances()
        .max_results(1000)
        .into_paginator()
        .send();
    let pages: Vec<_> = pages
        .try_collect()
        .await?
        .into_iter()
        .map(instances)
        .collect();
    assert_eq!(
        pages.iter().map(Vec::len).collect::<Vec<_>>(),
        [0, 7, 0, 7, 0, 6]
    );
    let ids = pages
        .into_iter()
        .flatten()
        .filter_map(|one| one.instance_id);
    assert_eq!(ids.collect::<BTreeSet<_>>(), expected);
    Ok(())
}

#[tokio::test]
async fn each_service_refuses_in_its_own_words() -> Result<()> {
    let (cloud, ec2, groups) = start().await?;
    let codes = async || {
        let from_ec2 = code(ec2.describe_instances().send().await);
        [
            from_ec2,
            code(groups.describe_auto_scaling_groups().send().await),
        ]
    };
    cloud.set_preset(Preset::Blackout);
    assert_eq!(codes().await, ["RequestLimitExceeded", "Throttling"]);
    assert_eq!(
        cloud.count_calls(|call| call.outcome == Outcome::Throttled),
        2
    );
    cloud.set_preset(Preset::Healthy);
    for (fault, expected) in [
        (Some(Fault::Deny), ["UnauthorizedOperation", "AccessDenied"]),
        (
            Some(Fault::InternalError),
            ["InternalError", "InternalFailure"],
        ),
        (Some(Fault::Unsupported), ["UnsupportedOperation"; 2]),
        (None, ["ok"; 2]),
    ] {
        cloud.set_fault_everywhere(fault);
        assert_eq!(codes().await, expected);
    }
    cloud.set_fault(Action::DescribeInstances, Some(Fault::Hang));
    assert!(
        tokio::time::timeout(Duration::from_millis(300), codes())
            .await
            .is_err()
    );
    Ok(())
}

#[tokio::test]
async fn a_hook_moves_its_instance_on_once() -> Result<()> {
    let (cloud, _, groups) = start().await?;
    cloud.put_group(Group::new("workers", 1).with_hook("ready"));
    cloud.put_group(Group {
        tags: Default::default(),
        ..Group::new("strangers", 0)
    });
    let cold = cloud.launch_with(|instance| instance.join_group("workers", "Pending:Wait"));
    let warm = cloud.launch_with(|instance| instance.join_group("workers", "Warmed:Pending:Wait"));
    let complete = async |id: &str, hook: &str| {
        let request = groups
            .complete_lifecycle_action()
            .auto_scaling_group_name("workers");
        let request = request
            .lifecycle_hook_name(hook)
            .lifecycle_action_result("CONTINUE");
        code(request.instance_id(id).send().await)
    };
    assert_eq!(complete(&cold.id, "another").await, "ValidationError");
    assert_eq!(complete(&cold.id, "ready").await, "ok");
    assert_eq!(complete(&cold.id, "ready").await, "ValidationError");
    assert_eq!(complete(&warm.id, "ready").await, "ok");
    assert_eq!(
        cloud.instance(&warm.id).group.unwrap().lifecycle_state,
        "Warmed:Stopped"
    );
    assert_eq!(cloud.hook_completions().len(), 2);

    let tagged = aws_sdk_autoscaling::types::Filter::builder()
        .name("tag-key")
        .values(CLUSTER_TAG);
    let listed = groups
        .describe_auto_scaling_groups()
        .filters(tagged.build())
        .send()
        .await?;
    let [group] = listed.auto_scaling_groups() else {
        panic!("{listed:?}")
    };
    assert_eq!(
        (group.desired_capacity(), group.warm_pool_size()),
        (Some(1), Some(1))
    );
    let [member] = group.instances() else {
        panic!("{group:?}")
    };
    assert_eq!(member.lifecycle_state().unwrap().as_str(), "InService");
    Ok(())
}
