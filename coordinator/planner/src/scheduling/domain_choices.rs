//! Where new nodes could take a group's pods.
//!
//! A domain choice fixes the value of each label that a rule of the group, or a rule about it,
//! looks at: usually just the zone. Once a pod has a domain choice, any node of it keeps every such
//! rule.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use drover_api::{Operator, Requirement, TaintEffect};

use super::capacity::CapacityPlanner;
use super::limits::RemainingLimits;
use super::offerings::{OfferingIndex, OfferingSet};
use super::pod_groups::EquivalentPods;
use super::pools::Pool;
use super::resource_vec::ResourceVec;
use super::topology::{DomainCounter, HOST, Rule, RuleKind, Topology};
use crate::bitset::BitSet;

/// The domain in each of a group's keys other than the hostname, or none where nodes lack the
/// label.
pub(super) type Domains = Vec<Option<usize>>;

#[derive(Clone)]
pub(super) struct DomainChoice {
    pub domains: Domains,
    pub filter: OfferingSet,
    /// The part of the filter that meets as many of the pod's node preferences as any can.
    pub preferred: OfferingSet,
    /// The weight of the preferences that it cannot meet.
    pub missed: i32,
    /// The cheapest offer of the heaviest pool, which tells how good a domain choice it is.
    pub best: usize,
    /// Each counter over a key other than the hostname that counts a pod here, and the domain.
    pub counted: Vec<(usize, usize)>,
    /// The affinities that the new node's own daemons meet.
    pub met_by_daemons: Vec<Rule>,
}

/// The domain choices of each group. Their domains become known to the group's rules.
pub(super) fn find(
    capacity: &CapacityPlanner,
    remaining: &RemainingLimits,
    groups: &[EquivalentPods],
    requests: &[ResourceVec],
    topology: &mut Topology,
) -> Vec<Vec<DomainChoice>> {
    let growing = capacity.offerings.of_pools(&capacity.pools, |pool| pool.spec.replicas.is_none());
    let usable = capacity.usable(&growing, remaining);
    let mut known = HashMap::new();
    let mut all = Vec::new();
    for (index, (group, request)) in groups.iter().zip(requests).enumerate() {
        if group.awaits_scheduler || group.blocked().is_some() {
            all.push(Vec::new());
            continue;
        }
        let keys = topology.domain_keys(index);
        let allowed = capacity.offerings.intern(
            allowed(capacity, group, &topology.constraints[index].rules, topology).and(&growing),
        );
        let likeness = (Rc::as_ptr(&allowed), request, keys.clone());
        let plain = known
            .entry(likeness)
            .or_insert_with(|| divide(capacity, &allowed, &usable, request, &keys, topology));
        let mut choices: Vec<DomainChoice> = plain.clone();
        for choice in &mut choices {
            for rule in &topology.constraints[index].rules {
                let counter = &topology.counters[rule.counter];
                if rule.test == RuleKind::Affinity
                    && rule.weight.is_none()
                    && !counter.daemons.is_empty()
                {
                    let narrowed = choice.filter.and(&with_daemons(counter, &capacity.offerings));
                    if let Some(offer) = best(capacity, &narrowed.and(&usable), request) {
                        (choice.filter, choice.best) = (capacity.offerings.intern(narrowed), offer);
                        choice.preferred = Rc::clone(&choice.filter);
                        choice.met_by_daemons.push(*rule);
                    }
                }
            }
            prefer(choice, capacity, group, &usable, request);
            count(choice, &capacity.offerings, index, &keys, topology);
            for rule in &topology.constraints[index].rules {
                let at = keys.iter().position(|key| *key == topology.counters[rule.counter].key);
                if let Some(domain) = at.and_then(|at| choice.domains[at]) {
                    topology.counts.include(rule.counter, domain);
                }
            }
        }
        all.push(choices);
    }
    all
}

/// The offers that a group's pods could run on, whatever else is there.
fn allowed(
    capacity: &CapacityPlanner,
    group: &EquivalentPods,
    rules: &[Rule],
    topology: &Topology,
) -> BitSet {
    let offerings = &capacity.offerings;
    let suiting =
        offerings.as_asked(offerings.suiting(group.needs(), &capacity.pools), group.needs());
    let offers =
        group.mounts.reach.iter().fold(suiting, |offers, it| offerings.matching(&offers, it));
    rules.iter().fold(offers, |offers, rule| by_rule(&offers, rule, offerings, topology))
}

/// Those of some offers that a rule does not rule out from the start.
pub(super) fn by_rule(
    offers: &BitSet,
    rule: &Rule,
    offerings: &OfferingIndex,
    topology: &Topology,
) -> BitSet {
    let counter = &topology.counters[rule.counter];
    let labelled = || {
        offerings.meeting(&Requirement::new(
            &topology.keys[counter.key].name,
            Operator::Exists,
            &[],
        ))
    };
    match rule.test {
        _ if rule.weight.is_some() => offers.clone(),
        RuleKind::AntiAffinity => offers.minus(&with_daemons(counter, offerings).and(&labelled())),
        RuleKind::Affinity if counter.key == HOST && !counter.daemons.is_empty() => {
            offers.and(&with_daemons(counter, offerings))
        }
        _ => offers.and(&labelled()),
    }
}

