//! Believes the scheduler: a pod that has been given room and stays Unschedulable loses that room.
//!
//! The cause does not matter. The scheduler has tried every open node, so none of those counts as
//! room for the pod again, and it is planned anew after a wait that grows each time. The same goes
//! for a pod on a leaving node, if the node that was launched for it turns out barred.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use drover_api::nodeclaim::Phase;
use drover_api::{Duration, labels};
use jiff::Timestamp;

use crate::cluster::Pod;
use crate::output::{Launch, Placement, Plan, Provisioning};
use crate::snapshot::{Expectations, Expected, Refusal, Snapshot, time_to_work_off};
use crate::state::ClusterState;

/// Several times the scheduler's longest back-off, which is 10 s.
const TIME_TO_BIND: u32 = 60;
/// By how often the pod has been refused. One refusal may be the node's own fault, so the next
/// node is sought at once.
const WAITS: [Duration; 5] = [
    Duration::from_secs(0),
    Duration::from_secs(30),
    Duration::from_secs(2 * 60),
    Duration::from_secs(8 * 60),
    Duration::from_secs(15 * 60),
];

/// Compares the plan with what kube-scheduler has done since the last, and sets the plan's refusals
/// and expectations. A launch for a pod that has just been refused is taken out of the plan.
pub(crate) fn compare_with_scheduler(cluster: &ClusterState, plan: &mut Plan, now: Timestamp) {
    let (snapshot, pods) = (cluster.snapshot, &cluster.snapshot.cluster.pods);
    let leaving = snapshot.cluster.nodes.iter().filter(|it| it.has_taint(labels::LEAVING_TAINT));
    let evicted = leaving.flat_map(|it| pods.on(&it.name).iter()).filter(|pod| pod.is_workload());
    let waiting = pods.pending().iter().filter(|pod| pod.unschedulable).chain(evicted);
    let waiting: Vec<_> = waiting.filter(|pod| pod.deleting.is_none()).collect();
    let pools = snapshot.pools.iter().map(|it| it.metadata.generation);
    let generations = pools.chain(snapshot.classes.iter().map(|it| it.generation)).collect();
    let mut expectations = Expectations { generations, ..Expectations::default() };
    let was_edited = expectations.generations != snapshot.expectations.generations;

    let comparison =
        LazyCell::new(|| Comparison::new(cluster, &plan.provisioning, waiting.len(), now));
    let mut refused = HashSet::new();
    for pod in &waiting {
        let mut refusal = snapshot.refusals.get(&pod.uid).cloned();
        refusal.iter_mut().filter(|_| was_edited).for_each(|it| it.retry_at = it.retry_at.min(now));
        match comparison.compare(pod, snapshot.expectations.pods.get(&pod.uid)) {
            // A daemon can run nowhere else, so once is enough to say.
            _ if pod.is_daemon() && refusal.is_some() => {}
            // The room that it seems to have may be taken.
            Err(_) if snapshot.pacing.is_relisting => {}
            Ok(expected) => expectations.pods.extend(expected.map(|it| (pod.uid.clone(), it))),
            Err(node) => {
                let earlier = refusal.map_or(0, |it| it.times);
                refusal = Some(Refusal {
                    node: node.to_owned(),
                    at: now,
                    retry_at: WAITS[earlier.min(WAITS.len() - 1)].after(now),
                    times: earlier.saturating_add(1),
                    message: why_refused(pod, node, snapshot),
                });
                refused.insert(&pod.uid);
            }
        }
        plan.refusals.extend(refusal.map(|it| (pod.uid.clone(), it)));
    }
    drop(comparison);
    plan.expectations = Arc::new(expectations);
    let is_wanted = |launch: &Launch| {
        !launch.pods.iter().flat_map(|set| &set.pods).any(|pod| refused.contains(&pod.uid))
    };
    let mut wanted = plan.provisioning.launches.iter().map(is_wanted);
    plan.claims.retain(|_| wanted.next().unwrap_or(true));
    plan.provisioning.launches.retain(is_wanted);
}

/// The scheduler does not try a pod again for a node whose taint bars it, so its last message can
/// be older than the node.
fn why_refused(pod: &Pod, node: &str, snapshot: &Snapshot) -> String {
    let node = snapshot.cluster.nodes.iter().find(|it| it.name == node);
    let taints = node.map(|it| it.taints_of_others()).unwrap_or_default();
    match (pod.needs.barred_by(&taints), &pod.scheduler_message) {
        (Some(taint), Some(said)) => {
            format!("it has the untolerated taint {taint}; the scheduler last said: {said}")
        }
        (Some(taint), None) => format!("it has the untolerated taint {taint}"),
        (None, Some(said)) => said.to_string(),
        (None, None) => "it gives no reason".to_owned(),
    }
}

