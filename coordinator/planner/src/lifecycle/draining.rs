//! Empties a node that is leaving, or finds that it is to stay after all.

use std::collections::BTreeSet;

use drover_api::nodeclaim::{Departure, Phase};
use drover_api::{Duration, Taint, labels};
use jiff::Timestamp;

use super::machine::{first_by_name, full_name};
use super::running::reason_to_keep;
use super::{Machine, Room, Step, WaitingOn, notices};
use crate::action::{Action, Vacated};
use crate::cluster::{Node, Pod};
use crate::disruption::{Force, Order};
use crate::reason;
use crate::snapshot::Snapshot;

/// A binding that the scheduler decided on just before the taint arrives within moments. Stored
/// times are cut to whole seconds, so this is at least two.
const LATE_BINDINGS: Duration = Duration::from_secs(3);
/// A pod this far past its grace period is stuck, as on a dead node, and will not end by itself.
const STUCK_AFTER: Duration = Duration::from_secs(60);
/// Longer than a detach takes, and shorter than the 6 minutes that skipping it can cost a pod.
const DETACH_TIMEOUT: Duration = Duration::from_secs(2 * 60);
/// With a deadline this near, pods are evicted whether or not they have room elsewhere.
const LAST_CHANCE: Duration = Duration::from_secs(15 * 60);
/// How long an agent has to begin a drain.
const AGENT_START: Duration = Duration::from_secs(10);
/// With a deadline this near, the coordinator drains too, whatever the agent is doing.
const AGENT_MARGIN: Duration = Duration::from_secs(20);
/// How long a pod that asked for it is spared while its successor starts.
const SURGE_TIMEOUT: Duration = Duration::from_secs(10 * 60);

/// `Ok` once the instance may be terminated, with what to confirm first; until then, the next step.
type Outcome = Result<Option<Vacated>, Box<Step>>;

struct Drain<'a> {
    machine: &'a Machine<'a>,
    node: &'a Node,
    departure: Departure,
    order: Option<&'a (Order, Force)>,
    first_to_go: Option<&'a BTreeSet<String>>,
    now: Timestamp,
}

pub(super) fn vacate(
    machine: &Machine,
    node: &Node,
    snapshot: &Snapshot,
    room: &Room,
    now: Timestamp,
) -> Outcome {
    let drain = Drain {
        machine,
        node,
        departure: departure(machine, now),
        order: room.orders.get(machine.claim.name()),
        first_to_go: room.first_to_go.get(machine.claim.name()),
        now,
    };
    if drain.departure.cause.reason == reason::EMPTY {
        return drain.of_empty_node(room);
    }
    if drain.is(&Order::Keep) || notices::is_called_off(machine, &drain.departure) {
        return drain.keep();
    }
    if let Some(cause) = drain.not_yet(room) {
        return Err(Step::at(Phase::Draining).wait(cause).into());
    }
    let deadline = drain.deadline();
    if deadline.is_some_and(|deadline| now >= deadline) && !drain.is(&Order::Bake) {
        return Ok(None);
    }
    let step = Step { is_draining: true, ..Step::at(Phase::Draining) };
    let vacated =
        Vacated { node: node.name.clone(), draining_since: Some(drain.departure.since.0) };
    match first_by_name(machine.pods.iter().copied().filter(|pod| vacated.is_held_by(pod, now))) {
        Some(pod) => Err(drain.evict(step, pod, deadline, snapshot).into()),
        None if drain.is(&Order::Bake) => Err(step.wait(WaitingOn::Bake).into()),
        None => drain.detach(step).map(|()| Some(vacated)),
    }
}

/// The stored departure, unless someone has deleted the claim and no deadline is more pressing.
fn departure(machine: &Machine, now: Timestamp) -> Departure {
    let deleted = machine.claim.metadata.deletion_timestamp.as_ref().map(|time| time.0);
    let stored = machine
        .claim
        .state()
        .departure
        .clone()
        .filter(|stored| deleted.is_none() || stored.agent_drains);
    stored.unwrap_or_else(|| {
        Departure::new("Deleted", "the claim was deleted", deleted.unwrap_or(now))
    })
}

