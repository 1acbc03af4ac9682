//! Finding the config: the named file, else the usual file, else userdata.

mod parse;
mod userdata;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use muster_crds::node_config::{Method, Spec};

use crate::host::{self, Host};
use crate::imds::Imds;
use crate::paths;

/// A config that has passed every check.
pub struct Config {
    pub spec: Spec,
    /// Where it was found, for messages.
    pub origin: String,
    /// The file that the user named. Units that call nodeup must name it too.
    pub named_file: Option<PathBuf>,
    pub text: String,
}

impl Config {
    pub async fn require(named: Option<&Path>, host: &Host, imds: &mut Imds) -> Result<Self> {
        Self::find(named, host, imds).await?.with_context(|| {
            format!(
                "found no config: pass --config, write {}, or put it in userdata, whole or as a \
                 MIME part of type {}",
                paths::CONFIG,
                userdata::MEDIA_TYPE
            )
        })
    }

    pub async fn find(named: Option<&Path>, host: &Host, imds: &mut Imds) -> Result<Option<Self>> {
        if let Some(config) = Self::on_disk(named, host)? {
            return Ok(Some(config));
        }
        let bytes = imds.optional("user-data").await?.unwrap_or_default();
        let text = userdata::extract(&bytes).context("cannot read userdata")?;
        text.map(|text| Self::parse_extracted(text, &bytes, "userdata"))
            .transpose()
    }

    pub fn on_disk(named: Option<&Path>, host: &Host) -> Result<Option<Self>> {
        match named {
            Some(path) => Ok(Some(Self {
                named_file: Some(std::path::absolute(path)?),
                ..Self::from_file(path)?
            })),
            None if host.exists(paths::CONFIG) => {
                Self::from_file(&host.locate(paths::CONFIG)).map(Some)
            }
            None => Ok(None),
        }
    }

    /// The file may be in any form that userdata may.
    pub fn from_file(path: &Path) -> Result<Self> {
        let origin = path.display().to_string();
        let bytes = host::read_limited(path)?;
        let bytes = bytes.with_context(|| format!("there is no config file {origin}"))?;
        let text = userdata::extract_from_file(&bytes);
        let text = text.with_context(|| format!("cannot read {origin}"))?;
        Self::parse_extracted(text, &bytes, &origin)
    }

    /// Lines are counted in `text`, so an error must say when that is only a part of `whole`.
    fn parse_extracted(text: String, whole: &[u8], name: &str) -> Result<Self> {
        let is_whole = crate::text::decode(whole).is_ok_and(|whole| whole == text);
        let prefix = if is_whole { "" } else { "the config inside " };
        Self::parse(text, format!("{prefix}{name}"))
    }

    pub fn parse(text: String, origin: String) -> Result<Self> {
        Ok(Self {
            spec: parse::parse(&text, &origin)?.spec,
            origin,
            named_file: None,
            text,
        })
    }

    pub fn method(&self) -> Method<'_> {
        (self.spec.join.method()).expect("parsing refuses a config without exactly one method")
    }

    pub fn is_beside(&self) -> bool {
        matches!(self.method(), Method::Beside(_))
    }

    pub fn expects_pool(&self) -> bool {
        self.spec.warm_pool.as_ref().is_some_and(|p| p.expected)
    }

    pub fn reuses_instances(&self) -> bool {
        self.spec.warm_pool.as_ref().is_some_and(|p| p.reuse)
    }
}
