//! The API server's own account of who wrote what.

use std::path::Path;

use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use crate::operator::Metrics;

pub(super) const AUDIT_POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - {level: None, users: [system:apiserver]}
  - {level: Metadata, verbs: [create, update, patch, delete, deletecollection]}
";

/// One attempt to write, from the audit log.
#[derive(Clone, Debug)]
pub struct ApiWrite {
    /// Such as `system:node:NAME` or `system:serviceaccount:NAMESPACE:NAME`.
    pub user: String,
    /// `create`, `update`, `patch` or `delete`.
    pub verb: String,
    /// Such as `nodes`, `nodes/status`, `events` or `leases`.
    pub resource: String,
    pub name: String,
    pub code: u16,
    pub at: Timestamp,
}

impl ApiWrite {
    pub fn succeeded(&self) -> bool {
        self.code < 300
    }

    /// A failed guard in a JSON patch is a 422.
    pub fn conflicted(&self) -> bool {
        matches!(self.code, 409 | 422)
    }
}

pub(super) fn read_audit_log(path: &Path) -> Vec<ApiWrite> {
    let log = std::fs::read(path).expect("the audit log is on; see ControlPlaneOptions");
    // The last line may be half written.
    let events = log.split(|&byte| byte == b'\n');
    (events.filter_map(|line| parse(&serde_json::from_slice(line).ok()?))).collect()
}

fn parse(event: &Value) -> Option<ApiWrite> {
    let user = event.get("impersonatedUser").unwrap_or(&event["user"]);
    let object = &event["objectRef"];
    let mut resource = object["resource"].as_str()?.to_owned();
    if let Some(subresource) = object["subresource"].as_str() {
        resource = format!("{resource}/{subresource}");
    }
    Some(ApiWrite {
        user: user["username"].as_str()?.into(),
        verb: event["verb"].as_str()?.into(),
        resource,
        name: object["name"].as_str().unwrap_or_default().into(),
        code: event["responseStatus"]["code"].as_u64()?.try_into().ok()?,
        at: event["requestReceivedTimestamp"].as_str()?.parse().ok()?,
    })
}

/// Changes to existing Nodes, and Events, by every client since the API server started.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct WriteCounts {
    /// Attempts, the conflicts among them.
    pub writes: u64,
    pub conflicts: u64,
}

impl WriteCounts {
    pub(super) fn from_metrics(metrics: &Metrics) -> Self {
        let mut counts = Self::default();
        for (labels, value) in metrics.series("apiserver_request_total") {
            let is = |key: &str, values: &[&str]| {
                (values.iter()).any(|value| labels.contains(&format!(",{key}=\"{value}\"")))
            };
            let changes = is("verb", &["PUT", "PATCH", "APPLY", "DELETE"]);
            let event = is("resource", &["events"]) && (changes || is("verb", &["POST"]));
            if event || (is("resource", &["nodes"]) && changes) {
                counts.writes += value as u64;
                if labels.contains("code=\"409\"") || labels.contains("code=\"422\"") {
                    counts.conflicts += value as u64;
                }
            }
        }
        counts
    }

    pub fn since(self, earlier: Self) -> Self {
        Self {
            writes: self.writes - earlier.writes,
            conflicts: self.conflicts - earlier.conflicts,
        }
    }
}
