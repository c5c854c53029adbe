//! The probes that Kubernetes asks, and the metrics. None of them changes anything.

use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering};

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;
use axum::routing::get;
use jiff::Timestamp;
use tokio::net::TcpListener;

use crate::cache::Cache;
use crate::metrics;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

#[derive(Clone, Copy)]
pub enum Role {
    Starting,
    /// It reaches the API server and AWS, and has seen another coordinator in the Lease.
    Standby,
    Leader,
}

#[derive(Default)]
pub struct Status {
    pub cache: Arc<Cache>,
    role: AtomicU8,
}

impl Status {
    pub fn set_role(&self, role: Role) {
        self.role.store(role as u8, Ordering::Relaxed);
    }

    fn is(&self, role: Role) -> bool {
        self.role.load(Ordering::Relaxed) == role as u8
    }
}

pub async fn serve(listener: TcpListener, status: Arc<Status>) -> std::io::Result<()> {
    let routes = Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(ready))
        .route("/metrics", get(scrape));
    axum::serve(listener, routes.with_state(status)).await
}

/// A standby is ready too, or no rollout of two replicas would ever finish.
async fn ready(State(status): State<Arc<Status>>) -> (StatusCode, String) {
    let unsynced = if status.is(Role::Starting) {
        Some("AWS, the API server or the Lease")
    } else if status.is(Role::Standby) {
        return (StatusCode::OK, "standing by\n".to_owned());
    } else {
        status.cache.read().unsynced(Timestamp::now())
    };
    match unsynced {
        None => (StatusCode::OK, "leading\n".to_owned()),
        Some(part) => (StatusCode::SERVICE_UNAVAILABLE, format!("waiting for {part}\n")),
    }
}

async fn scrape(State(status): State<Arc<Status>>) -> Result<impl IntoResponse, StatusCode> {
    let gauges = status.is(Role::Leader).then(|| status.cache.read().gauges(Timestamp::now()));
    let text =
        metrics::encode(gauges, Timestamp::now()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(([(CONTENT_TYPE, OPEN_METRICS)], text))
}
