//! Keeps spare room in a pool, with no placeholder pods.
//!
//! Units of headroom are placed after every real pod, so a pod takes their room at once and they
//! move on to a new node. They go to nodes that stay in any case before they keep an empty one.

use std::collections::BTreeMap;

use super::capacity::Demand;
use super::existing_nodes::{ExistingNode, Stage};
use super::explain::PoolDiagnoser;
use super::growth::as_units;
use super::model::Model;
use super::pools::Pool;
use super::resource_vec::{self, ResourceVec};
use super::solve::Results;
use crate::cluster::Resources;
use crate::output::{Purpose, Shortfall};
use drover_cloud::digest::fingerprint;

/// Names the room for the next pods of a load that is climbing, which nobody misses if it cannot be
/// had.
const IMMINENT: &str = "headroom/growth";

/// Some units of one size.
struct HeadroomUnits {
    /// Names them in `plannedPods`. No workload's key has a single slash.
    key: String,
    request: ResourceVec,
    left: u32,
}

/// The resources that headroom may ask for.
pub(super) fn resources(pools: &[Pool], hosts: &[ExistingNode]) -> Vec<Resources> {
    let units =
        pools.iter().flat_map(|pool| &pool.headroom).map(|it| Resources::from(&it.requests));
    let by_percentage = |pool: usize| pools[pool].headroom.iter().any(|it| it.percentage.is_some());
    let pods = hosts.iter().filter(|host| host.pool.is_some_and(by_percentage)).flat_map(|host| {
        host.expected.iter().map(|it| &it.needs.requests).chain([&host.bound.totals().requests])
    });
    let mut requested = Resources::default();
    pods.for_each(|it| requested.raise_to(it));
    units.chain([requested]).collect()
}

/// Places each pool's headroom. Marks in `used` the hosts that hold any.
pub(super) fn place(model: &Model, plan: &mut Results, used: &mut [bool]) -> Vec<Shortfall> {
    let Model { capacity, snapshot, now, .. } = model;
    let mut shortfalls = Vec::new();
    for pool in (0..capacity.pools.len()).filter(|it| {
        !capacity.pools[*it].headroom.is_empty()
            || model.view.imminent(capacity.pools[*it].name).is_some()
    }) {
        let mut wanted = wanted(model, plan, pool);
        let hosts = (0..model.hosts.len())
            .filter(|it| model.hosts[*it].pool == Some(pool) && model.hosts[*it].takes_pods());
        let (busy, empty): (Vec<_>, Vec<_>) = hosts
            .partition(|it| model.hosts[*it].workloads() > 0 || !plan.assigned[*it].is_empty());
        on_hosts(model, &busy, &mut wanted, &mut plan.free, used);
        on_hosts(model, &empty, &mut wanted, &mut plan.free, used);
        on_new_nodes(model, plan, pool, &mut wanted);
        let filter = capacity.offerings.intern(capacity.offerings.default_offers(pool));
        let demands: Vec<_> = wanted
            .iter()
            .map(|it| Demand::new(it.left, it.request.clone(), filter.clone()))
            .collect();
        let before = plan.launches.new_nodes.len();
        let left = capacity.plan_nodes(&demands, Purpose::Headroom, &mut plan.launches);
        for new_node in &mut plan.launches.new_nodes[before..] {
            new_node.spare = new_node
                .contents
                .iter()
                .map(|(demand, count)| (wanted[*demand].key.clone(), *count))
                .collect();
        }
        let diagnoser = PoolDiagnoser {
            capacity,
            snapshot,
            now: *now,
            remaining: &plan.launches.remaining,
            pool,
        };
        shortfalls.extend(left.iter().filter(|(demand, _)| wanted[*demand].key != IMMINENT).map(
            |(demand, missing)| diagnoser.shortfall(&demands[*demand], Purpose::Headroom, *missing),
        ));
    }
    shortfalls
}

/// The units that a pool asks for, from the largest.
fn wanted(model: &Model, plan: &Results, pool: usize) -> Vec<HeadroomUnits> {
    let (dims, entries) = (&model.capacity.dims, &model.capacity.pools[pool].headroom);
    let mut by_key: BTreeMap<String, (ResourceVec, u32)> = BTreeMap::new();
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
    let imminent = model.view.imminent(model.capacity.pools[pool].name);
    by_key.extend(imminent.and_then(|it| as_units(model, it)).map(|it| (IMMINENT.to_owned(), it)));
    let mut wanted: Vec<_> = by_key
        .into_iter()
        .map(|(key, (request, left))| HeadroomUnits { key, request, left })
        .collect();
    wanted.sort_by(|a, b| b.request.cmp(&a.request));
    wanted
}

/// What a pool's pods request, apart for each set of devices, so that one pod with a GPU does not
/// put a GPU into every unit.
fn requested<'m>(
    model: &'m Model,
    plan: &Results,
    pool: usize,
) -> BTreeMap<Vec<&'m str>, ResourceVec> {
    let hosts = model
        .hosts
        .iter()
        .zip(&plan.assigned)
        .filter(|(host, _)| host.pool == Some(pool) && host.stage != Stage::MarkedForDeletion);
    let bound =
        hosts.clone().flat_map(|(host, _)| host.pods()).filter(|pod| pod.is_live_workload());
    let launched = plan
        .launches
        .new_nodes
        .iter()
        .filter(|it| model.capacity.offerings.template(it.offer).pool == pool);
    let planned = hosts.flat_map(|(_, assigned)| assigned).chain(launched.flat_map(|it| &it.pods));
    let pods = bound.map(|pod| (pod, 1)).chain(
        planned
            .filter(|it| !model.groups[it.0].is_buffer())
            .map(|(group, count)| (model.groups[*group].pod, *count)),
    );
    let common = [Resources::CPU, Resources::MEMORY, Resources::PODS, Resources::STORAGE];
    let dims = &model.capacity.dims;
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
    wanted: &mut [HeadroomUnits],
    free: &mut [ResourceVec],
    used: &mut [bool],
) {
    for as_planned in [true, false] {
        for units in wanted.iter_mut() {
            for &host in hosts {
                let planned = model.hosts[host]
                    .claim
                    .and_then(|claim| claim.spec.planned_pods.get(&units.key));
                let most = if as_planned { planned.copied().unwrap_or(0) } else { u32::MAX };
                let count =
                    resource_vec::times(&units.request, &free[host]).min(units.left).min(most);
                resource_vec::add(&mut free[host], &units.request, -i64::from(count));
                units.left -= count;
                used[host] |= count > 0;
            }
        }
    }
}

fn on_new_nodes(model: &Model, plan: &mut Results, pool: usize, wanted: &mut [HeadroomUnits]) {
    let offerings = &model.capacity.offerings;
    for new_node in
        plan.launches.new_nodes.iter_mut().filter(|it| offerings.template(it.offer).pool == pool)
    {
        for units in wanted.iter_mut() {
            let on = |offer: &usize| {
                let mut free = offerings.room(*offer).to_vec();
                resource_vec::add(&mut free, &new_node.load, -1);
                resource_vec::times(&units.request, &free)
            };
            let count = new_node
                .alternatives
                .iter()
                .chain([&new_node.offer])
                .map(on)
                .fold(units.left, u32::min);
            if count > 0 {
                resource_vec::add(&mut new_node.load, &units.request, count.into());
                new_node.spare.insert(units.key.clone(), count);
                units.left -= count;
            }
        }
    }
}
