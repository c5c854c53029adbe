//! Gives each item a value: its fair part of the price of a well-filled node.
//!
//! The estimate prices each resource as if items could be poured into nodes. Column generation
//! then corrects it for what does not pour: large items, limits for each node and choosy items.

use super::build::position;
use super::simplex::{Column, Cover};
use super::{Batch, Load, Search, Stock, add, dot, knob, times};

impl<const D: usize> Search<'_, D> {
    pub(super) fn estimate_values(&mut self, stock: &Stock) {
        let problem = self.problem;
        let rates = self.resource_rates(stock);
        self.filler.set_rates(&rates);
        let efficiency: Vec<f64> =
            problem.shapes.iter().map(|it| dot(&rates, &it.room) / it.price).collect();
        self.promise.fill(0.0);
        for &(item, _) in stock {
            let holders = (0..problem.shapes.len()).filter(|shape| problem.holds_one(*shape, item));
            let best =
                holders.clone().map(|shape| efficiency[shape]).fold(f64::MIN_POSITIVE, f64::max);
            // No item may be worth nothing, or no node would be bought for it.
            let least = problem.shapes[0].price * 1e-4;
            self.values[item] = (dot(&rates, &problem.items[item].size) / best).max(least);
            for shape in holders {
                self.promise[shape] = self.promise[shape].max(efficiency[shape] / best).max(1e-9);
            }
        }
        self.filler.work += 4 * (stock.len() * problem.shapes.len()) as u64;
    }

    /// The price of a unit of each resource in the cheapest mix of shapes that has enough of all.
    fn resource_rates(&mut self, stock: &Stock) -> [f64; D] {
        let mut total = [0.0; D];
        for (item, count) in stock {
            add(&mut total, &self.problem.items[*item].size, f64::from(*count));
        }
        let used: Vec<usize> = (0..D).filter(|d| total[*d] > 0.0).collect();
        let dearest = self.problem.shapes.last().map_or(1.0, |it| it.price);
        let things: f64 = stock.iter().map(|(_, count)| f64::from(*count)).sum();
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

    /// Improves the values until `until`, and returns the whole nodes of the best mix of loads.
    pub(super) fn refine_values(
        &mut self,
        stock: &Stock,
        known: &[Batch],
        until: u64,
    ) -> Vec<Batch> {
        let mut loads: Vec<Load> = stock.iter().map(|it| self.alone(*it)).collect();
        let singles =
            loads.iter().map(|it| self.column(it, stock)).map(|it| (it.cost, it.entries[0].1));
        let mut cover = Cover::new(&singles.collect::<Vec<_>>());
        for batch in known {
            cover.add(self.column(&batch.load, stock));
            loads.push(batch.load.clone());
        }
        let floor: Vec<f64> = self.values.iter().map(|value| value * 1e-3).collect();
        let mut bound = 0.0;
        let mut trial = self.values.clone();
        let mut hopes = self.promise.clone();
        let mut smoothing = 1.0;
        let (usual, close, width) =
            (knob("ALPHA", 0.85), knob("GAP", 0.001), knob("WIDTH", 12.0) as usize);
        for round in 0.. {
            cover.solve(close / 4.0, &mut self.filler.work, until);
            if knob("V", 0.0) > 1.0 {
                eprintln!(
                    "round {round} lp {:.3} bound {bound:.3} cols {} work {}",
                    cover.cost(),
                    loads.len(),
                    self.filler.work
                );
            }
            if round > 0 && (self.filler.work >= until || cover.cost() < bound * (1.0 + close)) {
                break;
            }
            // The program's own prices swing wildly, so loads are sought near the best ones so far.
            for (&(item, count), dual) in stock.iter().zip(&cover.duals) {
                let own = (dual / f64::from(count)).max(floor[item]);
                trial[item] = smoothing * self.values[item] + (1.0 - smoothing) * own;
            }
            let before = loads.len();
            let mut best_ratio = f64::MIN_POSITIVE;
            for shape in self.shapes_to_try(&hopes, if round == 0 { usize::MAX } else { width }) {
                let (load, worth) = self.filler.fill(shape, stock, &trial);
                hopes[shape] = worth / self.problem.shapes[shape].price;
                best_ratio = best_ratio.max(hopes[shape]);
                let column = self.column(&load, stock);
                if cover.gain(&column) > close / 4.0 && hopes[shape] > best_ratio * 0.9 {
                    cover.add(column);
                    loads.push(load);
                }
            }
            // Scaled so that no load is worth more than its price, the values sum to a lower bound.
            let scaled = super::worth(&trial, stock) / best_ratio;
            if scaled > bound {
                bound = scaled;
                stock.iter().for_each(|(item, _)| self.values[*item] = trial[*item] / best_ratio);
            }
            if loads.len() == before && smoothing < 0.1 {
                break;
            }
            smoothing = if loads.len() == before && round > 0 { smoothing * 0.7 } else { usual };
        }
        self.reckon_promise(stock);
        let whole = cover.solution().map(|(column, used)| Batch {
            load: loads[column].clone(),
            nodes: (used + 1e-4) as u32,
        });
        let sound = |it: &Batch| {
            self.worth(&it.load.items) > 0.98 * self.problem.shapes[it.load.shape].price
        };
        let converged = cover.cost() < bound * 1.01;
        whole.filter(|it| it.nodes > 0 && (converged || sound(it))).collect()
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

    fn reckon_promise(&mut self, stock: &Stock) {
        for (index, shape) in self.problem.shapes.iter().enumerate() {
            self.promise[index] = self.filler.fill(index, stock, &self.values).1 / shape.price;
        }
    }

    /// The cheapest way to hold an item with no other.
    fn alone(&self, (item, count): (usize, u32)) -> Load {
        let (problem, it) = (self.problem, &self.problem.items[item]);
        let by_ties = it.ties.iter().filter_map(|tie| tie.most.checked_div(tie.adds));
        let most = by_ties.fold(count.min(it.per_node), u32::min);
        let on = |shape: usize| times(&it.size, &problem.shapes[shape].room).min(most).max(1);
        let each = |shape: &usize| problem.shapes[*shape].price / f64::from(on(*shape));
        let holders = (0..problem.shapes.len()).filter(|shape| problem.holds_one(*shape, item));
        let shape = holders.min_by(|a, b| each(a).total_cmp(&each(b))).unwrap_or(0);
        Load { shape, items: vec![(item, on(shape))] }
    }

    fn column(&self, load: &Load, stock: &Stock) -> Column {
        let entry = |(item, count): &(usize, u32)| {
            let row = position(stock, *item)?;
            Some((row, f64::from(*count) / f64::from(stock[row].1)))
        };
        Column {
            cost: self.problem.shapes[load.shape].price,
            entries: load.items.iter().filter_map(entry).collect(),
        }
    }
}
