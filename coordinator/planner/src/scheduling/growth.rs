//! Sizes new nodes for the pods that are expected, as well as for those that wait.
//!
//! Bought for each few pods as they come, a fleet would end up as many small nodes.

use super::capacity::Purchase;
use super::model::Model;
use super::pods::Arrangement;
use super::resource_vec::{self, Vector};
use crate::cluster::Resources;

/// Against the cheapest room: what room costs that has to be bought later, on a small node...
const BOUGHT_LATER: f64 = 1.3;
/// ...and what room is worth that comes before it is expected to be needed.
const BOUGHT_EARLY: f64 = 0.7;

/// The average of some expected pods, and their number.
pub(super) fn as_units(model: &Model, expected: &Resources) -> Option<(Vector, u32)> {
    let pods = u32::try_from(expected.get(Resources::PODS)).ok().filter(|it| *it > 0)?;
    let total = model.shop.dims.vector(expected);
    Some((total.iter().map(|it| it / i64::from(pods)).collect(), pods))
}

/// Under a limit that the larger nodes would pass, the plan stays as it is.
pub(super) fn enlarge(model: &Model, plan: &mut Arrangement) {
    let (shop, fixed) = (&model.shop, model.basket.purchases.len());
    let mut purchases = plan.basket.purchases[fixed..].to_vec();
    let mut has_changed = false;
    for pool in 0..shop.pools.len() {
        let Some((unit, mut left)) = expected(model, pool, &plan.free) else { continue };
        let own = purchases.iter_mut().filter(|it| shop.market.site(it.offer).pool == pool);
        let own: Vec<_> = own.filter(|it| is_open_to_growth(model, it)).collect();
        for (others, purchase) in own.into_iter().enumerate().rev() {
            let held = resize(model, purchase, &unit, left.div_ceil(others as u32 + 1));
            (left, has_changed) = (left.saturating_sub(held), true);
        }
    }
    let mut ledger = model.basket.ledger.clone();
    let is_within_limits = |it: &Purchase| {
        let is_within = ledger.short_of(&it.draws).is_none();
        ledger.record(it.offer, &it.draws, &shop.market);
        is_within
    };
    if has_changed && purchases.iter().all(is_within_limits) {
        plan.basket.purchases.splice(fixed.., purchases);
        plan.basket.ledger = ledger;
    }
}

/// A replacement is judged by its price, and `minValues` by the types that were chosen together.
fn is_open_to_growth(model: &Model, purchase: &Purchase) -> bool {
    purchase.witnesses.is_empty()
        && !model.shop.market.instance_type(purchase.offer).has_accelerator()
        && !purchase.pods.iter().any(|(group, _)| model.groups[*group].is_moving())
}

/// The average of the pods that the pool is gaining, and how many of them have no room yet.
fn expected(model: &Model, pool: usize, free: &[Vector]) -> Option<(Vector, u32)> {
    let growth = model.snapshot.trends.growth.get(model.shop.pools[pool].name)?;
    let (unit, pods) = as_units(model, growth)?;
    let own =
        model.hosts.iter().zip(free).filter(|it| it.0.pool == Some(pool) && it.0.takes_pods());
    let left =
        own.fold(pods, |left, (_, free)| left.saturating_sub(resource_vec::times(&unit, free)));
    (left > 0).then_some((unit, left))
}

/// Chooses the type that is cheapest for the purchase's pods and `wanted` units together. Returns
/// how many units it has room for.
fn resize(model: &Model, purchase: &mut Purchase, unit: &[i64], wanted: u32) -> u32 {
    let market = &model.shop.market;
    let site = market.offers[purchase.offer].site;
    let options = purchase.allowed.iter().filter(|it| {
        let kind = market.instance_type(*it);
        market.offers[*it].site == site
            && market.holds(*it, &purchase.load)
            && (*it == purchase.offer || !(kind.has_accelerator() || kind.is_metal()))
    });
    let options: Vec<_> = options
        .map(|offer| {
            let mut free = market.room(offer).to_vec();
            resource_vec::add(&mut free, &purchase.load, -1);
            (offer, market.offers[offer].cost, resource_vec::times(unit, &free))
        })
        .collect();
    let unit_costs =
        options.iter().map(|it| it.1 / f64::from(resource_vec::times(unit, market.room(it.0))));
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
    (purchase.offer, purchase.draws) = (offer, model.shop.draws(offer));
    resource_vec::add(&mut purchase.load, unit, held.min(wanted).into());
    held
}
