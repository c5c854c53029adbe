//! Starts everything that only the leader does, and runs until one part of it fails.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use aws_config::SdkConfig;
use drover_aws::{AgentSettings, Cloud};
use drover_dashboard::Dashboard;
use drover_drain::Drainer;
use drover_endpoint::Endpoint;
use drover_interruption::{queue::Queue, sdk};
use drover_planner::snapshot::Observer;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Namespace;
use kube::{Api, Client, ResourceExt};
use tokio::task::JoinSet;

use crate::agents::{Agents, QueueReader};
use crate::aws_watch::watch_aws;
use crate::events::Events;
use crate::executor::Terminator;
use crate::flags::Run;
use crate::store::{Store, watch_cluster};
use crate::{Coordinator, authority, round, service};

/// What a coordinator sets up before it leads, so that a mistake shows at once and not at failover.
pub struct Clients {
    pub kube: Client,
    drainer: Drainer,
    aws: SdkConfig,
    pub cloud: Cloud,
    token_prefix: String,
    agent_address: String,
}

impl Clients {
    pub async fn connect(flags: &Run) -> Result<Self> {
        let aws = sdk::load().await;
        let config = kube::Config::infer()
            .await
            .context("cannot find the cluster; set KUBECONFIG, or run in a pod")?;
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
    store: Arc<Store>,
    dashboard: Dashboard,
) -> Result<()> {
    let Clients { kube, drainer, aws, cloud, token_prefix, agent_address } = clients;
    store.update(|state| {
        state.observer = Observer {
            since: Timestamp::now(),
            token_prefix,
            start_timeout: flags.start_timeout,
            seeks_savings: false,
        }
    });
    let authority =
        authority::load_or_create(kube.clone(), &flags.namespace, &flags.cluster_name).await?;
    let agent_settings = AgentSettings {
        address: agent_address,
        ca: authority.certificate_pem().to_owned(),
        queue_url: flags.queue_url.clone(),
    };
    let (events, write_events) = Events::new(kube.clone(), identity, dashboard.clone());
    let (terminator, make_terminations) = Terminator::new(cloud.clone());
    let coordinator = Arc::new(Coordinator {
        kube,
        drainer,
        cloud,
        store,
        events,
        dashboard,
        terminator,
        agent_settings,
        warm_lock: tokio::sync::Mutex::default(),
    });

    let sts = sdk::sts(&aws).context("AWS has no region; set AWS_REGION")?;
    let settings =
        drover_endpoint::Settings::new(flags.agent_listen, flags.cluster_name.clone(), sts);
    let endpoint = Endpoint::bind(settings, authority, Agents(Arc::clone(&coordinator)))?;

    let mut tasks = JoinSet::new();
    let shared = || Arc::clone(&coordinator);
    if let Some(pod) = flags.pod.clone() {
        tasks.spawn(service::attract_agents(
            coordinator.kube.clone(),
            flags.namespace.clone(),
            pod,
        ));
    }
    tasks.spawn(write_events);
    tasks.spawn(make_terminations);
    let (for_cluster, for_aws, for_agents) = (shared(), shared(), shared());
    tasks.spawn(async move { watch_cluster(&for_cluster).await });
    tasks.spawn(async move { watch_aws(&for_aws).await });
    let mut changes = endpoint.changes();
    tasks.spawn(async move {
        while changes.changed().await.is_ok() {
            for_agents.store.wake();
        }
    });
    if let Some(url) = flags.queue_url.clone().filter(|url| !url.contains("{instance_id}")) {
        let (queue, reader) = (Queue::new(&aws, url), QueueReader(endpoint.clone()));
        tasks.spawn(async move { queue.read(&reader).await });
    }
    tokio::select! {
        outcome = round::run(shared(), endpoint) => outcome,
        Some(ended) = tasks.join_next() => ended.context("a task failed").and_then(|()| bail!("a task ended early")),
    }
}
