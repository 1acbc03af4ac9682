//! Failures that people have reported with other boot agents. Each test names its report.

use muster_testbed::cloud::{Action, Fault, Interface, Outcome, Preset};
use muster_testbed::eventually;

use crate::folder_node::*;
use crate::warm_pool::warmed;

/// kubernetes/kubernetes#79446 and kubernetes/kops#1556.
#[test]
fn dhcp_domains_reach_neither_the_name_nor_the_provider_id() {
    let node = FolderNode::new(&[&token_join(), "node: {name: private-dns-name}"]);
    for hostname in [
        "ip-10-0-0-1.a.example b.example",
        "ip-10-0-0-1.ec2.internal",
    ] {
        node.update(|instance| {
            instance.zone = "eu-west-1a".into();
            instance.interfaces = vec![Interface::new(0, 0, &["10.0.0.1"])];
            let path = "meta-data/local-hostname".into();
            instance.imds.overrides.insert(path, Some(hostname.into()));
        });
        node.run();
        let flags = node.flags();
        assert!(
            flags.contains(&"--hostname-override=ip-10-0-0-1.eu-west-1.compute.internal".into())
        );
        assert!(flags.contains(&format!("--provider-id=aws:///eu-west-1a/{}", node.id)));
    }
}

/// kubernetes/cloud-provider-aws#911 and #638.
#[test]
fn the_node_ips_are_the_primary_interfaces() {
    let node = FolderNode::new(&[&token_join(), "node: {ipFamilies: [ipv6, ipv4]}"]);
    node.update(|instance| {
        instance.interfaces = vec![
            Interface::new(0, 1, &["10.0.1.9", "2001:db8::b"]),
            Interface::new(0, 0, &["10.0.0.5", "10.0.0.6", "2001:db8::a"]),
        ];
        instance
            .imds
            .overrides
            .insert("meta-data/ipv6".into(), None);
    });
    node.run();
    assert!(
        node.flags()
            .contains(&"--node-ip=2001:db8::a,10.0.0.5".into())
    );
}

/// bottlerocket-os/bottlerocket#1788 and kubernetes/kops#17792.
#[tokio::test]
async fn a_warming_instance_stays_out_of_the_cluster_across_a_reboot() {
    let (node, run) = warmed("Stopped", &[&token_join(), HOOK]).await;
    drop(run);
    node.reboot();
    assert!(
        node.read(DROP_IN)
            .contains(&format!("\nConditionPathExists=/{GATE}\n"))
    );
    let _run = node.spawn(&["run"]);
    node.after_two_polls().await;
    assert!(!node.has(GATE) && !node.kubelet_was_started());
}

/// kubernetes/kops#16582.
#[tokio::test]
async fn a_hook_added_after_the_launch_is_completed_on_the_way_out() {
    let node = FolderNode::new(&[&token_join(), &HOOK.replace('}', ", retrySeconds: 1}")]);
    node.update(|instance| instance.join_group("workers", "Warmed:Running"));
    let run = node.spawn(&["run"]);
    eventually("it gives up", async || run.stderr().contains("no action")).await;
    assert_eq!(
        node.cloud.calls()[0].outcome,
        Outcome::Failed("ValidationError")
    );
    node.enter_service();
    assert!(run.exited().await.success());
    assert_eq!(node.completions(), ["Pending:Wait"]);
}

/// kubernetes/kops#12844.
#[tokio::test]
async fn many_boots_call_nothing_while_ec2_refuses_everything() {
    let naming = "node: {name: private-dns-name}";
    let spec = [&token_join(), naming, "kubelet: {maxPods: eni}"];
    let nodes: Vec<_> = (0..10).map(|_| FolderNode::new(&spec)).collect();
    for node in &nodes {
        node.cloud.set_preset(Preset::Blackout);
    }
    let runs: Vec<_> = nodes.iter().map(|node| node.spawn(&["run"])).collect();
    for (node, run) in nodes.iter().zip(runs) {
        assert!(run.exited().await.success());
        assert!(node.kubelet_was_started() && node.cloud.calls().is_empty());
    }
}

/// awslabs/amazon-eks-ami#2423.
#[tokio::test]
async fn an_endpoint_that_never_replies_holds_up_neither_the_join_nor_the_next_try() {
    let node = FolderNode::new(&[&token_join(), HOOK]);
    node.cloud.set_fault_everywhere(Some(Fault::Hang));
    node.enter_pool("Running");
    let run = node.spawn(&["run"]);
    eventually("a call hangs", async || node.cloud.calls().len() == 1).await;
    node.enter_service();
    eventually("it joins", async || node.kubelet_was_started()).await;
    eventually("another hangs", async || node.cloud.calls().len() >= 2).await;
    node.cloud.set_fault(Action::CompleteLifecycleAction, None);
    assert!(run.exited().await.success());
    assert_eq!(node.completions(), ["Pending:Wait"]);
}

/// awslabs/amazon-eks-ami#1970.
#[tokio::test]
async fn role_credentials_that_come_late_are_waited_for() {
    let node = FolderNode::new(&[&token_join(), HOOK]);
    let role = "meta-data/iam/security-credentials";
    node.update(|instance| drop(instance.imds.overrides.insert(role.into(), None)));
    node.enter_service();
    let run = node.spawn(&["run"]);
    eventually("it retries", async || run.stderr().contains("retrying")).await;
    node.update(|instance| instance.imds.overrides.clear());
    assert!(run.exited().await.success());
    assert_eq!(node.completions(), ["Pending:Wait"]);
}
