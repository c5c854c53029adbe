//! Whether a batch has passed: its new nodes are healthy, and the workloads that were moved are
//! available again, and both have stayed so for the bake time.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use drover_api::condition::stored_time;
use drover_api::rollout::Batch;
use drover_api::{Duration, NodeClaim};

use super::Roll;
use crate::cluster::{Pod, full_name};
use crate::outage::Scope;
use crate::reason::DepartureReason;
use crate::revisions::template_digests;
use crate::snapshot::Snapshot;
use crate::state::StateNode;

const USUAL_BAKE_TIME: Duration = Duration::from_secs(5 * 60);
/// How long moved workloads have to become available, if the bake time is not longer still. It is
/// a Deployment's default progress deadline.
const AVAILABILITY_TIMEOUT: Duration = Duration::from_secs(10 * 60);
/// How soon after a drain the successors of its pods exist, allowing for the API server's clock.
const SUCCESSORS_MADE: Duration = Duration::from_secs(60);

pub(super) enum Verdict {
    Pending(String),
    Passed,
    Failed(String),
}

/// Why the node failed, if it did so in a way that its class could be to blame for.
pub(super) fn failure_of(claim: &NodeClaim) -> Option<String> {
    use DepartureReason::{FailedHardwareCheck, NeverStarted, Reboot, Unhealthy};
    let departure = claim.state().departure.as_ref()?;
    matches!(
        DepartureReason::of(departure)?,
        NeverStarted | FailedHardwareCheck | Unhealthy | Reboot
    )
    .then(|| format!("new node {} failed: {}", claim.name(), departure.cause.message))
}

fn workload_of(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace, pod.workload)
}

/// The ready pods and all the pods of each workload.
fn count<'a>(
    snapshot: &'a Snapshot,
    names: impl IntoIterator<Item = &'a String>,
) -> BTreeMap<(&'a str, &'a str), (u32, u32)> {
    let mut counts: BTreeMap<_, (u32, u32)> =
        names.into_iter().filter_map(|name| Some((name.split_once('/')?, (0, 0)))).collect();
    for pod in snapshot.cluster.pods.iter().filter(|pod| pod.is_live_workload()) {
        if let Some((ready, all)) = counts.get_mut(&(pod.namespace.as_str(), pod.workload.as_str()))
        {
            (*ready, *all) = (*ready + u32::from(pod.ready), *all + 1);
        }
    }
    counts
}

impl Roll<'_, '_> {
    pub(super) fn evaluate(&self, batch: &mut Batch) -> Verdict {
        let (snapshot, now) = (self.context.snapshot, self.context.now);
        self.note_workloads(batch);
        let new = self.note_replacements(batch);
        let failed: Vec<_> =
            batch.replacements.values().filter(|failure| !failure.is_empty()).collect();
        let least = if self.status.canary_passed {
            self.policy.min_healthy_percentage.unwrap_or(100).min(100) as usize
        } else {
            100
        };
        let is_enough = |good: usize| good * 100 >= least * batch.replacements.len();
        if let Some(failure) =
            failed.first().filter(|_| !is_enough(batch.replacements.len() - failed.len()))
        {
            return Verdict::Failed(failure.to_string());
        }
        let unhealthy: Vec<_> =
            new.iter().filter_map(|state_node| self.why_not_healthy(state_node)).collect();
        let node_trouble =
            unhealthy.first().filter(|_| !is_enough(new.len() - unhealthy.len())).cloned();
        if let Some(verdict) = self.before_drained(batch) {
            return verdict;
        }
        let drained_at = batch.drained_at.get_or_insert(stored_time(now)).0;
        let bake_time = self.policy.bake_time.unwrap_or(USUAL_BAKE_TIME);
        let trouble = node_trouble
            .or_else(|| unavailable_workload(batch, snapshot))
            .or_else(|| self.unready_pod(batch).map(not_ready));
        if let Some(trouble) = trouble {
            batch.healthy_since = None;
            let timeout = self.timeout();
            // A node that is still starting has a time limit of its own.
            let is_starting = new.iter().any(|state_node| !state_node.claim.is_initialized());
            return match now >= snapshot.observer.after(timeout, drained_at) && !is_starting {
                true => Verdict::Failed(format!("{timeout} after the drain, {trouble}")),
                false => Verdict::Pending(format!("waiting: {trouble}")),
            };
        }
        let healthy_since = batch.healthy_since.get_or_insert(stored_time(now)).0;
        let baked_at = bake_time.after(healthy_since);
        if now >= baked_at || (new.is_empty() && batch.workloads.is_empty()) {
            Verdict::Passed
        } else {
            Verdict::Pending(format!("all is well, and must stay so until {baked_at:.0}"))
        }
    }

