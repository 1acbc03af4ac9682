//! Finding the config: the named file, else the usual file, else userdata.

use std::path::Path;

use anyhow::{Context, Result};

use crate::config::{Config, userdata};
use crate::host::{self, Host, paths};
use crate::instance::imds::Imds;

pub async fn require(named: Option<&Path>, host: &Host, imds: &mut Imds) -> Result<Config> {
    find(named, host, imds).await?.with_context(|| {
        format!(
            "found no config: pass --config, write {}, or put it in userdata, whole or as a MIME \
             part of type {}. nodeup follows no #include",
            paths::CONFIG,
            userdata::MEDIA_TYPE
        )
    })
}

pub async fn find(named: Option<&Path>, host: &Host, imds: &mut Imds) -> Result<Option<Config>> {
    match on_disk(named, host)? {
        None => Config::from_userdata(&imds.optional("user-data").await?.unwrap_or_default()),
        found => Ok(found),
    }
}

pub fn on_disk(named: Option<&Path>, host: &Host) -> Result<Option<Config>> {
    match named {
        Some(path) => Ok(Some(Config {
            named_file: Some(std::path::absolute(path)?),
            ..from_file(path)?
        })),
        None if host.exists(paths::CONFIG) => from_file(&host.locate(paths::CONFIG)).map(Some),
        None => Ok(None),
    }
}

pub fn from_file(path: &Path) -> Result<Config> {
    let name = path.display().to_string();
    let bytes = host::read_limited(path)?;
    let bytes = bytes.with_context(|| format!("there is no config file {name}"))?;
    Config::from_file_content(&bytes, &name)
}
