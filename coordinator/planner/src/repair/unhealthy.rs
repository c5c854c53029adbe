//! Which nodes need which repair, and which pools have too many to trust the diagnosis.

use std::collections::{BTreeMap, HashMap};

use drover_api::disruption::Reason;
use drover_api::nodeclaim::Phase;
use drover_api::repair::{NodeCount, REPAIR_ALLOWED};
use drover_api::{Condition, Duration, NodeClaim};
use jiff::Timestamp;

use super::{death, devices};
use crate::budget_schedule::{AllowedDisruptions, BudgetSchedule};
use crate::cluster::Node;
use crate::reason::DepartureReason;
use crate::snapshot::{Fault, Remedy, Snapshot, checked};
use crate::state::ClusterState;

const DEFAULT_MAX_UNHEALTHY: NodeCount = NodeCount::Percent(20);
/// Far longer than a restart of the kubelet, the runtime or the network plugin takes.
const NOT_READY_FOR: Duration = Duration::from_secs(30 * 60);
/// A fault this soon after a reboot shows that reboots do not mend the machine.
const REBOOT_MEMORY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug, Default)]
pub(crate) struct UnhealthyNodes<'a> {
    /// By claim.
    faults: HashMap<&'a str, Fault>,
    /// By claim, for machines that are taken for dead: when they fell silent.
    dead: HashMap<&'a str, Timestamp>,
    /// By pool.
    stops: BTreeMap<&'a str, RepairBlocked>,
    /// By claim, where the cause is the node's own or its turn has not come.
    holds: HashMap<&'a str, RepairBlocked>,
}

/// Why a repair does not start. The messages hold no counts, because each change is a write.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(crate) enum RepairBlocked {
    #[error("the pool's repair.enabled is false")]
    Disabled,
    #[error(
        "more than {0} of the pool's nodes are faulty or not Ready, which points to a common cause; \
         mend that, delete the bad nodes yourself, or raise repair.maxUnhealthy"
    )]
    TooManyUnhealthy(NodeCount),
    #[error("the node is marked karpenter.sh/do-not-repair")]
    DoNotRepair,
    #[error("the pool's budgets and windows for Unhealthy allow no more repairs now")]
    Budget,
    #[error("its pool cannot be read")]
    Unreadable,
}

impl RepairBlocked {
    /// Whether it also cancels a repair that is under way.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Disabled | Self::DoNotRepair)
    }
}

/// The nodes in service of one pool.
#[derive(Default)]
struct PoolHealth<'a> {
    nodes: usize,
    bad: usize,
    under_repair: usize,
    /// The claims that a repair could start on.
    waiting: Vec<&'a str>,
}

impl<'a> UnhealthyNodes<'a> {
    pub fn new(snapshot: &'a Snapshot, cluster: &ClusterState, now: Timestamp) -> Self {
        let accelerated =
            snapshot.catalog.instance_types.iter().filter(|kind| kind.has_accelerator());
        let kinds: HashMap<_, _> = accelerated.map(|kind| (&kind.name, kind)).collect();
        let mut unhealthy = Self::default();
        let pools = snapshot.pools.iter().filter_map(|it| it.metadata.name.as_deref());
        let mut pools: HashMap<&str, PoolHealth> =
            pools.map(|it| (it, PoolHealth::default())).collect();
        for claim in snapshot.claims.iter().filter(|claim| claim.is_initialized()) {
            let (name, state_node) = (claim.name(), cluster.node_of_claim(claim));
            // A reboot that drover has ordered has a time limit of its own.
            let death = death(&state_node, snapshot, now)
                .filter(|_| claim.state().phase != Phase::Rebooting);
            // A node that leaves for another reason is bound to look bad on its way out.
            if claim.is_leaving() && !is_under_repair(claim) && death.is_none() {
                continue;
            }
            unhealthy.dead.extend(
                death.as_ref().and_then(|_| Some((name, state_node.node?.silent_since()?))),
            );
            let kind = claim.state().instance_type.as_ref().and_then(|it| kinds.get(it)).copied();
            let reported = checked(claim, snapshot).and_then(|health| health.worst_fault(kind));
            let fault = death
                .or(reported.map(|fault| escalate(fault, claim, snapshot, now)))
                .or_else(|| not_ready(state_node.node?, snapshot, now))
                .or_else(|| devices::withdrawn(&state_node, snapshot, now));
            let health_of_pool = pools.entry(&claim.spec.node_pool).or_default();
            let is_ready = state_node.node.is_some_and(|node| node.ready);
            health_of_pool.nodes += 1;
            health_of_pool.bad +=
                usize::from(fault.is_some() || is_under_repair(claim) || !is_ready);
            if state_node.node.is_some_and(|node| node.do_not_repair) {
                unhealthy.holds.insert(name, RepairBlocked::DoNotRepair);
            } else if is_under_repair(claim) {
                health_of_pool.under_repair += 1;
            } else if fault.is_some() {
                health_of_pool.waiting.push(name);
            }
            unhealthy.faults.extend(fault.map(|fault| (name, fault)));
        }
        for (pool, health_of_pool) in pools {
            unhealthy.limit(pool, &health_of_pool, snapshot, now);
        }
        unhealthy
    }

