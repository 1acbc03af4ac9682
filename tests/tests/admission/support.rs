use k8s_openapi::api::core::v1::Node;
use kube::api::PostParams;
use muster_crds::names::{
    ANNOTATION_PROVIDED_NODE_IP, LABEL_INSTANCE_TYPE, LABEL_REGION, LABEL_ZONE, TAINT_UNINITIALIZED,
};
use muster_testbed::cloud::{Preset, REGION};
use muster_testbed::{ControlPlaneOptions, TestBed};
use serde_json::{Value, json};

pub const ZONE: &str = "us-east-1a";
pub const ID: &str = "i-0123456789abcdef0";

/// It serves policies and has none yet. EC2 is silent, so only a report can initialise a Node.
pub async fn bed_in_a_blackout() -> TestBed {
    let options = ControlPlaneOptions::default().with_admission_policies();
    let bed = TestBed::start_with(options).await.unwrap();
    bed.cloud.set_preset(Preset::Blackout);
    bed
}

/// A Node that is yet to register. It starts with a complete report.
#[derive(Clone, Debug)]
pub struct Draft(pub Value);

pub fn report() -> Draft {
    let node = json!({
        "metadata": {
            "labels": {LABEL_INSTANCE_TYPE: "m5.large", LABEL_REGION: REGION, LABEL_ZONE: ZONE},
        },
        "spec": {"providerID": format!("aws:///{ZONE}/{ID}"), "taints": [ours("NoSchedule")]},
    });
    Draft(node).ips(&["10.0.0.5"]).node_ip("10.0.0.5")
}

pub fn ours(effect: &str) -> Value {
    json!({"key": TAINT_UNINITIALIZED, "value": "true", "effect": effect})
}

pub fn taint(key: &str) -> Value {
    json!({"key": key, "effect": "NoExecute", "timeAdded": "2026-01-02T03:04:05Z"})
}

pub fn address(kind: &str, address: &str) -> Value {
    json!({"type": kind, "address": address})
}

impl Draft {
    pub fn set(mut self, section: &str, field: &str, value: impl Into<Value>) -> Self {
        self.0[section][field] = value.into();
        self
    }

    pub fn provider_id(self, text: &str) -> Self {
        self.set("spec", "providerID", text)
    }

    pub fn taints(self, taints: impl IntoIterator<Item = Value>) -> Self {
        self.set("spec", "taints", Value::from_iter(taints))
    }

    pub fn addresses(self, addresses: impl IntoIterator<Item = Value>) -> Self {
        self.set("status", "addresses", Value::from_iter(addresses))
    }

    pub fn ips(self, ips: &[&str]) -> Self {
        self.addresses(ips.iter().map(|ip| address("InternalIP", ip)))
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["labels"][key] = value.into();
        self
    }

    pub fn without_label(mut self, key: &str) -> Self {
        let labels = self.0["metadata"]["labels"].as_object_mut();
        labels.unwrap().remove(key);
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.0["metadata"]["annotations"][key] = value.into();
        self
    }

    pub fn without_annotations(self) -> Self {
        self.set("metadata", "annotations", Value::Null)
    }

    pub fn node_ip(self, text: &str) -> Self {
        self.annotation(ANNOTATION_PROVIDED_NODE_IP, text)
    }

    /// In the label and in the providerID.
    pub fn zone(self, zone: &str) -> Self {
        self.label(LABEL_ZONE, zone)
            .provider_id(&format!("aws:///{zone}/{ID}"))
    }

    pub async fn create(&self, bed: &TestBed, name: &str) -> Node {
        self.post(bed, name, false).await
    }

    /// What would be stored.
    pub async fn rehearse(&self, bed: &TestBed) -> Node {
        self.post(bed, "rehearsal", true).await
    }

    async fn post(&self, bed: &TestBed, name: &str, dry_run: bool) -> Node {
        let node = serde_json::from_value(self.clone().set("metadata", "name", name).0).unwrap();
        let params = PostParams {
            dry_run,
            ..PostParams::default()
        };
        let created = bed.plane.nodes().create(&params, &node).await;
        created.unwrap_or_else(|error| panic!("{error}: {:.2000}", self.0.to_string()))
    }
}

/// Every form, with values that YAML would take for something else than text.
pub const SELECTORS: [&str; 12] = [
    "pool=a",
    "pool==true",
    " pool != a ",
    "pool=",
    "pool",
    "! pool",
    "pool in (a, 010)",
    "pool notin(a,b)",
    "pool in ()",
    "pool in (b,),example.com/spot=no",
    "pool!=,pool notin (b), !example.com/spot",
    "",
];
