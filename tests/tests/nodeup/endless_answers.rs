//! Each answer from IMDS and Auto Scaling has its limits.

use crate::folder_node::*;
use crate::servers::{Answer, Server};

fn node() -> FolderNode {
    let node = FolderNode::new(&[&token_join(), &HOOK.replace('}', ", retrySeconds: 1}")]);
    node.enter_service();
    node
}

/// What a run says when the endpoint in `variable` gives `answer`, and whether it succeeds.
fn run_against(node: &FolderNode, variable: &str, answer: Answer) -> (String, bool) {
    let server = Server::start(answer, None);
    let mut command = node.command(&["run", "--imds-timeout=0s"]);
    command.env(variable, format!("http://127.0.0.1:{}", server.port));
    let output = command.output().unwrap();
    let requests = server.take_requests();
    assert!(
        !requests.is_empty() && requests.iter().all(|head| head.contains("HTTP/1.1")),
        "{requests:?}"
    );
    (
        String::from_utf8(output.stderr).unwrap(),
        output.status.success(),
    )
}

#[test]
fn an_answer_from_auto_scaling_is_given_up_and_completes_nothing() {
    for (answer, cause) in [
        (Answer::Flood { status: 200 }, "limit of 64 KiB"),
        (Answer::Flood { status: 400 }, "limit of 64 KiB"),
        (Answer::EndlessHeaders, "too large"),
        (Answer::Stall, "timed out"),
        (Answer::WebPage, "not Auto Scaling's"),
    ] {
        let node = node();
        let (log, succeeded) = run_against(&node, "AWS_ENDPOINT_URL", answer);
        assert!(succeeded && node.kubelet_was_started(), "{log}");
        assert!(log.contains("gave up") && log.contains(cause), "{log}");
        node.run();
        assert_eq!(node.completions(), ["Pending:Wait"], "{answer:?}");
    }
}

#[test]
fn an_answer_from_imds_is_given_up() {
    for (answer, cause) in [
        (Answer::Flood { status: 200 }, "limit of 64 KiB"),
        (Answer::EndlessHeaders, "the connection broke"),
        (Answer::Stall, "no reply"),
    ] {
        let (log, succeeded) = run_against(&node(), "AWS_EC2_METADATA_SERVICE_ENDPOINT", answer);
        assert!(!succeeded && log.contains(cause), "{log}");
    }
}

#[test]
fn the_roles_credentials_have_the_same_limit() {
    for item in ["iam/security-credentials", "iam/security-credentials/nodes"] {
        let node = node();
        node.update(|instance| {
            let huge = Some("x".repeat(1 << 20));
            instance
                .imds
                .overrides
                .insert(format!("meta-data/{item}"), huge);
        });
        let log = node.run();
        assert!(log.contains("limit of 64 KiB"), "{log}");
        assert!(node.cloud.calls().is_empty() && node.kubelet_was_started());
    }
}
