//! Stores each step in its pool's status, and compares the saving that came with the one expected.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_api::condition::stored_time;
use drover_api::consolidation::{ConsolidationResult, ConsolidationStep};
use drover_api::nodeclaim::Phase;
use drover_api::nodepool::NodePoolStatus;
use drover_api::{Duration, NodeClaim};

use super::balance;
use crate::disruption::Context;
use crate::revisions::RevisionHistory;
use crate::scheduling::workload_in;
use crate::snapshot::Snapshot;
use crate::state::{has_pods_to_evict, step_of};

/// From a step's last eviction, the time in which a pod that it left over gets a claim.
const MEASURED_AFTER: Duration = Duration::from_secs(30);
/// The back-off after a step that fell short. It doubles up to 64 times this.
const FIRST_RETRY: u32 = 2 * 60;
const MOST_WORKLOADS: usize = 200;
/// What stands for a workload in the keys of headroom.
const HEADROOM: &str = "headroom";

pub(crate) fn record(history: &RevisionHistory, status: &mut NodePoolStatus, context: &Context) {
    let mut leaving: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for claim in history.claims.iter().copied() {
        if let Some(since) = step_of(claim).filter(|_| is_under_way(claim, context)) {
            leaving.entry(since).or_default().push(claim);
        }
    }
    for (since, claims) in &leaving {
        if !status.consolidating.iter().any(|it| it.since.0 == *since) {
            status.consolidating.push(ConsolidationStep {
                since: stored_time(*since),
                nodes: BTreeMap::new(),
                expected_saving: 0.0,
                workloads: Vec::new(),
                ratio_excess: balance::excess_with(claims, context.snapshot),
                evicted: false,
                ended: None,
            });
        }
    }
    for step in &mut status.consolidating {
        let claims = leaving.get(&step.since.0).map_or(&[][..], Vec::as_slice);
        follow(step, claims, history, context);
    }
    let is_due = |step: &mut ConsolidationStep| {
        step.ended
            .as_ref()
            .is_some_and(|ended| !step.evicted || context.now >= MEASURED_AFTER.after(ended.0))
    };
    for step in status.consolidating.extract_if(.., is_due) {
        let before = status.last_consolidation.take();
        status.last_consolidation = Some(measure(&step, before, history, context));
    }
}

/// A step has ended once each of its pods has a successor, however long they then take to stop.
fn is_under_way(claim: &NodeClaim, context: &Context) -> bool {
    let mut pods = context.cluster.node_of_claim(claim).pods.iter();
    claim.state().phase != Phase::Terminating && pods.any(|pod| pod.awaits_successor())
}

/// The departures of one step are stored one by one, so a round may find more of them.
fn follow(
    step: &mut ConsolidationStep,
    claims: &[&NodeClaim],
    history: &RevisionHistory,
    context: &Context,
) {
    let whole: f64 = claims.iter().map(|it| context.priced(it).whole()).sum();
    // The part of their price that no commitment covers.
    let billed =
        std::cell::LazyCell::new(|| context.marginal_price(claims) / whole.max(f64::MIN_POSITIVE));
    for claim in claims {
        if step.nodes.contains_key(claim.name()) {
            continue;
        }
        let lists_workloads = step.nodes.is_empty() || !step.workloads.is_empty();
        step.nodes.insert(claim.name().to_owned(), context.priced(claim).whole() * *billed);
        let departure = claim.state().departure.as_ref();
        step.expected_saving += departure.and_then(|it| it.expected_saving).unwrap_or(0.0);
        let pods = context.cluster.node_of_claim(claim).pods.iter().filter(|pod| pod.is_workload());
        let names = pods.map(|pod| format!("{}/{}", pod.namespace, pod.workload));
        let names: BTreeSet<_> = names.chain(step.workloads.drain(..)).collect();
        if lists_workloads && names.len() <= MOST_WORKLOADS {
            step.workloads = names.into_iter().collect();
        }
    }
    let mut own = history.claims.iter().filter(|it| step.nodes.contains_key(it.name()));
    step.evicted |= own.any(|it| it.state().draining_since.is_some());
    step.ended = claims.is_empty().then(|| step.ended.take().unwrap_or(stored_time(context.now)));
}

