//! The nodes that may be consolidated.

use drover_api::disruption::{ConsolidationPolicy, Reason};
use drover_api::nodeclaim::INITIALIZED;
use drover_api::{Duration, NodeClaim, NodePool};
use jiff::Timestamp;

use crate::cluster::Resources;
use crate::disruption::{Context, Decisions};
use crate::output::{Blocker, Order, Purpose};
use crate::provisioning::Housing;
use crate::snapshot::consolidate_after;
use crate::state::{Machine, has_pods_to_evict, price};

/// Even with `consolidateAfter: 0s`, a pod is given this long on its node.
const LEAST_STAY: Duration = Duration::from_secs(15);

pub(super) struct Candidate<'a> {
    pub claim: &'a NodeClaim,
    pub price: f64,
    /// The pods to evict.
    pub pods: usize,
    /// What they request, in vCPUs.
    pub requested: f64,
    /// The room that goes with it, in vCPUs.
    pub free: f64,
    /// The part of `requested` which is of Jobs, whose work is lost.
    pub requested_by_jobs: f64,
}

/// Why a node is not considered for consolidation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(crate) enum Obstacle {
    #[error("its pool does not move pods to save money")]
    Policy,
    #[error("it is not in service")]
    NotInService,
    #[error("pods have lately come or gone, so it is left alone until {0:.0}")]
    Unquiet(Timestamp),
    #[error(transparent)]
    Gate(#[from] Blocker),
}

pub(super) fn is_in_service(machine: &Machine) -> bool {
    machine.node.is_some_and(|node| node.ready && !node.cordoned)
        && machine.claim.is_initialized()
        && !machine.claim.is_leaving()
}

pub(crate) fn obstacle(
    context: &Context,
    machine: &Machine,
    pool: &NodePool,
) -> Result<(), Obstacle> {
    let moves_pods =
        pool.spec.disruption.consolidation_policy != Some(ConsolidationPolicy::WhenEmpty);
    let quiet = consolidate_after(pool).filter(|_| moves_pods).ok_or(Obstacle::Policy)?;
    let node = machine.node.filter(|_| is_in_service(machine)).ok_or(Obstacle::NotInService)?;
    match context.gate.check(machine, Reason::Underutilized) {
        Ok(()) | Err(Blocker::BudgetSpent(_)) => {}
        Err(blocker) => return Err(blocker.into()),
    }
    let snapshot = context.snapshot;
    let changed = snapshot.last_pod_change.get(&node.name).unwrap_or(&snapshot.observer.since);
    let arrivals = machine.pods.iter().filter(|pod| pod.is_workload()).map(|pod| pod.created);
    let opened = machine.claim.state().conditions.true_since(INITIALIZED);
    let arrived = arrivals.chain([opened]).flatten().fold(snapshot.observer.since, Timestamp::max);
    let quiet_at = snapshot.observer.after(quiet, *changed).max(LEAST_STAY.after(arrived));
    if context.now < quiet_at { Err(Obstacle::Unquiet(quiet_at)) } else { Ok(()) }
}

pub(super) fn candidates<'a>(
    pool: &NodePool,
    claims: &[&'a NodeClaim],
    context: &Context,
    housing: &Housing,
    decisions: &Decisions,
) -> Vec<Candidate<'a>> {
    let candidate = |&claim: &&'a NodeClaim| {
        let (name, machine) = (claim.name(), context.fleet.machine(claim));
        let is_spoken_for =
            decisions.orders.get(name).is_some_and(|it| !matches!(it, Order::Wait(_)))
                || housing.provisioning.needed.get(name) == Some(&Purpose::Pods)
                || context.snapshot.trends.awaits_pods(name, context.now);
        // An empty node needs no search.
        if is_spoken_for || !has_pods_to_evict(&machine) {
            return None;
        }
        obstacle(context, &machine, pool).ok()?;
        let pods = machine.pods.iter().filter(|pod| pod.is_live_workload());
        let jobs = pods.clone().filter(|pod| pod.is_owned_by("Job"));
        Some(Candidate {
            claim,
            price: price(claim, &context.snapshot.catalog),
            requested: pods.clone().map(|pod| pod.needs.requests.in_cpus()).sum(),
            free: usable_room(&machine),
            requested_by_jobs: jobs.map(|pod| pod.needs.requests.in_cpus()).sum(),
            pods: pods.count(),
        })
    };
    claims.iter().filter_map(candidate).collect()
}

/// The part of the node's CPU or memory that is requested, whichever is more.
pub(super) fn fullness(machine: &Machine) -> f64 {
    let Some(node) = machine.node else { return 1.0 };
    let part = |name| {
        let pods = machine.pods.iter().filter(|pod| pod.deleting.is_none());
        pods.map(|pod| pod.needs.requests.get(name) as f64).sum::<f64>()
            / node.allocatable.get(name).max(1) as f64
    };
    part(Resources::CPU).max(part(Resources::MEMORY)).min(1.0)
}

/// What pods like its own could still use of the node, in vCPUs.
pub(super) fn usable_room(machine: &Machine) -> f64 {
    let node = machine.node.filter(|_| is_in_service(machine));
    node.map_or(0.0, |node| node.allocatable.in_cpus() * (1.0 - fullness(machine)))
}
