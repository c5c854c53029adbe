//! Tells each ReplicaSet, through `pod-deletion-cost`, to delete its pods in the order of their
//! nodes.
//!
//! Costs are above 0, so a pod that has none yet goes first, as the youngest does by default. Only
//! their order within a ReplicaSet matters, so those that are in order are not written again.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use drover_api::labels;
use jiff::Timestamp;

use crate::cluster::{DeletionCost, Labels, Pod};
use crate::snapshot::{Snapshot, Trends};

/// In one ranking. The rest are written by the next.
const MOST_WRITES: usize = 500;
/// Between neighbours, which leaves room for many more.
const GAP: i64 = 1 << 12;
const MIDDLE: i64 = 1 << 30;

/// By node: its labels, and its place from the first to go, unless it stays in any case.
type Nodes<'a> = HashMap<&'a str, (&'a Labels, Option<usize>)>;

/// `order` has the nodes that can be spared, from the first to go.
pub(super) fn plan(
    snapshot: &Snapshot,
    order: &[&str],
    now: Timestamp,
) -> Vec<(Arc<Pod>, Option<i32>)> {
    let places: HashMap<_, _> = order.iter().zip(0..).collect();
    let nodes = snapshot.cluster.nodes.iter();
    let nodes: Nodes = nodes
        .map(|it| (it.name.as_str(), (&it.labels, places.get(&it.name.as_str()).copied())))
        .collect();
    let mut sets: BTreeMap<_, Vec<_>> = BTreeMap::new();
    for pod in
        snapshot.cluster.pods.unfinished().filter(|it| it.node.is_some() && it.deleting.is_none())
    {
        if let Some(owner) = pod.owner.as_ref().filter(|it| it.kind == "ReplicaSet") {
            sets.entry((&pod.namespace, &owner.name)).or_default().push(pod);
        }
    }
    // While a load climbs, nothing is deleted, and each new node changes the order.
    let is_climbing = |pod: &&Arc<Pod>| {
        let pool = node_of(pod, &nodes).and_then(|it| it.0.get(labels::NODE_POOL));
        pool.is_some_and(|pool| snapshot.trends.imminent.contains_key(pool))
    };
    let mut sets: Vec<_> =
        sets.into_values().filter(|it| !it.first().is_some_and(is_climbing)).collect();
    // Writes that a policy refuses must not always come first.
    fastrand::Rng::with_seed(now.as_second().unsigned_abs()).shuffle(&mut sets);
    let writes = sets.into_iter().flat_map(|pods| of_replica_set(pods, &nodes, &snapshot.trends));
    writes.take(MOST_WRITES).collect()
}

fn node_of<'a>(pod: &Pod, nodes: &Nodes<'a>) -> Option<(&'a Labels, Option<usize>)> {
    nodes.get(pod.node.as_deref()?).copied()
}

fn own_cost(pod: &Pod) -> Option<i64> {
    match pod.deletion_cost {
        DeletionCost::Drover(cost) => Some(cost.into()),
        DeletionCost::Unset | DeletionCost::User => None,
    }
}

fn of_replica_set(
    pods: Vec<&Arc<Pod>>,
    nodes: &Nodes,
    trends: &Trends,
) -> Vec<(Arc<Pod>, Option<i32>)> {
    // A user's cost is meant against the 0 of its siblings.
    if pods.iter().any(|it| trends.is_ranked_by_user(it))
        || pods.iter().all(|it| node_of(it, nodes).is_none_or(|node| node.1.is_none()))
    {
        let ranked = pods.into_iter().filter(|it| own_cost(it).is_some());
        return ranked.map(|it| (Arc::clone(it), None)).collect();
    }
    if pods.windows(2).all(|pair| pair[0].node == pair[1].node) {
        return Vec::new();
    }
    let pods = in_order_of_deletion(pods, nodes);
    let present: Vec<_> = pods.iter().map(|it| own_cost(it)).collect();
    let changed =
        pods.into_iter().zip(ascending(&present)).filter(|it| own_cost(it.0) != Some(it.1));
    changed.map(|(pod, cost)| (Arc::clone(pod), i32::try_from(cost).ok())).collect()
}

