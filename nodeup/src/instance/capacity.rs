//! How many pods an instance holds and what it sets aside, from a built-in table and no call.

use muster_crds::node_config::{Kubelet, MaxPods, Resources};
use tracing::warn;

const TABLE: &str = include_str!("../../data/instance-types.txt");
/// The kubelet's own default.
const DEFAULT_MAX_PODS: u32 = 110;
const ADDRESSES_PER_PREFIX: u32 = 16;
/// The CNI's agent and kube-proxy use the host's network, and so no address.
const HOST_NETWORK_PODS: u32 = 2;

struct InstanceType {
    name: &'static str,
    /// On the default network card.
    interfaces: u32,
    addresses_per_interface: u32,
    takes_prefixes: bool,
}

impl InstanceType {
    fn parse(line: &'static str) -> Option<Self> {
        let mut columns = line.split(' ');
        Some(Self {
            name: columns.next()?,
            interfaces: columns.next()?.parse().ok()?,
            addresses_per_interface: columns.next()?.parse().ok()?,
            takes_prefixes: columns.next()?.parse().ok()?,
        })
    }

    /// Each interface keeps its first address for itself.
    fn pods(&self, prefix_delegation: bool) -> u32 {
        let slots = self.interfaces * self.addresses_per_interface.saturating_sub(1);
        if prefix_delegation && self.takes_prefixes {
            slots * ADDRESSES_PER_PREFIX + HOST_NETWORK_PODS
        } else {
            slots + HOST_NETWORK_PODS
        }
    }
}

fn rows() -> impl Iterator<Item = &'static str> {
    TABLE.lines().filter(|line| !line.starts_with('#'))
}

/// `None` leaves the limit to the kubelet's config.
pub fn max_pods(instance_type: &str, kubelet: &Kubelet) -> Option<u32> {
    Some(match kubelet.max_pods? {
        MaxPods::Fixed(count) => count,
        MaxPods::Eni => eni_pods(instance_type, kubelet.prefix_delegation)
            .min(kubelet.max_pods_cap.unwrap_or(u32::MAX)),
    })
}

fn eni_pods(name: &str, prefix_delegation: bool) -> u32 {
    let known = || rows().filter_map(InstanceType::parse);
    if let Some(found) = known().find(|known| known.name == name) {
        if prefix_delegation && !found.takes_prefixes {
            warn!("{name} is no Nitro type and takes no prefixes; counting single addresses");
        }
        return found.pods(prefix_delegation);
    }
    // Too low a limit wastes room, but too high a one strands pods without an address.
    let size = name.rsplit('.').next();
    let pods = known()
        .filter(|known| known.takes_prefixes && known.name.rsplit('.').next() == size)
        .map(|known| known.pods(prefix_delegation))
        .fold(DEFAULT_MAX_PODS, u32::min);
    warn!(
        "instance type {name} is not in the built-in table, so max-pods is a cautious {pods}; \
         give a number instead, or upgrade nodeup"
    );
    pods
}

/// The sizes that EKS's and Bottlerocket's images use.
pub fn kube_reserved(cpus: u32, max_pods: Option<u32>) -> Resources {
    let tenths_of_millicores = |core| match core {
        1 => 600,
        2 => 100,
        3 | 4 => 50,
        _ => 25,
    };
    let millicores = (1..=cpus).map(tenths_of_millicores).sum::<u32>() / 10;
    let mebibytes = 11 * u64::from(max_pods.unwrap_or(DEFAULT_MAX_PODS)) + 255;
    Resources {
        cpu: Some(format!("{millicores}m")),
        memory: Some(format!("{mebibytes}Mi")),
        ephemeral_storage: Some("1Gi".into()),
        pid: None,
    }
}

pub fn cpus() -> u32 {
    let count = std::thread::available_parallelism().map_or(1, usize::from);
    u32::try_from(count).unwrap_or(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_row_of_the_table_parses() {
        assert!(rows().count() > 1000);
        for row in rows() {
            assert!(InstanceType::parse(row).is_some(), "{row}");
        }
    }

    #[test]
    fn the_limit_follows_the_default_network_card() {
        for (name, prefix_delegation, max_pods_cap, expected) in [
            ("t3.micro", false, None, 4),
            ("m5.large", false, None, 29),
            ("m5.24xlarge", false, None, 737),
            ("m5.24xlarge", false, Some(110), 110),
            ("m5.large", false, Some(110), 29),
            // 60 interfaces, on four cards.
            ("p4d.24xlarge", false, None, 737),
            ("m5.large", true, None, 434),
            ("m5.metal", true, Some(1000), 1000),
            // Xen takes no prefixes.
            ("m4.large", true, None, 20),
            ("m99.medium", false, None, 8),
            ("m99.colossal", false, None, 110),
            ("m99.colossal", false, Some(50), 50),
        ] {
            let kubelet = Kubelet {
                max_pods: Some(MaxPods::Eni),
                prefix_delegation,
                max_pods_cap,
                ..Kubelet::default()
            };
            assert_eq!(max_pods(name, &kubelet), Some(expected), "{name}");
        }
    }

    #[test]
    fn reservations_grow_with_cores_and_pods() {
        let sizes = |cpus, pods| {
            let reserved = kube_reserved(cpus, pods);
            (reserved.cpu.unwrap(), reserved.memory.unwrap())
        };
        assert_eq!(sizes(2, Some(29)), ("70m".into(), "574Mi".into()));
        assert_eq!(sizes(96, None), ("310m".into(), "1465Mi".into()));
    }
}
