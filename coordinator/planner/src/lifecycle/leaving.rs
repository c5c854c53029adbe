//! From the decision that a node goes to the deletion of its claim.
//!
//! The order is always: close the node, empty it, terminate the instance, see it gone, and only
//! then delete the Node and the claim.

use drover_api::labels;
use drover_api::nodeclaim::Phase;
use jiff::Timestamp;

use super::draining::vacate;
use super::{Room, Step, repair};
use crate::output::{Action, Vacancy, Vacated, WaitingOn};
use crate::repair::Triage;
use crate::snapshot::{InstanceState, Snapshot};
use crate::state::{Machine, Sighting, departure_of};

pub(super) fn step(
    machine: &Machine,
    triage: &Triage,
    snapshot: &Snapshot,
    room: &Room,
    now: Timestamp,
) -> Step {
    let ending = Step::at(Phase::Terminating);
    let (Some(instance), Some(departure)) =
        (&machine.claim.state().instance_id, departure_of(machine.claim))
    else {
        return ending.act(Action::Release { claim: machine.name() });
    };
    if machine.is_gone() {
        return ending.act(match machine.node {
            Some(node) => Action::RemoveNode { node: node.name.clone() },
            None => Action::Release { claim: machine.name() },
        });
    }
    let terminate =
        |vacated| Action::Terminate { claim: machine.name(), instance: instance.clone(), vacated };
    let step = match (machine.instance, machine.node) {
        (Sighting::Seen(InstanceState::ShuttingDown), _) => ending.wait(WaitingOn::Termination),
        (Sighting::Seen(InstanceState::Stopped), _) | (_, None) => {
            ending.act(terminate(None)).wait(WaitingOn::Termination)
        }
        (_, Some(node)) if triage.is_written_off(machine.claim) => {
            let dead = Vacated { node: node.name.clone(), how: Vacancy::Dead };
            ending.act(terminate(Some(dead))).wait(WaitingOn::Termination)
        }
        (_, Some(node)) => match vacate(machine, node, &departure, snapshot, room, now) {
            Ok(vacated) if repair::is_reboot(machine.claim) => {
                repair::reboot(machine, instance, vacated, snapshot, now)
            }
            Ok(vacated) => ending.act(terminate(vacated)).wait(WaitingOn::Termination),
            Err(step) => *step,
        },
    };
    match machine.node {
        Some(node) if !node.has_taint(labels::LEAVING_TAINT) && !is_kept_or_closed(&step) => {
            // Nothing is evicted or terminated while pods can still be sent here.
            Step::at(Phase::Draining)
                .act(Action::Close { node: node.name.clone(), leaves_load_balancers: false })
        }
        _ => step,
    }
}

fn is_kept_or_closed(step: &Step) -> bool {
    step.actions.iter().any(|action| matches!(action, Action::Keep { .. } | Action::Close { .. }))
}
