//! How far the fleet is from the cheapest that would run its pods, and what holds each part of that.
//!
//! The pods are planned afresh with nothing in the way, and then again as each hold is added.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use drover_planner::Snapshot;
use drover_planner::forecast::forecast;
use drover_planner::output::Blocker;
use drover_planner::state::ClusterState;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::comparison::Comparison;
use crate::dollars;

/// US dollars an hour. The other fields add up to `per_hour`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Distance {
    pub per_hour: f64,
    /// Topology spread and anti-affinity.
    pub spread: f64,
    /// With `minNodes`, `replicas` and CapacityBuffers.
    pub headroom: f64,
    /// Nodes with a pod that may not be evicted.
    pub protected_pods: f64,
    /// Nodes that a budget, a window, a pause or their pool's policy keeps.
    pub budgets: f64,
    /// What consolidation has yet to reach, or finds too small to evict pods for.
    pub unconsolidated: f64,
}

impl Distance {
    pub fn of(snapshot: &Snapshot, now: Timestamp) -> Self {
        if snapshot.pools.is_empty() {
            return Self::default();
        }
        let saving = |it: &Snapshot, kept: &Kept| {
            Comparison::keeping(it, kept.clone(), now).saving_per_hour.max(0.0)
        };
        let (protected, held) = held_nodes(snapshot, now);
        let (none, lean) = (Kept::new(), without_headroom(snapshot));
        let mut savings = [
            saving(&without_spread(&lean), &none),
            saving(&lean, &none),
            saving(snapshot, &none),
            saving(snapshot, &protected),
            saving(snapshot, &held),
        ];
        // A plan that honours a hold is also one without it, and the planner may find the better.
        for at in (1..savings.len()).rev() {
            savings[at - 1] = savings[at - 1].max(savings[at]);
        }
        let [spread, headroom, protected_pods, budgets] =
            [0, 1, 2, 3].map(|at| dollars(savings[at] - savings[at + 1]));
        Self {
            per_hour: savings[0],
            spread,
            headroom,
            protected_pods,
            budgets,
            unconsolidated: savings[4],
        }
    }
}

/// By node: why it stays.
type Kept = BTreeMap<String, String>;

/// The nodes that their pods keep, and all that anything keeps.
fn held_nodes(snapshot: &Snapshot, now: Timestamp) -> (Kept, Kept) {
    let cluster = ClusterState::new(snapshot);
    let claims: HashMap<_, _> = snapshot.claims.iter().map(|it| (it.name(), it)).collect();
    let (mut protected, mut held) = (Kept::new(), Kept::new());
    for it in forecast(snapshot, now) {
        let state_node = claims.get(it.claim.as_str()).map(|claim| cluster.node_of_claim(claim));
        let Some((node, pods)) = state_node.and_then(|it| Some((it.node?, it.pods))) else {
            continue;
        };
        let is_protected = pods.iter().any(|it| it.is_protected(now) || cluster.is_in_gang(it))
            || matches!(
                it.consolidation_blocker,
                Some(
                    Blocker::DoNotDisrupt(_)
                        | Blocker::PodBudget { .. }
                        | Blocker::SeveralPodBudgets(_)
                        | Blocker::Unowned(_)
                        | Blocker::WouldReturn(_)
                )
            );
        let why = it.consolidation_obstacle.or(it.consolidation_blocker.map(|it| it.to_string()));
        if is_protected {
            protected.insert(node.name.clone(), why.clone().unwrap_or_default());
        }
        if is_protected || why.is_some() {
            held.insert(node.name.clone(), why.unwrap_or_default());
        }
    }
    (protected, held)
}

fn without_headroom(snapshot: &Snapshot) -> Snapshot {
    let mut lean = snapshot.clone();
    lean.cluster.capacity_buffers.clear();
    for spec in lean.pools.iter_mut().map(|it| &mut Arc::make_mut(it).spec) {
        (spec.headroom, spec.scheduled_min_nodes) = Default::default();
        (spec.min_nodes, spec.replicas) = (None, None);
    }
    lean
}

fn without_spread(snapshot: &Snapshot) -> Snapshot {
    let (mut free, mut shared) = (snapshot.clone(), HashMap::new());
    for pod in free.cluster.pods.iter_mut() {
        let needs = shared
            .entry(Arc::as_ptr(&pod.needs))
            .or_insert_with(|| pod.needs.without_spread().map(Arc::new));
        if let Some(needs) = needs {
            Arc::make_mut(pod).needs = Arc::clone(needs);
        }
    }
    free
}