/// The offers whose nodes would run a daemon that the counter counts.
fn with_daemons(counter: &DomainCounter, offerings: &OfferingIndex) -> BitSet {
    counter.daemons.iter().fold(offerings.none(), |all, it| all.or(&offerings.of_daemon[*it]))
}

fn divide(
    capacity: &CapacityPlanner,
    allowed: &OfferingSet,
    usable: &BitSet,
    request: &[i64],
    keys: &[usize],
    topology: &Topology,
) -> Vec<DomainChoice> {
    let offerings = &capacity.offerings;
    let mut parts: BTreeMap<Domains, BitSet> = BTreeMap::new();
    if keys.is_empty() {
        parts.insert(Domains::new(), BitSet::clone(allowed));
    } else {
        let mut domains = Domains::new();
        for offer in allowed.iter() {
            domains.clear();
            domains.extend(keys.iter().map(|key| topology.keys[*key].of_offer[offer]));
            match parts.get_mut(&domains) {
                Some(part) => part.insert(offer),
                None => {
                    drop(parts.insert(domains.clone(), BitSet::of(offerings.offers.len(), [offer])))
                }
            }
        }
    }
    let choice = |(domains, part): (Domains, BitSet)| {
        let best = best(capacity, &part.and(usable), request)?;
        let filter = offerings.intern(part);
        Some(DomainChoice {
            domains,
            preferred: Rc::clone(&filter),
            filter,
            missed: 0,
            best,
            counted: Vec::new(),
            met_by_daemons: Vec::new(),
        })
    };
    parts.into_iter().filter_map(choice).collect()
}

fn best(capacity: &CapacityPlanner, offers: &BitSet, request: &[i64]) -> Option<usize> {
    let of_pool = |(pool, own): (&Pool, &BitSet)| {
        Some((Reverse(pool.weight()), capacity.offerings.cheapest(&offers.and(own), request)?))
    };
    capacity
        .pools
        .iter()
        .zip(&capacity.offerings.of_pool)
        .filter_map(of_pool)
        .min()
        .map(|(_, offer)| offer)
}

/// Narrows a domain choice by each preference that some node could meet, from the heaviest.
fn prefer(
    choice: &mut DomainChoice,
    capacity: &CapacityPlanner,
    group: &EquivalentPods,
    usable: &BitSet,
    request: &[i64],
) {
    let (offerings, needs) = (&capacity.offerings, group.needs());
    let repels = |pool: &Pool| {
        let taints = &pool.spec.template.spec.taints;
        taints.iter().any(|it| it.effect == TaintEffect::PreferNoSchedule && !needs.tolerates(it))
    };
    let mut preferences: Vec<_> = (needs.node_preferences.iter())
        .map(|(weight, selector)| {
            (*weight, offerings.matching(&choice.filter, std::slice::from_ref(selector)))
        })
        .collect();
    preferences.sort_by_key(|(weight, _)| Reverse(*weight));
    preferences.extend(
        capacity
            .pools
            .iter()
            .any(repels)
            .then(|| (1, offerings.of_pools(&capacity.pools, |pool| !repels(pool)))),
    );
    for (weight, offers) in preferences {
        let narrowed = choice.preferred.and(&offers);
        match best(capacity, &narrowed.and(usable), request) {
            Some(offer) => (choice.preferred, choice.best) = (offerings.intern(narrowed), offer),
            None => choice.missed = choice.missed.saturating_add(weight),
        }
    }
}

/// Notes which counters count a pod in this domain choice. Where a spread looks at only some of its
/// nodes, the domain choice is narrowed to one side, so that the count is certain.
fn count(
    choice: &mut DomainChoice,
    offerings: &OfferingIndex,
    group: usize,
    keys: &[usize],
    topology: &Topology,
) {
    for &index in &topology.constraints[group].counted_by {
        let counter = &topology.counters[index];
        let Some(domain) =
            keys.iter().position(|key| *key == counter.key).and_then(|at| choice.domains[at])
        else {
            continue;
        };
        let scope = counter
            .scope
            .as_ref()
            .map(|it| &it.offers)
            .filter(|scope| !scope.includes(&choice.filter));
        if let Some(scope) = scope {
            let side = |offers: &BitSet| {
                offerings.intern(if scope.has(choice.best) {
                    offers.and(scope)
                } else {
                    offers.minus(scope)
                })
            };
            (choice.filter, choice.preferred) = (side(&choice.filter), side(&choice.preferred));
        }
        if scope.is_none_or(|scope| scope.has(choice.best)) {
            choice.counted.push((index, domain));
        }
    }
}
