//! The one gate that every voluntary disruption passes: windows, budgets, PodDisruptionBudgets and
//! do-not-disrupt. Each node that it admits is counted, so one round cannot overspend.

use std::collections::HashMap;

use drover_api::disruption::Reason;
use drover_api::nodeclaim::Phase;
use drover_api::{NodeClaim, NodePool};
use jiff::Timestamp;

use super::allowance::{Allowance, Timetable};
use crate::cluster::{self, Pod, PodBudget};
use crate::lifecycle::{Fleet, Machine, first_by_name, full_name};
use crate::snapshot::Snapshot;

/// What keeps a node from being disrupted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Blocker {
    #[error("the pool's windows and budgets allow no {reason} node to go{}", until(.opens))]
    Closed { reason: Reason, opens: Option<Timestamp> },
    #[error("a schedule of the pool cannot be read; see its ValidationSucceeded condition")]
    Unreadable,
    #[error("the pool's budget of {0} is taken up by nodes that are leaving or not ready")]
    BudgetSpent(usize),
    #[error("{0} is marked do-not-disrupt")]
    DoNotDisrupt(String),
    #[error("PodDisruptionBudget {budget} allows no eviction of pod {pod}")]
    PodBudget { budget: String, pod: String },
    #[error(
        "pod {0} is under more than one PodDisruptionBudget, so it cannot be evicted; leave it under one"
    )]
    SeveralPodBudgets(String),
    #[error("pod {0} has no controller, so it would not come back")]
    Unowned(String),
    #[error("its pool is gone")]
    NoPool,
}

fn until(opens: &Option<Timestamp>) -> String {
    opens.map_or(" at any time".to_owned(), |opens| format!(" until {opens:.0}"))
}

pub(crate) struct Gate<'a> {
    pools: HashMap<&'a str, Tally<'a>>,
    pod_budgets: HashMap<&'a str, Vec<&'a PodBudget>>,
    now: Timestamp,
}

struct Tally<'a> {
    pool: &'a NodePool,
    /// For each of [`Reason::ALL`], the allowance if it is above zero.
    allowed: [Result<usize, Blocker>; 4],
    nodes: usize,
    disrupted: usize,
}

/// As in Karpenter, budgets are of the nodes that have started and are not yet being terminated.
fn counts(claim: &NodeClaim) -> bool {
    claim.is_initialized() && claim.state().phase != Phase::Terminating
}

fn is_disrupted(machine: &Machine) -> bool {
    machine.claim.is_leaving() || !machine.node.is_some_and(|node| node.ready)
}

