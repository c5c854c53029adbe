//! The one check that every voluntary disruption passes: windows, budgets, PodDisruptionBudgets and
//! do-not-disrupt. Each node that it admits is counted, so one round cannot overspend.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use drover_api::disruption::Reason;
use drover_api::nodeclaim::Phase;
use drover_api::{NodeClaim, NodePool};
use jiff::Timestamp;

use super::expiration::hard_limit;
use super::limits::ReplacementLimits;
use crate::budget_schedule::{AllowedDisruptions, BudgetSchedule};
use crate::cluster::{self, Pod, PodBudget, first_by_name, full_name};
use crate::output::{Blocker, DrainOverrides, WaitReason};
use crate::repair::death;
use crate::revisions::is_last_good_broken;
use crate::snapshot::Snapshot;
use crate::state::{ClusterState, StateNode, reason_of};

/// What stops every removal that drover chooses in a pool, also those that need not pass the
/// disruption budgets.
pub(crate) fn pool_blocker(pool: &str, snapshot: &Snapshot, now: Timestamp) -> Option<Blocker> {
    let paused = snapshot.pause_of(pool, now).map(|pause| Blocker::Paused {
        reason: pause.reason.clone(),
        until: pause.until.as_ref().map(|it| it.0),
    });
    paused.or_else(|| Some(Blocker::UnreadableObject(snapshot.unreadable_limit(pool)?.to_string())))
}

pub(crate) fn zonal_shift(
    claim: &NodeClaim,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Option<Blocker> {
    let zone = claim.state().zone.as_ref()?;
    snapshot.shifted_zones(now).any(|it| it == zone).then(|| Blocker::ZonalShift(zone.clone()))
}

pub(crate) struct DisruptionBudgets<'a> {
    pools: HashMap<&'a str, PoolBudget<'a>>,
    pod_budgets: HashMap<&'a str, Vec<&'a PodBudget>>,
    snapshot: &'a Snapshot,
    now: Timestamp,
}

struct PoolBudget<'a> {
    /// `None` if it has been deleted.
    pool: Option<&'a NodePool>,
    /// For each of [`Reason::ALL`], the allowance if it is above zero.
    allowed: [Result<usize, Blocker>; 4],
    nodes: usize,
    /// The claims that take up the budget.
    disrupted: HashSet<String>,
    limits: ReplacementLimits,
    /// The revision of a last good class on which no pod works.
    broken: Option<&'a str>,
}

/// As in Karpenter, budgets are of the nodes that have started and are not yet being terminated.
fn counts(claim: &NodeClaim) -> bool {
    claim.is_initialized() && claim.state().phase != Phase::Terminating
}

/// A node that is dead, or that only a person can free, would hold its place for ever.
fn is_disrupted(state_node: &StateNode, snapshot: &Snapshot, now: Timestamp) -> bool {
    (state_node.claim.is_leaving() || !state_node.node.is_some_and(|node| node.ready))
        && death(state_node, snapshot, now).is_none()
        && !is_held_for_good(state_node, snapshot, now)
}

fn is_held_for_good(state_node: &StateNode, snapshot: &Snapshot, now: Timestamp) -> bool {
    let (claim, state) = (state_node.claim, state_node.claim.state());
    let limit = snapshot.pool(&claim.spec.node_pool).and_then(|pool| hard_limit(claim, pool));
    let is_final = reason_of(claim).is_none() || limit.is_some_and(|limit| now >= limit);
    let mut pods = state_node.pods.iter().filter(|pod| pod.is_workload()).peekable();
    let has_only_pods_that_stay = state.draining_since.is_some()
        && pods.peek().is_some()
        && pods.all(|pod| pod.is_protected(now) || pod.would_be_lost());
    let waits_for_a_person = WaitReason::of(claim).is_some_and(WaitReason::needs_a_person);
    is_final
        && claim.spec.termination_grace_period.is_none()
        && (has_only_pods_that_stay || waits_for_a_person)
}

