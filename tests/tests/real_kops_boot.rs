//! The boots of `kops_boot`, through the real kops-controller that MUSTER_KOPS_CONTROLLER names.

#[path = "kops_boot/direct.rs"]
mod direct;
#[path = "kops_boot/gateway.rs"]
mod gateway;
#[path = "kops_boot/support.rs"]
mod support;

use std::process::Command;

use anyhow::Result;
use muster_testbed::cloud::Instance;
use muster_testbed::kops::{KOPS_KEY, Kops, KopsOptions};
use muster_testbed::{Boot, Process, Scratch, TestBed, eventually, programs};

fn kops_controller() -> Option<std::path::PathBuf> {
    let path = std::env::var_os("MUSTER_KOPS_CONTROLLER");
    let path = path.expect("set MUSTER_KOPS_CONTROLLER to the path of a built kops-controller");
    // Cargo runs a test in tests/, which is not where the path was typed.
    Some(programs::workspace_root().join(path))
}

fn prefix_of(instance: &Instance) -> String {
    let [.., last] = instance.ipv4().unwrap().octets();
    format!("2001:db8:0:1:{last:x}::/80")
}

fn assign_prefix(instance: &mut Instance) {
    instance.interfaces[0].ipv6_prefixes = vec![prefix_of(instance)];
}

#[tokio::test]
async fn each_node_gets_its_own_ipv6_prefix_even_one_that_is_assigned_late() -> Result<()> {
    const ANSWERED: &str =
        r#"muster_gateway_requests_total{action="DescribeNetworkInterfaces",outcome="answered"}"#;
    let bed = TestBed::start().await?;
    let (operator, gateway) = gateway::operator_with_gateway(&bed).await?;
    let options = KopsOptions {
        cloud_ipam: true,
        ..support::options(Some(gateway.endpoint()))
    };
    let kops = Kops::start(&bed, options).await?;
    let watch = bed.plane.watch_nodes().await?;

    let late = kops.scale_up(1, Boot::stock_kops(), |_| {});
    support::all_usable(&kops, &late, &watch, 1).await?;
    eventually("kops has been told of no prefix", async || {
        operator.metric(ANSWERED).await >= Some(1.0)
    })
    .await;
    bed.cloud.update(&watch.all()[0].name, assign_prefix);
    let others = kops.scale_up(10, Boot::stock_kops(), assign_prefix);
    support::all_usable(&kops, &others, &watch, 11).await?;

    for node in watch.all() {
        let pod_cidr = async || bed.plane.nodes().get(&node.name).await.ok()?.spec?.pod_cidr;
        eventually("it has a pod CIDR", async || pod_cidr().await.is_some()).await;
        let own = prefix_of(&bed.cloud.instance(&node.name));
        assert_eq!(pod_cidr().await, Some(own));
    }
    assert_eq!(bed.cloud.count_calls(|call| call.caller == KOPS_KEY), 0);
    Ok(())
}

/// Nothing here judges a time.
#[tokio::test]
async fn the_benchmark_boots_the_floor_and_the_gateway_through_it() -> Result<()> {
    programs::control_plane().await?;
    let built = programs::workspace_binary("muster-operator")?;
    let out = Scratch::new()?;
    let mut command = Command::new(env!("CARGO_BIN_EXE_muster-bench"));
    command
        .env("MUSTER_BIN_DIR", built.with_file_name(""))
        .args(["kops", "--nodes=20", "--clouds=scarce", "--kops-controller"])
        .args(kops_controller());
    let bench = Process::spawn(command.arg("--out").arg(out.path()))?;
    bench.exited().await;

    let report = bench.stdout();
    for row in [
        "20 their own, 0 another's | pass",
        "| 20 | no-reports | unlimited | floor | 20 (0) | 0 |",
        "at most 1.5x the floor",
    ] {
        assert!(report.contains(row), "{row:?} in\n{report}");
    }
    Ok(())
}
