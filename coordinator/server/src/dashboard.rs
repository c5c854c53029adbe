//! Connects the web page to the coordinator.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use anyhow::{Context, Result};
use drover_api::labels::DASHBOARD_PORT;
use drover_dashboard::Dashboard;
use drover_explain::Decision;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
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

/// An Event as an entry of the page's log. Those about pods would drown the rest, and the page
/// lists pending pods by workload.
pub fn decision(
    about: &ObjectReference,
    warning: bool,
    reason: &str,
    message: &str,
) -> Option<Decision> {
    Some(Decision {
        at: Timestamp::now(),
        warning,
        reason: reason.to_owned(),
        kind: about.kind.clone().filter(|kind| kind != "Pod")?,
        name: about.name.clone()?,
        message: message.to_owned(),
    })
}
