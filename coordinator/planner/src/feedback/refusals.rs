//! Believes the scheduler: a pod that has been given room and stays Unschedulable loses that room.
//!
//! The cause does not matter. The scheduler has tried every open node, so none of those counts as
//! room for the pod again, and it is planned anew after a wait that grows each time. The same goes
//! for a pod on a leaving node, if the node that was launched for it turns out barred.

use std::collections::{BTreeMap, HashMap, HashSet};

use drover_api::nodeclaim::Phase;
use drover_api::{Duration, labels};
use jiff::Timestamp;

use crate::cluster::Pod;
use crate::output::{Launch, Placement, Plan, Provisioning};
use crate::snapshot::{Refusal, Snapshot, time_to_work_off};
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

/// The room that a pod had in the last plan.
#[derive(Debug)]
enum Expected {
    /// On some open node, ever since this time.
    Open(Timestamp),
    /// On the node of this claim, which was still starting.
    Starting(String),
}

/// Compares each plan with what the scheduler then does. Both maps are by pod uid.
#[derive(Debug, Default)]
pub struct Refusals {
    expected: HashMap<String, Expected>,
    refusals: BTreeMap<String, Refusal>,
    /// The generations of the pools and classes, an edit to which may have mended the cause.
    generations: Vec<Option<i64>>,
}

impl Refusals {
    /// For the next snapshot.
    pub fn all(&self) -> BTreeMap<String, Refusal> {
        self.refusals.clone()
    }

    /// A launch for a pod that has just lost its room is taken out of the plan.
    pub fn observe(&mut self, snapshot: &Snapshot, plan: &mut Plan, now: Timestamp) {
        let refused = self.compare(snapshot, &plan.provisioning, now);
        let is_wanted = |launch: &Launch| {
            !launch.pods.iter().flat_map(|set| &set.pods).any(|pod| refused.contains(&*pod.uid))
        };
        let mut wanted = plan.provisioning.launches.iter().map(is_wanted);
        plan.claims.retain(|_| wanted.next().unwrap_or(true));
        plan.provisioning.launches.retain(is_wanted);
    }

    /// Returns the uids of the pods that have just lost their room.
    fn compare<'a>(
        &mut self,
        snapshot: &'a Snapshot,
        plan: &Provisioning,
        now: Timestamp,
    ) -> HashSet<&'a str> {
        let closed = snapshot.cluster.nodes.iter().filter(|it| it.has_taint(labels::LEAVING_TAINT));
        let closed: HashSet<_> = closed.map(|it| it.name.as_str()).collect();
        let is_waiting = |pod: &&Pod| {
            let has_to_move = |node| closed.contains(node) && pod.is_workload();
            pod.deleting.is_none() && pod.node.as_deref().map_or(pod.unschedulable, has_to_move)
        };
        let waiting: HashMap<&str, &Pod> = (snapshot.cluster.pods.iter().map(AsRef::as_ref))
            .filter(is_waiting)
            .map(|pod| (pod.uid.as_str(), pod))
            .collect();
        self.refusals.retain(|uid, _| waiting.contains_key(uid.as_str()));
        self.reset_after_edits(snapshot, now);
        let before = std::mem::take(&mut self.expected);
        let mut refused = HashSet::new();
        if waiting.is_empty() {
            return refused;
        }
        let comparison = Comparison::new(snapshot, plan, waiting.len(), now);
        for (uid, pod) in waiting {
            // A daemon can run nowhere else, so once is enough to say.
            if pod.is_daemon() && self.refusals.contains_key(uid) {
                continue;
            }
            match comparison.compare(pod, before.get(uid)) {
                Ok(expected) => {
                    self.expected.extend(expected.map(|expected| (uid.to_owned(), expected)))
                }
                Err(node) => {
                    self.refuse(pod, node, why_refused(pod, node, snapshot), now);
                    refused.insert(uid);
                }
            }
        }
        refused
    }

    fn refuse(&mut self, pod: &Pod, node: &str, message: String, now: Timestamp) {
        let earlier = self.refusals.get(&pod.uid).map_or(0, |it| it.times);
        let refusal = Refusal {
            node: node.to_owned(),
            at: now,
            retry_at: WAITS[earlier.min(WAITS.len() - 1)].after(now),
            times: earlier.saturating_add(1),
            message,
        };
        self.refusals.insert(pod.uid.clone(), refusal);
    }

    fn reset_after_edits(&mut self, snapshot: &Snapshot, now: Timestamp) {
        let pools = snapshot.pools.iter().map(|it| it.metadata.generation);
        let classes = snapshot.classes.iter().map(|it| it.generation);
        let generations = pools.chain(classes).collect();
        if std::mem::replace(&mut self.generations, generations) != self.generations {
            self.refusals.values_mut().for_each(|it| it.retry_at = it.retry_at.min(now));
        }
    }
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
    snapshot: &'a Snapshot,
    cluster: ClusterState<'a>,
    /// By pod uid.
    placements: HashMap<&'a str, &'a Placement>,
    /// The claims that pods have room on.
    awaited: HashSet<&'a str>,
    /// The namespaces with pods whose nodes are still to come.
    growing: HashSet<&'a str>,
    /// The names of drover's nodes that are in service.
    running: HashSet<&'a str>,
    time_to_bind: Duration,
    now: Timestamp,
}

impl<'a> Comparison<'a> {
    fn new(snapshot: &'a Snapshot, plan: &'a Provisioning, waiting: usize, now: Timestamp) -> Self {
        let placed = plan.placements.iter().flat_map(|placement| {
            let pods = placement.pods.iter().flat_map(|set| &set.pods);
            pods.map(move |pod| (pod.uid.as_str(), placement))
        });
        let starting = plan.placements.iter().filter(|it| !it.open).flat_map(|it| &it.pods);
        let to_come = starting.chain(plan.launches.iter().flat_map(|it| &it.pods));
        let running = snapshot.claims.iter().filter(|it| it.state().phase == Phase::Running);
        Self {
            snapshot,
            cluster: ClusterState::new(snapshot),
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
        let claims = &self.snapshot.claims;
        let claim = claims.iter().find(|it| it.name() == claim).filter(|it| !it.is_leaving())?;
        let node = self.cluster.node_of(claim.state().instance_id.as_deref()?)?;
        let is_taken = self.awaited.contains(claim.name())
            || self.cluster.pods_on(Some(node)).iter().any(|it| it.is_workload());
        let is_barred =
            claim.is_initialized() && pod.needs.barred_by(&node.taints_of_others()).is_some();
        (is_barred || (!is_taken && pod.node.is_none())).then_some(&node.name)
    }
}
