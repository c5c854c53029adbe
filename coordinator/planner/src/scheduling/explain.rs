//! Works out why something got no node, pool by pool, by applying its demands one at a time.

use std::collections::BTreeSet;

use drover_api::CapacityType;
use jiff::Timestamp;

use super::capacity::{CapacityPlanner, Demand};
use super::domain_choices::by_rule;
use super::limits::{Limit, MOST_NODES, RemainingLimits};
use super::model::Model;
use super::topology::{Counts, HOST, Rule, RuleKind};
use crate::bitset::BitSet;
use crate::catalog::describes_type;
use crate::cluster::{Selector, describe};
use crate::output::{PoolMismatch, UnschedulableReason};
use crate::snapshot::Snapshot;

/// Asks on behalf of one group.
pub(super) struct GroupDiagnoser<'m, 'a> {
    model: &'m Model<'a>,
    group: usize,
}

impl<'m, 'a> GroupDiagnoser<'m, 'a> {
    pub fn of_group(model: &'m Model<'a>, group: usize) -> Self {
        Self { model, group }
    }

    /// For pods that had a domain choice.
    pub fn why_no_node(&self, demand: &Demand, remaining: &RemainingLimits) -> UnschedulableReason {
        let Model { capacity, snapshot, now, .. } = self.model;
        self.by_pool(|pool, offers| {
            let within = offers.and(&demand.filter);
            if within.is_empty() {
                return PoolMismatch::Selector(
                    "a node where its spread, affinity or preferences put it".to_owned(),
                );
            }
            PoolDiagnoser { capacity, snapshot, now: *now, remaining, pool }
                .obstacle(&within, &demand.request)
        })
    }

    /// For pods that had none.
    pub fn why_no_domain(
        &self,
        counts: &Counts,
        remaining: &RemainingLimits,
    ) -> UnschedulableReason {
        let Model { capacity, snapshot, now, .. } = self.model;
        let by_rules = || self.broken_rule(counts).map(UnschedulableReason::Topology);
        self.model.groups[self.group].blocked().or_else(by_rules).unwrap_or_else(|| {
            let request = &self.model.requests[self.group];
            self.by_pool(|pool, offers| {
                PoolDiagnoser { capacity, snapshot, now: *now, remaining, pool }
                    .obstacle(offers, request)
            })
        })
    }

    fn by_pool(&self, otherwise: impl Fn(usize, &BitSet) -> PoolMismatch) -> UnschedulableReason {
        let pools = self.model.capacity.pools.iter().enumerate();
        let obstacle = |index| {
            self.suitable(index)
                .map_or_else(|obstacle| obstacle, |offers| otherwise(index, &offers))
        };
        UnschedulableReason::Pools(
            pools.map(|(index, pool)| (pool.name.to_owned(), obstacle(index))).collect(),
        )
    }

    /// The offers of a pool that the pod's taints, selectors and rules allow.
    fn suitable(&self, index: usize) -> Result<BitSet, PoolMismatch> {
        let Model { capacity, topology, daemons, .. } = self.model;
        let (pool, offerings, group) =
            (&capacity.pools[index], &capacity.offerings, &self.model.groups[self.group]);
        if let Some(why) = &pool.unusable {
            return Err(PoolMismatch::Unusable(why.clone()));
        }
        if let Some(taint) = group.needs().barred_by(&pool.spec.template.spec.taints) {
            return Err(PoolMismatch::Taint(taint.to_string()));
        }
        let mut offers = offerings.of_pool[index].clone();
        for selectors in group.required() {
            let matching = offerings.matching(&offers, selectors);
            if matching.is_empty() {
                let each: Vec<_> =
                    selectors.iter().map(|it| self.first_unmet(&offers, it)).collect();
                let wanted = if each.is_empty() {
                    "a node affinity with no terms".to_owned()
                } else {
                    each.join(" or ")
                };
                return Err(PoolMismatch::Selector(wanted));
            }
            offers = matching;
        }
        offers = offerings.as_asked(offers, group.needs());
        if offers.is_empty() {
            return Err(PoolMismatch::Burstable);
        }
        for rule in &topology.constraints[self.group].rules {
            offers = by_rule(&offers, rule, offerings, topology);
            let counter = &topology.counters[rule.counter];
            let daemon = counter
                .daemons
                .first()
                .map(|it| daemons[*it].pod)
                .filter(|_| counter.key == HOST || rule.test == RuleKind::AntiAffinity);
            let daemon = daemon.map(|pod| format!("{}/{}", pod.namespace, pod.name));
            match (offers.is_empty(), rule.test, daemon) {
                (false, ..) => {}
                (true, RuleKind::AntiAffinity, Some(daemon)) => {
                    return Err(PoolMismatch::DaemonSet(daemon));
                }
                (true, _, Some(daemon)) => {
                    return Err(PoolMismatch::Selector(format!(
                        "a node that runs DaemonSet {daemon}"
                    )));
                }
                (true, _, None) => {
                    return Err(PoolMismatch::Selector(format!(
                        "the label {}",
                        topology.keys[counter.key].name
                    )));
                }
            }
        }
        if pool.spec.replicas.is_some() { Err(PoolMismatch::FixedSize) } else { Ok(offers) }
    }

    fn first_unmet(&self, offers: &BitSet, selector: &Selector) -> String {
        let mut offers = offers.clone();
        let unmet = selector.0.iter().find(|it| {
            offers = offers.and(&self.model.capacity.offerings.meeting(it));
            offers.is_empty()
        });
        unmet.map(describe).unwrap_or_default()
    }

