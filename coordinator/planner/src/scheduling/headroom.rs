//! Keeps spare room in a pool, with no placeholder pods.
//!
//! Units of headroom are placed after every real pod, so a pod takes their room at once and they
//! move on to a new node. They go to nodes that stay in any case before they keep an empty one.

use std::collections::BTreeMap;

use super::capacity::Lot;
use super::existing_nodes::{Host, Stage};
use super::explain::Stall;
use super::growth::as_units;
use super::model::Model;
use super::pods::Arrangement;
use super::pools::Pool;
use super::resource_vec::{self, Vector};
use crate::cluster::Resources;
use crate::fingerprint::fingerprint;
use crate::output::{Purpose, Shortfall};

/// Names the room for the next pods of a load that is climbing, which nobody misses if it cannot be had.
const IMMINENT: &str = "headroom/growth";

/// Some units of one size.
struct Spare {
    /// Names them in `plannedPods`. No workload's key has a single slash.
    key: String,
    request: Vector,
    left: u32,
}

/// The resources that headroom may ask for.
pub(super) fn resources(pools: &[Pool], hosts: &[Host]) -> Vec<Resources> {
    let units =
        pools.iter().flat_map(|pool| &pool.spec.headroom).map(|it| Resources::from(&it.requests));
    let by_percentage =
        |pool: usize| pools[pool].spec.headroom.iter().any(|it| it.percentage.is_some());
    let pods = hosts
        .iter()
        .filter(|host| host.pool.is_some_and(by_percentage))
        .flat_map(|host| &host.residents);
    let mut requested = Resources::default();
    pods.for_each(|pod| requested.raise_to(&pod.needs.requests));
    units.chain([requested]).collect()
}

/// Places each pool's headroom. Marks in `used` the hosts that hold any.
pub(super) fn place(model: &Model, plan: &mut Arrangement, used: &mut [bool]) -> Vec<Shortfall> {
    let Model { shop, snapshot, now, .. } = model;
    let mut shortfalls = Vec::new();
    for pool in (0..shop.pools.len()).filter(|it| {
        !shop.pools[*it].spec.headroom.is_empty()
            || snapshot.trends.imminent.contains_key(shop.pools[*it].name)
    }) {
        let mut spares = spares(model, plan, pool);
        let hosts = (0..model.hosts.len())
            .filter(|it| model.hosts[*it].pool == Some(pool) && model.hosts[*it].takes_pods());
        let (busy, empty): (Vec<_>, Vec<_>) =
            hosts.partition(|it| !model.hosts[*it].is_empty() || !plan.seated[*it].is_empty());
        on_hosts(model, &busy, &mut spares, &mut plan.free, used);
        on_hosts(model, &empty, &mut spares, &mut plan.free, used);
        on_purchases(model, plan, pool, &mut spares);
        let filter = shop.market.intern(shop.market.volunteered(pool));
        let lots: Vec<_> =
            spares.iter().map(|it| Lot::new(it.left, it.request.clone(), filter.clone())).collect();
        let before = plan.basket.purchases.len();
        let left = shop.buy(&lots, Purpose::Headroom, &mut plan.basket);
        for purchase in &mut plan.basket.purchases[before..] {
            purchase.spare = purchase
                .contents
                .iter()
                .map(|(lot, count)| (spares[*lot].key.clone(), *count))
                .collect();
        }
        let stall = Stall { shop, snapshot, now: *now, ledger: &plan.basket.ledger, pool };
        shortfalls.extend(
            left.iter()
                .filter(|(lot, _)| spares[*lot].key != IMMINENT)
                .map(|(lot, missing)| stall.shortfall(&lots[*lot], Purpose::Headroom, *missing)),
        );
    }
    shortfalls
}

