//! Against an EC2 that we did not write.

use std::process::Command;

use aws_sdk_ec2::config::{BehaviorVersion, Credentials, Region};
use muster_crds::names::*;
use muster_testbed::cloud::{CLUSTER_TAG, Instance, REGION};
use muster_testbed::{Boot, Port, Process, Ready, TestBed, eventually, has_taint, programs};

use crate::support::*;

#[tokio::test]
#[ignore = "needs moto_server; .ci/run runs it"]
async fn nodes_are_initialised_tainted_and_deleted_against_moto() {
    let bed = TestBed::start().await.unwrap();
    let port = Port::reserve().unwrap();
    let mut command = Command::new(programs::find("moto_server").unwrap());
    let _moto =
        Process::spawn(command.args(["--host", "127.0.0.1", "--port", &port.to_string()])).unwrap();
    let endpoint = format!("http://127.0.0.1:{port}");
    let config = aws_sdk_ec2::Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .endpoint_url(&endpoint)
        .region(Region::new(REGION))
        .credentials_provider(Credentials::new("dummy", "dummy", None, None, "test"));
    let ec2 = aws_sdk_ec2::Client::from_conf(config.build());
    eventually("moto answers", async || {
        ec2.describe_regions().send().await.is_ok()
    })
    .await;
    let launched = ec2
        .run_instances()
        .image_id("ami-12c6146b")
        .instance_type("m5.large".into())
        .min_count(4)
        .max_count(4);
    let launched = launched.send().await.unwrap().instances.unwrap();
    let ids: Vec<String> = launched
        .iter()
        .map(|found| found.instance_id().unwrap().into())
        .collect();
    let tag = aws_sdk_ec2::types::Tag::builder()
        .key(CLUSTER_TAG)
        .value("owned")
        .build();
    ec2.create_tags()
        .set_resources(Some(ids.clone()))
        .tags(tag)
        .send()
        .await
        .unwrap();

    let mut nodes = Vec::new();
    for (index, found) in launched.iter().enumerate() {
        let zone = found
            .placement()
            .unwrap()
            .availability_zone()
            .unwrap()
            .into();
        let instance = Instance {
            id: ids[index].clone(),
            zone,
            ..Instance::numbered(1)
        };
        let mut boot = Boot::stock_kops().ready(Ready::True);
        if index == 0 {
            let name = found.private_dns_name().unwrap();
            boot = boot
                .kubelet_flag("--provider-id=")
                .kubelet_flag(format!("--hostname-override={name}"));
        }
        nodes.push(bed.fleet.boot_on(&instance, &boot).await.unwrap());
    }
    let never_launched = bed
        .fleet
        .boot(1, &Boot::stock_kops().ready(Ready::Unknown))
        .await
        .unwrap()
        .remove(0);
    // The role is assumed at moto's STS.
    let config = "[Global]\nKubernetesClusterID = testbed\nRoleARN = arn:aws:iam::123456789012:role/muster\n";
    let operator = hasty(&bed)
        .cloud_config(config)
        .env("AWS_ENDPOINT_URL", &endpoint)
        .start()
        .await
        .unwrap();
    verified(&operator, 4).await;
    for (node, found) in nodes.iter().zip(&launched) {
        assert_eq!(
            addresses(&node.get().await.unwrap())[0],
            format!("InternalIP={}", found.private_ip_address().unwrap())
        );
        assert_eq!(
            label(node, LABEL_INSTANCE_TYPE).await.as_deref(),
            Some("m5.large")
        );
        eventually("it has a zone id", async || {
            label(node, LABEL_ZONE_ID)
                .await
                .is_some_and(|id| id.starts_with("use1-az"))
        })
        .await;
    }

    ec2.stop_instances()
        .instance_ids(&ids[1])
        .send()
        .await
        .unwrap();
    ec2.terminate_instances()
        .instance_ids(&ids[2])
        .send()
        .await
        .unwrap();
    for node in &nodes[1..3] {
        node.set_ready(Ready::Unknown).await.unwrap();
    }
    eventually("the stopped one is tainted", async || {
        has_taint(&nodes[1].get().await.unwrap(), TAINT_SHUTDOWN)
    })
    .await;
    eventually("the dead ones are gone", async || {
        !exists(&bed, &nodes[2]).await && !exists(&bed, &never_launched).await
    })
    .await;
    assert_eq!(
        bed.plane
            .nodes()
            .list(&Default::default())
            .await
            .unwrap()
            .items
            .len(),
        3
    );
    assert!(bed.cloud.calls().is_empty());
}
