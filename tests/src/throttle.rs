//! A hop to the API server that answers chosen requests as an overloaded one does.

use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use axum::body::Body;
use axum::response::{IntoResponse, Response};
use axum::serve::ListenerExt;
use bytes::Bytes;
use http::request::Parts;
use http::{StatusCode, header};
use parking_lot::Mutex;

use crate::background::{self, Task};
use crate::{ControlPlane, OPERATOR_USER};

type Rule = Box<dyn FnMut(&Parts) -> Option<Duration> + Send>;

/// It takes plain HTTP, and acts as [`OPERATOR_USER`]. Hand its port to
/// [`crate::OperatorCommand::through_plain_port`].
pub struct Throttle {
    port: u16,
    rule: Arc<Mutex<Rule>>,
    _task: Task,
}

impl Throttle {
    pub async fn start(plane: &ControlPlane) -> Result<Self> {
        let kubeconfig = plane.kubeconfig_for(OPERATOR_USER, &["system:masters"]);
        let mut config = kubeconfig.config().await?;
        config.default_retry = false;
        let client = background::enter(|| kube::Client::try_from(config))?;
        let rule: Arc<Mutex<Rule>> = Arc::new(Mutex::new(Box::new(|_| None)));
        let shared = rule.clone();
        let handler = move |head: Parts, body: Bytes| {
            let wait = shared.lock()(&head);
            answer(client.clone(), head, body, wait)
        };
        let listener = background::listen(std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?)?;
        Ok(Self {
            port: listener.local_addr()?.port(),
            rule,
            _task: Task::spawn(async {
                let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
                let _ = axum::serve(listener, axum::Router::new().fallback(handler)).await;
            }),
        })
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    /// `rule` sees each request as it arrives, and gives the Retry-After of those to refuse.
    pub fn refuse(&self, rule: impl FnMut(&Parts) -> Option<Duration> + Send + 'static) {
        *self.rule.lock() = Box::new(rule);
    }
}

async fn answer(
    client: kube::Client,
    mut head: Parts,
    body: Bytes,
    wait: Option<Duration>,
) -> Response {
    if let Some(wait) = wait {
        let headers = [(header::RETRY_AFTER, wait.as_secs().to_string())];
        let text = "Too many requests, please try again later.\n";
        return (StatusCode::TOO_MANY_REQUESTS, headers, text).into_response();
    }
    head.headers.remove(header::HOST);
    match client
        .send(http::Request::from_parts(head, body.into()))
        .await
    {
        Ok(response) => response.map(Body::new),
        Err(error) => (StatusCode::BAD_GATEWAY, error.to_string()).into_response(),
    }
}
