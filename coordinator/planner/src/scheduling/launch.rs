//! Turns a purchase into a launch: its labels, and the other offerings that EC2 may choose from.

use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;

use drover_api::CapacityType;
use drover_api::labels::{EFA_INTERFACES, ZONE, ZONE_ID};
use drover_api::nodeclaim::Offering;

use super::EFA;
use super::capacity::{Basket, Purchase};
use super::limits::Draws;
use super::model::Model;
use super::offerings::{Market, Offer};
use super::resource_vec::Vector;
use crate::bitset::Bits;
use crate::cluster::Resources;
use crate::output::{Launch, PodSet};

/// Enough that some offering has capacity, and few enough to keep a claim and a request small.
const MOST_OFFERINGS: usize = 60;
/// Rather than pay more than this many times the plan's price, it is better to fail and plan anew.
const DEAREST: f64 = 2.0;
/// On demand EC2 keeps to the order of the offerings. For spot it may take any of them.
const DEAREST_SPOT: f64 = 1.2;

pub(super) fn offering(market: &Market, offer: usize) -> Offering {
    Offering {
        instance_type: market.instance_type(offer).name.clone(),
        zone: market.site(offer).zone.clone(),
        price_per_hour: market.offers[offer].price,
    }
}

/// All that decides a purchase's offerings: its offer, allowed offers, load and witnesses.
type Likeness = (usize, *const Bits, Vector, Rc<[usize]>);

pub(super) struct Launcher<'m, 'a> {
    model: &'m Model<'a>,
    /// By budget: how much more than planned each launch may take, were EC2 to choose otherwise.
    slack: Vec<i64>,
    known: HashMap<Likeness, Arc<[Offering]>>,
}

impl<'m, 'a> Launcher<'m, 'a> {
    pub fn new(model: &'m Model<'a>, basket: &Basket) -> Self {
        let mut drawers = vec![0; basket.ledger.left.len()];
        basket
            .purchases
            .iter()
            .flat_map(|it| &it.draws)
            .for_each(|(budget, _)| drawers[*budget] += 1);
        let slack = basket
            .ledger
            .left
            .iter()
            .zip(drawers)
            .map(|(left, drawers)| left.max(&0) / i64::max(drawers, 1));
        Self { model, slack: slack.collect(), known: HashMap::new() }
    }

    pub fn launch(&mut self, purchase: &Purchase, pods: Vec<PodSet>) -> Launch {
        let Model { shop, groups, .. } = self.model;
        let site = shop.market.site(purchase.offer);
        let pool = &shop.pools[site.pool];
        let mut labels = site.labels.clone();
        labels.retain(|key, _| key != ZONE && key != ZONE_ID);
        let efas = shop.dims.index(EFA).map_or(0, |dim| purchase.load[dim]);
        if efas > 0 && pool.class.is_some_and(|it| it.spec.efa_interfaces(None) == 0) {
            labels.insert(EFA_INTERFACES.to_owned(), efas.to_string());
        }
        let mut planned_pods = purchase.spare.clone();
        for (group, count) in &purchase.pods {
            *planned_pods.entry(groups[*group].key.clone()).or_default() += count;
        }
        let likeness = (
            purchase.offer,
            Rc::as_ptr(&purchase.allowed),
            purchase.load.clone(),
            Rc::clone(&purchase.witnesses),
        );
        let offerings = match self.known.get(&likeness) {
            Some(known) => Arc::clone(known),
            None => self
                .offers(purchase)
                .into_iter()
                .map(|offer| offering(&shop.market, offer))
                .collect(),
        };
        self.known.insert(likeness, Arc::clone(&offerings));
        Launch {
            pool: pool.name.to_owned(),
            class: pool.class_name().to_owned(),
            capacity_type: site.capacity_type,
            offerings,
            labels,
            size: pool.sizes.of(shop.market.instance_type(purchase.offer)),
            requested: self.requested(purchase),
            devices: (shop.dims.names().zip(&purchase.load))
                .filter(|(name, amount)| **amount > 0 && Resources::is_extended(name))
                .map(|(name, _)| name.to_owned())
                .collect(),
            pods,
            planned_pods,
            purpose: purchase.purpose,
        }
    }

    fn requested(&self, purchase: &Purchase) -> Resources {
        let Model { shop, groups, daemons, .. } = self.model;
        let mut total = Resources::default();
        for (daemon, _) in
            daemons.iter().zip(&shop.market.of_daemon).filter(|(_, it)| it.has(purchase.offer))
        {
            total.add(&daemon.requests, 1);
        }
        for (group, count) in &purchase.pods {
            total.add(&groups[*group].needs().requests, (*count).into());
        }
        total
    }

    /// The chosen offer, then the others from the cheapest.
    fn offers(&self, purchase: &Purchase) -> Vec<usize> {
        let (shop, market) = (&self.model.shop, &self.model.shop.market);
        let (chosen, site) = (purchase.offer, market.site(purchase.offer));
        let mut others: Vec<_> = purchase
            .witnesses
            .iter()
            .copied()
            .filter(|it| *it != chosen && purchase.allowed.has(*it))
            .collect();
        let within_limits = |draws: Draws| {
            draws
                .iter()
                .zip(&purchase.draws)
                .all(|((budget, amount), (_, planned))| *amount <= planned + self.slack[*budget])
        };
        let suits = |offer: &usize| {
            market.holds(*offer, &purchase.load)
                && market.site(*offer).shares_launch_with(site)
                && (market.instance_type(chosen).has_accelerator()
                    || !market.instance_type(*offer).has_accelerator())
                && (market.instance_type(chosen).is_metal()
                    || !market.instance_type(*offer).is_metal())
                && *offer != chosen
                && !purchase.witnesses.contains(offer)
                && within_limits(shop.draws(*offer))
        };
        let most = if site.capacity_type == CapacityType::Spot { DEAREST_SPOT } else { DEAREST };
        let Offer { cost, price, .. } = market.offers[chosen];
        let affordable = (purchase.allowed.iter())
            .take_while(|it| market.offers[*it].cost <= cost * most)
            .filter(|it| market.offers[*it].price <= price * most);
        others
            .extend(affordable.filter(suits).take(MOST_OFFERINGS.saturating_sub(others.len() + 1)));
        others.sort_unstable();
        others.insert(0, chosen);
        others
    }
}
