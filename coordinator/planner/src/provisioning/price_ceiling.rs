//! Holds a consolidation's launches to the price that made it worth doing.

use std::collections::{BTreeSet, HashMap};

use drover_api::NodeClaim;
use drover_api::disruption::Reason;
use drover_api::nodeclaim::Offering;

use crate::catalog::canonical_key;
use crate::disruption::{Context, Decisions};
use crate::output::{Command, Launch, PodSet, Provisioning};
use crate::scheduling::offering_labels;
use crate::snapshot::Snapshot;
use crate::state::{is_replacement_for, step_of};

/// Takes the offerings that are too expensive out of the launches. If even the cheapest are, or a
/// pod has nowhere to go, it cancels the steps concerned, drops their launches, and returns false.
pub(crate) fn within_ceiling<'a>(
    context: &Context<'a>,
    moving: &mut Provisioning,
    disrupting: &HashMap<&'a str, (&'a NodeClaim, Reason)>,
    decisions: &mut Decisions<'a>,
) -> bool {
    let step_on = |node: &str| {
        let (claim, _) = disrupting.get(node)?;
        Some((&claim.spec.node_pool, step_of(claim)?))
    };
    let steps_in = |set: &PodSet| -> Vec<_> {
        set.pods.iter().filter_map(|pod| step_on(pod.node.as_deref()?)).collect()
    };
    let stranded: BTreeSet<_> =
        moving.unschedulable.iter().flat_map(|it| steps_in(&it.pods)).collect();
    // With no node to be had for a pod that the scheduler would leave over, any step may be the
    // cause.
    let is_hopeless =
        moving.would_strand_pods && moving.launches.is_empty() && moving.unschedulable.is_empty();
    let stranded = if is_hopeless {
        disrupting.keys().filter_map(|it| step_on(it)).collect()
    } else {
        stranded
    };
    let is_stranded = !stranded.is_empty();
    let launching = moving.launches.iter().flat_map(|it| &it.pods).flat_map(steps_in);
    let concerned = if is_stranded { stranded } else { launching.collect() };
    let step = disrupting
        .iter()
        .filter(|(node, _)| step_on(node).is_some_and(|it| concerned.contains(&it)));
    let step: Vec<_> = step.map(|(_, (claim, _))| *claim).collect();
    if step.is_empty() {
        return true;
    }
    let is_for_step = |launch: &Launch| launch.pods.iter().any(|it| !steps_in(it).is_empty());
    let planned: f64 = moving
        .launches
        .iter()
        .filter(|it| is_for_step(it))
        .filter_map(|it| it.offerings.first())
        .map(|it| it.price_per_hour)
        .sum();
    let spent: f64 = context
        .snapshot
        .claims
        .iter()
        .filter(|claim| {
            !claim.is_leaving() && step.iter().any(|old| is_replacement_for(claim, old))
        })
        .map(|claim| context.priced(claim).instance)
        .sum();
    let ceiling: f64 =
        step.iter().filter_map(|claim| claim.state().departure.as_ref()?.price_ceiling).sum();
    if is_stranded || spent + planned > ceiling {
        moving.launches.retain(|launch| !is_for_step(launch));
        for claim in step {
            decisions.commands.insert(claim.name(), Command::Cancel);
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
