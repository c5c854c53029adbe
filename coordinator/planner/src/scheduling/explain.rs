//! Works out why something got no node, pool by pool, by applying its demands one at a time.

use std::collections::BTreeSet;

use drover_api::CapacityType;
use jiff::Timestamp;

use super::capacity::{Lot, Shop};
use super::domain_choices::by_rule;
use super::limits::{Budget, Ledger};
use super::model::Model;
use super::topology::{Counts, HOST, Rule, Test};
use crate::bitset::Bits;
use crate::catalog::describes_type;
use crate::cluster::{Selector, describe};
use crate::output::{Obstacle, Reason};
use crate::snapshot::Snapshot;

/// Asks on behalf of one group.
pub(super) struct Asker<'m, 'a> {
    model: &'m Model<'a>,
    group: usize,
}

impl<'m, 'a> Asker<'m, 'a> {
    pub fn of_group(model: &'m Model<'a>, group: usize) -> Self {
        Self { model, group }
    }

    /// For pods that had a berth.
    pub fn why_not_bought(&self, lot: &Lot, ledger: &Ledger) -> Reason {
        let Model { shop, snapshot, now, .. } = self.model;
        self.by_pool(|pool, offers| {
            let within = offers.and(&lot.filter);
            if within.is_empty() {
                return Obstacle::Selector(
                    "a node where its spread, affinity or preferences put it".to_owned(),
                );
            }
            Stall { shop, snapshot, now: *now, ledger, pool }.obstacle(&within, &lot.request)
        })
    }

    /// For pods that had none.
    pub fn why_not_berthed(&self, counts: &Counts, ledger: &Ledger) -> Reason {
        let Model { shop, snapshot, now, .. } = self.model;
        let by_rules = || self.broken_rule(counts).map(Reason::Topology);
        self.model.groups[self.group].blocked().or_else(by_rules).unwrap_or_else(|| {
            let request = &self.model.requests[self.group];
            self.by_pool(|pool, offers| {
                Stall { shop, snapshot, now: *now, ledger, pool }.obstacle(offers, request)
            })
        })
    }

    fn by_pool(&self, otherwise: impl Fn(usize, &Bits) -> Obstacle) -> Reason {
        let pools = self.model.shop.pools.iter().enumerate();
        let obstacle = |index| {
            self.suitable(index)
                .map_or_else(|obstacle| obstacle, |offers| otherwise(index, &offers))
        };
        Reason::Pools(pools.map(|(index, pool)| (pool.name.to_owned(), obstacle(index))).collect())
    }

    /// The offers of a pool that the pod's taints, selectors and rules allow.
    fn suitable(&self, index: usize) -> Result<Bits, Obstacle> {
        let Model { shop, topology, daemons, .. } = self.model;
        let (pool, market, group) =
            (&shop.pools[index], &shop.market, &self.model.groups[self.group]);
        if let Some(why) = &pool.unusable {
            return Err(Obstacle::Unusable(why.clone()));
        }
        if let Some(taint) = group.needs().barred_by(&pool.spec.template.spec.taints) {
            return Err(Obstacle::Taint(taint.to_string()));
        }
        let mut offers = market.of_pool[index].clone();
        for selectors in group.required() {
            let matching = market.matching(&offers, selectors);
            if matching.is_empty() {
                let each: Vec<_> =
                    selectors.iter().map(|it| self.first_unmet(&offers, it)).collect();
                let wanted = if each.is_empty() {
                    "a node affinity with no terms".to_owned()
                } else {
                    each.join(" or ")
                };
                return Err(Obstacle::Selector(wanted));
            }
            offers = matching;
        }
        offers = market.as_asked(offers, group.needs());
        if offers.is_empty() {
            return Err(Obstacle::Burstable);
        }
        for rule in &topology.roles[self.group].rules {
            offers = by_rule(&offers, rule, market, topology);
            let counter = &topology.counters[rule.counter];
            let daemon =
                counter.daemons.first().map(|it| daemons[*it].pod).filter(|_| counter.key == HOST);
            let daemon = daemon.map(|pod| format!("{}/{}", pod.namespace, pod.name));
            match (offers.is_empty(), rule.test, daemon) {
                (false, ..) => {}
                (true, Test::Apart, Some(daemon)) => return Err(Obstacle::DaemonSet(daemon)),
                (true, _, Some(daemon)) => {
                    return Err(Obstacle::Selector(format!("a node that runs DaemonSet {daemon}")));
                }
                (true, _, None) => {
                    return Err(Obstacle::Selector(format!(
                        "the label {}",
                        topology.keys[counter.key].name
                    )));
                }
            }
        }
        if pool.spec.replicas.is_some() { Err(Obstacle::FixedSize) } else { Ok(offers) }
    }

    fn first_unmet(&self, offers: &Bits, selector: &Selector) -> String {
        let mut offers = offers.clone();
        let unmet = selector.0.iter().find(|it| {
            offers = offers.and(&self.model.shop.market.meeting(it));
            offers.is_empty()
        });
        unmet.map(describe).unwrap_or_default()
    }

