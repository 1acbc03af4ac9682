//! The operator's way to the API server.

use std::time::Duration;

use anyhow::{Context as _, Result};
use http::header;
use kube::Config;
use kube::config::{KubeConfigOptions, Kubeconfig};

const CONNECT_DEADLINE: Duration = Duration::from_secs(5);

/// Reads the kubeconfig or the service account, and connects to nothing.
pub async fn load_config(kubeconfig: Option<&str>) -> Result<Config> {
    let mut config = match kubeconfig.filter(|path| !path.is_empty()) {
        Some(path) => read_kubeconfig(path)
            .await
            .with_context(|| format!("--kubeconfig={path}"))?,
        None => Config::incluster().context("not running in a pod; pass --kubeconfig=FILE")?,
    };
    config.default_retry = false;
    config.connect_timeout = Some(CONNECT_DEADLINE);
    // The API server also takes the field manager's name from this.
    let agent = concat!("muster-operator/", env!("CARGO_PKG_VERSION"));
    config
        .headers
        .push((header::USER_AGENT, header::HeaderValue::from_static(agent)));
    Ok(config)
}

async fn read_kubeconfig(path: &str) -> Result<Config> {
    let file = Kubeconfig::read_from(path).map_err(|error| match error {
        // The parser's message quotes the file, which holds credentials.
        kube::config::KubeconfigError::Parse(_) => {
            anyhow::anyhow!(
                "this is no valid kubeconfig; `kubectl --kubeconfig FILE config view` shows why"
            )
        }
        other => other.into(),
    })?;
    Ok(Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?)
}
