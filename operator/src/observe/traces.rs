//! A trace of each sampled Node's initialisation, exported over OTLP.
//!
//! No task lives as long as an initialisation, so its steps are noted as plain times and turned
//! into spans when the taint is gone. The exporter has a thread and a bounded queue of its own,
//! and drops spans rather than make a worker wait.

use std::time::{Duration, SystemTime};

use anyhow::{Context as _, Result, ensure};
use opentelemetry::trace::{Span, Status, TraceContextExt, Tracer, TracerProvider};
use opentelemetry::{Context, KeyValue};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SdkTracer, SdkTracerProvider};
use tokio::time::Instant;

use crate::model::{Answer, Node};
use crate::rate::TokenBucket;

const SERVICE: &str = "muster-operator";
/// Without `OTEL_TRACES_SAMPLER`: every Node of a quiet cluster, and of a burst no more than fit
/// in the exporter's queue of 2,048 spans.
const SAMPLE_PERIOD: Duration = Duration::from_millis(100);
const SAMPLE_BURST: u32 = 100;
/// A Node that is stuck for hours must not grow.
const MAX_STEPS: usize = 32;
/// A dead collector must not hold up a handover.
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

pub struct Traces(Option<Exporter>);

struct Exporter {
    provider: SdkTracerProvider,
    tracer: SdkTracer,
    default_sampler: Option<TokenBucket>,
}

pub struct Timeline {
    started: Instant,
    steps: Vec<Phase>,
    /// Since when the Node has wanted an answer that it does not have.
    lookup_since: Option<Instant>,
}

struct Phase {
    name: &'static str,
    from: Instant,
    to: Instant,
    write: Option<Outcome>,
}

/// A write's kind, and whether it succeeded.
type Outcome = (&'static str, bool);

impl Traces {
    /// Off unless an OTLP endpoint is set.
    pub fn from_environment() -> Result<Self> {
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let otlp = |suffix: &str| {
            variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{suffix}"))
                .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{suffix}")))
        };
        let turned_off = variable("OTEL_SDK_DISABLED")
            .is_some_and(|value| value.eq_ignore_ascii_case("true"))
            || variable("OTEL_TRACES_EXPORTER").as_deref() == Some("none");
        if turned_off || otlp("ENDPOINT").is_none() {
            return Ok(Self(None));
        }
        ensure!(
            matches!(
                otlp("PROTOCOL").as_deref(),
                None | Some("grpc" | "http/protobuf")
            ),
            "OTEL_EXPORTER_OTLP_PROTOCOL must be grpc or http/protobuf"
        );
        let exporter = opentelemetry_otlp::SpanExporter::builder()
            .build()
            .context("cannot export traces; check the OTEL_EXPORTER_OTLP_* variables")?;
        let mut resource = Resource::builder();
        if variable("OTEL_SERVICE_NAME").is_none() {
            resource = resource.with_service_name(SERVICE);
        }
        let provider = SdkTracerProvider::builder()
            .with_resource(resource.build())
            .with_batch_exporter(exporter)
            .build();
        Ok(Self(Some(Exporter {
            tracer: provider.tracer(SERVICE),
            provider,
            default_sampler: variable("OTEL_TRACES_SAMPLER")
                .is_none()
                .then(|| TokenBucket::new(SAMPLE_PERIOD, SAMPLE_BURST)),
        })))
    }

    pub fn sample(&self, started: Instant) -> Option<Box<Timeline>> {
        let sampler = self.0.as_ref()?.default_sampler.as_ref();
        sampler
            .is_none_or(|sampler| sampler.try_take().is_ok())
            .then(|| {
                Box::new(Timeline {
                    started,
                    steps: Vec::new(),
                    lookup_since: None,
                })
            })
    }

    /// Exports the timeline of a Node that has just lost its taint.
    pub fn finish(&self, timeline: Timeline, node: &Node, source: &'static str) {
        let Some(Exporter { tracer, .. }) = &self.0 else {
            return;
        };
        let (now, wall_clock) = (Instant::now(), SystemTime::now());
        let time = |instant: Instant| wall_clock - now.saturating_duration_since(instant);
        let root = tracer
            .span_builder("initialize node")
            .with_start_time(time(timeline.started))
            .with_attributes([
                KeyValue::new("k8s.node.name", node.name.clone()),
                KeyValue::new("muster.source", source),
            ]);
        let root = Context::new().with_span(root.start_with_context(tracer, &Context::new()));
        for step in timeline.steps {
            let span = tracer
                .span_builder(step.name)
                .with_start_time(time(step.from));
            let mut span = span.start_with_context(tracer, &root);
            if let Some((kind, succeeded)) = step.write {
                span.set_attribute(KeyValue::new("muster.write", kind));
                if !succeeded {
                    span.set_status(Status::error("the write failed"));
                }
            }
            span.end_with_timestamp(time(step.to));
        }
        root.span().end_with_timestamp(wall_clock);
    }

    pub async fn flush(&self) {
        if let Some(Exporter { provider, .. }) = &self.0 {
            let provider = provider.clone();
            let _ =
                tokio::task::spawn_blocking(move || provider.shutdown_with_timeout(FLUSH_DEADLINE))
                    .await;
        }
    }
}

impl Timeline {
    pub fn note_queued(&mut self, from: Instant, to: Instant) {
        self.push("queued", from, to, None);
    }

    /// Called at each plan, with the answer that it had.
    pub fn note_lookup(&mut self, answer: Option<&Answer>, now: Instant) {
        let since = *self.lookup_since.get_or_insert(now);
        if let Some(answer) = answer.filter(|answer| answer.requested_at >= since) {
            self.push("wait for limiter", since, answer.requested_at, None);
            self.push("batch", answer.requested_at, answer.received_at, None);
            self.lookup_since = Some(now);
        }
    }

    pub fn note_write(&mut self, kind: &'static str, from: Instant, succeeded: bool) {
        self.push("write", from, Instant::now(), Some((kind, succeeded)));
    }

    /// The last steps are the ones that ended the wait, so the middle is what gives way.
    fn push(&mut self, name: &'static str, from: Instant, to: Instant, write: Option<Outcome>) {
        if self.steps.len() == MAX_STEPS {
            self.steps.remove(MAX_STEPS / 2);
        }
        self.steps.push(Phase {
            name,
            from,
            to,
            write,
        });
    }
}
