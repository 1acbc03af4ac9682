//! `spec.providerID`, which ties a Node to its instance.

use std::fmt;
use std::sync::Arc;

use percent_encoding::percent_decode_str;

/// Real ids have 19 characters. The slack is for EC2-compatible clouds.
const MAX_INSTANCE_ID_LENGTH: usize = 63;

/// An EC2 instance id. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct InstanceId(Arc<str>);

impl InstanceId {
    /// Accepts `i-` followed by letters, digits and dashes. Ids go into EC2 filters, where
    /// `*` and `?` would match other instances.
    pub fn parse(text: &str) -> Option<Self> {
        let suffix = text.strip_prefix("i-")?;
        let valid = !suffix.is_empty()
            && text.len() <= MAX_INSTANCE_ID_LENGTH
            && suffix
                .bytes()
                .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
        valid.then(|| Self(text.into()))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for InstanceId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0)
    }
}

/// A providerID that names an EC2 instance. Displays as `aws:///<zone>/<id>`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ProviderId {
    pub zone: Option<String>,
    pub instance: InstanceId,
}

impl ProviderId {
    /// Reads the forms that the AWS cloud-controller-manager reads. `None` means that the Node
    /// is not an EC2 instance: another cloud's, Fargate's, or malformed.
    pub fn parse(text: &str) -> Option<Self> {
        let without_query = text.split(['?', '#']).next()?;
        let path = match without_query.strip_prefix("aws://") {
            Some(host_and_path) => host_and_path.split_once('/')?.1,
            // Another provider's instance may well be called `i-…`, and EC2 would report it gone.
            None if without_query.contains("://") => return None,
            None => without_query,
        };
        if !has_valid_escapes(path) {
            return None;
        }
        let path = percent_decode_str(path).decode_utf8().ok()?;
        let mut segments = path.trim_matches('/').split('/');
        let instance = InstanceId::parse(segments.next_back()?)?;
        let zone = segments.next().map(str::to_owned);
        Some(Self { zone, instance })
    }
}

impl fmt::Display for ProviderId {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let zone = self.zone.as_deref().unwrap_or_default();
        write!(formatter, "aws:///{zone}/{}", self.instance)
    }
}

fn has_valid_escapes(path: &str) -> bool {
    path.split('%').skip(1).all(|rest| {
        let digits = rest.as_bytes().get(..2);
        digits.is_some_and(|digits| digits.iter().all(u8::is_ascii_hexdigit))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_ec2_form_yields_the_id_and_its_zone() {
        for (text, zone) in [
            ("aws:///zone/i-1", Some("zone")),
            ("aws:////i-1", None),
            ("aws:///i-1", None),
            ("aws://host/i-1", None),
            ("aws:///zone/i-1/", Some("zone")),
            ("aws:///zone/i-1?a=b#c", Some("zone")),
            ("aws:///zone/i%2D1", Some("zone")),
            ("i-1", None),
            ("zone/i-1", Some("zone")),
            ("/zone/i-1", Some("zone")),
        ] {
            let parsed = ProviderId::parse(text).expect(text);
            assert_eq!(parsed.instance.as_str(), "i-1", "{text}");
            assert_eq!(parsed.zone.as_deref(), zone, "{text}");
        }
    }

    #[test]
    fn anything_else_is_no_ec2_instance() {
        for text in [
            "",
            "aws://i-1",
            "aws:///zone/vol-1",
            "aws:///zone/i-1/extra",
            "aws:///zone/task/fargate-10.0.0.1",
            "aws:///zone/i-*",
            "aws:///zo%zzne/i-1",
            "kwok://node-1",
            "other://x/i-1",
            "I-1",
        ] {
            assert_eq!(ProviderId::parse(text), None, "{text}");
        }
    }

    #[test]
    fn the_canonical_form_round_trips() {
        let text = "aws:///us-west-2-lax-1a/i-0123456789abcdef0";
        assert_eq!(ProviderId::parse(text).unwrap().to_string(), text);
    }
}
