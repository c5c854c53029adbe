//! Assigns pods to nodes that exist or are on their way.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;

use super::Scheduler;
use crate::scheduling::domain_choices::Domains;
use crate::scheduling::topology::{HOST, Rule, RuleKind};
use crate::scheduling::{resource_vec, static_capacity};

impl Scheduler<'_, '_> {
    /// Every host that may suit a group, with no limit on its slots.
    pub(super) fn every_host(&self, group: usize) -> Vec<(usize, u32)> {
        let constraints = &self.model.topology.constraints[group];
        let is_free = constraints.rules.is_empty() && constraints.counted_by.is_empty();
        let hosts = self.with_room(group);
        let hosts = hosts.iter().copied().filter(|host| !is_free || self.suits(group, *host));
        // With no rule to turn a slot down, as many hosts as pods are enough.
        hosts
            .take(if is_free { self.left[group] as usize } else { usize::MAX })
            .map(|host| (host, u32::MAX))
            .collect()
    }

    /// Each Job is a group of its own, but few requests differ and few nodes have room.
    pub(super) fn with_room(&self, group: usize) -> Rc<[usize]> {
        let (hosts, request) = (&self.model.hosts, &self.model.requests[group]);
        let has_room =
            |it: &usize| hosts[*it].takes_pods() && resource_vec::fits(request, &hosts[*it].free);
        let mut known = self.with_room.borrow_mut();
        Rc::clone(
            known.entry(request).or_insert_with(|| (0..hosts.len()).filter(has_room).collect()),
        )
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
            && host.new_node.is_none_or(|new_node| self.keeps_min_values(group, new_node))
    }

    fn keeps_min_values(&self, group: usize, new_node: usize) -> bool {
        let new_node = &self.model.launches.new_nodes[new_node];
        new_node.alternatives.is_empty() || {
            let alike = static_capacity::alike(self.model, new_node, group);
            new_node.alternatives.iter().all(|offer| alike.has(*offer))
        }
    }

    /// Places a group's pods on the given slots, which are used up, and failing that, if
    /// `may_launch`, in domain choices. Each pod goes to the emptiest domain that its rules allow.
    pub(super) fn place(&mut self, group: usize, slots: &mut [(usize, u32)], may_launch: bool) {
        let topology = &self.model.topology;
        let keys = topology.domain_keys(group);
        let mut by_domain: BTreeMap<Domains, VecDeque<usize>> = BTreeMap::new();
        for (slot, &(host, _)) in slots.iter().enumerate().filter(|(_, it)| self.suits(group, it.0))
        {
            let domains = keys.iter().map(|key| topology.keys[*key].of_host[host]).collect();
            by_domain.entry(domains).or_default().push_back(slot);
        }
        let mut affinity = self.affinity(group);
        while self.left[group] > 0 {
            for queue in by_domain.values_mut() {
                while queue
                    .front()
                    .is_some_and(|slot| slots[*slot].1 == 0 || !self.takes(group, slots[*slot].0))
                {
                    queue.pop_front();
                }
            }
            let open = by_domain.iter().filter(|(domains, _)| self.allows(group, &keys, domains));
            let best = open
                .filter_map(|(domains, queue)| {
                    Some((self.crowding(group, &keys, domains, |_| true), *queue.front()?))
                })
                .min();
            match best {
                Some((_, slot)) => {
                    slots[slot].1 -= 1;
                    self.assign(group, slots[slot].0);
                }
                None if may_launch && self.add_to_new_node(group, &keys, &mut affinity) => {}
                None => break,
            }
        }
    }

    /// Whether a host has room for one more pod, and the rules over hosts let it in.
    pub(super) fn takes(&self, group: usize, host: usize) -> bool {
        let topology = &self.model.topology;
        let mut rules = topology.constraints[group]
            .rules
            .iter()
            .filter(|it| it.weight.is_none() && topology.key_of(it) == HOST);
        resource_vec::fits(&self.model.requests[group], &self.free[host])
            && rules.all(|it| self.counts.allows(it, Some(host), self.may_grow))
    }

    /// Whether the required rules over keys other than the hostname let one more pod into these
    /// domains.
    pub(super) fn allows(&self, group: usize, keys: &[usize], domains: &Domains) -> bool {
        self.broken(group, keys, domains).all(|it| it.weight.is_some())
    }

    /// Each rule over a key other than the hostname that one more pod in these domains would break.
    pub(super) fn broken<'s>(
        &'s self,
        group: usize,
        keys: &'s [usize],
        domains: &'s Domains,
    ) -> impl Iterator<Item = &'s Rule> + 's {
        let topology = &self.model.topology;
        topology.constraints[group].rules.iter().filter_map(move |rule| {
            let at = keys.iter().position(|key| *key == topology.key_of(rule))?;
            (!self.counts.allows(rule, domains[at], false)).then_some(rule)
        })
    }

    /// How many pods these domains have, by the spreads that the group has or is counted in.
    pub(super) fn crowding(
        &self,
        group: usize,
        keys: &[usize],
        domains: &Domains,
        counts: impl Fn(usize) -> bool,
    ) -> u32 {
        let topology = &self.model.topology;
        let constraints = &topology.constraints[group];
        let own = constraints
            .rules
            .iter()
            .filter(|it| matches!(it.test, RuleKind::Spread { .. }))
            .map(|it| it.counter);
        let others = constraints
            .counted_by
            .iter()
            .copied()
            .filter(|it| topology.counters[*it].scope.is_some());
        let in_domain = |counter: usize| {
            let at = keys.iter().position(|key| *key == topology.counters[counter].key)?;
            Some(self.counts.get(counter, domains[at]?))
        };
        own.chain(others).filter(|it| counts(*it)).filter_map(in_domain).sum()
    }

    pub(super) fn assign(&mut self, group: usize, host: usize) {
        let topology = &self.model.topology;
        self.left[group] -= 1;
        resource_vec::add(&mut self.free[host], &self.model.requests[group], -1);
        match self.assigned[host].last_mut() {
            Some((last, count)) if *last == group => *count += 1,
            _ => self.assigned[host].push((group, 1)),
        }
        for &index in &topology.constraints[group].counted_by {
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