    fn timeout(&self) -> Duration {
        let bake_time = self.policy.bake_time.unwrap_or(USUAL_BAKE_TIME);
        AVAILABILITY_TIMEOUT.min(self.context.snapshot.observer.start_timeout).max(bake_time)
    }

    /// Notes how ready the workloads on the old nodes are. Pods come and go while the new nodes
    /// boot, so this goes on until a node is drained. Nothing is lowered: an eviction may be seen
    /// first.
    pub(super) fn note_workloads(&self, batch: &mut Batch) {
        let undrained = self.history.claims.iter().filter(|claim| {
            claim.state().draining_since.is_none()
                && batch.old_claims().any(|it| it == claim.name())
        });
        // A Job's pods end by themselves, and a pod with no controller is not made again.
        let serving = undrained
            .flat_map(|claim| self.context.cluster.node_of_claim(claim).pods)
            .filter(|pod| pod.is_workload() && pod.owner.is_some() && !pod.is_owned_by("Job"));
        let names: Vec<_> = serving.map(|pod| workload_of(pod)).collect();
        for ((namespace, name), (ready, all)) in count(self.context.snapshot, &names) {
            let name = format!("{namespace}/{name}");
            if ready == all && !batch.fully_ready.contains(&name) {
                batch.fully_ready.push(name.clone());
            }
            let most = batch.workloads.entry(name).or_default();
            *most = ready.max(*most);
        }
    }

    /// The oldest moved pod that is not ready on a new node, unless its workload was no better
    /// before.
    fn unready_pod(&self, batch: &Batch) -> Option<&Pod> {
        let short: Vec<_> =
            short_workloads(batch, self.context.snapshot).map(|(name, ..)| name).collect();
        let new =
            self.history.claims.iter().filter(|it| batch.replacements.contains_key(it.name()));
        let (ready, unready): (Vec<&Pod>, Vec<&Pod>) = new
            .flat_map(|claim| self.context.cluster.node_of_claim(claim).pods)
            .filter(|pod| pod.is_live_workload())
            .map(Arc::as_ref)
            .partition(|pod| pod.ready);
        let working: HashSet<_> = ready.into_iter().map(workload_of).collect();
        let is_successor = |pod: &Pod| {
            let latest = batch.drained_at.as_ref().map(|at| SUCCESSORS_MADE.after(at.0));
            latest.is_none_or(|latest| pod.created < Some(latest))
        };
        let unready_moved = unready.into_iter().filter(|pod| {
            let name = workload_of(pod);
            // A scale-up on other nodes can make up the count, while no pod works on a new one.
            short.contains(&&name)
                || (batch.fully_ready.contains(&name)
                    && !working.contains(&name)
                    && is_successor(pod))
        });
        unready_moved.min_by_key(|pod| (pod.created, &pod.name))
    }

    /// The verdict if a moved pod is not ready. Its PodDisruptionBudget then holds up the drain, so
    /// this cannot wait for the drain to end.
    pub(super) fn of_moved_pods(&self, batch: &Batch) -> Option<Verdict> {
        let (snapshot, now) = (self.context.snapshot, self.context.now);
        let pod = self.unready_pod(batch)?;
        let trouble = not_ready(pod);
        let (timeout, since) = (self.timeout(), pod.created?.max(batch.started_at.0));
        Some(match now >= snapshot.observer.after(timeout, since) {
            true => Verdict::Failed(format!("after {timeout}, {trouble}")),
            false => Verdict::Pending(format!("waiting: {trouble}")),
        })
    }

