//! What a cluster costs while its load changes, on a virtual clock. See docs/performance.md.
//!
//! The planner is the real one. kube-scheduler, the workload controllers, EC2 and the executor are
//! simulated, with the delays that they have in the sandbox.

mod cluster;
mod controllers;
mod coordinator;
pub mod judge;
mod machines;
pub mod scenario;
mod scheduler;
pub mod story;
pub mod trace;

use anyhow::{Result, ensure};
use drover_planner::catalog::Catalog;

use cluster::Cluster;
use scenario::Scenario;
use story::Story;

/// The period of a HorizontalPodAutoscaler, and of the looks at the cluster.
const STEP: u32 = 15;
const LONGEST_START: u32 = 15 * 60;

/// Costs are multiples of the lower bound.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    pub seconds_to_run: u32,
    pub first_cost: f64,
    pub cost: f64,
    pub last_cost: f64,
    pub evictions: u32,
    pub pod_minutes_waiting: f64,
    pub launches: u32,
    pub pod_writes: u32,
    pub most_pods: u32,
}

/// One look at the cluster.
#[derive(Clone, Copy, Debug)]
pub struct Look {
    pub second: u32,
    pub pods: u32,
    pub waiting: u32,
    pub nodes: usize,
    /// Dollars an hour, like `bound`.
    pub cost: f64,
    pub bound: f64,
    pub evictions: u32,
}

/// Runs the story once its first pods all run, and shows each look to `observe`.
pub fn play(
    scenario: &Scenario,
    catalog: &Catalog,
    story: &Story,
    seed: u64,
    mut observe: impl FnMut(&Look),
) -> Result<Outcome> {
    let mut cluster = Cluster::new(scenario, catalog, story, seed)?;
    let mut bounds = judge::Bounds::new(scenario, catalog)?;
    let mut look = |cluster: &Cluster, second| {
        let replicas: Vec<_> = cluster.services.iter().map(|it| it.replicas).collect();
        anyhow::Ok(Look {
            second,
            pods: replicas.iter().sum(),
            waiting: cluster.waiting(),
            nodes: cluster.snapshot.cluster.nodes.len(),
            cost: cluster.cost(),
            bound: bounds.of(&replicas)?,
            evictions: cluster.evictions,
        })
    };
    cluster.follow(story, 0);
    let mut outcome = Outcome::default();
    while cluster.waiting() > 0 {
        ensure!(outcome.seconds_to_run < LONGEST_START, "the first pods do not all run");
        cluster.tick()?;
        outcome.seconds_to_run += 1;
    }
    let first = look(&cluster, 0)?;
    outcome.first_cost = first.cost / first.bound;
    let (mut cost, mut bound) = (0.0, 0.0);
    for second in (0..story.seconds).step_by(STEP as usize) {
        cluster.follow(story, second);
        (0..STEP).try_for_each(|_| cluster.tick())?;
        let now = look(&cluster, second + STEP)?;
        observe(&now);
        (cost, bound) = (cost + now.cost, bound + now.bound);
        outcome.last_cost = now.cost / now.bound;
        outcome.pod_minutes_waiting += f64::from(now.waiting * STEP) / 60.0;
        outcome.most_pods = outcome.most_pods.max(now.pods);
    }
    let Cluster { evictions, launches, pod_writes, .. } = cluster;
    Ok(Outcome { cost: cost / bound, evictions, launches, pod_writes, ..outcome })
}