/// One plan, indexed by what [`Comparison::compare`] asks of it.
struct Comparison<'a> {
    cluster: &'a ClusterState<'a>,
    /// By pod uid.
    placements: HashMap<&'a str, &'a Placement>,
    /// The claims that pods have room on.
    awaited: HashSet<&'a str>,
    /// The namespaces with pods whose nodes are still to come.
    growing: HashSet<&'a str>,
    /// The names of drover's nodes that are in service.
    running: HashSet<&'a str>,
    gangs: &'a std::collections::BTreeMap<String, crate::output::GangProgress>,
    time_to_bind: Duration,
    now: Timestamp,
}

impl<'a> Comparison<'a> {
    fn new(
        cluster: &'a ClusterState,
        plan: &'a Provisioning,
        waiting: usize,
        now: Timestamp,
    ) -> Self {
        let placed = plan.placements.iter().flat_map(|placement| {
            let pods = placement.pods.iter().flat_map(|set| &set.pods);
            pods.map(move |pod| (pod.uid.as_str(), placement))
        });
        let starting = plan.placements.iter().filter(|it| !it.open).flat_map(|it| &it.pods);
        let to_come = starting.chain(plan.launches.iter().flat_map(|it| &it.pods));
        let running =
            cluster.snapshot.claims.iter().filter(|it| it.state().phase == Phase::Running);
        Self {
            cluster,
            gangs: &plan.gangs,
            placements: placed.collect(),
            awaited: plan.placements.iter().filter_map(|it| it.claim.as_deref()).collect(),
            growing: to_come.flat_map(|it| &it.pods).map(|it| it.namespace.as_str()).collect(),
            running: running.filter_map(|it| it.state().node_name.as_deref()).collect(),
            time_to_bind: Duration::from_secs(
                TIME_TO_BIND.saturating_add(time_to_work_off(waiting)),
            ),
            now,
        }
    }

    /// The room that the pod has now, or the node on which it has lost it.
    fn compare(
        &self,
        pod: &'a Pod,
        before: Option<&Expected>,
    ) -> Result<Option<Expected>, &'a str> {
        // A gang's scheduler binds none of its pods until all have room.
        let gang = pod.gang_key().and_then(|key| self.gangs.get(&key));
        if gang.is_some_and(|it| it.with_room < it.min_pods) {
            return Ok(None);
        }
        let placement = self.placements.get(pod.uid.as_str());
        // The scheduler does not try a pod that has yet to be evicted.
        let open =
            placement.filter(|it| it.open && pod.node.is_none()).and_then(|it| it.node.as_deref());
        if let Some(node) = open.or(pod.daemon_node().filter(|it| self.running.contains(it))) {
            // Spread and affinity can rightly hold a pod until others have their nodes.
            let has_rules = !(pod.needs.spreads.is_empty() && pod.needs.affinity.is_empty());
            let since = match before {
                _ if has_rules && self.growing.contains(pod.namespace.as_str()) => self.now,
                Some(Expected::Open(since)) => *since,
                _ => self.now,
            };
            let is_overdue = self.now >= self.time_to_bind.after(since);
            return if is_overdue { Err(node) } else { Ok(Some(Expected::Open(since))) };
        }
        let claim = placement.and_then(|it| it.claim.as_ref());
        let lost = match before {
            Some(Expected::Starting(had)) if placement.is_none() => self.barred_from(had, pod),
            _ => None,
        };
        lost.map_or(Ok(claim.cloned().map(Expected::Starting)), Err)
    }

    /// The node that came for the pod, if it is no room for it after all. A node that other pods
    /// have taken says nothing against the next, and one that is leaving has its own back-off.
    fn barred_from(&self, claim: &str, pod: &Pod) -> Option<&'a str> {
        let claims = &self.cluster.snapshot.claims;
        let claim = claims.iter().find(|it| it.name() == claim).filter(|it| !it.is_leaving())?;
        let node = self.cluster.node_of(claim.state().instance_id.as_deref()?)?;
        let is_taken = self.awaited.contains(claim.name())
            || self.cluster.pods_on(Some(node)).iter().any(|it| it.is_workload());
        let is_barred =
            claim.is_initialized() && pod.needs.barred_by(&node.taints_of_others()).is_some();
        (is_barred || (!is_taken && pod.node.is_none())).then_some(&node.name)
    }
}
