//! The nodes that may be consolidated.

use drover_api::disruption::{ConsolidationPolicy, Reason};
use drover_api::nodeclaim::INITIALIZED;
use drover_api::{Duration, NodeClaim, NodePool};
use jiff::Timestamp;

use crate::cluster::Resources;
use crate::cluster::{Pod, first_by_name, full_name};
use crate::disruption::{Context, Decisions};
use crate::output::{Blocker, Command, Purpose};
use crate::provisioning::Provisioned;
use crate::snapshot::consolidate_after;
use crate::state::{StateNode, has_pods_to_evict};

/// Even with `consolidateAfter: 0s`, a pod is given this long on its node.
const MIN_POD_AGE: Duration = Duration::from_secs(15);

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
pub(crate) enum NotConsolidatable {
    #[error("its pool does not move pods to save money")]
    Policy,
    #[error("pod {0} is one of a gang, all of which would have to start again")]
    Gang(String),
    #[error("it is cordoned")]
    Cordoned,
    #[error("it is not Ready")]
    NotReady,
    #[error("it is starting or leaving")]
    NotInService,
    #[error("pods have lately come or gone, so it is left alone until {0:.0}")]
    ConsolidateAfter(Timestamp),
    #[error(transparent)]
    Blocked(#[from] Blocker),
}

pub(super) fn is_in_service(state_node: &StateNode) -> bool {
    state_node.node.is_some_and(|node| node.ready && !node.cordoned)
        && state_node.claim.is_initialized()
        && !state_node.claim.is_leaving()
}

pub(crate) fn check_consolidatable(
    context: &Context,
    state_node: &StateNode,
    pool: &NodePool,
) -> Result<(), NotConsolidatable> {
    let moves_pods =
        pool.spec.disruption.consolidation_policy != Some(ConsolidationPolicy::WhenEmpty);
    let quiet = consolidate_after(pool).filter(|_| moves_pods).ok_or(NotConsolidatable::Policy)?;
    let node = match state_node.node {
        Some(node) if is_in_service(state_node) => node,
        Some(node) if !node.ready => return Err(NotConsolidatable::NotReady),
        Some(node) if node.cordoned => return Err(NotConsolidatable::Cordoned),
        _ => return Err(NotConsolidatable::NotInService),
    };
    let pods = state_node.pods.iter().map(AsRef::as_ref);
    if let Some(member) = first_by_name(
        pods.filter(|pod: &&Pod| pod.is_live_workload() && context.cluster.is_in_gang(pod)),
    ) {
        return Err(NotConsolidatable::Gang(full_name(member)));
    }
    match context.budgets.check(state_node, Reason::Underutilized) {
        Ok(()) | Err(Blocker::BudgetSpent(_)) => {}
        Err(blocker) => return Err(blocker.into()),
    }
    let snapshot = context.snapshot;
    let changed = snapshot.last_pod_change.get(&node.name).unwrap_or(&snapshot.observer.since);
    let arrivals = state_node.pods.iter().filter(|pod| pod.is_workload()).map(|pod| pod.created);
    let opened = state_node.claim.state().conditions.true_since(INITIALIZED);
    let arrived = arrivals.chain([opened]).flatten().fold(snapshot.observer.since, Timestamp::max);
    let quiet_at = snapshot.observer.after(quiet, *changed).max(MIN_POD_AGE.after(arrived));
    if context.now < quiet_at { Err(NotConsolidatable::ConsolidateAfter(quiet_at)) } else { Ok(()) }
}

pub(super) fn candidates<'a>(
    pool: &NodePool,
    claims: &[&'a NodeClaim],
    context: &Context,
    provisioned: &Provisioned,
    decisions: &Decisions,
) -> Vec<Candidate<'a>> {
    let candidate = |&claim: &&'a NodeClaim| {
        let (name, state_node) = (claim.name(), context.cluster.node_of_claim(claim));
        let is_taken =
            decisions.commands.get(name).is_some_and(|it| !matches!(it, Command::Wait(_)))
                || provisioned.provisioning.needed.get(name) == Some(&Purpose::Pods)
                || context.snapshot.trends.awaits_pods(name, context.now);
        // An empty node needs no search.
        if is_taken || !has_pods_to_evict(&state_node) {
            return None;
        }
        check_consolidatable(context, &state_node, pool).ok()?;
        let pods = state_node.pods.iter().filter(|pod| pod.is_live_workload());
        let jobs = pods.clone().filter(|pod| pod.is_owned_by("Job"));
        Some(Candidate {
            claim,
            price: context.priced(claim).whole(),
            requested: pods.clone().map(|pod| pod.needs.requests.in_cpus()).sum(),
            free: usable_room(&state_node),
            requested_by_jobs: jobs.map(|pod| pod.needs.requests.in_cpus()).sum(),
            pods: pods.count(),
        })
    };
    claims.iter().filter_map(candidate).collect()
}

/// The part of the node's CPU or memory that is requested, whichever is more.
pub(super) fn fullness(state_node: &StateNode) -> f64 {
    let Some(node) = state_node.node else { return 1.0 };
    let part = |name| {
        let pods = state_node.pods.iter().filter(|pod| pod.deleting.is_none());
        pods.map(|pod| pod.needs.requests.get(name) as f64).sum::<f64>()
            / node.allocatable.get(name).max(1) as f64
    };
    part(Resources::CPU).max(part(Resources::MEMORY)).min(1.0)
}

/// What pods like its own could still use of the node, in vCPUs.
pub(super) fn usable_room(state_node: &StateNode) -> f64 {
    let node = state_node.node.filter(|_| is_in_service(state_node));
    node.map_or(0.0, |node| node.allocatable.in_cpus() * (1.0 - fullness(state_node)))
}