impl<'a> PoolBudget<'a> {
    fn new(name: &str, state_nodes: &[StateNode], snapshot: &'a Snapshot, now: Timestamp) -> Self {
        let pool = snapshot.pool(name);
        let counted = state_nodes.iter().filter(|it| counts(it.claim));
        let nodes = counted.clone().count();
        let copy = state_nodes.iter().find_map(|it| it.claim.state().pool_disruption.clone());
        let budget_schedule =
            BudgetSchedule::new(pool.map_or(&copy.unwrap_or_default(), |it| &it.spec.disruption));
        let allowance = |reason| match budget_schedule.allowance(reason, nodes.max(1), now) {
            AllowedDisruptions::Unreadable => Err(Blocker::Unreadable),
            AllowedDisruptions::Nodes(count @ 1..) => Ok(count),
            _ => Err(Blocker::OutsideWindow {
                reason,
                opens: budget_schedule.next_opening(reason, nodes, now),
            }),
        };
        let pool_blocker = pool_blocker(name, snapshot, now);
        Self {
            pool,
            allowed: Reason::ALL.map(|it| pool_blocker.clone().map_or_else(|| allowance(it), Err)),
            nodes,
            disrupted: counted
                .filter(|it| is_disrupted(it, snapshot, now))
                .map(StateNode::name)
                .collect(),
            limits: pool.map(|it| ReplacementLimits::of(it, state_nodes)).unwrap_or_default(),
            broken: (pool.and_then(|it| it.status.as_ref()?.last_good.as_ref()))
                .map(|it| it.revision.as_str())
                .filter(|revision| is_last_good_broken(revision, state_nodes, now)),
        }
    }
}

impl<'a> DisruptionBudgets<'a> {
    pub fn new(snapshot: &'a Snapshot, cluster: &ClusterState, now: Timestamp) -> Self {
        let names = snapshot.pools.iter().filter_map(|pool| pool.metadata.name.as_deref());
        let mut members: HashMap<&str, Vec<StateNode>> = names.map(|it| (it, Vec::new())).collect();
        for claim in &snapshot.claims {
            members.entry(&claim.spec.node_pool).or_default().push(cluster.node_of_claim(claim));
        }
        let pool_budget = |(name, state_nodes): (&'a str, Vec<StateNode>)| {
            (name, PoolBudget::new(name, &state_nodes, snapshot, now))
        };
        let mut pod_budgets: HashMap<&str, Vec<&PodBudget>> = HashMap::new();
        for budget in &snapshot.cluster.pod_budgets {
            pod_budgets.entry(&budget.namespace).or_default().push(budget);
        }
        Self { pools: members.into_iter().map(pool_budget).collect(), pod_budgets, snapshot, now }
    }

    /// The number of nodes that the pool's percentages are of.
    pub fn size(&self, pool: &str) -> usize {
        self.pools.get(pool).map_or(0, |pool_budget| pool_budget.nodes)
    }

    pub fn is_last_good_broken(&self, pool: &str) -> bool {
        self.pools.get(pool).is_some_and(|pool_budget| pool_budget.broken.is_some())
    }

    /// How many nodes may be disrupted at once for this reason, if any.
    pub fn allowed(&self, pool: &str, reason: Reason) -> Result<usize, Blocker> {
        let allowed =
            self.pools.get(pool).and_then(|pool_budget| pool_budget.allowed.get(reason as usize));
        allowed.ok_or(Blocker::NoPool)?.clone()
    }

    /// How many more nodes may start to leave for this reason.
    pub fn slots(&self, pool: &str, reason: Reason) -> usize {
        let disrupted = self.pools.get(pool).map_or(0, |pool_budget| pool_budget.disrupted.len());
        self.allowed(pool, reason).unwrap_or(0).saturating_sub(disrupted)
    }

    /// Whether the node could start to leave now.
    pub fn check(&self, state_node: &StateNode, reason: Reason) -> Result<(), Blocker> {
        let pool = &state_node.claim.spec.node_pool;
        let allowed = self.allowed(pool, reason)?;
        self.protection(state_node, reason)?;
        if reason != Reason::Empty {
            self.last_try(state_node.claim)?;
            self.evictable(state_node, reason)?;
        }
        let pool_budget = self.pools.get(pool.as_str()).ok_or(Blocker::NoPool)?;
        // A node that is not ready has its place in the budget already.
        let others = pool_budget.disrupted.len()
            - usize::from(pool_budget.disrupted.contains(state_node.claim.name()));
        if others < allowed {
            pool_budget.limits.check(state_node, reason)
        } else {
            Err(Blocker::BudgetSpent(allowed))
        }
    }

    /// As [`Self::check`], and counts the node as leaving.
    pub fn admit(&mut self, state_node: &StateNode, reason: Reason) -> Result<(), Blocker> {
        self.check(state_node, reason)?;
        if let Some(pool_budget) = self.pools.get_mut(state_node.claim.spec.node_pool.as_str()) {
            pool_budget.disrupted.insert(state_node.name());
            pool_budget.limits.admit(state_node, reason);
        }
        Ok(())
    }

