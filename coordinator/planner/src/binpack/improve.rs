//! Improves a plan by emptying a few nodes, wasteful ones most often, and packing their items anew.
//!
//! A node's waste is its price less the worth of its contents. The items are the same before and
//! after, so a repacking can be dropped as soon as it has wasted more than the nodes it replaces.

use super::build::{Effort, Perturbation};
use super::{IdenticalNodes, Search, merge_counts};

/// A plan this close to its lower bound is left alone.
pub(super) const CLOSE_ENOUGH: f64 = 1.002;
/// The most nodes that are emptied at once. Repacking more succeeds too seldom for its cost.
const MOST_NODES: usize = 5;
/// Many quick tries find more than a few careful ones.
const SHAPES_PER_NODE: usize = 5;
/// At first a repacking may cost more by this many times the waste of an average node.
const HEAT: f64 = 2.0;

impl<const D: usize> Search<'_, D> {
    /// The plan is drawn from the limits, and stays so.
    pub(super) fn improve(
        &mut self,
        mut plan: Vec<IdenticalNodes>,
        bound: f64,
        until: u64,
    ) -> Vec<IdenticalNodes> {
        let mut cost = self.problem.cost(&plan);
        let (mut best, mut best_cost) = (plan.clone(), cost);
        let mut wastes: Vec<f64> = plan.iter().map(|it| self.waste(it)).collect();
        let things: usize = self.problem.items.iter().map(|it| it.count as usize).sum();
        // A handful of items has only so many arrangements.
        let patience = 30 * things.min(1000);
        let (mut idle, start) = (0, self.filler.work);
        while !plan.is_empty()
            && self.filler.work < until
            && best_cost > bound * CLOSE_ENOUGH
            && idle < patience
        {
            idle += 1;
            let (chosen, times) = self.choose(&plan, &wastes);
            let old: Vec<_> = chosen
                .iter()
                .map(|it| IdenticalNodes { load: plan[*it].load.clone(), nodes: 1 })
                .collect();
            let old_waste: f64 = chosen.iter().map(|it| wastes[*it]).sum();
            // Early on, a slightly more expensive plan is accepted as a way out of a dead end.
            let cooling = (until - self.filler.work.min(until)) as f64 / (until - start) as f64;
            let typical =
                (best_cost - bound) / plan.iter().map(|it| f64::from(it.nodes)).sum::<f64>();
            let leeway = if times == 1 {
                HEAT * typical * cooling * self.random.f64() + 1e-9
            } else {
                -1e-9
            };
            let mut remaining =
                merge_counts(old.iter().flat_map(|it| it.load.items.iter().copied()).collect());
            let perturbation = self.random_bias();
            self.use_limits(&old, -1);
            let care = Effort {
                shapes: SHAPES_PER_NODE,
                noise: 0.05 * self.random.f64(),
                waste: old_waste + leeway,
            };
            let mut new = self.build(&mut remaining, perturbation, care);
            let change = self.problem.cost(&new) - self.problem.cost(&old);
            if !remaining.is_empty() || change > leeway {
                self.use_limits(&old, 1);
                continue;
            }
            let times = self.repeat_exchange(&old, &new, times);
            new.iter_mut().for_each(|batch| batch.nodes *= times);
            chosen.iter().for_each(|it| plan[*it].nodes -= times);
            wastes.extend(new.iter().map(|it| self.waste(it)));
            plan.extend(new);
            let mut kept = plan.iter().map(|it| it.nodes > 0);
            wastes.retain(|_| kept.next().unwrap_or(false));
            plan.retain(|it| it.nodes > 0);
            cost += change * f64::from(times);
            if cost < best_cost - 1e-9 {
                self.filler.work += 10 * plan.len() as u64;
                (best, best_cost, idle) = (plan.clone(), cost, 0);
            }
        }
        best
    }

    /// Draws an exchange up to `most` times, as the limits allow. `old` was given back once
    /// already.
    fn repeat_exchange(
        &mut self,
        old: &[IdenticalNodes],
        new: &[IdenticalNodes],
        most: u32,
    ) -> u32 {
        self.use_limits(new, 1);
        for done in 1..most {
            let before = self.limits.clone();
            self.use_limits(old, -1);
            self.use_limits(new, 1);
            if self.limits.iter().zip(&before).any(|(now, before)| *now < 0 && now < before) {
                self.limits = before;
                return done;
            }
        }
        most
    }

    /// The ranges were found by trial on bursts of web services; none of them is critical.
    fn random_bias(&mut self) -> Perturbation {
        let pace =
            if self.random.u32(..5) > 0 { 1.0 + 2.0 * self.random.f64() } else { f64::INFINITY };
        Perturbation {
            large: 0.1 * self.random.f64(),
            noise: 0.1 * self.random.f64().powi(2),
            pace,
        }
    }

    fn waste(&self, batch: &IdenticalNodes) -> f64 {
        self.problem.shapes[batch.load.shape].price - self.worth(&batch.load.items)
    }

    /// A few nodes, each named by its batch, and how many times over the plan has them.
    fn choose(&mut self, plan: &[IdenticalNodes], wastes: &[f64]) -> (Vec<usize>, u32) {
        let total: f64 = wastes.iter().map(|it| it.max(0.0)).sum();
        let mut chosen: Vec<usize> = Vec::new();
        let uses = |chosen: &[usize], batch: usize| {
            chosen.iter().filter(|it| **it == batch).count() as u32
        };
        for turn in 0..self.random.usize(2..=MOST_NODES) {
            let mut point = total * self.random.f64();
            let by_waste = wastes.iter().position(|waste| {
                point -= waste.max(0.0);
                point < 0.0
            });
            let at_random = self.random.usize(..plan.len());
            let batch = by_waste.filter(|_| turn == 0 || self.random.bool()).unwrap_or(at_random);
            if uses(&chosen, batch) < plan[batch].nodes {
                chosen.push(batch);
            }
        }
        self.filler.work += 200 + 2 * plan.len() as u64;
        let times = chosen.iter().map(|it| plan[*it].nodes / uses(&chosen, *it)).min();
        (chosen, times.unwrap_or(1))
    }
}
