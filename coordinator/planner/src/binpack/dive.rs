//! Makes a first plan: the best of some greedy starts and some dives into the linear program.
//!
//! In a dive, the whole nodes of the program's mix are kept, or failing any, one that it nearly
//! has. The program is then solved again for what is left, while there is work to spare; after
//! that the rest goes greedily.

use super::build::{Bias, take};
use super::improve::CLOSE_ENOUGH;
use super::values::Mix;
use super::{Batch, Load, Search, Stock};

/// Each dive makes other choices, but a small problem has only a few to make.
const MOST_DIVES: usize = 12;
/// The work usually runs out long before this many greedy starts.
const MOST_STARTS: usize = 100;
/// With no more items than this, the program is solved in well under a millisecond.
const SMALL_PROGRAM: usize = 32;
/// A load of a program that was not solved to the end is kept only if it is worth this much.
const SOUND: f64 = 0.98;

impl<const D: usize> Search<'_, D> {
    /// Values the stock and packs it. The plan is drawn from the budgets.
    pub(super) fn first_plan(&mut self, stock: &Stock, effort: u64) -> Vec<Batch> {
        let until = self.filler.work + effort;
        self.estimate_values(stock);
        let mut best = self.build_all(stock.to_vec(), Bias::PLAIN);
        let mut known: Vec<_> = best.iter().map(|it| it.load.clone()).collect();
        // The program pays where loads repeat, or where it is small. Elsewhere new starts do.
        let nodes: usize = best.iter().map(|it| it.nodes as usize).sum();
        let suits_program = stock.len() <= SMALL_PROGRAM || nodes >= 2 * stock.len();
        for _ in 0..if suits_program { 2 } else { MOST_STARTS } {
            if self.is_done(&best, stock, until) {
                break;
            }
            let bias = Bias {
                large: 0.03 + 0.1 * self.random.f64(),
                noise: 0.04,
                pace: 0.8 + 1.5 * self.random.f64(),
            };
            let plan = self.build_all(stock.to_vec(), bias);
            known.extend(plan.iter().map(|it| it.load.clone()));
            best = self.better(best, plan);
        }
        if !self.is_done(&best, stock, until) {
            let root = self.refine_values(stock, known, until);
            self.reckon_promise(stock);
            let values = self.values.clone();
            for dive in 0..MOST_DIVES {
                let plan = self.dive(stock, root.clone(), &values, dive > 0, until);
                best = self.better(best, plan);
                if self.is_done(&best, stock, until) {
                    break;
                }
            }
        }
        self.draw(&best, 1);
        best
    }

    fn is_done(&self, plan: &[Batch], stock: &Stock, until: u64) -> bool {
        self.filler.work >= until || self.problem.cost(plan) <= self.worth(stock) * CLOSE_ENOUGH
    }

    /// The plan that holds more, or holds as much for less.
    pub(super) fn better(&self, one: Vec<Batch>, other: Vec<Batch>) -> Vec<Batch> {
        let rank = |plan: &[Batch]| (Batch::things(plan), -self.problem.cost(plan));
        if rank(&other) > rank(&one) { other } else { one }
    }

    /// Leaves the budgets as found, and the items with their `values`.
    fn dive(
        &mut self,
        stock: &Stock,
        mut mix: Mix,
        values: &[f64],
        at_random: bool,
        until: u64,
    ) -> Vec<Batch> {
        let (mut plan, mut rest) = (Vec::new(), stock.to_vec());
        loop {
            let before = plan.len();
            for (load, nodes) in self.whole_nodes(&mix, at_random) {
                let batch = Batch { nodes: nodes.min(self.repeats(&load, &rest)), load };
                take(&mut rest, &batch);
                self.draw(std::slice::from_ref(&batch), 1);
                plan.extend(Some(batch).filter(|it| it.nodes > 0));
            }
            rest.retain(|(_, count)| *count > 0);
            if plan.len() == before || rest.is_empty() || self.filler.work >= until {
                break;
            }
            let known =
                mix.loads.into_iter().filter_map(|(load, _)| self.cut_to(load, &rest)).collect();
            mix = self.refine_values(&rest, known, until);
        }
        self.values.copy_from_slice(values);
        let last = self.build_all(rest, Bias::PLAIN);
        self.draw(&plan, -1);
        plan.extend(last);
        plan
    }

    fn whole_nodes(&mut self, mix: &Mix, at_random: bool) -> Vec<(Load, u32)> {
        let is_sound = |load: &Load| {
            mix.solved || self.worth(&load.items) > SOUND * self.problem.shapes[load.shape].price
        };
        let whole = mix.loads.iter().map(|(load, nodes)| (load, (nodes + 1e-4) as u32));
        let whole: Vec<_> = whole
            .filter(|(load, nodes)| *nodes > 0 && is_sound(load))
            .map(|(load, nodes)| (load.clone(), nodes))
            .collect();
        if !whole.is_empty() || !mix.solved {
            return whole;
        }
        let chances = mix
            .loads
            .iter()
            .map(|(load, nodes)| (nodes * if at_random { self.random.f64() } else { 1.0 }, load));
        chances
            .max_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, load)| (load.clone(), 1))
            .into_iter()
            .collect()
    }

    /// What is left of a load once the stock has shrunk.
    fn cut_to(&mut self, mut load: Load, stock: &Stock) -> Option<Load> {
        load.items.retain_mut(|(item, count)| {
            *count = super::build::position(stock, *item).map_or(0, |at| stock[at].1.min(*count));
            *count > 0
        });
        self.shrink(&mut load);
        let is_justified =
            load.items.iter().any(|(item, _)| self.problem.holds_one(load.shape, *item));
        is_justified.then_some(load)
    }
}
