//! Flags and the cloud config, checked and merged into the settings that the operator runs with.

mod cloud_config;
mod controllers;
mod flags;

use std::time::Duration;

use anyhow::{Context, Result, ensure};

use cloud_config::CloudConfig;
pub use controllers::Controllers;
pub use flags::{Flags, LeaderElection, LogFormat};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpFamily {
    V4,
    V6,
}

/// What decisions about a Node depend on.
#[derive(Clone, Debug)]
pub struct Policy {
    pub controllers: Controllers,
    pub initialize_only: bool,
    pub require_cloud_verification: bool,
    pub ip_families: Vec<IpFamily>,
    pub monitor_period: Duration,
    pub deletion_grace: Duration,
}

#[derive(Debug)]
pub struct Settings {
    pub flags: Flags,
    pub policy: Policy,
    pub region: Option<String>,
    pub cluster_id: Option<String>,
    pub role_arn: Option<String>,
    /// Parts of the cloud config that upstream acts on and we do not, to be logged.
    pub ignored: Vec<&'static str>,
}

impl Settings {
    pub fn load(flags: Flags) -> Result<Self> {
        let cloud_config = match flags
            .cloud_config
            .as_deref()
            .filter(|path| !path.is_empty())
        {
            Some(path) => CloudConfig::read(path.as_ref())
                .with_context(|| format!("--cloud-config={path}"))?,
            None => CloudConfig::default(),
        };
        Self::merge(flags, cloud_config)
    }

    fn merge(flags: Flags, cloud_config: CloudConfig) -> Result<Self> {
        ensure!(
            flags.min_sync_period <= flags.node_status_update_frequency,
            "--min-sync-period ({:?}) is above --node-status-update-frequency ({:?}); lower it",
            flags.min_sync_period,
            flags.node_status_update_frequency,
        );
        let election = &flags.election;
        ensure!(
            election.retry_period < election.renew_deadline
                && election.renew_deadline < election.lease_duration,
            "--leader-elect-retry-period ({:?}) must be below --leader-elect-renew-deadline ({:?}), \
             and that below --leader-elect-lease-duration ({:?})",
            election.retry_period,
            election.renew_deadline,
            election.lease_duration,
        );
        let mut controllers = flags.controllers;
        if flags.initialize_only {
            ensure!(
                controllers.node,
                "--initialize-only needs cloud-node-controller; add it to --controllers"
            );
            controllers.lifecycle = false;
            controllers.groups = false;
        }
        let mut ip_families = cloud_config.ip_families;
        if ip_families.is_empty() {
            ip_families.push(IpFamily::V4);
        }
        Ok(Self {
            policy: Policy {
                controllers,
                initialize_only: flags.initialize_only,
                require_cloud_verification: flags.require_cloud_verification,
                ip_families,
                monitor_period: flags.node_monitor_period,
                deletion_grace: flags.node_deletion_grace,
            },
            region: flags.region.clone().or(cloud_config.region),
            cluster_id: flags.cluster_id.clone().or(cloud_config.cluster_id),
            role_arn: cloud_config.role_arn,
            ignored: cloud_config.ignored,
            flags,
        })
    }
}

/// The region that a zone's name starts with: letters and dashes up to the first number.
pub fn region_prefix(zone: &str) -> Option<&str> {
    let digits_from = zone.find(|c: char| c.is_ascii_digit())?;
    let (words, rest) = zone.split_at(digits_from);
    let digits = rest.bytes().take_while(u8::is_ascii_digit).count();
    let words: Vec<&str> = words.strip_suffix('-')?.split('-').collect();
    let is_word = |word: &&str| !word.is_empty() && word.bytes().all(|b| b.is_ascii_lowercase());
    (words.len() >= 2 && words.iter().all(is_word)).then(|| &zone[..digits_from + digits])
}

#[cfg(test)]
impl Settings {
    pub fn from_args(args: &[&str]) -> Result<Self> {
        use clap::Parser;
        Self::load(Flags::try_parse_from(
            ["muster-operator"].iter().chain(args),
        )?)
    }
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;

    #[test]
    fn the_defaults_are_the_documented_ones() {
        let Settings { flags, policy, .. } = Settings::from_args(&[]).unwrap();
        assert_eq!(flags.concurrent_node_syncs, 100);
        assert_eq!((flags.cloud_qps, flags.cloud_burst), (5.0, 20));
        assert_eq!(flags.min_sync_period, Duration::from_millis(200));
        assert_eq!(flags.node_status_update_frequency, Duration::from_secs(300));
        assert_eq!(policy.monitor_period, Duration::from_secs(5));
        assert_eq!(policy.deletion_grace, Duration::from_secs(300));
        assert_eq!(policy.ip_families, [IpFamily::V4]);
        assert!(flags.election.enabled && !flags.dry_run && !policy.initialize_only);
        assert_eq!(flags.election.name, "muster-operator");
    }

    #[test]
    fn flags_are_spelt_as_in_go_and_the_last_one_wins() {
        let args = [
            "--leader-elect=False",
            "--dry-run",
            "--node-deletion-grace=1m30s",
            "--v=2",
            "-v",
            "4",
            "--cloud-config=",
            "--kube-api-qps=-1",
        ];
        let Settings { flags, policy, .. } = Settings::from_args(&args).unwrap();
        assert!(!flags.election.enabled && flags.dry_run);
        assert_eq!(policy.deletion_grace, Duration::from_secs(90));
        assert_eq!(flags.verbosity, 4);
    }

    #[test]
    fn a_flag_beats_the_cloud_config() {
        let file = CloudConfig::parse("[Global]\nRegion=us-east-1\nKubernetesClusterID=a").unwrap();
        let flags = Flags::parse_from(["muster-operator", "--region=eu-west-1"]);
        let settings = Settings::merge(flags, file).unwrap();
        assert_eq!(settings.region.as_deref(), Some("eu-west-1"));
        assert_eq!(settings.cluster_id.as_deref(), Some("a"));
    }

    #[test]
    fn regions_are_found_in_every_kind_of_zone_name() {
        for (zone, region) in [
            ("us-east-1a", Some("us-east-1")),
            ("us-gov-west-1b", Some("us-gov-west-1")),
            ("us-west-2-lax-1a", Some("us-west-2")),
            ("us-east-1-wl1-bos-wlz-1", Some("us-east-1")),
            ("eusc-de-east-1a", Some("eusc-de-east-1")),
            ("zone", None),
            ("zone-1", None),
            ("use1-az1", None),
        ] {
            assert_eq!(region_prefix(zone), region, "{zone}");
        }
    }
}
