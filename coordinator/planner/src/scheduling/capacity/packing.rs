//! States an order as a packing problem, and reads the answer back as nodes.
//!
//! Lots that packing cannot tell apart become one item, so the problem grows with the number of
//! pod sizes rather than of workloads. An item's places are dealt back to its lots in turn, which
//! spreads each workload over the nodes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::shapes::{Candidate, Shapes};
use super::{Buyer, Draft, Order};
use crate::binpack::{Batch, Item, Problem, Shape, tidied};
use crate::bitset::Bits;
use crate::scheduling::limits::Ledger;
use crate::scheduling::offerings::Filter;
use crate::scheduling::resource_vec;

/// Most problems are bound by this few resources, and packing is compiled apart for them.
const FEW: usize = 4;
/// More than the resources that nodes have. Lots that need further ones are not bought for.
const MANY: usize = 16;
/// When limits bind, packing is tried with each of these weights on what a node uses of them.
const LIMIT_WEIGHTS: [f64; 3] = [0.0, 1.0, 30.0];

/// Lots that are packed as one item.
pub(super) struct Merged {
    /// One of them.
    pub lot: usize,
    pub class: usize,
    pub count: u32,
    per_node: u32,
    pub special: bool,
    lines: Order,
}

type Surcharge<'f> = &'f dyn Fn(usize) -> f64;

impl Buyer<'_, '_> {
    /// Proposes nodes among some offers, within the limits. Returns them and the rest of the order.
    pub(super) fn draft(
        &self,
        order: Order,
        offers: &Bits,
        ledger: &Ledger,
        surcharge: Surcharge,
    ) -> (Vec<Draft>, Order) {
        if order.is_empty() || offers.is_empty() {
            return (Vec::new(), order);
        }
        let (drafts, left) = self.draft_together(&order, offers, ledger, surcharge);
        let priority = |(lot, _): &(usize, u32)| self.lots[*lot].priority;
        let bought = drafts.iter().filter(|it| !it.draws.is_empty()).flat_map(|it| &it.contents);
        if left.iter().map(priority).max() <= bought.map(priority).min().or(Some(i32::MAX)) {
            return (drafts, left);
        }
        // A limit may have gone to pods that matter less than those left out.
        let (mut ledger, mut drafts, mut left) = (ledger.clone(), Vec::new(), Order::new());
        for level in order.iter().map(priority).collect::<BTreeSet<_>>().into_iter().rev() {
            let part = order.iter().copied().filter(|line| priority(line) == level).collect();
            let (more, rest) = self.draft_together(&part, offers, &ledger, surcharge);
            more.iter().for_each(|it| ledger.record(it.offer, &it.draws, &self.shop.market));
            drafts.extend(more);
            left.extend(rest);
        }
        (drafts, tidied(left))
    }

    fn draft_together(
        &self,
        order: &Order,
        offers: &Bits,
        ledger: &Ledger,
        surcharge: Surcharge,
    ) -> (Vec<Draft>, Order) {
        let market = &self.shop.market;
        let ordinary = offers.filter(|offer| !market.instance_type(offer).has_accelerator());
        let offers = self.shop.usable(offers, ledger);
        let (mut items, classes, mut left) = self.merge(order, &offers, &ordinary);
        let wanted = classes.iter().fold(self.shop.market.none(), |all, it| all.or(it));
        let offers = offers.and(&wanted);
        let mut binding = self.binding_dims(&items, &offers);
        for dim in binding.split_off(MANY.min(binding.len())) {
            let beyond = items.extract_if(.., |it| self.lots[it.lot].request[dim] > 0);
            left.extend(beyond.flat_map(|it| it.lines));
        }
        if items.is_empty() {
            return (Vec::new(), tidied(left));
        }
        let shapes = Shapes::new(*self, &items, &classes, &binding, &offers, surcharge);
        let (candidates, batches) = match binding.len() {
            ..=FEW => self.solve::<FEW>(&items, &shapes, &binding, ledger),
            _ => self.solve::<MANY>(&items, &shapes, &binding, ledger),
        };
        let mut queues: Vec<VecDeque<_>> = items.into_iter().map(|it| it.lines.into()).collect();
        let nodes =
            batches.iter().flat_map(|batch| std::iter::repeat_n(&batch.load, batch.nodes as usize));
        let drafts = nodes.map(|load| {
            let Candidate { offer, witnesses, draws, .. } = &candidates[load.shape];
            let contents =
                load.items.iter().flat_map(|(item, count)| deal(&mut queues[*item], *count));
            Draft {
                offer: *offer,
                witnesses: Rc::clone(witnesses),
                draws: draws.clone(),
                contents: tidied(contents.collect()),
            }
        });
        let drafts = drafts.collect();
        left.extend(queues.into_iter().flatten());
        (drafts, tidied(left))
    }

