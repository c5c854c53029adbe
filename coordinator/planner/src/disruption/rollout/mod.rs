//! Starts, steers and ends a pool's rollouts.
//!
//! ```text
//! Pending -> Canary -> Rolling -> Succeeded
//!               '---------'-> Paused | Failed | Aborted | Undone | Superseded
//! ```
//!
//! Only the newest rollout of a pool acts. All that it knows is in its status.

mod batch;
mod verdict;

use drover_api::condition::stored_time;
use drover_api::rollout::{
    COMPLETE, DesiredState, NodeRolloutSpec, NodeRolloutStatus, OnFailure, RolloutPhase,
    RolloutPolicy, Trigger,
};
use drover_api::{Condition, NodeClaim, NodeRollout};

use super::{Context, Decisions};
use crate::output::Action;
use crate::revisions::{DesiredTemplate, RevisionHistory, has_failed, rejects};
use crate::state::is_going_for_good;

/// How many rollouts of a pool are kept.
const HISTORY: usize = 10;

/// One round's work on one rollout.
struct Roll<'r, 'a> {
    rollout: &'a NodeRollout,
    status: NodeRolloutStatus,
    policy: RolloutPolicy,
    history: &'r RevisionHistory<'a>,
    context: &'r mut Context<'a>,
    decisions: &'r mut Decisions<'a>,
}

pub(super) fn plan<'a>(
    history: &RevisionHistory<'a>,
    context: &mut Context<'a>,
    decisions: &mut Decisions<'a>,
) {
    let desired =
        history.target.as_ref().map(|class| DesiredTemplate::new(&history.target_pool, class));
    let policy = history.pool.spec.rollout.clone().unwrap_or_default();
    for (index, rollout) in history.rollouts.iter().enumerate() {
        let newer = history.rollouts.len() - 1 - index;
        let is_rejecting =
            rejects(rollout) || (has_failed(rollout) && history.is_template_rejected());
        let is_deciding =
            is_rejecting && Some(rollout.state().class_revision.as_str()) == history.revision();
        if newer >= HISTORY && rollout.state().phase.is_over() && !is_deciding {
            decisions.actions.push(Action::DeleteRollout { name: rollout.name().to_owned() });
            continue;
        }
        let mut roll = Roll {
            rollout,
            status: rollout.state().clone(),
            policy: policy.clone(),
            history,
            context,
            decisions,
        };
        roll.step(desired.as_ref(), history.rollouts.get(index + 1).copied());
        let status = roll.status;
        if status != *rollout.state() {
            decisions.actions.push(Action::SetRolloutStatus {
                rollout: Box::new(NodeRollout {
                    status: Some(status),
                    ..NodeRollout::clone(rollout)
                }),
            });
        }
    }
    if let Some(spec) = desired.and_then(|desired| wanted(history, &desired, &policy)) {
        decisions.actions.push(Action::CreateRollout {
            name: NodeRollout::next_name(history.name, history.rollouts.iter().copied()),
            spec,
        });
    }
}

/// The rollout that drover should start by itself.
fn wanted(
    history: &RevisionHistory,
    desired: &DesiredTemplate,
    policy: &RolloutPolicy,
) -> Option<NodeRolloutSpec> {
    let rollback = history.is_rolling_back();
    let is_busy = history.rollouts.iter().any(|it| !it.state().phase.is_over());
    let mut alike = history
        .rollouts
        .iter()
        .rev()
        .filter(|it| it.spec.nodes.is_empty() && is_aimed_at(it.state(), desired));
    let last_alike = alike.next().map(|it| it.state().phase);
    let was_stopped = last_alike.is_some_and(|phase| {
        matches!(phase, RolloutPhase::Failed | RolloutPhase::Aborted | RolloutPhase::Undone)
    });
    let outdated =
        history.outdated.iter().find(|(claim, _)| claim.is_initialized() && !claim.is_leaving());
    let comment = match outdated {
        Some((claim, drift)) => format!("{}: {drift}", claim.name()),
        None if history.has_changed() && !rollback && last_alike.is_none() => {
            "the node class has changed".to_owned()
        }
        None => return None,
    };
    let may_start = rollback || policy.trigger.unwrap_or_default() == Trigger::Automatic;
    (may_start && !is_busy && !was_stopped).then(|| NodeRolloutSpec {
        node_pool: history.name.to_owned(),
        comment,
        rollback,
        ..Default::default()
    })
}

fn is_aimed_at(status: &NodeRolloutStatus, desired: &DesiredTemplate) -> bool {
    status.class_revision == desired.origin.class_revision
        && status.template_revision == desired.template_revision()
}