/// The units that a pool asks for, from the largest.
fn spares(model: &Model, plan: &Arrangement, pool: usize) -> Vec<Spare> {
    let (dims, entries) = (&model.shop.dims, &model.shop.pools[pool].spec.headroom);
    let mut by_key: BTreeMap<String, (Vector, u32)> = BTreeMap::new();
    for (entry, units) in entries.iter().filter_map(|it| Some((it, it.units?))) {
        let mut requests = Resources::from(&entry.requests);
        requests.set(Resources::PODS, 1);
        let key = format!("headroom/{:08x}", fingerprint(&requests) >> 32);
        let (_, count) = by_key.entry(key).or_insert((dims.vector(&requests), 0));
        *count = count.saturating_add(units);
    }
    let percentage: u64 = entries.iter().filter_map(|it| it.percentage).map(u64::from).sum();
    for (devices, total) in requested(model, plan, pool).into_iter().filter(|_| percentage > 0) {
        let pods = total[resource_vec::PODS].max(1);
        let average = total.iter().map(|amount| (amount + pods - 1) / pods).collect();
        let units = (pods as u64 * percentage).div_ceil(100).try_into().unwrap_or(u32::MAX);
        by_key.insert(format!("headroom/{:08x}", fingerprint(&devices) >> 32), (average, units));
    }
    let imminent = model.snapshot.trends.imminent.get(model.shop.pools[pool].name);
    by_key.extend(imminent.and_then(|it| as_units(model, it)).map(|it| (IMMINENT.to_owned(), it)));
    let mut spares: Vec<_> =
        by_key.into_iter().map(|(key, (request, left))| Spare { key, request, left }).collect();
    spares.sort_by(|a, b| b.request.cmp(&a.request));
    spares
}

/// What a pool's pods request, apart for each set of devices, so that one pod with a GPU does not
/// put a GPU into every unit.
fn requested<'m>(
    model: &'m Model,
    plan: &Arrangement,
    pool: usize,
) -> BTreeMap<Vec<&'m str>, Vector> {
    let hosts = model
        .hosts
        .iter()
        .zip(&plan.seated)
        .filter(|(host, _)| host.pool == Some(pool) && host.stage != Stage::Leaving);
    let bound =
        hosts.clone().flat_map(|(host, _)| &host.residents).filter(|pod| pod.is_live_workload());
    let bought =
        plan.basket.purchases.iter().filter(|it| model.shop.market.site(it.offer).pool == pool);
    let planned = hosts.flat_map(|(_, seated)| seated).chain(bought.flat_map(|it| &it.pods));
    let pods = bound
        .map(|pod| (*pod, 1))
        .chain(planned.map(|(group, count)| (model.groups[*group].pod, *count)));
    let common = [Resources::CPU, Resources::MEMORY, Resources::PODS, Resources::STORAGE];
    let dims = &model.shop.dims;
    let mut totals = BTreeMap::new();
    for (pod, count) in pods {
        let requests = &pod.needs.requests;
        let devices: Vec<_> =
            requests.iter().map(|(name, _)| name).filter(|name| !common.contains(name)).collect();
        resource_vec::add(
            totals.entry(devices).or_insert_with(|| vec![0; dims.len()]),
            &dims.vector(requests),
            count.into(),
        );
    }
    totals
}

/// Puts units where they were planned, and then wherever they fit.
fn on_hosts(
    model: &Model,
    hosts: &[usize],
    spares: &mut [Spare],
    free: &mut [Vector],
    used: &mut [bool],
) {
    for as_planned in [true, false] {
        for spare in spares.iter_mut() {
            for &host in hosts {
                let planned = model.hosts[host]
                    .claim
                    .and_then(|claim| claim.spec.planned_pods.get(&spare.key));
                let most = if as_planned { planned.copied().unwrap_or(0) } else { u32::MAX };
                let count =
                    resource_vec::times(&spare.request, &free[host]).min(spare.left).min(most);
                resource_vec::add(&mut free[host], &spare.request, -i64::from(count));
                spare.left -= count;
                used[host] |= count > 0;
            }
        }
    }
}

fn on_purchases(model: &Model, plan: &mut Arrangement, pool: usize, spares: &mut [Spare]) {
    let market = &model.shop.market;
    for purchase in plan.basket.purchases.iter_mut().filter(|it| market.site(it.offer).pool == pool)
    {
        for spare in spares.iter_mut() {
            let on = |offer: &usize| {
                let mut free = market.room(*offer).to_vec();
                resource_vec::add(&mut free, &purchase.load, -1);
                resource_vec::times(&spare.request, &free)
            };
            let count = purchase
                .witnesses
                .iter()
                .chain([&purchase.offer])
                .map(on)
                .fold(spare.left, u32::min);
            if count > 0 {
                resource_vec::add(&mut purchase.load, &spare.request, count.into());
                purchase.spare.insert(spare.key.clone(), count);
                spare.left -= count;
            }
        }
    }
}
