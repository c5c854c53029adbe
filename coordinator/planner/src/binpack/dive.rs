//! Makes a first plan: the best of some greedy starts and some dives into the linear program.
//!
//! In a dive, the whole nodes of the program's mix are kept, or failing any, one that it nearly
//! has. The program is then solved again for what is left, while there is work to spare; after
//! that the rest goes greedily.

use super::build::{Perturbation, take};
use super::improve::CLOSE_ENOUGH;
use super::values::Mix;
use super::{IdenticalNodes, Load, Remaining, Search};

/// Each dive makes other choices, but a small problem has only a few to make.
const MOST_DIVES: usize = 12;
/// The work usually runs out long before this many greedy starts.
const MOST_STARTS: usize = 100;
/// With no more items than this, the program is solved in well under a millisecond.
const SMALL_PROGRAM: usize = 32;
/// A load of a program that was not solved to the end is kept only if it is worth this much.
const SOUND: f64 = 0.98;

impl<const D: usize> Search<'_, D> {
    /// Values the remaining items and packs them. The plan is drawn from the limits.
    pub(super) fn first_plan(&mut self, remaining: &Remaining, effort: u64) -> Vec<IdenticalNodes> {
        let until = self.filler.work + effort;
        self.estimate_values(remaining);
        let mut best = self.build_all(remaining.to_vec(), Perturbation::PLAIN);
        let mut known: Vec<_> = best.iter().map(|it| it.load.clone()).collect();
        // The program pays where loads repeat, or where it is small. Elsewhere new starts do.
        let nodes: usize = best.iter().map(|it| it.nodes as usize).sum();
        let suits_program = remaining.len() <= SMALL_PROGRAM || nodes >= 2 * remaining.len();
        for _ in 0..if suits_program { 2 } else { MOST_STARTS } {
            if self.is_done(&best, remaining, until) {
                break;
            }
            let perturbation = Perturbation {
                large: 0.03 + 0.1 * self.random.f64(),
                noise: 0.04,
                pace: 0.8 + 1.5 * self.random.f64(),
            };
            let plan = self.build_all(remaining.to_vec(), perturbation);
            known.extend(plan.iter().map(|it| it.load.clone()));
            best = self.better(best, plan);
        }
        if !self.is_done(&best, remaining, until) {
            let root = self.refine_values(remaining, known, until);
            self.reckon_promise(remaining);
            let values = self.values.clone();
            for dive in 0..MOST_DIVES {
                let plan = self.dive(remaining, root.clone(), &values, dive > 0, until);
                best = self.better(best, plan);
                if self.is_done(&best, remaining, until) {
                    break;
                }
            }
        }
        self.use_limits(&best, 1);
        best
    }

    fn is_done(&self, plan: &[IdenticalNodes], remaining: &Remaining, until: u64) -> bool {
        self.filler.work >= until || self.problem.cost(plan) <= self.worth(remaining) * CLOSE_ENOUGH
    }

    /// The plan that holds more, or holds as much for less.
    pub(super) fn better(
        &self,
        one: Vec<IdenticalNodes>,
        other: Vec<IdenticalNodes>,
    ) -> Vec<IdenticalNodes> {
        let rank =
            |plan: &[IdenticalNodes]| (IdenticalNodes::things(plan), -self.problem.cost(plan));
        if rank(&other) > rank(&one) { other } else { one }
    }

    /// Leaves the limits as found, and the items with their `values`.
    fn dive(
        &mut self,
        remaining: &Remaining,
        mut mix: Mix,
        values: &[f64],
        at_random: bool,
        until: u64,
    ) -> Vec<IdenticalNodes> {
        let (mut plan, mut rest) = (Vec::new(), remaining.to_vec());
        loop {
            let before = plan.len();
            for (load, nodes) in self.whole_nodes(&mix, at_random) {
                let batch = IdenticalNodes { nodes: nodes.min(self.repeats(&load, &rest)), load };
                take(&mut rest, &batch);
                self.use_limits(std::slice::from_ref(&batch), 1);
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
        let last = self.build_all(rest, Perturbation::PLAIN);
        self.use_limits(&plan, -1);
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

    /// What is left of a load once the remaining items has shrunk.
    fn cut_to(&mut self, mut load: Load, remaining: &Remaining) -> Option<Load> {
        load.items.retain_mut(|(item, count)| {
            *count = super::build::position(remaining, *item)
                .map_or(0, |at| remaining[at].1.min(*count));
            *count > 0
        });
        self.shrink(&mut load);
        let is_justified =
            load.items.iter().any(|(item, _)| self.problem.holds_one(load.shape, *item));
        is_justified.then_some(load)
    }
}
