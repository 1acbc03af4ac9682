//! Joins an EC2 instance to a Kubernetes cluster from instance metadata alone.

mod capacity;
mod cli;
mod cloud_init;
mod cluster;
mod config;
mod configure;
mod credentials;
mod doctor;
mod facts;
mod flags;
#[cfg(test)]
mod fuzz;
mod hook;
mod host;
mod imds;
mod install;
mod join;
mod options;
mod paths;
mod pool;
mod process;
mod report;
mod retry;
mod run;
mod state;
mod systemd;
mod text;
mod units;

use clap::Parser;

pub use cli::main;

/// What `nodeup kubelet-args` prints, given its `flags`: one `--name=value` an item.
///
/// `imds_endpoint` is IMDS's base URL, and may have a path prefix.
pub async fn kubelet_args(imds_endpoint: &str, flags: &[&str]) -> anyhow::Result<Vec<String>> {
    let command = options::KubeletArgs::try_parse_from(flags)?;
    command.flags(imds::Endpoints::only(imds_endpoint)?).await
}
