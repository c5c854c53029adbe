//! What the agent's tasks share.

use std::path::PathBuf;

use aws_config::SdkConfig;
use drover_protocol::AgentStatus;
use prometheus_client::registry::Registry;
use quinn::Connection;
use tokio::sync::watch;

use crate::clients::health::Health;
use crate::clients::imds::{Identity, Imds};
use crate::clients::journal::Journal;
use crate::clients::kube_node::NodeHandle;
use crate::clients::metrics::Metrics;
use crate::clients::webhook::Webhook;
use crate::config::Config;

pub(crate) struct Agent {
    pub config: Config,
    pub host_root: PathBuf,
    pub identity: Identity,
    pub imds: Imds,
    pub sdk: SdkConfig,
    pub journal: Journal,
    pub node: NodeHandle,
    pub health: Health,
    pub webhook: Option<Webhook>,
    pub status: watch::Sender<AgentStatus>,
    pub link: watch::Sender<Option<Link>>,
    pub metrics: Metrics,
    pub registry: Registry,
}

/// A connection that the coordinator has accepted, by sending its first orders.
#[derive(Clone)]
pub(crate) struct Link {
    pub connection: Connection,
    pub reads_queue: bool,
}

impl Agent {
    /// Changes the status. The coordinator hears of it only if it differs.
    pub(crate) fn report(&self, change: impl FnOnce(&mut AgentStatus)) {
        self.status.send_if_modified(|status| {
            let before = status.clone();
            change(status);
            *status != before
        });
    }
}
