//! Warm pools: stopped instances that stand in for a cold launch.
//!
//! ```text
//! Fill -> first boot -> stopped -> given to a claim -> Start -> joins -> Enlist
//!              '-----------'-> Discard
//! ```
//!
//! A warm instance has no claim; its EC2 tags are its record. It belongs to a claim from the
//! moment that the claim's status names it, and all that follows is planned from observation, so
//! the coordinator can die at any step. It stays tagged as warm until its Node has joined, which
//! keeps a listing that still shows it stopped from being read as a loss.

mod inventory;
#[cfg(test)]
mod tests;

use std::collections::HashSet;

use drover_api::nodeclaim::{NodeClaimSpec, Offering, Origin};
use drover_api::warm_pool::WARM_POOL_READY;
use drover_api::{CapacityType, Condition, NodePool, labels};

use crate::output::{Action, WarmAction};
use crate::scheduling::View;
use crate::snapshot::{InstanceState, Snapshot, WarmInstance};
use crate::state::ClusterState;
use inventory::{Blocked, WarmInventory};

impl WarmInstance {
    fn is(&self, offering: &Offering) -> bool {
        self.instance_type == offering.instance_type && self.zone == offering.zone
    }
}

/// Of all that a first boot fixes.
fn fingerprint_of(origin: &Origin) -> String {
    format!("{}-{}", origin.template, origin.class_revision)
}

/// This cluster's warm instances that nothing has asked to terminate.
fn live(snapshot: &Snapshot) -> impl Iterator<Item = (&str, &WarmInstance)> {
    let all = snapshot.instances.iter().flat_map(|listing| &listing.warm);
    all.map(|(id, it)| (id.as_str(), it)).filter(|(id, _)| {
        snapshot.instance(id).is_some_and(|it| {
            matches!(it.state, InstanceState::Up | InstanceState::Stopped)
                && it.launch_token.starts_with(&snapshot.observer.token_prefix)
        })
    })
}

fn unclaimed(snapshot: &Snapshot) -> impl Iterator<Item = (&str, &WarmInstance)> {
    let claimed: HashSet<&str> =
        snapshot.claims.iter().filter_map(|claim| claim.state().instance_id.as_deref()).collect();
    live(snapshot).filter(move |(id, _)| !claimed.contains(id))
}

pub(crate) fn plan(view: &View) -> Vec<Action> {
    let View { snapshot, cluster, now, .. } = *view;
    let warm_pools: Vec<_> =
        view.pools.iter().filter_map(|pool| Some((pool, pool.spec.warm_pool.as_ref()?))).collect();
    if snapshot
        .instances
        .as_ref()
        .is_none_or(|listing| listing.warm.is_empty() && warm_pools.is_empty())
    {
        return Vec::new();
    }

    let mut actions = hand_over(snapshot, cluster);
    let mut unfit = Vec::new();
    let unreadable = snapshot.unreadable.iter().filter(|it| it.kind == "NodePool");
    let mut provided_for: HashSet<_> = unreadable.map(|it| it.name.as_str()).collect();
    for (pool, wanted) in warm_pools {
        match WarmInventory::new(pool, wanted, view) {
            Ok(inventory) => {
                actions.extend(inventory.fill(now).ok().flatten().map(WarmAction::Refill));
                unfit.extend(inventory.unfit);
            }
            Err(Blocked::ClassNotReady) => {}
            Err(Blocked::Unsuitable(_)) => continue,
        }
        provided_for.extend(pool.metadata.name.as_deref());
    }
    // One that has joined by mistake may hold pods, and is drained as an orphan instead.
    for (id, it) in unclaimed(snapshot).filter(|(id, _)| cluster.node_of(id).is_none()) {
        let why = match provided_for.contains(it.pool.as_str()) {
            true => unfit.iter().find(|(unfit, _)| *unfit == id).map(|(_, why)| why.clone()),
            false => Some("its pool keeps no warm instances".to_owned()),
        };
        actions.extend(why.map(|why| WarmAction::Discard {
            instance: id.to_owned(),
            pool: it.pool.clone(),
            why,
        }));
    }
    actions.into_iter().map(Action::Warm).collect()
}

/// Moves on the instances that claims have been given. Each kind of step is one call for them all,
/// since EC2 allows very few calls to start instances.
fn hand_over(snapshot: &Snapshot, cluster: &ClusterState) -> Vec<WarmAction> {
    let staying = snapshot.claims.iter().filter(|claim| !claim.is_leaving());
    let claimed: HashSet<&str> =
        staying.filter_map(|claim| claim.state().instance_id.as_deref()).collect();
    let (mut start, mut promote) = (Vec::new(), Vec::new());
    for (id, it) in live(snapshot).filter(|(id, _)| claimed.contains(id)) {
        if cluster.node_of(id).is_some() {
            promote.push(id.to_owned());
        } else if it.stopped {
            start.push(id.to_owned());
        }
    }
    let start = (!start.is_empty()).then_some(WarmAction::Start { instances: start });
    start
        .into_iter()
        .chain((!promote.is_empty()).then_some(WarmAction::Promote { instances: promote }))
        .collect()
}

/// The launch of a claim that has no instance yet, with the stopped instances that would serve it.
pub(crate) fn launch(spec: &NodeClaimSpec, snapshot: &Snapshot) -> Action {
    Action::Launch { token: spec.launch_token.clone(), warm: candidates(spec, snapshot) }
}

/// Best first.
fn candidates(spec: &NodeClaimSpec, snapshot: &Snapshot) -> Vec<String> {
    // EFA interfaces are attached at launch.
    let eligible = spec.capacity_type == CapacityType::OnDemand
        && !spec.labels.contains_key(labels::EFA_INTERFACES)
        && live(snapshot).next().is_some();
    let Some(wanted) = spec.built_from.as_ref().filter(|_| eligible).map(fingerprint_of) else {
        return Vec::new();
    };
    let alike = unclaimed(snapshot)
        .filter(|(_, it)| it.stopped && it.pool == spec.node_pool && it.fingerprint == wanted);
    let rank = |(_, it): &(&str, &WarmInstance)| {
        spec.offerings.iter().position(|offering| it.is(offering))
    };
    let mut found: Vec<_> = alike.filter(|it| rank(it).is_some()).collect();
    found.sort_by_key(rank);
    found.into_iter().map(|(id, _)| id.to_owned()).collect()
}

/// None for a pool that has no warm pool.
pub(crate) fn condition(pool: &NodePool, view: &View) -> Option<Condition> {
    let now = view.now;
    let unmet =
        |reason, message: String| Some(Condition::unmet(WARM_POOL_READY, reason, message, now));
    let inventory = match WarmInventory::new(pool, pool.spec.warm_pool.as_ref()?, view) {
        Ok(inventory) => inventory,
        Err(Blocked::ClassNotReady) => {
            return unmet("NodeClassNotReady", "its class is not ready".to_owned());
        }
        Err(Blocked::Unsuitable(why)) => return unmet("Unsuitable", why),
    };
    let stopped = inventory.kept.iter().filter(|(_, it)| it.stopped).count();
    let count = format!("{stopped} of {} warm instances are ready", inventory.size);
    match inventory.fill(now) {
        Err(why) => unmet("RefillFailing", format!("{count}; {why}")),
        Ok(_) if stopped < inventory.size => unmet("Warming", count),
        Ok(_) => Some(Condition { message: count, ..Condition::met(WARM_POOL_READY, now) }),
    }
}
