//! Decides which pool and which kind of capacity each pod goes to.
//!
//! Pools are tried by weight. Within a weight, reservations are used first, then the cheapest pool
//! or the pools that share, and within a pool the on-demand base, then spot and on-demand in their
//! ratio. Whatever one step cannot buy goes to the next in the same plan.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::CapacityType;

use super::ratio::Side;
use super::{Basket, Buyer, Order};
use crate::binpack::tidied;
use crate::bitset::Bits;

/// No instance type should have more than this part of a pool's spot vCPUs...
const SPOT_TYPE_SHARE: f64 = 1.0 / 3.0;
/// ...or this many, since splitting a small pool further costs more in overhead than it protects.
const SPOT_TYPE_FLOOR: f64 = 16.0;
/// Each round settles at least one instance type, and three or four usually suffice.
const SPOT_ROUNDS: usize = 6;
/// Base nodes are there to outlast spot, not to carry the load, so they are kept small.
const BASE_NODE_VCPUS: f64 = 16.0;
/// A node that is larger or more crowded than wished weighs as this much dearer.
const UNWISHED: f64 = 1.5;

/// Pools that are bought from together: one with a policy of its own, or all that have none.
struct Unit {
    pools: Vec<usize>,
    offers: Bits,
    share: Option<u32>,
}

impl Buyer<'_, '_> {
    pub(super) fn by_weight(&self, mut order: Order, basket: &mut Basket) -> Order {
        let (pools, market) = (&self.shop.pools, &self.shop.market);
        let weights: BTreeSet<u32> = pools.iter().map(|pool| pool.weight()).collect();
        for weight in weights.into_iter().rev() {
            let tier = market.of_pools(pools, |pool| pool.weight() == weight);
            order =
                self.buy_all(order, &tier.and(&market.bought_as(CapacityType::Reserved)), basket);
            order = self.among_units(order, &self.units(weight), basket);
        }
        order
    }

    fn units(&self, weight: u32) -> Vec<Unit> {
        let (pools, market) = (&self.shop.pools, &self.shop.market);
        let mut members: BTreeMap<Option<usize>, Vec<usize>> = BTreeMap::new();
        for (index, pool) in pools.iter().enumerate() {
            if pool.weight() == weight && !market.of_pool[index].is_empty() {
                let has_policy = pool.spec.share.is_some() || pool.spec.spot.is_some();
                members.entry(has_policy.then_some(index)).or_default().push(index);
            }
        }
        let unit = |(own, members): (Option<usize>, Vec<usize>)| {
            let offers = members.iter().fold(market.none(), |all, it| all.or(&market.of_pool[*it]));
            let offers = offers.minus(&market.bought_as(CapacityType::Reserved));
            Unit { pools: members, offers, share: own.and_then(|it| pools[it].spec.share) }
        };
        members.into_iter().map(unit).collect()
    }

