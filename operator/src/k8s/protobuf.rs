//! The API server's protobuf, which costs it much less to write than JSON. The tags are those of
//! Kubernetes's `generated.proto` files. A Node must read as it does from the watch's JSON.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::NodeAddress;
use k8s_openapi::apimachinery::pkg::apis::meta::v1 as meta;
use kube::api::ObjectMeta;
use prost::{DecodeError, Message};

use super::wire::{WireCondition, WireNode, WireSpec, WireStatus, WireTaint};

pub const ACCEPT: &str = "application/vnd.kubernetes.protobuf, application/json";
const MAGIC: &[u8] = b"k8s\0";

#[derive(Message)]
struct Envelope {
    #[prost(bytes = "vec", tag = "2")]
    object: Vec<u8>,
}

#[derive(Message)]
pub struct Status {
    #[prost(string, tag = "3")]
    pub message: String,
    #[prost(message, optional, tag = "5")]
    pub details: Option<StatusDetails>,
}

#[derive(Message)]
pub struct StatusDetails {
    #[prost(bytes = "vec", repeated, tag = "4")]
    pub causes: Vec<Vec<u8>>,
}

/// `None` if `body` is in another format.
pub fn decode<T: Message + Default>(body: &[u8]) -> Option<Result<T, DecodeError>> {
    let envelope = Envelope::decode(body.strip_prefix(MAGIC)?);
    Some(envelope.and_then(|envelope| T::decode(envelope.object.as_slice())))
}

#[derive(Message)]
pub struct ProtobufNode {
    #[prost(message, required, tag = "1")]
    metadata: Metadata,
    #[prost(message, required, tag = "2")]
    spec: Spec,
    #[prost(message, required, tag = "3")]
    status: NodeStatus,
}

#[derive(Message)]
struct Metadata {
    #[prost(string, optional, tag = "1")]
    name: Option<String>,
    #[prost(string, optional, tag = "5")]
    uid: Option<String>,
    #[prost(string, optional, tag = "6")]
    resource_version: Option<String>,
    #[prost(message, required, tag = "8")]
    created: Time,
    #[prost(message, required, tag = "9")]
    deleted: Time,
    #[prost(btree_map = "string, string", tag = "11")]
    labels: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "12")]
    annotations: BTreeMap<String, String>,
}

#[derive(Message)]
struct Time {
    #[prost(int64, optional, tag = "1")]
    seconds: Option<i64>,
}

#[derive(Message)]
struct Spec {
    #[prost(string, tag = "3")]
    provider_id: String,
    #[prost(message, repeated, tag = "5")]
    taints: Vec<Taint>,
}

#[derive(Message)]
struct Taint {
    #[prost(string, tag = "1")]
    key: String,
}

#[derive(Message)]
struct NodeStatus {
    #[prost(message, repeated, tag = "4")]
    conditions: Vec<Condition>,
    #[prost(message, repeated, tag = "5")]
    addresses: Vec<Address>,
}

#[derive(Message)]
struct Condition {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    status: String,
    #[prost(message, required, tag = "3")]
    heartbeat: Time,
}

#[derive(Message)]
struct Address {
    #[prost(string, tag = "1")]
    kind: String,
    #[prost(string, tag = "2")]
    address: String,
}

impl Time {
    fn timestamp(&self) -> Option<Timestamp> {
        Timestamp::from_second(self.seconds?).ok()
    }
}

impl From<ProtobufNode> for WireNode {
    fn from(node: ProtobufNode) -> Self {
        let ProtobufNode {
            metadata,
            spec,
            status,
        } = node;
        let taints = spec.taints.into_iter();
        let addresses = status.addresses.into_iter().map(|entry| NodeAddress {
            type_: entry.kind,
            address: entry.address,
        });
        let conditions = status.conditions.into_iter().map(|entry| WireCondition {
            r#type: entry.kind,
            status: entry.status,
            last_heartbeat_time: entry.heartbeat.timestamp(),
        });
        Self {
            metadata: ObjectMeta {
                name: metadata.name,
                uid: metadata.uid,
                resource_version: metadata.resource_version,
                creation_timestamp: metadata.created.timestamp().map(meta::Time),
                deletion_timestamp: metadata.deleted.timestamp().map(meta::Time),
                labels: Some(metadata.labels),
                annotations: Some(metadata.annotations).filter(|all| !all.is_empty()),
                ..ObjectMeta::default()
            },
            spec: WireSpec {
                provider_id: spec.provider_id,
                taints: taints.map(|Taint { key }| WireTaint { key }).collect(),
            },
            status: WireStatus {
                addresses: addresses.collect(),
                conditions: conditions.collect(),
            },
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Revision;

    /// Each pair is one Node as kube-apiserver 1.34 sent it.
    const SAMPLES: [(&str, &str); 2] = [
        (
            include_str!("samples/full.hex"),
            include_str!("samples/full.json"),
        ),
        (
            include_str!("samples/bare.hex"),
            include_str!("samples/bare.json"),
        ),
    ];

    #[test]
    fn both_encodings_give_the_same_revision() {
        for (hex, json) in SAMPLES {
            let bytes = hex::decode(hex.split_whitespace().collect::<String>()).unwrap();
            let decoded: ProtobufNode = decode(&bytes).unwrap().unwrap();
            let ours = Revision::from(WireNode::from(decoded));
            let theirs = Revision::from(serde_json::from_str::<WireNode>(json).unwrap());
            assert_eq!(format!("{ours:?}"), format!("{theirs:?}"));
        }
    }
}
