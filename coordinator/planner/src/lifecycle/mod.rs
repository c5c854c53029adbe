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

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_api::condition::stored_time;
use drover_api::disruption::Reason;
use drover_api::nodeclaim::{CalledOff, Departure, Phase};
use drover_api::{Condition, NodeClaim};
use jiff::Timestamp;

use crate::cluster::Pod;
use crate::output::{Action, Blocker, Command, DrainOverrides, Progress, WaitingOn};
use crate::reason;
use crate::repair::{UnhealthyNodes, mark_device_fault, missing_device};
use crate::snapshot::Snapshot;
use crate::state::{ClusterState, StateNode};

pub use repair::is_reboot;

/// What has been decided, earlier in the round, about the nodes that exist or are on their way.
#[derive(Debug, Default)]
pub(crate) struct LifecycleInputs<'a> {
    /// By claim: the pods that are meant for it, pending or still on a leaving node.
    pub awaited: BTreeMap<&'a str, Vec<Arc<Pod>>>,
    /// How many pods in the cluster wait for a node that could be had.
    pub pending_pods: usize,
    /// The claims that must stay even when empty.
    pub needed: BTreeSet<&'a str>,
    /// The claims that their pools have too many of.
    pub surplus: BTreeSet<&'a str>,
    /// The leaving nodes that have a pod with no room yet on an open node.
    pub awaiting_room: BTreeSet<&'a str>,
    /// By node, for those of them with a pod that no node could take: which, and why.
    pub stranded: BTreeMap<String, String>,
    /// By claim: the uids of the only pods that may be evicted for now.
    pub first_to_go: BTreeMap<&'a str, BTreeSet<String>>,
    /// By claim: what rollouts, expiry and consolidation want done, and what its drain may
    /// override.
    pub commands: BTreeMap<&'a str, (Command, DrainOverrides)>,
}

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

/// `admit_empty` is asked before an empty node is disrupted, and counts it against its pool's
/// budget.
pub(crate) fn plan(
    snapshot: &Snapshot,
    cluster: &ClusterState,
    inputs: &LifecycleInputs,
    mut admit_empty: impl FnMut(&StateNode) -> Result<(), Blocker>,
    now: Timestamp,
) -> Vec<Action> {
    let unhealthy = UnhealthyNodes::new(snapshot, cluster, now);
    let mut actions = Vec::new();
    let mut tokens = BTreeSet::new();
    for claim in &snapshot.claims {
        let state_node = cluster.node_of_claim(claim);
        let mut step = next_step(&state_node, &unhealthy, snapshot, inputs, now);
        let is_empty = |action: &Action| matches!(action, Action::Disrupt { departure, .. } if departure.cause.reason == reason::EMPTY);
        if let Some(Err(blocker)) =
            step.actions.iter().any(is_empty).then(|| admit_empty(&state_node))
        {
            step = NextStep { actions: Vec::new(), ..step }
                .wait(WaitingOn::Disruption(Reason::Empty, blocker));
        }
        // The claims of one launch share one call.
        step.actions.retain(
            |action| !matches!(action, Action::Launch { token } if !tokens.insert(token.clone())),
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
    let mut status = state_node.claim.state().clone();
    progress.apply(&mut status);
    (status != *state_node.claim.state())
        .then(|| Action::SetClaimStatus { claim: state_node.name(), progress: progress.into() })
}
