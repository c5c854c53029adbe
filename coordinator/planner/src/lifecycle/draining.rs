//! The one way out for a node, whatever the cause: room first, then evictions within budgets, then
//! volumes and load balancers. The executor looks once more before it terminates.

use std::collections::BTreeSet;
use std::sync::Arc;

use drover_api::condition::stored_time;
use drover_api::nodeclaim::{CalledOff, Departure, Phase};
use drover_api::{Duration, labels};
use jiff::Timestamp;

use super::running::reason_to_keep;
use super::terms::{Grace, Terms};
use super::{LifecycleInputs, NextStep, notices, volumes};
use crate::cluster::{Node, Pod, first_by_name, full_name};
use crate::disruption::pool_blocker;
use crate::output::{Action, Command, DrainOverrides, ExpectEmpty, Vacancy, WaitingOn};
use crate::reason::DepartureReason;
use crate::snapshot::Snapshot;
use crate::state::StateNode;

/// A binding that the scheduler decided on just before the taint arrives within moments. Stored
/// times are cut to whole seconds, so this is at least two.
const LATE_BINDINGS: Duration = Duration::from_secs(3);
/// For load balancers to stop sending new connections, from when the node is taken out of them.
const DEREGISTRATION: Duration = Duration::from_secs(15);
/// Longer than a detach takes, and shorter than the 6 minutes that skipping it can cost a pod.
const DETACH_TIMEOUT: Duration = Duration::from_secs(2 * 60);
/// How long an agent has to begin a drain.
const AGENT_START: Duration = Duration::from_secs(10);
/// With a deadline this near, the coordinator drains too, whatever the agent is doing.
const AGENT_MARGIN: Duration = Duration::from_secs(20);
/// How long a pod that asked for it is spared while its successor starts.
const SURGE_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// This long before a deadline, the pods that were spared are evicted too.
const LAST_CALL: Duration = Duration::from_secs(60);
/// After a deadline, how long pods that can be neither evicted nor deleted hold the node.
const LAST_WAIT: Duration = Duration::from_secs(2 * 60);
/// A pod that is made this long after its node closed has got past the taint.
const RETURNED_AFTER: Duration = Duration::from_secs(30);
/// How long a voluntary departure lets a pod have nowhere to go, which may be a stale view.
const STRANDED_FOR: Duration = Duration::from_secs(15);
/// Between two tries at moving pods that would not move.
const FIRST_RETRY: Duration = Duration::from_secs(60 * 60);
const LONGEST_RETRY: Duration = Duration::from_secs(24 * 60 * 60);

/// `Ok` once the instance may be terminated, with what to confirm first; until then, the next step.
type Outcome = Result<Option<ExpectEmpty>, Box<NextStep>>;

struct Drain<'a> {
    state_node: &'a StateNode<'a>,
    node: &'a Node,
    departure: &'a Departure,
    terms: Terms,
    command: Option<&'a (Command, DrainOverrides)>,
    /// When the node was closed for this departure.
    closed: Timestamp,
    snapshot: &'a Snapshot,
    inputs: &'a LifecycleInputs<'a>,
    now: Timestamp,
}

pub(super) fn next_drain_step(
    state_node: &StateNode,
    node: &Node,
    departure: &Departure,
    snapshot: &Snapshot,
    inputs: &LifecycleInputs,
    now: Timestamp,
) -> Outcome {
    let command = inputs.commands.get(state_node.claim.name());
    let grace = match command {
        None => Grace::FromDeparture,
        Some((_, overrides)) if !overrides.after_grace => Grace::Unused,
        Some((Command::Force, _)) => Grace::FromDrainAndForRoom,
        Some(_) => Grace::FromDrain,
    };
    let terms = Terms::of(state_node.claim, departure, grace, snapshot, now);
    let closed = node.closed_since.map_or(departure.since.0, |at| at.max(departure.since.0));
    let drain =
        Drain { state_node, node, departure, terms, command, closed, snapshot, inputs, now };
    if DepartureReason::Empty.is_of(departure) {
        drain.of_empty_node()
    } else {
        drain.of_busy_node()
    }
}

