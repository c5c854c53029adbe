//! Gives domain choices to pods that no host has room for, and gathers them into demands.
//!
//! Rules over hosts cannot be settled yet, as the nodes are still to be chosen. Pods that must
//! share a node become one thing of a demand, and limits for a node become per-node limits.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use drover_cloud::digest::fingerprint;
use fastrand::Rng;

use super::Scheduler;
use crate::binpack::{PerNodeLimit, merge_counts};
use crate::scheduling::capacity::Demand;
use crate::scheduling::domain_choices::DomainChoice;
use crate::scheduling::offerings::OfferingSet;
use crate::scheduling::resource_vec;
use crate::scheduling::topology::{HOST, Rule, RuleKind};

/// A group's wish to share a node with other pods.
pub(super) struct HostAffinity {
    rules: Vec<Rule>,
    /// The demands that have such pods, the one to try next first.
    demands: VecDeque<usize>,
}

impl<'m> Scheduler<'m, '_> {
    /// The rules over hosts that bind a group on new nodes.
    fn host_rules(&self, group: usize) -> impl Iterator<Item = &'m Rule> + use<'m> {
        let (topology, relaxed) = (&self.model.topology, self.relaxations.relaxed[group]);
        let rules = topology.constraints[group]
            .rules
            .iter()
            .filter(move |it| it.weight.is_none() || !relaxed);
        rules.filter(|it| topology.key_of(it) == HOST)
    }

    pub(super) fn affinity(&self, group: usize) -> HostAffinity {
        let counters = &self.model.topology.counters;
        // A wish for a daemon's company is met by the domain choice.
        let near = self
            .host_rules(group)
            .filter(|it| it.test == RuleKind::Affinity && counters[it.counter].daemons.is_empty());
        let mut rules: Vec<Rule> = near.copied().collect();
        if rules.iter().any(|it| it.weight.is_none()) {
            rules.retain(|it| it.weight.is_none());
        }
        let meets = |demand: &Demand, rule: &Rule| {
            demand
                .members
                .iter()
                .any(|(it, _)| counters[rule.counter].members.binary_search(it).is_ok())
        };
        let demands = (0..self.demands.len()).take_while(|_| !rules.is_empty());
        let demands = demands
            .filter(|demand| rules.iter().all(|rule| meets(&self.demands[*demand], rule)))
            .collect();
        HostAffinity { rules, demands }
    }

    /// Gives a domain choice to the next pod of a group, or to all if they are free to go anywhere.
    pub(super) fn add_to_new_node(
        &mut self,
        group: usize,
        keys: &[usize],
        affinity: &mut HostAffinity,
    ) -> bool {
        let wanted = self.left[group].min(self.relaxations.quota[group] - self.on_new_nodes[group]);
        let choices = &self.model.choices[group];
        let open = choices.iter().enumerate().filter(|(_, it)| {
            wanted > 0 && self.broken_in(group, keys, it).all(|it| it.weight.is_some())
        });
        let ranked = open.map(|(index, choice)| (self.rank(group, keys, choice), index));
        let best = if affinity.rules.is_empty() {
            ranked.min()
        } else {
            let mut ranked: Vec<_> = ranked.collect();
            ranked.sort_unstable();
            if !ranked.is_empty()
                && self.add_by_affinity(group, ranked.iter().map(|it| &choices[it.1]), affinity)
            {
                return true;
            }
            let may_be_alone =
                affinity.rules.iter().all(|it| it.weight.is_some() || self.counts.is_first(it));
            ranked.first().copied().filter(|_| may_be_alone)
        };
        let Some((_, choice)) = best else { return false };
        let count = if keys.is_empty() && affinity.rules.is_empty() { wanted } else { 1 };
        let demand = self.demand_for(group, choice);
        self.demands[demand].count += count;
        if affinity.rules.iter().any(|it| it.counts_itself) {
            affinity.demands.push_back(demand);
        }
        self.note(group, &choices[choice], count);
        true
    }

    fn broken_in<'s>(
        &'s self,
        group: usize,
        keys: &'s [usize],
        choice: &'s DomainChoice,
    ) -> impl Iterator<Item = &'s Rule> {
        self.broken(group, keys, &choice.domains).filter(|it| !choice.met_by_daemons.contains(it))
    }

    /// The lowest is best: by preferences, then by leaving the most open to others, then by weight
    /// and price. Its own spreads count only where they would be broken.
    fn rank(
        &self,
        group: usize,
        keys: &[usize],
        choice: &DomainChoice,
    ) -> (Option<u64>, i64, usize, u32, Reverse<u32>, usize) {
        let (model, topology) = (self.model, &self.model.topology);
        let missed = self
            .broken_in(group, keys, choice)
            .filter_map(|it| it.weight)
            .chain([choice.missed])
            .map(i64::from)
            .sum();
        let strands_a_follower = |(counter, domain): &&(usize, usize)| {
            let subjects = topology.counters[*counter]
                .subjects
                .iter()
                .flat_map(|it| &topology.constraints[*it].rules);
            topology.counters[*counter].scope.is_none()
                && self.counts.domains[*counter].binary_search(domain).is_err()
                && subjects
                    .into_iter()
                    .any(|it| it.counter == *counter && it.test == RuleKind::Affinity)
        };
        let rules = &topology.constraints[group].rules;
        let is_of_others = |counter| rules.iter().all(|it| it.counter != counter);
        (
            self.relaxations.seeds[group]
                .map(|seed| Rng::with_seed(fingerprint(&(seed, &choice.domains))).u64(..)),
            if self.relaxations.relaxed[group] { 0 } else { missed },
            choice.counted.iter().filter(strands_a_follower).count(),
            self.crowding(group, keys, &choice.domains, is_of_others),
            Reverse(
                model.capacity.pools[model.capacity.offerings.template(choice.best).pool].weight(),
            ),
            choice.best,
        )
    }

    fn filter<'b>(&self, group: usize, choice: &'b DomainChoice) -> &'b OfferingSet {
        if self.relaxations.relaxed[group] { &choice.filter } else { &choice.preferred }
    }

    fn demand_for(&mut self, group: usize, choice: usize) -> usize {
        if let Some(known) = self.demand_of.get(&(group, choice)) {
            return *known;
        }
        let model = self.model;
        let filter = Rc::clone(self.filter(group, &model.choices[group][choice]));
        let priority = self.priority(group);
        self.demands.push(Demand {
            members: vec![(group, 1)],
            priority,
            ..Demand::new(0, model.requests[group].clone(), filter)
        });
        self.demand_of.insert((group, choice), self.demands.len() - 1);
        self.demands.len() - 1
    }

    /// Adds a pod to one thing of a demand that has the company it wants. Demands take turns.
    fn add_by_affinity<'b>(
        &mut self,
        group: usize,
        choices: impl Iterator<Item = &'b DomainChoice> + Clone,
        affinity: &mut HostAffinity,
    ) -> bool {
        let offerings = &self.model.capacity.offerings;
        let mut turn = 0;
        while let Some(&index) = affinity.demands.get(turn) {
            let mut joined = Demand { count: 1, ..self.demands[index].clone() };
            joined.members = merge_counts([joined.members, vec![(group, 1)]].concat());
            joined.priority = joined.priority.max(self.priority(group));
            resource_vec::add(&mut joined.request, &self.model.requests[group], 1);
            let holds = |offers: &_| {
                offerings.cheapest(&offerings.available.and(offers), &joined.request).is_some()
            };
            if self.demands[index].count == 0
                || self.node_limits(&joined.members).any(|it| it.adds > it.most)
                || !holds(&joined.filter)
            {
                affinity.demands.remove(turn);
                continue;
            }
            let mut options = choices
                .clone()
                .map(|choice| (choice, joined.filter.and(self.filter(group, choice))));
            let Some((choice, filter)) = options.find(|(_, filter)| holds(filter)) else {
                turn += 1;
                continue;
            };
            self.demands[index].count -= 1;
            self.demands.push(Demand { filter: offerings.intern(filter), ..joined });
            affinity.demands.push_back(self.demands.len() - 1);
            self.note(group, choice, 1);
            return true;
        }
        false
    }

    fn note(&mut self, group: usize, choice: &DomainChoice, pods: u32) {
        let topology = &self.model.topology;
        self.left[group] -= pods;
        self.on_new_nodes[group] += pods;
        for (counter, domain) in &choice.counted {
            self.counts.add(*counter, *domain, pods);
        }
        for counter in topology.constraints[group]
            .counted_by
            .iter()
            .filter(|it| topology.counters[**it].key == HOST)
        {
            self.counts.add_unplaced(*counter, pods);
        }
    }

    /// What some pods together add to, and allow of, each counter over hosts.
    fn node_limits(&self, members: &[(usize, u32)]) -> impl Iterator<Item = PerNodeLimit> + use<> {
        let topology = &self.model.topology;
        let mut node_limits = BTreeMap::new();
        let loose = |tally| PerNodeLimit { tally, adds: 0, most: u32::MAX };
        for &(group, count) in members {
            for &counter in topology.constraints[group]
                .counted_by
                .iter()
                .filter(|it| topology.counters[**it].key == HOST)
            {
                node_limits.entry(counter).or_insert(loose(counter)).adds += count;
            }
            for (counter, most) in self
                .host_rules(group)
                .filter_map(|it| Some((it.counter, it.most_on_new_node(&self.counts)?)))
            {
                let node_limit = node_limits.entry(counter).or_insert(loose(counter));
                node_limit.most = node_limit.most.min(most);
            }
        }
        node_limits.into_values()
    }

    /// Gives each demand its per-node limits. One that binds only a group's own pods is a plain
    /// limit for a node, since the group's demands lie in different domains and never meet.
    pub(super) fn add_node_limits(&mut self) {
        self.demands.retain(|demand| demand.count > 0);
        let node_limits: Vec<Vec<PerNodeLimit>> =
            self.demands.iter().map(|demand| self.node_limits(&demand.members).collect()).collect();
        // By tally: whether anything limits it, and its only user if it has just one.
        let mut uses: BTreeMap<usize, (bool, Option<&[_]>)> = BTreeMap::new();
        for (demand, node_limit) in
            self.demands.iter().zip(&node_limits).flat_map(|(demand, node_limits)| {
                node_limits.iter().map(move |node_limit| (demand, node_limit))
            })
        {
            let own = Some(demand.members.as_slice()).filter(|it| matches!(it, [(_, 1)]));
            let (limited, only) = uses.entry(node_limit.tally).or_insert((false, own));
            *limited |= node_limit.most < u32::MAX;
            *only = only.filter(|_| *only == own);
        }
        let uses: BTreeMap<_, _> = uses
            .into_iter()
            .map(|(tally, (limited, only))| (tally, (limited, only.is_some())))
            .collect();
        for (demand, node_limits) in self.demands.iter_mut().zip(node_limits) {
            for node_limit in node_limits {
                match uses[&node_limit.tally] {
                    (false, _) => {}
                    (true, true) => {
                        demand.per_node = demand
                            .per_node
                            .min(node_limit.most.checked_div(node_limit.adds).unwrap_or(u32::MAX))
                    }
                    (true, false) => demand.node_limits.push(node_limit),
                }
            }
        }
    }
}
