//! Carries out a plan's actions. It makes no choices: it rechecks preconditions and acts.
//!
//! Each action runs as a task of its own, so one that is slow or failing holds up no other. An
//! action that is still running, or has just run, is skipped when the next plan asks for it again.

mod claims;
mod launch;
mod new_claims;
mod nodes;
mod pods;
mod reboot;
mod rollouts;
mod steering;
mod terminate;
mod warm;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use drover_api::nodeclaim::Departure;
use drover_planner::consolidation::LARGEST_STEP;
use drover_planner::output::Action;
use drover_planner::reason::DepartureReason;
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tracing::warn;

use crate::context::Coordinator;

/// Of each kind of action, so that a thousand stuck drains leave room for a launch.
const AT_ONCE: usize = 32;
const ACTION_TIMEOUT: Duration = Duration::from_secs(90);
/// The least time between two runs of an action whose effect takes a while to show.
const REPEAT_AFTER: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

/// What is done, and to what. It reads as a phrase: "drain node", "n1".
type Key = (&'static str, String);

pub struct Executor {
    coordinator: Arc<Coordinator>,
    tasks: JoinSet<Result<()>>,
    running: HashMap<tokio::task::Id, Key>,
    history: HashMap<Key, ActionState>,
}

enum ActionState {
    Running { failures: u32 },
    BackingOff { until: Instant, failures: u32 },
}

fn key(action: &Action) -> Key {
    let (verb, subject) = match action {
        Action::Launch { token } => ("complete launch", token),
        Action::Register { node, .. } => ("label node", node),
        Action::AdmitDaemons { node } => ("admit daemons to node", node),
        Action::RestoreStartingTaint { node } => ("restore the starting taint of node", node),
        Action::AddTolerations { claim, .. } => ("give pods the toleration of claim", claim),
        Action::Reserve { node, .. } => ("reserve node", node),
        Action::RemoveStartupTaints { node } => ("open node", node),
        Action::SetDeletionCosts { .. } => return ("set the deletion costs of", "pods".to_owned()),
        Action::Disrupt { claim, .. } => (DISRUPT, claim),
        Action::CancelDisruption { claim, .. } => ("keep claim", claim),
        Action::TaintLeaving { node, leaves_load_balancers: false } => ("close node", node),
        Action::TaintLeaving { node, .. } => ("close and deregister node", node),
        Action::UntaintLeaving { node } => ("reopen node", node),
        Action::Drain { node, .. } => ("drain node", node),
        Action::MarkDeviceFault { node, .. } => ("mark the device fault of node", node),
        Action::ForgetNotice { claim, .. } => ("drop a notice from claim", claim),
        Action::RemoveOwner { claim } => ("remove the owner of claim", claim),
        Action::Terminate { instance, .. } => (TERMINATE, instance),
        Action::Reboot { instance, .. } => ("reboot instance", instance),
        Action::DeleteClaim { claim } => ("delete claim", claim),
        Action::Surge { namespace, deployment, .. } => {
            return ("restart deployment", format!("{namespace}/{deployment}"));
        }
        Action::MarkNext { node, .. } => ("mark node", node),
        Action::CreateRollout { name, .. } => ("create rollout", name),
        Action::SetRolloutStatus { rollout } => return (RECORD_ROLLOUT, rollout.name().to_owned()),
        Action::DeleteRollout { name } => ("delete rollout", name),
        Action::TerminateOrphan { instance, .. } => ("terminate orphan", instance),
        Action::DeleteNode { node } => ("delete node", node),
        Action::SetClaimStatus { claim, .. } => (RECORD, claim),
        Action::SetPoolStatus { pool, .. } => ("update the status of pool", pool),
        Action::Warm(action) => return warm::key(action),
    };
    (verb, subject.clone())
}

/// These two are rightly needed several times in quick succession.
const RECORD: &str = "update the status of claim";
const RECORD_ROLLOUT: &str = "update the status of rollout";
const DISRUPT: &str = "retire claim";
const TERMINATE: &str = "terminate instance";

impl Executor {
    pub fn new(coordinator: Arc<Coordinator>) -> Self {
        Self {
            coordinator,
            tasks: JoinSet::new(),
            running: HashMap::new(),
            history: HashMap::new(),
        }
    }

    /// To be called before a snapshot is taken, so that any action that can start again has had
    /// its effect in that snapshot.
    pub fn collect_finished(&mut self) {
        let now = Instant::now();
        while let Some(joined) = self.tasks.try_join_next_with_id() {
            let (id, outcome) = joined.unwrap_or_else(|panic| (panic.id(), Err(panic.into())));
            let Some(key) = self.running.remove(&id) else {
                continue;
            };
            crate::metrics::action_finished(key.0, outcome.is_ok());
            let (failures, rest) = match (outcome, self.history.get(&key)) {
                (Err(error), Some(ActionState::Running { failures })) => {
                    let rest = REPEAT_AFTER
                        .saturating_mul(2u32.saturating_pow(*failures))
                        .min(LONGEST_RETRY);
                    warn!("cannot {} {}: {error:#}; trying again in {rest:?}", key.0, key.1);
                    (failures.saturating_add(1), rest)
                }
                _ if [RECORD, RECORD_ROLLOUT].contains(&key.0) => (0, Duration::ZERO),
                _ => (0, REPEAT_AFTER),
            };
            self.history.insert(key, ActionState::BackingOff { until: now + rest, failures });
        }
        self.history.retain(
            |_, turn| !matches!(turn, ActionState::BackingOff { until, .. } if now > *until + LONGEST_RETRY),
        );
    }

    /// A termination that has passed its checks cannot be called back, so its node must not reopen.
    fn is_terminating(&self, claim: &str) -> bool {
        let state = self.coordinator.cache.read();
        let instance = state.claims.named(claim).and_then(|it| it.state().instance_id.clone());
        let turn = instance.and_then(|it| self.history.get(&(TERMINATE, it)));
        matches!(turn, Some(ActionState::Running { .. }))
    }

    pub fn start(&mut self, actions: Vec<Action>) {
        let now = Instant::now();
        let mut busy: HashMap<&str, usize> = HashMap::new();
        self.running.values().for_each(|(verb, _)| *busy.entry(verb).or_default() += 1);
        // The plan may not have counted a departure that is still being stored against its budget.
        let is_disrupting = busy.contains_key(DISRUPT);
        for action in actions {
            let key = key(&action);
            if is_disrupting
                && matches!(&action, Action::Disrupt { departure, .. } if is_voluntary(departure))
            {
                continue;
            }
            if matches!(&action, Action::CancelDisruption { claim, .. } if self.is_terminating(claim))
            {
                continue;
            }
            let failures = match self.history.get(&key) {
                None => 0,
                Some(ActionState::BackingOff { until, failures }) if now >= *until => *failures,
                Some(_) => continue,
            };
            let busy = busy.entry(key.0).or_default();
            // The departures of a step are planned only once, and were judged together.
            if *busy >= if key.0 == DISRUPT { LARGEST_STEP } else { AT_ONCE } {
                continue;
            }
            *busy += 1;
            let coordinator = Arc::clone(&self.coordinator);
            let task = self.tasks.spawn(async move {
                let outcome = timeout(ACTION_TIMEOUT, carry_out(&coordinator, action)).await;
                coordinator.cache.wake();
                outcome.context("it took too long")?
            });
            self.running.insert(task.id(), key.clone());
            self.history.insert(key, ActionState::Running { failures });
        }
    }
}

fn is_voluntary(departure: &Departure) -> bool {
    DepartureReason::of(departure).and_then(DepartureReason::in_budgets).is_some()
}

async fn carry_out(coordinator: &Coordinator, action: Action) -> Result<()> {
    let c = coordinator;
    match action {
        Action::Launch { token } => c.launch(&token).await,
        Action::Register { claim, node, labels, annotations, taints } => {
            c.register(&claim, &node, &labels, &annotations, &taints).await
        }
        Action::AdmitDaemons { node } => c.admit_daemons(&node).await,
        Action::RestoreStartingTaint { node } => c.restore_starting_taint(&node).await,
        Action::AddTolerations { claim, pods } => c.add_tolerations(&claim, &pods).await,
        Action::Reserve { node, claim } => c.reserve(&node, &claim).await,
        Action::RemoveStartupTaints { node } => c.open(&node).await,
        Action::SetDeletionCosts { costs } => c.set_deletion_costs(&costs).await,
        Action::Disrupt { claim, departure, instead_of } => {
            c.disrupt(&claim, &departure, instead_of.as_ref()).await
        }
        Action::CancelDisruption { claim, departure } => {
            c.cancel_disruption(&claim, &departure).await
        }
        Action::TaintLeaving { node, leaves_load_balancers } => {
            c.taint_leaving(&node, leaves_load_balancers).await
        }
        Action::UntaintLeaving { node } => c.untaint_leaving(&node).await,
        Action::Drain { node, deadline, overrides, can_be_called_off, spared } => {
            c.drain(&node, deadline, overrides, can_be_called_off, &spared).await
        }
        Action::MarkDeviceFault { node, is_faulty } => c.mark_device_fault(&node, is_faulty).await,
        Action::ForgetNotice { claim, notice } => {
            c.update_status(&claim, |it| it.notices.retain(|it| *it != notice)).await.map(drop)
        }
        Action::RemoveOwner { claim } => c.remove_owner(&claim).await,
        Action::Surge { namespace, deployment, node } => {
            c.surge(&namespace, &deployment, &node).await
        }
        Action::MarkNext { node, reason } => c.mark_next(&node, reason).await,
        Action::CreateRollout { name, spec } => c.create_rollout(&name, spec).await,
        Action::SetRolloutStatus { rollout } => c.set_rollout_status(&rollout).await,
        Action::DeleteRollout { name } => c.delete_rollout(&name).await,
        Action::Terminate { claim, instance, expect_empty } => {
            c.terminate(&claim, &instance, expect_empty.as_ref()).await
        }
        Action::Reboot { claim, instance, boot_id, expect_empty } => {
            c.reboot(&claim, &instance, &boot_id, expect_empty.as_ref()).await
        }
        Action::DeleteClaim { claim } => c.delete_claim(&claim).await,
        Action::TerminateOrphan { instance, token, expect_empty } => {
            c.terminate_orphan(&instance, &token, expect_empty.as_ref()).await
        }
        Action::DeleteNode { node } => c.delete_node(&node).await,
        Action::SetClaimStatus { claim, progress } => {
            c.update_status(&claim, |status| progress.apply(status)).await.map(drop)
        }
        Action::SetPoolStatus { pool, status } => c.set_pool_status(&pool, *status).await,
        Action::Warm(action) => c.run_warm_action(action).await,
    }
}
