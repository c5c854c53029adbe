//! The steps that a repair adds to a node's lifecycle.

use drover_api::NodeClaim;
use drover_api::nodeclaim::{Departure, Phase};
use drover_api::repair::Reboot;
use jiff::Timestamp;

use super::{Room, Step};
use crate::output::{Action, Vacated, WaitingOn};
use crate::reason::{REBOOT, UNHEALTHY};
use crate::repair::{Triage, is_under_repair};
use crate::snapshot::{InstanceState, Remedy, Snapshot, checked};
use crate::state::Machine;

/// For a node in service, whose step would otherwise be `usual`.
pub(crate) fn start(usual: Step, machine: &Machine, triage: &Triage, now: Timestamp) -> Step {
    let Some(fault) = triage.fault(machine.claim) else {
        return usual;
    };
    if let Some(stop) = triage.stop(machine.claim) {
        return usual
            .wait(WaitingOn::Repair(format!("{fault}; it is not repaired, because {stop}")));
    }
    let reason = if fault.remedy == Some(Remedy::Reboot) { REBOOT } else { UNHEALTHY };
    let departure =
        Departure { replace_first: true, ..Departure::new(reason, fault.to_string(), now) };
    Step::at(machine.claim.state().phase).retire(machine, departure)
}

/// For a node that is leaving: a change of plan, if one is called for.
pub(crate) fn reconsider(
    machine: &Machine,
    triage: &Triage,
    snapshot: &Snapshot,
    room: &Room,
    now: Timestamp,
) -> Option<Step> {
    let claim = machine.claim;
    let is_due = triage.is_dead(claim) && triage.stop(claim).is_none();
    let is_over = claim.state().phase == Phase::Terminating;
    if is_due && claim.is_leaving() && !is_under_repair(claim) && !is_over {
        return Some(start(Step::default(), machine, triage, now));
    }
    let departure = claim.state().departure.as_ref().filter(|_| is_under_repair(claim))?;
    let is_up = snapshot
        .instance(claim.state().instance_id.as_ref()?)
        .is_none_or(|it| it.state == InstanceState::Up);
    if !is_up || claim.metadata.deletion_timestamp.is_some() {
        return None;
    }
    let step = Step::at(claim.state().phase);
    let fault = triage.fault(claim);
    let awaits_room =
        departure.replace_first && room.awaiting_room.contains(machine.node?.name.as_str());
    // Once pods have been evicted, a quiet machine may only be an idle one.
    let recovered = awaits_room && fault.is_none() && is_well(machine, snapshot);
    if recovered || (triage.stop(claim).is_some_and(|it| it.is_final()) && !is_over) {
        return Some(keep(step, machine, departure));
    }
    let worse = fault.filter(|fault| is_reboot(claim) && fault.remedy == Some(Remedy::Replace));
    worse.map(|fault| replace(step, machine, departure, fault.to_string()))
}

/// Whether the claim's departure ends with a reboot in place of termination.
pub fn is_reboot(claim: &NodeClaim) -> bool {
    let reason = claim.state().departure.as_ref().map(|departure| departure.cause.reason.as_str());
    reason == Some(REBOOT) && claim.metadata.deletion_timestamp.is_none()
}

/// For a node that is to be rebooted, once it has been drained.
pub(crate) fn reboot(
    machine: &Machine,
    instance: &str,
    vacated: Option<Vacated>,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Step {
    let (state, health) = (machine.claim.state(), checked(machine.claim, snapshot));
    let empty_since = state.empty_since.as_ref().map_or(now, |time| time.0);
    let step = Step::at(Phase::Rebooting).empty_since(empty_since);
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
        && is_ready(machine)
        && (is_overdue || is_well(machine, snapshot))
    {
        return keep(step, machine, departure);
    }
    if is_overdue {
        let message = format!(
            "{}; a reboot did not bring the node back within {timeout}",
            departure.cause.message
        );
        return replace(step, machine, departure, message);
    }
    let step = step.wait(WaitingOn::Reboot);
    match (ordered, health) {
        (None, Some(health)) => step.act(Action::Reboot {
            claim: machine.name(),
            instance: instance.to_owned(),
            boot_id: health.boot_id.clone(),
            vacated,
        }),
        _ => step,
    }
}

fn keep(step: Step, machine: &Machine, departure: &Departure) -> Step {
    step.act(Action::Keep { claim: machine.name(), departure: departure.clone() })
}

fn replace(step: Step, machine: &Machine, departure: &Departure, message: String) -> Step {
    step.retire(
        machine,
        Departure {
            replace_first: departure.replace_first,
            ..Departure::new(UNHEALTHY, message, departure.since.0)
        },
    )
}

fn is_ready(machine: &Machine) -> bool {
    machine.node.is_some_and(|node| node.ready)
}

/// Whether the node is Ready, and its agent, if it should have one, has a verdict on its devices.
fn is_well(machine: &Machine, snapshot: &Snapshot) -> bool {
    is_ready(machine)
        && checked(machine.claim, snapshot)
            .map_or(!machine.claim.spec.agent, |it| it.undecided.is_none())
}
