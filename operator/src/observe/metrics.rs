//! Prometheus metrics. Those that upstream has keep its names and buckets.

use std::sync::atomic::AtomicU64;
use std::time::Duration;

use jiff::Timestamp;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};

use crate::cloud::{ErrorKind, Quota};
use crate::nodes::Census;
use crate::plan::Source;

type Labels<const N: usize> = [(&'static str, &'static str); N];
type FloatGauge = Gauge<f64, AtomicU64>;

pub struct Metrics {
    registry: Registry,
    pub batch_size: Histogram,
    pub node_deletions: Counter,
    pub hooks_completed: Counter,
    pub leader: Gauge,
    taint_removal_delay: Histogram,
    initial_sync_delay: Histogram,
    initialized: Family<Labels<1>, Counter>,
    api_writes: Family<Labels<2>, Counter>,
    aws_duration: Family<Labels<1>, Histogram>,
    /// A counter in all but type: upstream's name lacks the `_total` that OpenMetrics would add.
    aws_errors: Family<Labels<1>, Gauge>,
    aws_throttles: Family<Labels<1>, Counter>,
    aws_statuses: Family<[(&'static str, String); 3], Counter>,
    refresh_passes: Counter,
    refresh_duration: FloatGauge,
    limiter_rate: Family<Labels<1>, FloatGauge>,
    limiter_queue: Family<Labels<1>, Gauge>,
    nodes: Gauge,
    waiting: Gauge,
    verified: Gauge,
    unverified: Gauge,
    mismatched: Gauge,
    held_back: Gauge,
    oldest_wait: FloatGauge,
}

fn register<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
    registry.register(name, help, metric.clone());
    metric
}

fn add<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    register(registry, name, help, M::default())
}

impl Metrics {
    pub fn new(lease_name: &str) -> Self {
        let mut registry = Registry::default();
        let all = &mut registry;
        let delays = || Histogram::new(exponential_buckets(1.0, 4.0, 6));
        let durations: fn() -> Histogram = || {
            Histogram::new([
                0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0,
            ])
        };
        let leaders: Family<[(&str, String); 1], Gauge> = add(
            all,
            "leader_election_master_status",
            "1 on the replica that acts, 0 on a standby",
        );
        Self {
            leader: leaders.get_or_create_owned(&[("name", lease_name.to_owned())]),
            batch_size: register(
                all,
                "muster_batch_size",
                "Instances asked about in one DescribeInstances call",
                Histogram::new([1.0, 5.0, 10.0, 25.0, 50.0, 100.0, 200.0]),
            ),
            taint_removal_delay: register(
                all,
                "node_controller_cloud_provider_taint_removal_delay_seconds",
                "From a Node's creation until its taint was lifted",
                delays(),
            ),
            initial_sync_delay: register(
                all,
                "node_controller_initial_node_sync_delay_seconds",
                "From a Node's creation until it had its addresses and no taint",
                delays(),
            ),
            aws_duration: register(
                all,
                "cloudprovider_aws_api_request_duration_seconds",
                "How long successful AWS calls took",
                Family::new_with_constructor(durations),
            ),
            aws_errors: add(
                all,
                "cloudprovider_aws_api_request_errors",
                "Failed AWS calls since the start",
            ),
            aws_throttles: add(
                all,
                "cloudprovider_aws_api_throttled_requests",
                "Throttled AWS calls",
            ),
            aws_statuses: add(
                all,
                "cloudprovider_aws_api_response_status",
                "AWS responses of 400 and above",
            ),
            initialized: add(
                all,
                "muster_nodes_initialized",
                "Nodes initialised, by what the operator went by",
            ),
            node_deletions: add(all, "muster_node_deletions", "Dead Nodes deleted"),
            hooks_completed: add(all, "muster_hooks_completed", "Lifecycle hooks completed"),
            api_writes: add(
                all,
                "muster_api_writes",
                "Writes to the API server, apart from the Lease",
            ),
            refresh_passes: add(
                all,
                "muster_refresh_passes",
                "Finished passes over all instances",
            ),
            refresh_duration: add(
                all,
                "muster_refresh_duration_seconds",
                "How long the last pass took",
            ),
            limiter_rate: add(
                all,
                "muster_limiter_rate",
                "Calls a second that the limiter allows now",
            ),
            limiter_queue: add(
                all,
                "muster_limiter_queue",
                "Instances that wait for a call",
            ),
            nodes: add(all, "muster_nodes", "Nodes that match --node-selector"),
            waiting: add(
                all,
                "muster_nodes_waiting",
                "Nodes that wait to be initialised",
            ),
            verified: add(
                all,
                "muster_nodes_verified",
                "Initialised Nodes that agree with EC2",
            ),
            unverified: add(
                all,
                "muster_nodes_unverified",
                "Initialised Nodes that EC2 has not confirmed",
            ),
            mismatched: add(
                all,
                "muster_nodes_mismatched",
                "Nodes that contradict EC2 beyond correction",
            ),
            held_back: add(
                all,
                "muster_deletions_held_back",
                "Nodes that look dead and are kept for safety",
            ),
            oldest_wait: add(
                all,
                "muster_oldest_wait_seconds",
                "The age of the oldest waiting Node",
            ),
            registry,
        }
    }