/// Whether the step is why the claim was launched. Evicted pods can use up headroom, too.
fn was_caused_by(claim: &NodeClaim, step: &ConsolidationStep, pool: &str) -> bool {
    let is_for = |key: &String| {
        let workload = workload_in(key);
        step.workloads.is_empty()
            || step.workloads.iter().any(|it| it == workload)
            || (workload == HEADROOM && claim.spec.node_pool == pool)
    };
    let is_new = claim.metadata.creation_timestamp.as_ref().is_some_and(|it| it.0 >= step.since.0);
    match claim.spec.replaces.as_slice() {
        [] => is_new && step.evicted && claim.spec.planned_pods.keys().any(is_for),
        replaced => is_new && replaced.iter().any(|it| step.nodes.contains_key(it)),
    }
}

fn measure(
    step: &ConsolidationStep,
    before: Option<ConsolidationResult>,
    history: &RevisionHistory,
    context: &Context,
) -> ConsolidationResult {
    let Context { snapshot, now, .. } = *context;
    let staying = || snapshot.claims.iter().filter(|it| !it.is_leaving());
    let kept: BTreeSet<_> = staying().map(|it| it.name()).collect();
    let gone = step.nodes.iter().filter(|(name, _)| !kept.contains(name.as_str())).map(|it| it.1);
    let launched = staying().filter(|it| was_caused_by(it, step, history.name));
    let saving =
        gone.sum::<f64>() - context.marginal_price(&launched.map(Arc::as_ref).collect::<Vec<_>>());
    // A replacement that the pods passed by is about to go again, and mends no ratio.
    let is_unused = |claim: &&Arc<NodeClaim>| {
        claim.spec.replaces.iter().any(|it| step.nodes.contains_key(it))
            && claim.spec.planned_pods.keys().any(|key| workload_in(key) != HEADROOM)
            && !has_pods_to_evict(&context.cluster.node_of_claim(claim))
    };
    let unused: Vec<_> = staying().filter(is_unused).map(|it| it.name()).collect();
    let excess = balance::excess_after(&unused, &[], snapshot);
    let has_paid = step.expected_saving > 0.0 && saving >= step.expected_saving / 2.0;
    let fell_short = !(excess < step.ratio_excess || (has_paid && excess <= step.ratio_excess));
    let before = before.filter(|it| it.failures > 0);
    let failures = before.as_ref().map_or(0, |it| it.failures);
    let wait = Duration::from_secs(FIRST_RETRY << failures.min(6));
    let first_from = before.and_then(|it| it.first_from).unwrap_or(step.since.clone());
    ConsolidationResult {
        from: step.since.clone(),
        until: stored_time(now),
        expected_saving: step.expected_saving,
        saving,
        evicted: step.evicted,
        failures: if fell_short { failures.saturating_add(1) } else { 0 },
        first_from: fell_short.then_some(first_from),
        retry_at: fell_short.then(|| stored_time(wait.after(now))),
        pool_generations: Some(pool_generations(snapshot)),
    }
}

fn pool_generations(snapshot: &Snapshot) -> i64 {
    snapshot.pools.iter().filter_map(|pool| pool.metadata.generation).fold(0, i64::wrapping_add)
}

/// The last step, for as long as the pool is backing off because of it.
///
/// The same pods on the same nodes would land as badly again, so a step that evicted any is not
/// forgotten until the pool has a new pod.
pub(crate) fn shortfall<'a>(
    history: &RevisionHistory<'a>,
    context: &Context,
) -> Option<&'a ConsolidationResult> {
    let last = history.pool.status.as_ref()?.last_consolidation.as_ref()?;
    let retry_at = last.retry_at.as_ref()?.0;
    let is_unchanged = || {
        let mut pods = history.claims.iter().flat_map(|it| context.cluster.node_of_claim(it).pods);
        !pods.any(|pod| pod.is_workload() && pod.created > Some(last.until.0))
    };
    let holds = last.pool_generations == Some(pool_generations(context.snapshot))
        && (context.now < retry_at || (last.evicted && is_unchanged()));
    holds.then_some(last)
}
