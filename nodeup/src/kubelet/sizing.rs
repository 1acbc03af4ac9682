//! The kubelet's settings that depend on the size of the instance.

use anyhow::Result;
use muster_crds::node_config::{Kubelet, MaxPods, Resources};
use tracing::warn;

use super::report::Report;
use super::reserved;
use crate::host::Host;
use crate::host::hardware::Hardware;
use crate::instance::assigned::Assigned;
use crate::instance::capacity::{self, HOST_NETWORK_PODS};
use crate::instance::imds::Imds;

/// The kubelet's own default.
const DEFAULT_MAX_PODS: u32 = 110;

/// `None` leaves a setting to the kubelet's config.
pub struct Sizing {
    pub max_pods: Option<u32>,
    pub kube_reserved: Option<Resources>,
}

impl Sizing {
    pub async fn read(
        imds: &mut Imds,
        report: &Report,
        kubelet: &Kubelet,
        host: &Host,
    ) -> Result<Self> {
        let max_pods = max_pods(imds, report, kubelet).await?;
        let pods = max_pods.unwrap_or(DEFAULT_MAX_PODS);
        Ok(Self {
            max_pods,
            kube_reserved: reserved::kube_reserved(kubelet, pods, Hardware::read(host))?,
        })
    }
}

async fn max_pods(imds: &mut Imds, report: &Report, kubelet: &Kubelet) -> Result<Option<u32>> {
    let instance_type = &report.facts.instance_type;
    let prefixes = kubelet.prefix_delegation && capacity::takes_prefixes(instance_type);
    if kubelet.prefix_delegation && !prefixes {
        warn!("{instance_type} is no Nitro type and takes no prefixes; counting single addresses");
    }
    let pods = match kubelet.max_pods {
        None => return Ok(None),
        Some(MaxPods::Fixed(count)) => count,
        Some(MaxPods::Eni) => capacity::eni_pods(instance_type, prefixes),
        // An IPv6 prefix never runs out.
        Some(MaxPods::Assigned) if report.node_ips.first().is_some_and(|ip| ip.is_ipv6()) => {
            kubelet.max_pods_cap.unwrap_or(DEFAULT_MAX_PODS)
        }
        Some(MaxPods::Assigned) => {
            Assigned::read(imds).await?.pod_addresses(prefixes)? + HOST_NETWORK_PODS
        }
    };
    Ok(Some(pods.min(kubelet.max_pods_cap.unwrap_or(u32::MAX))))
}
