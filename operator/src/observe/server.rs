//! `/metrics`, `/healthz` and `/readyz`.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::{Arc, OnceLock};

use anyhow::{Context as _, Result};
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::{StatusCode, header};
use tokio::net::TcpListener;
use tokio::time::Instant;

use super::{Health, Metrics};
use crate::cloud::Quota;
use crate::context::Context;
use crate::nodes::{Census, Fleet};

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

pub struct Endpoints {
    pub metrics: Arc<Metrics>,
    pub health: Arc<Health>,
    pub fleet: Arc<Fleet>,
    /// Set when this replica starts to act.
    pub acting: OnceLock<Arc<Context>>,
}

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    let listener = match TcpListener::bind(address).await {
        // `:PORT` means every address, also on a host that has IPv6 turned off.
        Err(_) if address.ip() == Ipv6Addr::UNSPECIFIED => {
            TcpListener::bind((Ipv4Addr::UNSPECIFIED, address.port())).await
        }
        result => result,
    };
    let listener = listener.with_context(|| {
        format!("cannot listen on {address}; choose another --metrics-bind-address (port 0 picks a free one)")
    })?;
    tracing::info!(address = %listener.local_addr()?, "serving metrics and health");
    Ok(listener)
}

pub async fn serve(listener: TcpListener, endpoints: Arc<Endpoints>) {
    let router = Router::new()
        .route("/metrics", get(metrics))
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .with_state(endpoints);
    if let Err(error) = axum::serve(listener, router).await {
        tracing::error!(%error, "cannot serve metrics and health");
    }
}

async fn metrics(State(endpoints): State<Arc<Endpoints>>) -> Response {
    let Endpoints {
        metrics,
        fleet,
        acting,
        ..
    } = &*endpoints;
    if let Some(context) = acting.get() {
        let now = Instant::now();
        metrics.set_census(&fleet.census());
        for quota in Quota::ALL {
            metrics.set_limiter_rate(quota, context.limiter.rate(quota));
        }
        metrics.set_limiter_queue(Quota::Instances, context.inventory.lock().backlog(now));
        metrics.set_limiter_queue(Quota::Topology, context.topology.lock().backlog(now));
    } else {
        // A standby has looked nothing up, and its guesses would fire alerts.
        metrics.set_census(&Census {
            nodes: fleet.len(),
            ..Census::default()
        });
    }
    ([(header::CONTENT_TYPE, OPEN_METRICS)], metrics.encode()).into_response()
}

async fn healthz(State(endpoints): State<Arc<Endpoints>>) -> Response {
    verdict(endpoints.health.liveness(endpoints.fleet.queue.len()))
}

async fn readyz(State(endpoints): State<Arc<Endpoints>>) -> Response {
    verdict(endpoints.health.readiness(endpoints.fleet.queue.len()))
}

fn verdict(result: Result<(), String>) -> Response {
    match result {
        Ok(()) => "ok\n".into_response(),
        Err(why) => (StatusCode::SERVICE_UNAVAILABLE, format!("{why}\n")).into_response(),
    }
}
