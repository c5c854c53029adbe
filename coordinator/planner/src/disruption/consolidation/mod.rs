//! Replaces nodes by fewer or cheaper ones, and restores a pool's spot percentage and share.
//!
//! Most packing is left to the pods' own coming and going, which [`ranking`] steers. Eviction does
//! the rest, in steps, by one rule: a step is taken if it pays with the pods where kube-scheduler
//! will put them. [`steps`] stores each one, measures what it saved, and backs off if it fell short.

mod balance;
mod candidates;
mod ceiling;
mod deletion_costs;
mod order;
mod ranking;
mod search;
mod steps;
mod trial;

use drover_api::disruption::Reason;
use drover_api::{CapacityType, NodeClaim};

pub(crate) use candidates::consolidate_after;
pub(super) use candidates::obstacle;
pub(super) use ceiling::within_ceiling;
pub(super) use order::first_to_go;
pub(super) use ranking::rank;
pub use search::LARGEST_STEP;
pub(super) use search::search;
pub(super) use steps::{record, shortfall};

use super::{Context, Decisions, Order, has_pods_to_evict, mark_of, reason_of};
use crate::catalog::Catalog;

/// Tends the steps that are under way, and keeps the marks that the last ranking made.
pub(super) fn carry_on<'a>(context: &Context<'a>, decisions: &mut Decisions<'a>) {
    for claim in &context.snapshot.claims {
        let (name, machine) = (claim.name(), context.fleet.machine(claim));
        if let Some(since) = step_of(claim) {
            let is_late = claim.state().draining_since.is_none()
                && context.now >= context.snapshot.observer.start_timeout.after(since);
            let goes_on = !has_pods_to_evict(&machine)
                || !context.should_stop(&machine, Reason::Underutilized);
            if goes_on && !is_late {
                decisions.orders.entry(name).or_insert(Order::Proceed);
            }
        } else if mark_of(&machine) == Some(Reason::Underutilized)
            && !decisions.batching.contains(claim.spec.node_pool.as_str())
        {
            decisions.next.entry(name).or_insert(Reason::Underutilized);
        }
    }
}

/// If the claim is being consolidated: when that was decided, which names its step within its pool.
pub(super) fn step_of(claim: &NodeClaim) -> Option<jiff::Timestamp> {
    let departure = claim.state().departure.as_ref()?;
    (reason_of(claim) == Some(Reason::Underutilized)).then_some(departure.since.0)
}

/// What the claim's node costs an hour now.
fn price(claim: &NodeClaim, catalog: &Catalog) -> f64 {
    let state = claim.state();
    let kind = state.instance_type.as_ref().and_then(|name| catalog.get(name));
    let listed = match claim.spec.capacity_type {
        CapacityType::OnDemand => kind.map(|it| it.on_demand),
        CapacityType::Spot => {
            kind.zip(state.zone.as_ref()).and_then(|(it, zone)| it.spot.get(zone).copied())
        }
        CapacityType::Reserved => None,
    };
    let planned =
        || state.price_per_hour.or(claim.spec.offerings.first().map(|it| it.price_per_hour));
    listed.filter(|price| *price > 0.0).or_else(planned).unwrap_or(0.0)
}