impl Drain<'_> {
    fn of_empty_node(&self) -> Outcome {
        let Self { state_node, node, snapshot, inputs, now, .. } = *self;
        let is_kept = reason_to_keep(state_node, node, snapshot, inputs, now).is_some();
        if is_kept || self.first_holder(Vacancy::Empty).is_some() {
            return self.keep();
        }
        self.close(true)?;
        self.let_go(NextStep::at(Phase::Draining), Vacancy::Empty)
    }

    fn of_busy_node(&self) -> Outcome {
        let pool = &self.state_node.claim.spec.node_pool;
        let is_shutdown = DepartureReason::Shutdown.is_of(self.departure);
        let is_paused = (is_shutdown || DepartureReason::Surplus.is_of(self.departure))
            && pool_blocker(pool, self.snapshot, self.now).is_some();
        let is_over = is_shutdown
            && self.state_node.claim.state().phase != Phase::Terminating
            && self.snapshot.pool(pool).is_some_and(|it| !it.spec.is_shut_down(self.now));
        if is_paused
            || is_over
            || self.is(&Command::Cancel)
            || notices::is_called_off(self.state_node, self.departure)
        {
            return self.keep();
        }
        if let Some(cause) = self.reason_to_call_off() {
            return Err(self.call_off(cause).into());
        }
        if let Some(cause) = self.not_yet() {
            return Err(NextStep::at(Phase::Draining).wait(cause).into());
        }
        self.close(self.command.is_some())?;
        let overdue = self.terms.deadline.filter(|at| self.now >= *at && !self.is(&Command::Bake));
        if overdue.is_some_and(|at| self.now >= self.snapshot.observer.after(LAST_WAIT, at)) {
            return Ok(None);
        }
        let vacancy = overdue.map_or(Vacancy::Drained, |at| Vacancy::Overdue(self.last_call(at)));
        let step = NextStep { is_draining: true, ..NextStep::at(Phase::Draining) };
        match self.first_holder(vacancy) {
            Some(pod) => Err(self.evict(step, pod).into()),
            None if self.is(&Command::Bake) => Err(step.wait(WaitingOn::Bake).into()),
            None if overdue.is_some() => Ok(Some(self.expect_empty(vacancy))),
            None => self.let_go(step, vacancy),
        }
    }

    /// Only now does the node leave load balancers: while its pods wait for room, they must serve.
    fn close(&self, waits_for_late_pods: bool) -> Result<(), Box<NextStep>> {
        let step = NextStep::at(Phase::Draining);
        if !self.node.labels.contains_key(labels::EXCLUDE_FROM_LOAD_BALANCERS) {
            let close =
                Action::TaintLeaving { node: self.node.name.clone(), leaves_load_balancers: true };
            Err(step.act(close).into())
        } else if waits_for_late_pods && self.still_waits(LATE_BINDINGS, self.closed) {
            Err(step.wait(WaitingOn::LatePods).into())
        } else {
            Ok(())
        }
    }

    fn is(&self, command: &Command) -> bool {
        self.command.is_some_and(|(given, _)| given == command)
    }

    fn can_be_called_off(&self) -> bool {
        self.is(&Command::Continue) || self.is(&Command::Bake)
    }

    fn keep(&self) -> Outcome {
        let keep = Action::CancelDisruption {
            claim: self.state_node.name(),
            departure: self.departure.clone(),
        };
        Err(NextStep::at(Phase::Draining).act(keep).into())
    }

    fn expect_empty(&self, how: Vacancy) -> ExpectEmpty {
        ExpectEmpty { node: self.node.name.clone(), how }
    }

    fn holders(&self, vacancy: Vacancy) -> impl Iterator<Item = &Pod> {
        self.state_node
            .pods
            .iter()
            .map(Arc::as_ref)
            .filter(move |pod| vacancy.is_barred_by(pod, self.now))
    }

    fn first_holder(&self, vacancy: Vacancy) -> Option<&Pod> {
        first_by_name(self.holders(vacancy))
    }

    /// A wait that has ended does not begin again, as after a failed call or under a slower clock:
    /// the node's place in its pool's budget may have gone to another.
    fn still_waits(&self, wait: Duration, since: Timestamp) -> bool {
        self.state_node.claim.state().phase != Phase::Terminating && self.now < wait.after(since)
    }

    /// Never before the node was closed, so that every pod that it had then is evicted.
    fn last_call(&self, deadline: Timestamp) -> Timestamp {
        LAST_CALL.before(deadline).max(LATE_BINDINGS.after(self.closed))
    }

    /// Whether the pod has come to the node since that was closed, as its successor may again.
    fn has_returned(&self, pod: &Pod) -> bool {
        let since =
            if pod.tolerates_leaving() { self.closed } else { RETURNED_AFTER.after(self.closed) };
        pod.deleting.is_none() && pod.created >= Some(since)
    }

    fn stranded(&self) -> Option<WaitingOn> {
        self.inputs.stranded.get(&self.node.name).cloned().map(WaitingOn::NoRoom)
    }

    /// Why the pods could not really go elsewhere. What EC2 lacks now, it may soon have.
    fn reason_to_call_off(&self) -> Option<WaitingOn> {
        if !self.can_be_called_off() {
            return None;
        }
        let returned = self.holders(Vacancy::Drained).filter(|pod| self.has_returned(pod));
        let is_lasting = self.terms.waits_for_room
            && self.snapshot.outages.is_empty()
            && (self.state_node.claim.state().stranded_since.as_ref()).is_some_and(|since| {
                self.now >= self.snapshot.observer.after(STRANDED_FOR, since.0)
            });
        (first_by_name(returned).map(|pod| WaitingOn::PodReturned(full_name(pod))))
            .or_else(|| self.stranded().filter(|_| is_lasting))
    }

    /// The disruption check reads the record, and the next round keeps the node.
    fn call_off(&self, cause: WaitingOn) -> NextStep {
        let pool = self.snapshot.pool(&self.state_node.claim.spec.node_pool);
        let before = self.state_node.claim.state().called_off.as_ref().map_or(0, |it| it.times);
        let wait = Duration::from_secs(FIRST_RETRY.as_secs() << before.min(5)).min(LONGEST_RETRY);
        let called_off = Some(CalledOff {
            message: cause.to_string(),
            until: stored_time(wait.after(self.now)),
            times: before.saturating_add(1),
            pool_generation: pool.and_then(|it| it.metadata.generation),
        });
        NextStep { called_off, ..NextStep::at(Phase::Draining).wait(cause) }
    }

    /// Why no pod may be evicted yet.
    fn not_yet(&self) -> Option<WaitingOn> {
        // Pods that serve nothing lose nothing, and a rollout's canary must exist before it is
        // judged.
        let has_much_to_lose = self.command.is_some()
            || (self.node.ready && self.holders(Vacancy::Drained).any(|pod| pod.ready));
        let awaits_room = self.inputs.awaiting_room.contains(self.node.name.as_str());
        (self.terms.waits_for_room && has_much_to_lose && awaits_room)
            .then(|| self.stranded().unwrap_or(WaitingOn::Replacement))
    }

    /// Why this pod is not evicted now, where the drain itself would not know.
    fn reason_to_spare(&self, pod: &Pod) -> Option<WaitingOn> {
        let last_call = self.terms.deadline.map(|at| self.last_call(at));
        if last_call.is_some_and(|at| pod.created < Some(at) && self.now >= at) {
            return None;
        }
        if pod.irreplaceable && self.command.is_some() {
            return Some(WaitingOn::NoController(full_name(pod)));
        }
        // Each successor gets as long as the drain had lasted, so that evictions grow ever rarer.
        let created = pod.created.filter(|_| self.has_returned(pod))?;
        let lasted =
            u32::try_from(created.duration_since(self.closed).as_secs()).unwrap_or(u32::MAX);
        let wait = Duration::from_secs(lasted).clamp(RETURNED_AFTER, LONGEST_RETRY);
        (self.now < wait.after(created)).then(|| WaitingOn::PodReturned(full_name(pod)))
    }

    fn evict(&self, step: NextStep, first: &Pod) -> NextStep {
        let node = self.node.name.clone();
        if self.is_left_to_agent() {
            return step.wait(WaitingOn::Pods { drainer: "its agent", pod: full_name(first) });
        }
        let surging = self.surging();
        if let Some(first) = first_by_name(surging.iter().copied()) {
            let surge = |pod: &&Pod| Action::Surge {
                namespace: pod.namespace.clone(),
                deployment: pod.workload.clone(),
                node: node.clone(),
            };
            let step = surging.iter().map(surge).fold(step, NextStep::act);
            return step.wait(WaitingOn::Surge(full_name(first)));
        }
        let first_to_go = self.inputs.first_to_go.get(self.state_node.claim.name());
        let (spared, due): (Vec<_>, Vec<_>) = self.holders(Vacancy::Drained).partition(|pod| {
            let waits_its_turn = first_to_go.is_some_and(|uids| !uids.contains(&pod.uid));
            pod.deleting.is_none() && (waits_its_turn || self.reason_to_spare(pod).is_some())
        });
        let named = first_by_name(due.iter().copied()).unwrap_or(first);
        let waiting = WaitingOn::Pods { drainer: "the coordinator", pod: full_name(named) };
        if due.is_empty() {
            return step.wait(self.reason_to_spare(first).unwrap_or(waiting));
        }
        if self.terms.deadline.is_none() && due.iter().all(|pod| pod.deleting.is_some()) {
            return step.wait(waiting);
        }
        step.wait(waiting).act(Action::Drain {
            node,
            deadline: self.terms.deadline,
            overrides: self.command.map(|(_, overrides)| *overrides).unwrap_or_default(),
            can_be_called_off: self.can_be_called_off(),
            spared: spared.iter().map(|pod| pod.uid.clone()).collect::<BTreeSet<_>>(),
        })
    }

    /// An agent that is connected may still have missed the notice, or be unable to act on it. Its
    /// first step is a cordon, which shows that it has begun.
    fn is_left_to_agent(&self) -> bool {
        let instance = self.state_node.claim.state().instance_id.as_deref().unwrap_or_default();
        let is_on_time = self.terms.is_forced
            && (self.node.cordoned || self.now < AGENT_START.after(self.departure.since.0))
            && self.terms.deadline.is_none_or(|deadline| AGENT_MARGIN.after(self.now) < deadline);
        self.departure.agent_drains
            && self.snapshot.agents.get(instance).is_some_and(|agent| {
                is_on_time || notices::are_all_waived(self.state_node, &agent.keeps_pods_for)
            })
    }

    /// The pods that asked for their successor first, and are the only pod of their ReplicaSet.
    fn surging(&self) -> Vec<&Pod> {
        let began =
            self.state_node.claim.state().draining_since.as_ref().map_or(self.now, |it| it.0);
        if self.command.is_none() || self.now >= SURGE_TIMEOUT.after(began) {
            return Vec::new();
        }
        let is_alone = |pod: &Pod| {
            let pods = self.snapshot.cluster.pods.iter().filter(|it| it.deleting.is_none());
            pods.filter(|it| it.namespace == pod.namespace && it.owner == pod.owner).count() == 1
        };
        let asks =
            |pod: &&Pod| pod.surges && pod.deleting.is_none() && pod.is_owned_by("ReplicaSet");
        self.state_node
            .pods
            .iter()
            .map(Arc::as_ref)
            .filter(asks)
            .filter(|pod| is_alone(pod))
            .collect()
    }

    /// For a node with no pods left. One that never took any, or is not Ready, serves nothing.
    fn let_go(&self, step: NextStep, vacancy: Vacancy) -> Outcome {
        let empty_since =
            self.state_node.claim.state().empty_since.as_ref().map_or(self.now, |it| it.0);
        let is_serving = self.node.ready && self.state_node.claim.is_initialized();
        let is_detaching = self.still_waits(DETACH_TIMEOUT, empty_since.max(self.closed))
            && volumes::are_attached(self.state_node, self.node, &self.snapshot.cluster);
        let closed = self.node.closed_since.unwrap_or(self.closed);
        let cause = (is_detaching.then_some(WaitingOn::Volumes))
            .or(self.still_waits(DEREGISTRATION, closed).then_some(WaitingOn::LoadBalancers));
        match cause.filter(|_| is_serving) {
            Some(cause) => Err(step.empty_since(empty_since).wait(cause).into()),
            None => Ok(Some(self.expect_empty(vacancy))),
        }
    }
}
