//! How a node proves who it is: it hands over the headers of a signed GetCallerIdentity call, which
//! kops-controller then makes. Here nothing is signed, and a node's access key is its instance id.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::cloud::REGION;

const SCHEME: &str = "x-aws-sts ";

/// The Authorization header for a request with this body.
pub(super) fn make(instance_id: &str, body: &[u8]) -> String {
    let signature = format!(
        "AWS4-HMAC-SHA256 Credential={instance_id}/20260101/{REGION}/sts/aws4_request, \
         SignedHeaders=host;x-kops-request-sha, Signature=0"
    );
    let headers = json!({
        "Authorization": [signature],
        "X-Kops-Request-Sha": [STANDARD_NO_PAD.encode(Sha256::digest(body))],
    });
    format!("{SCHEME}{}", STANDARD.encode(headers.to_string()))
}

pub(super) fn instance_id(token: &str) -> Option<String> {
    let headers = STANDARD.decode(token.strip_prefix(SCHEME)?).ok()?;
    let headers: Value = serde_json::from_slice(&headers).ok()?;
    access_key(headers["Authorization"][0].as_str()?).map(Into::into)
}

pub(super) fn access_key(signature: &str) -> Option<&str> {
    signature.split_once("Credential=")?.1.split('/').next()
}
