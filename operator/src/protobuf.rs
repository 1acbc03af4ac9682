//! The API server's protobuf, which costs it much less to write than JSON. The tags here and in
//! `nodes::protobuf` are those of Kubernetes's `generated.proto` files.

use prost::{DecodeError, Message};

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