    fn limit(
        &mut self,
        name: &'a str,
        health_of_pool: &PoolHealth<'a>,
        snapshot: &Snapshot,
        now: Timestamp,
    ) {
        let pool = snapshot.pool(name).map(|it| &it.spec);
        let policy = pool.and_then(|it| it.repair.clone()).unwrap_or_default();
        let limit = policy.max_unhealthy.unwrap_or(DEFAULT_MAX_UNHEALTHY);
        if policy.enabled == Some(false) {
            self.stops.insert(name, RepairBlocked::Disabled);
        } else if snapshot.unreadable("NodePool", name).is_some() {
            self.stops.insert(name, RepairBlocked::Unreadable);
        } else if health_of_pool.bad > limit.of(health_of_pool.nodes) {
            self.stops.insert(name, RepairBlocked::TooManyUnhealthy(limit));
        } else if let Some(pool) = pool.filter(|_| !health_of_pool.waiting.is_empty()) {
            let allowed = match BudgetSchedule::new(&pool.disruption).allowance(
                Reason::Unhealthy,
                health_of_pool.nodes,
                now,
            ) {
                // A mistake in a schedule for rollouts must not keep a dead node.
                AllowedDisruptions::Unreadable => health_of_pool.nodes,
                allowance => allowance.nodes(),
            };
            let later = health_of_pool
                .waiting
                .iter()
                .skip(allowed.saturating_sub(health_of_pool.under_repair));
            self.holds.extend(later.map(|claim| (*claim, RepairBlocked::Budget)));
        }
    }

    /// Whether the machine is dead and its replacement has been decided, so that no drain could
    /// help.
    pub fn is_written_off(&self, claim: &NodeClaim) -> bool {
        let departure =
            claim.state().departure.as_ref().filter(|it| DepartureReason::Unhealthy.is_of(it));
        // A repair from before the silence has not been weighed against a partition.
        departure.zip(self.dead.get(claim.name())).is_some_and(|(departure, silent_since)| {
            departure.since.0 > *silent_since || self.stop(claim).is_none()
        })
    }

    pub(crate) fn is_dead(&self, claim: &NodeClaim) -> bool {
        self.dead.contains_key(claim.name())
    }

    pub fn condition(&self, pool: &str, now: Timestamp) -> Condition {
        match self.stops.get(pool) {
            None => Condition::met(REPAIR_ALLOWED, now),
            Some(stop @ RepairBlocked::Disabled) => {
                Condition::unmet(REPAIR_ALLOWED, "Disabled", stop.to_string(), now)
            }
            Some(stop @ RepairBlocked::Unreadable) => {
                Condition::unmet(REPAIR_ALLOWED, "Unreadable", stop.to_string(), now)
            }
            Some(stop) => {
                Condition::unmet(REPAIR_ALLOWED, "TooManyUnhealthy", stop.to_string(), now)
            }
        }
    }

    pub(crate) fn fault(&self, claim: &NodeClaim) -> Option<&Fault> {
        self.faults.get(claim.name())
    }

    pub(crate) fn stop(&self, claim: &NodeClaim) -> Option<&RepairBlocked> {
        self.holds.get(claim.name()).or(self.stops.get(claim.spec.node_pool.as_str()))
    }
}

pub(crate) fn is_under_repair(claim: &NodeClaim) -> bool {
    matches!(
        DepartureReason::of_claim(claim),
        Some(DepartureReason::Unhealthy | DepartureReason::Reboot)
    )
}

/// Turns a reboot into a replacement if one has been tried, or could not be confirmed.
fn escalate(fault: Fault, claim: &NodeClaim, snapshot: &Snapshot, now: Timestamp) -> Fault {
    let boot_id = checked(claim, snapshot).map_or("", |health| &health.boot_id);
    let tried = claim
        .state()
        .last_reboot
        .as_ref()
        .filter(|reboot| reboot.boot_id != boot_id && now < REBOOT_MEMORY.after(reboot.at.0));
    let message = match tried {
        Some(reboot) => format!("{}, despite a reboot at {}", fault.message, reboot.at.0),
        None if boot_id.is_empty() => fault.message,
        None => return fault,
    };
    Fault { remedy: Some(Remedy::Replace), message, ..fault }
}

/// Only `False` counts, which is the kubelet's own word. `Unknown` is silence.
fn not_ready(node: &Node, snapshot: &Snapshot, now: Timestamp) -> Option<Fault> {
    let ready = node.conditions.get("Ready").filter(|ready| ready.status == "False")?;
    (now >= snapshot.observer.after(NOT_READY_FOR, ready.since?)).then(|| Fault {
        reason: "NodeNotReady".to_owned(),
        message: format!("the kubelet has reported {} for {NOT_READY_FOR}", ready.reason),
        remedy: Some(Remedy::Replace),
        in_device: false,
    })
}
