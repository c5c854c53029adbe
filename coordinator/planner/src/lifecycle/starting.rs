//! From a claim with no instance to a node that takes pods.

use std::sync::Arc;

use drover_api::nodeclaim::{Departure, INITIALIZED, LAUNCHED, Offering, Phase, REGISTERED};
use drover_api::{Condition, Duration, labels};
use jiff::Timestamp;

use super::machine::has_taint;
use super::{Machine, Room, Step, WaitingOn, daemons};
use crate::action::Action;
use crate::cluster::{Node, Pod};
use crate::provision::offering_labels;
use crate::reason;
use crate::repair::{Gate, gate};
use crate::snapshot::Snapshot;

/// How long a CreateFleet call with no definite answer is repeated. Should it have launched
/// something after all, that instance is terminated as an orphan.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(5 * 60);

pub(super) fn step(machine: &Machine, snapshot: &Snapshot, room: &Room, now: Timestamp) -> Step {
    let Some(launched_at) = machine.claim.state().conditions.true_since(LAUNCHED) else {
        return launching(machine, snapshot, now);
    };
    let awaited = room.awaited.get(machine.claim.name()).map_or(&[][..], Vec::as_slice);
    let step = match machine.node {
        None => Step::at(Phase::Booting).wait(WaitingOn::Join),
        Some(node) => joined(machine, node, snapshot, awaited, now),
    };
    let timeout = snapshot.observer.start_timeout;
    match &step.waiting_on {
        Some(cause) if now >= timeout.after(launched_at.max(snapshot.observer.since)) => {
            if machine.pods.iter().any(|pod| pod.is_workload()) {
                // It is of use to some pods, so it stays. Others are planned for it, so it opens.
                return match machine.node.filter(|node| has_taint(node, labels::STARTING_TAINT)) {
                    Some(node) => Step::at(Phase::Starting).act(open(node, awaited)),
                    None => initialized(now),
                };
            }
            let message = format!("not fit for pods after {timeout}: {cause}");
            step.retire(machine, Departure::new(reason::NEVER_STARTED, message, now))
        }
        _ => step,
    }
}

fn launching(machine: &Machine, snapshot: &Snapshot, now: Timestamp) -> Step {
    let step = Step::at(Phase::Launching);
    let created = machine.claim.metadata.creation_timestamp.as_ref().map_or(now, |time| time.0);
    if now >= LAUNCH_TIMEOUT.after(created.max(snapshot.observer.since)) {
        let message =
            format!("not launched after {LAUNCH_TIMEOUT}; the coordinator's log has EC2's errors");
        return step.retire(machine, Departure::new(reason::LAUNCH_FAILED, message, now));
    }
    step.act(Action::CallFleet { token: machine.claim.spec.launch_token.clone() })
        .wait(WaitingOn::Fleet)
}

fn joined(
    machine: &Machine,
    node: &Node,
    snapshot: &Snapshot,
    awaited: &[Arc<Pod>],
    now: Timestamp,
) -> Step {
    let step = Step::at(Phase::Starting);
    // The label shows that this view of the Node is from after its registration.
    if !machine.claim.state().conditions.is_true(REGISTERED)
        || !node.labels.contains_key(labels::NODE_CLAIM)
    {
        return step.act(register(machine, node, snapshot));
    }
    if !node.ready {
        return step.wait(WaitingOn::NodeReady);
    }
    if has_taint(node, labels::STARTING_TAINT) {
        return match gate(machine.claim, snapshot, now) {
            Gate::Passed => daemons::wait(machine, node, snapshot, now)
                .unwrap_or_else(|| step.act(open(node, awaited))),
            Gate::Waiting(why) => step.wait(WaitingOn::HardwareCheck(why)),
            Gate::Failed(why) => {
                step.retire(machine, Departure::new(reason::FAILED_HARDWARE_CHECK, why, now))
            }
        };
    }
    if let Some(taint) =
        machine.claim.spec.startup_taints.iter().find(|taint| has_taint(node, &taint.key))
    {
        return step.wait(WaitingOn::StartupTaint(taint.key.clone()));
    }
    let mut wanted = awaited.iter().flat_map(|pod| pod.needs.requests.iter());
    if let Some((device, _)) =
        wanted.find(|(name, amount)| *amount > 0 && node.allocatable.get(name) == 0)
    {
        return step.wait(WaitingOn::Device(device.to_owned()));
    }
    initialized(now)
}

fn open(node: &Node, awaited: &[Arc<Pod>]) -> Action {
    Action::Open { node: node.name.clone(), nominate: awaited.to_vec() }
}

fn initialized(now: Timestamp) -> Step {
    Step { reached: Some(Condition::met(INITIALIZED, now)), ..Step::at(Phase::Running) }
}

fn register(machine: &Machine, node: &Node, snapshot: &Snapshot) -> Action {
    let spec = &machine.claim.spec;
    let state = machine.claim.state();
    let offering = Offering {
        instance_type: state.instance_type.clone().unwrap_or_default(),
        zone: state.zone.clone().unwrap_or_default(),
        ..Offering::default()
    };
    let mut labels = offering_labels(
        &snapshot.catalog,
        snapshot.class(&spec.node_class),
        &offering,
        spec.capacity_type,
    );
    labels.extend(spec.labels.clone());
    labels.insert(labels::NODE_CLAIM.to_owned(), machine.name());
    // Start-up taints are left to the kubelet: their owner may already have lifted them.
    let taints = spec.taints.clone();
    Action::Register {
        claim: machine.name(),
        node: node.name.clone(),
        labels,
        annotations: spec.annotations.clone(),
        taints,
    }
}
