//! Where new nodes could take a group's pods.
//!
//! A berth fixes the value of each label that a rule of the group, or a rule about it, looks at:
//! usually just the zone. Once a pod has a berth, any node of it keeps every such rule.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use drover_api::{Operator, Requirement, TaintEffect};

use super::capacity::Shop;
use super::demand::Group;
use super::limits::Ledger;
use super::offerings::{Filter, Market};
use super::pools::Pool;
use super::resource_vec::Vector;
use super::topology::{HOST, Rule, Test, Topology};
use crate::bitset::Bits;

/// The domain in each of a group's wide keys, or none where nodes lack the label.
pub(super) type Domains = Vec<Option<usize>>;

#[derive(Clone)]
pub(super) struct Berth {
    pub domains: Domains,
    pub filter: Filter,
    /// The part of the filter that meets as many of the pod's node preferences as any can.
    pub preferred: Filter,
    /// The weight of the preferences that it cannot meet.
    pub missed: i32,
    /// The cheapest offer of the heaviest pool, which tells how good a berth it is.
    pub best: usize,
    /// Each counter over a wide key that counts a pod here, and the domain.
    pub counted: Vec<(usize, usize)>,
}

/// The berths of each group. Their domains become known to the group's rules.
pub(super) fn find(
    shop: &Shop,
    ledger: &Ledger,
    groups: &[Group],
    requests: &[Vector],
    topology: &mut Topology,
) -> Vec<Vec<Berth>> {
    let growing = shop.market.of_pools(&shop.pools, |pool| pool.spec.replicas.is_none());
    let usable = shop.usable(&growing, ledger);
    let mut known = HashMap::new();
    let mut all = Vec::new();
    for (index, (group, request)) in groups.iter().zip(requests).enumerate() {
        if group.untried || group.blocked().is_some() {
            all.push(Vec::new());
            continue;
        }
        let keys = topology.wide_keys(index);
        let allowed = shop
            .market
            .intern(allowed(shop, group, &topology.roles[index].rules, topology).and(&growing));
        let likeness = (Rc::as_ptr(&allowed), request, keys.clone());
        let plain = known
            .entry(likeness)
            .or_insert_with(|| divide(shop, &allowed, &usable, request, &keys, topology));
        let mut berths: Vec<Berth> = plain.clone();
        for berth in &mut berths {
            prefer(berth, shop, group, &usable, request);
            count(berth, &shop.market, index, &keys, topology);
            for rule in &topology.roles[index].rules {
                let at = keys.iter().position(|key| *key == topology.counters[rule.counter].key);
                if let Some(domain) = at.and_then(|at| berth.domains[at]) {
                    topology.counts.include(rule.counter, domain);
                }
            }
        }
        all.push(berths);
    }
    all
}

/// The offers that a group's pods could run on, whatever else is there.
fn allowed(shop: &Shop, group: &Group, rules: &[Rule], topology: &Topology) -> Bits {
    let market = &shop.market;
    let suiting = market.as_asked(market.suiting(group.needs(), &shop.pools), group.needs());
    let offers = group.mounts.reach.iter().fold(suiting, |offers, it| market.matching(&offers, it));
    rules.iter().fold(offers, |offers, rule| by_rule(&offers, rule, market, topology))
}

/// Those of some offers that a rule does not rule out from the start.
pub(super) fn by_rule(offers: &Bits, rule: &Rule, market: &Market, topology: &Topology) -> Bits {
    let counter = &topology.counters[rule.counter];
    let with_daemons =
        || counter.daemons.iter().fold(market.none(), |all, it| all.or(&market.of_daemon[*it]));
    match rule.test {
        _ if rule.weight.is_some() => offers.clone(),
        Test::Apart if counter.key == HOST => offers.minus(&with_daemons()),
        Test::Near if counter.key == HOST && !counter.daemons.is_empty() => {
            offers.and(&with_daemons())
        }
        Test::Apart => offers.clone(),
        _ => offers.and(&market.meeting(&Requirement::new(
            &topology.keys[counter.key].name,
            Operator::Exists,
            &[],
        ))),
    }
}

