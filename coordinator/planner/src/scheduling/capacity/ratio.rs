//! Splits pods between targets so that the targets' vCPUs come out in a ratio.
//!
//! Each workload is split, rather than whole workloads dealt out, so that losing one target costs
//! every workload a part and none its whole. What a target already has counts, so a pool that has
//! drifted from its ratio moves back with each launch.

use std::collections::HashMap;
use std::rc::Rc;

use super::{DemandCounts, LaunchPlan, NodeSelection};
use crate::binpack::merge_counts;
use crate::bitset::BitSet;
use crate::scheduling::resource_vec;

/// Nodes come in few sizes, so the split is corrected by what it launched, up to this many times...
const TRIES: usize = 6;
/// ...or until no target is further than this from its part.
const TOLERANCE: f64 = 0.015;

pub(super) struct RatioTarget {
    pub offers: BitSet,
    pub weight: f64,
    /// The vCPUs that it has already.
    pub has: f64,
}

/// What one thing of a demand comes to on the node that suits it best.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub cost: f64,
    vcpus: f64,
}

impl NodeSelection<'_, '_> {
    /// Divides the demand, plans each part with `plan_nodes`, and returns what is left.
    pub(super) fn in_ratio(
        &self,
        pending: DemandCounts,
        targets: &[RatioTarget],
        launches: &mut LaunchPlan,
        plan_nodes: impl Fn(usize, DemandCounts, &mut LaunchPlan) -> DemandCounts,
    ) -> DemandCounts {
        let estimates: Vec<_> =
            targets.iter().map(|target| self.estimates(&pending, &target.offers)).collect();
        let mut scales = vec![1.0; targets.len()];
        let mut tried = Vec::new();
        let mut best: Option<((u32, f64), LaunchPlan, DemandCounts)> = None;
        for attempt in 1..=TRIES {
            let (parts, expected, mut left) = divide(&pending, targets, &estimates, &scales);
            if tried.contains(&parts) {
                break;
            }
            let mut trial =
                LaunchPlan { remaining: launches.remaining.clone(), new_nodes: Vec::new() };
            let mut totals = Vec::new();
            for (target, part) in parts.iter().enumerate() {
                let before = trial.new_nodes.len();
                left.extend(plan_nodes(target, part.clone(), &mut trial));
                let launched: f64 =
                    trial.new_nodes[before..].iter().map(|it| self.vcpus(it.offer)).sum();
                if launched > 0.0 {
                    // A running mean, since taking each result whole would swing between two
                    // splits.
                    scales[target] +=
                        (launched / expected[target] - scales[target]) / attempt as f64;
                }
                totals.push(targets[target].has + launched);
            }
            tried.push(parts);
            let rank = (left.iter().map(|(_, count)| count).sum(), miss(targets, &totals));
            if best.as_ref().is_none_or(|best| rank < best.0) {
                best = Some((rank, trial, left));
            }
            // A target that cannot launch its part is short for some other cause than the split.
            if rank.0 > 0 || rank.1 <= TOLERANCE {
                break;
            }
        }
        let Some((_, trial, left)) = best else { return pending };
        launches.remaining = trial.remaining;
        launches.new_nodes.extend(trial.new_nodes);
        merge_counts(left)
    }

    /// For each line of demand, its estimate on some offers, if any holds it.
    pub(super) fn estimates(
        &self,
        pending: &DemandCounts,
        offers: &BitSet,
    ) -> Vec<Option<Estimate>> {
        let offerings = &self.capacity.offerings;
        let mut known = HashMap::new();
        let of_line = |(demand, _): &(usize, u32)| {
            let demand = &self.demands[*demand];
            let by_node_limits = demand
                .node_limits
                .iter()
                .filter_map(|node_limit| node_limit.most.checked_div(node_limit.adds));
            let most = by_node_limits.fold(demand.per_node, u32::min);
            *known.entry((Rc::as_ptr(&demand.filter), &demand.request, most)).or_insert_with(|| {
                let on = |offer: usize| {
                    let count = f64::from(
                        resource_vec::times(&demand.request, offerings.room(offer)).min(most),
                    );
                    (count > 0.0).then(|| Estimate {
                        cost: offerings.offers[offer].cost / count,
                        vcpus: self.vcpus(offer) / count,
                    })
                };
                offers
                    .and(&demand.filter)
                    .iter()
                    .filter_map(on)
                    .min_by(|a, b| a.cost.total_cmp(&b.cost))
            })
        };
        pending.iter().map(of_line).collect()
    }

    pub(super) fn estimated_vcpus(&self, pending: &DemandCounts, offers: &BitSet) -> f64 {
        let each = pending.iter().zip(self.estimates(pending, offers));
        each.filter_map(|((_, count), it)| Some(it?.vcpus * f64::from(*count))).sum()
    }
}

/// Gives each thing to the target that is furthest behind. Returns the parts, the vCPUs that each
/// is estimated at, and what no target holds.
fn divide(
    pending: &DemandCounts,
    targets: &[RatioTarget],
    estimates: &[Vec<Option<Estimate>>],
    scales: &[f64],
) -> (Vec<DemandCounts>, Vec<f64>, DemandCounts) {
    let options = |line: usize| {
        (0..targets.len()).filter_map(move |target| Some((target, estimates[target][line]?.vcpus)))
    };
    let mut lines: Vec<usize> = (0..pending.len()).collect();
    // Things with no choice go first, and small ones last, so that the rest can make up for them.
    let largest = |line: usize| options(line).map(|it| it.1).fold(0.0, f64::max);
    lines.sort_by(|a, b| {
        options(*a).count().cmp(&options(*b).count()).then(largest(*b).total_cmp(&largest(*a)))
    });
    let (mut parts, mut expected, mut left) =
        (vec![DemandCounts::new(); targets.len()], vec![0.0; targets.len()], DemandCounts::new());
    for line in lines {
        let (demand, count) = pending[line];
        let mut counts = vec![0; targets.len()];
        for _ in 0..count {
            let standing = |(target, vcpus): &(usize, f64)| {
                (targets[*target].has + (expected[*target] + vcpus / 2.0) * scales[*target])
                    / targets[*target].weight
            };
            let Some((target, vcpus)) =
                options(line).min_by(|a, b| standing(a).total_cmp(&standing(b)))
            else {
                left.push((demand, count));
                break;
            };
            counts[target] += 1;
            expected[target] += vcpus;
        }
        parts.iter_mut().zip(counts).for_each(|(part, count)| part.push((demand, count)));
    }
    (parts.into_iter().map(merge_counts).collect(), expected, left)
}

/// How far the furthest target is from its part of the whole.
fn miss(targets: &[RatioTarget], totals: &[f64]) -> f64 {
    let (weight, total) =
        (targets.iter().map(|it| it.weight).sum::<f64>(), totals.iter().sum::<f64>().max(1.0));
    targets
        .iter()
        .zip(totals)
        .map(|(target, own)| (own / total - target.weight / weight).abs())
        .fold(0.0, f64::max)
}