    /// The items from the largest, the filter of each class, and the lots that no offer holds.
    ///
    /// A pod that an `ordinary` type would hold never gets an accelerator bought for it, not even
    /// while those types are sold out.
    fn merge(
        &self,
        order: &Order,
        offers: &Bits,
        ordinary: &Bits,
    ) -> (Vec<Merged>, Vec<Filter>, Order) {
        let market = &self.shop.market;
        let usable_ordinary = ordinary.and(offers);
        let mut classes: Vec<Filter> = Vec::new();
        let mut class_of = BTreeMap::new();
        let mut merged = BTreeMap::new();
        for &(index, count) in order {
            let lot = &self.lots[index];
            let class = *class_of.entry(Rc::as_ptr(&lot.filter)).or_insert_with(|| {
                classes.push(Rc::clone(&lot.filter));
                classes.len() - 1
            });
            // Dealing in turn keeps each lot within its limit for a node only if they are as many.
            let limited = (lot.per_node < count).then_some((count, lot.per_node));
            let it =
                merged.entry((&lot.request, class, &lot.ties, limited)).or_insert_with(|| Merged {
                    lot: index,
                    class,
                    count: 0,
                    per_node: 0,
                    special: false,
                    lines: Order::new(),
                });
            it.count += count;
            it.per_node += lot.per_node.min(count);
            it.lines.push((index, count));
        }
        let (mut items, mut left) = (Vec::new(), Order::new());
        for mut it in merged.into_values().rev() {
            let holds = |among: &Bits| {
                market
                    .cheapest(&among.and(&classes[it.class]), &self.lots[it.lot].request)
                    .is_some()
            };
            it.special = !holds(ordinary);
            if holds(if it.special { offers } else { &usable_ordinary }) {
                items.push(it);
            } else {
                left.extend(it.lines);
            }
        }
        (items, classes, left)
    }

    /// The resources that some node could run out of. The others need not be packed.
    fn binding_dims(&self, items: &[Merged], offers: &Bits) -> Vec<usize> {
        let market = &self.shop.market;
        let binds = |dim: &usize| {
            let largest = items.iter().map(|it| self.lots[it.lot].request[*dim]).max().unwrap_or(0);
            let runs_out =
                |room: &[i64]| room[*dim] < largest.saturating_mul(room[resource_vec::PODS]);
            *dim == resource_vec::PODS || offers.iter().any(|offer| runs_out(market.room(offer)))
        };
        (0..self.shop.dims.len()).filter(binds).collect()
    }

    /// Packs with no regard to limits, and only if that exceeds one, within them.
    fn solve<const D: usize>(
        &self,
        items: &[Merged],
        shapes: &Shapes,
        binding: &[usize],
        ledger: &Ledger,
    ) -> (Vec<Candidate>, Vec<Batch>) {
        let attempt = |limits: Option<&[f64]>| {
            let candidates = shapes.worth_trying(limits);
            let batches = self
                .problem::<D>(items, shapes, &candidates, binding, limits.map(|_| ledger))
                .solve();
            (candidates, batches)
        };
        let free = attempt(None);
        let mut used = vec![0; ledger.left.len()];
        for batch in &free.1 {
            for (budget, amount) in &free.0[batch.load.shape].draws {
                used[*budget] += amount * i64::from(batch.nodes);
            }
        }
        if used.iter().zip(&ledger.left).all(|(used, left)| used <= left.max(&0)) {
            return free;
        }
        let cost = |(candidates, batches): &(Vec<Candidate>, Vec<Batch>)| -> f64 {
            batches.iter().map(|it| candidates[it.load.shape].cost * f64::from(it.nodes)).sum()
        };
        let attempts = LIMIT_WEIGHTS.map(|weight| {
            let rate = |(used, left): (&i64, &i64)| {
                if used > left { weight * cost(&free) / *used.max(&1) as f64 } else { 0.0 }
            };
            attempt(Some(&used.iter().zip(&ledger.left).map(rate).collect::<Vec<_>>()))
        });
        let better = |a: &_, b: &_| {
            let things = |(_, batches): &(_, Vec<Batch>)| Batch::things(batches);
            things(b).cmp(&things(a)).then(cost(a).total_cmp(&cost(b)))
        };
        attempts.into_iter().min_by(better).unwrap_or_default()
    }

    fn problem<const D: usize>(
        &self,
        items: &[Merged],
        shapes: &Shapes,
        candidates: &[Candidate],
        binding: &[usize],
        limits: Option<&Ledger>,
    ) -> Problem<D> {
        let item = |it: &Merged| {
            let lot = &self.lots[it.lot];
            let size =
                std::array::from_fn(|d| binding.get(d).map_or(0.0, |dim| lot.request[*dim] as f64));
            Item {
                size,
                count: it.count,
                per_node: it.per_node,
                class: it.class,
                ties: lot.ties.clone(),
                special: it.special,
            }
        };
        let shape = |it: &Candidate| Shape {
            price: it.weighed,
            room: std::array::from_fn(|d| it.room.get(d).map_or(0.0, |amount| *amount as f64)),
            profile: it.profile,
            special: it.special,
            draws: if limits.is_some() { it.draws.clone() } else { Vec::new() },
        };
        Problem {
            items: items.iter().map(item).collect(),
            shapes: candidates.iter().map(shape).collect(),
            profiles: shapes.profiles.clone(),
            budgets: limits.map(|it| it.left.clone()).unwrap_or_default(),
        }
    }
}

/// Takes `count` things from the lots of a queue, one from each in turn.
fn deal(queue: &mut VecDeque<(usize, u32)>, mut count: u32) -> Order {
    let mut dealt = Order::new();
    while let Some((lot, left)) = (count > 0).then(|| queue.pop_front()).flatten() {
        let taken = if queue.is_empty() { left.min(count) } else { 1 };
        dealt.push((lot, taken));
        count -= taken;
        queue.extend((left > taken).then_some((lot, left - taken)));
    }
    dealt
}
