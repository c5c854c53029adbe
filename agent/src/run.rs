//! Puts the agent together, and runs its tasks side by side on one thread.
//!
//! The tasks share the journal and the status, and wait for nothing else of each other. None of
//! them ever ends, so if one does the process exits, and systemd starts it again.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail};
use drover_interruption::sdk;
use drover_protocol::error_chain;
use jiff::Timestamp;
use prometheus_client::registry::Registry;
use sd_notify::NotifyState;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::clients::health::Health;
use crate::clients::imds::{self, Identity, Imds};
use crate::clients::journal::Journal;
use crate::clients::kube_node::NodeHandle;
use crate::clients::metrics::Metrics;
use crate::clients::service::{self, Exit, Signals};
use crate::clients::webhook::Webhook;
use crate::config::{Config, under};
use crate::context::Agent;
use crate::tasks::responder::Responder;

const STATE_FOLDER: &str = "/var/lib/drover";

pub(crate) async fn run(
    config: Config,
    host_root: PathBuf,
    reload: &dyn Fn() -> Result<Config>,
) -> Result<Exit> {
    let endpoint = imds::endpoint(config.aws.metadata_endpoint.as_ref())?;
    let mut signals = Signals::new(reload)?;
    // The boot must not wait on the network for our sake.
    sd_notify::notify(&[NotifyState::Ready])?;
    let agent = tokio::select! {
        agent = Agent::new(config, host_root, endpoint) => Arc::new(agent?),
        exit = signals.exit() => return Ok(exit),
    };
    let mut tasks = agent.start();
    let exit = tokio::select! {
        ended = tasks.join_next() => bail!("one of the agent's tasks ended: {ended:?}"),
        exit = signals.exit() => exit,
    };
    if exit == Exit::Stop {
        agent.drain_for_shutdown().await;
        tracing::info!("stopping");
    }
    if let Some(link) = agent.link.send_replace(None) {
        link.connection.close(0u32.into(), b"the agent is stopping");
    }
    // The pause lets the goodbye leave the socket.
    tokio::join!(agent.journal.saved(), sleep(Duration::from_millis(20)));
    Ok(exit)
}

impl Agent {
    async fn new(config: Config, host_root: PathBuf, endpoint: String) -> Result<Self> {
        let state_folder = under(&host_root, Path::new(STATE_FOLDER));
        let health = Health::start(&config.health, &host_root, &state_folder);
        let imds = Imds::new(endpoint.clone())?;
        let identity = identify(&imds, &endpoint).await;
        let region = config.aws.region.as_ref().unwrap_or(&identity.region);
        let aws_endpoint =
            config.aws.endpoint.as_ref().map(|url| url.as_str().trim_end_matches('/'));
        let sdk = sdk::load_with(Some(&endpoint), Some(region), aws_endpoint).await;

        let journal = Journal::open(&state_folder, &identity.instance_id);
        let (boot_id, booted) = this_boot(&host_root);
        journal.update(|state| state.boot(&boot_id, booted, Timestamp::now()));

        let (metrics, mut registry) = (Metrics::default(), Registry::default());
        metrics.register(&mut registry);
        health.register(&mut registry);
        Ok(Self {
            node: NodeHandle::new(config.kubernetes.events && !config.dry_run),
            webhook: config.webhook.as_ref().map(Webhook::new).transpose()?,
            status: watch::Sender::default(),
            link: watch::Sender::default(),
            config,
            host_root,
            identity,
            imds,
            sdk,
            journal,
            health,
            metrics,
            registry,
        })
    }

    fn start(self: &Arc<Self>) -> JoinSet<()> {
        let Self { config, identity, .. } = &**self;
        let mode = if config.coordinator.is_some() { "with a coordinator" } else { "standalone" };
        tracing::info!(
            "drover-agent {} runs on {}, {mode}",
            env!("CARGO_PKG_VERSION"),
            identity.instance_id
        );
        let mut tasks = JoinSet::new();
        macro_rules! spawn {
            (|$agent:ident| $task:expr) => {{
                let $agent = self.clone();
                tasks.spawn(async move { $task.await });
            }};
        }
        spawn!(|agent| agent.keep_status());
        spawn!(|agent| agent.journal.keep_saving());
        spawn!(|agent| agent.watch_metadata());
        spawn!(|agent| agent.node.maintain(
            &agent.config.kubernetes,
            &agent.host_root,
            &agent.identity
        ));
        if config.dry_run {
            spawn!(|agent| agent.rehearse());
        } else {
            spawn!(|agent| Responder::new(&agent).run());
            spawn!(|agent| agent.tend_hooks());

            tokio::spawn(self.health.clone().publish(self.node.clone()));
        }
        if let Some(coordinator) = config.coordinator.clone() {
            spawn!(|agent| agent.keep_link(&coordinator));
        }
        if let Some(queue) = config.queue.clone() {
            spawn!(|agent| agent.read_queue(&queue.url));
        }
        if let Some(address) = config.http.listen {
            spawn!(|agent| crate::tasks::http::serve(agent, address, true));
        }
        if let Some(address) =
            config.http.health_listen.filter(|address| config.http.listen != Some(*address))
        {
            spawn!(|agent| crate::tasks::http::serve(agent, address, false));
        }
        tasks
    }
}

async fn identify(imds: &Imds, endpoint: &str) -> Identity {
    let mut attempts = 0u64;
    loop {
        match imds.identity().await {
            Ok(identity) => return identity,
            Err(error) if attempts.is_multiple_of(60) => tracing::warn!(
                "waiting for the metadata service at {endpoint}: {}; in a pod, use the host's network",
                error_chain(&*error)
            ),
            Err(_) => {}
        }
        attempts += 1;
        service::feed_watchdog();
        sleep(Duration::from_secs(1)).await;
    }
}

/// The kernel's id for this boot, and when it began.
fn this_boot(host_root: &Path) -> (String, Option<Timestamp>) {
    let read = |path| std::fs::read_to_string(host_root.join(path)).unwrap_or_default();
    let stat = read("proc/stat");
    let seconds = stat.lines().find_map(|line| line.strip_prefix("btime ")?.trim().parse().ok());
    let booted = seconds.and_then(|seconds| Timestamp::from_second(seconds).ok());
    (read("proc/sys/kernel/random/boot_id").trim().to_owned(), booted)
}
