//! Starts everything that only the leader does, and runs until one part of it fails.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use aws_config::SdkConfig;
use drover_aws::{AgentSettings, Cloud};
use drover_dashboard::Dashboard;
use drover_drain::Drainer;
use drover_endpoint::Endpoint;
use drover_interruption::queue::Queue;
use drover_interruption::sdk;
use drover_planner::snapshot::{AgentHealth, Observer};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt};
use tokio::runtime::{Builder, Runtime};
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

use super::flags::Run;
use super::service;
use crate::agents::health::agent_health;
use crate::agents::{Agents, QueueReader, authority};
use crate::cache::Cache;
use crate::reconcile::{Dependencies, Reconciler};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a quiet watch lasts.
const READ_TIMEOUT: Duration = Duration::from_secs(90);
const LISTING_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// What a coordinator sets up before it leads, so that a mistake shows at once and not at failover.
pub struct Clients {
    pub kube: Client,
    drainer: Drainer,
    aws: SdkConfig,
    pub cloud: Cloud,
    pub token_prefix: String,
    agent_address: String,
}

impl Clients {
    pub async fn connect(flags: &Run) -> Result<Self> {
        let aws = sdk::load().await;
        let mut config = kube::Config::infer()
            .await
            .context("cannot find the cluster; set KUBECONFIG, or run in a pod")?;
        // Without these, a list on a connection that has died would wait for ever.
        (config.connect_timeout, config.read_timeout) = (Some(CONNECT_TIMEOUT), Some(READ_TIMEOUT));
        config.reset_reader_on_write = true;
        let kube = Client::try_from(config.clone())?;
        let system = Api::<Namespace>::all(kube.clone()).get("kube-system").await;
        let system = system.with_context(|| {
            format!("cannot read the namespace kube-system from {}", config.cluster_url)
        })?;
        let token_prefix = system.uid().unwrap_or_default().chars().take(8).chain(['-']).collect();
        match kube.list_api_group_resources("drover.dev/v1").await {
            Err(kube::Error::Api(status)) if status.code == 404 => bail!(
                "drover's CRDs are not installed; run `drover crds | kubectl apply --server-side -f -`"
            ),
            found => drop(found.context("cannot look for drover's CRDs")?),
        }
        let cloud = Cloud::connect(&aws, flags.cloud_settings()).await?;
        Ok(Self {
            agent_address: service::agent_address(&kube, flags).await?,
            kube,
            drainer: Drainer::new(config)?,
            aws,
            cloud,
            token_prefix,
        })
    }
}

/// Dropping the future stops every task that it started.
pub async fn lead(
    flags: &Run,
    identity: &str,
    clients: Clients,
    cache: Arc<Cache>,
    dashboard: Dashboard,
) -> Result<()> {
    let Clients { kube, drainer, aws, cloud, token_prefix, agent_address } = clients;
    let observer = Observer {
        since: Timestamp::now(),
        token_prefix,
        start_timeout: flags.start_timeout,
        ..Observer::default()
    };
    let authority =
        authority::load_or_create(kube.clone(), &flags.namespace, &flags.cluster_name).await?;
    let agent_settings = AgentSettings {
        address: agent_address,
        ca: authority.certificate_pem().to_owned(),
        queue_url: flags.queue_url.clone(),
    };
    let for_doctor = (cloud.clone(), agent_settings.clone());
    let (cloud, clock) = (Arc::new(cloud), Arc::new(Timestamp::now));
    let offload = |work| drop(spawn_blocking(work));
    let dependencies =
        Dependencies { offload, kube, drainer, cloud, clock, cache, dashboard, agent_settings };
    let (reconciler, mut tasks) = Reconciler::start(identity, observer, dependencies);
    let coordinator = Arc::clone(&reconciler.coordinator);

    let doctor = Arc::new(super::doctor::Doctor::new(
        Arc::clone(&coordinator),
        for_doctor.0,
        for_doctor.1,
        flags,
    ));
    coordinator.dashboard.set_doctor(Box::new(move || {
        let doctor = Arc::clone(&doctor);
        Box::pin(async move { doctor.examine().await })
    }));

    // No agent can be admitted before this, and a fleet's refused handshakes would only delay it.
    let listed = async {
        while !coordinator.cache.read().claims.is_current() {
            sleep(Duration::from_millis(50)).await;
        }
    };
    timeout(LISTING_TIMEOUT, listed).await.context(
        "the NodeClaims could not be listed; the warnings above have the API server's answer",
    )?;
    let sts = sdk::sts(&aws).context("AWS has no region; set AWS_REGION")?;
    let settings =
        drover_endpoint::Settings::new(flags.agent_listen, flags.cluster_name.clone(), sts);
    let endpoint = {
        let _entered = agents_thread()?.enter();
        Endpoint::bind(settings, authority, Agents(Arc::clone(&coordinator)))?
    };

    if let Some(pod) = flags.pod.clone() {
        tasks.spawn(service::label_leader_pod(
            coordinator.kube.clone(),
            flags.namespace.clone(),
            pod,
        ));
    }
    let cache = Arc::clone(&coordinator.cache);
    let mut changes = endpoint.changes();
    tasks.spawn(async move {
        while changes.changed().await.is_ok() {
            cache.wake_debounced();
        }
    });
    if let Some(url) = flags.queue_url.clone().filter(|url| !url.contains("{instance_id}")) {
        let (queue, reader) = (Queue::new(&aws, url), QueueReader(endpoint.clone()));
        tasks.spawn(async move { queue.read(&reader).await });
    }
    let (mut changes, mut health) = (endpoint.changes(), health_of_agents(&endpoint));
    let agents = || {
        if changes.has_changed().unwrap_or(true) {
            changes.mark_unchanged();
            health = health_of_agents(&endpoint);
        }
        health.clone()
    };
    tokio::select! {
        outcome = reconciler.run(agents) => outcome,
        Some(ended) = tasks.join_next() => ended.context("a task failed").and_then(|()| bail!("a task ended early")),
    }
}

/// Handing each packet from thread to thread costs more than handling it, and a notice should not
/// wait behind a list of pods. The thread lasts as long as the process, which leads only once.
fn agents_thread() -> Result<&'static Runtime> {
    let runtime =
        Builder::new_multi_thread().worker_threads(1).thread_name("agents").enable_all().build();
    Ok(Box::leak(Box::new(runtime.context("cannot start the agents' thread")?)))
}

fn health_of_agents(endpoint: &Endpoint<Agents>) -> BTreeMap<String, Arc<AgentHealth>> {
    let agents = endpoint.agents().into_iter();
    agents.map(|(id, agent)| (id.to_string(), Arc::new(agent_health(&agent.status)))).collect()
}
