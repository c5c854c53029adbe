//! Chooses nodes and their contents together, for the least cost: vector bin packing with priced
//! bins. Nothing here knows of Kubernetes.
//!
//! 1. [`values`] gives each item a fair price, if need be by a linear program over node loads.
//! 2. [`build`] packs greedily, always taking the load that is worth the most for its price, and
//!    [`dive`] keeps the best of several such plans and of roundings of the program's solution.
//! 3. [`improve`] repacks a few wasteful nodes at a time.
//!
//! Every step counts its work and draws on one seeded generator, so a problem has one answer.

mod build;
mod dive;
mod fill;
mod improve;
mod simplex;
mod values;

use crate::bitset::BitSet;
use fill::Filler;

/// Like things to be packed, measured in `D` resources.
#[derive(Clone, Debug)]
pub(crate) struct Item<const D: usize> {
    pub size: [f64; D],
    pub count: u32,
    /// The most on one node.
    pub per_node: u32,
    /// Decides which shapes admit it.
    pub class: usize,
    pub node_limits: Vec<PerNodeLimit>,
    /// It has a use for a [`Shape::accelerated`].
    pub accelerated: bool,
}

impl<const D: usize> Item<D> {
    /// The most on a node that holds nothing else, room aside.
    fn most_on_a_node(&self) -> u32 {
        let by_node_limits = self
            .node_limits
            .iter()
            .filter_map(|node_limit| node_limit.most.checked_div(node_limit.adds));
        by_node_limits.fold(self.per_node, u32::min).max(1)
    }
}

/// An item's part in a count that each node keeps across items.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PerNodeLimit {
    pub tally: usize,
    /// What one item adds to the count.
    pub adds: u32,
    /// The highest count on a node that holds the item.
    pub most: u32,
}

/// A kind of node.
#[derive(Clone, Debug)]
pub(crate) struct Shape<const D: usize> {
    /// Above 0.
    pub price: f64,
    pub room: [f64; D],
    /// An index into [`Problem::profiles`].
    pub profile: usize,
    /// It is launched only for an item that needs an accelerator. Others may then fill it up.
    pub accelerated: bool,
    /// What one node takes from each limit.
    pub usage: Vec<(usize, i64)>,
}

pub(crate) struct Problem<const D: usize> {
    pub items: Vec<Item<D>>,
    /// From the cheapest.
    pub shapes: Vec<Shape<D>>,
    /// The classes that shapes admit.
    pub profiles: Vec<BitSet>,
    /// What there is to use.
    pub limits: Vec<i64>,
}

/// The contents of one node.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Load {
    pub shape: usize,
    /// Item and count.
    pub items: Vec<(usize, u32)>,
}

/// Nodes with the same load.
#[derive(Clone, Debug)]
pub(crate) struct IdenticalNodes {
    pub load: Load,
    pub nodes: u32,
}

impl IdenticalNodes {
    /// How many things a plan holds.
    pub fn things(plan: &[Self]) -> u64 {
        let each =
            |it: &Self| it.load.items.iter().map(|(_, count)| u64::from(*count)).sum::<u64>();
        plan.iter().map(|it| each(it) * u64::from(it.nodes)).sum()
    }
}

/// The linear program takes time by the cube of its items, so more than this are solved in parts.
const ITEMS_AT_ONCE: usize = 256;

/// A plan that is still this far above its bound gets a second, longer search.
const RETRY_ABOVE: f64 = 1.015;

/// The work that so many things are given, in looks at one item (a few nanoseconds each).
fn effort(things: u64) -> u64 {
    50_000 * things.min(40) + 1_000 * things.min(5_000) + 400 * things.min(100_000)
}

impl<const D: usize> Problem<D> {
    /// Packs every item that some shape holds, as far as the limits allow.
    pub fn solve(&self) -> Vec<IdenticalNodes> {
        let holdable = |item: &usize| (0..self.shapes.len()).any(|it| self.holds_one(it, *item));
        let remaining: Vec<_> =
            (0..self.items.len()).filter(holdable).map(|it| (it, self.items[it].count)).collect();
        if remaining.is_empty() {
            return Vec::new();
        }
        let effort = effort(remaining.iter().map(|(_, count)| u64::from(*count)).sum());
        let mut search = Search::new(self);
        let first = search.run(&remaining, effort);
        if self.cost(&first) <= search.worth(&remaining) * RETRY_ABOVE {
            return first;
        }
        let second = search.run(&remaining, 2 * effort);
        search.better(first, second)
    }

    pub fn cost(&self, batches: &[IdenticalNodes]) -> f64 {
        batches.iter().map(|it| self.shapes[it.load.shape].price * f64::from(it.nodes)).sum()
    }

