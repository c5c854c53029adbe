//! The state of the fleet at one moment: `drover status -o json`, and most of the web page.
//!
//! It follows from Kubernetes objects alone, so it can be had while the coordinator is down.

pub(crate) mod attention;
mod health;
mod node;
mod pending;
mod rollout;
mod targets;
mod totals;

use std::collections::{BTreeMap, BTreeSet};

use drover_api::condition::READY;
use drover_api::nodeclaim::{Explanation, NoticeKind};
use drover_api::nodepool::{OUTDATED, ROLLING};
use drover_api::{ConditionStatus, NodeClaim, ResourceList};
use drover_planner::Snapshot;
use drover_planner::output::WaitReason;
use jiff::Timestamp;
use serde::Serialize;

pub use attention::{Attention, Subject};
pub use health::{Health, Problem};
pub use node::{NodeStatus, Use};
pub use pending::Pending;
pub use rollout::Rollout;
pub use totals::{HealthCounts, Totals};

use crate::Decision;
use drover_planner::state::ClusterState;

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    pub at: Timestamp,
    /// What needs a look.
    pub attention: Vec<Attention>,
    /// Of the nodes that drover runs.
    pub total: Totals,
    /// How many Nodes are not drover's.
    pub other_nodes: usize,
    /// How many pods the scheduler has found no node for.
    pub pending_pods: usize,
    /// Those pods and the DaemonSets' that wait likewise, by workload, with the scheduler's reason.
    pub pending: Vec<Pending>,
    /// The pauses that are in force.
    pub pauses: Vec<Pause>,
    /// A sentence on each of drover's objects that cannot be read.
    pub unreadable: Vec<String>,
    /// By name.
    pub pools: Vec<PoolStatus>,
    /// By claim.
    pub nodes: Vec<NodeStatus>,
    /// What AWS has announced for nodes that are still there, soonest first.
    pub interruptions: Vec<Interruption>,
    /// The notices that are still remembered, whether or not their nodes are gone. Latest first.
    pub recent_interruptions: Vec<Decision>,
    /// Those under way, then the last that have ended within a day.
    pub rollouts: Vec<Rollout>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PoolStatus {
    pub name: String,
    pub ready: bool,
    /// What keeps it from launching or repairing.
    pub problems: Vec<Explanation>,
    pub limits: ResourceList,
    /// What its spec holds it to at this moment, each as a phrase.
    pub targets: Vec<String>,
    #[serde(flatten)]
    pub totals: Totals,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Interruption {
    pub node: String,
    pub pool: String,
    pub kind: NoticeKind,
    pub deadline: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Pause {
    /// `None` for every pool.
    pub pool: Option<String>,
    pub since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub reason: String,
}

impl Status {
    pub fn of<'a>(
        snapshot: &Snapshot,
        decisions: impl IntoIterator<Item = &'a Decision>,
        now: Timestamp,
    ) -> Self {
        let cluster_state = ClusterState::new(snapshot);
        let claims = || snapshot.claims.iter();
        let nodes: Vec<_> =
            claims().map(|it| NodeStatus::of(it, &cluster_state, snapshot)).collect();
        let mut interruptions: Vec<_> = claims().flat_map(|it| interruptions(it)).collect();
        interruptions.sort_by_key(|it| it.deadline.unwrap_or(Timestamp::MAX));
        let recent = decisions.into_iter().filter(|it| it.is_interruption());
        let mut recent_interruptions: Vec<_> = recent.cloned().collect();
        recent_interruptions.sort_by_key(|it| std::cmp::Reverse(it.at));
        let mut told = BTreeSet::new();
        recent_interruptions.retain(|it| told.insert((it.name.clone(), it.message.clone())));
        let own: BTreeSet<_> =
            claims().filter_map(|it| Some(&cluster_state.node_of_claim(it).node?.name)).collect();
        let cluster = &snapshot.cluster;
        let waiting = cluster.pods.iter().filter(|it| it.node.is_none() && it.unschedulable);
        let (pools, pending) = (pools(snapshot, &nodes, now), pending::by_workload(snapshot));
        Self {
            at: now,
            attention: attention::all(snapshot, &pools, &nodes, &pending, now),
            total: Totals::of(&nodes),
            other_nodes: cluster.nodes.iter().filter(|it| !own.contains(&it.name)).count(),
            pending_pods: waiting.filter(|it| it.is_workload() && it.deleting.is_none()).count(),
            pending,
            pauses: pauses(snapshot, now),
            unreadable: snapshot.unreadable.iter().map(ToString::to_string).collect(),
            pools,
            nodes,
            interruptions,
            recent_interruptions,
            rollouts: rollout::rollouts(snapshot, now),
        }
    }
}

fn pauses(snapshot: &Snapshot, now: Timestamp) -> Vec<Pause> {
    let in_force = snapshot.pauses.iter().filter(|it| it.spec.is_in_force(now));
    let pauses = in_force.map(|it| Pause {
        pool: it.spec.node_pool.clone(),
        since: it.metadata.creation_timestamp.as_ref().map(|it| it.0),
        until: it.spec.until.as_ref().map(|it| it.0),
        reason: it.spec.reason.clone(),
    });
    pauses.collect()
}

/// A pool that was deleted is listed for as long as it has nodes, because they still cost money.
fn pools(snapshot: &Snapshot, nodes: &[NodeStatus], now: Timestamp) -> Vec<PoolStatus> {
    let names = snapshot.pools.iter().filter_map(|it| it.metadata.name.as_deref());
    let mut members: BTreeMap<&str, Vec<&NodeStatus>> = names.map(|it| (it, Vec::new())).collect();
    for node in nodes {
        members.entry(&node.pool).or_default().push(node);
    }
    let status = |(name, nodes): (&str, Vec<&NodeStatus>)| {
        let pool = snapshot.pool(name);
        let state = pool.and_then(|it| it.status.as_ref());
        PoolStatus {
            name: name.to_owned(),
            ready: state.is_some_and(|it| it.conditions.is_true(READY)),
            problems: pool_problems(name, snapshot),
            limits: pool.map(|it| it.spec.limits.clone()).unwrap_or_default(),
            targets: pool.map(|it| targets::of(&it.spec, nodes.len(), now)).unwrap_or_default(),
            totals: Totals::of(nodes),
        }
    };
    members.into_iter().map(status).collect()
}

fn pool_problems(name: &str, snapshot: &Snapshot) -> Vec<Explanation> {
    let problem = |reason: &str, message: &str| Explanation {
        reason: reason.to_owned(),
        message: message.to_owned(),
    };
    if snapshot.unreadable("NodePool", name).is_some() {
        return vec![problem("Unreadable", "it cannot be read, so its nodes are left as they are")];
    }
    let Some(pool) = snapshot.pool(name) else {
        let claims = snapshot.claims.iter().filter(|it| it.spec.node_pool == name);
        let mut held = claims.filter_map(|it| Some((it, it.state().waiting_on.as_ref()?)));
        let held = held.find(|(it, _)| WaitReason::of(it) == Some(WaitReason::PoolDeleted));
        let held = held.map(|(it, why)| {
            problem("NodesStay", &format!("{}: {}", node::name_of(it), why.message))
        });
        return [problem("Deleted", "the NodePool has been deleted")]
            .into_iter()
            .chain(held)
            .collect();
    };
    let Some(status) = pool.status.as_ref().filter(|it| !it.conditions.is_empty()) else {
        let message = "no coordinator has looked at it yet; if this lasts, check that one runs";
        return vec![problem("Unseen", message)];
    };
    let unmet = status.conditions.iter().filter(|it| it.status != ConditionStatus::True);
    // What the pool's author switched off is no problem, and nor is a roll that has not failed.
    let unmet = unmet.filter(|it| !["Disabled", ROLLING, OUTDATED].contains(&it.reason.as_str()));
    // Ready repeats one of the others.
    let mut told = BTreeSet::new();
    let unmet = unmet.filter(|it| told.insert(&it.message));
    unmet.map(|it| problem(&it.reason, &it.message)).collect()
}

fn interruptions(claim: &NodeClaim) -> impl Iterator<Item = Interruption> {
    // The queue and the metadata service give one event different ids.
    let mut notices: Vec<_> = claim.state().notices.iter().collect();
    notices.sort_by_key(|it| it.deadline.as_ref().map_or(Timestamp::MAX, |it| it.0));
    let mut kinds = Vec::new();
    notices.retain(|it| {
        let is_new = !kinds.contains(&it.kind);
        kinds.push(it.kind);
        is_new
    });
    notices.into_iter().map(|notice| Interruption {
        node: node::name_of(claim).to_owned(),
        pool: claim.spec.node_pool.clone(),
        kind: notice.kind,
        deadline: notice.deadline.as_ref().map(|it| it.0),
    })
}
