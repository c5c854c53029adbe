//! The one gate that every voluntary disruption passes: windows, budgets, PodDisruptionBudgets and
//! do-not-disrupt. Each node that it admits is counted, so one round cannot overspend.

use std::collections::{HashMap, HashSet};

use drover_api::disruption::Reason;
use drover_api::nodeclaim::Phase;
use drover_api::{NodeClaim, NodePool};
use jiff::Timestamp;

use super::expiration::hard_limit;
use super::limits::Headway;
use crate::budget_schedule::{Allowance, Timetable};
use crate::cluster::{self, Pod, PodBudget, first_by_name, full_name};
use crate::output::{Blocker, Force, WaitingOn};
use crate::repair::death;
use crate::revisions::is_last_good_broken;
use crate::snapshot::Snapshot;
use crate::state::{Fleet, Machine, reason_of};

/// What stops every removal that drover chooses in a pool, also those that need not pass the gate.
pub(crate) fn standstill(pool: &str, snapshot: &Snapshot, now: Timestamp) -> Option<Blocker> {
    let paused = snapshot.pause_of(pool, now).map(|pause| Blocker::Paused {
        reason: pause.reason.clone(),
        until: pause.until.as_ref().map(|it| it.0),
    });
    paused.or_else(|| Some(Blocker::UnreadableObject(snapshot.unreadable_limit(pool)?.to_string())))
}

pub(crate) struct Gate<'a> {
    pools: HashMap<&'a str, Tally<'a>>,
    pod_budgets: HashMap<&'a str, Vec<&'a PodBudget>>,
    now: Timestamp,
}

struct Tally<'a> {
    /// `None` if it has been deleted.
    pool: Option<&'a NodePool>,
    /// For each of [`Reason::ALL`], the allowance if it is above zero.
    allowed: [Result<usize, Blocker>; 4],
    nodes: usize,
    /// The claims that take up the budget.
    disrupted: HashSet<String>,
    headway: Headway,
    /// The revision of a last good class on which no pod works.
    broken: Option<&'a str>,
}

/// As in Karpenter, budgets are of the nodes that have started and are not yet being terminated.
fn counts(claim: &NodeClaim) -> bool {
    claim.is_initialized() && claim.state().phase != Phase::Terminating
}

/// A node that is dead, or that only a person can free, would hold its place for ever.
fn is_disrupted(machine: &Machine, snapshot: &Snapshot, now: Timestamp) -> bool {
    (machine.claim.is_leaving() || !machine.node.is_some_and(|node| node.ready))
        && death(machine, snapshot, now).is_none()
        && !is_held_for_good(machine, snapshot, now)
}

fn is_held_for_good(machine: &Machine, snapshot: &Snapshot, now: Timestamp) -> bool {
    let (claim, state) = (machine.claim, machine.claim.state());
    let limit = snapshot.pool(&claim.spec.node_pool).and_then(|pool| hard_limit(claim, pool));
    let is_final = reason_of(claim).is_none() || limit.is_some_and(|limit| now >= limit);
    let mut pods = machine.pods.iter().filter(|pod| pod.is_workload()).peekable();
    let has_only_pods_that_stay = state.draining_since.is_some()
        && pods.peek().is_some()
        && pods.all(|pod| pod.is_protected(now) || pod.would_be_lost());
    let waits_for_a_person =
        state.waiting_on.as_ref().is_some_and(|it| WaitingOn::HELD.contains(&&*it.reason));
    is_final
        && claim.spec.termination_grace_period.is_none()
        && (has_only_pods_that_stay || waits_for_a_person)
}

impl<'a> Tally<'a> {
    fn new(name: &str, machines: &[Machine], snapshot: &'a Snapshot, now: Timestamp) -> Self {
        let pool = snapshot.pool(name);
        let counted = machines.iter().filter(|it| counts(it.claim));
        let nodes = counted.clone().count();
        let copy = machines.iter().find_map(|it| it.claim.state().pool_disruption.clone());
        let timetable =
            Timetable::new(pool.map_or(&copy.unwrap_or_default(), |it| &it.spec.disruption));
        let allowance = |reason| match timetable.allowance(reason, nodes.max(1), now) {
            Allowance::Unreadable => Err(Blocker::Unreadable),
            Allowance::Nodes(count @ 1..) => Ok(count),
            _ => Err(Blocker::Closed { reason, opens: timetable.next_opening(reason, nodes, now) }),
        };
        let standstill = standstill(name, snapshot, now);
        Self {
            pool,
            allowed: Reason::ALL.map(|it| standstill.clone().map_or_else(|| allowance(it), Err)),
            nodes,
            disrupted: counted
                .filter(|it| is_disrupted(it, snapshot, now))
                .map(Machine::name)
                .collect(),
            headway: pool.map(|it| Headway::of(it, machines)).unwrap_or_default(),
            broken: (pool.and_then(|it| it.status.as_ref()?.last_good.as_ref()))
                .map(|it| it.revision.as_str())
                .filter(|revision| is_last_good_broken(revision, machines, now)),
        }
    }
}

