//! Fills one node with the items that are worth the most: a knapsack in several dimensions.
//!
//! It takes the item with the most value for the room that it uses. A resource counts for more the
//! less of it is left, which steers the node towards running out of everything at once.

use super::{Load, PerNodeLimit, Problem, Remaining, add, dot, fits, times};

/// Even a resource that costs nothing must count for a little, in case it runs out first.
const LEAST_SHARE: f64 = 0.01;
/// Each round of swaps costs as much as the fill itself, and later ones gain little.
const SWAP_ROUNDS: usize = 3;

pub(super) struct Filler<'a, const D: usize> {
    problem: &'a Problem<D>,
    /// By shape: how much each resource matters, which is its part of the price.
    shares: Vec<[f64; D]>,
    /// By tally: the count on the node, and the most that the items on it allow.
    tallies: Vec<(u32, u32)>,
    candidates: Vec<Candidate<D>>,
    /// The candidates that may still fit.
    open: Vec<usize>,
    free: [f64; D],
    pub work: u64,
}

struct Candidate<const D: usize> {
    size: [f64; D],
    value: f64,
    item: usize,
    left: u32,
    taken: u32,
}

impl<'a, const D: usize> Filler<'a, D> {
    pub fn new(problem: &'a Problem<D>) -> Self {
        let tallies = problem
            .items
            .iter()
            .flat_map(|it| &it.node_limits)
            .map(|node_limit| node_limit.tally + 1)
            .max();
        Self {
            problem,
            shares: vec![[1.0; D]; problem.shapes.len()],
            tallies: vec![(0, u32::MAX); tallies.unwrap_or(0)],
            candidates: Vec::new(),
            open: Vec::new(),
            free: [0.0; D],
            work: 0,
        }
    }

    /// Sets each shape's shares from what a unit of each resource costs.
    pub fn set_rates(&mut self, rates: &[f64; D]) {
        for (shares, shape) in self.shares.iter_mut().zip(&self.problem.shapes) {
            *shares = normalised(std::array::from_fn(|d| rates[d] * shape.room[d]));
        }
    }

    /// A good load for a shape, and its worth. It is empty if nothing in stock suits the shape.
    pub fn fill(&mut self, shape: usize, remaining: &Remaining, values: &[f64]) -> (Load, f64) {
        self.gather(shape, remaining, values);
        let mut special_only = self.problem.shapes[shape].accelerated;
        while let Some(best) = self.best(shape, special_only) {
            special_only = false;
            // Taking half of what fits lets the balance of resources correct the choice.
            let half = times(&self.candidates[best].size, &self.free) / 2;
            self.put(best, self.allowed(best).min(half.max(1)));
        }
        if !special_only {
            for _ in 0..SWAP_ROUNDS {
                if !self.swap() {
                    break;
                }
            }
        }
        let taken = self.candidates.iter().filter(|it| it.taken > 0);
        let worth = taken.clone().map(|it| it.value * f64::from(it.taken)).sum();
        let items: Vec<_> = taken.map(|it| (it.item, it.taken)).collect();
        for node_limit in items.iter().flat_map(|(item, _)| &self.problem.items[*item].node_limits)
        {
            self.tallies[node_limit.tally] = (0, u32::MAX);
        }
        (Load { shape, items }, worth)
    }

    fn gather(&mut self, shape: usize, remaining: &Remaining, values: &[f64]) {
        let problem = self.problem;
        self.free = problem.shapes[shape].room;
        self.candidates.clear();
        for &(item, count) in remaining {
            let it = &problem.items[item];
            if count > 0 && fits(&it.size, &self.free) && problem.admits(shape, item) {
                let (value, left) = (values[item], count.min(it.per_node));
                self.candidates.push(Candidate { size: it.size, value, item, left, taken: 0 });
            }
        }
        self.open.clear();
        self.open.extend(0..self.candidates.len());
        self.work += 40 + 2 * remaining.len() as u64;
    }

