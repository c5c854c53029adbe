//! The coordinator's process, which dies and starts again with nothing but what it can observe.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_cloud::provider::AgentSettings;
use drover_coordinator::{Agents, Dependencies, Reconciler};
use drover_dashboard::Dashboard;
use drover_drain::Drainer;
use drover_planner::snapshot::{AgentHealth, Observer};
use tokio::sync::watch;
use tokio::task::JoinSet;

use crate::api::client;
use crate::ec2::{Account, TOKEN_PREFIX};
use crate::faults::Caller;
use crate::scenario::one_of;
use crate::world::{Seconds, Shared, World};

/// The most that a coordinator's clock is out by.
pub const SKEW: Seconds = 20;
const START_TIMEOUT: drover_api::Duration = drover_api::Duration::from_secs(10 * 60);

/// Dropping it is `kill -9`.
pub struct Leader {
    pub run: u32,
    pub endpoint: Arc<Agents>,
    /// What the connected agents have reported.
    pub reports: watch::Sender<BTreeMap<String, Arc<AgentHealth>>>,
    pub tasks: JoinSet<()>,
}

impl Leader {
    pub fn start(shared: &Shared, world: &mut World, run: u32) -> Self {
        let (clock, skew) = (world.clock, one_of(&mut world.rng, [0, 0, 0, 2, -2, SKEW, -SKEW]));
        world.faults.coordinator = Some(run);
        world.narrate(format_args!("a coordinator starts, with its clock {skew} s ahead"));
        world.stir(run);
        world.evidence.last_fault = world.now();
        let kube = client(shared, Caller::Coordinator(run));
        let dependencies = Dependencies {
            drainer: Drainer::with_client(kube.clone()),
            kube,
            cloud: Arc::new(Account(shared.clone(), Caller::Coordinator(run))),
            clock: Arc::new(move || clock.read(skew)),
            cache: Arc::default(),
            offload: |work| work(),
            dashboard: Dashboard::new("simulation", "coordinator"),
            agent_settings: AgentSettings {
                address: String::new(),
                ca: String::new(),
                queue_url: None,
            },
        };
        let observer = Observer {
            since: clock.read(skew),
            token_prefix: TOKEN_PREFIX.to_owned(),
            start_timeout: START_TIMEOUT,
            ..Observer::default()
        };
        let (reconciler, mut tasks) = Reconciler::start("coordinator", observer, dependencies);
        let coordinator = Arc::clone(&reconciler.coordinator);
        let (reports, reported) = watch::channel(BTreeMap::new());
        let world = shared.clone();
        let rounds = reconciler.run(move || {
            world.lock().count("rounds planned", 1);
            reported.borrow().clone()
        });
        tasks.spawn(async { drop(rounds.await) });
        Self { run, endpoint: Arc::new(Agents(coordinator)), reports, tasks }
    }
}
