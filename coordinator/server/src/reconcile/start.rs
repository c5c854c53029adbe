//! Starts the tasks that watch and write.

use std::sync::Arc;

use drover_cloud::provider::{AgentSettings, CloudProvider};
use drover_dashboard::Dashboard;
use drover_drain::Drainer;
use drover_planner::snapshot::Observer;
use tokio::task::JoinSet;

use crate::cache::Cache;
use crate::context::{Clock, Coordinator};
use crate::events::Events;
use crate::terminator::Terminator;
use crate::watch::{watch_cloud, watch_cluster};

pub struct Dependencies {
    pub kube: kube::Client,
    pub drainer: Drainer,
    pub cloud: Arc<dyn CloudProvider>,
    pub clock: Clock,
    pub cache: Arc<Cache>,
    pub dashboard: Dashboard,
    pub agent_settings: AgentSettings,
}

impl Coordinator {
    /// Also returns the tasks that watch and write for it, none of which ends by itself.
    pub fn start(
        identity: &str,
        observer: Observer,
        dependencies: Dependencies,
    ) -> (Arc<Self>, JoinSet<()>) {
        let Dependencies { kube, drainer, cloud, clock, cache, dashboard, agent_settings } =
            dependencies;
        cache.update(|state| state.observer = observer);
        let (events, write_events) = Events::new(kube.clone(), identity, dashboard.clone());
        let (terminator, make_terminations) = Terminator::new(Arc::clone(&cloud));
        let this = Arc::new(Self {
            kube,
            drainer,
            cloud,
            clock,
            cache,
            events,
            dashboard,
            terminator,
            agent_settings,
            warm_lock: tokio::sync::Mutex::default(),
        });
        let mut tasks = JoinSet::new();
        tasks.spawn(write_events);
        tasks.spawn(make_terminations);
        let (for_cluster, for_aws) = (Arc::clone(&this), Arc::clone(&this));
        tasks.spawn(async move { watch_cluster(&for_cluster).await });
        tasks.spawn(async move { watch_cloud(&for_aws).await });
        (this, tasks)
    }
}
