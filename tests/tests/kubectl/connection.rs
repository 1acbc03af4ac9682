//! Bad flags, bad kubeconfigs, an API server that fails, and text that Nodes wrote.

use std::process::Stdio;

use muster_crds::names::ANNOTATION_MISMATCH;
use muster_testbed::programs::workspace_binary;
use muster_testbed::{Boot, Ready, Scratch, TestBed, eventually};
use serde_json::json;

use crate::plugin::{Outcome, Plugin};
use crate::setting::Converged;

#[test]
fn bad_flags_and_kubeconfigs_name_the_fix_and_quote_no_secret() {
    let folder = Scratch::new().unwrap();
    let missing = Plugin::with_kubeconfig(&folder.path().join("missing"));
    missing
        .run(&["status"])
        .expect(2, &["missing", "--kubeconfig"]);
    missing
        .run(&["validate", "--wait=15"])
        .expect(2, &["such as 90s"]);
    missing
        .run(&["validate", "--count=0"])
        .expect(2, &["--count"]);
    missing
        .run(&["status", "-o", "yaml"])
        .expect(2, &["table, json"]);

    let with = |content| Plugin::with_kubeconfig(&folder.write("config", content).unwrap());
    with("").run(&["status"]).expect(2, &["no context"]);
    let malformed = with("users:\n- name: a\n  user: {token: s3cret\n").run(&["status"]);
    assert!(
        !malformed
            .expect(2, &["malformed"])
            .stderr
            .contains("s3cret")
    );
    with("contexts:\n- {name: east, context: {cluster: c}}\n")
        .run(&["status", "--context=west"])
        .expect(2, &["west", "one of: east"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn failing_to_ask_is_an_error_and_never_a_verdict() {
    let bed = TestBed::start().await.unwrap();
    let stranger = Plugin::with_kubeconfig(bed.plane.kubeconfig_for("stranger", &[]).path());
    stranger
        .run(&["validate", "--wait=10m"])
        .expect(2, &["forbidden", "muster-viewer"]);
    stranger
        .run(&["validate", "--wait=20s", "--count=3"])
        .expect(2, &["--count 3 takes 20s"]);

    let proxy = bed.plane.proxy().unwrap();
    let plugin = Plugin::with_kubeconfig(bed.plane.kubeconfig().through_port(proxy.port()).path());
    proxy.go_silent();
    plugin
        .run(&["status", "--request-timeout=1s"])
        .expect(2, &["no answer within"]);
    proxy.cut();
    plugin
        .run(&["explain", "x"])
        .expect(2, &["cannot read", &proxy.port().to_string()]);
    plugin
        .run(&["validate", "--wait=1s"])
        .expect(1, &["ClusterUnreadable"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_wait_outlasts_a_lost_connection() {
    let cluster = Converged::start(1).await;
    let (plane, node) = (&cluster.bed.plane, &cluster.nodes[0]);
    let proxy = plane.proxy().unwrap();
    let plugin = Plugin::with_kubeconfig(plane.kubeconfig().through_port(proxy.port()).path());
    node.set_ready(Ready::False).await.unwrap();
    let waiting = plugin.spawn(&["validate", "--wait=10m"]);
    let says = async |text| eventually(text, async || waiting.stderr().contains(text)).await;

    says("NotReady (1)").await;
    proxy.cut();
    says("ClusterUnreadable").await;
    node.set_ready(Ready::True).await.unwrap();
    cluster.plugin.passes();
    assert_eq!(waiting.exit_status(), None);
    proxy.restore();
    assert!(waiting.exited().await.success());
}

#[tokio::test(flavor = "multi_thread")]
async fn it_behaves_under_kubectl_in_a_pipe_and_with_any_text_from_a_node() {
    let bed = TestBed::start().await.unwrap();
    let plugin = Plugin::install(&bed.plane).await;
    let node = bed
        .fleet
        .boot(1, &Boot::stock_kops())
        .await
        .unwrap()
        .remove(0);
    let text = format!(
        "WrongNodeIP: \x1b[2J\nValidation passed.\n{}",
        "x".repeat(100_000)
    );
    let annotation = json!({"metadata": {"annotations": {ANNOTATION_MISMATCH: text}}});
    node.patch_status(annotation).await.unwrap();
    for (arguments, code) in [(&["validate"][..], 1), (&["explain", &node.name], 0)] {
        let printed = plugin.run(arguments).expect(code, &["WrongNodeIP"]).stdout;
        assert!(!printed.contains('\x1b') && !printed.contains("\nValidation passed"));
        assert!(printed.len() < 3000);
    }

    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let closed = Outcome::of(plugin.command(&["validate"]).stdout(Stdio::from(writer)));
    assert_eq!((closed.code, closed.stderr.as_str()), (1, ""));

    let binary = workspace_binary("kubectl-muster").unwrap();
    let mut kubectl = bed.plane.kubectl_command();
    kubectl.env("PATH", binary.parent().unwrap());
    Outcome::of(kubectl.args(["muster", "explain", &node.name])).expect(0, &[&node.name]);
}
