//! The settings that decisions depend on.

use std::time::Duration;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IpFamily {
    V4,
    V6,
}

#[derive(Clone, Debug)]
pub struct Policy {
    pub controllers: Controllers,
    /// Off under `--node-selector`: a group whose Nodes it hides would never converge.
    pub discovers_groups: bool,
    pub initialize_only: bool,
    pub require_cloud_verification: bool,
    pub ip_families: Vec<IpFamily>,
    pub monitor_period: Duration,
    pub deletion_grace: Duration,
    /// Raises the cap on deletions for absence.
    pub max_deletions: usize,
    /// Besides the well-known ones.
    pub startup_taints: Vec<String>,
}

impl Policy {
    pub fn flag_against_groups(&self) -> Option<&'static str> {
        [
            (self.initialize_only, "--initialize-only"),
            (!self.controllers.groups, "--controllers"),
            (!self.discovers_groups, "--node-selector"),
        ]
        .into_iter()
        .find_map(|(applies, flag)| applies.then_some(flag))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Controllers {
    pub node: bool,
    pub lifecycle: bool,
    pub groups: bool,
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
mod tests {
    use super::*;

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
