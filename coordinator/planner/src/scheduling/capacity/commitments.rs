//! Fills the commitments that a plan leaves idle.
//!
//! The plan is first made as if there were none, so pods that can only run on demand use them
//! first. Then, in AWS's order, each that has room takes pods off the nodes that it does not cover.
//! A change is kept if it lowers the bill.

use std::collections::BTreeMap;

use drover_api::CapacityType;

use super::{CapacityPlanner, DemandCounts, LaunchPlan, NewNode, NodeSelection, ProposedNode};
use crate::binpack::merge_counts;
use crate::bitset::BitSet;
use crate::pricing::Bill;

/// Whole nodes do not fill an amount exactly, and one that is partly covered can still pay. Each
/// pair is a try: how far the nodes may pass what is left, and the most of it that one may use.
const TRIES: [(f64, f64); 10] = [
    (1.0, 1.0),
    (1.02, 0.3),
    (1.0, 0.3),
    (1.05, 1.0),
    (1.1, 1.0),
    (1.2, 1.0),
    (1.5, 1.0),
    (1.0, 0.6),
    (1.05, 0.15),
    (1.1, 0.5),
];
/// With more pods than this, nodes are small beside the amount, and the first two tries will do.
const FEW_PODS: u32 = 1000;
/// Each round fills what the last one left with smaller nodes.
const ROUNDS: usize = 5;

impl CapacityPlanner<'_> {
    pub fn may_be_committed(&self, offer: usize) -> bool {
        let node = self.offerings.priced(offer);
        self.commitments
            .amounts()
            .enumerate()
            .any(|(index, _)| self.commitments.rate(index, &node).is_some())
    }

    /// The new nodes come after those that run.
    fn bill(&self, nodes: &[NewNode]) -> Bill {
        let new = nodes.iter().map(|it| self.offerings.priced(it.offer));
        self.commitments.bill(&self.running.iter().copied().chain(new).collect::<Vec<_>>())
    }
}

impl NodeSelection<'_, '_> {
    pub(super) fn for_least_bill(
        &self,
        pending: DemandCounts,
        launches: &mut LaunchPlan,
    ) -> DemandCounts {
        let start = (!self.capacity.commitments.is_empty()).then(|| launches.clone());
        let left = self.by_weight(pending, launches);
        if let Some(start) = start {
            for (index, amount) in self.capacity.commitments.amounts().enumerate() {
                self.fill(index, amount, &start, launches);
            }
        }
        left
    }

    /// The offers among which a node's pods may move. Weights and ratios are the user's, and hold.
    fn rivals(&self, node: &NewNode) -> Option<(u32, Option<usize>)> {
        let template = self.capacity.offerings.template(node.offer);
        let pool = &self.capacity.pools[template.pool];
        let has_ratio = pool.spec.spot.as_ref().is_some_and(|it| it.percentage.is_some());
        let is_free = match template.capacity_type {
            CapacityType::Reserved => false,
            CapacityType::Spot => !has_ratio,
            CapacityType::OnDemand => true,
        };
        is_free.then(|| {
            (pool.weight(), (has_ratio || pool.spec.share.is_some()).then_some(template.pool))
        })
    }

    fn fill(&self, index: usize, amount: f64, start: &LaunchPlan, launches: &mut LaunchPlan) {
        let CapacityPlanner { offerings, pools, running, .. } = self.capacity;
        let bill = self.capacity.bill(&launches.new_nodes);
        if bill.commitments[index].used > 0.999 {
            return;
        }
        let (mut kept, mut moving) = (start.clone(), BTreeMap::<_, DemandCounts>::new());
        for (at, node) in launches.new_nodes.iter().enumerate().skip(start.new_nodes.len()) {
            let at = running.len() + at;
            let is_covered = bill.covered_by[at].is_some_and(|it| it <= index);
            match self.rivals(node).filter(|_| !is_covered) {
                Some(rivals) => moving.entry(rivals).or_default().extend(&node.contents),
                None => {
                    kept.remaining.record(node.offer, &node.usage, offerings);
                    kept.new_nodes.push(node.clone());
                }
            }
        }
        let pods: u32 = moving.values().flatten().map(|it| it.1).sum();
        let (room, mut least) = (amount * (1.0 - bill.commitments[index].used), bill.total);
        for (beyond, largest) in
            TRIES.into_iter().take(if pods > FEW_PODS { 2 } else { TRIES.len() })
        {
            let (mut trial, mut left, mut rest) =
                (kept.clone(), room * beyond, DemandCounts::new());
            for (&(weight, own), pending) in &moving {
                let among = match own {
                    Some(pool) => offerings.of_pool[pool].clone(),
                    None => offerings.of_pools(pools, |it| {
                        it.weight() == weight
                            && it.spec.share.is_none()
                            && it.spec.spot.as_ref().is_none_or(|it| it.percentage.is_none())
                    }),
                };
                let pending = merge_counts(pending.clone());
                rest.extend(self.plan_covered(
                    index,
                    pending,
                    &among,
                    (&mut left, room * beyond * largest),
                    &mut trial,
                ));
            }
            if trial.new_nodes.len() > kept.new_nodes.len()
                && self.by_weight(merge_counts(rest), &mut trial).is_empty()
            {
                let total = self.capacity.bill(&trial.new_nodes).total;
                if total < least - 1e-9 {
                    (*launches, least) = (trial, total);
                }
            }
        }
    }

    /// Plans nodes within what is `left` of a commitment, for the pods that would cost most
    /// elsewhere. Returns the other pods.
    fn plan_covered(
        &self,
        index: usize,
        mut pending: DemandCounts,
        among: &BitSet,
        (left, largest): (&mut f64, f64),
        launches: &mut LaunchPlan,
    ) -> DemandCounts {
        let CapacityPlanner { offerings, commitments, .. } = self.capacity;
        let rates: BTreeMap<_, _> = among
            .iter()
            .filter_map(|it| Some((it, commitments.rate(index, &offerings.priced(it))?)))
            .collect();
        let estimates =
            pending.iter().zip(self.estimates(&pending, &among.and(&offerings.available)));
        let elsewhere: BTreeMap<_, _> =
            estimates.filter_map(|(line, it)| Some((line.0, it?.cost))).collect();
        let worth = |node: &ProposedNode| {
            let each = node
                .contents
                .iter()
                .filter_map(|(demand, count)| Some(elsewhere.get(demand)? * f64::from(*count)));
            (each.sum::<f64>() - offerings.offers[node.offer].extras) / rates[&node.offer]
        };
        let surcharge = |offer: usize| {
            (rates[&offer] + offerings.offers[offer].extras) / offerings.offers[offer].cost
        };
        for _ in 0..ROUNDS {
            let offers = among
                .filter(|it| rates.get(&it).is_some_and(|rate| *rate <= left.min(largest) + 1e-9));
            let (mut proposals, mut rest) =
                self.propose(pending, &offers, &launches.remaining, &surcharge);
            proposals.sort_by(|a, b| worth(b).total_cmp(&worth(a)));
            let before = launches.new_nodes.len();
            for proposed in proposals {
                if rates[&proposed.offer] <= *left + 1e-9 {
                    *left -= rates[&proposed.offer];
                    self.commit_among(proposed, &offers, launches);
                } else {
                    rest.extend(proposed.contents);
                }
            }
            pending = merge_counts(rest);
            if launches.new_nodes.len() == before {
                break;
            }
        }
        pending
    }
}
