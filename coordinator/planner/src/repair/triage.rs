//! Which nodes need which repair, and which pools have too many to trust the diagnosis.

use std::collections::{BTreeMap, HashMap};

use drover_api::repair::{NodeCount, REPAIR_ALLOWED};
use drover_api::{Condition, Duration, NodeClaim};
use jiff::Timestamp;

use super::health::{Fault, Remedy, checked};
use super::{REBOOT, UNHEALTHY};
use crate::cluster::Node;
use crate::snapshot::Snapshot;

const DEFAULT_MAX_UNHEALTHY: NodeCount = NodeCount::Percent(20);
/// Far longer than a restart of the kubelet, the runtime or the network plugin takes.
const NOT_READY_FOR: Duration = Duration::from_secs(30 * 60);
/// A fault this soon after a reboot shows that reboots do not mend the machine.
const REBOOT_MEMORY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Debug, Default)]
pub(crate) struct Triage<'a> {
    /// By claim.
    faults: HashMap<&'a str, Fault>,
    /// By pool.
    stops: BTreeMap<&'a str, Stop>,
}

/// Why a pool starts no repair. The messages hold no counts, because each change is a write.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub(super) enum Stop {
    #[error("the pool's repair.enabled is false")]
    Disabled,
    #[error(
        "more than {0} of the pool's nodes are faulty or not Ready, which points to a common cause; \
         mend that, delete the bad nodes yourself, or raise repair.maxUnhealthy"
    )]
    TooManyUnhealthy(NodeCount),
}

impl<'a> Triage<'a> {
    pub fn new(snapshot: &'a Snapshot, now: Timestamp) -> Self {
        let nodes: HashMap<&str, &Node> =
            snapshot.cluster.nodes.iter().map(|node| (node.name.as_str(), &**node)).collect();
        let accelerated =
            snapshot.catalog.instance_types.iter().filter(|kind| kind.has_accelerator());
        let kinds: HashMap<_, _> = accelerated.map(|kind| (&kind.name, kind)).collect();
        let mut triage = Self::default();
        let mut tallies: HashMap<&str, (usize, usize)> = HashMap::new();
        // A node that leaves for another reason is bound to look bad on its way out.
        for claim in snapshot.claims.iter().filter(|claim| {
            claim.is_initialized() && (!claim.is_leaving() || is_under_repair(claim))
        }) {
            let state = claim.state();
            let node = state.node_name.as_deref().and_then(|name| nodes.get(name)).copied();
            let kind = state.instance_type.as_ref().and_then(|name| kinds.get(name)).copied();
            let reported = checked(claim, snapshot).and_then(|health| health.worst_fault(kind));
            let fault = reported
                .map(|fault| escalate(fault, claim, snapshot, now))
                .or_else(|| not_ready(node?, snapshot, now));
            let (bad, all) = tallies.entry(&claim.spec.node_pool).or_default();
            *all += 1;
            *bad += usize::from(
                fault.is_some() || is_under_repair(claim) || !node.is_some_and(|node| node.ready),
            );
            triage.faults.extend(fault.map(|fault| (claim.name(), fault)));
        }
        for pool in &snapshot.pools {
            let name = pool.metadata.name.as_deref().unwrap_or_default();
            let policy = pool.spec.repair.clone().unwrap_or_default();
            let limit = policy.max_unhealthy.unwrap_or(DEFAULT_MAX_UNHEALTHY);
            let (bad, all) = tallies.get(name).copied().unwrap_or_default();
            if policy.enabled == Some(false) {
                triage.stops.insert(name, Stop::Disabled);
            } else if bad > limit.of(all) {
                triage.stops.insert(name, Stop::TooManyUnhealthy(limit));
            }
        }
        triage
    }

    pub fn condition(&self, pool: &str, now: Timestamp) -> Condition {
        match self.stops.get(pool) {
            None => Condition::met(REPAIR_ALLOWED, now),
            Some(stop @ Stop::Disabled) => {
                Condition::unmet(REPAIR_ALLOWED, "Disabled", stop.to_string(), now)
            }
            Some(stop) => {
                Condition::unmet(REPAIR_ALLOWED, "TooManyUnhealthy", stop.to_string(), now)
            }
        }
    }

    pub(super) fn fault(&self, claim: &NodeClaim) -> Option<&Fault> {
        self.faults.get(claim.name())
    }

    pub(super) fn stop(&self, claim: &NodeClaim) -> Option<&Stop> {
        self.stops.get(claim.spec.node_pool.as_str())
    }
}

pub(super) fn is_under_repair(claim: &NodeClaim) -> bool {
    claim
        .state()
        .departure
        .as_ref()
        .is_some_and(|departure| [UNHEALTHY, REBOOT].contains(&departure.cause.reason.as_str()))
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
    (now >= NOT_READY_FOR.after(ready.since?.max(snapshot.observer.since))).then(|| Fault {
        reason: "NodeNotReady".to_owned(),
        message: format!("the kubelet has reported {} for {NOT_READY_FOR}", ready.reason),
        remedy: Some(Remedy::Replace),
        in_device: false,
    })
}
