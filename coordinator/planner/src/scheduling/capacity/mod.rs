//! Buys new nodes for lots of pods, under the pools' policies. Pods' rules have by now become
//! filters and ties, so nothing here knows of topology.

mod packing;
mod policy;
mod ratio;
mod shapes;

use std::collections::BTreeMap;
use std::rc::Rc;

use drover_api::CapacityType;

use super::limits::{Budgets, Draws, Ledger};
use super::offerings::{Filter, Market};
use super::pools::Pool;
use super::resource_vec::{self, Dims, Vector};
use crate::binpack::{Tie, tidied};
use crate::bitset::Bits;
use crate::output::Purpose;

/// A zone that has all of a pool's spot capacity weighs as this much dearer than one with none.
const SPOT_ZONE_CROWDING: f64 = 0.5;
/// On demand, crowding only decides between equal prices.
const ZONE_TIE_BREAK: f64 = 1e-6;

pub(super) struct Shop<'a> {
    pub pools: Vec<Pool<'a>>,
    pub market: Market<'a>,
    pub budgets: Budgets<'a>,
    pub dims: Dims,
}

/// Like things that need new nodes. One thing is a pod, or pods that must share a node.
#[derive(Clone)]
pub(super) struct Lot {
    pub count: u32,
    /// The groups in one thing, and how many pods of each. None for spare room.
    pub members: Vec<(usize, u32)>,
    pub request: Vector,
    pub filter: Filter,
    pub per_node: u32,
    pub ties: Vec<Tie>,
    pub priority: i32,
}

impl Lot {
    pub fn new(count: u32, request: Vector, filter: Filter) -> Self {
        Self {
            count,
            members: Vec::new(),
            request,
            filter,
            per_node: u32::MAX,
            ties: Vec::new(),
            priority: 0,
        }
    }
}

/// Lots, by index, and how many of each.
pub(super) type Order = Vec<(usize, u32)>;

/// A node that packing proposes.
struct Draft {
    offer: usize,
    witnesses: Rc<[usize]>,
    draws: Draws,
    contents: Order,
}

/// A node to launch.
#[derive(Clone)]
pub(super) struct Purchase {
    pub offer: usize,
    /// Offers that hold its load and that the launch must list, to meet `minValues`.
    pub witnesses: Rc<[usize]>,
    /// The offers that all of its pods accept.
    pub allowed: Filter,
    pub load: Vector,
    pub draws: Draws,
    pub contents: Order,
    /// Groups and how many pods of each.
    pub pods: Vec<(usize, u32)>,
    /// Units of headroom, by their key in `plannedPods`.
    pub spare: BTreeMap<String, u32>,
    pub purpose: Purpose,
}

/// What has been bought, and the ledger after it.
#[derive(Clone, Default)]
pub(super) struct Basket {
    pub ledger: Ledger,
    pub purchases: Vec<Purchase>,
}

/// One round of buying.
#[derive(Clone, Copy)]
struct Buyer<'s, 'a> {
    shop: &'s Shop<'a>,
    lots: &'s [Lot],
    purpose: Purpose,
}

impl Shop<'_> {
    /// Adds nodes for the lots to the basket, and returns what no node could be had for.
    pub fn buy(&self, lots: &[Lot], purpose: Purpose, basket: &mut Basket) -> Order {
        let order = lots.iter().enumerate().map(|(index, lot)| (index, lot.count)).collect();
        Buyer { shop: self, lots, purpose }.by_weight(tidied(order), basket)
    }

    /// Those of some offers that are available and within the limits.
    pub fn usable(&self, offers: &Bits, ledger: &Ledger) -> Bits {
        let available = offers.and(&self.market.available);
        if ledger.left.is_empty() {
            return available;
        }
        available.filter(|offer| ledger.short_of(&self.draws(offer)).is_none())
    }

    pub fn draws(&self, offer: usize) -> Draws {
        self.budgets.draws(offer, &self.market, &self.pools)
    }
}

impl Buyer<'_, '_> {
    fn commit(&self, draft: Draft, basket: &mut Basket) {
        let market = &self.shop.market;
        let mut load = vec![0; self.shop.dims.len()];
        let mut pods = Vec::new();
        let mut filters: Vec<&Filter> = Vec::new();
        for &(lot, count) in &draft.contents {
            let lot = &self.lots[lot];
            resource_vec::add(&mut load, &lot.request, count.into());
            pods.extend(lot.members.iter().map(|(group, each)| (*group, each * count)));
            if !filters.iter().any(|known| Rc::ptr_eq(known, &lot.filter)) {
                filters.push(&lot.filter);
            }
        }
        let allowed =
            market.intern(filters.iter().fold(market.available.clone(), |all, it| all.and(it)));
        let offer = self.least_crowded(draft.offer, &allowed, &load, &basket.ledger);
        basket.ledger.record(offer, &draft.draws, market);
        basket.purchases.push(Purchase {
            offer,
            witnesses: draft.witnesses,
            allowed,
            load,
            draws: draft.draws,
            contents: draft.contents,
            pods: tidied(pods),
            spare: BTreeMap::new(),
            purpose: self.purpose,
        });
    }

    /// The same instance type in the zone where the pool has least, price considered.
    fn least_crowded(
        &self,
        offer: usize,
        allowed: &Filter,
        load: &[i64],
        ledger: &Ledger,
    ) -> usize {
        let market = &self.shop.market;
        let (pool, kind) = (market.site(offer).pool, market.site(offer).capacity_type);
        let zones = || ledger.fleets[pool].zones.iter().filter(|((it, _), _)| *it == kind);
        let total = zones().map(|(_, vcpus)| vcpus).sum::<f64>().max(1.0);
        let weight = if kind == CapacityType::Spot { SPOT_ZONE_CROWDING } else { ZONE_TIE_BREAK };
        let cost = |offer: &usize| {
            let here = zones().find(|((_, zone), _)| *zone == market.site(*offer).zone);
            market.offers[*offer].cost
                * (1.0 + weight * here.map_or(0.0, |(_, vcpus)| vcpus / total))
        };
        let suitable =
            market.in_each_zone(offer).filter(|it| allowed.has(*it) && market.holds(*it, load));
        suitable.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(offer)
    }
}
