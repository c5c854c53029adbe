//! Nodes that a pool has whether or not pods need them: `replicas` and `minNodes`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;

use super::capacity::{Basket, Lot, Purchase, Shop};
use super::daemons::Daemon;
use super::existing_nodes::{Host, Stage};
use super::explain::Stall;
use super::launch::offering;
use super::model::Model;
use super::{offering_labels, resource_vec};
use crate::bitset::Bits;
use crate::output::{Purpose, Reason, Shortfall};
use crate::snapshot::Snapshot;

pub(super) fn buy_replicas(
    shop: &Shop,
    basket: &mut Basket,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Vec<Shortfall> {
    let pools = shop.pools.iter().enumerate();
    pools
        .filter_map(|(index, pool)| {
            top_up(shop, index, pool.spec.replicas?, Purpose::Replicas, basket, snapshot, now)
        })
        .collect()
}

pub(super) fn buy_min_nodes(model: &Model, basket: &mut Basket) -> Vec<Shortfall> {
    let Model { shop, snapshot, now, .. } = model;
    let pools = shop.pools.iter().enumerate();
    pools
        .filter_map(|(index, pool)| {
            top_up(shop, index, pool.spec.min_nodes?, Purpose::MinNodes, basket, snapshot, *now)
        })
        .collect()
}

/// Brings a pool up to a number of nodes, with the cheapest that can run a pod.
fn top_up(
    shop: &Shop,
    pool: usize,
    nodes: u32,
    purpose: Purpose,
    basket: &mut Basket,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Option<Shortfall> {
    let missing = nodes.saturating_sub(basket.ledger.fleets[pool].nodes);
    let mut request = vec![0; shop.dims.len()];
    request[resource_vec::PODS] = 1;
    let lot = Lot {
        per_node: 1,
        ..Lot::new(missing, request, shop.market.intern(shop.market.volunteered(pool)))
    };
    let (_, missing) = *shop.buy(std::slice::from_ref(&lot), purpose, basket).first()?;
    Some(
        Stall { shop, snapshot, now, ledger: &basket.ledger, pool }
            .shortfall(&lot, purpose, missing),
    )
}

impl Stall<'_, '_> {
    pub fn shortfall(&self, lot: &Lot, purpose: Purpose, missing: u32) -> Shortfall {
        let pool = self.shop.pools[self.pool].name.to_owned();
        let reason = Reason::Pools(vec![(pool.clone(), self.obstacle(&lot.filter, &lot.request))]);
        Shortfall { pool, purpose, missing, reason }
    }
}

/// The nodes bought so far, as hosts that pods may be seated on.
pub(super) fn as_hosts<'a>(
    shop: &Shop<'a>,
    basket: &Basket,
    daemons: &[Daemon<'a>],
    snapshot: &Snapshot,
) -> Vec<Host<'a>> {
    let market = &shop.market;
    let hosts = basket.purchases.iter().enumerate().map(|(index, purchase)| {
        let site = market.site(purchase.offer);
        let pool = &shop.pools[site.pool];
        let mut labels = offering_labels(
            &snapshot.catalog,
            pool.class,
            &offering(market, purchase.offer),
            site.capacity_type,
        );
        labels.extend(site.labels.clone());
        let least = |dim: usize| {
            purchase.witnesses.iter().chain([&purchase.offer]).map(|it| market.room(*it)[dim]).min()
        };
        let running =
            daemons.iter().zip(&market.of_daemon).filter(|(_, offers)| offers.has(purchase.offer));
        Host {
            claim: None,
            node: None,
            purchase: Some(index),
            pool: Some(site.pool),
            labels: Cow::Owned(labels),
            taints: pool.spec.template.spec.taints.clone(),
            stage: Stage::Booting,
            residents: running.map(|(daemon, _)| daemon.pod).collect(),
            allocatable: (shop.dims.names())
                .map(|it| pool.sizes.allocatable(market.instance_type(purchase.offer), it))
                .collect(),
            free: (0..shop.dims.len()).filter_map(least).collect(),
        }
    });
    hosts.collect()
}

/// Adds pods that were seated on a purchase as on a host.
pub(super) fn seat(model: &Model, purchase: &mut Purchase, pods: &[(usize, u32)]) {
    for &(group, count) in pods {
        resource_vec::add(&mut purchase.load, &model.requests[group], count.into());
        purchase.allowed = model.shop.market.intern(alike(model, purchase, group));
    }
    purchase.pods = pods.to_vec();
}

/// The offers of a purchase that are the same to a group as the chosen one. Pods are seated on it
/// by the labels of that one, so it may offer EC2 no others.
pub(super) fn alike(model: &Model, purchase: &Purchase, group: usize) -> Bits {
    let (market, topology) = (&model.shop.market, &model.topology);
    let suiting = model.groups[group]
        .required()
        .fold(Bits::clone(&purchase.allowed), |offers, it| market.matching(&offers, it));
    let keys = topology.wide_keys(group);
    let daemons: Vec<_> = topology.roles[group]
        .rules
        .iter()
        .flat_map(|it| &topology.counters[it.counter].daemons)
        .collect();
    suiting.filter(|offer| {
        keys.iter()
            .map(|key| &topology.keys[*key].of_offer)
            .all(|it| it[offer] == it[purchase.offer])
            && daemons
                .iter()
                .map(|it| &market.of_daemon[**it])
                .all(|it| it.has(offer) == it.has(purchase.offer))
    })
}

/// Adds to `needed` the claims that make up the pools' numbers, and returns those that pools of a
/// fixed size have too many of.
pub(super) fn keep(
    model: &Model,
    basket: &Basket,
    needed: &mut BTreeMap<String, Purpose>,
) -> Vec<String> {
    let mut surplus = Vec::new();
    for (index, pool) in model.shop.pools.iter().enumerate() {
        let fixed = pool.spec.replicas.map(|it| (it, Purpose::Replicas));
        let Some((nodes, purpose)) =
            fixed.or(pool.spec.min_nodes.map(|it| (it, Purpose::MinNodes)))
        else {
            continue;
        };
        let own =
            model.hosts.iter().filter(|it| it.pool == Some(index) && it.stage != Stage::Leaving);
        let mut claims: Vec<_> = own.filter_map(|host| Some((host, host.claim?.name()))).collect();
        // Those that stay in any case count first, then those that are most use.
        claims.sort_by_key(|(host, name)| {
            let pods = host.residents.iter().filter(|pod| pod.is_workload()).count();
            (pods == 0 && !needed.contains_key(*name), host.stage, std::cmp::Reverse(pods))
        });
        let others = basket.ledger.fleets[index].nodes as usize - claims.len();
        let (kept, extra) =
            claims.split_at((nodes as usize).saturating_sub(others).min(claims.len()));
        for (_, name) in kept {
            needed.entry((*name).to_owned()).or_insert(purpose);
        }
        if fixed.is_some() {
            surplus.extend(extra.iter().rev().map(|(_, name)| (*name).to_owned()));
        }
    }
    surplus
}
