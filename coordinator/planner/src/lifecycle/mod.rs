//! Follows each claim from its launch to its end.
//!
//! ```text
//! Launching -> Booting -> Starting -> Running -> Draining -> Terminating -> (deleted)
//!     '-----------'----------'--- time-out, failure, deletion ---^
//! ```
//!
//! The next step follows from what is observed, never from what was done last, so a coordinator
//! can die between any two steps. A claim is released only once its instance is known to be gone.

mod daemons;
mod draining;
mod inputs;
mod leaving;
mod loss;
mod notices;
mod orphans;
mod repair;
mod reservation;
mod running;
mod starting;
mod terms;
#[cfg(test)]
pub(crate) mod tests;
mod volumes;

use std::collections::BTreeSet;

use drover_api::condition::stored_time;
use drover_api::disruption::Reason;
use drover_api::nodeclaim::{CalledOff, Departure, Phase};
use drover_api::{Condition, NodeClaim};
use jiff::Timestamp;

use crate::disruption::DisruptionBudgets;
use crate::output::{Action, Command, Progress, WaitingOn};
use crate::reason::DepartureReason;
use crate::repair::{UnhealthyNodes, mark_device_fault, missing_device};
use crate::snapshot::Snapshot;
use crate::state::{ClusterState, StateNode};

pub(crate) use inputs::LifecycleInputs;
pub use notices::instances_in_doubt;
pub use repair::is_reboot;

/// Where one claim stands, and what happens to it next.
#[derive(Debug, Default)]
pub(crate) struct NextStep {
    phase: Phase,
    actions: Vec<Action>,
    waiting_on: Option<WaitingOn>,
    empty_since: Option<Timestamp>,
    reached: Option<Condition>,
    called_off: Option<CalledOff>,
    /// Eviction has begun, or there was nothing to evict.
    is_draining: bool,
}

impl NextStep {
    pub(crate) fn at(phase: Phase) -> Self {
        Self { phase, ..Self::default() }
    }

    pub(crate) fn act(mut self, action: Action) -> Self {
        self.actions.push(action);
        self
    }

    pub(crate) fn wait(self, waiting_on: WaitingOn) -> Self {
        Self { waiting_on: Some(waiting_on), ..self }
    }

    pub(crate) fn empty_since(self, since: Timestamp) -> Self {
        Self { empty_since: Some(since), ..self }
    }

    pub(crate) fn disrupt(self, state_node: &StateNode, departure: Departure) -> Self {
        let instead_of = state_node.claim.state().departure.clone();
        self.act(Action::Disrupt { claim: state_node.name(), departure, instead_of })
    }
}

/// An empty node is counted against its pool's budget here, after every other method's nodes.
pub(crate) fn plan(
    cluster: &ClusterState,
    inputs: &LifecycleInputs,
    unhealthy: &UnhealthyNodes,
    budgets: &mut DisruptionBudgets,
    now: Timestamp,
) -> Vec<Action> {
    let snapshot = cluster.snapshot;
    let (mut actions, mut tokens) = (Vec::new(), BTreeSet::new());
    for claim in &snapshot.claims {
        let state_node = cluster.node_of_claim(claim);
        let mut step = next_step(&state_node, unhealthy, snapshot, inputs, now);
        let is_empty = |action: &Action| matches!(action, Action::Disrupt { departure, .. } if DepartureReason::Empty.is_of(departure));
        if step.actions.iter().any(is_empty)
            && let Err(blocker) = budgets.admit(&state_node, Reason::Empty)
        {
            step = NextStep { actions: Vec::new(), ..step }
                .wait(WaitingOn::Disruption(Reason::Empty, blocker));
        }
        // The claims of one launch share one call.
        step.actions.retain(
            |it| !matches!(it, Action::Launch { token, .. } if !tokens.insert(token.clone())),
        );
        if !step.actions.iter().any(|action| matches!(action, Action::DeleteClaim { .. })) {
            step.actions.extend(record(&state_node, &step, snapshot, now));
            step.actions.extend(notices::forget_past(claim, snapshot, now));
            step.actions.extend(mark_device_fault(&state_node, snapshot));
            step.actions.extend(disown(claim));
        }
        actions.extend(step.actions);
    }
    actions.extend(orphans::plan(snapshot, cluster, inputs, now));
    actions
}

fn next_step(
    state_node: &StateNode,
    unhealthy: &UnhealthyNodes,
    snapshot: &Snapshot,
    inputs: &LifecycleInputs,
    now: Timestamp,
) -> NextStep {
    let stay = NextStep::at(state_node.claim.state().phase);
    let announced = notices::departure(state_node, snapshot, now);
    if let Some(departure) = announced.filter(|_| !unhealthy.is_written_off(state_node.claim)) {
        stay.disrupt(state_node, departure)
    } else if let Some(step) = repair::reconsider(state_node, unhealthy, snapshot, inputs, now) {
        step
    } else if let Some((Command::Disrupt(departure), _)) =
        inputs.commands.get(state_node.claim.name())
    {
        stay.disrupt(state_node, departure.clone())
    } else if state_node.claim.is_leaving() {
        leaving::step(state_node, unhealthy, snapshot, inputs, now)
    } else if let Some(departure) = state_node.loss(snapshot, now) {
        stay.disrupt(state_node, departure)
    } else if inputs.abandoned.contains(state_node.claim.name()) {
        let why = "the gang that it was launched for cannot have the rest of its nodes";
        stay.disrupt(state_node, DepartureReason::GangIncomplete.replacing_first(why, now))
    } else if state_node.claim.is_initialized() {
        repair::start(running::step(state_node, snapshot, inputs, now), state_node, unhealthy, now)
    } else {
        starting::step(state_node, snapshot, inputs, now)
    }
}

/// Migrates a claim that version 0.1 stored.
fn disown(claim: &NodeClaim) -> Option<Action> {
    let mut owners = claim.metadata.owner_references.iter().flatten();
    owners
        .any(|it| it.kind == "NodePool")
        .then(|| Action::RemoveOwner { claim: claim.name().to_owned() })
}

/// The write that the claim's status needs, if any.
fn record(
    state_node: &StateNode,
    step: &NextStep,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Option<Action> {
    let (state, pool) = (state_node.claim.state(), snapshot.pool(&state_node.claim.spec.node_pool));
    let progress = Progress {
        phase: step.phase,
        waiting_on: step.waiting_on.as_ref().map(WaitingOn::explain),
        empty_since: step.empty_since.map(stored_time),
        draining_since: (state_node.claim.state().draining_since.clone())
            .or(step.is_draining.then(|| stored_time(now)))
            .filter(|_| state_node.claim.is_leaving()),
        resources: state_node
            .node
            .filter(|it| {
                !(it.capacity.equals(&state.capacity) && it.allocatable.equals(&state.allocatable))
            })
            .map(|node| (node.capacity.to_quantities(), node.allocatable.to_quantities())),
        reached: step.reached.clone(),
        called_off: step.called_off.clone(),
        stranded_since: matches!(step.waiting_on, Some(WaitingOn::NoRoom(_)))
            .then(|| state.stranded_since.clone().unwrap_or(stored_time(now))),
        devices_missing_since: missing_device(state_node)
            .map(|_| state.devices_missing_since.clone().unwrap_or(stored_time(now))),
        pool_disruption: pool
            .map_or_else(|| state.pool_disruption.clone(), |it| it.spec.disruption.pace()),
    };
    progress
        .changes(state)
        .then(|| Action::SetClaimStatus { claim: state_node.name(), progress: progress.into() })
}
