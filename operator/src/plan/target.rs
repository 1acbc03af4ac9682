//! Which instance a Node claims to be.

use muster_crds::names::{LABEL_BETA_REGION, LABEL_BETA_ZONE, LABEL_REGION, LABEL_ZONE};
use muster_crds::{InstanceId, ProviderId};

use super::Diagnosis;
use crate::model::{Key, Node, region_prefix};

#[derive(Clone, Debug, PartialEq)]
pub enum Target {
    Instance {
        key: Key,
        zone: Option<String>,
    },
    /// Another cloud's, another region's or Fargate's.
    Foreign,
    /// It may be ours, and there is nothing to look it up by.
    Unusable(Diagnosis),
}

impl Target {
    pub fn key(&self) -> Option<&Key> {
        match self {
            Self::Instance { key, .. } => Some(key),
            Self::Foreign | Self::Unusable(_) => None,
        }
    }
}

pub fn target(node: &Node, region: &str) -> Target {
    let provider_id = node.provider_id.as_str();
    let (key, zone) = if provider_id.is_empty() {
        match key_from_name(node) {
            Some(key) => (key, None),
            None => return Target::Unusable(Diagnosis::NoInstanceOfThatName),
        }
    } else {
        match ProviderId::parse(provider_id) {
            Some(ProviderId { zone, instance }) => (Key::Id(instance), zone),
            None if is_another_providers(provider_id) => return Target::Foreign,
            None => return Target::Unusable(Diagnosis::InvalidProviderId),
        }
    };
    // The providerID cannot be edited, so it is believed over the labels.
    let zone = zone.filter(|zone| region_prefix(zone).is_some());
    // Some installers write two slashes, which leaves the zone where a URL has its host.
    let lower_case = provider_id.to_ascii_lowercase();
    let segments = lower_case.split('/').filter(|part| !part.starts_with("i-"));
    let claimed_region = (zone.as_deref().into_iter().chain(segments))
        .find_map(region_prefix)
        .or(node.label(LABEL_REGION));
    if claimed_region.is_some_and(|claimed| claimed != region) {
        return Target::Foreign;
    }
    let zone = zone.or_else(|| node.label(LABEL_ZONE).map(str::to_owned));
    Target::Instance { key, zone }
}

/// Whether a label, the name or an address of the Node belongs to another region than ours.
pub fn hints_at_another_region(node: &Node, region: &str) -> bool {
    let labels = [LABEL_REGION, LABEL_ZONE, LABEL_BETA_REGION, LABEL_BETA_ZONE];
    let labels = (labels.into_iter()).filter_map(|key| region_prefix(node.label(key)?));
    let names = node.addresses.iter().map(|entry| entry.address.as_str());
    let names = names.chain([&*node.name]).filter_map(region_of_dns_name);
    labels.chain(names).any(|hint| hint != region)
}

fn region_of_dns_name(name: &str) -> Option<&str> {
    match name.split('.').collect::<Vec<&str>>()[..] {
        [_, "ec2", "internal"] | [_, "compute-1", "amazonaws", "com"] => Some("us-east-1"),
        [_, region, "compute", ..] => region_prefix(region),
        _ => None,
    }
}

fn key_from_name(node: &Node) -> Option<Key> {
    let first_label = node.name.split('.').next()?;
    match InstanceId::parse(first_label) {
        Some(id) => Some(Key::Id(id)),
        // A private DNS name always has a domain.
        None => node
            .name
            .contains('.')
            .then(|| Key::PrivateDnsName(node.name.clone())),
    }
}

fn is_another_providers(provider_id: &str) -> bool {
    let last_segment = provider_id.trim_end_matches('/').rsplit('/').next();
    last_segment.is_some_and(|segment| segment.starts_with("fargate-"))
        || provider_id
            .split_once("://")
            .is_some_and(|(scheme, _)| scheme != "aws")
}
