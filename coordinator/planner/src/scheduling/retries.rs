//! Plans again with other choices, where the first plan strands pods or buys more than a spread needs.
//!
//! Pods choose one after another, so one that could go anywhere may take the only zone, pool or
//! limit that a later one could use. Each retry lets the stranded pods choose earlier.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use fastrand::Rng;

use super::capacity::NewNode;
use super::existing_nodes::Stage;
use super::model::Model;
use super::scheduler::{Relaxations, Scheduler};
use super::solve::{Results, solve};
use super::topology::{HOST, RuleKind};

/// Over all retries, about this many pods are planned. A plan of any size gets one retry.
const WORK: usize = 1000;
/// This many offers to choose from are as much work as a pod.
const OFFERS_PER_POD: usize = 50;
const MOST_RETRIES: usize = 120;
/// The first retries promote the stranded. Later ones draw the order and the domains by chance.
const ORDERLY_RETRIES: usize = 2;

struct Best<'m, 'a> {
    model: &'m Model<'a>,
    relaxations: Relaxations,
    plan: Results,
}

pub(super) fn solve_with_retries(model: &Model) -> Results {
    let relaxations = Relaxations::none(model);
    let mut best = Best { model, plan: solve(model, relaxations.clone()), relaxations };
    if model.view.plans_new_nodes {
        best.fill_hostname_spreads();
        best.promote_stranded();
    }
    best.plan
}

impl Best<'_, '_> {
    /// Keeps the plan if it leaves fewer pods over, or with `or_cheaper` as many for less. Returns the
    /// groups that it strands.
    fn try_with(&mut self, relaxations: Relaxations, or_cheaper: bool) -> Vec<usize> {
        let plan = solve(self.model, relaxations.clone());
        let stranded = plan.unschedulable.iter().map(|it| it.0).collect();
        let (new, old) = (self.score(&plan), self.score(&self.plan));
        let is_better =
            if or_cheaper { new < old } else { new.0 < old.0 && self.is_found_again(&plan) };
        if is_better && keeps_floors(self.model, &plan) {
            (self.plan, self.relaxations) = (plan, relaxations);
        }
        stranded
    }

    /// Claims record only their own pods. The next plan gives out the older nodes in the usual order
    /// again, and would launch for the pods that this leaves over.
    fn is_found_again(&self, plan: &Results) -> bool {
        let mut groups = plan.assigned.iter().flatten().map(|it| it.0);
        let first = groups.next();
        plan.launches.new_nodes.is_empty()
            || plan.assigned == self.plan.assigned
            || groups.all(|it| Some(it) == first)
    }

    /// The lowest is best: by the pods left over, from the highest priority, and then by cost.
    fn score(&self, plan: &Results) -> (Vec<u32>, f64) {
        let priority = |group: usize| Reverse(self.model.groups[group].needs().priority);
        let mut left: BTreeMap<_, u32> =
            (0..self.model.groups.len()).map(|it| (priority(it), 0)).collect();
        plan.unschedulable.iter().for_each(|it| *left.entry(priority(it.0)).or_default() += it.1);
        let offers = &self.model.capacity.offerings.offers;
        let cost = plan.launches.new_nodes.iter().map(|it| offers[it.offer].cost).sum();
        (left.into_values().collect(), cost)
    }

    fn launches_for(&self, is_wanted: impl Fn(usize) -> bool) -> bool {
        self.plan.launches.new_nodes.iter().flat_map(|it| &it.pods).any(|it| is_wanted(it.0))
    }

