//! Sizes new nodes for the pods that are expected, as well as for those that wait.
//!
//! Launched for each few pods as they come, a pool would end up as many small nodes.

use super::capacity::NewNode;
use super::model::Model;
use super::resource_vec::{self, ResourceVec};
use super::solve::Results;
use crate::cluster::Resources;

/// Against the cheapest room: what room costs that has to be launched later, on a small node...
const BOUGHT_LATER: f64 = 1.3;
/// ...and what room is worth that comes before it is expected to be needed.
const BOUGHT_EARLY: f64 = 0.7;

/// The average of some expected pods, and their number.
pub(super) fn as_units(model: &Model, expected: &Resources) -> Option<(ResourceVec, u32)> {
    let pods = u32::try_from(expected.get(Resources::PODS)).ok().filter(|it| *it > 0)?;
    let total = model.capacity.dims.vector(expected);
    Some((total.iter().map(|it| it / i64::from(pods)).collect(), pods))
}

/// Under a limit that the larger nodes would pass, the plan stays as it is.
pub(super) fn enlarge(model: &Model, plan: &mut Results) {
    let (capacity, fixed) = (&model.capacity, model.launches.new_nodes.len());
    let mut new_nodes = plan.launches.new_nodes[fixed..].to_vec();
    let mut has_changed = false;
    for pool in 0..capacity.pools.len() {
        let Some((unit, mut left)) = expected(model, pool, &plan.free) else { continue };
        let own =
            new_nodes.iter_mut().filter(|it| capacity.offerings.template(it.offer).pool == pool);
        let own: Vec<_> = own.filter(|it| is_open_to_growth(model, it)).collect();
        for (others, new_node) in own.into_iter().enumerate().rev() {
            let held = resize(model, new_node, &unit, left.div_ceil(others as u32 + 1));
            (left, has_changed) = (left.saturating_sub(held), true);
        }
    }
    let mut remaining = model.launches.remaining.clone();
    let is_within_limits = |it: &NewNode| {
        let is_within = remaining.short_of(&it.usage).is_none();
        remaining.record(it.offer, &it.usage, &capacity.offerings);
        is_within
    };
    if has_changed && new_nodes.iter().all(is_within_limits) {
        plan.launches.new_nodes.splice(fixed.., new_nodes);
        plan.launches.remaining = remaining;
    }
}

/// A replacement is judged by its price, and `minValues` by the types that were chosen together.
fn is_open_to_growth(model: &Model, new_node: &NewNode) -> bool {
    new_node.alternatives.is_empty()
        && !model.capacity.may_be_committed(new_node.offer)
        && !model.capacity.offerings.instance_type(new_node.offer).has_accelerator()
        && !new_node.pods.iter().any(|(group, _)| model.groups[*group].is_moving())
}

/// The average of the pods that the pool is gaining, and how many of them have no room yet.
fn expected(model: &Model, pool: usize, free: &[ResourceVec]) -> Option<(ResourceVec, u32)> {
    let growth = model.snapshot.trends.growth.get(model.capacity.pools[pool].name)?;
    let (unit, pods) = as_units(model, growth)?;
    let own =
        model.hosts.iter().zip(free).filter(|it| it.0.pool == Some(pool) && it.0.takes_pods());
    let left =
        own.fold(pods, |left, (_, free)| left.saturating_sub(resource_vec::times(&unit, free)));
    (left > 0).then_some((unit, left))
}

/// Chooses the type that is cheapest for the new node's pods and `wanted` units together. Returns
/// how many units it has room for.
fn resize(model: &Model, new_node: &mut NewNode, unit: &[i64], wanted: u32) -> u32 {
    let offerings = &model.capacity.offerings;
    let template = offerings.offers[new_node.offer].template;
    let options = new_node.allowed.iter().filter(|it| {
        let kind = offerings.instance_type(*it);
        offerings.offers[*it].template == template
            && offerings.holds(*it, &new_node.load)
            && (*it == new_node.offer || !(kind.has_accelerator() || kind.is_metal()))
    });
    let options: Vec<_> = options
        .map(|offer| {
            let mut free = offerings.room(offer).to_vec();
            resource_vec::add(&mut free, &new_node.load, -1);
            (offer, offerings.offers[offer].cost, resource_vec::times(unit, &free))
        })
        .collect();
    let unit_costs =
        options.iter().map(|it| it.1 / f64::from(resource_vec::times(unit, offerings.room(it.0))));
    let unit_cost = unit_costs.fold(f64::INFINITY, f64::min);
    let total = |&&(_, cost, held): &&(usize, f64, u32)| {
        let (later, early) = (wanted.saturating_sub(held), held.saturating_sub(wanted).min(wanted));
        cost + unit_cost * (BOUGHT_LATER * f64::from(later) - BOUGHT_EARLY * f64::from(early))
    };
    let best = options
        .iter()
        .filter(|_| unit_cost.is_finite())
        .min_by(|a, b| total(a).total_cmp(&total(b)));
    let Some(&(offer, _, held)) = best else { return 0 };
    (new_node.offer, new_node.usage) = (offer, model.capacity.usage(offer));
    resource_vec::add(&mut new_node.load, unit, held.min(wanted).into());
    held
}
