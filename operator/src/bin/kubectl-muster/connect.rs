//! The way to the API server.

use std::error::Error;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use jiff::fmt::rfc2822::DateTimeParser;
use jiff::{SignedDuration, Timestamp};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};
use kube::{Client, Config};

use crate::cli::{ConnectionOptions, LeaseChoice};

/// The Date header has whole seconds, so a smaller difference says nothing.
const MIN_CLOCK_OFFSET: SignedDuration = SignedDuration::from_secs(2);

#[derive(Clone)]
pub struct Connection {
    pub client: Client,
    pub server: String,
    pub request_timeout: Duration,
    pub lease: LeaseChoice,
    config: Config,
}

impl Connection {
    pub async fn open(options: &ConnectionOptions) -> Result<Self> {
        let config = load_config(options).await?;
        let url = &config.cluster_url;
        let host = url.host().unwrap_or_default();
        Ok(Self {
            server: url
                .port()
                .map_or(host.into(), |port| format!("{host}:{port}")),
            client: client(config.clone())?,
            request_timeout: options.request_timeout,
            lease: options.lease.clone(),
            config,
        })
    }

    /// The usual client repeats a request that gets 429, 503 or 504.
    pub fn client_without_retries(&self) -> Result<Client> {
        let mut config = self.config.clone();
        config.default_retry = false;
        client(config)
    }

    /// How far the API server's clock is ahead of ours. A Lease lasts seconds, so a workstation's
    /// clock could make a dead operator look alive.
    pub async fn clock_offset(&self) -> Option<SignedDuration> {
        let request = http::Request::get("/version")
            .body(Vec::new().into())
            .ok()?;
        let sent = Timestamp::now();
        let answer = tokio::time::timeout(self.request_timeout, self.client.send(request));
        let response = answer.await.ok()?.ok()?;
        let date = response.headers().get(http::header::DATE)?;
        offset_from(date.as_bytes(), sent, Timestamp::now())
    }
}

fn client(config: Config) -> Result<Client> {
    Client::try_from(config).map_err(|error| {
        let cause = describe(&error);
        anyhow!("cannot use the kubeconfig's credentials: {cause}")
    })
}

fn offset_from(date: &[u8], sent: Timestamp, received: Timestamp) -> Option<SignedDuration> {
    let server = DateTimeParser::new().parse_timestamp(date).ok()?;
    let offset = server.duration_since(server.max(sent).min(received));
    Some(if offset.abs() < MIN_CLOCK_OFFSET {
        SignedDuration::ZERO
    } else {
        offset
    })
}

async fn load_config(options: &ConnectionOptions) -> Result<Config> {
    let read = match &options.kubeconfig {
        Some(path) => Kubeconfig::read_from(path),
        None => Kubeconfig::read(),
    };
    let kubeconfig = match read {
        Ok(kubeconfig) => kubeconfig,
        // The parser's message quotes the file, which holds credentials.
        Err(KubeconfigError::Parse(_)) => {
            bail!("the kubeconfig is malformed; `kubectl config view` shows where")
        }
        Err(error) => {
            let unset = options.kubeconfig.is_none() && options.context.is_none();
            if unset && let Ok(config) = Config::incluster() {
                return Ok(config);
            }
            bail!("{error}; name a kubeconfig with --kubeconfig or KUBECONFIG");
        }
    };
    let contexts: Vec<_> = kubeconfig.contexts.iter().map(|c| c.name.clone()).collect();
    let choice = KubeConfigOptions {
        context: options.context.clone(),
        ..KubeConfigOptions::default()
    };
    match Config::from_custom_kubeconfig(kubeconfig, &choice).await {
        Err(KubeconfigError::LoadContext(_) | KubeconfigError::CurrentContextNotSet)
            if contexts.is_empty() =>
        {
            bail!("the kubeconfig has no context; name another file with --kubeconfig")
        }
        Err(error @ (KubeconfigError::LoadContext(_) | KubeconfigError::CurrentContextNotSet)) => {
            bail!("{error}; give --context one of: {}", contexts.join(", "))
        }
        loaded => loaded.context("cannot use the kubeconfig"),
    }
}

/// The server's own words, or else the innermost cause: the layers above only repeat it.
pub fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message.clone();
    }
    let mut cause: &dyn Error = error;
    while let Some(source) = cause.source() {
        cause = source;
    }
    cause.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_difference_that_the_round_trip_cannot_explain_is_an_offset() {
        let date = b"Fri, 25 Dec 2026 12:00:00 GMT";
        for (sent, received, seconds) in [
            ("12:00:00.9", "12:00:01", 0),
            ("11:59:50", "12:00:10", 0),
            ("11:54:59", "11:55:00", 300),
            ("13:00:00", "13:00:01", -3600),
        ] {
            let time = |clock| format!("2026-12-25T{clock}Z").parse().unwrap();
            let offset = offset_from(date, time(sent), time(received));
            assert_eq!(offset, Some(SignedDuration::from_secs(seconds)), "{sent}");
        }
    }
}