    /// A node may have `maxSkew` more pods than the emptiest, which need not be empty if every new
    /// node gets some. So it tries with no new node, and then with each as full as the old ones.
    fn fill_hostname_spreads(&mut self) {
        let Model { topology, hosts, capacity, view, .. } = self.model;
        let level = |(index, counter): (usize, &super::topology::DomainCounter)| {
            let rules = counter.subjects.iter().flat_map(|it| &topology.constraints[*it].rules);
            let mut required =
                rules.filter(|it| it.counter == index && it.weight.is_none()).peekable();
            let is_wanted = counter.key == HOST
                && required.peek().is_some()
                && required.all(|it| matches!(it.test, RuleKind::Spread { min_domains: ..=1, .. }))
                && self.launches_for(|it| counter.subjects.contains(&it));
            let domains = topology.counts.domains[index].iter().filter(|_| is_wanted);
            let old = domains.clone().filter(|it| hosts[**it].stage != Stage::InFlight);
            let least = old.map(|it| topology.counts.get(index, *it)).min();
            (domains.count() > 0).then_some((index, least.unwrap_or(0)))
        };
        let levels: Vec<_> = topology.counters.iter().enumerate().filter_map(level).collect();
        // Spare capacity is planned later, and may add a node with none of the pods.
        let adds_spares = capacity.pools.iter().any(|it| {
            !it.headroom.is_empty() || it.min_nodes.is_some() || view.imminent(it.name).is_some()
        });
        let floors: [fn(u32) -> u32; 4] =
            [|_| u32::MAX, |it| it, |it| it.saturating_sub(1), |it| it / 2];
        for floor in floors.into_iter().filter(|_| !adds_spares) {
            if levels.iter().any(|it| floor(it.1) > 0) {
                let mut relaxations = Relaxations::none(self.model);
                levels.iter().for_each(|it| relaxations.counts.floors[it.0] = floor(it.1));
                self.try_with(relaxations, true);
            }
        }
    }

    fn promote_stranded(&mut self) {
        let model = self.model;
        if self.plan.unschedulable.is_empty() || !self.plan.has_chosen {
            return;
        }
        // Under a limit, any pod's zone may decide whose share of it the pod takes.
        let is_limited = !model.launches.remaining.left.is_empty();
        let mut relaxations = self.relaxations.clone();
        let could_run = Scheduler::could_run_alone(model, &relaxations);
        let pods: usize = model.groups.iter().map(|it| it.count as usize).sum();
        let mut stranded: Vec<_> = self.plan.unschedulable.iter().map(|it| it.0).collect();
        let size =
            pods + model.hosts.len() + model.capacity.offerings.offers.len() / OFFERS_PER_POD;
        for retry in 0..(WORK / size.max(1)).clamp(1, MOST_RETRIES) {
            let waiting = self.plan.unschedulable.iter().map(|it| it.0).filter(|it| could_run[*it]);
            let linked = model.topology.linked_to(waiting.clone());
            let competes = |it: usize| linked[it] || is_limited;
            let mut groups = (0..model.groups.len()).filter(|it| competes(*it));
            let has_rules = groups.any(|it| !model.topology.domain_keys(it).is_empty());
            let draws = retry >= ORDERLY_RETRIES;
            if waiting.count() == 0 || (retry >= 2 * ORDERLY_RETRIES && !has_rules) {
                return;
            }
            stranded.iter().for_each(|it| relaxations.promotions[*it] += 1);
            let mut random = Rng::with_seed(retry as u64);
            for group in (0..model.groups.len()).filter(|it| draws && competes(*it)) {
                relaxations.promotions[group] = random.u32(..u32::MAX / 2);
                // Now and then the groups draw alike, which keeps them on few nodes.
                relaxations.seeds[group] = Some((retry, if retry % 3 == 0 { 0 } else { group }));
            }
            stranded = self.try_with(relaxations.clone(), false);
        }
    }
}

/// Whether each node that a spread looks at gets as many pods as the plan has counted on.
fn keeps_floors(model: &Model, plan: &Results) -> bool {
    let counts = &plan.counts;
    counts.floors.iter().enumerate().filter(|it| *it.1 > 0).all(|(index, floor)| {
        let counter = &model.topology.counters[index];
        let pods = |node: &NewNode| {
            node.pods
                .iter()
                .filter(|it| counter.members.contains(&it.0))
                .map(|it| it.1)
                .sum::<u32>()
        };
        // The cloud may choose another of its offerings.
        let is_seen = |node: &&NewNode| {
            counter.scope.as_ref().is_none_or(|it| !it.offers.and(&node.allowed).is_empty())
        };
        let mut new = plan.launches.new_nodes.iter().filter(is_seen).peekable();
        let mut old = counts.domains[index].iter().map(|it| counts.get(index, *it));
        new.peek().is_none() || (new.all(|it| pods(it) >= *floor) && old.all(|it| it >= *floor))
    })
}