fn in_order_of_deletion<'p>(mut pods: Vec<&'p Arc<Pod>>, nodes: &Nodes) -> Vec<&'p Arc<Pod>> {
    // Until the end, from the last to go.
    let place = |pod: &Pod| node_of(pod, nodes).and_then(|it| it.1).unwrap_or(usize::MAX);
    pods.sort_by_cached_key(|it| Reverse((place(it), own_cost(it))));
    let key = pods.first().and_then(|it| it.needs.spread_key());
    if let Some(key) = key {
        // The domains take turns, so that whatever is left is spread.
        let mut in_domain: HashMap<_, usize> = HashMap::new();
        let mut turns: Vec<_> = (pods.iter().copied())
            .map(|pod| {
                let turn =
                    in_domain.entry(node_of(pod, nodes).and_then(|it| it.0.get(key))).or_default();
                *turn += 1;
                (*turn, pod)
            })
            .collect();
        turns.sort_by_key(|it| it.0);
        pods = turns.into_iter().map(|it| it.1).collect();
    }
    // The last two replicas do not share a node.
    if let Some(other) = pods.iter().position(|it| it.node != pods[0].node) {
        pods[1..=other].rotate_right(1);
    }
    pods.reverse();
    pods
}

/// Rising costs, as many as can be of which are the present ones.
fn ascending(present: &[Option<i64>]) -> Vec<i64> {
    let afresh = || {
        let gap = GAP.min(MIDDLE / present.len().max(1) as i64);
        (0..present.len() as i64).map(|it| MIDDLE + it * gap).collect()
    };
    let mut costs: Vec<i64> = Vec::with_capacity(present.len());
    let kept = longest_rise(present);
    let Some(&(first, lowest)) = kept.first() else { return afresh() };
    costs.extend((0..first as i64).map(|it| lowest - (first as i64 - it) * GAP));
    for (at, &(index, cost)) in kept.iter().enumerate() {
        let (end, gap) = kept.get(at + 1).map_or((present.len(), GAP), |&(next, higher)| {
            (next, (higher - cost) / (next - index) as i64)
        });
        costs.extend((0..(end - index) as i64).map(|it| cost + it * gap));
    }
    let fits = costs.is_sorted_by(|a, b| a < b)
        && costs.iter().all(|it| (1..=i32::MAX.into()).contains(it));
    if fits { costs } else { afresh() }
}

/// The longest rising subsequence, with the indices of its values.
fn longest_rise(values: &[Option<i64>]) -> Vec<(usize, i64)> {
    // For each length, the end of the rise that ends lowest.
    let mut ends: Vec<(usize, i64)> = Vec::new();
    let mut before = vec![None; values.len()];
    for (index, value) in values.iter().enumerate().filter_map(|(at, it)| Some((at, (*it)?))) {
        let length = ends.partition_point(|end| end.1 < value);
        before[index] = length.checked_sub(1).map(|it| ends[it]);
        match ends.get_mut(length) {
            Some(end) => *end = (index, value),
            None => ends.push((index, value)),
        }
    }
    let mut rise: Vec<_> = std::iter::successors(ends.last().copied(), |it| before[it.0]).collect();
    rise.reverse();
    rise
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn costs_rise_stay_in_range_and_are_then_left_alone() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let range = random.choice([1..20, 1..1 << 31, (1 << 31) - 20..1 << 31]).unwrap();
            let cost = |_| random.bool().then(|| random.i64(range.clone()));
            let present: Vec<_> = (0..12).map(cost).collect();
            let costs = ascending(&present);
            assert!(costs.len() == 12 && costs.is_sorted_by(|a, b| a < b), "{present:?}");
            assert!(costs.iter().all(|it| *it > 0 && i32::try_from(*it).is_ok()), "{present:?}");
            assert_eq!(ascending(&costs.iter().copied().map(Some).collect::<Vec<_>>()), costs);
        }
    }

    #[test]
    fn only_the_costs_that_are_out_of_order_change() {
        let present = [Some(9000), Some(5000), None, Some(6000), Some(7000), None];
        assert_eq!(ascending(&present), [904, 5000, 5500, 6000, 7000, 11096]);
    }
}
