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
    Action, CLUSTER_TAG, Fault, Group, Interface, Outcome, Preset, REGION, State,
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
