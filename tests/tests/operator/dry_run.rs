use muster_crds::names::LABEL_INSTANCE_TYPE;
use muster_testbed::cloud::State;
use muster_testbed::{Boot, OPERATOR_USER, Ready, TestBed};

#[tokio::test]
async fn a_dry_run_writes_nothing_and_sums_up_the_fleet_in_a_page() {
    let bed = TestBed::start().await.unwrap();
    bed.plane.apply_crds().unwrap();
    bed.cloud
        .put_group(muster_testbed::cloud::Group::new("workers", 1));
    bed.fleet.boot(120, &Boot::with_report()).await.unwrap();
    bed.fleet.boot(80, &Boot::stock_kops()).await.unwrap();
    let mislabelled =
        Boot::with_report().kubelet_flag(format!("--node-labels={LABEL_INSTANCE_TYPE}=t3.nano"));
    bed.fleet.boot(1, &mislabelled).await.unwrap();
    bed.fleet
        .boot(1, &Boot::stock_kops().kubelet_flag("--node-ip=10.9.9.9"))
        .await
        .unwrap();
    let dead = bed
        .fleet
        .boot(2, &Boot::stock_kops().ready(Ready::Unknown))
        .await
        .unwrap();
    bed.cloud.update(&dead[0].instance_id, |instance| {
        instance.state = State::Terminated
    });
    bed.cloud.remove(&dead[1].instance_id);

    let operator = bed.operator().arg("--dry-run").spawn().unwrap();
    assert!(operator.exited().await.success());
    assert_eq!(bed.plane.writes_by(OPERATOR_USER).len(), 0);
    let summary = operator.stdout();
    println!("{summary}");
    for expected in [
        "Dry run over 204 Nodes",
        "121  initialise from the report",
        " 80  initialise from EC2's answer",
        "201  change the addresses",
        "  1  correct the label node.kubernetes.io/instance-type",
        "  1  WrongNodeIP",
        "  1  UnknownToEC2: deleted if",
        &format!("  1  delete\n           {}", dead[0].name),
    ] {
        assert!(summary.contains(expected), "no {expected:?}");
    }
    assert!(summary.lines().count() < 80);
}