impl<'a> Gate<'a> {
    pub fn new(snapshot: &'a Snapshot, fleet: &Fleet, now: Timestamp) -> Self {
        let names = snapshot.pools.iter().filter_map(|pool| pool.metadata.name.as_deref());
        let mut members: HashMap<&str, Vec<Machine>> = names.map(|it| (it, Vec::new())).collect();
        for claim in &snapshot.claims {
            members.entry(&claim.spec.node_pool).or_default().push(fleet.machine(claim));
        }
        let tally = |(name, machines): (&'a str, Vec<Machine>)| {
            (name, Tally::new(name, &machines, snapshot, now))
        };
        let mut pod_budgets: HashMap<&str, Vec<&PodBudget>> = HashMap::new();
        for budget in &snapshot.cluster.pod_budgets {
            pod_budgets.entry(&budget.namespace).or_default().push(budget);
        }
        Self { pools: members.into_iter().map(tally).collect(), pod_budgets, now }
    }

    /// The number of nodes that the pool's percentages are of.
    pub fn size(&self, pool: &str) -> usize {
        self.pools.get(pool).map_or(0, |tally| tally.nodes)
    }

    pub fn is_last_good_broken(&self, pool: &str) -> bool {
        self.pools.get(pool).is_some_and(|tally| tally.broken.is_some())
    }

    /// How many nodes may be disrupted at once for this reason, if any.
    pub fn allowed(&self, pool: &str, reason: Reason) -> Result<usize, Blocker> {
        let allowed = self.pools.get(pool).and_then(|tally| tally.allowed.get(reason as usize));
        allowed.ok_or(Blocker::NoPool)?.clone()
    }

    /// How many more nodes may start to leave for this reason.
    pub fn slots(&self, pool: &str, reason: Reason) -> usize {
        let disrupted = self.pools.get(pool).map_or(0, |tally| tally.disrupted.len());
        self.allowed(pool, reason).unwrap_or(0).saturating_sub(disrupted)
    }

    /// Whether the node could start to leave now.
    pub fn check(&self, machine: &Machine, reason: Reason) -> Result<(), Blocker> {
        let pool = &machine.claim.spec.node_pool;
        let allowed = self.allowed(pool, reason)?;
        self.protection(machine, reason)?;
        if reason != Reason::Empty {
            self.last_try(machine.claim)?;
            self.evictable(machine, reason)?;
        }
        let tally = self.pools.get(pool.as_str()).ok_or(Blocker::NoPool)?;
        // A node that is not ready has its place in the budget already.
        let others =
            tally.disrupted.len() - usize::from(tally.disrupted.contains(machine.claim.name()));
        if others < allowed {
            tally.headway.check(machine, reason)
        } else {
            Err(Blocker::BudgetSpent(allowed))
        }
    }

    /// As [`Self::check`], and counts the node as leaving.
    pub fn admit(&mut self, machine: &Machine, reason: Reason) -> Result<(), Blocker> {
        self.check(machine, reason)?;
        if let Some(tally) = self.pools.get_mut(machine.claim.spec.node_pool.as_str()) {
            tally.disrupted.insert(machine.name());
            tally.headway.admit(machine, reason);
        }
        Ok(())
    }

    /// Whether a disruption that has begun may go on evicting.
    pub fn may_continue(&self, machine: &Machine, reason: Reason) -> Result<(), Blocker> {
        self.allowed(&machine.claim.spec.node_pool, reason)?;
        self.last_try(machine.claim)?;
        self.protection(machine, reason)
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
    pub fn force(&self, claim: &NodeClaim, reason: Reason) -> Force {
        let is_roll = matches!(reason, Reason::Drifted | Reason::Expired);
        let pool = self.pools.get(claim.spec.node_pool.as_str());
        let policy = pool.and_then(|tally| tally.pool?.spec.rollout.as_ref()).filter(|_| is_roll);
        // None of its pods serves, and their budgets would keep out the class that mends them.
        let is_broken = (pool.and_then(|it| it.broken).zip(claim.spec.built_from.as_ref()))
            .is_some_and(|(broken, origin)| {
                reason == Reason::Drifted && origin.class_revision == broken
            });
        Force {
            pod_budgets: is_broken
                || policy.and_then(|it| it.respect_pod_disruption_budgets) == Some(false),
            do_not_disrupt: policy.and_then(|it| it.respect_do_not_disrupt) == Some(false),
            after_grace: is_roll && claim.spec.termination_grace_period.is_some(),
        }
    }

    fn protection(&self, machine: &Machine, reason: Reason) -> Result<(), Blocker> {
        let force = self.force(machine.claim, reason);
        let pods = || machine.pods.iter().copied().filter(|_| !force.after_grace);
        let marked = match first_by_name(pods().filter(|pod| pod.is_protected(self.now))) {
            _ if force.do_not_disrupt => None,
            _ if machine.node.is_some_and(|node| node.do_not_disrupt) => {
                Some("the node".to_owned())
            }
            pod => pod.map(|it| format!("pod {}", full_name(it))),
        };
        let unowned = || first_by_name(pods().filter(|pod| pod.would_be_lost())).map(full_name);
        (marked.map(Blocker::DoNotDisrupt).or_else(|| unowned().map(Blocker::Unowned)))
            .map_or(Ok(()), Err)
    }

    fn evictable(&self, machine: &Machine, reason: Reason) -> Result<(), Blocker> {
        let force = self.force(machine.claim, reason);
        let mut pods = machine.pods.iter().filter(|pod| pod.is_live_workload());
        pods.try_for_each(|pod| match pod.owner {
            None if reason == Reason::Underutilized => Err(Blocker::Unowned(full_name(pod))),
            // A roll is worth one try, and a saving is not.
            _ if reason == Reason::Underutilized && pod.tolerates_leaving() => {
                Err(Blocker::WouldReturn(full_name(pod)))
            }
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
