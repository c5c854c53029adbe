//! Orders a pool's nodes by how well it could do without them, so that pods that come and go
//! anyway empty those first. New pods pass by the nodes that are marked, and ReplicaSets delete in
//! the order of the nodes.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap, HashMap};
use std::sync::Arc;

use drover_api::disruption::Reason;
use drover_api::{Duration, NodeClaim};

use super::candidates::{fullness, is_in_service};
use super::deletion_costs;
use crate::cluster::{Node, Pod, Resources};
use crate::disruption::{Context, Decisions};
use crate::revisions::RevisionHistory;
use crate::snapshot::{Savings, consolidate_after};
use crate::state::{StateNode, mark_of};

/// A node that is fuller than this is not marked.
const FULL: f64 = 0.85;
/// A node keeps its mark against one that is emptier by up to this much.
const STICKINESS: f64 = 0.1;
/// A soft taint outweighs a pod's wish to be spread, so this many nodes, and one in each zone, have
/// none.
const LEAST_UNMARKED: usize = 3;
/// What the eviction of a pod weighs whatever its size, in vCPUs.
const POD_WEIGHT: f64 = 0.3;
const BETWEEN_WRITES: Duration = Duration::from_secs(30);

struct Ranked<'a> {
    state_node: StateNode<'a>,
    node: &'a Node,
}

impl Ranked<'_> {
    fn pods(&self) -> impl Iterator<Item = &Pod> {
        self.state_node.pods.iter().map(Arc::as_ref).filter(|pod| pod.is_live_workload())
    }
}

/// A rollout has marks of its own, and its new nodes must get the pods that they are judged by.
pub(super) fn is_rolling(history: &RevisionHistory, decisions: &Decisions) -> bool {
    let is_queued =
        |claim: &&NodeClaim| decisions.queued.get(claim.name()) == Some(&Reason::Drifted);
    decisions.batching.contains(history.name) || history.claims.iter().any(is_queued)
}

pub(super) fn rank(
    histories: &[RevisionHistory],
    context: &Context,
    decisions: &Decisions,
) -> Savings {
    let Context { snapshot, now, .. } = *context;
    let mut savings = Savings::default();
    let are_costs_due = snapshot.trends.ranked_at.is_none_or(|at| now >= BETWEEN_WRITES.after(at));
    // Emptying one of these would save nothing.
    let covered = context.covered_claims();
    let mut order = Vec::new();
    for history in histories.iter().filter(|it| consolidate_after(it.pool).is_some()) {
        let nodes =
            history.claims.iter().map(|it| context.cluster.node_of_claim(it)).filter(is_in_service);
        let nodes =
            nodes.filter_map(|state_node| Some(Ranked { node: state_node.node?, state_node }));
        let nodes: Vec<_> = nodes
            .filter(|it| !it.node.do_not_disrupt && !covered.contains(it.state_node.claim.name()))
            .collect();
        let spare = if is_rolling(history, decisions) {
            BTreeSet::new()
        } else {
            spare(&nodes, history.pool.spec.min_nodes_at(now))
        };
        savings.spare.extend(spare.iter().map(|it| nodes[*it].state_node.name()));
        if are_costs_due {
            let mut own = in_order_of_emptying(&nodes);
            own.sort_by_key(|it| !spare.contains(it));
            order.extend(own.into_iter().map(|it| nodes[it].node.name.as_str()));
        }
    }
    if are_costs_due {
        savings.deletion_costs = deletion_costs::plan(snapshot, &order, now);
    }
    savings
}

