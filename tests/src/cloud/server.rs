//! The loopback listeners.

use std::net::{IpAddr, SocketAddr, TcpListener};

use anyhow::{Context, Result};
use axum::serve::ListenerExt;
use bytes::Bytes;
use http::{HeaderMap, Method, Uri};

use super::{Shared, api, imds};
use crate::background::{self, Task};
use crate::port::Port;

/// Serves the AWS APIs at `/`, the IMDS of instance `root` at `/latest/`, and any instance's at
/// `/imds/ID/latest/`.
pub(super) fn serve(listener: TcpListener, shared: Shared, root: String) -> Result<Task> {
    let handler = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
        let (shared, root) = (shared.clone(), root.clone());
        async move {
            if method == Method::POST {
                return api::answer(shared, &headers, body).await;
            }
            let prefixed = uri.path().strip_prefix("/imds/");
            let prefixed = prefixed.and_then(|rest| Some(rest.split_at(rest.find('/')?)));
            let (id, path) = prefixed.unwrap_or((&root, uri.path()));
            imds::answer(shared, id, &method, path, &headers).await
        }
    };
    let listener = background::listen(listener)?.tap_io(|stream| drop(stream.set_nodelay(true)));
    let router = axum::Router::new().fallback(handler);
    Ok(Task::spawn(async move {
        let _ = axum::serve(listener, router).await;
    }))
}

/// One instance's metadata service at the root of a port of its own, which refuses connections
/// until [`Self::listen`] is called.
pub struct ImdsServer {
    address: SocketAddr,
    shared: Shared,
    id: String,
    task: Option<Task>,
    _port: Port,
}

impl ImdsServer {
    pub(super) fn reserve(shared: Shared, id: &str, host: IpAddr) -> Result<Self> {
        anyhow::ensure!(host.is_loopback(), "{host} is not a loopback address");
        let port = Port::reserve()?;
        Ok(Self {
            address: SocketAddr::new(host, port.number()),
            shared,
            id: id.into(),
            task: None,
            _port: port,
        })
    }

    pub fn endpoint(&self) -> String {
        format!("http://{}", self.address)
    }

    pub fn listen(&mut self) -> Result<()> {
        let listener = TcpListener::bind(self.address);
        let listener = listener.with_context(|| format!("cannot listen on {}", self.address))?;
        self.task = Some(serve(listener, self.shared.clone(), self.id.clone())?);
        Ok(())
    }
}
