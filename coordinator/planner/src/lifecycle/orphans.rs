//! Instances and Nodes of drover's that no claim accounts for.
//!
//! They arise when a claim's finalizer is removed by hand, or when a launch that was given up on
//! succeeds after all.

use std::collections::HashSet;

use drover_api::{Duration, labels};
use jiff::Timestamp;

use super::Fleet;
use super::machine::{Sighting, instance_of};
use crate::action::{Action, Vacated};
use crate::snapshot::{InstanceState, Snapshot};

/// Leaves time for the write that gives a new instance to its claim to be observed.
const GRACE: Duration = Duration::from_secs(30);

pub(super) fn plan(snapshot: &Snapshot, fleet: &Fleet, now: Timestamp) -> Vec<Action> {
    let Some(listing) = &snapshot.instances else {
        return Vec::new();
    };
    let claims = || snapshot.claims.iter();
    let claimed: HashSet<&str> =
        claims().filter_map(|claim| claim.state().instance_id.as_deref()).collect();
    let unsettled: HashSet<&str> = claims()
        .filter(|claim| claim.state().instance_id.is_none())
        .map(|claim| claim.spec.launch_token.as_str())
        .collect();

    let instances = listing.instances.iter().filter(|(id, instance)| {
        matches!(instance.state, InstanceState::Up | InstanceState::Stopped)
            && instance.launch_token.starts_with(&snapshot.observer.token_prefix)
            && !claimed.contains(id.as_str())
            && (!listing.warm.contains_key(*id) || fleet.node_of(id).is_some())
            && !unsettled.contains(instance.launch_token.as_str())
            && now >= GRACE.after(instance.launched_at)
    });
    let instances = instances.map(|(id, instance)| {
        let terminate = |vacated| Action::TerminateOrphan {
            instance: id.clone(),
            token: instance.launch_token.clone(),
            vacated,
        };
        let Some(node) = fleet.node_of(id).filter(|_| instance.state == InstanceState::Up) else {
            return terminate(None);
        };
        // With no record of when the drain began, every pod counts as having been there before.
        let vacated = Vacated { node: node.name.clone(), draining_since: Some(Timestamp::MAX) };
        if !node.has_taint(labels::LEAVING_TAINT) {
            Action::Close { node: node.name.clone() }
        } else if fleet.pods_on(Some(node)).iter().any(|pod| vacated.is_held_by(pod, now)) {
            Action::Drain { node: node.name.clone(), since: None, deadline: None, voluntary: None }
        } else {
            terminate(Some(vacated))
        }
    });

    let nodes = snapshot.cluster.nodes.iter().filter(|node| {
        let Some(id) = instance_of(node).filter(|id| !claimed.contains(id)) else {
            return false;
        };
        match fleet.sighting(id, node.created.unwrap_or(now)) {
            Sighting::Seen(state) => state == InstanceState::Terminated,
            Sighting::Missing => node.labels.contains_key(labels::NODE_CLAIM) && !node.ready,
            Sighting::Unknown => false,
        }
    });
    instances.chain(nodes.map(|node| Action::RemoveNode { node: node.name.clone() })).collect()
}
