//! From the decision that a node goes to the deletion of its claim.
//!
//! The order is always: close the node, empty it, terminate the instance, see it gone, and only
//! then delete the Node and the claim.

use drover_api::nodeclaim::{Departure, Phase};
use drover_api::{Duration, Taint, labels};
use jiff::Timestamp;

use super::machine::{Sighting, first_by_name, full_name, has_taint};
use super::running::reason_to_keep;
use super::{Machine, Room, Step, WaitingOn, notices};
use crate::action::{Action, Vacated};
use crate::cluster::{Node, Pod};
use crate::reason;
use crate::repair;
use crate::snapshot::{InstanceState, Snapshot};

/// A binding that the scheduler decided on just before the taint arrives within moments. Stored
/// times are cut to whole seconds, so this is at least two.
const LATE_BINDINGS: Duration = Duration::from_secs(3);
/// A pod this far past its grace period is stuck, as on a dead node, and will not end by itself.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// Longer than a detach takes, and shorter than the 6 minutes that skipping it can cost a pod.
const DETACH_TIMEOUT: Duration = Duration::from_secs(2 * 60);
/// With a deadline this near, pods are evicted whether or not they have room elsewhere.
const LAST_CHANCE: Duration = Duration::from_secs(15 * 60);

pub(super) fn step(machine: &Machine, snapshot: &Snapshot, room: &Room, now: Timestamp) -> Step {
    let ending = Step::at(Phase::Terminating);
    let Some(instance) = &machine.claim.state().instance_id else {
        return ending.act(Action::Release {
            claim: machine.name(),
        });
    };
    if machine.is_gone() {
        return ending.act(match machine.node {
            Some(node) => Action::RemoveNode {
                node: node.name.clone(),
            },
            None => Action::Release {
                claim: machine.name(),
            },
        });
    }
    let terminate = |vacated| Action::Terminate {
        claim: machine.name(),
        instance: instance.clone(),
        vacated,
    };
    let step = match (machine.instance, machine.node) {
        (Sighting::Seen(InstanceState::ShuttingDown), _) => ending.wait(WaitingOn::Termination),
        (Sighting::Seen(InstanceState::Stopped), _) | (_, None) => {
            ending.act(terminate(None)).wait(WaitingOn::Termination)
        }
        (_, Some(node)) => match vacate(machine, node, snapshot, room, now) {
            Ok(vacated) if repair::is_reboot(machine.claim) => {
                repair::reboot(machine, instance, vacated, snapshot, now)
            }
            Ok(vacated) => ending.act(terminate(vacated)).wait(WaitingOn::Termination),
            Err(step) => *step,
        },
    };
    match machine.node {
        Some(node) if !has_taint(node, labels::LEAVING_TAINT) && !is_kept(&step) => {
            // Nothing is evicted or terminated while pods can still be sent here.
            Step::at(Phase::Draining).act(Action::Close {
                node: node.name.clone(),
            })
        }
        _ => step,
    }
}

fn is_kept(step: &Step) -> bool {
    step.actions
        .iter()
        .any(|action| matches!(action, Action::Keep { .. }))
}

/// `Ok` once the instance may be terminated, with what to confirm first; until then, the next step.
fn vacate(
    machine: &Machine,
    node: &Node,
    snapshot: &Snapshot,
    room: &Room,
    now: Timestamp,
) -> Result<Option<Vacated>, Box<Step>> {
    let departure = departure(machine, now);
    let draining = Step::at(Phase::Draining);
    if departure.cause.reason == reason::EMPTY {
        let vacated = Vacated {
            node: node.name.clone(),
            draining_since: None,
        };
        let occupied = machine.pods.iter().any(|pod| vacated.is_held_by(pod, now));
        if occupied || reason_to_keep(machine, node, room, now).is_some() {
            return Err(draining
                .act(Action::Keep {
                    claim: machine.name(),
                    departure,
                })
                .into());
        }
        if now < LATE_BINDINGS.after(departure.since.0) {
            return Err(draining.wait(WaitingOn::LatePods).into());
        }
        return Ok(Some(vacated));
    }
    if notices::is_called_off(machine, &departure) {
        return Err(draining
            .act(Action::Keep {
                claim: machine.name(),
                departure,
            })
            .into());
    }
    let deadline = departure.deadline.as_ref().map(|time| time.0);
    if deadline.is_some_and(|deadline| now >= deadline) {
        return Ok(None);
    }
    let vacated = Vacated {
        node: node.name.clone(),
        draining_since: Some(departure.since.0),
    };
    let has_time = deadline.is_none_or(|deadline| LAST_CHANCE.after(now) < deadline);
    if departure.replace_first && has_time && room.awaiting_room.contains(node.name.as_str()) {
        return Err(draining.wait(WaitingOn::Replacement).into());
    }
    let left = machine
        .pods
        .iter()
        .copied()
        .filter(|pod| vacated.is_held_by(pod, now));
    if let Some(pod) = first_by_name(left).map(full_name) {
        let id = machine
            .claim
            .state()
            .instance_id
            .as_deref()
            .unwrap_or_default();
        let step = if departure.agent_drains && snapshot.agents.contains_key(id) {
            draining.wait(WaitingOn::Pods {
                drainer: "its agent",
                pod,
            })
        } else {
            let drain = Action::Drain {
                node: node.name.clone(),
                deadline,
            };
            draining.act(drain).wait(WaitingOn::Pods {
                drainer: "the coordinator",
                pod,
            })
        };
        return Err(step.into());
    }
    let empty_since = machine
        .claim
        .state()
        .empty_since
        .as_ref()
        .map_or(now, |time| time.0);
    let staying_pod_has_volume = machine
        .pods
        .iter()
        .any(|pod| !pod.is_finished() && !pod.volume_claims.is_empty());
    if node.volumes_attached > 0
        && node.ready
        && !staying_pod_has_volume
        && now < DETACH_TIMEOUT.after(empty_since)
    {
        return Err(Step {
            empty_since: Some(empty_since),
            ..draining
        }
        .wait(WaitingOn::Volumes)
        .into());
    }
    Ok(Some(vacated))
}

/// The stored departure, hastened if someone has also deleted the claim or its Node.
fn departure(machine: &Machine, now: Timestamp) -> Departure {
    let claim = machine.claim;
    let stored = claim.state().departure.clone();
    let mut departure = match (&claim.metadata.deletion_timestamp, stored) {
        (_, Some(stored)) if stored.agent_drains => stored,
        (Some(deleted), _) => Departure::new("Deleted", "the claim was deleted", deleted.0),
        (None, stored) => stored.unwrap_or_else(|| Departure::new("Deleted", "", now)),
    };
    if departure.deadline.is_none() && !departure.replace_first {
        let limit = claim
            .spec
            .termination_grace_period
            .map(|grace| grace.after(departure.since.0));
        departure.deadline = limit.map(drover_api::condition::stored_time);
    }
    departure
}

impl Vacated {
    /// Whether this pod, if bound to the node, is a reason not to terminate it yet.
    pub fn is_held_by(&self, pod: &Pod, now: Timestamp) -> bool {
        let stuck = pod
            .deleting
            .is_some_and(|grace_ends| now >= STUCK_AFTER.after(grace_ends));
        let Some(since) = self.draining_since else {
            return pod.is_workload();
        };
        // Evicting a pod that tolerates the taint can bring its successor straight back, for ever.
        let leaving = Taint::no_schedule(labels::LEAVING_TAINT);
        let came_back =
            pod.created.is_some_and(|created| created >= since) && pod.needs.tolerates(&leaving);
        pod.is_workload() && !stuck && !came_back
    }
}