    /// The required rule that keeps the pod out of every berth, if it has berths.
    fn broken_rule(&self, counts: &Counts) -> Option<String> {
        let (topology, berths) = (&self.model.topology, &self.model.berths[self.group]);
        let keys = topology.wide_keys(self.group);
        let berths_barred =
            |rule: &&Rule| match keys.iter().position(|key| *key == topology.key_of(rule)) {
                Some(at) => {
                    berths.iter().filter(|it| !counts.allows(rule, it.domains[at], false)).count()
                }
                None => usize::from(rule.test == Test::Near && !berths.is_empty()),
            };
        let required = topology.roles[self.group].rules.iter().filter(|it| it.weight.is_none());
        let rule = required.filter(|it| berths_barred(it) > 0).max_by_key(berths_barred)?;
        let key = &topology.keys[topology.key_of(rule)];
        Some(match rule.test {
            Test::Apart => format!(
                "pod anti-affinity, its own or another pod's, rules out every {} that a node can be launched in",
                key.name
            ),
            Test::Near => format!(
                "its pod affinity needs a matching pod in the same {}, and there is none where it could have room",
                key.name
            ),
            Test::Spread { max_skew, min_domains } => {
                let domains = &counts.domains[rule.counter];
                let emptiest = domains.iter().min_by_key(|it| counts.get(rule.counter, **it));
                match emptiest.filter(|_| domains.len() >= min_domains as usize) {
                    Some(domain) => format!(
                        "its spread over {} (maxSkew {max_skew}) needs the next pod in {}, where no node can be had for it",
                        key.name, key.values[*domain],
                    ),
                    None => format!(
                        "its spread over {} has minDomains {min_domains}, and only {} can be had",
                        key.name,
                        domains.len()
                    ),
                }
            }
        })
    }
}

/// One pool, asked why it sells nothing.
pub(super) struct Stall<'s, 'a> {
    pub shop: &'s Shop<'a>,
    pub snapshot: &'s Snapshot,
    pub now: Timestamp,
    pub ledger: &'s Ledger,
    pub pool: usize,
}

impl Stall<'_, '_> {
    /// What keeps a request off these offers of the pool.
    pub fn obstacle(&self, offers: &Bits, request: &[i64]) -> Obstacle {
        let (market, pool) = (&self.shop.market, &self.shop.pools[self.pool]);
        if let Some(why) = &pool.unusable {
            return Obstacle::Unusable(why.clone());
        }
        if offers.is_empty() {
            return Obstacle::Burstable;
        }
        if let Some(daemon_set) = market.crowded_out_by(offers) {
            return Obstacle::DaemonSetTooLarge(daemon_set.to_owned());
        }
        let holding = offers.filter(|offer| market.holds(offer, request));
        if holding.is_empty() {
            return self.too_large(offers, request);
        }
        let ordinary = holding.filter(|offer| !market.instance_type(offer).has_accelerator());
        let holding = if ordinary.is_empty() { holding } else { ordinary };
        let available = holding.and(&market.available);
        let spot = holding.and(&market.bought_as(CapacityType::Spot));
        if let Some(outage) =
            holding.iter().next().filter(|_| available.is_empty()).and_then(|it| self.outage(it))
        {
            return outage;
        }
        if !pool.falls_back() && !spot.is_empty() && spot.and(&available).is_empty() {
            return Obstacle::NoFallback;
        }
        let values = |key: &str| {
            available
                .iter()
                .filter_map(|offer| market.label(offer, key))
                .collect::<BTreeSet<_>>()
                .len()
        };
        let mut spans = pool.min_values().filter(|(key, _)| describes_type(key)).peekable();
        let first_span = spans.peek().copied();
        let min_values =
            |(key, wanted): (&str, u32)| Obstacle::MinValues { key: key.to_owned(), wanted };
        if let Some(short) = spans.find(|(key, wanted)| values(key) < *wanted as usize) {
            return min_values(short);
        }
        let budget =
            available.iter().find_map(|offer| self.ledger.short_of(&self.shop.draws(offer)));
        match budget.map(|it| &self.shop.budgets.0[it]) {
            Some(Budget::Limit { resource, .. }) => Obstacle::Limit((*resource).to_owned()),
            Some(Budget::Reservation(id)) => {
                Obstacle::Unusable(format!("the capacity reservation {id} is full"))
            }
            None => first_span.map_or(Obstacle::NoTypeFits, min_values),
        }
    }

    fn too_large(&self, offers: &Bits, request: &[i64]) -> Obstacle {
        let mut resources = self.shop.dims.names().zip(request).enumerate();
        let too_large = resources.find_map(|(dim, (name, wanted))| {
            let most =
                offers.iter().map(|offer| self.shop.market.room(offer)[dim]).max().unwrap_or(0);
            (most < *wanted).then(|| Obstacle::TooLarge {
                resource: name.to_owned(),
                wanted: *wanted,
                most,
            })
        });
        too_large.unwrap_or(Obstacle::NoTypeFits)
    }

    fn outage(&self, offer: usize) -> Option<Obstacle> {
        let target = self.shop.market.target(offer, &self.shop.pools);
        let covering = self
            .snapshot
            .outages
            .iter()
            .filter(|it| self.now < it.until && it.scope.covers(&target));
        let last = covering.max_by_key(|it| it.until)?;
        Some(Obstacle::Outage {
            what: last.scope.to_string(),
            cause: last.cause.clone(),
            until: last.until,
        })
    }
}
