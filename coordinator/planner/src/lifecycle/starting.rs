//! From a claim with no instance to a node that takes pods.
//!
//! A Node registers long before it can run much: its network, its CSI driver and its devices each
//! come when their add-on does. It stays closed until all that its pods need is there.

use std::sync::Arc;

use drover_api::nodeclaim::{
    DAEMONS_ADMITTED, Departure, INITIALIZED, LAUNCHED, Offering, Phase, REGISTERED,
};
use drover_api::{Condition, Duration, TaintEffect, labels};
use jiff::Timestamp;

use super::reservation::Reservation;
use super::{LifecycleInputs, NextStep, daemons};
use crate::cluster::{EBS_DRIVER, Node, Pod, Resources, full_name};
use crate::output::{Action, WaitingOn};
use crate::reason::DepartureReason;
use crate::repair::{Preflight, preflight};
use crate::scheduling::{needs_ebs, offering_labels};
use crate::snapshot::Snapshot;
use crate::state::StateNode;
use crate::warm;

/// How long a CreateFleet call with no definite answer is repeated. Should it have launched
/// something after all, that instance is terminated as an orphan.
const LAUNCH_TIMEOUT: Duration = Duration::from_secs(5 * 60);
/// A DaemonSet whose pod is not bound by now has a fault of its own, which must not hold the node.
const DAEMON_TIMEOUT: Duration = Duration::from_secs(30);
/// The same for the EBS driver, which has an image to pull first.
const DRIVER_TIMEOUT: Duration = Duration::from_secs(90);

/// A node that has joined and is not yet open.
struct Joined<'a> {
    state_node: &'a StateNode<'a>,
    node: &'a Node,
    snapshot: &'a Snapshot,
    awaited: &'a [Arc<Pod>],
    reservation: &'a Reservation<'a>,
    now: Timestamp,
}

pub(super) fn step(
    state_node: &StateNode,
    snapshot: &Snapshot,
    inputs: &LifecycleInputs,
    now: Timestamp,
) -> NextStep {
    let Some(launched_at) = state_node.claim.state().conditions.true_since(LAUNCHED) else {
        return launching(state_node, snapshot, now);
    };
    let awaited = inputs.awaited.get(state_node.claim.name()).map_or(&[][..], Vec::as_slice);
    let reservation = &Reservation::new(state_node.claim.name(), inputs);
    let joined = state_node.node.map(|node| Joined {
        state_node,
        node,
        snapshot,
        awaited,
        reservation,
        now,
    });
    let mut step =
        joined.as_ref().map_or(NextStep::at(Phase::Booting).wait(WaitingOn::Join), Joined::step);
    let timeout = snapshot.observer.start_timeout;
    step.actions.extend(reservation.admission().filter(|_| step.phase != Phase::Running));
    match step.waiting_on.as_ref().filter(|it| **it != WaitingOn::PlannedPods) {
        Some(cause) if now >= snapshot.observer.after(timeout, launched_at) => {
            if let Some(joined) = joined.filter(|it| it.is_of_use(cause)) {
                return joined.open();
            }
            let message = format!("not fit for pods after {timeout}: {cause}");
            give_up(step.phase, state_node, DepartureReason::NeverStarted.departure(message, now))
        }
        _ => step,
    }
}

/// A pod that tolerates every taint can be running on a node that never opened.
fn give_up(phase: Phase, state_node: &StateNode, departure: Departure) -> NextStep {
    NextStep::at(phase).disrupt(state_node, Departure { replace_first: true, ..departure })
}

fn launching(state_node: &StateNode, snapshot: &Snapshot, now: Timestamp) -> NextStep {
    let step = NextStep::at(Phase::Launching);
    let created = state_node.claim.metadata.creation_timestamp.as_ref().map_or(now, |time| time.0);
    if now >= snapshot.observer.after(LAUNCH_TIMEOUT, created) {
        let message =
            format!("not launched after {LAUNCH_TIMEOUT}; the coordinator's log has EC2's errors");
        return step.disrupt(state_node, DepartureReason::LaunchFailed.departure(message, now));
    }
    step.act(warm::launch(&state_node.claim.spec, snapshot)).wait(WaitingOn::Launch)
}

