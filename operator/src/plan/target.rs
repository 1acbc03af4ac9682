//! Whose a Node is, and which instance it claims to be. The plugin asks here too.

use muster_crds::names::{LABEL_BETA_REGION, LABEL_BETA_ZONE, LABEL_REGION, LABEL_ZONE};
use muster_crds::{InstanceId, ProviderId};

use super::{Diagnosis, selector};
use crate::model::{Key, Node, StringMap, region_prefix};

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

/// What a Node says of itself.
#[derive(Clone, Copy)]
pub struct Claim<'a> {
    pub name: &'a str,
    pub provider_id: &'a str,
    pub labels: &'a StringMap,
    pub terminating: bool,
    pub uninitialized: bool,
}

/// Which Nodes an operator looks after. What is unknown excludes no Node.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Scope {
    pub region: Option<String>,
    pub selector: Option<String>,
}

/// Why the operator does nothing for a Node.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum LeftAlone {
    Unselected,
    Terminating,
    NoInstance,
    AnotherRegion,
}

impl Scope {
    /// The keys under which the leader states its scope on its Lease.
    pub const REGION_ANNOTATION: &str = "muster.dev/region";
    pub const SELECTOR_ANNOTATION: &str = "muster.dev/node-selector";

    pub(crate) fn annotations(&self) -> [(String, String); 2] {
        [
            (Self::REGION_ANNOTATION, &self.region),
            (Self::SELECTOR_ANNOTATION, &self.selector),
        ]
        .map(|(key, value)| (key.into(), value.clone().unwrap_or_default()))
    }

    pub fn leaves_alone(&self, claim: Claim<'_>) -> Option<LeftAlone> {
        // The operator has the API server apply this, and never sees such a Node.
        let selector = self.selector.as_deref().unwrap_or_default();
        if !selector::matches(selector, claim.labels) {
            return Some(LeftAlone::Unselected);
        }
        if claim.terminating {
            return Some(LeftAlone::Terminating);
        }
        match claim.instance(self.region.as_deref()) {
            Ok(_) => None,
            Err(NoTarget::Foreign(why)) => Some(why),
            // The taint says that it waits for a cloud provider, and no other is named.
            Err(NoTarget::Unusable(_)) => (!claim.uninitialized).then_some(LeftAlone::NoInstance),
        }
    }
}

enum NoTarget {
    Foreign(LeftAlone),
    Unusable(Diagnosis),
}

impl Claim<'_> {
    /// The providerID cannot be edited, so it is believed over the label.
    pub fn region(&self) -> Option<String> {
        let zone = ProviderId::parse(self.provider_id).and_then(|id| id.zone);
        // Some installers write two slashes, which leaves the zone where a URL has its host.
        let lower_case = self.provider_id.to_ascii_lowercase();
        let segments = lower_case.split('/').filter(|part| !part.starts_with("i-"));
        let named = (zone.as_deref().into_iter().chain(segments)).find_map(region_prefix);
        (named.map(str::to_owned)).or_else(|| self.labels.get(LABEL_REGION).map(str::to_owned))
    }

    fn instance(&self, region: Option<&str>) -> Result<(Key, Option<String>), NoTarget> {
        let (key, zone) = match ProviderId::parse(self.provider_id) {
            Some(ProviderId { zone, instance }) => (Key::Id(instance), zone),
            None if self.provider_id.is_empty() => match key_from_name(self.name) {
                Some(key) => (key, None),
                None => return Err(NoTarget::Unusable(Diagnosis::NoInstanceOfThatName)),
            },
            None if is_another_providers(self.provider_id) => {
                return Err(NoTarget::Foreign(LeftAlone::NoInstance));
            }
            None => return Err(NoTarget::Unusable(Diagnosis::InvalidProviderId)),
        };
        if (self.region().zip(region)).is_some_and(|(claimed, ours)| claimed != ours) {
            return Err(NoTarget::Foreign(LeftAlone::AnotherRegion));
        }
        let zone = zone.filter(|zone| region_prefix(zone).is_some());
        Ok((
            key,
            zone.or_else(|| self.labels.get(LABEL_ZONE).map(str::to_owned)),
        ))
    }
}

impl<'a> From<&'a Node> for Claim<'a> {
    fn from(node: &'a Node) -> Self {
        Self {
            name: &node.name,
            provider_id: &node.provider_id,
            labels: &node.labels,
            terminating: node.terminating,
            uninitialized: node.is_uninitialized(),
        }
    }
}

pub fn target(node: &Node, region: &str) -> Target {
    match Claim::from(node).instance(Some(region)) {
        Ok((key, zone)) => Target::Instance { key, zone },
        Err(NoTarget::Foreign(_)) => Target::Foreign,
        Err(NoTarget::Unusable(problem)) => Target::Unusable(problem),
    }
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

fn key_from_name(name: &str) -> Option<Key> {
    match InstanceId::parse(name.split('.').next()?) {
        Some(id) => Some(Key::Id(id)),
        // A private DNS name always has a domain.
        None => name.contains('.').then(|| Key::PrivateDnsName(name.into())),
    }
}

fn is_another_providers(provider_id: &str) -> bool {
    let last_segment = provider_id.trim_end_matches('/').rsplit('/').next();
    last_segment.is_some_and(|segment| segment.starts_with("fargate-"))
        || provider_id
            .split_once("://")
            .is_some_and(|(scheme, _)| scheme != "aws")
}
