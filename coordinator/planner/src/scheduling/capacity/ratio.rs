//! Splits pods between sides so that the sides' vCPUs come out in a ratio.
//!
//! Each workload is split, rather than whole workloads dealt out, so that losing one side costs
//! every workload a part and none its whole. What a side already has counts, so a pool that has
//! drifted from its ratio moves back with each launch.

use std::collections::HashMap;
use std::rc::Rc;

use super::{Basket, Buyer, Order};
use crate::binpack::tidied;
use crate::bitset::Bits;
use crate::scheduling::resource_vec;

/// Nodes come in few sizes, so the split is corrected by what it bought, up to this many times...
const TRIES: usize = 6;
/// ...or until no side is further than this from its part.
const TOLERANCE: f64 = 0.015;

pub(super) struct Side {
    pub offers: Bits,
    pub weight: f64,
    /// The vCPUs that it has already.
    pub has: f64,
}

/// What one thing of a lot comes to on the node that suits it best.
#[derive(Clone, Copy)]
pub(super) struct Estimate {
    pub cost: f64,
    vcpus: f64,
}

impl Buyer<'_, '_> {
    /// Divides the order, buys each part with `buy`, and returns what is left.
    pub(super) fn in_ratio(
        &self,
        order: Order,
        sides: &[Side],
        basket: &mut Basket,
        buy: impl Fn(usize, Order, &mut Basket) -> Order,
    ) -> Order {
        let estimates: Vec<_> =
            sides.iter().map(|side| self.estimates(&order, &side.offers)).collect();
        let mut scales = vec![1.0; sides.len()];
        let mut tried = Vec::new();
        let mut best: Option<((u32, f64), Basket, Order)> = None;
        for attempt in 1..=TRIES {
            let (parts, expected, mut left) = divide(&order, sides, &estimates, &scales);
            if tried.contains(&parts) {
                break;
            }
            let mut trial = Basket { ledger: basket.ledger.clone(), purchases: Vec::new() };
            let mut totals = Vec::new();
            for (side, part) in parts.iter().enumerate() {
                let before = trial.purchases.len();
                left.extend(buy(side, part.clone(), &mut trial));
                let bought: f64 =
                    trial.purchases[before..].iter().map(|it| self.vcpus(it.offer)).sum();
                if bought > 0.0 {
                    // A running mean, since taking each result whole would swing between two splits.
                    scales[side] += (bought / expected[side] - scales[side]) / attempt as f64;
                }
                totals.push(sides[side].has + bought);
            }
            tried.push(parts);
            let rank = (left.iter().map(|(_, count)| count).sum(), miss(sides, &totals));
            if best.as_ref().is_none_or(|best| rank < best.0) {
                best = Some((rank, trial, left));
            }
            // A side that cannot buy its part is short for some other cause than the split.
            if rank.0 > 0 || rank.1 <= TOLERANCE {
                break;
            }
        }
        let Some((_, trial, left)) = best else { return order };
        basket.ledger = trial.ledger;
        basket.purchases.extend(trial.purchases);
        tidied(left)
    }

    /// For each line of an order, its estimate on some offers, if any holds it.
    pub(super) fn estimates(&self, order: &Order, offers: &Bits) -> Vec<Option<Estimate>> {
        let market = &self.shop.market;
        let mut known = HashMap::new();
        let of_line = |(lot, _): &(usize, u32)| {
            let lot = &self.lots[*lot];
            let by_ties = lot.ties.iter().filter_map(|tie| tie.most.checked_div(tie.adds));
            let most = by_ties.fold(lot.per_node, u32::min);
            *known.entry((Rc::as_ptr(&lot.filter), &lot.request, most)).or_insert_with(|| {
                let on = |offer: usize| {
                    let count =
                        f64::from(resource_vec::times(&lot.request, market.room(offer)).min(most));
                    (count > 0.0).then(|| Estimate {
                        cost: market.offers[offer].cost / count,
                        vcpus: self.vcpus(offer) / count,
                    })
                };
                offers
                    .and(&lot.filter)
                    .iter()
                    .filter_map(on)
                    .min_by(|a, b| a.cost.total_cmp(&b.cost))
            })
        };
        order.iter().map(of_line).collect()
    }

    pub(super) fn estimated_vcpus(&self, order: &Order, offers: &Bits) -> f64 {
        let each = order.iter().zip(self.estimates(order, offers));
        each.filter_map(|((_, count), it)| Some(it?.vcpus * f64::from(*count))).sum()
    }
}

/// Gives each thing to the side that is furthest behind. Returns the parts, the vCPUs that each is
/// estimated at, and what no side holds.
fn divide(
    order: &Order,
    sides: &[Side],
    estimates: &[Vec<Option<Estimate>>],
    scales: &[f64],
) -> (Vec<Order>, Vec<f64>, Order) {
    let options = |line: usize| {
        (0..sides.len()).filter_map(move |side| Some((side, estimates[side][line]?.vcpus)))
    };
    let mut lines: Vec<usize> = (0..order.len()).collect();
    // Things with no choice go first, and small ones last, so that the rest can make up for them.
    let largest = |line: usize| options(line).map(|it| it.1).fold(0.0, f64::max);
    lines.sort_by(|a, b| {
        options(*a).count().cmp(&options(*b).count()).then(largest(*b).total_cmp(&largest(*a)))
    });
    let (mut parts, mut expected, mut left) =
        (vec![Order::new(); sides.len()], vec![0.0; sides.len()], Order::new());
    for line in lines {
        let (lot, count) = order[line];
        let mut counts = vec![0; sides.len()];
        for _ in 0..count {
            let standing = |(side, vcpus): &(usize, f64)| {
                (sides[*side].has + (expected[*side] + vcpus / 2.0) * scales[*side])
                    / sides[*side].weight
            };
            let Some((side, vcpus)) =
                options(line).min_by(|a, b| standing(a).total_cmp(&standing(b)))
            else {
                left.push((lot, count));
                break;
            };
            counts[side] += 1;
            expected[side] += vcpus;
        }
        parts.iter_mut().zip(counts).for_each(|(part, count)| part.push((lot, count)));
    }
    (parts.into_iter().map(tidied).collect(), expected, left)
}

/// How far the furthest side is from its part of the whole.
fn miss(sides: &[Side], totals: &[f64]) -> f64 {
    let (weight, total) =
        (sides.iter().map(|it| it.weight).sum::<f64>(), totals.iter().sum::<f64>().max(1.0));
    sides
        .iter()
        .zip(totals)
        .map(|(side, own)| (own / total - side.weight / weight).abs())
        .fold(0.0, f64::max)
}
