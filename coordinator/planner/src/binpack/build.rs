//! Packs a stock greedily: again and again, the load that is worth the most for its price.

use super::{IdenticalNodes, Load, Remaining, Search, add, fits, worth};

/// Filling more shapes than this for one node gains less than another start does.
const SHAPES_PER_NODE: usize = 12;
/// The part of its value that the item needing the most nodes gains while a node is filled.
const URGE: f64 = 0.5;
/// A load that is ahead of the pace counts for this much, so it wins only against poor ones.
const OFF_PACE: f64 = 0.9;

/// How far a search for the best load goes.
#[derive(Clone, Copy)]
pub(super) struct Effort {
    /// The most shapes to fill once one has given a load.
    pub shapes: usize,
    /// By how much the hopes for each shape are varied at random.
    pub noise: f64,
    /// Give up once the nodes cost this much more than their contents are worth.
    pub waste: f64,
}

/// How the values that steer a search depart from the true ones.
#[derive(Clone, Copy)]
pub(super) struct Perturbation {
    /// The part that the largest item gains. Taking it first leaves small ones for the last nodes.
    pub large: f64,
    /// The part by which each value is varied at random.
    pub noise: f64,
    /// While a limit for each node calls for more nodes, the most that one may cost, in even parts
    /// of what is left. Otherwise a few large nodes take all else, and the rest stay nearly empty.
    pub pace: f64,
}

/// What the pace asks of the next node.
struct Placement {
    /// The values to fill it by, raised for the items that need the most nodes.
    urged: Vec<f64>,
    ceiling: f64,
}

impl Perturbation {
    pub const PLAIN: Self = Self { large: 0.02, noise: 0.0, pace: f64::INFINITY };
}

