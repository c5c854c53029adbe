//! States demand as a packing problem, and reads the answer back as nodes.
//!
//! Demands that packing cannot tell apart become one item, so the problem grows with the number of
//! pod sizes rather than of workloads. An item's places are dealt back to its demands in turn,
//! which spreads each workload over the nodes.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::rc::Rc;

use super::shapes::{Candidate, Shapes};
use super::{DemandCounts, NodeSelection, ProposedNode};
use crate::binpack::{IdenticalNodes, Item, Problem, Shape, merge_counts};
use crate::bitset::BitSet;
use crate::scheduling::limits::RemainingLimits;
use crate::scheduling::offerings::OfferingSet;
use crate::scheduling::resource_vec;

/// Most problems are bound by this few resources, and packing is compiled apart for them.
const FEW: usize = 4;
/// More than the resources that nodes have. Demands that need further ones are not launched for.
const MANY: usize = 16;
/// When limits bind, packing is tried with each of these weights on what a node uses of them.
const LIMIT_WEIGHTS: [f64; 3] = [0.0, 1.0, 30.0];

/// Demands that are packed as one item.
pub(super) struct Merged {
    /// One of them.
    pub demand: usize,
    pub class: usize,
    pub count: u32,
    per_node: u32,
    pub accelerated: bool,
    lines: DemandCounts,
}

type Surcharge<'f> = &'f dyn Fn(usize) -> f64;

impl NodeSelection<'_, '_> {
    /// Proposes nodes among some offers, within the limits. Returns them and the rest of the
    /// demand.
    pub(super) fn propose(
        &self,
        pending: DemandCounts,
        offers: &BitSet,
        remaining: &RemainingLimits,
        surcharge: Surcharge,
    ) -> (Vec<ProposedNode>, DemandCounts) {
        if pending.is_empty() || offers.is_empty() {
            return (Vec::new(), pending);
        }
        let (proposals, left) = self.propose_together(&pending, offers, remaining, surcharge);
        let priority = |(demand, _): &(usize, u32)| self.demands[*demand].priority;
        let launched =
            proposals.iter().filter(|it| !it.usage.is_empty()).flat_map(|it| &it.contents);
        if left.iter().map(priority).max()
            <= launched.map(priority).min().or(Some((i32::MAX, u32::MAX)))
        {
            return (proposals, left);
        }
        // A limit may have gone to pods that matter less than those left out.
        let (mut remaining, mut proposals, mut left) =
            (remaining.clone(), Vec::new(), DemandCounts::new());
        for level in pending.iter().map(priority).collect::<BTreeSet<_>>().into_iter().rev() {
            let part = pending.iter().copied().filter(|line| priority(line) == level).collect();
            let (more, rest) = self.propose_together(&part, offers, &remaining, surcharge);
            more.iter()
                .for_each(|it| remaining.record(it.offer, &it.usage, &self.capacity.offerings));
            proposals.extend(more);
            left.extend(rest);
        }
        (proposals, merge_counts(left))
    }

    fn propose_together(
        &self,
        pending: &DemandCounts,
        offers: &BitSet,
        remaining: &RemainingLimits,
        surcharge: Surcharge,
    ) -> (Vec<ProposedNode>, DemandCounts) {
        let offerings = &self.capacity.offerings;
        let ordinary = offers.filter(|offer| !offerings.instance_type(offer).has_accelerator());
        let offers = self.capacity.usable(offers, remaining);
        let (mut items, classes, mut left) = self.merge(pending, &offers, &ordinary);
        let wanted = classes.iter().fold(self.capacity.offerings.none(), |all, it| all.or(it));
        let offers = offers.and(&wanted);
        let mut binding = self.binding_dims(&items, &offers);
        for dim in binding.split_off(MANY.min(binding.len())) {
            let beyond = items.extract_if(.., |it| self.demands[it.demand].request[dim] > 0);
            left.extend(beyond.flat_map(|it| it.lines));
        }
        if items.is_empty() {
            return (Vec::new(), merge_counts(left));
        }
        let shapes = Shapes::new(*self, &items, &classes, &binding, &offers, surcharge);
        let (candidates, batches) = match binding.len() {
            ..=FEW => self.solve::<FEW>(&items, &shapes, &binding, remaining),
            _ => self.solve::<MANY>(&items, &shapes, &binding, remaining),
        };
        let mut queues: Vec<VecDeque<_>> = items.into_iter().map(|it| it.lines.into()).collect();
        let nodes =
            batches.iter().flat_map(|batch| std::iter::repeat_n(&batch.load, batch.nodes as usize));
        let proposals = nodes.take(remaining.nodes_left()).map(|load| {
            let Candidate { offer, alternatives, usage, .. } = &candidates[load.shape];
            let contents =
                load.items.iter().flat_map(|(item, count)| deal(&mut queues[*item], *count));
            ProposedNode {
                offer: *offer,
                alternatives: Rc::clone(alternatives),
                usage: usage.clone(),
                contents: merge_counts(contents.collect()),
            }
        });
        let proposals = proposals.collect();
        left.extend(queues.into_iter().flatten());
        (proposals, merge_counts(left))
    }

