//! EC2 lists one region's instances, so another region's always look absent.

use muster_testbed::cloud::{Instance, REGION};
use muster_testbed::{Boot, Ready, TestBed};

use crate::support::*;

/// Kubelet flags, in which `ID` and `NUMBER` stand for those of the instance.
const SIGNS: [&str; 6] = [
    "--node-labels=topology.kubernetes.io/region=eu-west-3",
    "--node-labels=topology.kubernetes.io/zone=eu-west-3b",
    "--node-labels=failure-domain.beta.kubernetes.io/region=eu-west-3",
    "--node-labels=failure-domain.beta.kubernetes.io/zone=eu-west-3b",
    "--hostname-override=ip-10-0-0-NUMBER.eu-west-3.compute.internal",
    "--hostname-override=ID.eu-west-3.compute.internal",
];

#[tokio::test]
async fn any_sign_of_another_region_stops_a_deletion_for_absence() {
    let bed = TestBed::start().await.unwrap();
    let _witness = boot_one(&bed, &reporting(Ready::True)).await;
    let mut number = 100;
    // Its instance is never launched.
    let mut absent = async |provider_id: &str, flags: &[&str]| {
        number += 1;
        let instance = Instance::numbered(number);
        let provider_id = format!("--provider-id={provider_id}");
        let mut boot = Boot::stock_kops().ready(Ready::Unknown);
        for flag in flags.iter().chain([&&*provider_id]) {
            let flag = flag.replace("NUMBER", &number.to_string());
            boot = boot.kubelet_flag(flag.replace("ID", &instance.id));
        }
        let node = bed.fleet.boot_on(&instance, &boot).await.unwrap();
        (format!("{provider_id} {flags:?}"), node)
    };

    let mut foreign = Vec::new();
    for provider_id in ["aws://eu-west-3b/ID", "aws:///eu-west-3b/ID"] {
        foreign.push(absent(provider_id, &[]).await);
    }
    let mut elsewhere = foreign.clone();
    for sign in SIGNS {
        for provider_id in ["aws:///us-east-1a/ID", "aws:///ID"] {
            elsewhere.push(absent(provider_id, &[sign]).await);
        }
    }
    // Our own region in a GA label does not outweigh another in a beta one.
    let ours = format!("--node-labels=topology.kubernetes.io/region={REGION}");
    elsewhere.push(absent("aws:///us-east-1a/ID", &[&ours, SIGNS[2]]).await);

    let our_signs = SIGNS.map(|sign| sign.replace("eu-west-3", REGION));
    let dead = [
        absent("aws://us-east-1a/ID", &[]).await,
        absent("aws:///ID", &our_signs.each_ref().map(String::as_str)).await,
        absent(
            "aws:///ID",
            &["--hostname-override=ip-10-0-0-1.ec2.internal"],
        )
        .await,
    ];

    // The cap on deletions must not be what saves a Node.
    let operator = hasty(&bed).arg("--max-node-deletions=100");
    let _operator = operator.start().await.unwrap();
    for (_, node) in &dead {
        deleted(&bed, node).await;
    }
    kept(&bed, &elsewhere).await;
    for (what, node) in &foreign {
        let asked = (bed.cloud).count_calls(|call| call.ids.contains(&node.instance_id));
        let written = node_writes(&bed).iter().any(|one| one.name == node.name);
        assert_eq!((asked, written), (0, false), "{what}");
    }
}
