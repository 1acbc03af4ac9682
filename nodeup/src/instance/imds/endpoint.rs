//! Where IMDS is.

use std::fmt;

use anyhow::{Result, bail};
use http::Uri;

const IPV4: &str = "http://169.254.169.254";
const IPV6: &str = "http://[fd00:ec2::254]";

/// The base URLs to try in turn, the current one first. Never empty.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ImdsUrls(Vec<String>);

impl ImdsUrls {
    /// One endpoint, which may have a path prefix.
    pub fn only(url: &str) -> Result<Self> {
        let base = url.trim().trim_end_matches('/');
        let is_usable = base.parse::<Uri>().is_ok_and(|uri| {
            uri.scheme_str() == Some("http")
                && uri.host().is_some_and(|host| !host.is_empty())
                && !base.contains(['?', '#', '@'])
        });
        if !is_usable {
            bail!(
                "{url:?} is no IMDS endpoint: set AWS_EC2_METADATA_SERVICE_ENDPOINT to \
                 http://host[:port], or unset it"
            );
        }
        Ok(Self(vec![base.to_owned()]))
    }

    /// Follows the SDKs' variables. With none set, tries IPv4 and IPv6 in turn.
    pub fn from_env() -> Result<Self> {
        Self::from_variables(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    }

    fn from_variables(variable: impl Fn(&str) -> Option<String>) -> Result<Self> {
        if let Some(url) = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT") {
            return Self::only(&url);
        }
        if variable("AWS_EC2_METADATA_DISABLED").is_some_and(|v| v.eq_ignore_ascii_case("true")) {
            bail!("nodeup needs IMDS: unset AWS_EC2_METADATA_DISABLED");
        }
        let mode = variable("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE");
        match mode.map(|mode| mode.to_ascii_lowercase()).as_deref() {
            None => Ok(Self(vec![IPV4.into(), IPV6.into()])),
            Some("ipv4") => Self::only(IPV4),
            Some("ipv6") => Self::only(IPV6),
            Some(other) => {
                bail!("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE is {other:?}: use IPv4 or IPv6")
            }
        }
    }

    pub(super) fn current(&self) -> &str {
        &self.0[0]
    }

    pub(super) fn try_next(&mut self) {
        self.0.rotate_left(1);
    }
}

impl fmt::Display for ImdsUrls {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&self.0.join(" or "))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;
    use crate::instance::imds::Imds;

    fn chosen(variables: &[(&str, &str)]) -> Result<Vec<String>> {
        let lookup = |name: &str| {
            let found = variables.iter().find(|(suffix, _)| name.ends_with(suffix));
            found.map(|(_, value)| value.to_string())
        };
        ImdsUrls::from_variables(lookup).map(|endpoints| endpoints.0)
    }

    #[test]
    fn the_sdks_variables_choose_the_endpoint() {
        assert_eq!(chosen(&[]).unwrap(), [IPV4, IPV6]);
        assert_eq!(chosen(&[("MODE", "IPv6")]).unwrap(), [IPV6]);
        assert_eq!(chosen(&[("MODE", "ipv4")]).unwrap(), [IPV4]);
        let explicit = [("MODE", "IPv6"), ("ENDPOINT", "http://[::1]:80/i-1/")];
        assert_eq!(chosen(&explicit).unwrap(), ["http://[::1]:80/i-1"]);
        for refused in [
            ("MODE", "v6"),
            ("DISABLED", "True"),
            ("ENDPOINT", "127.0.0.1:80"),
            ("ENDPOINT", "https://127.0.0.1"),
            ("ENDPOINT", "http://127.0.0.1/?a"),
        ] {
            assert!(chosen(&[refused]).is_err(), "{refused:?}");
        }
    }

    #[tokio::test]
    async fn an_unreachable_endpoint_gives_way_to_the_other() {
        let urls = ["http://127.0.0.1:9", "http://[::1]:9"];
        let mut imds = Imds::new(ImdsUrls(urls.map(String::from).into()), Duration::ZERO);
        assert!(imds.once("user-data").await.unwrap_err().is_unreachable());
        assert_eq!(imds.endpoint(), urls[1]);
    }
}
