//! The part of a leader that observes and acts. All that it knows of the world it is handed, so
//! the simulation runs the same code.

use std::sync::Arc;

use drover_aws::AgentSettings;
use drover_dashboard::Dashboard;
use drover_drain::Drainer;
use drover_planner::snapshot::Observer;
use jiff::Timestamp;
use tokio::task::JoinSet;

use crate::aws_watch::watch_aws;
use crate::cloud::Cloud;
use crate::events::Events;
use crate::executor::Terminator;
use crate::store::{Store, watch_cluster};

/// Tells the time of day.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

pub struct Surroundings {
    pub kube: kube::Client,
    pub drainer: Drainer,
    pub cloud: Arc<dyn Cloud>,
    pub clock: Clock,
    pub store: Arc<Store>,
    pub dashboard: Dashboard,
    pub agent_settings: AgentSettings,
}

/// What the leader's tasks share.
pub struct Coordinator {
    pub(crate) kube: kube::Client,
    pub(crate) drainer: Drainer,
    pub(crate) cloud: Arc<dyn Cloud>,
    clock: Clock,
    pub(crate) store: Arc<Store>,
    pub(crate) events: Events,
    pub(crate) dashboard: Dashboard,
    pub(crate) terminator: Terminator,
    pub(crate) agent_settings: AgentSettings,
    /// Held while a warm instance is given to a claim or discarded.
    pub(crate) warm_lock: tokio::sync::Mutex<()>,
}

impl Coordinator {
    /// Also returns the tasks that watch and write for it, none of which ends by itself.
    pub fn start(
        identity: &str,
        observer: Observer,
        surroundings: Surroundings,
    ) -> (Arc<Self>, JoinSet<()>) {
        let Surroundings { kube, drainer, cloud, clock, store, dashboard, agent_settings } =
            surroundings;
        store.update(|state| state.observer = observer);
        let (events, write_events) = Events::new(kube.clone(), identity, dashboard.clone());
        let (terminator, make_terminations) = Terminator::new(Arc::clone(&cloud));
        let this = Arc::new(Self {
            kube,
            drainer,
            cloud,
            clock,
            store,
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
        tasks.spawn(async move { watch_aws(&for_aws).await });
        (this, tasks)
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.clock)()
    }
}
