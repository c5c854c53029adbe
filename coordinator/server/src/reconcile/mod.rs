//! The loop: snapshot, plan, act.

mod explain;
mod rate_limiter;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use drover_cloud::provider::{AgentSettings, CloudProvider};
use drover_dashboard::Dashboard;
use drover_drain::Drainer;
use drover_planner::snapshot::{AgentHealth, Observer};
use drover_planner::{Memory, Plan, Snapshot, search_for_savings};
use jiff::Timestamp;
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use crate::cache::Cache;
use crate::context::{Clock, Coordinator};
use crate::events::Events;
use crate::executor::Executor;
use crate::watch::{watch_cloud, watch_cluster};
use rate_limiter::{LEAST_GAP, RateLimiter};

/// How long a change to pods or agents waits for others. A lone pod's launch is held back for
/// nearly as long anyway, so it needs only the one round.
const DEBOUNCE: Duration = Duration::from_millis(700);
/// Planning rests for this many times as long as it took, to leave the watches most of a core. While
/// a new pod waits for a node, it rests only as long as it took.
const REST_FACTOR: u32 = 3;

const BILL_EVERY: Duration = Duration::from_secs(15);

pub struct Dependencies {
    pub kube: kube::Client,
    pub drainer: Drainer,
    pub cloud: Arc<dyn CloudProvider>,
    pub clock: Clock,
    pub cache: Arc<Cache>,
    pub dashboard: Dashboard,
    pub agent_settings: AgentSettings,
    /// Runs work that takes a while, where it holds up no task.
    pub offload: fn(Box<dyn FnOnce() + Send>),
}

pub struct Reconciler {
    pub coordinator: Arc<Coordinator>,
    executor: Executor,
    offload: fn(Box<dyn FnOnce() + Send>),
}

impl Reconciler {
    /// Also returns the tasks that watch and write for it, none of which ends by itself.
    pub fn start(
        identity: &str,
        observer: Observer,
        dependencies: Dependencies,
    ) -> (Self, JoinSet<()>) {
        let Dependencies { kube, drainer, cloud, clock, cache, dashboard, agent_settings, offload } =
            dependencies;
        cache.update(|state| state.observer = observer);
        let (events, write_events) = Events::new(kube.clone(), identity, dashboard.clone());
        let coordinator = Arc::new(Coordinator { kube, cloud, clock, cache, events, dashboard });
        let (executor, terminate) =
            Executor::new(Arc::clone(&coordinator), drainer, agent_settings);
        let mut tasks = JoinSet::new();
        tasks.spawn(write_events);
        tasks.spawn(terminate);
        let (for_cluster, for_cloud) = (Arc::clone(&coordinator), Arc::clone(&coordinator));
        tasks.spawn(async move { watch_cluster(&for_cluster).await });
        tasks.spawn(async move { watch_cloud(&for_cloud).await });
        (Self { coordinator, executor, offload }, tasks)
    }

    /// `agents` gives what the connected agents have reported, by instance id.
    pub async fn run(
        mut self,
        mut agents: impl FnMut() -> BTreeMap<String, Arc<AgentHealth>>,
    ) -> Result<()> {
        let (mut memory, mut rate_limiter) = (Memory::default(), RateLimiter::new());
        let mut bill_due = Instant::now();
        let mut search: Option<oneshot::Receiver<_>> = None;
        loop {
            let (began, now) = (Instant::now(), self.coordinator.now());
            let Some(mut snapshot) = self.observe(now) else {
                sleep(LEAST_GAP).await;
                continue;
            };
            snapshot.agents = agents();
            if let Some(ended) = search
                .as_mut()
                .map(|it| it.try_recv())
                .filter(|it| !matches!(it, Err(TryRecvError::Empty)))
            {
                let (savings, took) = ended.context("the search for savings failed")?;
                memory.found(savings, took, now);
                search = None;
            }
            let planning =
                self.spawn(move || (memory.plan(&mut snapshot, now), snapshot, memory), || ());
            let (plan, snapshot);
            (plan, snapshot, memory) = planning.await.context("planning failed")?;
            let took = began.elapsed();
            tracing::debug!(?took, actions = plan.actions.len(), "planned a round");
            if plan.wants_search {
                let (snapshot, cache) = (snapshot.clone(), Arc::clone(&self.coordinator.cache));
                let work = move || {
                    let began = Instant::now();
                    let savings = search_for_savings(&snapshot, now);
                    tracing::debug!(took = ?began.elapsed(), "searched for savings");
                    (savings, began.elapsed())
                };
                search = Some(self.spawn(work, move || cache.wake()));
            }

            if began >= bill_due {
                bill_due = began + BILL_EVERY;
                let snapshot = snapshot.clone();
                (self.offload)(Box::new(move || crate::metrics::measure_bill(&snapshot, now)));
            }
            let wakeup = began + plan.next_wakeup.duration_since(now).unsigned_abs();
            let (planned, allowed) = (Instant::now(), rate_limiter.next());
            let [briefly, fully] = [1, REST_FACTOR].map(|times| {
                let rested = allowed.max(planned + took * times);
                plan.batch_since.map_or(rested, |_| rested.min(wakeup.max(began + LEAST_GAP)))
            });
            let last_unschedulable = snapshot.pacing.last_unschedulable;
            self.act(plan, snapshot, took, now).await;
            let cache = &self.coordinator.cache;
            let debounced = async {
                cache.debounced().await;
                sleep(DEBOUNCE).await;
            };
            tokio::select! {
                biased;
                () = cache.changed() => {}
                () = debounced => {}
                () = sleep_until(wakeup) => {}
            }
            sleep_until(briefly).await;
            if cache.read().last_unschedulable == last_unschedulable {
                sleep_until(fully).await;
            }
        }
    }

    fn observe(&mut self, now: Timestamp) -> Option<Snapshot> {
        let in_progress = self.executor.in_progress();
        let state = self.coordinator.cache.read();
        let mut snapshot = state.unsynced(now).is_none().then(|| state.snapshot(now))?;
        snapshot.pacing.in_progress = in_progress;
        snapshot.pacing.launch_allowance = Some(self.coordinator.cloud.launch_allowance());
        snapshot.pacing.launch_nonce = fastrand::u128(..);
        Some(snapshot)
    }

    async fn act(&mut self, plan: Plan, snapshot: Snapshot, took: Duration, now: Timestamp) {
        let Plan { provisioning, claims, launches, actions, is_partial, .. } = plan;
        self.coordinator.cache.read().note_agents(&snapshot, now);
        self.executor.carry_out(actions, claims, launches).await;
        if !is_partial {
            crate::metrics::round_planned(&snapshot, &provisioning, took, now);
            explain::explain(&self.coordinator, &provisioning, &snapshot);
            self.coordinator.dashboard.show(snapshot, provisioning, now);
        }
    }

    fn spawn<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> T + Send + 'static,
        afterwards: impl FnOnce() + Send + 'static,
    ) -> oneshot::Receiver<T> {
        let (sender, receiver) = oneshot::channel();
        (self.offload)(Box::new(move || {
            drop(sender.send(work()));
            afterwards();
        }));
        receiver
    }
}
