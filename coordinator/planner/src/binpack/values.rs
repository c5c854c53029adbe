//! Gives each item a value: its fair part of the price of a well-filled node.
//!
//! The estimate prices each resource as if items could be poured into nodes. Column generation
//! then corrects it for what does not pour: large items, limits for each node and choosy items.

use super::build::position;
use super::simplex::{Column, Cover};
use super::{Load, Remaining, Search, add, dot, times};

/// The program is solved once its cost is within this part of the lower bound...
const GAP: f64 = 0.001;
/// ...and is still a good guide when the work runs out within this factor of it.
const NEARLY_SOLVED: f64 = 1.01;
/// The weight of the best values so far against the program's own, when loads are sought.
const STEADINESS: f64 = 0.85;
/// Only a few shapes are ever near the best, so a round fills no more than this.
const SHAPES_PER_ROUND: usize = 12;

/// The cheapest mix of loads that was found, each with its number of nodes.
#[derive(Clone)]
pub(super) struct Mix {
    pub loads: Vec<(Load, f64)>,
    pub solved: bool,
}

impl<const D: usize> Search<'_, D> {
    pub(super) fn estimate_values(&mut self, remaining: &Remaining) {
        let problem = self.problem;
        let rates = self.resource_rates(remaining);
        self.filler.set_rates(&rates);
        let efficiency: Vec<f64> =
            problem.shapes.iter().map(|it| dot(&rates, &it.room) / it.price).collect();
        self.promise.fill(0.0);
        for &(item, _) in remaining {
            let holders = (0..problem.shapes.len()).filter(|shape| problem.holds_one(*shape, item));
            let best =
                holders.clone().map(|shape| efficiency[shape]).fold(f64::MIN_POSITIVE, f64::max);
            // No item may be worth nothing, or no node would be launched for it.
            let least = problem.shapes[0].price * 1e-4;
            self.values[item] = (dot(&rates, &problem.items[item].size) / best).max(least);
            for shape in holders {
                self.promise[shape] = self.promise[shape].max(efficiency[shape] / best).max(1e-9);
            }
        }
        self.filler.work += 4 * (remaining.len() * problem.shapes.len()) as u64;
    }

    /// The price of a unit of each resource in the cheapest mix of shapes that has enough of all.
    fn resource_rates(&mut self, remaining: &Remaining) -> [f64; D] {
        let mut total = [0.0; D];
        for (item, count) in remaining {
            add(&mut total, &self.problem.items[*item].size, f64::from(*count));
        }
        let used: Vec<usize> = (0..D).filter(|d| total[*d] > 0.0).collect();
        let dearest = self.problem.shapes.last().map_or(1.0, |it| it.price);
        let things: f64 = remaining.iter().map(|(_, count)| f64::from(*count)).sum();
        let mut cover = Cover::new(&vec![(2.0 * dearest * things, 1.0); used.len()]);
        for shape in &self.problem.shapes {
            let entries = used.iter().enumerate().map(|(row, d)| (row, shape.room[*d] / total[*d]));
            cover.add(Column { cost: shape.price, entries: entries.collect() });
        }
        let until = self.filler.work + 1_000_000;
        cover.solve(1e-9, &mut self.filler.work, until);
        let mut rates = [0.0; D];
        for (d, dual) in used.iter().zip(&cover.duals) {
            rates[*d] = dual.max(0.0) / total[*d];
        }
        rates
    }

    /// Improves the values, starting from some known loads, until the work reaches `until`.
    pub(super) fn refine_values(
        &mut self,
        remaining: &Remaining,
        known: Vec<Load>,
        until: u64,
    ) -> Mix {
        let mut loads: Vec<Load> = remaining.iter().map(|it| self.alone(*it)).collect();
        self.filler.work += (remaining.len() * self.problem.shapes.len()) as u64;
        let singles =
            loads.iter().map(|it| self.column(it, remaining)).map(|it| (it.cost, it.entries[0].1));
        let mut cover = Cover::new(&singles.collect::<Vec<_>>());
        known.iter().for_each(|load| cover.add(self.column(load, remaining)));
        loads.extend(known);
        let mut hopes = self.promise.clone();
        let (mut bound, mut steadiness, mut width) = (0.0, 1.0, usize::MAX);
        loop {
            cover.solve(GAP / 4.0, &mut self.filler.work, until);
            if bound > 0.0 && self.filler.work >= until {
                break;
            }
            // Filling is not exact, so a bound may be too high. The program's own prices test it.
            let is_test = cover.cost() <= bound * (1.0 + GAP) || steadiness < 0.1;
            if is_test {
                (steadiness, width) = (0.0, usize::MAX);
            }
            let trial = self.trial_values(remaining, &cover, steadiness);
            let (before, mut best_ratio) = (loads.len(), 0.0);
            for shape in self.shapes_to_try(&hopes, width) {
                let (load, worth) = self.filler.fill(shape, remaining, &trial);
                hopes[shape] = worth / self.problem.shapes[shape].price;
                best_ratio = hopes[shape].max(best_ratio);
                let column = self.column(&load, remaining);
                if cover.gain(&column) > GAP && hopes[shape] > best_ratio * 0.9 {
                    cover.add(column);
                    loads.push(load);
                }
            }
            // Scaled so that no load is worth more than its price, the values sum to a lower bound.
            let scaled = super::worth(&trial, remaining) / best_ratio;
            if best_ratio > 0.0 && (scaled > bound || cover.cost() < bound) {
                bound = scaled;
                remaining
                    .iter()
                    .for_each(|(item, _)| self.values[*item] = trial[*item] / best_ratio);
            }
            if best_ratio == 0.0 || (is_test && loads.len() == before) {
                break;
            }
            steadiness = if loads.len() == before { steadiness * 0.7 } else { STEADINESS };
            width = SHAPES_PER_ROUND;
        }
        let used = cover.solution().map(|(column, nodes)| (loads[column].clone(), nodes));
        Mix { loads: used.collect(), solved: cover.cost() < bound * NEARLY_SOLVED }
    }

    /// The program's own prices swing wildly, so loads are sought near the best values so far.
    fn trial_values(&self, remaining: &Remaining, cover: &Cover, steadiness: f64) -> Vec<f64> {
        let mut trial = self.values.clone();
        for (&(item, count), dual) in remaining.iter().zip(&cover.duals) {
            let own = (dual / f64::from(count)).max(trial[item] * 0.01);
            trial[item] = steadiness * trial[item] + (1.0 - steadiness) * own;
        }
        trial
    }

    /// The shapes that did best when last filled, and a few others in case their turn has come.
    fn shapes_to_try(&mut self, hopes: &[f64], most: usize) -> Vec<usize> {
        let mut order: Vec<_> = (hopes.iter().enumerate())
            .filter(|(_, hope)| **hope > 0.0)
            .map(|(shape, hope)| (hope * (1.0 + 0.15 * self.random.f64().powi(4)), shape))
            .collect();
        order.sort_unstable_by(|a, b| b.0.total_cmp(&a.0).then(a.1.cmp(&b.1)));
        self.filler.work += 10 * hopes.len() as u64;
        order.into_iter().take(most).map(|(_, shape)| shape).collect()
    }

    pub(super) fn reckon_promise(&mut self, remaining: &Remaining) {
        for (index, shape) in self.problem.shapes.iter().enumerate() {
            self.promise[index] = self.filler.fill(index, remaining, &self.values).1 / shape.price;
        }
    }

    /// The cheapest way to hold an item with no other.
    fn alone(&self, (item, count): (usize, u32)) -> Load {
        let (problem, it) = (self.problem, &self.problem.items[item]);
        let most = count.min(it.most_on_a_node());
        let on = |shape: usize| times(&it.size, &problem.shapes[shape].room).min(most).max(1);
        let each = |shape: &usize| problem.shapes[*shape].price / f64::from(on(*shape));
        let holders = (0..problem.shapes.len()).filter(|shape| problem.holds_one(*shape, item));
        let shape = holders.min_by(|a, b| each(a).total_cmp(&each(b))).unwrap_or(0);
        Load { shape, items: vec![(item, on(shape))] }
    }

    fn column(&self, load: &Load, remaining: &Remaining) -> Column {
        let entry = |(item, count): &(usize, u32)| {
            let row = position(remaining, *item)?;
            Some((row, f64::from(*count) / f64::from(remaining[row].1)))
        };
        Column {
            cost: self.problem.shapes[load.shape].price,
            entries: load.items.iter().filter_map(entry).collect(),
        }
    }
}
