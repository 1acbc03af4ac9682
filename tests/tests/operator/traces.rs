use std::sync::Arc;

use axum::body::Bytes;
use axum::http::Uri;
use muster_testbed::{Boot, Signal, Task, TestBed, eventually};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceRequest;
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use prost::Message;

use crate::support::*;

/// Takes OTLP over HTTP and over gRPC on one loopback port.
fn collector() -> (String, Arc<Mutex<Vec<Span>>>, Task) {
    let spans = Arc::<Mutex<Vec<Span>>>::default();
    let received = spans.clone();
    let receive = async move |uri: Uri, body: Bytes| {
        // A gRPC message has a five-byte header.
        let message = if uri.path() == "/v1/traces" {
            &body[..]
        } else {
            &body[5..]
        };
        let request = ExportTraceServiceRequest::decode(message).unwrap();
        let scopes = request
            .resource_spans
            .into_iter()
            .flat_map(|resource| resource.scope_spans);
        received.lock().extend(scopes.flat_map(|scope| scope.spans));
        [("grpc-status", "0")]
    };
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let endpoint = format!("http://{}", listener.local_addr().unwrap());
    let task = Task::spawn(async move {
        let listener = tokio::net::TcpListener::from_std(listener).unwrap();
        axum::serve(listener, axum::Router::new().fallback(receive))
            .await
            .unwrap();
    });
    (endpoint, spans, task)
}

#[tokio::test]
async fn a_collector_receives_each_step_of_an_initialisation_by_either_protocol() {
    let bed = TestBed::start().await.unwrap();
    for protocol in ["http/protobuf", "grpc"] {
        let (endpoint, spans, _collector) = collector();
        let operator = alone(&bed)
            .env("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint)
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .env("OTEL_BSP_SCHEDULE_DELAY", "100");
        let node = bed
            .fleet
            .boot(1, &Boot::stock_kops())
            .await
            .unwrap()
            .remove(0);
        let _operator = operator.start().await.unwrap();
        let root = || {
            spans
                .lock()
                .iter()
                .find(|span| span.name == "initialize node")
                .cloned()
        };
        eventually("the trace arrives", async || root().is_some()).await;

        let root = root().unwrap();
        assert!(format!("{:?}", root.attributes).contains(&node.name));
        let mut steps = spans.lock().clone();
        steps.retain(|span| span.parent_span_id == root.span_id && span.trace_id == root.trace_id);
        let count = |name: &str| steps.iter().filter(|span| span.name == name).count();
        assert_eq!(
            [count("wait for limiter"), count("batch"), count("write")],
            [1, 1, 2]
        );
        assert!(count("queued") >= 2);
        for step in steps {
            let times = [
                root.start_time_unix_nano,
                step.start_time_unix_nano,
                step.end_time_unix_nano,
                root.end_time_unix_nano,
            ];
            assert!(times.is_sorted(), "{}: {times:?}", step.name);
        }
    }
}

#[tokio::test]
async fn a_collector_that_never_answers_holds_up_no_node_and_no_exit() {
    let bed = TestBed::start().await.unwrap();
    let deaf = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    bed.fleet.boot(200, &Boot::with_report()).await.unwrap();
    // Waiting for even one export would outlast the test's patience.
    let operator = alone(&bed)
        .env(
            "OTEL_EXPORTER_OTLP_ENDPOINT",
            format!("http://{}", deaf.local_addr().unwrap()),
        )
        .env("OTEL_EXPORTER_OTLP_TIMEOUT", "3600000")
        .env("OTEL_TRACES_SAMPLER", "always_on")
        .env("OTEL_BSP_MAX_QUEUE_SIZE", "16");
    let operator = operator.start().await.unwrap();
    verified(&operator, 200).await;
    operator.signal(Signal::TERM);
    assert!(operator.exited().await.success());
}