fn divide(
    shop: &Shop,
    allowed: &Filter,
    usable: &Bits,
    request: &[i64],
    keys: &[usize],
    topology: &Topology,
) -> Vec<Berth> {
    let market = &shop.market;
    let mut parts: BTreeMap<Domains, Bits> = BTreeMap::new();
    if keys.is_empty() {
        parts.insert(Domains::new(), Bits::clone(allowed));
    } else {
        let mut domains = Domains::new();
        for offer in allowed.iter() {
            domains.clear();
            domains.extend(keys.iter().map(|key| topology.keys[*key].of_offer[offer]));
            match parts.get_mut(&domains) {
                Some(part) => part.insert(offer),
                None => drop(parts.insert(domains.clone(), Bits::of(market.offers.len(), [offer]))),
            }
        }
    }
    let berth = |(domains, part): (Domains, Bits)| {
        let best = best(shop, &part.and(usable), request)?;
        let filter = market.intern(part);
        Some(Berth {
            domains,
            preferred: Rc::clone(&filter),
            filter,
            missed: 0,
            best,
            counted: Vec::new(),
        })
    };
    parts.into_iter().filter_map(berth).collect()
}

fn best(shop: &Shop, offers: &Bits, request: &[i64]) -> Option<usize> {
    let of_pool = |(pool, own): (&Pool, &Bits)| {
        Some((Reverse(pool.weight()), shop.market.cheapest(&offers.and(own), request)?))
    };
    shop.pools.iter().zip(&shop.market.of_pool).filter_map(of_pool).min().map(|(_, offer)| offer)
}

/// Narrows a berth by each preference that some node could meet, from the heaviest.
fn prefer(berth: &mut Berth, shop: &Shop, group: &Group, usable: &Bits, request: &[i64]) {
    let (market, needs) = (&shop.market, group.needs());
    let shies = |pool: &Pool| {
        let taints = &pool.spec.template.spec.taints;
        taints.iter().any(|it| it.effect == TaintEffect::PreferNoSchedule && !needs.tolerates(it))
    };
    let mut preferences: Vec<_> = (needs.node_preferences.iter())
        .map(|(weight, selector)| {
            (*weight, market.matching(&berth.filter, std::slice::from_ref(selector)))
        })
        .collect();
    preferences.sort_by_key(|(weight, _)| Reverse(*weight));
    preferences.extend(
        shop.pools
            .iter()
            .any(shies)
            .then(|| (1, market.of_pools(&shop.pools, |pool| !shies(pool)))),
    );
    for (weight, offers) in preferences {
        let narrowed = berth.preferred.and(&offers);
        match best(shop, &narrowed.and(usable), request) {
            Some(offer) => (berth.preferred, berth.best) = (market.intern(narrowed), offer),
            None => berth.missed = berth.missed.saturating_add(weight),
        }
    }
}

/// Notes which counters count a pod in this berth. Where a spread looks at only some of its nodes,
/// the berth is narrowed to one side, so that the count is certain.
fn count(berth: &mut Berth, market: &Market, group: usize, keys: &[usize], topology: &Topology) {
    for &index in &topology.roles[group].counted_by {
        let counter = &topology.counters[index];
        let Some(domain) =
            keys.iter().position(|key| *key == counter.key).and_then(|at| berth.domains[at])
        else {
            continue;
        };
        let scope = counter
            .scope
            .as_ref()
            .map(|it| &it.offers)
            .filter(|scope| !scope.includes(&berth.filter));
        if let Some(scope) = scope {
            let side = |offers: &Bits| {
                market.intern(if scope.has(berth.best) {
                    offers.and(scope)
                } else {
                    offers.minus(scope)
                })
            };
            (berth.filter, berth.preferred) = (side(&berth.filter), side(&berth.preferred));
        }
        if scope.is_none_or(|scope| scope.has(berth.best)) {
            berth.counted.push((index, domain));
        }
    }
}
