//! A hop to the API server that can hold back what watches say, while every other request passes.

use std::sync::Arc;

use axum::body::Body;
use bytes::Bytes;
use futures::StreamExt;
use http::request::Parts;
use http::{Method, header};
use muster_testbed::{OPERATOR_USER, Task, TestBed};
use parking_lot::Mutex;
use serde_json::Value;
use tokio::sync::watch;

pub struct HeldWatch {
    pub port: u16,
    held: watch::Sender<bool>,
    delete_options: Arc<Mutex<Vec<Value>>>,
    _task: Task,
}

impl HeldWatch {
    /// Takes plain HTTP, and acts as the operator's user.
    pub async fn start(bed: &TestBed) -> Self {
        let kubeconfig = bed.plane.kubeconfig_for(OPERATOR_USER, &["system:masters"]);
        let client = kubeconfig.client().await.unwrap();
        let (held, is_held) = watch::channel(false);
        let delete_options = Arc::<Mutex<Vec<Value>>>::default();
        let log = delete_options.clone();
        let handler = move |head: Parts, body: Bytes| {
            if head.method == Method::DELETE {
                log.lock().push(serde_json::from_slice(&body).unwrap());
            }
            forward(client.clone(), head, body, is_held.clone())
        };
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        Self {
            port: listener.local_addr().unwrap().port(),
            held,
            delete_options,
            _task: Task::spawn(async {
                let _ = axum::serve(listener, axum::Router::new().fallback(handler)).await;
            }),
        }
    }

    pub fn hold(&self) {
        self.held.send_replace(true);
    }

    /// Delivers what was held back, late.
    pub fn release(&self) {
        self.held.send_replace(false);
    }

    /// The body of each DELETE so far.
    pub fn delete_options(&self) -> Vec<Value> {
        self.delete_options.lock().clone()
    }
}

async fn forward(
    client: kube::Client,
    mut head: Parts,
    body: Bytes,
    is_held: watch::Receiver<bool>,
) -> http::Response<Body> {
    let is_watch = head
        .uri
        .query()
        .is_some_and(|all| all.contains("watch=true"));
    head.headers.remove(header::HOST);
    let response = client.send(http::Request::from_parts(head, body.into()));
    response.await.unwrap().map(|body| {
        let chunks = Body::new(body).into_data_stream();
        Body::from_stream(chunks.then(move |chunk| {
            let mut is_held = is_held.clone();
            async move {
                let _ = is_held.wait_for(|held| !(is_watch && *held)).await;
                chunk
            }
        }))
    })
}
