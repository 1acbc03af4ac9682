//! An IMDSv2 client that is patient with a network that is still coming up.
//!
//! The SDK's client will not do: it retries neither 429 nor timeouts, and cannot return gzip.
//! This one never uses a proxy, and keeps one connection.

mod endpoint;
mod failure;

use std::time::Duration;

use anyhow::{Result, anyhow};
use bytes::Bytes;
use http::{HeaderValue, Method, Request, StatusCode};
use http_body_util::{BodyExt, Empty, LengthLimitError, Limited};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use tokio::time::{Instant, sleep_until, timeout};
use tracing::warn;

pub use endpoint::ImdsUrls;
pub use failure::Failure;

use crate::retry::Delays;

/// Four times what EC2 allows for userdata, the largest item.
pub const MAX_BODY_BYTES: usize = 64 * 1024;
/// A stale token costs only a 401, so ask for the longest life.
const TOKEN_SECONDS: &str = "21600";
/// IMDS answers in milliseconds. The allowance doubles after each timeout, for one that does not.
const FIRST_TIMEOUT: Duration = Duration::from_secs(1);
const LONGEST_TIMEOUT: Duration = Duration::from_secs(16);
const FIRST_DELAY: Duration = Duration::from_millis(100);
const LONGEST_DELAY: Duration = Duration::from_secs(3);

pub struct Imds {
    client: Client<HttpConnector, Empty<Bytes>>,
    endpoints: ImdsUrls,
    token: Option<HeaderValue>,
    request_timeout: Duration,
    patience: Duration,
    deadline: Instant,
    date: Option<HeaderValue>,
}

impl Imds {
    /// All reads together get `patience`, until [`Self::renew_deadline`].
    pub fn new(endpoints: ImdsUrls, patience: Duration) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        // Shorter than any request's timeout, which tells "no route" from "no reply".
        connector.set_connect_timeout(Some(FIRST_TIMEOUT * 3 / 4));
        Self {
            client: Client::builder(TokioExecutor::new()).build(connector),
            endpoints,
            token: None,
            request_timeout: FIRST_TIMEOUT,
            patience,
            deadline: Instant::now() + patience,
            date: None,
        }
    }

    pub fn renew_deadline(&mut self) {
        self.deadline = Instant::now() + self.patience;
    }

    /// The endpoint that answered last.
    pub fn endpoint(&self) -> &str {
        self.endpoints.current()
    }

    /// The `Date` header of the last answer.
    pub fn date(&self) -> Option<&str> {
        self.date.as_ref()?.to_str().ok()
    }

    /// Reads an item under `/latest/` that an instance may lack.
    pub async fn optional(&mut self, path: &str) -> Result<Option<Bytes>> {
        self.patiently(path, false).await
    }

    /// Reads an item that every instance has, and so takes a 404 for "not yet".
    pub async fn required(&mut self, path: &str) -> Result<Bytes> {
        Ok(self.patiently(path, true).await?.unwrap_or_default())
    }

    async fn patiently(&mut self, path: &str, required: bool) -> Result<Option<Bytes>> {
        let mut delays = Delays::new(FIRST_DELAY, LONGEST_DELAY);
        let mut last: Option<Failure> = None;
        loop {
            let failure = match self.once(path).await {
                Ok(None) if required => Failure::Missing,
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            if failure == Failure::TooLarge || Instant::now() >= self.deadline {
                let (endpoints, patience) = (&self.endpoints, self.patience);
                // Of two endpoints, the one that took a connection has the real story.
                let failure = last.filter(|_| failure.is_unreachable()).unwrap_or(failure);
                return Err(anyhow!(
                    "cannot read {path} from IMDS at {endpoints} within {patience:?}: {failure}"
                ));
            }
            if last.is_none() {
                warn!("IMDS is not ready, retrying: {failure}");
            }
            if last.is_none() || !failure.is_unreachable() {
                last = Some(failure);
            }
            sleep_until(self.deadline.min(Instant::now() + delays.next())).await;
        }
    }

    /// One try. `None` is a 404.
    pub async fn once(&mut self, path: &str) -> Result<Option<Bytes>, Failure> {
        let path = format!("/latest/{path}");
        let mut answer = self.get(&path).await?;
        if answer.0 == StatusCode::UNAUTHORIZED {
            // The token has expired, or did not survive hibernation.
            self.token = None;
            answer = self.get(&path).await?;
        }
        match answer {
            (StatusCode::OK, body) => Ok(Some(body)),
            (StatusCode::NOT_FOUND, _) => Ok(None),
            (status, _) => Err(Failure::Status(status)),
        }
    }

    async fn get(&mut self, path: &str) -> Result<(StatusCode, Bytes), Failure> {
        let token = match self.token.clone() {
            Some(token) => token,
            None => (self.new_token().await).inspect_err(|_| self.endpoints.try_next())?,
        };
        self.token = Some(token.clone());
        let header = ("x-aws-ec2-metadata-token", token);
        self.send(Method::GET, path, header).await
    }

    async fn new_token(&mut self) -> Result<HeaderValue, Failure> {
        let seconds = HeaderValue::from_static(TOKEN_SECONDS);
        let header = ("x-aws-ec2-metadata-token-ttl-seconds", seconds);
        match self.send(Method::PUT, "/latest/api/token", header).await {
            Ok((StatusCode::OK, body)) => parse_token(&body).ok_or(Failure::BadToken),
            Ok((status, _)) => Err(Failure::Status(status)),
            Err(Failure::Silent) => Err(Failure::TokenLost),
            Err(failure) => Err(failure),
        }
    }

    async fn send(
        &mut self,
        method: Method,
        path: &str,
        (name, value): (&str, HeaderValue),
    ) -> Result<(StatusCode, Bytes), Failure> {
        let request = Request::builder()
            .method(method)
            .uri(format!("{}{path}", self.endpoints.current()))
            .header(name, value)
            .header(http::header::CONTENT_LENGTH, 0)
            .body(Empty::new())
            .map_err(|error| Failure::Broken(error.to_string()))?;
        let exchange = async {
            let (head, body) = self.client.request(request).await?.into_parts();
            match Limited::new(body, MAX_BODY_BYTES).collect().await {
                Ok(body) => Ok((head, body.to_bytes())),
                Err(error) if error.is::<LengthLimitError>() => Err(Failure::TooLarge),
                Err(error) => Err(Failure::Broken(error.to_string())),
            }
        };
        // A request may overrun the deadline, but only by the shortest allowance.
        let left = self.deadline.saturating_duration_since(Instant::now());
        let allowance = self.request_timeout.min(left.max(FIRST_TIMEOUT));
        let Ok(outcome) = timeout(allowance, exchange).await else {
            self.request_timeout = LONGEST_TIMEOUT.min(self.request_timeout * 2);
            return Err(Failure::Silent);
        };
        let (mut head, body) = outcome?;
        self.date = head.headers.remove(http::header::DATE);
        Ok((head.status, body))
    }
}

fn parse_token(body: &[u8]) -> Option<HeaderValue> {
    let token = body.trim_ascii();
    if token.is_empty() || !token.iter().all(u8::is_ascii_graphic) {
        return None;
    }
    let mut token = HeaderValue::from_bytes(token).ok()?;
    token.set_sensitive(true);
    Some(token)
}
