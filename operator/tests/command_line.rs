//! Bad flags and files stop the operator at once, before it connects to anything.

use std::process::{Command, Output};

fn operator(arguments: &[&str]) -> Output {
    Command::new(env!("CARGO_BIN_EXE_muster-operator"))
        .args(arguments)
        .env_clear()
        .env("AWS_ENDPOINT_URL", "http://127.0.0.1:9")
        .env("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:9")
        .env("AWS_REGION", "us-east-1")
        .env("AWS_ACCESS_KEY_ID", "dummy")
        .env("AWS_SECRET_ACCESS_KEY", "dummy")
        .output()
        .unwrap()
}

fn refusal(arguments: &[&str]) -> String {
    let output = operator(arguments);
    assert!(
        matches!(output.status.code(), Some(1 | 2)),
        "{arguments:?}: {}",
        output.status
    );
    String::from_utf8(output.stderr).unwrap()
}

#[test]
fn each_bad_flag_is_named_with_its_fix() {
    for (argument, fix) in [
        ("--cloud-provider=gce", "possible values: aws"),
        ("--concurrent-node-syncs=0", "1..=10000"),
        (
            "--concurent-node-syncs=5",
            "a similar argument exists: '--concurrent-node-syncs'",
        ),
        ("--min-sync-period=5", "with its unit"),
        (
            "--min-sync-period=10m",
            "above --node-status-update-frequency",
        ),
        ("--leader-elect=maybe", "true or false"),
        (
            "--leader-elect-renew-deadline=20s",
            "below --leader-elect-lease-duration",
        ),
        ("--controllers=service", "cloud-node-controller"),
        ("--cloud-qps=NaN", "write a number"),
        ("--region=us-east-1a", "its region is us-east-1"),
        ("--node-selector=a==b=c", "key=value"),
        ("--metrics-bind-address=10290", ":PORT"),
        (
            "--cloud-config=/nowhere",
            "--cloud-config=/nowhere: cannot read the file",
        ),
        ("--kubeconfig=/nowhere", "--kubeconfig=/nowhere"),
        ("--v=2", "pass --kubeconfig"),
    ] {
        let error = refusal(&[argument]);
        assert!(error.contains(fix), "{argument}: {error}");
    }
}

#[test]
fn a_broken_kubeconfig_is_not_quoted_in_the_log() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        file.path(),
        "users:\n- name: a\n  user: {token: s3cret, [\n",
    )
    .unwrap();
    let error = refusal(&[
        "--log-format=json",
        &format!("--kubeconfig={}", file.path().display()),
    ]);
    let line: serde_json::Value = serde_json::from_str(&error).unwrap();
    assert!(
        line["message"]
            .as_str()
            .unwrap()
            .contains("no valid kubeconfig")
    );
    assert!(!error.contains("s3cret"));
}

#[test]
fn the_manual_lists_every_flag() {
    let help = String::from_utf8(operator(&["--help"]).stdout).unwrap();
    let manual = include_str!("../../docs/flags.md");
    let words = help.split(|c: char| !c.is_ascii_alphanumeric() && c != '-');
    let flags: Vec<&str> = words.filter(|word| word.starts_with("--")).collect();
    assert!(flags.len() > 30);
    for flag in flags {
        assert!(
            manual.contains(&format!("`{flag}`")),
            "docs/flags.md lacks {flag}"
        );
    }
}

#[test]
fn the_policy_is_printed_without_a_cluster_and_takes_only_its_own_flags() {
    let arguments = ["admission-policy", "--region=EU-west-1", "--api-version=v1"];
    let policy = String::from_utf8(operator(&arguments).stdout).unwrap();
    assert_eq!(
        policy.matches("admissionregistration.k8s.io/v1\n").count(),
        2
    );
    assert!(policy.contains("'eu-west-1'") && !policy.contains("${"));
    for (line, fix) in [
        ("admission-policy", "--region"),
        (
            "admission-policy --region=us-east-1'",
            "its region is us-east-1",
        ),
        (
            "admission-policy --region=us-east-1 --api-version=v2",
            "v1beta1",
        ),
        (
            "admission-policy --region=us-east-1 --node-selector=a=\"",
            "key=value",
        ),
        ("admission-policy --region=us-east-1 --dry-run", "--dry-run"),
        (
            "--node-selector=a admission-policy --region=us-east-1",
            "admission-policy",
        ),
    ] {
        let error = refusal(&line.split(' ').collect::<Vec<_>>());
        assert!(error.contains(fix), "{line}: {error}");
    }
}
