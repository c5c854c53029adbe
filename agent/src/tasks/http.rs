//! `/metrics` and `/healthz`.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::get;

use crate::context::Agent;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const BIND_RETRY: Duration = Duration::from_secs(30);

/// A port that is taken is no reason to stop watching for notices.
pub(crate) async fn serve(agent: Arc<Agent>, address: SocketAddr, with_metrics: bool) {
    let mut routes = Router::new().route("/healthz", get(health));
    if with_metrics {
        routes = routes.route("/metrics", get(metrics));
    }
    let routes = routes.with_state(agent);
    loop {
        let served = async {
            let listener = tokio::net::TcpListener::bind(address).await?;
            tracing::info!("serving HTTP on {}", listener.local_addr()?);
            axum::serve(listener, routes.clone()).await
        };
        if let Err(error) = served.await {
            tracing::error!(
                "cannot serve HTTP on {address}: {error}; free the port, or change it under [http]"
            );
        }
        tokio::time::sleep(BIND_RETRY).await;
    }
}

/// Fails only for what a restart could cure. A lost coordinator or metadata service is not that.
async fn health(State(agent): State<Arc<Agent>>) -> (StatusCode, &'static str) {
    if agent.health.is_alive() {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "the health checks have stopped\n")
    }
}

async fn metrics(State(agent): State<Arc<Agent>>) -> Response {
    agent.metrics.refresh(&agent.status.borrow(), agent.link.borrow().is_some());
    let mut text = String::new();
    match prometheus_client::encoding::text::encode(&mut text, &agent.registry) {
        Ok(()) => ([(CONTENT_TYPE, OPEN_METRICS)], text).into_response(),
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
