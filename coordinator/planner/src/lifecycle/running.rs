//! A node in service, until it has been empty for long enough.

use std::sync::Arc;

use drover_api::nodeclaim::Phase;
use drover_api::{Duration, DurationOrNever, labels};
use jiff::Timestamp;

use super::{LifecycleInputs, NextStep, notices};
use crate::cluster::{Node, first_by_name, full_name};
use crate::disruption::pool_blocker;
use crate::output::{Action, Command, WaitingOn};
use crate::reason::DepartureReason;
use crate::snapshot::Snapshot;
use crate::state::StateNode;

/// Even with `consolidateAfter: 0s`. It covers the gap between a pod's end and the scheduler's
/// verdict on its successor, which is after at most 10 s of back-off.
const LEAST_TIME_EMPTY: Duration = Duration::from_secs(10);

pub(super) fn step(
    state_node: &StateNode,
    snapshot: &Snapshot,
    inputs: &LifecycleInputs,
    now: Timestamp,
) -> NextStep {
    let step = NextStep::at(Phase::Running);
    let Some(node) = state_node.node else {
        return step;
    };
    match (node.has_taint(labels::LEAVING_TAINT), notices::is_cordoned(state_node, snapshot)) {
        (true, false) => {
            return step.act(Action::UntaintLeaving { node: node.name.clone() });
        }
        (false, true) => {
            return step.act(Action::TaintLeaving {
                node: node.name.clone(),
                leaves_load_balancers: false,
            });
        }
        _ => {}
    }
    let pool = snapshot.pool(&state_node.claim.spec.node_pool);
    if pool.is_some_and(|it| it.spec.is_shut_down(now)) {
        let lost = first_by_name(
            state_node.pods.iter().map(Arc::as_ref).filter(|pod| pod.would_be_lost()),
        );
        let lost = lost.map(|pod| WaitingOn::NoController(full_name(pod)));
        return match protection(state_node, node, snapshot, now).or(lost) {
            Some(reason) => step.wait(reason),
            None => step.disrupt(
                state_node,
                DepartureReason::Shutdown.departure("its pool is in its shutdown hours", now),
            ),
        };
    }
    if inputs.surplus.contains(state_node.claim.name()) {
        let departure = DepartureReason::Surplus
            .replacing_first("the pool has more nodes than its replicas", now);

        return match reason_to_keep(state_node, node, snapshot, inputs, now) {
            Some(reason) => step.wait(reason),
            None => step.disrupt(state_node, departure),
        };
    }
    if state_node.pods.iter().any(|pod| pod.is_workload()) {
        return match inputs.commands.get(state_node.claim.name()) {
            Some((Command::Wait(cause), _)) => step.wait(cause.clone()),
            _ => step,
        };
    }
    let empty_since = state_node.claim.state().empty_since.as_ref().map_or(now, |time| time.0);
    let step = NextStep { empty_since: Some(empty_since), ..step };
    let due = match pool.and_then(|pool| pool.spec.disruption.consolidate_after) {
        Some(DurationOrNever::Never) => return step.wait(WaitingOn::ConsolidationOff),
        Some(DurationOrNever::After(quiet)) => quiet.after(empty_since),
        None => empty_since,
    };
    // Pods may have come and gone while no coordinator was watching. A node that is marked as next
    // is not needed for their successors.
    let least = snapshot.observer.after(LEAST_TIME_EMPTY, empty_since);
    let due = if node.has_taint(labels::NEXT_TAINT) { due } else { due.max(least) };
    let awaits_pods = snapshot.trends.awaits_pods(state_node.claim.name(), now);
    match reason_to_keep(state_node, node, snapshot, inputs, now) {
        Some(reason) => step.wait(reason),
        None if awaits_pods => step.wait(WaitingOn::RecurringPods),
        None if now < due => step.wait(WaitingOn::ConsolidateAfter(due)),
        None => {
            step.disrupt(state_node, DepartureReason::Empty.departure("the node runs no pods", now))
        }
    }
}

/// What keeps drover from removing a node of its own accord.
pub(super) fn reason_to_keep(
    state_node: &StateNode,
    node: &Node,
    snapshot: &Snapshot,
    inputs: &LifecycleInputs,
    now: Timestamp,
) -> Option<WaitingOn> {
    let is_needed = inputs.needed.contains(state_node.claim.name());
    protection(state_node, node, snapshot, now).or(is_needed.then_some(WaitingOn::Needed))
}

fn protection(
    state_node: &StateNode,
    node: &Node,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Option<WaitingOn> {
    let shift = || crate::disruption::zonal_shift(state_node.claim, snapshot, now);
    if let Some(blocker) =
        pool_blocker(&state_node.claim.spec.node_pool, snapshot, now).or_else(shift)
    {
        return Some(WaitingOn::Standstill(blocker));
    }
    if node.do_not_disrupt {
        return Some(WaitingOn::DoNotDisrupt("the node".to_owned()));
    }
    let pods = state_node.pods.iter().map(Arc::as_ref);
    let protected =
        first_by_name(pods.filter(|pod| !pod.is_finished() && pod.do_not_disrupt.holds(now)));
    protected.map(|pod| WaitingOn::DoNotDisrupt(format!("pod {}", full_name(pod))))
}