    /// Whether a disruption that has begun may go on evicting.
    pub fn may_continue(&self, state_node: &StateNode, reason: Reason) -> Result<(), Blocker> {
        self.allowed(&state_node.claim.spec.node_pool, reason)?;
        self.last_try(state_node.claim)?;
        self.protection(state_node, reason)
    }

    pub fn last_try(&self, claim: &NodeClaim) -> Result<(), Blocker> {
        let pool = self.pools.get(claim.spec.node_pool.as_str()).and_then(|it| it.pool);
        let generation = pool.and_then(|it| it.metadata.generation);
        let called_off = claim.state().called_off.as_ref();
        match called_off.filter(|it| self.now < it.until.0 && it.pool_generation == generation) {
            Some(it) => Err(Blocker::CalledOff { why: it.message.clone(), until: it.until.0 }),
            None => Ok(()),
        }
    }

    /// What the pool lets a disruption of this kind override.
    pub fn overrides(&self, claim: &NodeClaim, reason: Reason) -> DrainOverrides {
        let is_roll = matches!(reason, Reason::Drifted | Reason::Expired);
        let pool = self.pools.get(claim.spec.node_pool.as_str());
        let policy = pool
            .and_then(|pool_budget| pool_budget.pool?.spec.rollout.as_ref())
            .filter(|_| is_roll);
        // None of its pods serves, and their budgets would keep out the class that mends them.
        let is_broken = (pool.and_then(|it| it.broken).zip(claim.spec.built_from.as_ref()))
            .is_some_and(|(broken, origin)| {
                reason == Reason::Drifted && origin.class_revision == broken
            });
        DrainOverrides {
            pod_budgets: is_broken
                || policy.and_then(|it| it.respect_pod_disruption_budgets) == Some(false),
            do_not_disrupt: policy.and_then(|it| it.respect_do_not_disrupt) == Some(false),
            after_grace: is_roll && claim.spec.termination_grace_period.is_some(),
        }
    }

    fn protection(&self, state_node: &StateNode, reason: Reason) -> Result<(), Blocker> {
        zonal_shift(state_node.claim, self.snapshot, self.now).map_or(Ok(()), Err)?;
        let overrides = self.overrides(state_node.claim, reason);
        let pods = || state_node.pods.iter().map(Arc::as_ref).filter(|_| !overrides.after_grace);
        let marked = match first_by_name(pods().filter(|pod| pod.is_protected(self.now))) {
            _ if overrides.do_not_disrupt => None,
            _ if state_node.node.is_some_and(|node| node.do_not_disrupt) => {
                Some("the node".to_owned())
            }
            pod => pod.map(|it| format!("pod {}", full_name(it))),
        };
        let unowned = || first_by_name(pods().filter(|pod| pod.would_be_lost())).map(full_name);
        (marked.map(Blocker::DoNotDisrupt).or_else(|| unowned().map(Blocker::Unowned)))
            .map_or(Ok(()), Err)
    }

    fn evictable(&self, state_node: &StateNode, reason: Reason) -> Result<(), Blocker> {
        let overrides = self.overrides(state_node.claim, reason);
        let mut pods = state_node.pods.iter().filter(|pod| pod.is_live_workload());
        pods.try_for_each(|pod| match pod.owner {
            None if reason == Reason::Underutilized => Err(Blocker::Unowned(full_name(pod))),
            // A rollout is worth one try, and a saving is not.
            _ if reason == Reason::Underutilized && pod.tolerates_leaving() => {
                Err(Blocker::WouldReturn(full_name(pod)))
            }
            // The eviction API lets a pod that has not started go whatever its budget.
            _ if overrides.pod_budgets
                || overrides.after_grace
                || pod.phase == cluster::Phase::Pending =>
            {
                Ok(())
            }
            _ => self.within_pod_budget(pod),
        })
    }

    fn within_pod_budget(&self, pod: &Pod) -> Result<(), Blocker> {
        let mut budgets = self
            .pod_budgets
            .get(pod.namespace.as_str())
            .into_iter()
            .flatten()
            .filter(|budget| budget.covers(pod));
        match (budgets.next(), budgets.next()) {
            (Some(_), Some(_)) => Err(Blocker::SeveralPodBudgets(full_name(pod))),
            (Some(budget), None)
                if !budget.allows_eviction && (pod.ready || !budget.frees_unready) =>
            {
                Err(Blocker::PodBudget { budget: budget.name.clone(), pod: full_name(pod) })
            }
            _ => Ok(()),
        }
    }
}
