//! The nodes that may be consolidated, from the most wasteful.

use drover_api::disruption::{ConsolidationPolicy, Reason};
use drover_api::nodeclaim::INITIALIZED;
use drover_api::nodepool::Spell;
use drover_api::{Duration, DurationOrNever, NodeClaim, NodePool};
use jiff::Timestamp;

use super::{PEACE, SPELL_STEP, first_from, price};
use crate::cluster::Resources;
use crate::disruption::{Blocker, Context, Decisions, has_pods_to_evict};
use crate::lifecycle::Machine;
use crate::snapshot::Snapshot;

/// Even with `consolidateAfter: 0s`, so that a node is not judged in the middle of a deployment.
const LEAST_QUIET: Duration = Duration::from_secs(15);
/// For this long a new node counts as part of a scale-up that is still going on. Older ones do not
/// wait for it, or a cluster that always grows somewhere would never be consolidated.
const YOUTH: Duration = Duration::from_secs(10 * 60);
/// What a GiB and an accelerator cost, roughly, in vCPUs. They only put candidates in order.
const GIB_IN_CPUS: f64 = 0.13;
const DEVICE_IN_CPUS: f64 = 20.0;

pub(super) struct Candidate<'a> {
    pub claim: &'a NodeClaim,
    pub pool: &'a NodePool,
    pub price: f64,
    pub pods: usize,
    /// What the largest of them asks for, in vCPUs.
    pub largest_pod: f64,
    /// The pool's last spell, if the node took moved pods in it or in those that it followed.
    pub moved_in: Option<&'a Spell>,
    /// The price of what its pods ask for.
    unit_price: f64,
}

/// Why a node is not considered for consolidation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub(in crate::disruption) enum Obstacle {
    #[error("its pool does not move pods to save money")]
    Policy,
    #[error("it is not in service")]
    NotInService,
    #[error("pods have lately come or gone, so it is left alone until {0:.0}")]
    Unquiet(Timestamp),
    #[error("it holds pods that were moved to save money, which are left alone until {0:.0}")]
    Peace(Timestamp),
    #[error("it is part of a scale-up that has not ended")]
    Growing,
    #[error(transparent)]
    Gate(#[from] Blocker),
}

/// Whether a node that was launched for new pods has yet to get them. Until it has, the scheduler
/// may still fill any other.
pub(in crate::disruption) fn is_growing(snapshot: &Snapshot, now: Timestamp) -> bool {
    snapshot.claims.iter().any(|claim| {
        let opened = claim.state().conditions.true_since(INITIALIZED);
        claim.spec.replaces.is_empty()
            && !claim.is_leaving()
            && opened.is_none_or(|opened| now < LEAST_QUIET.after(opened))
    })
}

/// How long a node's pods must stay the same. `None` if the pool does not move pods to save money.
fn quiet_for(pool: &NodePool) -> Option<Duration> {
    let policy = &pool.spec.disruption;
    let moves_pods = policy.consolidation_policy != Some(ConsolidationPolicy::WhenEmpty)
        && pool.spec.replicas.is_none();
    match policy.consolidate_after {
        Some(DurationOrNever::Never) => None,
        Some(DurationOrNever::After(quiet)) => moves_pods.then_some(quiet.max(LEAST_QUIET)),
        None => moves_pods.then_some(LEAST_QUIET),
    }
}

pub(super) fn quiet_at(node: &str, pool: &NodePool, snapshot: &Snapshot) -> Option<Timestamp> {
    let changed = snapshot.last_pod_change.get(node).unwrap_or(&snapshot.observer.since);
    Some(snapshot.observer.after(quiet_for(pool)?, *changed))
}

