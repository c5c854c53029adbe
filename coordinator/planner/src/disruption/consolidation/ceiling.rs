//! Holds a consolidation's launches to the price that made it worth doing.

use std::collections::{BTreeSet, HashMap};

use drover_api::NodeClaim;
use drover_api::disruption::Reason;
use drover_api::nodeclaim::Offering;

use super::price;
use crate::catalog::canonical_key;
use crate::disruption::rehousing::{sources, stands_in_for};
use crate::disruption::{Context, Decisions, Order};
use crate::provision::{Launch, Provisioning, offering_labels};
use crate::snapshot::Snapshot;

/// Takes the offerings that are too dear out of the launches. If even the cheapest are, or a pod has
/// nowhere to go, it calls the step off, drops its launches, and returns false.
pub(in crate::disruption) fn within_ceiling<'a>(
    context: &Context<'a>,
    moving: &mut Provisioning,
    movers: &HashMap<&'a str, (&'a NodeClaim, Reason)>,
    decisions: &mut Decisions<'a>,
) -> bool {
    let step: Vec<_> = movers
        .values()
        .filter(|(_, reason)| *reason == Reason::Underutilized)
        .map(|(claim, _)| *claim)
        .collect();
    let is_for_step = |launch: &Launch| {
        sources(launch, movers).values().any(|reason| *reason == Reason::Underutilized)
    };
    let planned: f64 = moving
        .launches
        .iter()
        .filter(|it| is_for_step(it))
        .filter_map(|it| it.offerings.first())
        .map(|it| it.price_per_hour)
        .sum();
    let mut homeless = moving
        .unschedulable
        .iter()
        .flat_map(|it| &it.pods.pods)
        .filter_map(|pod| movers.get(pod.node.as_deref()?));
    let is_stranded = homeless.any(|(_, reason)| *reason == Reason::Underutilized);
    if !is_stranded && !moving.launches.iter().any(is_for_step) {
        return true;
    }
    let spent: f64 = context
        .snapshot
        .claims
        .iter()
        .filter(|claim| !claim.is_leaving() && step.iter().any(|old| stands_in_for(claim, old)))
        .map(|claim| price(claim, &context.snapshot.catalog))
        .sum();
    let ceiling: f64 =
        step.iter().filter_map(|claim| claim.state().departure.as_ref()?.price_ceiling).sum();
    if is_stranded || spent + planned > ceiling {
        moving.launches.retain(|launch| !is_for_step(launch));
        for claim in step {
            decisions.orders.insert(claim.name(), Order::Keep);
            decisions.thwarted.insert(&claim.spec.node_pool);
        }
        return false;
    }
    for launch in moving.launches.iter_mut().filter(|launch| is_for_step(launch)) {
        trim(launch, (ceiling - spent) / planned.max(f64::MIN_POSITIVE), context.snapshot);
    }
    true
}

/// Keeps the offerings within `factor` of the chosen one's price, and those that minValues needs.
fn trim(launch: &mut Launch, factor: f64, snapshot: &Snapshot) {
    let dearest = launch.offerings.first().map_or(0.0, |it| it.price_per_hour * factor.max(1.0));
    let (mut kept, mut rest): (Vec<_>, Vec<_>) =
        launch.offerings.iter().cloned().partition(|it| it.price_per_hour <= dearest);
    rest.sort_by(|a, b| a.price_per_hour.total_cmp(&b.price_per_hour));
    let requirements = snapshot
        .pool(&launch.pool)
        .into_iter()
        .flat_map(|pool| &pool.spec.template.spec.requirements);
    for (key, least) in
        requirements.filter_map(|it| Some((canonical_key(&it.key), it.min_values? as usize)))
    {
        let value = |offering: &Offering| {
            offering_labels(&snapshot.catalog, None, offering, launch.capacity_type).remove(key)
        };
        let mut values: BTreeSet<_> = kept.iter().filter_map(value).collect();
        kept.extend(rest.extract_if(.., |it| {
            values.len() < least && value(it).is_some_and(|value| values.insert(value))
        }));
    }
    launch.offerings = kept.into();
}
