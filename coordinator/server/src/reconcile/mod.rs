//! The loop: snapshot, plan, act.

mod rate_limiter;
mod searches;
pub mod start;

use std::sync::Arc;
use std::time::Duration;

use drover_api::NodeClaim;
use drover_api::nodeclaim::Phase;
use drover_planner::batcher::Batcher;
use drover_planner::cluster::Pod;
use drover_planner::feedback::{History, Refusals};
use drover_planner::output::{
    Action, Provisioning, Purpose, Unschedulable, UnschedulableReason, WaitReason,
};
use drover_planner::snapshot::Refusal;
use drover_planner::{Plan, Snapshot};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use tokio::time::{Instant, sleep, sleep_until};

use crate::context::Coordinator;
use crate::events::EventInfo;
use crate::executor::Executor;
use rate_limiter::{LEAST_GAP, RateLimiter};
use searches::Searches;

/// How long a change to pods or agents waits for others. A lone pod's launch is held back for
/// nearly as long anyway, so it needs only the one round.
const DEBOUNCE: Duration = Duration::from_millis(700);
/// Deadlines are noticed by planning again: soon while anything is under way, else seldom.
const BUSY_GAP: Duration = Duration::from_secs(1);
const SETTLED_GAP: Duration = Duration::from_secs(10);
/// Planning rests for this many times as long as it took, to leave the watches most of a core.
const REST_FACTOR: u32 = 3;

impl Coordinator {
    /// `decide` adds what the agents have reported to the snapshot, and plans.
    pub async fn run_rounds<F: Future<Output = anyhow::Result<(Plan, Snapshot)>>>(
        self: Arc<Self>,
        decide: impl Fn(Snapshot, Timestamp) -> F,
    ) -> anyhow::Result<()> {
        let mut executor = Executor::new(Arc::clone(&self));
        let (mut batcher, mut rate_limiter) = (Batcher::default(), RateLimiter::new());
        let (mut searches, mut history) = (Searches::new(), History::default());
        let mut refusals = Refusals::default();
        loop {
            executor.collect_finished();
            let (began, now) = (Instant::now(), self.now());
            let Some((mut snapshot, last_arrival)) = self.observe(now) else {
                sleep(LEAST_GAP).await;
                continue;
            };
            (snapshot.refusals, snapshot.trends) = (refusals.all(), history.trends());
            let held_until = batcher.held_until(last_arrival, now);
            // The pods of a node that is leaving do not wait for others.
            snapshot.is_batching =
                held_until.is_some() && !snapshot.claims.iter().any(|claim| claim.is_leaving());
            let seeks_savings = searches.is_due() && !snapshot.is_batching;
            snapshot.observer.seeks_savings = seeks_savings;
            let (mut plan, snapshot) = decide(snapshot, now).await?;
            let took = began.elapsed();
            self.cache.read().note_agents(&snapshot, now);
            refusals.observe(&snapshot, &mut plan, now);
            history.observe(&snapshot, &plan, now);
            tracing::debug!(?took, seeks_savings, actions = plan.actions.len(), "planned a round");
            let mut rested = rate_limiter.next();
            if seeks_savings {
                searches.made(took);
            } else {
                rested = rested.max(Instant::now() + took * REST_FACTOR);
            }
            let is_settled = is_settled(&plan, &snapshot);
            searches.info(is_settled, snapshot.last_pod_change.values().max().copied());
            let mut gap = if is_settled { SETTLED_GAP } else { BUSY_GAP };

            let Plan { provisioning, claims, actions } = plan;
            executor.start(actions);
            let held_until = if snapshot.is_batching {
                held_until
            } else {
                let held_until = batcher.hold(&provisioning.launches, last_arrival, now);
                if held_until.is_none() {
                    // Awaited, because the pods look unprovided for until their claims are stored.
                    let tokens = self.create_claims(claims, &snapshot).await;
                    let calls = tokens.into_iter().map(|token| Action::Launch { token });
                    executor.start(calls.collect());
                }
                crate::metrics::round_planned(&snapshot, &provisioning, took, now);
                explain(&self, &provisioning, &snapshot);
                self.dashboard.show(snapshot, provisioning, now);
                held_until
            };
            if let Some(until) = held_until {
                let held_for = until.duration_since(now).unsigned_abs();
                gap = gap.min(held_for);
                rested = rested.min(began + held_for.max(LEAST_GAP));
            }

            let debounced = async {
                self.cache.debounced().await;
                sleep(DEBOUNCE).await;
            };
            tokio::select! {
                biased;
                () = self.cache.changed() => {}
                () = debounced => {}
                () = sleep_until(began + gap) => {}
            }
            sleep_until(rested).await;
        }
    }