    fn admits(&self, shape: usize, item: usize) -> bool {
        self.profiles[self.shapes[shape].profile].has(self.items[item].class)
    }

    /// Whether a shape may be launched for one of an item.
    fn holds_one(&self, shape: usize, item: usize) -> bool {
        let (kind, it) = (&self.shapes[shape], &self.items[item]);
        fits(&it.size, &kind.room)
            && self.admits(shape, item)
            && (it.accelerated || !kind.accelerated)
    }
}

/// Items and how many of each are still to be packed.
type Remaining = [(usize, u32)];

/// The state that the steps of a search share.
struct Search<'a, const D: usize> {
    problem: &'a Problem<D>,
    filler: Filler<'a, D>,
    /// By item: what one is worth. No load is known that is worth more than its shape's price.
    values: Vec<f64>,
    /// By shape: the most worth for its price that a load of it is expected to have.
    promise: Vec<f64>,
    limits: Vec<i64>,
    random: fastrand::Rng,
}

impl<'a, const D: usize> Search<'a, D> {
    fn new(problem: &'a Problem<D>) -> Self {
        Self {
            problem,
            filler: Filler::new(problem),
            values: vec![0.0; problem.items.len()],
            promise: vec![0.0; problem.shapes.len()],
            limits: problem.limits.clone(),
            random: fastrand::Rng::with_seed(1),
        }
    }

    /// One whole search, with two thirds of the effort for a first plan and the rest to improve it.
    fn run(&mut self, remaining: &Remaining, effort: u64) -> Vec<IdenticalNodes> {
        let until = self.filler.work + effort;
        self.limits.clone_from(&self.problem.limits);
        let parts = remaining.len().div_ceil(ITEMS_AT_ONCE);
        let mut plan = Vec::new();
        for part in 0..parts {
            // Items come sorted by size, so each part gets some of every size.
            let part: Vec<_> = remaining.iter().skip(part).step_by(parts).copied().collect();
            plan.extend(self.first_plan(&part, effort * 2 / 3 / parts as u64));
        }
        self.improve(plan, self.worth(remaining), until)
    }

    fn worth(&self, remaining: &Remaining) -> f64 {
        worth(&self.values, remaining)
    }

    /// Takes nodes from the limits, or with a `sign` of -1, gives them back.
    fn use_limits(&mut self, batches: &[IdenticalNodes], sign: i64) {
        for batch in batches {
            for (limit, amount) in &self.problem.shapes[batch.load.shape].usage {
                self.limits[*limit] -= sign * amount * i64::from(batch.nodes);
            }
        }
    }

    /// How many nodes of a shape the limits allow.
    fn affordable(&self, shape: usize) -> u32 {
        let usage = self.problem.shapes[shape].usage.iter().filter(|(_, amount)| *amount > 0);
        let most = usage.map(|(limit, amount)| self.limits[*limit] / amount).min();
        most.map_or(u32::MAX, |most| most.clamp(0, u32::MAX.into()) as u32)
    }
}

fn worth(values: &[f64], remaining: &Remaining) -> f64 {
    remaining.iter().map(|(item, count)| values[*item] * f64::from(*count)).sum()
}

fn fits<const D: usize>(size: &[f64; D], room: &[f64; D]) -> bool {
    // No early exit, so that it compiles to a few vector instructions.
    size.iter().zip(room).fold(true, |all, (size, room)| all & (size <= room))
}

fn dot<const D: usize>(a: &[f64; D], b: &[f64; D]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

/// Adds `times` of a size to an amount. Sizes are whole numbers below 2^53, so this is exact.
fn add<const D: usize>(amount: &mut [f64; D], size: &[f64; D], times: f64) {
    amount.iter_mut().zip(size).for_each(|(amount, size)| *amount += size * times);
}

/// How many of a size fit in some room.
fn times<const D: usize>(size: &[f64; D], room: &[f64; D]) -> u32 {
    let each =
        size.iter().zip(room).filter(|(size, _)| **size > 0.0).map(|(size, room)| room / size);
    each.fold(f64::INFINITY, f64::min) as u32
}

/// The same counts, sorted, with each index once and none that is 0.
pub(crate) fn merge_counts(mut counts: Vec<(usize, u32)>) -> Vec<(usize, u32)> {
    counts.retain(|(_, count)| *count > 0);
    counts.sort_unstable();
    counts.dedup_by(|next, kept| {
        let same = next.0 == kept.0;
        kept.1 += if same { next.1 } else { 0 };
        same
    });
    counts
}
