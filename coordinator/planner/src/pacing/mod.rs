//! Decides how much of what is wanted starts in this round, and when the next one is.
//!
//! What is left out is planned again, because every step plans from what it observes.

mod batch;

use std::collections::{BTreeMap, HashMap};

use drover_api::NodeClaim;
use drover_api::nodeclaim::Phase;
use jiff::{SignedDuration, Timestamp};

use crate::consolidation::LARGEST_STEP;
use crate::output::{Action, ActionKey, Plan, WaitReason};
use crate::reason::DepartureReason;
use crate::snapshot::{ActionState, Pacing, Snapshot};
use crate::warm;

pub(crate) use batch::is_batching;

/// A round waits for its claims, so a huge launch is spread over several.
const CLAIMS_PER_ROUND: usize = 500;
/// The executor runs this many actions of one kind at once, and the others wait their turn.
pub const CONCURRENT_ACTIONS: usize = 32;
/// Deadlines are noticed by planning again: soon while anything is under way, else seldom.
const BUSY_GAP: SignedDuration = SignedDuration::from_secs(1);
const SETTLED_GAP: SignedDuration = SignedDuration::from_secs(10);

pub(crate) fn limit(plan: &mut Plan, snapshot: &Snapshot, now: Timestamp) {
    let pacing = &snapshot.pacing;
    plan.is_settled = is_settled(plan, snapshot);
    let gap = if plan.is_settled { SETTLED_GAP } else { BUSY_GAP };
    plan.next_wakeup = now.saturating_add(gap).unwrap_or(now);
    plan.wants_search =
        !(plan.is_partial || pacing.is_relisting) && pacing.next_search.is_some_and(|at| now >= at);

    let since = pacing.batch_since.unwrap_or(now);
    let last_arrival = batch::last_arrival(plan, pacing);
    if let Some(until) = last_arrival.and_then(|last| batch::closes_at(since, last, now)) {
        (plan.batch_since, plan.next_wakeup) = (Some(since), plan.next_wakeup.min(until));
        plan.claims.clear();
    }
    if pacing.is_relisting {
        keep_only_scale_up(plan);
    }
    group_launches(plan, snapshot);
    limit_actions(&mut plan.actions, snapshot);
}

fn is_settled(plan: &Plan, snapshot: &Snapshot) -> bool {
    let at_rest = |claim: &NodeClaim| {
        claim.state().phase == Phase::Running
            && WaitReason::of(claim) != Some(WaitReason::ConsolidateAfter)
    };
    plan.actions.is_empty()
        && plan.provisioning.launches.is_empty()
        && snapshot.outages.is_empty()
        && snapshot.rollouts.iter().all(|rollout| rollout.state().batch.is_none())
        && snapshot.claims.iter().all(|claim| at_rest(claim))
}

/// Only a pod that kube-scheduler cannot place is sure to be as it is seen.
fn keep_only_scale_up(plan: &mut Plan) {
    let mut is_for_pending_pods =
        plan.provisioning.launches.iter().map(|launch| {
            launch.pods.iter().flat_map(|set| &set.pods).any(|pod| pod.node.is_none())
        });
    plan.claims.retain(|_| is_for_pending_pods.next().unwrap_or(false));
    plan.actions.retain(|it| matches!(it, Action::Launch { .. }));
}

/// Keeps the claims that can be launched without throttling, and gives like ones a common token.
fn group_launches(plan: &mut Plan, snapshot: &Snapshot) {
    let Pacing { launch_allowance, launch_nonce, .. } = snapshot.pacing;
    let unsent = snapshot.claims.iter().filter(|it| it.state().instance_id.is_none()).count();
    let allowance = launch_allowance.map_or(usize::MAX, |it| (it as usize).saturating_sub(unsent));
    plan.claims.truncate(allowance.min(CLAIMS_PER_ROUND));
    let mut tokens = BTreeMap::new();
    for spec in &mut plan.claims {
        let offerings: Vec<_> =
            spec.offerings.iter().map(|it| (it.instance_type.clone(), it.zone.clone())).collect();
        let (alike, next) = (
            (
                spec.node_pool.clone(),
                spec.capacity_type,
                spec.labels.clone(),
                spec.gang.clone(),
                offerings,
            ),
            tokens.len(),
        );
        let number = *tokens.entry(alike).or_insert(next);
        let suffix = launch_nonce.wrapping_add(number as u128);
        spec.launch_token = format!("{}{suffix:032x}", snapshot.observer.token_prefix);
        plan.launches.extend((number == next).then(|| warm::launch(spec, snapshot)));
    }
}

fn limit_actions(actions: &mut Vec<Action>, snapshot: &Snapshot) {
    let in_progress = &snapshot.pacing.in_progress;
    let state = |key: &ActionKey| snapshot.pacing.state_of(key);
    let running = |verb: &str| {
        let states = in_progress.get(verb).into_iter().flat_map(|it| it.values());
        states.filter(|it| **it == ActionState::Running).count()
    };
    let is_terminating = |name: &str| {
        let claim = snapshot.claims.iter().find(|it| it.name() == name);
        let key =
            claim.and_then(|it| it.state().instance_id.as_deref()).map(Action::key_of_termination);
        key.and_then(|key| state(&key)) == Some(ActionState::Running)
    };
    // By verb: how many are running, and how many start now.
    let mut counts: HashMap<_, (usize, usize)> = HashMap::new();
    actions.retain(|action| {
        let key = action.key();
        let (running, starting) = counts.entry(key.0).or_insert_with(|| (running(key.0), 0));
        let most = match action {
            // This round's budgets may not have counted a departure that is still being stored.
            Action::Disrupt { departure, .. }
                if *running > 0
                    && DepartureReason::of(departure).and_then(|it| it.in_budgets()).is_some() =>
            {
                0
            }
            // A termination that has passed its checks cannot be called back.
            Action::CancelDisruption { claim, .. } if is_terminating(claim) => 0,
            // These must not wait in the executor while their grounds grow old.
            Action::Drain { .. }
            | Action::Terminate { .. }
            | Action::TerminateOrphan { .. }
            | Action::Reboot { .. } => CONCURRENT_ACTIONS,
            // The departures of a step are proposed once, and were evaluated together.
            _ => LARGEST_STEP,
        };
        let starts = *running + *starting < most && state(&key).is_none();
        *starting += usize::from(starts);
        starts
    });
}