impl<const D: usize> Search<'_, D> {
    /// Packs as much of the remaining items as the limits allow, without drawing on them.
    pub(super) fn build_all(
        &mut self,
        mut remaining: Vec<(usize, u32)>,
        perturbation: Perturbation,
    ) -> Vec<IdenticalNodes> {
        let care = Effort { shapes: SHAPES_PER_NODE, noise: 0.0, waste: f64::INFINITY };
        self.build(&mut remaining, perturbation, care)
    }

    /// How many nodes some of an item need because of its limit for each, beyond the first.
    fn extra_nodes(&self, (item, count): (usize, u32)) -> u32 {
        count.saturating_sub(1) / self.problem.items[item].most_on_a_node()
    }

    fn biased_values(&mut self, remaining: &Remaining, perturbation: Perturbation) -> Vec<f64> {
        let largest =
            remaining.iter().map(|(item, _)| self.values[*item]).fold(f64::MIN_POSITIVE, f64::max);
        let mut values = self.values.clone();
        for (item, _) in remaining {
            let factor = (1.0 + perturbation.large * (values[*item] / largest).sqrt())
                * (1.0 + perturbation.noise * self.random.f64());
            values[*item] *= factor / ((1.0 + perturbation.large) * (1.0 + perturbation.noise));
        }
        values
    }

    /// Moves items from the remaining items, which are sorted, into batches. Limits are left as
    /// found.
    pub(super) fn build(
        &mut self,
        remaining: &mut Vec<(usize, u32)>,
        perturbation: Perturbation,
        care: Effort,
    ) -> Vec<IdenticalNodes> {
        let values = self.biased_values(remaining, perturbation);
        let vary = |promise: &f64| promise * (1.0 + care.noise * self.random.f64());
        let mut hopes: Vec<f64> = self.promise.iter().map(vary).collect();
        let mut batches = Vec::new();
        let mut waste = 0.0;
        remaining.retain(|(_, count)| *count > 0);
        while !remaining.is_empty() {
            let step = self.step(remaining, &values, perturbation.pace);
            let Some(load) = self.best_load(remaining, &values, &step, &mut hopes, care.shapes)
            else {
                break;
            };
            let batch = IdenticalNodes { nodes: self.repeats(&load, remaining), load };
            let price = self.problem.shapes[batch.load.shape].price;
            waste += (price - self.worth(&batch.load.items)) * f64::from(batch.nodes);
            if waste > care.waste {
                break;
            }
            take(remaining, &batch);
            remaining.retain(|(_, count)| *count > 0);
            self.use_limits(std::slice::from_ref(&batch), 1);
            batches.push(batch);
        }
        self.use_limits(&batches, -1);
        batches
    }

    fn step(&self, remaining: &Remaining, values: &[f64], pace: f64) -> Placement {
        let extra = f64::from(remaining.iter().map(|it| self.extra_nodes(*it)).max().unwrap_or(0));
        let mut step = Placement { urged: values.to_vec(), ceiling: f64::INFINITY };
        if extra > 0.0 && pace.is_finite() {
            step.ceiling = pace * self.worth(remaining) / (extra + 1.0);
            for &(item, count) in remaining {
                step.urged[item] *= 1.0 + URGE * f64::from(self.extra_nodes((item, count))) / extra;
            }
        }
        step
    }

    /// A shape's loads get no better as the remaining items shrinks, so its last result stands as
    /// its hope, and only shapes whose hope beats the best load so far are filled.
    fn best_load(
        &mut self,
        remaining: &Remaining,
        values: &[f64],
        step: &Placement,
        hopes: &mut [f64],
        most: usize,
    ) -> Option<Load> {
        let problem = self.problem;
        let in_stock: Vec<f64> = (problem.profiles.iter())
            .map(|profile| {
                let admitted =
                    remaining.iter().filter(|(item, _)| profile.has(problem.items[*item].class));
                admitted.map(|(item, count)| values[*item] * f64::from(*count)).sum()
            })
            .collect();
        let paced =
            |shape: usize| if problem.shapes[shape].price > step.ceiling { OFF_PACE } else { 1.0 };
        let mut queue: Vec<(f64, usize)> = (problem.shapes.iter().enumerate())
            .map(|(index, it)| {
                (paced(index) * hopes[index].min(in_stock[it.profile] / it.price), index)
            })
            .filter(|(hope, shape)| *hope > 0.0 && self.affordable(*shape) > 0)
            .collect();
        self.filler.work +=
            (problem.profiles.len() * remaining.len() + 3 * problem.shapes.len()) as u64;
        let (mut best, mut best_ratio, mut filled) = (None, 0.0, 0);
        while filled < most || best.is_none() {
            self.filler.work += queue.len() as u64 / 2;
            let Some(shape) = take_most_hopeful(&mut queue) else { break };
            let (mut load, _) = self.filler.fill(shape, remaining, &step.urged);
            let worth = worth(values, &load.items);
            hopes[shape] = worth / problem.shapes[shape].price;
            if load.items.is_empty() {
                continue;
            }
            filled += 1;
            self.shrink(&mut load);
            let ratio = paced(load.shape) * worth / problem.shapes[load.shape].price;
            if ratio > best_ratio {
                (best, best_ratio) = (Some(load), ratio);
                queue.retain(|(hope, _)| *hope > ratio);
            }
        }
        best
    }

    /// Moves a load to the cheapest shape that holds it.
    pub(super) fn shrink(&mut self, load: &mut Load) {
        let problem = self.problem;
        let mut size = [0.0; D];
        for (item, count) in &load.items {
            add(&mut size, &problem.items[*item].size, f64::from(*count));
        }
        let least = worth(&self.values, &load.items) * 0.9;
        let first = problem.shapes.partition_point(|it| it.price < least).min(load.shape);
        self.filler.work += (load.shape - first + load.items.len()) as u64;
        let suits = |shape: &usize| {
            let it = &problem.shapes[*shape];
            fits(&size, &it.room)
                && load.items.iter().all(|(item, _)| problem.admits(*shape, *item))
                && (!it.accelerated
                    || load.items.iter().any(|(item, _)| problem.items[*item].accelerated))
                && self.affordable(*shape) > 0
        };
        load.shape = (first..load.shape).find(suits).unwrap_or(load.shape);
    }

    /// How many nodes with this load the remaining items and the limits allow.
    pub(super) fn repeats(&self, load: &Load, remaining: &Remaining) -> u32 {
        let each = load.items.iter().map(|(item, count)| {
            position(remaining, *item).map_or(0, |at| remaining[at].1 / count)
        });
        each.fold(self.affordable(load.shape), u32::min)
    }
}

fn take_most_hopeful(queue: &mut Vec<(f64, usize)>) -> Option<usize> {
    let most = (0..queue.len()).reduce(|a, b| if queue[b].0 > queue[a].0 { b } else { a })?;
    Some(queue.swap_remove(most).1)
}

pub(super) fn position(remaining: &Remaining, item: usize) -> Option<usize> {
    remaining.binary_search_by_key(&item, |(item, _)| *item).ok()
}

/// Removes a batch's items from the remaining items.
pub(super) fn take(remaining: &mut Remaining, batch: &IdenticalNodes) {
    for (item, count) in &batch.load.items {
        if let Some(at) = position(remaining, *item) {
            remaining[at].1 -= count * batch.nodes;
        }
    }
}
