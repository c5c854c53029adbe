//! The steps that a repair adds to a node's lifecycle.

use drover_api::NodeClaim;
use drover_api::nodeclaim::{Departure, Phase};
use drover_api::repair::Reboot;
use jiff::Timestamp;

use super::{LifecycleInputs, NextStep};
use crate::output::{Action, ExpectEmpty, WaitingOn};
use crate::reason::DepartureReason;
use crate::repair::{UnhealthyNodes, is_under_repair};
use crate::snapshot::{InstanceState, Remedy, Snapshot, checked};
use crate::state::StateNode;

/// For a node in service, whose step would otherwise be `usual`.
pub(crate) fn start(
    usual: NextStep,
    state_node: &StateNode,
    unhealthy: &UnhealthyNodes,
    now: Timestamp,
) -> NextStep {
    let Some(fault) = unhealthy.fault(state_node.claim) else {
        return usual;
    };
    if let Some(stop) = unhealthy.stop(state_node.claim) {
        return usual
            .wait(WaitingOn::Repair(format!("{fault}; it is not repaired, because {stop}")));
    }
    let reason = if fault.remedy == Some(Remedy::Reboot) {
        DepartureReason::Reboot
    } else {
        DepartureReason::Unhealthy
    };
    let departure = reason.replacing_first(fault.to_string(), now);
    NextStep::at(state_node.claim.state().phase).disrupt(state_node, departure)
}

/// For a node that is leaving: a change of plan, if one is called for.
pub(crate) fn reconsider(
    state_node: &StateNode,
    unhealthy: &UnhealthyNodes,
    snapshot: &Snapshot,
    inputs: &LifecycleInputs,
    now: Timestamp,
) -> Option<NextStep> {
    let claim = state_node.claim;
    let is_due = unhealthy.is_dead(claim) && unhealthy.stop(claim).is_none();
    let is_over = claim.state().phase == Phase::Terminating;
    if is_due && claim.is_leaving() && !is_under_repair(claim) && !is_over {
        return Some(start(NextStep::default(), state_node, unhealthy, now));
    }
    let departure = claim.state().departure.as_ref().filter(|_| is_under_repair(claim))?;
    let is_up = snapshot
        .instance(claim.state().instance_id.as_ref()?)
        .is_none_or(|it| it.state == InstanceState::Up);
    if !is_up || claim.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let step = NextStep::at(claim.state().phase);
    let fault = unhealthy.fault(claim);
    let awaits_room =
        departure.replace_first && inputs.awaiting_room.contains(state_node.node?.name.as_str());
    // Once pods have been evicted, a quiet machine may only be an idle one.
    let recovered = awaits_room && fault.is_none() && is_well(state_node, snapshot);
    if recovered || (unhealthy.stop(claim).is_some_and(|it| it.is_final()) && !is_over) {
        return Some(keep(step, state_node, departure));
    }
    let worse = fault.filter(|fault| is_reboot(claim) && fault.remedy == Some(Remedy::Replace));
    worse.map(|fault| replace(step, state_node, departure, fault.to_string()))
}

/// Whether the claim's departure ends with a reboot in place of termination.
pub fn is_reboot(claim: &NodeClaim) -> bool {
    DepartureReason::of_claim(claim) == Some(DepartureReason::Reboot)
        && claim.metadata.deletion_timestamp.is_none()
}

/// For a node that is to be rebooted, once it has been drained.
pub(crate) fn reboot(
    state_node: &StateNode,
    instance: &str,
    expect_empty: Option<ExpectEmpty>,
    snapshot: &Snapshot,
    now: Timestamp,
) -> NextStep {
    let (state, health) = (state_node.claim.state(), checked(state_node.claim, snapshot));
    let empty_since = state.empty_since.as_ref().map_or(now, |time| time.0);
    let step = NextStep::at(Phase::Rebooting).empty_since(empty_since);
    let Some(departure) = &state.departure else {
        return step;
    };
    let ordered = state.last_reboot.as_ref().filter(|reboot| reboot.is_part_of(departure));
    let has_booted =
        |reboot: &Reboot| health.is_some_and(|health| health.boot_id != reboot.boot_id);

    let timeout = snapshot.observer.start_timeout;
    let began = ordered.map_or(empty_since.max(departure.since.0), |reboot| reboot.at.0);
    let is_overdue = now >= snapshot.observer.after(timeout, began);
    // A fault after the reboot has already made this a replacement, in `reconsider`.
    if ordered.is_some_and(has_booted)
        && is_ready(state_node)
        && (is_overdue || is_well(state_node, snapshot))
    {
        return keep(step, state_node, departure);
    }
    if is_overdue {
        let message = format!(
            "{}; a reboot did not bring the node back within {timeout}",
            departure.cause.message
        );
        return replace(step, state_node, departure, message);
    }
    let step = step.wait(WaitingOn::Reboot);
    match (ordered, health) {
        (None, Some(health)) => step.act(Action::Reboot {
            claim: state_node.name(),
            instance: instance.to_owned(),
            boot_id: health.boot_id.clone(),
            expect_empty,
        }),
        _ => step,
    }
}

fn keep(step: NextStep, state_node: &StateNode, departure: &Departure) -> NextStep {
    step.act(Action::CancelDisruption { claim: state_node.name(), departure: departure.clone() })
}

fn replace(
    step: NextStep,
    state_node: &StateNode,
    departure: &Departure,
    message: String,
) -> NextStep {
    step.disrupt(
        state_node,
        Departure {
            replace_first: departure.replace_first,
            ..DepartureReason::Unhealthy.departure(message, departure.since.0)
        },
    )
}

fn is_ready(state_node: &StateNode) -> bool {
    state_node.node.is_some_and(|node| node.ready)
}

/// Whether the node is Ready, and its agent, if it should have one, has a verdict on its devices.
fn is_well(state_node: &StateNode, snapshot: &Snapshot) -> bool {
    is_ready(state_node)
        && checked(state_node.claim, snapshot)
            .map_or(!state_node.claim.spec.agent, |it| it.undecided.is_none())
}
