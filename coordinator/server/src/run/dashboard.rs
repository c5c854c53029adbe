//! Connects the web page to the coordinator.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use drover_api::labels::DASHBOARD_PORT;
use drover_dashboard::Dashboard;
use tokio::net::TcpListener;

/// Also returns the annotations by which the Lease leads the command line to the page.
pub async fn start(
    address: SocketAddr,
    cluster: &str,
    identity: &str,
) -> Result<(Dashboard, BTreeMap<String, String>)> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| {
        format!("cannot listen on {address}; choose another --dashboard-listen")
    })?;
    let annotations = [(DASHBOARD_PORT.to_owned(), listener.local_addr()?.port().to_string())];
    let dashboard = Dashboard::new(cluster, identity);
    tokio::spawn(dashboard.clone().serve(listener));
    Ok((dashboard, annotations.into()))
}