    /// The candidate with the most value for the room that it uses.
    fn best(&mut self, shape: usize, special_only: bool) -> Option<usize> {
        let weights = std::array::from_fn(|d| self.shares[shape][d] / self.free[d].max(1.0));
        let (mut best, mut best_value, mut best_weight) = (None, -1.0, 1.0);
        self.work += 10 + self.open.len() as u64;
        let mut kept = 0;
        for position in 0..self.open.len() {
            let index = self.open[position];
            let it = &self.candidates[index];
            if it.left == 0 || !fits(&it.size, &self.free) {
                continue;
            }
            let weight = dot(&it.size, &weights);
            if it.value * best_weight > best_value * weight {
                if self.allowed(index) == 0 {
                    continue;
                }
                if !special_only || self.problem.items[it.item].accelerated {
                    (best, best_value, best_weight) = (Some(index), it.value, weight);
                }
            }
            self.open[kept] = index;
            kept += 1;
        }
        self.open.truncate(kept);
        best
    }

    /// How many more of a candidate its remaining items and per-node limits allow.
    fn allowed(&self, index: usize) -> u32 {
        let it = &self.candidates[index];
        let by_tie = |node_limit: &PerNodeLimit| {
            let (count, most) = self.tallies[node_limit.tally];
            let spare = most.min(node_limit.most).checked_sub(count);
            spare.map_or(0, |spare| spare.checked_div(node_limit.adds).unwrap_or(u32::MAX))
        };
        self.problem.items[it.item].node_limits.iter().map(by_tie).fold(it.left, u32::min)
    }

    fn put(&mut self, index: usize, count: u32) {
        let it = &mut self.candidates[index];
        it.left -= count;
        it.taken += count;
        add(&mut self.free, &it.size, -f64::from(count));
        for node_limit in &self.problem.items[it.item].node_limits {
            let tally = &mut self.tallies[node_limit.tally];
            *tally = (tally.0 + node_limit.adds * count, tally.1.min(node_limit.most));
        }
    }

    /// Makes the best exchange of one item on the node for one or more of another.
    fn swap(&mut self) -> bool {
        let (mut best, mut best_gain) = (None, 1e-9);
        self.open.clear();
        self.open.extend((0..self.candidates.len()).filter(|it| self.candidates[*it].left > 0));
        for (out, leaving) in self.candidates.iter().enumerate().filter(|(_, it)| it.taken > 0) {
            let item = &self.problem.items[leaving.item];
            let accelerated = self
                .candidates
                .iter()
                .filter(|it| it.taken > 0 && self.problem.items[it.item].accelerated);
            if !item.node_limits.is_empty()
                || (item.accelerated && accelerated.map(|it| it.taken).sum::<u32>() == 1)
            {
                continue;
            }
            let mut room = self.free;
            add(&mut room, &leaving.size, 1.0);
            self.work += self.open.len() as u64;
            for &index in &self.open {
                let it = &self.candidates[index];
                if index == out
                    || !fits(&it.size, &room)
                    || it.value * f64::from(it.left) - leaving.value <= best_gain
                {
                    continue;
                }
                let count = times(&it.size, &room).min(it.left);
                if it.value * f64::from(count) - leaving.value > best_gain {
                    let count = count.min(self.allowed(index));
                    let gain = it.value * f64::from(count) - leaving.value;
                    if gain > best_gain {
                        (best, best_gain) = (Some((out, index, count)), gain);
                    }
                }
            }
        }
        let Some((out, index, count)) = best else { return false };
        let leaving = &mut self.candidates[out];
        leaving.taken -= 1;
        leaving.left += 1;
        add(&mut self.free, &leaving.size, 1.0);
        self.put(index, count);
        true
    }
}

fn normalised<const D: usize>(shares: [f64; D]) -> [f64; D] {
    let sum = shares.iter().sum::<f64>().max(f64::MIN_POSITIVE);
    shares.map(|share| (share / sum).max(LEAST_SHARE))
}
