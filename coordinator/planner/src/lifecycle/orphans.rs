//! Instances and Nodes of drover's that no claim accounts for.
//!
//! They arise when a claim's finalizer is removed by hand, or when a launch that was given up on
//! succeeds after all.

use std::collections::HashSet;

use drover_api::condition::stored_time;
use drover_api::nodeclaim::{INITIALIZED, NodeClaimStatus};
use drover_api::{Condition, Duration, NodeClaim, labels};
use jiff::Timestamp;

use super::LifecycleInputs;
use super::draining::next_drain_step;
use crate::cluster::Node;
use crate::output::{Action, ExpectEmpty};
use crate::reason::DepartureReason;
use crate::snapshot::{InstanceState, Snapshot};
use crate::state::{ClusterState, InstanceObservation, StateNode};

/// Of the cluster's instances, one in this many may be an orphan that is being drained.
const DRAINED_ONE_IN: usize = 10;
/// Leaves time for the write that gives a new instance to its claim to be observed.
const GRACE: Duration = Duration::from_secs(30);

pub(super) fn plan(
    snapshot: &Snapshot,
    cluster: &ClusterState,
    inputs: &LifecycleInputs,
    now: Timestamp,
) -> Vec<Action> {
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
    let may_have_a_claim = |token: &str| {
        let mut unreadable = snapshot.unreadable.iter().filter(|it| it.kind == "NodeClaim");
        unsettled.contains(token)
            || unreadable.any(|it| it.launch_token.as_ref().is_none_or(|own| own == token))
    };

    let orphans = listing.instances.iter().filter(|(id, instance)| {
        matches!(instance.state, InstanceState::Up | InstanceState::Stopped)
            && instance.launch_token.starts_with(&snapshot.observer.token_prefix)
            && !claimed.contains(id.as_str())
            && (!listing.warm.contains_key(*id) || cluster.node_of(id).is_some())
            && !may_have_a_claim(&instance.launch_token)
            && now >= GRACE.after(instance.launched_at)
    });
    let is_closed = |node: &Node| node.has_taint(labels::LEAVING_TAINT);
    let is_busy = |node: &Node| cluster.pods_on(Some(node)).iter().any(|pod| pod.is_workload());
    let nodes = orphans.clone().filter_map(|(id, _)| cluster.node_of(id));
    let draining = nodes
        .filter(|node| {
            is_closed(node) && is_busy(node) && !inputs.stranded.contains_key(&node.name)
        })
        .count();
    let mut turns = listing.instances.len().div_ceil(DRAINED_ONE_IN).saturating_sub(draining);
    let mut actions = Vec::new();
    for (id, instance) in orphans {
        let terminate = |expect_empty| Action::TerminateOrphan {
            instance: id.clone(),
            token: instance.launch_token.clone(),
            expect_empty,
        };
        let Some(node) = cluster.node_of(id).filter(|_| instance.state == InstanceState::Up) else {
            actions.push(terminate(None));
            continue;
        };
        let pool = node.labels.get(labels::NODE_POOL).map_or("", String::as_str);
        if is_busy(node) && (node.do_not_disrupt || snapshot.pause_of(pool, now).is_some()) {
            actions.extend(
                is_closed(node).then(|| Action::UntaintLeaving { node: node.name.clone() }),
            );
        } else if is_closed(node) {
            let drained = drain(node, cluster, snapshot, inputs, now);
            actions.extend(
                drained.map_or_else(|steps| steps, |expect_empty| vec![terminate(expect_empty)]),
            );
        } else if turns > 0 || !is_busy(node) {
            turns -= usize::from(is_busy(node));
            actions.push(Action::TaintLeaving {
                node: node.name.clone(),
                leaves_load_balancers: !is_busy(node),
            });
        }
    }

    let nodes = snapshot.cluster.nodes.iter().filter(|node| {
        let Some(id) = node.instance() else { return false };
        if claimed.contains(id) {
            // The stale one of two, which only its finalizer holds.
            return node.deleting && cluster.node_of(id).is_some_and(|it| it.name != node.name);
        }
        match cluster.observe_instance(id, node.created.unwrap_or(now)) {
            InstanceObservation::Seen(state) => state == InstanceState::Terminated,
            InstanceObservation::Missing => {
                node.labels.contains_key(labels::NODE_CLAIM) && !node.ready
            }
            InstanceObservation::Unknown => false,
        }
    });
    actions.extend(nodes.map(|node| Action::DeleteNode { node: node.name.clone() }));
    actions
}

/// It leaves as a claim's node would. With no claim to keep them in, its times are read off the
/// Node.
fn drain(
    node: &Node,
    cluster: &ClusterState,
    snapshot: &Snapshot,
    inputs: &LifecycleInputs,
    now: Timestamp,
) -> Result<Option<ExpectEmpty>, Vec<Action>> {
    let closed = node.closed_since.unwrap_or(snapshot.observer.since);
    let last_change = snapshot.last_pod_change.get(&node.name).copied();
    let mut status = NodeClaimStatus {
        empty_since: Some(stored_time(last_change.unwrap_or(closed))),
        ..NodeClaimStatus::default()
    };
    if !node.is_starting() {
        status.conditions.set(Condition::met(INITIALIZED, closed));
    }
    let claim = NodeClaim { status: Some(status), ..NodeClaim::new("", Default::default()) };
    let (instance, pods) =
        (InstanceObservation::Seen(InstanceState::Up), cluster.pods_on(Some(node)));
    let state_node = StateNode { claim: &claim, instance, node: Some(node), pods, published: None };
    let departure = DepartureReason::Orphan.replacing_first("", closed);
    next_drain_step(&state_node, node, &departure, snapshot, inputs, now)
        .map_err(|step| step.actions)
}