impl<'a> Roll<'_, 'a> {
    fn step(&mut self, desired: Option<&DesiredTemplate>, newer: Option<&NodeRollout>) {
        let spec = &self.rollout.spec;
        if self.finish_passed_batch() {
            return;
        }
        if spec.state == DesiredState::Undone && self.status.phase != RolloutPhase::Undone {
            return self.end(RolloutPhase::Undone, "undone on request");
        }
        if self.status.phase.is_over() {
            return;
        }
        if spec.state == DesiredState::Aborted {
            return self.end(RolloutPhase::Aborted, "aborted on request");
        }
        if let Some(newer) = newer {
            return self.end(
                RolloutPhase::Superseded,
                &format!("rollout {} has taken over", newer.name()),
            );
        }
        let Some(desired) = desired else {
            self.status.batch = None;
            self.status.message = "waiting for the pool's class to be ready".to_owned();
            return;
        };
        if !is_aimed_at(&self.status, desired) {
            if !self.status.class_revision.is_empty() && !self.is_by_request() {
                return self
                    .end(RolloutPhase::Superseded, "the pool or its class has changed again");
            }
            self.aim_at(desired);
        }
        if spec.attempt != self.status.attempt {
            (self.status.attempt, self.status.failure) = (spec.attempt, None);
        }
        self.advance();
    }

    fn is_by_request(&self) -> bool {
        self.rollout.spec.all || !self.rollout.spec.nodes.is_empty()
    }

    fn aim_at(&mut self, desired: &DesiredTemplate) {
        self.status = NodeRolloutStatus {
            class_revision: desired.origin.class_revision.clone(),
            template_revision: desired.template_revision(),
            changes_class: self.history.has_changed() && !self.history.is_rolling_back(),
            changes_template: (self.history.changed_template())
                .filter(|_| !self.history.is_template_rejected())
                .unwrap_or_default(),
            canary_passed: false,
            failure: None,
            batch: None,
            ..self.status.clone()
        };
    }

    fn advance(&mut self) {
        let targets = self.targets();
        self.status.remaining = u32::try_from(targets.len()).unwrap_or(u32::MAX);
        self.status.phase =
            if self.status.canary_passed { RolloutPhase::Rolling } else { RolloutPhase::Canary };
        let is_paused = self.rollout.spec.state == DesiredState::Paused;
        self.decisions.rolled.extend(targets.iter().map(|claim| claim.name()));
        if let Some(failure) = self.status.failure.clone() {
            return self.fail(failure);
        }
        match self.status.batch.take() {
            Some(batch) => self.reconcile_batch(batch, is_paused),
            None if is_paused => self.status.message = "paused on request".to_owned(),
            None if targets.is_empty() => self.conclude(),
            None => self.start_batch(&targets),
        }
        if is_paused && !self.status.phase.is_over() {
            self.status.phase = RolloutPhase::Paused;
        } else if self.status.batch.is_some() {
            self.queue(&targets);
        }
    }

    /// The claims that it has yet to replace, from the oldest.
    fn targets(&self) -> Vec<&'a NodeClaim> {
        let spec = &self.rollout.spec;
        let is_older = |claim: &NodeClaim| {
            claim.metadata.creation_timestamp < self.rollout.metadata.creation_timestamp
        };
        let is_named = |claim: &NodeClaim| {
            spec.nodes
                .iter()
                .any(|name| name == claim.name() || Some(name) == claim.state().node_name.as_ref())
        };
        let requested = self
            .history
            .claims
            .iter()
            .copied()
            .filter(|claim| is_named(claim) || (spec.all && is_older(claim)));
        let outdated =
            self.history.outdated.iter().map(|(claim, _)| *claim).filter(|_| spec.nodes.is_empty());
        let in_batch = |claim: &NodeClaim| {
            self.status.batch.iter().flat_map(|it| it.old_claims()).any(|name| name == claim.name())
        };
        let mut targets: Vec<_> = requested
            .chain(outdated)
            .filter(|claim| !is_going_for_good(claim) || in_batch(claim))
            .collect();
        targets.sort_by_key(|claim| (&claim.metadata.creation_timestamp, claim.name()));
        targets.dedup_by_key(|claim| claim.name());
        targets
    }

    /// With no node left to replace, a class that is still unproven waits for its first node.
    fn conclude(&mut self) {
        let revision = self.status.class_revision.clone();
        if !self.status.changes_class || self.history.has_started(&revision) {
            self.status.conditions.set(Condition::met(COMPLETE, self.context.now));
            return self.end(RolloutPhase::Succeeded, "no node is left to replace");
        }
        match self.history.built_from(&revision).find_map(verdict::failure_of) {
            Some(failure) => self.fail(failure),
            None => {
                self.status.message =
                    "no node is outdated; the next one that the pool needs is the canary".to_owned()
            }
        }
    }

    /// A rollback has nothing further back to go to, so it always pauses.
    fn fail(&mut self, failure: String) {
        self.status.batch = None;
        if self.rollout.spec.rollback
            || self.policy.on_failure.unwrap_or_default() == OnFailure::Pause
        {
            self.status.phase = RolloutPhase::Paused;
            self.status.message = format!(
                "{failure}; fix the cause, or go on with `drover rollout resume {}`",
                self.history.name
            );
        } else {
            let outcome = if self.status.changes_class {
                "the pool is back on its last good class; "
            } else if !self.status.changes_template.is_empty() {
                "the pool is back on its last good template; "
            } else {
                ""
            };
            self.end(RolloutPhase::Failed, &format!("{failure}; {outcome}fix the cause, or try again with `drover rollout start {}`", self.history.name));
        }
        self.status.failure = Some(failure);
    }

    fn end(&mut self, phase: RolloutPhase, message: &str) {
        self.status.phase = phase;
        self.status.message = message.to_owned();
        self.status.batch = None;
        self.status.finished_at = Some(stored_time(self.context.now));
    }
}