    /// The items from the largest, the filter of each class, and the demands that no offer holds.
    ///
    /// A pod that an `ordinary` type would hold never gets an accelerator launched for it, not even
    /// while those types are sold out.
    fn merge(
        &self,
        pending: &DemandCounts,
        offers: &BitSet,
        ordinary: &BitSet,
    ) -> (Vec<Merged>, Vec<OfferingSet>, DemandCounts) {
        let offerings = &self.capacity.offerings;
        let usable_ordinary = ordinary.and(offers);
        let mut classes: Vec<OfferingSet> = Vec::new();
        let mut class_of = BTreeMap::new();
        let mut merged = BTreeMap::new();
        for &(index, count) in pending {
            let demand = &self.demands[index];
            let class = *class_of.entry(Rc::as_ptr(&demand.filter)).or_insert_with(|| {
                classes.push(Rc::clone(&demand.filter));
                classes.len() - 1
            });
            // Dealing in turn keeps each demand within its limit for a node only if they are as
            // many.
            let limited = (demand.per_node < count).then_some((count, demand.per_node));
            let it = merged
                .entry((&demand.request, class, &demand.node_limits, limited))
                .or_insert_with(|| Merged {
                    demand: index,
                    class,
                    count: 0,
                    per_node: 0,
                    accelerated: false,
                    lines: DemandCounts::new(),
                });
            it.count += count;
            it.per_node += demand.per_node.min(count);
            it.lines.push((index, count));
        }
        let (mut items, mut left) = (Vec::new(), DemandCounts::new());
        for mut it in merged.into_values().rev() {
            let holds = |among: &BitSet| {
                offerings
                    .cheapest(&among.and(&classes[it.class]), &self.demands[it.demand].request)
                    .is_some()
            };
            it.accelerated = !holds(ordinary);
            if holds(if it.accelerated { offers } else { &usable_ordinary }) {
                items.push(it);
            } else {
                left.extend(it.lines);
            }
        }
        (items, classes, left)
    }

    /// The resources that some node could run out of. The others need not be packed.
    fn binding_dims(&self, items: &[Merged], offers: &BitSet) -> Vec<usize> {
        let offerings = &self.capacity.offerings;
        let binds = |dim: &usize| {
            let largest =
                items.iter().map(|it| self.demands[it.demand].request[*dim]).max().unwrap_or(0);
            let runs_out =
                |room: &[i64]| room[*dim] < largest.saturating_mul(room[resource_vec::PODS]);
            *dim == resource_vec::PODS || offers.iter().any(|offer| runs_out(offerings.room(offer)))
        };
        (0..self.capacity.dims.len()).filter(binds).collect()
    }

    /// Packs with no regard to limits, and only if that exceeds one, within them.
    fn solve<const D: usize>(
        &self,
        items: &[Merged],
        shapes: &Shapes,
        binding: &[usize],
        remaining: &RemainingLimits,
    ) -> (Vec<Candidate>, Vec<IdenticalNodes>) {
        let attempt = |limits: Option<&[f64]>| {
            let candidates = shapes.worth_trying(limits);
            let batches = self
                .problem::<D>(items, shapes, &candidates, binding, limits.map(|_| remaining))
                .solve();
            (candidates, batches)
        };
        let free = attempt(None);
        let mut used = vec![0; remaining.left.len()];
        for batch in &free.1 {
            for (limit, amount) in &free.0[batch.load.shape].usage {
                used[*limit] += amount * i64::from(batch.nodes);
            }
        }
        if used.iter().zip(&remaining.left).all(|(used, left)| used <= left.max(&0)) {
            return free;
        }
        let cost = |(candidates, batches): &(Vec<Candidate>, Vec<IdenticalNodes>)| -> f64 {
            batches.iter().map(|it| candidates[it.load.shape].cost * f64::from(it.nodes)).sum()
        };
        let attempts = LIMIT_WEIGHTS.map(|weight| {
            let rate = |(used, left): (&i64, &i64)| {
                if used > left { weight * cost(&free) / *used.max(&1) as f64 } else { 0.0 }
            };
            attempt(Some(&used.iter().zip(&remaining.left).map(rate).collect::<Vec<_>>()))
        });
        let better = |a: &_, b: &_| {
            let things = |(_, batches): &(_, Vec<IdenticalNodes>)| IdenticalNodes::things(batches);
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
        limits: Option<&RemainingLimits>,
    ) -> Problem<D> {
        let item = |it: &Merged| {
            let demand = &self.demands[it.demand];
            let size = std::array::from_fn(|d| {
                binding.get(d).map_or(0.0, |dim| demand.request[*dim] as f64)
            });
            Item {
                size,
                count: it.count,
                per_node: it.per_node,
                class: it.class,
                node_limits: demand.node_limits.clone(),
                accelerated: it.accelerated,
            }
        };
        let shape = |it: &Candidate| Shape {
            price: it.weighed,
            room: std::array::from_fn(|d| it.room.get(d).map_or(0.0, |amount| *amount as f64)),
            profile: it.profile,
            accelerated: it.accelerated,
            usage: if limits.is_some() { it.usage.clone() } else { Vec::new() },
        };
        Problem {
            items: items.iter().map(item).collect(),
            shapes: candidates.iter().map(shape).collect(),
            profiles: shapes.profiles.clone(),
            limits: limits.map(|it| it.left.clone()).unwrap_or_default(),
        }
    }
}

/// Takes `count` things from the demands of a queue, one from each in turn.
fn deal(queue: &mut VecDeque<(usize, u32)>, mut count: u32) -> DemandCounts {
    let mut dealt = DemandCounts::new();
    while let Some((demand, left)) = (count > 0).then(|| queue.pop_front()).flatten() {
        let taken = if queue.is_empty() { left.min(count) } else { 1 };
        dealt.push((demand, taken));
        count -= taken;
        queue.extend((left > taken).then_some((demand, left - taken)));
    }
    dealt
}
