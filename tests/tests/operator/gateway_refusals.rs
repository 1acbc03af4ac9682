//! The gateway is no proxy: it serves two lookups, on loopback, and only when it is asked to.

use muster_testbed::cloud::{Action, Fault};
use muster_testbed::{Cloud, OperatorCommand};

use crate::gateway_client::*;

const LARGEST_BODY: usize = 16 * 1024;

#[tokio::test]
async fn any_other_request_gets_ec2s_kind_of_error_and_causes_no_call() {
    let cloud = Cloud::start().unwrap();
    let (id, other) = (cloud.launch().id, cloud.launch().id);
    // So a refusal that waited for EC2 would never come.
    cloud.set_fault_everywhere(Some(Fault::Hang));
    let gateway = Gateway::without_cluster(&cloud).await;
    let (instance, interfaces) = (instance_query(&id), interface_query(&id));

    let actions = [
        "TerminateInstances",
        "DescribeAvailabilityZones",
        "describeinstances",
        "%3C/Message%3E%26%FF",
    ];
    for action in actions {
        let form = instance.replace("DescribeInstances", action);
        let reply = gateway.ask(&form).await;
        assert_eq!(reply.error(), (400, "InvalidAction"), "{form}");
    }
    gateway.has_counted("other", "invalid", actions.len()).await;

    let (wildcard, padded) = (format!("{}*", &id[..10]), format!("{id}%20"));
    let malformed = [
        "vol-0123456789abcdef0",
        "i-",
        "i-%3Ca%3E",
        &wildcard,
        &padded,
    ];
    for id in malformed {
        let reply = gateway.ask(&instance_query(id)).await;
        assert_eq!(reply.error(), (400, "InvalidInstanceID.Malformed"), "{id}");
    }
    (gateway.has_counted("DescribeInstances", "invalid", malformed.len())).await;

    let by_filter = format!("Filter.1.Name=instance-id&Filter.1.Value.1={id}");
    for form in [
        String::new(),
        format!("InstanceId.1={id}"),
        "\u{0}%%&&==".into(),
        // To EC2, these mean everything in the account.
        "Action=DescribeInstances&Version=2016-11-15".into(),
        "Action=DescribeNetworkInterfaces&Version=2016-11-15".into(),
        interface_query("i-*"),
        format!("Action=DescribeInstances&Version=2016-11-15&{by_filter}"),
        format!("{instance}&InstanceId.2={other}"),
        format!("{instance}&InstanceId.1={other}"),
        format!("{instance}&Filter.1.Name=instance-state-name&Filter.1.Value.1=stopped"),
        format!("{instance}&DryRun=true"),
        format!("{instance}&Action=TerminateInstances"),
        format!("{interfaces}&Filter.1.Value.2={other}"),
        format!("{interfaces}&Filter.2.Name=status&Filter.2.Value.1=available"),
        interfaces.replace("attachment.instance-id", "vpc-id"),
    ] {
        let reply = gateway.ask(&form).await;
        let (status, code) = reply.error();
        let is_ec2s = code.starts_with("Invalid") || code.starts_with("Missing");
        assert!(status == 400 && is_ec2s, "{form}: {reply:?}");
    }

    let oversized = instance.clone() + &"&".repeat(LARGEST_BODY + 1 - instance.len());
    assert_eq!(gateway.ask(&oversized).await.error().0, 413);
    // Neither of these bodies ever ends.
    let announced = "POST / HTTP/1.0\r\nContent-Length: 1000000000\r\n\r\n".to_owned();
    let chunked = format!(
        "POST / HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\
         Transfer-Encoding: chunked\r\n\r\n{:x}\r\n{oversized}\r\n",
        oversized.len()
    );
    for request in [announced + &oversized, chunked] {
        let reply = gateway.send_bytes(request.as_bytes()).await.reply().await;
        assert_eq!(reply.error().0, 413);
    }
    for request in ["GET / HTTP/1.0\r\n\r\n", "no HTTP at all\r\n\r\n"] {
        let reply = gateway.send_bytes(request.as_bytes()).await.reply().await;
        assert!((400..500).contains(&reply.status), "{request}: {reply:?}");
    }

    // The operator asks for the zones by itself.
    let calls = cloud.count_calls(|call| call.action != Action::DescribeAvailabilityZones);
    assert_eq!(calls, 0);
    gateway.holds(0).await;
    cloud.set_fault_everywhere(None);
    let largest = gateway.ask(&oversized[..LARGEST_BODY]).await;
    assert_eq!(largest.instance(), cloud.record(&id));
}

#[tokio::test]
async fn it_is_off_by_default_and_listens_on_loopback_only() {
    let cloud = Cloud::start().unwrap();
    let command = OperatorCommand::without_cluster(&cloud);
    let off = command.start().await.unwrap();
    assert_eq!(off.get("/gatewayz").await.unwrap().0, 404);
    assert!(!off.stderr().contains(SERVING));

    for address in ["0.0.0.0:0", "[::]:0", ":0"] {
        let flag = format!("--ec2-gateway-address={address}");
        let operator = command.clone().arg(flag).spawn().unwrap();
        assert!(!operator.exited().await.success(), "{address}");
        let log = operator.stderr();
        assert!(log.contains("--ec2-gateway-address") && !log.contains(SERVING));
    }
}