    /// The required rule that keeps the pod out of every domain choice, if it has domain choices.
    fn broken_rule(&self, counts: &Counts) -> Option<String> {
        let (topology, choices) = (&self.model.topology, &self.model.choices[self.group]);
        let keys = topology.domain_keys(self.group);
        let choices_barred =
            |rule: &&Rule| match keys.iter().position(|key| *key == topology.key_of(rule)) {
                Some(at) => {
                    choices.iter().filter(|it| !counts.allows(rule, it.domains[at], false)).count()
                }
                None => usize::from(rule.test == RuleKind::Affinity && !choices.is_empty()),
            };
        let required =
            topology.constraints[self.group].rules.iter().filter(|it| it.weight.is_none());
        let rule = required.filter(|it| choices_barred(it) > 0).max_by_key(choices_barred)?;
        let key = &topology.keys[topology.key_of(rule)];
        Some(match rule.test {
            RuleKind::AntiAffinity => format!(
                "pod anti-affinity, its own or another pod's, rules out every {} that a node can be launched in",
                key.name
            ),
            RuleKind::Affinity => format!(
                "its pod affinity needs a matching pod in the same {}, and there is none where it could have room",
                key.name
            ),
            RuleKind::Spread { max_skew, min_domains } => {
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

/// One pool, asked why it offers nothing.
pub(super) struct PoolDiagnoser<'s, 'a> {
    pub capacity: &'s CapacityPlanner<'a>,
    pub snapshot: &'s Snapshot,
    pub now: Timestamp,
    pub remaining: &'s RemainingLimits,
    pub pool: usize,
}

impl PoolDiagnoser<'_, '_> {
    /// What keeps a request off these offers of the pool.
    pub fn obstacle(&self, offers: &BitSet, request: &[i64]) -> PoolMismatch {
        let (offerings, pool) = (&self.capacity.offerings, &self.capacity.pools[self.pool]);
        if let Some(why) = &pool.unusable {
            return PoolMismatch::Unusable(why.clone());
        }
        if self.remaining.nodes_left() == 0 {
            return PoolMismatch::Unusable(format!(
                "the pools are at {MOST_NODES} nodes, the most that drover plans for"
            ));
        }
        if offers.is_empty() {
            return PoolMismatch::Burstable;
        }
        if let Some(daemon_set) = offerings.crowded_out_by(offers) {
            return PoolMismatch::DaemonSetTooLarge(daemon_set.to_owned());
        }
        let holding = offers.filter(|offer| offerings.holds(offer, request));
        if holding.is_empty() {
            return self.too_large(offers, request);
        }
        let ordinary = holding.filter(|offer| !offerings.instance_type(offer).has_accelerator());
        let holding = if ordinary.is_empty() { holding } else { ordinary };
        let available = holding.and(&offerings.available);
        let spot = holding.and(&offerings.of_capacity_type(CapacityType::Spot));
        if let Some(outage) =
            holding.iter().next().filter(|_| available.is_empty()).and_then(|it| self.outage(it))
        {
            return outage;
        }
        if !pool.falls_back() && !spot.is_empty() && spot.and(&available).is_empty() {
            return PoolMismatch::NoFallback;
        }
        let values = |key: &str| {
            available
                .iter()
                .filter_map(|offer| offerings.label(offer, key))
                .collect::<BTreeSet<_>>()
                .len()
        };
        let mut spans = pool.min_values().filter(|(key, _)| describes_type(key)).peekable();
        let first_span = spans.peek().copied();
        let min_values =
            |(key, wanted): (&str, u32)| PoolMismatch::MinValues { key: key.to_owned(), wanted };
        if let Some(short) = spans.find(|(key, wanted)| values(key) < *wanted as usize) {
            return min_values(short);
        }
        let limit =
            available.iter().find_map(|offer| self.remaining.short_of(&self.capacity.usage(offer)));
        match limit.map(|it| &self.capacity.limits.0[it]) {
            Some(Limit::OfPool { resource, .. }) => PoolMismatch::Limit((*resource).to_owned()),
            Some(Limit::Reservation(id)) => {
                PoolMismatch::Unusable(format!("the capacity reservation {id} is full"))
            }
            None => first_span.map_or(PoolMismatch::NoTypeFits, min_values),
        }
    }

    fn too_large(&self, offers: &BitSet, request: &[i64]) -> PoolMismatch {
        let mut resources = self.capacity.dims.names().zip(request).enumerate();
        let too_large = resources.find_map(|(dim, (name, wanted))| {
            let most = offers
                .iter()
                .map(|offer| self.capacity.offerings.room(offer)[dim])
                .max()
                .unwrap_or(0);
            (most < *wanted).then(|| PoolMismatch::TooLarge {
                resource: name.to_owned(),
                wanted: *wanted,
                most,
            })
        });
        too_large.unwrap_or(PoolMismatch::NoTypeFits)
    }

    fn outage(&self, offer: usize) -> Option<PoolMismatch> {
        let target = self.capacity.offerings.target(offer, &self.capacity.pools);
        let covering = self
            .snapshot
            .outages
            .iter()
            .filter(|it| self.now < it.until && it.scope.covers(&target));
        let last = covering.max_by_key(|it| it.until)?;
        Some(PoolMismatch::Outage {
            what: last.scope.to_string(),
            cause: last.cause.clone(),
            until: last.until,
        })
    }
}