    /// Brings the list of replacements up to date, and returns those that are still with us. One
    /// that left for a reason that says nothing of its class, such as a spot notice, is forgotten.
    fn note_replacements(&self, batch: &mut Batch) -> Vec<StateNode<'_>> {
        batch.replacements.retain(|_, failure| !failure.is_empty());
        let mut present = Vec::new();
        let [template, _] = template_digests(&self.history.target_pool.spec.template);
        let built = self.history.built_from(&self.status.class_revision);
        let built = built
            .filter(|it| it.spec.built_from.as_ref().is_some_and(|it| it.template == template));
        // The two times are from different clocks, so they decide only for claims that name no
        // node.
        let is_new = |claim: &&NodeClaim| {
            claim.spec.replaces.iter().any(|old| batch.old_claims().any(|name| name == old))
                || claim.metadata.creation_timestamp.as_ref() >= Some(&batch.started_at)
        };
        for claim in built.filter(is_new).collect::<Vec<_>>() {
            let failure = failure_of(claim).or_else(|| self.fault_of(claim));
            let is_old = batch.old_claims().any(|name| name == claim.name());
            if is_old
                || batch.replacements.contains_key(claim.name())
                || (failure.is_none() && claim.is_leaving())
            {
                continue;
            }
            if failure.is_none() {
                present.push(self.context.cluster.node_of_claim(claim));
            }
            batch.replacements.insert(claim.name().to_owned(), failure.unwrap_or_default());
        }
        present
    }

    fn fault_of(&self, claim: &NodeClaim) -> Option<String> {
        let health = self.context.snapshot.agents.get(claim.state().instance_id.as_ref()?)?;
        let fault = health.faults.iter().find(|fault| fault.remedy.is_some())?;
        Some(format!("new node {} has a fault: {}: {}", claim.name(), fault.reason, fault.message))
    }

    fn why_not_healthy(&self, state_node: &StateNode) -> Option<String> {
        let (claim, name) = (state_node.claim, state_node.claim.name());
        if !claim.is_initialized() || !state_node.node.is_some_and(|node| node.ready) {
            return Some(format!("new node {name} is not ready"));
        }
        let health =
            claim.state().instance_id.as_ref().and_then(|id| self.context.snapshot.agents.get(id));
        match health.filter(|health| health.checked) {
            None if claim.spec.agent => {
                Some(format!("the agent of new node {name} is not reporting"))
            }
            health => health?
                .faults
                .first()
                .map(|fault| format!("new node {name} reports {}", fault.reason)),
        }
    }

    /// The verdict while pods are still on the old nodes.
    fn before_drained(&self, batch: &Batch) -> Option<Verdict> {
        let (snapshot, now) = (self.context.snapshot, self.context.now);
        let old: Vec<_> = self
            .history
            .claims
            .iter()
            .filter(|claim| batch.old_claims().any(|name| name == claim.name()))
            .collect();
        if old.iter().any(|claim| claim.state().draining_since.is_none()) {
            let class = Scope::Class(self.history.target.as_ref()?.name.clone());
            if let Some(outage) = snapshot.outages.iter().find(|outage| outage.scope == class) {
                return Some(Verdict::Failed(format!(
                    "EC2 refused the new class: {}",
                    outage.cause
                )));
            }
            // Twice, so that a node that never starts gets to fail with its own, better reason.
            let timeout = snapshot.observer.start_timeout;
            if now
                >= snapshot
                    .observer
                    .after(timeout, snapshot.observer.after(timeout, batch.started_at.0))
            {
                let fix = "`drover explain node` on its nodes says why";
                return Some(Verdict::Failed(format!(
                    "no room could be had for the pods of the batch ({fix})"
                )));
            }
            let held = old.iter().find_map(|claim| {
                let why =
                    claim.state().stranded_since.as_ref().and(claim.state().waiting_on.as_ref())?;
                Some(format!("{} has to wait: {}", claim.name(), why.message))
            });
            let usual = || "waiting for the new nodes to be ready".to_owned();
            return Some(Verdict::Pending(held.unwrap_or_else(usual)));
        }
        let occupied =
            old.iter().find(|claim| self.context.cluster.node_of_claim(claim).is_occupied(now))?;
        let failed = self.of_moved_pods(batch).filter(|it| matches!(it, Verdict::Failed(_)));
        failed.or_else(|| Some(Verdict::Pending(format!("draining {}", occupied.name()))))
    }
}

fn not_ready(pod: &Pod) -> String {
    format!("pod {} is not ready on a new node", full_name(pod))
}

fn unavailable_workload(batch: &Batch, snapshot: &Snapshot) -> Option<String> {
    let (name, ready, before) = short_workloads(batch, snapshot).next()?;
    Some(format!("workload {name} has {ready} ready pods, and had {before}"))
}

/// Each that has fewer ready pods than before the batch, with both numbers.
fn short_workloads<'a>(
    batch: &'a Batch,
    snapshot: &'a Snapshot,
) -> impl Iterator<Item = (&'a String, u32, u32)> {
    let counts = count(snapshot, batch.workloads.keys());
    batch.workloads.iter().filter_map(move |(name, before)| {
        let (ready, all) = counts.get(&name.split_once('/')?)?;
        // It may have been scaled down meanwhile.
        (ready < before.min(all)).then_some((name, *ready, *before))
    })
}
