//! The hook reaches AWS wherever the AWS CLI does, and by the same route.

use std::process::Command;

use muster_testbed::programs::find;

use crate::folder_node::*;
use crate::servers::{Answer, Server, private_ca};

/// Each case's variables, the lines of its config file, and the servers that see its request.
/// `aws` has TLS from a private CA; `plain`, `proxy` and `other` have none.
const CASES: &[(&str, &str, &str)] = &[
    ("AWS_ENDPOINT_URL={aws}", "", ""),
    ("AWS_ENDPOINT_URL={aws} AWS_CA_BUNDLE=ca.pem", "", "aws"),
    ("AWS_ENDPOINT_URL={aws} AWS_CA_BUNDLE=many.pem", "", "aws"),
    ("AWS_ENDPOINT_URL={aws} AWS_CA_BUNDLE=missing.pem", "", ""),
    (
        "AWS_ENDPOINT_URL={plain} AWS_CA_BUNDLE=missing.pem",
        "",
        "plain",
    ),
    (
        "AWS_ENDPOINT_URL={aws} REQUESTS_CA_BUNDLE=ca.pem",
        "",
        "aws",
    ),
    ("REQUESTS_CA_BUNDLE=stranger.pem", TRUSTING, "aws"),
    ("AWS_CA_BUNDLE=stranger.pem", TRUSTING, ""),
    (
        "AWS_PROFILE=p",
        "[profile p]\nendpoint_url={aws}\nca_bundle=ca.pem",
        "aws",
    ),
    (
        "AWS_DEFAULT_PROFILE=p",
        "[profile p]\nendpoint_url={aws}\nca_bundle=ca.pem",
        "aws",
    ),
    (
        "AWS_ENDPOINT_URL={other} AWS_ENDPOINT_URL_AUTO_SCALING={plain}",
        "",
        "plain",
    ),
    ("AWS_ENDPOINT_URL={plain}", TRUSTING, "plain"),
    (
        "",
        "endpoint_url={other}\nservices=s\n[services s]\nauto_scaling=\n  endpoint_url={plain}",
        "plain",
    ),
    ("HTTPS_PROXY={proxy}", TRUSTING, "proxy aws"),
    ("HTTPS_PROXY=localhost:{proxy-port}", TRUSTING, "proxy aws"),
    (
        "HTTPS_PROXY=http://me:p%40ss@localhost:{proxy-port}",
        TRUSTING,
        "login proxy aws",
    ),
    (
        "HTTPS_PROXY={other} https_proxy={proxy}",
        TRUSTING,
        "proxy aws",
    ),
    ("HTTPS_PROXY={proxy} https_proxy=", TRUSTING, "aws"),
    ("HTTP_PROXY={proxy}", TRUSTING, "aws"),
    ("ALL_PROXY={proxy}", TRUSTING, "aws"),
    ("HTTP_PROXY={proxy} AWS_ENDPOINT_URL={plain}", "", "proxy"),
    (
        "HTTPS_PROXY={proxy} NO_PROXY=10.0.0.0/8,127.0.0.1,",
        TRUSTING,
        "proxy aws",
    ),
    (
        "HTTPS_PROXY={proxy} NO_PROXY=10.0.0.0/8,.LOCALHOST,",
        TRUSTING,
        "aws",
    ),
    (
        "HTTPS_PROXY={proxy} NO_PROXY=localhost:{aws-port}",
        TRUSTING,
        "aws",
    ),
    (
        "HTTPS_PROXY={proxy} NO_PROXY=localhost no_proxy=elsewhere",
        TRUSTING,
        "proxy aws",
    ),
    ("HTTPS_PROXY={proxy} no_proxy=*", TRUSTING, "aws"),
];
const TRUSTING: &str = "endpoint_url = {aws}\nca_bundle = ca.pem";

