//! Replaces nodes by fewer or cheaper ones, and restores a pool's spot percentage and share.
//!
//! [`search`] finds a set of nodes that it pays to be rid of, marks them all as next, and starts on
//! as many as the budgets allow. Each such step must pay by itself, so stopping after any of them
//! loses nothing. A step carries a price ceiling, and is called off if its new nodes cannot be had
//! within it.

mod balance;
mod candidates;
mod ceiling;
mod lull;
mod order;
mod search;
mod trial;

use drover_api::condition::stored_time;
use drover_api::disruption::Reason;
use drover_api::nodeclaim::Phase;
use drover_api::nodepool::{NodePoolStatus, Spell};
use drover_api::{CapacityType, Duration, NodeClaim};
use jiff::Timestamp;

pub(super) use candidates::{is_growing, obstacle};
pub(super) use ceiling::within_ceiling;
pub use lull::Lull;
pub(super) use order::first_to_go;
pub(super) use search::search;

use super::lineage::Lineage;
use super::{Context, Decisions, Order, has_pods_to_evict, mark_of, reason_of};
use crate::catalog::Catalog;
use crate::snapshot::Snapshot;

/// How long pods that were moved to save money are safe from being moved for that again.
const PEACE: Duration = Duration::from_secs(15 * 60);
/// A spell's end is moved on by this much at a time, to keep writes few. It also covers the time
/// that a controller takes to replace an evicted pod.
const SPELL_STEP: Duration = Duration::from_secs(30);
/// The wait after an attempt whose nodes did not come. It doubles up to 64 times this.
const FIRST_RETRY: u32 = 2 * 60;

/// Tends the steps that are under way, and keeps the marks on the nodes that are next.
pub(super) fn carry_on<'a>(context: &Context<'a>, decisions: &mut Decisions<'a>) {
    for claim in &context.snapshot.claims {
        let (name, pool, machine) =
            (claim.name(), claim.spec.node_pool.as_str(), context.fleet.machine(claim));
        if reason_of(claim) == Some(Reason::Underutilized) {
            let since =
                claim.state().departure.as_ref().map_or(context.now, |departure| departure.since.0);
            let has_begun = claim.state().draining_since.is_some();
            let is_late =
                !has_begun && context.now >= context.snapshot.observer.start_timeout.after(since);
            if is_late {
                decisions.thwarted.insert(pool);
            } else if !has_pods_to_evict(&machine)
                || !context.should_stop(&machine, Reason::Underutilized)
            {
                decisions.orders.entry(name).or_insert(Order::Proceed);
            }
        } else if mark_of(&machine) == Some(Reason::Underutilized)
            && context.gate.allowed(pool, Reason::Underutilized).is_ok()
        {
            decisions.next.entry(name).or_insert(Reason::Underutilized);
        }
    }
}

pub(super) fn record(
    lineage: &Lineage,
    thwarted: bool,
    status: &mut NodePoolStatus,
    context: &Context,
) {
    let now = context.now;
    let mut moving = lineage
        .claims
        .iter()
        .filter(|claim| reason_of(claim) == Some(Reason::Underutilized))
        .peekable();
    let Some(since) =
        moving.peek().and_then(|claim| claim.state().departure.as_ref()).map(|it| it.since.clone())
    else {
        return;
    };
    let spell = status.last_consolidation.get_or_insert_with(|| Spell {
        from: since.clone(),
        until: since.clone(),
        failures: 0,
        retry_at: None,
        pool_generations: Some(pool_generations(context.snapshot)),
        first_from: None,
    });
    if now > PEACE.after(spell.until.0) {
        let last_pod_change = context.snapshot.last_pod_change.values().max().copied();
        spell.first_from =
            still_stands(spell, last_pod_change).then(|| stored_time(first_from(spell)));
        spell.from = since;
        spell.pool_generations = Some(pool_generations(context.snapshot));
    }
    if now >= spell.until.0 {
        spell.until = stored_time(SPELL_STEP.after(now));
    }
    if thwarted && spell.retry_at.as_ref().is_none_or(|retry| now >= retry.0) {
        spell.retry_at =
            Some(stored_time(Duration::from_secs(FIRST_RETRY << spell.failures.min(6)).after(now)));
        spell.failures = spell.failures.saturating_add(1);
    } else if !thwarted
        && moving.any(|claim| claim.state().phase == Phase::Terminating)
        && spell.retry_at.as_ref().is_none_or(|retry| now >= retry.0)
    {
        (spell.failures, spell.retry_at) = (0, None);
    }
}

/// Whether no pod has come or gone since the peace that followed the spell.
fn still_stands(spell: &Spell, last_pod_change: Option<Timestamp>) -> bool {
    last_pod_change.is_none_or(|at| at < PEACE.after(spell.until.0))
}

fn first_from(spell: &Spell) -> Timestamp {
    spell.first_from.as_ref().unwrap_or(&spell.from).0
}

fn pool_generations(snapshot: &Snapshot) -> i64 {
    snapshot.pools.iter().filter_map(|pool| pool.metadata.generation).fold(0, i64::wrapping_add)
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