    pub fn node_initialized(&self, source: Source, seconds_since_creation: f64) {
        self.initialized
            .get_or_create(&[("source", source.as_str())])
            .inc();
        // The addresses are there before the taint goes, so upstream's two moments are one.
        self.taint_removal_delay.observe(seconds_since_creation);
        self.initial_sync_delay.observe(seconds_since_creation);
    }

    pub fn api_write(&self, kind: &'static str, outcome: &'static str) {
        self.api_writes
            .get_or_create(&[("kind", kind), ("outcome", outcome)])
            .inc();
    }

    pub fn aws_call(
        &self,
        operation: &'static str,
        request: &'static str,
        took: Duration,
        failure: Option<ErrorKind>,
    ) {
        match failure {
            None => self
                .aws_duration
                .get_or_create(&[("request", request)])
                .observe(took.as_secs_f64()),
            Some(kind) => {
                self.aws_errors.get_or_create(&[("request", request)]).inc();
                if kind == ErrorKind::Throttled {
                    self.aws_throttles
                        .get_or_create(&[("operation_name", operation)])
                        .inc();
                }
            }
        }
    }

    pub fn aws_response(&self, service: &str, operation: &str, status: u16) {
        if status >= 400 {
            let labels = [
                ("service", service.to_owned()),
                ("operation", operation.to_owned()),
                ("status_code", status.to_string()),
            ];
            self.aws_statuses.get_or_create(&labels).inc();
        }
    }

    pub fn refresh_finished(&self, took: Duration) {
        self.refresh_duration.set(took.as_secs_f64());
        self.refresh_passes.inc();
    }

    pub fn set_limiter_rate(&self, quota: Quota, rate: f64) {
        self.limiter_rate
            .get_or_create(&[("bucket", quota.as_str())])
            .set(rate);
    }

    pub fn set_limiter_queue(&self, quota: Quota, instances: usize) {
        self.limiter_queue
            .get_or_create(&[("bucket", quota.as_str())])
            .set(instances as i64);
    }

    pub fn set_census(&self, census: &Census) {
        for (gauge, count) in [
            (&self.nodes, census.nodes),
            (&self.waiting, census.waiting),
            (&self.verified, census.verified),
            (&self.unverified, census.unverified),
            (&self.mismatched, census.mismatched),
            (&self.held_back, census.deletions_held_back),
        ] {
            gauge.set(count as i64);
        }
        let waited = census
            .oldest_waiting
            .map(|since| Timestamp::now().duration_since(since));
        self.oldest_wait
            .set(waited.map_or(0.0, |waited| waited.as_secs_f64().max(0.0)));
    }

    /// In the OpenMetrics text format.
    pub fn encode(&self) -> String {
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry)
            .expect("a String takes any text");
        text
    }
}