/// The emptiest nodes, as many as the others have room for the pods of.
fn spare(nodes: &[Ranked], min_nodes: Option<u32>) -> BTreeSet<usize> {
    let packed = [Resources::CPU, Resources::MEMORY];
    let room_on = |it: &Ranked| {
        let pods = it.state_node.pods.iter().filter(|pod| pod.deleting.is_none());
        packed.map(|name| {
            pods.clone().fold(it.node.allocatable.get(name), |room, pod| {
                room.saturating_sub(pod.needs.requests.get(name))
            })
        })
    };
    let rooms: Vec<_> = nodes.iter().map(room_on).collect();
    let mut free = [0, 1].map(|dim| rooms.iter().map(|it| it[dim] as f64).sum::<f64>());
    let mut in_zone: HashMap<_, usize> = HashMap::new();
    nodes.iter().for_each(|it| *in_zone.entry(&it.state_node.claim.state().zone).or_default() += 1);
    let by_fullness = nodes.iter().enumerate().map(|(index, it)| {
        let is_marked = mark_of(&it.state_node) == Some(Reason::Underutilized);
        (fullness(&it.state_node), if is_marked { STICKINESS } else { 0.0 }, index)
    });
    let mut by_fullness: Vec<_> = by_fullness.filter(|it| it.0 <= FULL).collect();
    by_fullness.sort_by(|a, b| (a.0 - a.1).total_cmp(&(b.0 - b.1)));
    let least = LEAST_UNMARKED.max(min_nodes.unwrap_or(0) as usize);
    let mut spare = BTreeSet::new();
    for (_, _, index) in by_fullness {
        let Ranked { state_node, node } = &nodes[index];
        let others = in_zone.entry(&state_node.claim.state().zone).or_default();
        // Room in pieces that are too small for its pods would never empty it.
        let sizes = nodes[index].pods().map(|pod| packed.map(|it| pod.needs.requests.get(it)));
        let smallest = sizes.min().unwrap_or_default();
        let fits = |(other, room): (usize, &[i64; 2])| {
            other != index && smallest[0] <= room[0] && smallest[1] <= room[1]
        };
        if *others <= 1 || !rooms.iter().enumerate().any(fits) {
            continue;
        }
        free = std::array::from_fn(|dim| free[dim] - node.allocatable.get(packed[dim]) as f64);
        if free.iter().any(|it| *it < 0.0) || nodes.len() - spare.len() <= least {
            break;
        }
        *others -= 1;
        spare.insert(index);
    }
    spare
}

/// Were all workloads to shrink alike, each node is the one that would be empty soonest after
/// those before it, and of those the least used.
fn in_order_of_emptying(nodes: &[Ranked]) -> Vec<usize> {
    let mut workloads = HashMap::new();
    // By node and workload: the pods, and their weight.
    let mut contents = vec![BTreeMap::<usize, (f64, f64)>::new(); nodes.len()];
    let (mut totals, mut utilization) = (Vec::new(), Vec::new());
    for (it, contents) in nodes.iter().zip(&mut contents) {
        let mut requested = 0.0;
        for pod in it.pods() {
            let workload =
                *workloads.entry((&pod.namespace, &pod.workload)).or_insert(totals.len());
            totals.resize(workloads.len(), 0.0);
            let (size, (pods, weight)) =
                (pod.needs.requests.in_cpus(), contents.entry(workload).or_default());
            (totals[workload], requested) = (totals[workload] + 1.0, requested + size);
            (*pods, *weight) = (*pods + 1.0, *weight + size + POD_WEIGHT);
        }
        utilization.push(requested / it.node.allocatable.in_cpus().max(f64::MIN_POSITIVE));
    }
    let mut gone = vec![0.0; totals.len()];
    // How far its workloads have to shrink: a cubic mean, since the last pods hold the node.
    let depth = |node: usize, gone: &[f64]| {
        let parts = contents[node].iter().map(|(workload, (pods, weight))| {
            (weight * ((gone[*workload] + pods) / totals[*workload]).powi(3), weight)
        });
        let (sum, weight) =
            parts.fold((0.0, f64::MIN_POSITIVE), |all, it| (all.0 + it.0, all.1 + it.1));
        ((sum / weight).cbrt() * utilization[node] * 1e6) as u64
    };
    let mut queue: BinaryHeap<_> =
        (0..nodes.len()).map(|it| Reverse((depth(it, &gone), it))).collect();
    let mut order = Vec::new();
    // A depth only grows, so it is brought up to date when its turn comes. Within a hundredth is
    // near enough, and bounds how often that happens.
    while let Some(Reverse((was, node))) = queue.pop() {
        let now = depth(node, &gone);
        if now > was + was / 100 {
            queue.push(Reverse((now, node)));
        } else {
            contents[node].iter().for_each(|(workload, (pods, _))| gone[*workload] += pods);
            order.push(node);
        }
    }
    order
}