impl<'a> Gate<'a> {
    pub fn new(snapshot: &'a Snapshot, fleet: &Fleet, now: Timestamp) -> Self {
        let mut counted: HashMap<&str, (usize, usize)> = HashMap::new();
        for claim in snapshot.claims.iter().filter(|claim| counts(claim)) {
            let (nodes, disrupted) = counted.entry(&claim.spec.node_pool).or_default();
            *nodes += 1;
            *disrupted += usize::from(is_disrupted(&fleet.machine(claim)));
        }
        let tally = |pool: &'a NodePool| {
            let name = pool.metadata.name.as_deref()?;
            let (nodes, disrupted) = counted.get(name).copied().unwrap_or_default();
            let timetable = Timetable::new(&pool.spec.disruption);
            let allowed =
                Reason::ALL.map(|reason| match timetable.allowance(reason, nodes.max(1), now) {
                    Allowance::Unreadable => Err(Blocker::Unreadable),
                    Allowance::Nodes(count @ 1..) => Ok(count),
                    _ => Err(Blocker::Closed {
                        reason,
                        opens: timetable.next_opening(reason, nodes, now),
                    }),
                });
            Some((name, Tally { pool, allowed, nodes, disrupted }))
        };
        let mut pod_budgets: HashMap<&str, Vec<&PodBudget>> = HashMap::new();
        for budget in &snapshot.cluster.pod_budgets {
            pod_budgets.entry(&budget.namespace).or_default().push(budget);
        }
        Self {
            pools: snapshot.pools.iter().filter_map(|pool| tally(pool)).collect(),
            pod_budgets,
            now,
        }
    }

    /// The number of nodes that the pool's percentages are of.
    pub fn size(&self, pool: &str) -> usize {
        self.pools.get(pool).map_or(0, |tally| tally.nodes)
    }

    /// How many nodes may be disrupted at once for this reason, if any.
    pub fn allowed(&self, pool: &str, reason: Reason) -> Result<usize, Blocker> {
        self.pools.get(pool).ok_or(Blocker::NoPool)?.allowed[reason as usize].clone()
    }

    /// How many more nodes may start to leave for this reason.
    pub fn slots(&self, pool: &str, reason: Reason) -> usize {
        let disrupted = self.pools.get(pool).map_or(0, |tally| tally.disrupted);
        self.allowed(pool, reason).unwrap_or(0).saturating_sub(disrupted)
    }

    /// Whether the node could start to leave now.
    pub fn check(&self, machine: &Machine, reason: Reason) -> Result<(), Blocker> {
        let pool = &machine.claim.spec.node_pool;
        let allowed = self.allowed(pool, reason)?;
        self.protection(machine, reason)?;
        if reason != Reason::Empty {
            self.evictable(machine, reason)?;
        }
        // A node that is not ready has its place in the budget already.
        let others = self
            .pools
            .get(pool.as_str())
            .map_or(0, |tally| tally.disrupted)
            .saturating_sub(is_disrupted(machine).into());
        if others < allowed { Ok(()) } else { Err(Blocker::BudgetSpent(allowed)) }
    }

    /// As [`Self::check`], and counts the node as leaving.
    pub fn admit(&mut self, machine: &Machine, reason: Reason) -> Result<(), Blocker> {
        self.check(machine, reason)?;
        if let Some(tally) = self.pools.get_mut(machine.claim.spec.node_pool.as_str()) {
            tally.disrupted += usize::from(!is_disrupted(machine));
        }
        Ok(())
    }

    /// Whether a disruption that has begun may go on evicting.
    pub fn may_continue(&self, machine: &Machine, reason: Reason) -> Result<(), Blocker> {
        self.allowed(&machine.claim.spec.node_pool, reason)?;
        self.protection(machine, reason)
    }

    /// What the pool lets a disruption of this kind override.
    pub fn force(&self, claim: &NodeClaim, reason: Reason) -> Force {
        let is_roll = matches!(reason, Reason::Drifted | Reason::Expired);
        let pool = self.pools.get(claim.spec.node_pool.as_str());
        let policy = pool.and_then(|tally| tally.pool.spec.rollout.as_ref()).filter(|_| is_roll);
        Force {
            pod_budgets: policy.and_then(|it| it.respect_pod_disruption_budgets) == Some(false),
            do_not_disrupt: policy.and_then(|it| it.respect_do_not_disrupt) == Some(false),
            after_grace: is_roll && claim.spec.termination_grace_period.is_some(),
        }
    }

    fn protection(&self, machine: &Machine, reason: Reason) -> Result<(), Blocker> {
        let force = self.force(machine.claim, reason);
        if force.do_not_disrupt {
            return Ok(());
        }
        if machine.node.is_some_and(|node| node.do_not_disrupt) {
            return Err(Blocker::DoNotDisrupt("the node".to_owned()));
        }
        let marked = machine.pods.iter().copied().filter(|pod| is_protected(pod, self.now));
        match first_by_name(marked).filter(|_| !force.after_grace) {
            Some(pod) => Err(Blocker::DoNotDisrupt(format!("pod {}", full_name(pod)))),
            None => Ok(()),
        }
    }

    fn evictable(&self, machine: &Machine, reason: Reason) -> Result<(), Blocker> {
        let force = self.force(machine.claim, reason);
        let mut pods =
            machine.pods.iter().filter(|pod| pod.is_workload() && pod.deleting.is_none());
        pods.try_for_each(|pod| match pod.owner {
            None if reason == Reason::Underutilized => Err(Blocker::Unowned(full_name(pod))),
            // The eviction API lets a pod that has not started go whatever its budget.
            _ if force.pod_budgets || force.after_grace || pod.phase == cluster::Phase::Pending => {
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

/// What a drain may override.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Force {
    pub pod_budgets: bool,
    pub do_not_disrupt: bool,
    /// Both, but only once the pool's terminationGracePeriod is running out.
    pub after_grace: bool,
}

/// Whether the pod is running and asks not to be disrupted.
pub fn is_protected(pod: &Pod, now: Timestamp) -> bool {
    !pod.is_finished() && pod.deleting.is_none() && pod.do_not_disrupt.holds(now)
}