    fn observe(&self, now: Timestamp) -> Option<(Snapshot, Timestamp)> {
        let state = self.cache.read();
        state.unsynced(now).is_none().then(|| (state.snapshot(now), state.last_arrival))
    }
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

/// Tells why to each pod that fits nowhere, each pool that lacks spare capacity and each held node.
fn explain(coordinator: &Coordinator, provisioning: &Provisioning, snapshot: &Snapshot) {
    let events = &coordinator.events;
    for shortfall in &provisioning.shortfalls {
        if let Some(pool) = snapshot.pool(&shortfall.pool) {
            let (reason, unsynced) = match shortfall.purpose {
                Purpose::Headroom => ("HeadroomShort", "units of headroom"),
                Purpose::Pods | Purpose::Replicas | Purpose::MinNodes => ("NodesShort", "nodes"),
            };
            let message =
                format!("the pool lacks {} {unsynced}: {}", shortfall.missing, shortfall.reason);
            events.publish(pool.object_ref(&()), EventInfo::warning(reason, message));
        }
    }
    for claim in &snapshot.claims {
        let state = claim.state();
        let held = state
            .waiting_on
            .as_ref()
            .filter(|_| WaitReason::of(claim).is_some_and(WaitReason::needs_a_person));
        let node = held.and(state.node_name.as_ref()).and_then(|it| coordinator.node_reference(it));
        if let Some((held, node)) = held.zip(node) {
            events.publish(node, EventInfo::warning("DrainHeld", held.message.clone()));
        }
    }
    let has_claim = |node: &str| snapshot.claims.iter().any(|it| it.answers_to(node));
    for (orphan, why) in provisioning.stranded().into_iter().filter(|(node, _)| !has_claim(node)) {
        if let Some(node) = coordinator.node_reference(&orphan) {
            events.publish(node, EventInfo::warning("DrainHeld", why));
        }
    }
    // Those have been published already, under a reason of their own.
    let is_news = |it: &&Unschedulable| !matches!(it.reason, UnschedulableReason::Refused(_));
    for unschedulable in provisioning.unschedulable.iter().filter(is_news) {
        let info = EventInfo::warning("NoNodePossible", unschedulable.reason.to_string());
        for pod in unschedulable.pods.pods.iter().take_while(|_| !events.is_busy()) {
            events.publish(reference_to(pod), info.clone());
        }
    }
    let pending = snapshot.cluster.pods.iter().filter(|pod| pod.node.is_none());
    let refused = pending.filter_map(|pod| Some((pod, snapshot.refusals.get(&pod.uid)?)));
    for (pod, refusal) in refused.take_while(|_| !events.is_busy()) {
        events.publish(reference_to(pod), EventInfo::warning(Refusal::EVENT, refusal.to_string()));
    }
}

fn reference_to(pod: &Pod) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".to_owned()),
        kind: Some("Pod".to_owned()),
        namespace: Some(pod.namespace.clone()),
        name: Some(pod.name.clone()),
        uid: Some(pod.uid.clone()),
        ..ObjectReference::default()
    }
}