impl Drain<'_> {
    fn is(&self, order: &Order) -> bool {
        self.order.is_some_and(|(given, _)| given == order)
    }

    fn keep(&self) -> Outcome {
        Err(Step::at(Phase::Draining)
            .act(Action::Keep { claim: self.machine.name(), departure: self.departure.clone() })
            .into())
    }

    fn began(&self) -> Timestamp {
        self.machine.claim.state().draining_since.as_ref().map_or(self.now, |time| time.0)
    }

    /// A wait that has ended does not begin again, as after a failed call or under a slower clock:
    /// the node's place in its pool's budget may have gone to another.
    fn still_waits(&self, wait: Duration, since: Timestamp) -> bool {
        self.machine.claim.state().phase != Phase::Terminating && self.now < wait.after(since)
    }

    fn of_empty_node(&self, room: &Room) -> Outcome {
        let vacated = Vacated { node: self.node.name.clone(), draining_since: None };
        let occupied = self.machine.pods.iter().any(|pod| vacated.is_held_by(pod, self.now));
        if occupied || reason_to_keep(self.machine, self.node, room, self.now).is_some() {
            return self.keep();
        }
        if self.still_waits(LATE_BINDINGS, self.departure.since.0) {
            return Err(Step::at(Phase::Draining).wait(WaitingOn::LatePods).into());
        }
        Ok(Some(vacated))
    }

    /// Why no pod may be evicted yet.
    fn not_yet(&self, room: &Room) -> Option<WaitingOn> {
        let departure = &self.departure;
        let has_time = departure
            .deadline
            .as_ref()
            .is_none_or(|deadline| LAST_CHANCE.after(self.now) < deadline.0)
            && !self.is(&Order::Hurry);
        if departure.replace_first
            && has_time
            && room.awaiting_room.contains(self.node.name.as_str())
        {
            return Some(WaitingOn::Replacement);
        }
        (self.order.is_some() && self.still_waits(LATE_BINDINGS, departure.since.0))
            .then_some(WaitingOn::LatePods)
    }

    /// AWS's deadline, or else the end of the pool's terminationGracePeriod, which a consolidation
    /// does not have: it is called off instead.
    fn deadline(&self) -> Option<Timestamp> {
        let start =
            if self.departure.replace_first { self.began() } else { self.departure.since.0 };
        let grace = self
            .machine
            .claim
            .spec
            .termination_grace_period
            .filter(|_| self.order.is_none_or(|(_, force)| force.after_grace));
        self.departure
            .deadline
            .as_ref()
            .map(|time| time.0)
            .or(grace.map(|grace| grace.after(start)))
    }

    fn evict(
        &self,
        step: Step,
        first: &Pod,
        deadline: Option<Timestamp>,
        snapshot: &Snapshot,
    ) -> Step {
        let (node, pod) = (self.node.name.clone(), full_name(first));
        if self.is_left_to_agent(deadline, snapshot) {
            return step.wait(WaitingOn::Pods { drainer: "its agent", pod });
        }
        let surging = self.surging(snapshot);
        if let Some(first) = first_by_name(surging.iter().copied()) {
            let surge = |pod: &&Pod| Action::Surge {
                namespace: pod.namespace.clone(),
                deployment: pod.workload.clone(),
                node: node.clone(),
            };
            return surging
                .iter()
                .map(surge)
                .fold(step, Step::act)
                .wait(WaitingOn::Surge(full_name(first)));
        }
        let voluntary = self.order.map(|(_, force)| *force);
        let since = Some(self.departure.since.0);
        let step = step.wait(WaitingOn::Pods { drainer: "the coordinator", pod });
        match self.first_to_go.zip(voluntary) {
            Some((uids, _)) if uids.is_empty() => step,
            Some((uids, force)) => {
                step.act(Action::Evict { node, since, force, uids: uids.clone() })
            }
            None => step.act(Action::Drain { node, since, deadline, voluntary }),
        }
    }

    /// An agent that is connected may still have missed the notice, or be unable to act on it. Its
    /// first step is a cordon, which shows that it has begun.
    fn is_left_to_agent(&self, deadline: Option<Timestamp>, snapshot: &Snapshot) -> bool {
        let instance = self.machine.claim.state().instance_id.as_deref().unwrap_or_default();
        let is_on_time = (self.node.cordoned
            || self.now < AGENT_START.after(self.departure.since.0))
            && deadline.is_none_or(|deadline| AGENT_MARGIN.after(self.now) < deadline);
        self.departure.agent_drains
            && snapshot.agents.get(instance).is_some_and(|agent| {
                is_on_time || notices::are_all_waived(self.machine, &agent.keeps_pods_for)
            })
    }

    /// The pods that asked for their successor first, and are the only pod of their ReplicaSet.
    fn surging(&self, snapshot: &Snapshot) -> Vec<&Pod> {
        if self.order.is_none() || self.now >= SURGE_TIMEOUT.after(self.began()) {
            return Vec::new();
        }
        let is_alone = |pod: &Pod| {
            snapshot
                .cluster
                .pods
                .iter()
                .filter(|it| {
                    it.namespace == pod.namespace && it.owner == pod.owner && it.deleting.is_none()
                })
                .count()
                == 1
        };
        let asking =
            self.machine.pods.iter().copied().filter(|pod| {
                pod.surges && pod.deleting.is_none() && pod.is_owned_by("ReplicaSet")
            });
        asking.filter(|pod| is_alone(pod)).collect()
    }

    fn detach(&self, step: Step) -> Result<(), Box<Step>> {
        let empty_since =
            self.machine.claim.state().empty_since.as_ref().map_or(self.now, |time| time.0);
        let staying_pod_has_volume =
            self.machine.pods.iter().any(|pod| !pod.is_finished() && !pod.volume_claims.is_empty());
        if self.node.volumes_attached > 0
            && self.node.ready
            && !staying_pod_has_volume
            && self.still_waits(DETACH_TIMEOUT, empty_since)
        {
            return Err(step.empty_since(empty_since).wait(WaitingOn::Volumes).into());
        }
        Ok(())
    }
}

impl Vacated {
    /// Whether this pod, if bound to the node, is a reason not to terminate it yet.
    pub fn is_held_by(&self, pod: &Pod, now: Timestamp) -> bool {
        let Some(since) = self.draining_since else {
            return pod.is_workload();
        };
        let stuck = pod.deleting.is_some_and(|grace_ends| now >= STUCK_AFTER.after(grace_ends));
        // Evicting a pod that tolerates the taint can bring its successor straight back, for ever.
        let came_back = pod.created.is_some_and(|created| created >= since)
            && pod.needs.tolerates(&Taint::no_schedule(labels::LEAVING_TAINT));
        pod.is_workload() && !stuck && !came_back
    }
}
