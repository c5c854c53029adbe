//! Seats pods on nodes that exist or are on their way.

use std::collections::{BTreeMap, VecDeque};

use super::Seating;
use crate::scheduling::domain_choices::Domains;
use crate::scheduling::topology::{HOST, Test};
use crate::scheduling::{resource_vec, static_capacity};

impl Seating<'_, '_> {
    /// Every host that suits a group, with no limit on its seats.
    pub(super) fn every_host(&self, group: usize) -> Vec<(usize, u32)> {
        let role = &self.model.topology.roles[group];
        let is_free = role.rules.is_empty() && role.counted_by.is_empty();
        let hosts = (0..self.model.hosts.len()).filter(|host| self.suits(group, *host));
        // With no rule to turn a seat down, as many hosts as pods are enough.
        hosts
            .take(if is_free { self.left[group] as usize } else { usize::MAX })
            .map(|host| (host, u32::MAX))
            .collect()
    }

    pub(super) fn suits(&self, group: usize, index: usize) -> bool {
        let (host, it) = (&self.model.hosts[index], &self.model.groups[group]);
        host.takes_pods()
            && resource_vec::fits(&self.model.requests[group], &self.free[index])
            && it
                .refusal
                .is_none_or(|refusal| it.pod.node.is_some() || !host.was_open_at(refusal.at))
            && host.suits(it.needs())
            && it.mounts.reach.iter().all(|selectors| host.matches_one(selectors))
            && host.purchase.is_none_or(|purchase| self.keeps_min_values(group, purchase))
    }

    fn keeps_min_values(&self, group: usize, purchase: usize) -> bool {
        let purchase = &self.model.basket.purchases[purchase];
        purchase.witnesses.is_empty() || {
            let alike = static_capacity::alike(self.model, purchase, group);
            purchase.witnesses.iter().all(|offer| alike.has(*offer))
        }
    }

    /// Places a group's pods on the given seats, which are used up, and failing that, if
    /// `may_launch`, in berths. Each pod goes to the emptiest domain that its rules allow.
    pub(super) fn place(&mut self, group: usize, seats: &mut [(usize, u32)], may_launch: bool) {
        let topology = &self.model.topology;
        let keys = topology.wide_keys(group);
        let mut benches: BTreeMap<Domains, VecDeque<usize>> = BTreeMap::new();
        for (seat, &(host, _)) in seats.iter().enumerate().filter(|(_, it)| self.suits(group, it.0))
        {
            let domains = keys.iter().map(|key| topology.keys[*key].of_host[host]).collect();
            benches.entry(domains).or_default().push_back(seat);
        }
        let mut company = self.company(group);
        while self.left[group] > 0 {
            for bench in benches.values_mut() {
                while bench
                    .front()
                    .is_some_and(|seat| seats[*seat].1 == 0 || !self.takes(group, seats[*seat].0))
                {
                    bench.pop_front();
                }
            }
            let open = benches.iter().filter(|(domains, _)| self.allows(group, &keys, domains));
            let best = open
                .filter_map(|(domains, bench)| {
                    Some((self.crowding(group, &keys, domains), *bench.front()?))
                })
                .min();
            match best {
                Some((_, seat)) => {
                    seats[seat].1 -= 1;
                    self.seat(group, seats[seat].0);
                }
                None if may_launch && self.berth(group, &keys, &mut company) => {}
                None => break,
            }
        }
    }

    /// Whether a host has room for one more pod, and the rules over hosts let it in.
    pub(super) fn takes(&self, group: usize, host: usize) -> bool {
        let topology = &self.model.topology;
        let mut rules = topology.roles[group]
            .rules
            .iter()
            .filter(|it| it.weight.is_none() && topology.key_of(it) == HOST);
        resource_vec::fits(&self.model.requests[group], &self.free[host])
            && rules.all(|it| self.counts.allows(it, Some(host), self.may_grow))
    }

    /// Whether the required rules over wide keys let one more pod into these domains.
    pub(super) fn allows(&self, group: usize, keys: &[usize], domains: &Domains) -> bool {
        self.broken(group, keys, domains).all(|weight| weight.is_some())
    }

    /// The weight of each rule over a wide key that one more pod in these domains would break.
    pub(super) fn broken<'s>(
        &'s self,
        group: usize,
        keys: &'s [usize],
        domains: &'s Domains,
    ) -> impl Iterator<Item = Option<i32>> + 's {
        let topology = &self.model.topology;
        topology.roles[group].rules.iter().filter_map(move |rule| {
            let at = keys.iter().position(|key| *key == topology.key_of(rule))?;
            (!self.counts.allows(rule, domains[at], false)).then_some(rule.weight)
        })
    }

    /// How many pods these domains have, by the spreads that the group has or is counted in.
    pub(super) fn crowding(&self, group: usize, keys: &[usize], domains: &Domains) -> u32 {
        let topology = &self.model.topology;
        let role = &topology.roles[group];
        let own = role
            .rules
            .iter()
            .filter(|it| matches!(it.test, Test::Spread { .. }))
            .map(|it| it.counter);
        let others =
            role.counted_by.iter().copied().filter(|it| topology.counters[*it].scope.is_some());
        let in_domain = |counter: usize| {
            let at = keys.iter().position(|key| *key == topology.counters[counter].key)?;
            Some(self.counts.get(counter, domains[at]?))
        };
        own.chain(others).filter_map(in_domain).sum()
    }

    pub(super) fn seat(&mut self, group: usize, host: usize) {
        let topology = &self.model.topology;
        self.left[group] -= 1;
        resource_vec::add(&mut self.free[host], &self.model.requests[group], -1);
        match self.seated[host].last_mut() {
            Some((last, count)) if *last == group => *count += 1,
            _ => self.seated[host].push((group, 1)),
        }
        for &index in &topology.roles[group].counted_by {
            let counter = &topology.counters[index];
            let domain = topology.keys[counter.key].of_host[host];
            if let Some(domain) =
                domain.filter(|_| counter.scope.as_ref().is_none_or(|it| it.hosts.has(host)))
            {
                self.counts.add(index, domain, 1);
            }
        }
    }
}