/// `is_queued` nodes were judged quiet when they were marked.
pub(in crate::disruption) fn obstacle(
    context: &Context,
    machine: &Machine,
    pool: &NodePool,
    is_queued: bool,
) -> Result<(), Obstacle> {
    let (claim, now) = (machine.claim, context.now);
    quiet_for(pool).ok_or(Obstacle::Policy)?;
    let in_service = machine.node.filter(|node| {
        node.ready && !node.cordoned && claim.is_initialized() && !claim.is_leaving()
    });
    let node = in_service.ok_or(Obstacle::NotInService)?;
    match context.gate.check(machine, Reason::Underutilized) {
        Ok(()) | Err(Blocker::BudgetSpent(_)) => {}
        Err(blocker) => return Err(blocker.into()),
    }
    let peace_ends = moved_in(machine, pool, context.snapshot, |spell| spell.from.0)
        .map(|spell| PEACE.after(spell.until.0));
    if let Some(at) = peace_ends.filter(|at| now < *at) {
        return Err(Obstacle::Peace(at));
    }
    if is_queued {
        return Ok(());
    }
    if let Some(at) = quiet_at(&node.name, pool, context.snapshot).filter(|at| now < *at) {
        return Err(Obstacle::Unquiet(at));
    }
    let opened = claim.state().conditions.true_since(INITIALIZED);
    if context.is_growing && opened.is_some_and(|opened| now < YOUTH.after(opened)) {
        return Err(Obstacle::Growing);
    }
    Ok(())
}

/// The pool's last spell of moves, if the node holds pods made between `start` and its end.
fn moved_in<'p>(
    machine: &Machine,
    pool: &'p NodePool,
    snapshot: &Snapshot,
    start: fn(&Spell) -> Timestamp,
) -> Option<&'p Spell> {
    let spell = pool.status.as_ref()?.last_consolidation.as_ref()?;
    let from = start(spell);
    let mut created =
        machine.pods.iter().filter(|pod| pod.is_workload()).filter_map(|pod| pod.created);
    // Pods are dated by the API server's clock, so near is enough where one was seen to arrive, or
    // may have before this coordinator began.
    let changed = machine.node.and_then(|node| snapshot.last_pod_change.get(&node.name));
    let has_changed = *changed.unwrap_or(&snapshot.observer.since) > from;
    let slack = if has_changed { SPELL_STEP } else { Duration::from_secs(0) };
    created.any(|at| from <= slack.after(at) && at <= slack.after(spell.until.0)).then_some(spell)
}

pub(super) fn candidates<'a>(context: &Context<'a>, decisions: &Decisions) -> Vec<Candidate<'a>> {
    let snapshot = context.snapshot;
    let candidate = |claim: &'a NodeClaim| {
        let (name, machine, pool) =
            (claim.name(), context.fleet.machine(claim), snapshot.pool(&claim.spec.node_pool)?);
        // An empty node needs no search, and a pool that is rolling is being packed afresh anyway.
        if !has_pods_to_evict(&machine)
            || decisions.batching.contains(claim.spec.node_pool.as_str())
        {
            return None;
        }
        let is_spoken_for = decisions
            .orders
            .get(name)
            .is_some_and(|order| !matches!(order, crate::disruption::Order::Wait(_)));
        obstacle(context, &machine, pool, decisions.next.contains_key(name))
            .ok()
            .filter(|()| !is_spoken_for)?;
        let pods = machine.pods.iter().filter(|pod| pod.is_workload());
        let (price, used) = (
            price(claim, &snapshot.catalog),
            pods.clone().map(|pod| in_cpus(&pod.needs.requests)).sum::<f64>(),
        );
        Some(Candidate {
            claim,
            pool,
            price,
            largest_pod: pods.clone().map(|pod| in_cpus(&pod.needs.requests)).fold(0.0, f64::max),
            pods: pods.count(),
            moved_in: moved_in(&machine, pool, snapshot, first_from),
            unit_price: price / used.max(0.01),
        })
    };
    let mut all: Vec<_> = snapshot.claims.iter().filter_map(|claim| candidate(claim)).collect();
    all.sort_by(|a, b| b.unit_price.total_cmp(&a.unit_price));
    all
}

pub(super) fn in_cpus(requests: &Resources) -> f64 {
    let worth = |(name, amount): (&str, i64)| match name {
        Resources::CPU => amount as f64 / 1000.0,
        Resources::MEMORY => amount as f64 / f64::from(1 << 30) * GIB_IN_CPUS,
        _ if name.ends_with("/gpu") || name.ends_with("/neuron") => amount as f64 * DEVICE_IN_CPUS,
        _ => 0.0,
    };
    requests.iter().map(worth).sum()
}