impl Joined<'_> {
    fn step(&self) -> NextStep {
        let Self { state_node, node, snapshot, now, .. } = *self;
        let mut step = NextStep::at(Phase::Starting);
        let conditions = &state_node.claim.state().conditions;
        // The label shows that this view of the Node is from after its registration.
        if !conditions.is_true(REGISTERED) || !node.labels.contains_key(labels::NODE_CLAIM) {
            return step.act(register(state_node, node, snapshot));
        }
        if node.has_taint(labels::RESERVED_TAINT) {
            return self.open();
        }
        let missing = daemons::missing(state_node, node, snapshot);
        let is_closed = node.has_taint(labels::STARTING_TAINT);
        step.actions.extend(daemons::admission(node, &missing).filter(|_| is_closed));
        let verdict =
            if is_closed { preflight(state_node.claim, snapshot, now) } else { Preflight::Passed };
        let unchecked = match verdict {
            Preflight::Failed(why) => {
                let departure = DepartureReason::FailedHardwareCheck.departure(why, now);
                return give_up(Phase::Starting, state_node, departure);
            }
            Preflight::Waiting(why) => Some(WaitingOn::HardwareCheck(why)),
            Preflight::Passed => None,
        };
        if let Some(cause) = self.not_ready().or(unchecked) {
            return step.wait(cause);
        }
        // Some DaemonSets come only once the start-up taints have gone, so their time counts from
        // here.
        let admitted = conditions.true_since(DAEMONS_ADMITTED);
        step.reached = admitted.is_none().then(|| Condition::met(DAEMONS_ADMITTED, now));
        let is_within =
            |timeout: Duration| is_closed && now < timeout.after(admitted.unwrap_or(now));
        let daemon = missing.first().filter(|_| is_within(DAEMON_TIMEOUT));
        // Devices come last, so that a node that waits for one lacks nothing else.
        let cause = (daemon.map(|it| WaitingOn::Daemon(full_name(it))))
            .or_else(|| self.missing_driver().filter(|_| is_within(DRIVER_TIMEOUT)))
            .or_else(|| self.missing_device());
        match cause {
            Some(cause) => step.wait(cause),
            None => match self.open() {
                waiting if waiting.waiting_on.is_some() => {
                    NextStep { reached: step.reached, ..waiting }
                }
                opened => opened,
            },
        }
    }

    fn not_ready(&self) -> Option<WaitingOn> {
        let spec = &self.state_node.claim.spec;
        let mut passing = self.node.passing_taints(&spec.startup_taints).filter(|taint| {
            taint.effect != TaintEffect::PreferNoSchedule && !spec.taints.contains(taint)
        });
        match passing.next() {
            _ if !self.node.ready => Some(WaitingOn::NodeReady),
            taint => taint.map(|it| WaitingOn::StartupTaint(it.key.clone())),
        }
    }

    /// Until the driver has given its limit, the scheduler sends a node any number of volumes.
    fn missing_driver(&self) -> Option<WaitingOn> {
        let cluster = &self.snapshot.cluster;
        let mut own = cluster.csi_nodes.iter().filter(|it| it.name == self.node.name);
        let is_awaited =
            needs_ebs(cluster, self.awaited) && !own.any(|it| it.limits.contains_key(EBS_DRIVER));
        is_awaited.then_some(WaitingOn::VolumeDriver)
    }

    fn missing_device(&self) -> Option<WaitingOn> {
        let bought_for = self.state_node.claim.spec.devices.iter().map(String::as_str);
        let mut wanted = bought_for.chain(self.awaited.iter().flat_map(|pod| devices_of(pod)));
        wanted.find(|it| self.lacks(it)).map(|it| WaitingOn::Device(it.to_owned()))
    }

    fn lacks(&self, device: &str) -> bool {
        self.state_node.offers(device) == 0
    }

    /// Whether a node that has run out of time is worth keeping for what it does have.
    fn is_of_use(&self, cause: &WaitingOn) -> bool {
        let can_run = |pod: &Arc<Pod>| !devices_of(pod).any(|it| self.lacks(it));
        self.state_node.pods.iter().any(|pod| pod.is_workload())
            || (matches!(cause, WaitingOn::Device(_)) && self.awaited.iter().any(can_run))
    }

    fn open(&self) -> NextStep {
        if !self.node.is_starting() {
            let reached = Some(Condition::met(INITIALIZED, self.now));
            return NextStep { reached, ..NextStep::at(Phase::Running) };
        }
        let fit_since = self.state_node.claim.state().conditions.true_since(DAEMONS_ADMITTED);
        match self.reservation.opening(
            self.node,
            fit_since.unwrap_or(self.now),
            &self.snapshot.pacing,
            self.now,
        ) {
            Some(action) => NextStep::at(Phase::Starting).act(action),
            None => NextStep::at(Phase::Starting).wait(WaitingOn::PlannedPods),
        }
    }
}

fn devices_of(pod: &Pod) -> impl Iterator<Item = &str> {
    let requests = pod.needs.requests.iter();
    requests.filter(|(name, amount)| *amount > 0 && Resources::is_extended(name)).map(|it| it.0)
}

fn register(state_node: &StateNode, node: &Node, snapshot: &Snapshot) -> Action {
    let spec = &state_node.claim.spec;
    let state = state_node.claim.state();
    let offering = Offering {
        instance_type: state.instance_type.clone().unwrap_or_default(),
        zone: state.zone.clone().unwrap_or_default(),
        ..Offering::default()
    };
    let mut labels = offering_labels(
        &snapshot.catalog,
        snapshot.class(&spec.node_class).map(AsRef::as_ref),
        &offering,
        spec.capacity_type,
    );
    labels.extend(spec.labels.clone());
    labels.insert(labels::NODE_CLAIM.to_owned(), state_node.name());
    // Start-up taints are left to the kubelet: their owner may already have lifted them.
    let taints = spec.taints.clone();
    Action::Register {
        claim: state_node.name(),
        node: node.name.clone(),
        labels,
        annotations: spec.annotations.clone(),
        taints,
    }
}
