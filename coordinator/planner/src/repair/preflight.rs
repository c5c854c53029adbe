//! The hardware check that a node must pass before it takes pods.
//!
//! Accelerators with no driver pass on their count alone only where the node was not bought for
//! them, as such a node may never get one.

use drover_api::nodeclaim::REGISTERED;
use drover_api::{NodeClaim, labels};
use jiff::{SignedDuration, Timestamp};

use crate::cluster::Resources;
use crate::snapshot::{Snapshot, checked};

/// How long after its launch a node is held for a verdict on its devices. An agent takes up to
/// five minutes to confirm a fault. After that, no verdict is no fault.
const VERDICT_WAIT: SignedDuration = SignedDuration::from_mins(8);

/// How long after joining a node is held for an agent that runs in a container. It then opens
/// without, as a node that needs nothing else of the agents' port and image should not die for them.
const CONTAINER_WAIT: SignedDuration = SignedDuration::from_secs(90);

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Preflight {
    Passed,
    Waiting(String),
    /// The machine is broken. It has no pods, so another is quicker than any repair.
    Failed(String),
}

pub fn preflight(claim: &NodeClaim, snapshot: &Snapshot, now: Timestamp) -> Preflight {
    if !claim.spec.agent && !is_container_awaited(claim, snapshot, now) {
        return Preflight::Passed;
    }
    let Some(health) = checked(claim, snapshot) else {
        let connected =
            claim.state().instance_id.as_ref().is_some_and(|id| snapshot.agents.contains_key(id));
        return Preflight::Waiting(if connected {
            "the agent is checking the hardware".to_owned()
        } else {
            "the agent has not connected; `drover doctor` checks its port and its pod".to_owned()
        });
    };
    let kind = claim.state().instance_type.as_ref().and_then(|name| snapshot.catalog.get(name));
    if let Some(fault) = health.worst_fault(kind) {
        return Preflight::Failed(fault.to_string());
    }
    if let Some(fault) = health.faults.iter().find(|fault| fault.in_device) {
        return Preflight::Waiting(fault.to_string());
    }
    let launched = claim.metadata.creation_timestamp.as_ref().map_or(now, |time| time.0);
    // An agent in a container may not find a driver that is there.
    let needs_driver =
        claim.spec.agent && claim.spec.devices.iter().any(|it| Resources::is_accelerator(it));
    match health.undecided.as_ref().or(health.no_driver.as_ref().filter(|_| needs_driver)) {
        Some(why) if now.duration_since(launched) < VERDICT_WAIT => Preflight::Waiting(why.clone()),
        _ => Preflight::Passed,
    }
}

fn is_container_awaited(claim: &NodeClaim, snapshot: &Snapshot, now: Timestamp) -> bool {
    let is_early = claim
        .state()
        .conditions
        .true_since(REGISTERED)
        .is_none_or(|it| now.duration_since(it) < CONTAINER_WAIT);
    claim.spec.labels.get(labels::AGENT).is_some_and(|it| it == labels::AGENT_CONTAINER)
        && (is_early || checked(claim, snapshot).is_some())
}
