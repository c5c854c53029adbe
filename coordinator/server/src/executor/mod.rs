//! Carries out a plan's actions. It makes no choices: it rechecks preconditions and acts.
//!
//! Each action runs as a task of its own, so one that is slow or failing holds up no other. The
//! planner is told what is running or backing off, and does not ask for it again.

mod claims;
mod launch;
mod new_claims;
mod nodes;
mod pods;
mod reboot;
mod rollouts;
mod steering;
mod terminate;
mod terminator;
mod warm;

use std::collections::{BTreeMap, HashMap};
use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use drover_api::nodeclaim::NodeClaimSpec;
use drover_cloud::provider::AgentSettings;
use drover_drain::Drainer;
use drover_planner::CONCURRENT_ACTIONS;
use drover_planner::output::{Action, ActionKey};
use drover_planner::snapshot::ActionState;
use tokio::sync::{Mutex, Semaphore};
use tokio::task::JoinSet;
use tokio::time::{Instant, timeout};
use tracing::warn;

use crate::context::Coordinator;
use terminator::Terminator;

const ACTION_TIMEOUT: Duration = Duration::from_secs(90);
/// The least time between two runs of an action whose effect takes a while to show.
const REPEAT_AFTER: Duration = Duration::from_secs(1);
const LONGEST_RETRY: Duration = Duration::from_secs(30);

pub struct Executor {
    context: Arc<ActionContext>,
    tasks: JoinSet<Result<()>>,
    /// With how long each is not to be repeated once it has worked.
    running: HashMap<tokio::task::Id, (ActionKey, Duration)>,
    attempts: HashMap<ActionKey, Attempt>,
    /// By verb, so that a thousand stuck drains leave room for a launch.
    permits: HashMap<&'static str, Arc<Semaphore>>,
}

#[derive(Default)]
struct Attempt {
    failures: u32,
    /// `None` while it runs.
    retry_at: Option<Instant>,
}

/// What an action works with.
pub struct ActionContext {
    coordinator: Arc<Coordinator>,
    drainer: Drainer,
    terminator: Terminator,
    agent_settings: AgentSettings,
    /// Held while a warm instance is given to a claim or discarded.
    warm_lock: Mutex<()>,
}

impl Deref for ActionContext {
    type Target = Coordinator;

    fn deref(&self) -> &Coordinator {
        &self.coordinator
    }
}

impl Executor {
    /// Also returns the task that terminates for it.
    pub fn new(
        coordinator: Arc<Coordinator>,
        drainer: Drainer,
        agent_settings: AgentSettings,
    ) -> (Self, impl Future<Output = ()>) {
        let (terminator, task) = Terminator::new(Arc::clone(&coordinator.cloud));
        let context = Arc::new(ActionContext {
            coordinator,
            drainer,
            terminator,
            agent_settings,
            warm_lock: Mutex::default(),
        });
        let (tasks, running, attempts, permits) = Default::default();
        (Self { context, tasks, running, attempts, permits }, task)
    }

    /// To be called before a snapshot is taken, so that any action that can start again has had
    /// its effect in that snapshot.
    pub fn in_progress(&mut self) -> BTreeMap<String, BTreeMap<String, ActionState>> {
        let now = Instant::now();
        while let Some(joined) = self.tasks.try_join_next_with_id() {
            let (id, outcome) = joined.unwrap_or_else(|panic| (panic.id(), Err(panic.into())));
            let Some((key, mut rest)) = self.running.remove(&id) else { continue };
            crate::metrics::action_finished(key.0, outcome.is_ok());
            let before = self.attempts.get(&key).map_or(0, |it| it.failures);
            if let Err(error) = &outcome {
                rest = REPEAT_AFTER.saturating_mul(2u32.saturating_pow(before)).min(LONGEST_RETRY);
                warn!("cannot {} {}: {error:#}; trying again in {rest:?}", key.0, key.1);
            }
            let failures = if outcome.is_ok() { 0 } else { before.saturating_add(1) };
            self.attempts.insert(key, Attempt { failures, retry_at: Some(now + rest) });
        }
        self.attempts.retain(|_, it| it.retry_at.is_none_or(|at| now <= at + LONGEST_RETRY));
        let mut all = BTreeMap::<_, BTreeMap<_, _>>::new();
        for ((verb, subject), it) in
            self.attempts.iter().filter(|it| it.1.retry_at.is_none_or(|at| now < at))
        {
            let ended =
                if it.failures == 0 { ActionState::BackingOff } else { ActionState::Failed };
            let state = it.retry_at.map_or(ActionState::Running, |_| ended);
            all.entry((*verb).to_owned()).or_default().insert(subject.clone(), state);
        }
        all
    }

    /// Returns once the claims are stored, because until then their pods look unprovided for.
    pub async fn carry_out(
        &mut self,
        actions: Vec<Action>,
        claims: Vec<NodeClaimSpec>,
        launches: Vec<Action>,
    ) {
        actions.into_iter().for_each(|it| self.start(it));
        self.context.create_claims(claims).await;
        launches.into_iter().for_each(|it| self.start(it));
    }

    fn start(&mut self, action: Action) {
        let (key, context) = (action.key(), Arc::clone(&self.context));
        let rest = if action.is_status_update() { Duration::ZERO } else { REPEAT_AFTER };
        let permits = Arc::clone(
            self.permits.entry(key.0).or_insert_with(|| Semaphore::new(CONCURRENT_ACTIONS).into()),
        );
        let task = self.tasks.spawn(async move {
            let run = async {
                let _permit = permits.acquire().await?;
                run(&context, action).await
            };
            let outcome = timeout(ACTION_TIMEOUT, run).await;
            context.cache.wake();
            outcome.context("it took too long")?
        });
        self.running.insert(task.id(), (key.clone(), rest));
        self.attempts.entry(key).or_default().retry_at = None;
    }
}

async fn run(c: &ActionContext, action: Action) -> Result<()> {
    match action {
        Action::Launch { token, warm } => c.launch(&token, &warm).await,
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
        Action::RestartAgent { namespace, pod } => c.restart_agent(&namespace, &pod).await,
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
        Action::PatchStatus(patch) => c.apply_status(*patch).await,
        Action::Warm(action) => c.run_warm_action(action).await,
    }
}
