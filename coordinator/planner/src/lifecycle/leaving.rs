//! From the decision that a node goes to the deletion of its claim.
//!
//! The order is always: close the node, empty it, terminate the instance, see it gone, and only
//! then delete the Node and the claim.

use drover_api::labels;
use drover_api::nodeclaim::Phase;
use jiff::Timestamp;

use super::draining::next_drain_step;
use super::{LifecycleInputs, NextStep, repair};
use crate::output::{Action, ExpectEmpty, Vacancy, WaitingOn};
use crate::repair::UnhealthyNodes;
use crate::snapshot::{InstanceState, Snapshot};
use crate::state::{InstanceObservation, StateNode, departure_of};

pub(super) fn step(
    state_node: &StateNode,
    unhealthy: &UnhealthyNodes,
    snapshot: &Snapshot,
    inputs: &LifecycleInputs,
    now: Timestamp,
) -> NextStep {
    let ending = NextStep::at(Phase::Terminating);
    let (Some(instance), Some(departure)) =
        (&state_node.claim.state().instance_id, departure_of(state_node.claim))
    else {
        return ending.act(Action::DeleteClaim { claim: state_node.name() });
    };
    if state_node.is_gone() {
        return ending.act(match state_node.node {
            Some(node) => Action::DeleteNode { node: node.name.clone() },
            None => Action::DeleteClaim { claim: state_node.name() },
        });
    }
    let terminate = |expect_empty| Action::Terminate {
        claim: state_node.name(),
        instance: instance.clone(),
        expect_empty,
    };
    let step = match (state_node.instance, state_node.node) {
        (InstanceObservation::Seen(InstanceState::ShuttingDown), _) => {
            ending.wait(WaitingOn::Termination)
        }
        (InstanceObservation::Seen(InstanceState::Stopped), _) | (_, None) => {
            ending.act(terminate(None)).wait(WaitingOn::Termination)
        }
        (_, Some(node)) if unhealthy.is_written_off(state_node.claim) => {
            let dead = ExpectEmpty { node: node.name.clone(), how: Vacancy::Dead };
            ending.act(terminate(Some(dead))).wait(WaitingOn::Termination)
        }
        (_, Some(node)) => {
            match next_drain_step(state_node, node, &departure, snapshot, inputs, now) {
                Ok(expect_empty) if repair::is_reboot(state_node.claim) => {
                    repair::reboot(state_node, instance, expect_empty, snapshot, now)
                }
                Ok(expect_empty) => {
                    ending.act(terminate(expect_empty)).wait(WaitingOn::Termination)
                }
                Err(step) => *step,
            }
        }
    };
    match state_node.node {
        Some(node) if !node.has_taint(labels::LEAVING_TAINT) && !is_kept_or_closed(&step) => {
            // Nothing is evicted or terminated while pods can still be sent here.
            NextStep::at(Phase::Draining)
                .act(Action::TaintLeaving { node: node.name.clone(), leaves_load_balancers: false })
        }
        _ => step,
    }
}

fn is_kept_or_closed(step: &NextStep) -> bool {
    step.actions.iter().any(|action| {
        matches!(action, Action::CancelDisruption { .. } | Action::TaintLeaving { .. })
    })
}
