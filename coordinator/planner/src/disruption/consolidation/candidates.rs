//! The nodes that may be consolidated, from the most wasteful.

use drover_api::disruption::{ConsolidationPolicy, Reason};
use drover_api::{Duration, DurationOrNever, NodeClaim, NodePool};
use jiff::Timestamp;

use super::{PEACE, price};
use crate::cluster::Resources;
use crate::disruption::{Blocker, Context, Decisions, has_pods_to_evict};
use crate::lifecycle::Machine;

/// Even with `consolidateAfter: 0s`, so that a node is not judged in the middle of a deployment.
const LEAST_QUIET: Duration = Duration::from_secs(15);
/// What a GiB and an accelerator cost, roughly, in vCPUs. They only put candidates in order.
const GIB_IN_CPUS: f64 = 0.13;
const DEVICE_IN_CPUS: f64 = 20.0;

pub(super) struct Candidate<'a> {
    pub claim: &'a NodeClaim,
    pub pool: &'a NodePool,
    pub price: f64,
    pub pods: usize,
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
    #[error(transparent)]
    Gate(#[from] Blocker),
}

/// `is_queued` nodes were judged quiet when they were marked.
pub(in crate::disruption) fn obstacle(
    context: &Context,
    machine: &Machine,
    pool: &NodePool,
    is_queued: bool,
) -> Result<(), Obstacle> {
    let (policy, claim, now) = (&pool.spec.disruption, machine.claim, context.now);
    let quiet = match policy.consolidate_after {
        _ if policy.consolidation_policy == Some(ConsolidationPolicy::WhenEmpty)
            || pool.spec.replicas.is_some() =>
        {
            return Err(Obstacle::Policy);
        }
        Some(DurationOrNever::Never) => return Err(Obstacle::Policy),
        Some(DurationOrNever::After(quiet)) => quiet.max(LEAST_QUIET),
        None => LEAST_QUIET,
    };
    let in_service = machine.node.filter(|node| {
        node.ready && !node.cordoned && claim.is_initialized() && !claim.is_leaving()
    });
    let node = in_service.ok_or(Obstacle::NotInService)?;
    match context.gate.check(machine, Reason::Underutilized) {
        Ok(()) | Err(Blocker::BudgetSpent(_)) => {}
        Err(blocker) => return Err(blocker.into()),
    }
    if is_queued {
        return Ok(());
    }
    let observer = &context.snapshot.observer;
    let quiet_at = quiet.after(
        context
            .snapshot
            .last_pod_change
            .get(&node.name)
            .map_or(observer.since, |at| observer.since.max(*at)),
    );
    if now < quiet_at {
        return Err(Obstacle::Unquiet(quiet_at));
    }
    let Some(spell) = pool.status.as_ref().and_then(|status| status.last_consolidation.as_ref())
    else {
        return Ok(());
    };
    let mut created =
        machine.pods.iter().filter(|pod| pod.is_workload()).filter_map(|pod| pod.created);
    let peace_ends = PEACE.after(spell.until.0);
    match now < peace_ends && created.any(|at| (spell.from.0..=spell.until.0).contains(&at)) {
        true => Err(Obstacle::Peace(peace_ends)),
        false => Ok(()),
    }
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
            pods: pods.count(),
            unit_price: price / used.max(0.01),
        })
    };
    let mut all: Vec<_> = snapshot.claims.iter().filter_map(|claim| candidate(claim)).collect();
    all.sort_by(|a, b| b.unit_price.total_cmp(&a.unit_price));
    all
}

fn in_cpus(requests: &Resources) -> f64 {
    let worth = |(name, amount): (&str, i64)| match name {
        Resources::CPU => amount as f64 / 1000.0,
        Resources::MEMORY => amount as f64 / f64::from(1 << 30) * GIB_IN_CPUS,
        _ if name.ends_with("/gpu") || name.ends_with("/neuron") => amount as f64 * DEVICE_IN_CPUS,
        _ => 0.0,
    };
    requests.iter().map(worth).sum()
}
