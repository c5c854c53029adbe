//! The probes that Kubernetes asks.

use std::sync::Arc;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::get;
use jiff::Timestamp;
use tokio::net::TcpListener;

use crate::store::Store;

pub async fn serve(listener: TcpListener, store: Arc<Store>) -> std::io::Result<()> {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready));
    axum::serve(listener, routes.with_state(store)).await
}

/// Only the leader fills its store, so only the leader is ready, and a Service sends agents to it.
async fn ready(State(store): State<Arc<Store>>) -> (StatusCode, String) {
    match store.read().lacking(Timestamp::now()) {
        None => (StatusCode::OK, "ok\n".to_owned()),
        Some(part) => (
            StatusCode::SERVICE_UNAVAILABLE,
            format!("standing by, or waiting for {part}\n"),
        ),
    }
}