struct Network {
    node: FolderNode,
    servers: [(&'static str, Server); 4],
}

impl Network {
    fn start() -> Self {
        let node = FolderNode::new(&[&token_join(), &HOOK.replace('}', ", retrySeconds: 1}")]);
        node.enter_service();
        let (ca, tls) = private_ca();
        let stranger = certificate("stranger", 2100);
        let many = format!("# Caf\u{e9}\n{}{ca}", stranger.repeat(600)).replace('\n', "\r\n");
        for (name, content) in [("ca", &ca), ("stranger", &stranger), ("many", &many)] {
            node.write(&format!("../{name}.pem"), content);
        }
        let servers = ["proxy", "other", "plain", "aws"].map(|name| {
            (
                name,
                Server::start(Answer::Proper, (name == "aws").then(|| tls.clone())),
            )
        });
        Self { node, servers }
    }

    /// The servers that `command` reaches, and what it says.
    fn route(&self, mut command: Command, variables: &str, config: &str) -> (String, String) {
        let fill = |text: &str| {
            (self.servers.iter()).fold(text.to_owned(), |text, (name, Server { port, .. })| {
                let scheme = if *name == "aws" { "https" } else { "http" };
                text.replace(
                    &format!("{{{name}}}"),
                    &format!("{scheme}://localhost:{port}"),
                )
                .replace(&format!("{{{name}-port}}"), &port.to_string())
            })
        };
        self.node
            .write("../.aws/config", &fill(&format!("[default]\n{config}\n")));
        let _ = std::fs::remove_file(self.node.path("run/muster/hook-completed"));
        command
            .env_remove("AWS_ENDPOINT_URL")
            .env("HOME", self.node.path("../"));
        let variables = fill(variables);
        command.envs(variables.split(' ').filter_map(|pair| pair.split_once('=')));
        let output = command.current_dir(self.node.path("../")).output().unwrap();
        let mut route = Vec::new();
        for (name, server) in &self.servers {
            let requests = server.take_requests();
            // `me:p@ss`, in base64.
            route.extend(
                requests
                    .concat()
                    .contains("Basic bWU6cEBzcw==")
                    .then_some("login"),
            );
            route.extend((!requests.is_empty()).then_some(*name));
        }
        (
            route.join(" "),
            String::from_utf8_lossy(&output.stderr).into(),
        )
    }
}

/// The role's credentials come from IMDS here, so no case may send that through a proxy either.
#[test]
fn the_hook_takes_the_aws_clis_route() {
    let network = Network::start();
    for (variables, config, expected) in CASES {
        let (route, log) = network.route(network.node.command(&["run"]), variables, config);
        assert_eq!(route, *expected, "{variables} {config}: {log}");
        assert_eq!(
            log.contains("completed the hook"),
            !route.is_empty(),
            "{log}"
        );
    }
}

/// botocore is the part of the CLI that connects. `MUSTER_AWS_CLI` names a whole CLI to run instead.
#[test]
#[ignore = "needs moto's botocore; .ci/run runs it"]
fn those_routes_are_the_aws_clis() {
    const CALL: &str = "import botocore.session as s; s.get_session().create_client('autoscaling')\
        .complete_lifecycle_action(AutoScalingGroupName='g', LifecycleHookName='h', \
        LifecycleActionResult='CONTINUE')";
    const CLI_CALL: &str = "autoscaling complete-lifecycle-action --auto-scaling-group-name=g \
        --lifecycle-hook-name=h --lifecycle-action-result=CONTINUE";
    let network = Network::start();
    for (variables, config, expected) in CASES {
        let (program, arguments) = match std::env::var_os("MUSTER_AWS_CLI") {
            Some(cli) => (cli.into(), CLI_CALL.split(' ').collect()),
            None => (
                find("moto_server").unwrap().with_file_name("python"),
                vec!["-c", CALL],
            ),
        };
        let mut command = Command::new(program);
        command.args(arguments).env_clear().envs([
            ("AWS_DEFAULT_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", "dummy"),
            ("AWS_SECRET_ACCESS_KEY", "dummy"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("AWS_MAX_ATTEMPTS", "1"),
        ]);
        let (route, log) = network.route(command, variables, config);
        assert_eq!(route, *expected, "{variables} {config}: {log}");
    }
}

#[test]
fn a_bundle_is_used_as_far_as_it_is_sound_or_else_named() {
    let network = Network::start();
    let ca = network.node.read("../ca.pem");
    let damaged = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";
    for (content, expected) in [
        (format!("\u{feff}{ca}"), "completed the hook"),
        (
            format!("{damaged}{}{ca}", damaged.replace("AAAA", "?")),
            "completed the hook",
        ),
        (
            damaged.into(),
            "the profile's ca_bundle: ca.pem holds no certificate",
        ),
        ("#".repeat(5 << 20), "larger than the limit of 4096 KiB"),
    ] {
        network.node.write("../ca.pem", &content);
        let (_, log) = network.route(network.node.command(&["run"]), "", TRUSTING);
        assert!(log.contains(expected), "{log}");
    }
}
