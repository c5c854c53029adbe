//! Gives berths to pods that no host has room for, and gathers them into lots.
//!
//! Rules over hosts cannot be settled yet, as the nodes are still to be chosen. Pods that must
//! share a node become one thing of a lot, and limits for a node become ties.

use std::cmp::Reverse;
use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::Seating;
use crate::binpack::{Tie, tidied};
use crate::scheduling::capacity::Lot;
use crate::scheduling::domain_choices::Berth;
use crate::scheduling::offerings::Filter;
use crate::scheduling::resource_vec;
use crate::scheduling::topology::{HOST, Rule, Test};

/// A group's wish to share a node with other pods.
pub(super) struct Company {
    rules: Vec<Rule>,
    /// The lots that have such pods, the one to try next first.
    lots: VecDeque<usize>,
}

impl<'m> Seating<'m, '_> {
    /// The rules over hosts that bind a group on new nodes.
    fn host_rules(&self, group: usize) -> impl Iterator<Item = &'m Rule> + use<'m> {
        let (topology, relaxed) = (&self.model.topology, self.lessons.relaxed[group]);
        let rules =
            topology.roles[group].rules.iter().filter(move |it| it.weight.is_none() || !relaxed);
        rules.filter(|it| topology.key_of(it) == HOST)
    }

    pub(super) fn company(&self, group: usize) -> Company {
        let counters = &self.model.topology.counters;
        // A wish for a daemon's company is met by the berth.
        let near = self
            .host_rules(group)
            .filter(|it| it.test == Test::Near && counters[it.counter].daemons.is_empty());
        let mut rules: Vec<Rule> = near.copied().collect();
        if rules.iter().any(|it| it.weight.is_none()) {
            rules.retain(|it| it.weight.is_none());
        }
        let meets = |lot: &Lot, rule: &Rule| {
            lot.members
                .iter()
                .any(|(it, _)| counters[rule.counter].members.binary_search(it).is_ok())
        };
        let lots = (0..self.lots.len()).take_while(|_| !rules.is_empty());
        let lots =
            lots.filter(|lot| rules.iter().all(|rule| meets(&self.lots[*lot], rule))).collect();
        Company { rules, lots }
    }

    /// Gives a berth to the next pod of a group, or to all if they are free to go anywhere.
    pub(super) fn berth(&mut self, group: usize, keys: &[usize], company: &mut Company) -> bool {
        let wanted = self.left[group].min(self.lessons.quota[group] - self.berthed[group]);
        let berths = &self.model.berths[group];
        let open = berths
            .iter()
            .enumerate()
            .filter(|(_, it)| wanted > 0 && self.allows(group, keys, &it.domains));
        let ranked = open.map(|(index, berth)| (self.rank(group, keys, berth), index));
        let best = if company.rules.is_empty() {
            ranked.min()
        } else {
            let mut ranked: Vec<_> = ranked.collect();
            ranked.sort_unstable();
            if !ranked.is_empty()
                && self.join_company(group, ranked.iter().map(|it| &berths[it.1]), company)
            {
                return true;
            }
            let may_be_alone =
                company.rules.iter().all(|it| it.weight.is_some() || self.counts.is_first(it));
            ranked.first().copied().filter(|_| may_be_alone)
        };
        let Some((_, berth)) = best else { return false };
        let count = if keys.is_empty() && company.rules.is_empty() { wanted } else { 1 };
        let lot = self.lot_for(group, berth);
        self.lots[lot].count += count;
        if company.rules.iter().any(|it| it.counts_itself) {
            company.lots.push_back(lot);
        }
        self.note(group, &berths[berth], count);
        true
    }

    /// The lowest is best: by preferences, then by leaving the most open to others, then by price.
    fn rank(
        &self,
        group: usize,
        keys: &[usize],
        berth: &Berth,
    ) -> (i64, usize, u32, Reverse<u32>, usize) {
        let (model, topology) = (self.model, &self.model.topology);
        let missed = self
            .broken(group, keys, &berth.domains)
            .flatten()
            .chain([berth.missed])
            .map(i64::from)
            .sum();
        let strands_a_follower = |(counter, domain): &&(usize, usize)| {
            let subjects = topology.counters[*counter]
                .subjects
                .iter()
                .flat_map(|it| &topology.roles[*it].rules);
            topology.counters[*counter].scope.is_none()
                && self.counts.domains[*counter].binary_search(domain).is_err()
                && subjects.into_iter().any(|it| it.counter == *counter && it.test == Test::Near)
        };
        (
            if self.lessons.relaxed[group] { 0 } else { missed },
            berth.counted.iter().filter(strands_a_follower).count(),
            self.crowding(group, keys, &berth.domains),
            Reverse(model.shop.pools[model.shop.market.site(berth.best).pool].weight()),
            berth.best,
        )
    }

    fn filter<'b>(&self, group: usize, berth: &'b Berth) -> &'b Filter {
        if self.lessons.relaxed[group] { &berth.filter } else { &berth.preferred }
    }

    fn lot_for(&mut self, group: usize, berth: usize) -> usize {
        if let Some(known) = self.lot_of.get(&(group, berth)) {
            return *known;
        }
        let model = self.model;
        let filter = Rc::clone(self.filter(group, &model.berths[group][berth]));
        let priority = model.groups[group].needs().priority;
        self.lots.push(Lot {
            members: vec![(group, 1)],
            priority,
            ..Lot::new(0, model.requests[group].clone(), filter)
        });
        self.lot_of.insert((group, berth), self.lots.len() - 1);
        self.lots.len() - 1
    }

    /// Adds a pod to one thing of a lot that has the company it wants. Lots take turns.
    fn join_company<'b>(
        &mut self,
        group: usize,
        berths: impl Iterator<Item = &'b Berth> + Clone,
        company: &mut Company,
    ) -> bool {
        let market = &self.model.shop.market;
        let mut turn = 0;
        while let Some(&index) = company.lots.get(turn) {
            let mut joined = Lot { count: 1, ..self.lots[index].clone() };
            joined.members = tidied([joined.members, vec![(group, 1)]].concat());
            joined.priority = joined.priority.max(self.model.groups[group].needs().priority);
            resource_vec::add(&mut joined.request, &self.model.requests[group], 1);
            let holds = |offers: &_| {
                market.cheapest(&market.available.and(offers), &joined.request).is_some()
            };
            if self.lots[index].count == 0
                || self.ties(&joined.members).any(|it| it.adds > it.most)
                || !holds(&joined.filter)
            {
                company.lots.remove(turn);
                continue;
            }
            let mut options =
                berths.clone().map(|berth| (berth, joined.filter.and(self.filter(group, berth))));
            let Some((berth, filter)) = options.find(|(_, filter)| holds(filter)) else {
                turn += 1;
                continue;
            };
            self.lots[index].count -= 1;
            self.lots.push(Lot { filter: market.intern(filter), ..joined });
            company.lots.push_back(self.lots.len() - 1);
            self.note(group, berth, 1);
            return true;
        }
        false
    }

    fn note(&mut self, group: usize, berth: &Berth, pods: u32) {
        let topology = &self.model.topology;
        self.left[group] -= pods;
        self.berthed[group] += pods;
        for (counter, domain) in &berth.counted {
            self.counts.add(*counter, *domain, pods);
        }
        for counter in
            topology.roles[group].counted_by.iter().filter(|it| topology.counters[**it].key == HOST)
        {
            self.counts.add_unplaced(*counter, pods);
        }
    }

    /// What some pods together add to, and allow of, each counter over hosts.
    fn ties(&self, members: &[(usize, u32)]) -> impl Iterator<Item = Tie> + use<> {
        let topology = &self.model.topology;
        let mut ties = BTreeMap::new();
        let loose = |tally| Tie { tally, adds: 0, most: u32::MAX };
        for &(group, count) in members {
            for &counter in topology.roles[group]
                .counted_by
                .iter()
                .filter(|it| topology.counters[**it].key == HOST)
            {
                ties.entry(counter).or_insert(loose(counter)).adds += count;
            }
            for (counter, most) in
                self.host_rules(group).filter_map(|it| Some((it.counter, it.most_on_new_node()?)))
            {
                let tie = ties.entry(counter).or_insert(loose(counter));
                tie.most = tie.most.min(most);
            }
        }
        ties.into_values()
    }

    /// Gives each lot its ties. One that binds only a group's own pods is a plain limit for a node,
    /// since the group's lots lie in different domains and never meet.
    pub(super) fn tie_lots(&mut self) {
        self.lots.retain(|lot| lot.count > 0);
        let ties: Vec<Vec<Tie>> =
            self.lots.iter().map(|lot| self.ties(&lot.members).collect()).collect();
        // By tally: whether anything limits it, and its only user if it has just one.
        let mut uses: BTreeMap<usize, (bool, Option<&[_]>)> = BTreeMap::new();
        for (lot, tie) in self
            .lots
            .iter()
            .zip(&ties)
            .flat_map(|(lot, ties)| ties.iter().map(move |tie| (lot, tie)))
        {
            let own = Some(lot.members.as_slice()).filter(|it| matches!(it, [(_, 1)]));
            let (limited, only) = uses.entry(tie.tally).or_insert((false, own));
            *limited |= tie.most < u32::MAX;
            *only = only.filter(|_| *only == own);
        }
        let uses: BTreeMap<_, _> = uses
            .into_iter()
            .map(|(tally, (limited, only))| (tally, (limited, only.is_some())))
            .collect();
        for (lot, ties) in self.lots.iter_mut().zip(ties) {
            for tie in ties {
                match uses[&tie.tally] {
                    (false, _) => {}
                    (true, true) => {
                        lot.per_node =
                            lot.per_node.min(tie.most.checked_div(tie.adds).unwrap_or(u32::MAX))
                    }
                    (true, false) => lot.ties.push(tie),
                }
            }
        }
    }
}
