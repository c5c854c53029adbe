//! Joins the health monitor to the agent: the `probe` command, and the Node's conditions and Events.

use std::{
    io::{self, Write},
    path::Path,
    sync::Arc,
};

use drover_health::{Config, Monitor, NvmlCommand};
use drover_protocol::report::Report;
use prometheus_client::registry::Registry;
use tokio::sync::watch;

use super::{health_node, kube_node::NodeHandle};

/// The hidden subcommand that calls `drover_health::serve_nvml`.
const NVML_SUBCOMMAND: &str = "nvml-probe";

/// Probes the machine for as long as a clone of it lives.
#[derive(Clone, Debug)]
pub(crate) struct Health(Arc<Monitor>);

impl Health {
    pub(crate) fn start(config: &Config, host_root: &Path, state_dir: &Path) -> Self {
        Self(Arc::new(Monitor::start(
            config,
            host_root,
            state_dir,
            NvmlCommand::this_program(&[NVML_SUBCOMMAND]),
        )))
    }

    pub(crate) fn reports(&self) -> watch::Receiver<Report> {
        self.0.reports()
    }

    pub(crate) fn register(&self, registry: &mut Registry) {
        self.0.register(registry);
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.0.is_alive()
    }

    /// Keeps the Node's conditions and Events up to date.
    pub(crate) async fn publish(self, node: NodeHandle) {
        tokio::join!(
            health_node::keep_conditions(self.0.status(), &node),
            health_node::send_events(self.0.status(), &node)
        );
    }
}

/// Prints what one look at the machine finds. A fault is a result, not a failure.
pub(crate) async fn probe(config: &Config, host_root: &Path, json: bool) -> anyhow::Result<()> {
    anyhow::ensure!(
        host_root.is_dir(),
        "--host-root {} is not a folder; give the one where the host's / is mounted",
        host_root.display()
    );
    let status =
        Monitor::once(config, host_root, NvmlCommand::this_program(&[NVML_SUBCOMMAND])).await;
    let text =
        if json { serde_json::to_string_pretty(&status)? + "\n" } else { status.to_string() };
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}