    fn among_units(&self, order: Order, units: &[Unit], basket: &mut Basket) -> Order {
        if let [only] = units {
            return self.in_unit(order, only, basket);
        }
        let estimates: Vec<_> = units
            .iter()
            .map(|unit| self.estimates(&order, &self.usable(&unit.offers, basket)))
            .collect();
        let mut orders = vec![Order::new(); units.len()];
        let (mut shared, mut left) = (Order::new(), Order::new());
        for (position, line) in order.into_iter().enumerate() {
            let costs = estimates
                .iter()
                .enumerate()
                .filter_map(|(unit, it)| Some((unit, it[position]?.cost)));
            match costs.min_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((unit, _)) if units[unit].share.is_some() => shared.push(line),
                Some((unit, _)) => orders[unit].push(line),
                None => left.push(line),
            }
        }
        for (order, unit) in orders.into_iter().zip(units) {
            left.extend(self.in_unit(order, unit, basket));
        }
        let sharing: Vec<_> = units.iter().filter_map(|unit| Some((unit, unit.share?))).collect();
        let sides: Vec<_> = (sharing.iter())
            .map(|(unit, share)| Side {
                offers: self.usable(&unit.offers, basket),
                weight: f64::from(*share),
                has: basket.ledger.fleets[unit.pools[0]].vcpus(),
            })
            .collect();
        left.extend(self.in_ratio(shared, &sides, basket, |side, order, basket| {
            self.in_unit(order, sharing[side].0, basket)
        }));
        units.iter().fold(tidied(left), |left, unit| self.in_unit(left, unit, basket))
    }

    fn in_unit(&self, order: Order, unit: &Unit, basket: &mut Basket) -> Order {
        let market = &self.shop.market;
        let spot = unit.offers.and(&market.bought_as(CapacityType::Spot));
        let on_demand = unit.offers.minus(&spot);
        if order.is_empty() || spot.is_empty() {
            return self.buy_all(order, &on_demand, basket);
        }
        let index = unit.pools[0];
        let pool = &self.shop.pools[index];
        let policy = pool.spec.spot.clone().unwrap_or_default();
        let base = policy.on_demand_base.unwrap_or(0) as usize;
        let missing = base.saturating_sub(basket.ledger.fleets[index].on_demand.len());
        let order = self.buy_base(order, &on_demand, missing, basket);
        // With no fallback, pods are given to spot even while it is unavailable, and wait.
        let hoped_for = if pool.falls_back() { self.usable(&spot, basket) } else { spot.clone() };
        let mut left = match policy.percentage.filter(|it| *it < 100 && !on_demand.is_empty()) {
            Some(percentage) => {
                let fleet = &basket.ledger.fleets[index];
                let above_base = fleet.on_demand.iter().skip(base).sum();
                let sides = [
                    Side {
                        offers: hoped_for.clone(),
                        weight: f64::from(percentage),
                        has: fleet.spot_vcpus(),
                    },
                    Side {
                        offers: self.usable(&on_demand, basket),
                        weight: f64::from(100 - percentage),
                        has: above_base,
                    },
                ];
                self.in_ratio(order, &sides, basket, |side, order, basket| match side {
                    0 => self.within_part_of_limits(&sides, basket, |basket| {
                        self.buy_spot(order, &spot, unit, basket)
                    }),
                    _ => self.buy_all(order, &on_demand, basket),
                })
            }
            None => {
                let (for_spot, rest) =
                    self.cheaper_on_spot(order, &hoped_for, &self.usable(&on_demand, basket));
                let left = self.buy_all(rest, &on_demand, basket);
                tidied([left, self.buy_spot(for_spot, &spot, unit, basket)].concat())
            }
        };
        if pool.falls_back() {
            left = self.buy_all(left, &on_demand, basket);
        }
        self.buy_spot(left, &spot, unit, basket)
    }

    /// Lets the first side use only its part of what the limits leave, so that the ratio holds in
    /// a pool that fills up.
    fn within_part_of_limits(
        &self,
        sides: &[Side; 2],
        basket: &mut Basket,
        buy: impl FnOnce(&mut Basket) -> Order,
    ) -> Order {
        let part = sides[1].weight / (sides[0].weight + sides[1].weight);
        let held: Vec<i64> =
            basket.ledger.left.iter().map(|left| (*left.max(&0) as f64 * part) as i64).collect();
        basket.ledger.left.iter_mut().zip(&held).for_each(|(left, held)| *left -= held);
        let left = buy(basket);
        basket.ledger.left.iter_mut().zip(&held).for_each(|(left, held)| *left += held);
        left
    }

    /// Splits off the pods for which spot is the dearer way, as when only a huge type has any.
    fn cheaper_on_spot(&self, order: Order, spot: &Bits, on_demand: &Bits) -> (Order, Order) {
        let (on_spot, otherwise) =
            (self.estimates(&order, spot), self.estimates(&order, on_demand));
        let mut cheaper = on_spot.iter().zip(&otherwise).map(|(spot, other)| {
            spot.is_some_and(|spot| other.is_none_or(|other| spot.cost <= other.cost * UNWISHED))
        });
        order.into_iter().partition(|_| cheaper.next().unwrap_or(false))
    }

    /// Buys up to `missing` on-demand nodes, and returns the rest of the order.
    fn buy_base(
        &self,
        order: Order,
        on_demand: &Bits,
        missing: usize,
        basket: &mut Basket,
    ) -> Order {
        if missing == 0 {
            return order;
        }
        let wished =
            (self.estimated_vcpus(&order, on_demand) / (missing + 1) as f64).min(BASE_NODE_VCPUS);
        let surcharge = |offer| if self.vcpus(offer) > wished { UNWISHED } else { 1.0 };
        let (mut drafts, mut left) = self.draft(order, on_demand, &basket.ledger, &surcharge);
        drafts.sort_by(|a, b| {
            (self.vcpus(a.offer) - wished).abs().total_cmp(&(self.vcpus(b.offer) - wished).abs())
        });
        left.extend(drafts.drain(missing.min(drafts.len())..).flat_map(|it| it.contents));
        drafts.into_iter().for_each(|draft| self.commit(draft, basket));
        tidied(left)
    }

    /// Buys spot nodes so that no instance type has much more than its share of them.
    fn buy_spot(&self, mut order: Order, spot: &Bits, unit: &Unit, basket: &mut Basket) -> Order {
        let market = &self.shop.market;
        let held = |basket: &Basket, offer: usize| -> f64 {
            let name = &market.instance_type(offer).name;
            unit.pools.iter().filter_map(|pool| basket.ledger.fleets[*pool].spot.get(name)).sum()
        };
        let had: f64 = unit.pools.iter().map(|pool| basket.ledger.fleets[*pool].spot_vcpus()).sum();
        let quota_for = |bought: f64| ((had + bought) * SPOT_TYPE_SHARE).max(SPOT_TYPE_FLOOR);
        let mut quota = quota_for(self.estimated_vcpus(&order, spot));
        let mut left = Order::new();
        for round in 1..=SPOT_ROUNDS {
            let crowded = spot.filter(|offer| held(basket, offer) + self.vcpus(offer) > quota);
            let surcharge = |offer| if crowded.has(offer) { UNWISHED } else { 1.0 };
            let (drafts, unbought) =
                self.draft(std::mem::take(&mut order), spot, &basket.ledger, &surcharge);
            left.extend(unbought);
            if round == 1 {
                quota = quota_for(drafts.iter().map(|it| self.vcpus(it.offer)).sum());
            }
            for draft in drafts {
                // A crowded type that was chosen in spite of its surcharge has no good rival.
                if round == SPOT_ROUNDS
                    || crowded.has(draft.offer)
                    || held(basket, draft.offer) + self.vcpus(draft.offer) <= quota
                {
                    self.commit(draft, basket);
                } else {
                    order.extend(draft.contents);
                }
            }
            order = tidied(order);
            if order.is_empty() {
                break;
            }
        }
        tidied(left)
    }

    fn buy_all(&self, order: Order, offers: &Bits, basket: &mut Basket) -> Order {
        let (drafts, left) = self.draft(order, offers, &basket.ledger, &|_| 1.0);
        drafts.into_iter().for_each(|draft| self.commit(draft, basket));
        left
    }

    fn usable(&self, offers: &Bits, basket: &Basket) -> Bits {
        self.shop.usable(offers, &basket.ledger)
    }

    pub(super) fn vcpus(&self, offer: usize) -> f64 {
        self.shop.market.instance_type(offer).vcpus.into()
    }
}
