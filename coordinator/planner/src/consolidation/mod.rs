//! Replaces nodes by fewer or cheaper ones, and restores a pool's spot percentage and share.
//!
//! Most packing is left to the pods' own coming and going, which [`ranking`] steers. Eviction does
//! the rest, in steps, by one rule: a step is taken if it pays with the pods where kube-scheduler
//! will put them. [`steps`] stores each one, measures what it saved, and backs off if it fell
//! short.

mod balance;
mod candidates;
mod deletion_costs;
mod order;
mod ranking;
mod search;
mod steps;
mod trial;

use drover_api::disruption::Reason;

use crate::disruption::{Context, Decisions};
use crate::output::Command;
use crate::state::{has_pods_to_evict, mark_of, step_of};

pub(crate) use candidates::check_consolidatable;
pub(crate) use order::first_to_go;
pub(crate) use ranking::rank;
pub use search::LARGEST_STEP;
pub(crate) use search::search;
pub(crate) use steps::{record, shortfall};

/// Reconciles the steps that are under way, and keeps the marks that the last ranking made.
pub(crate) fn reconcile_in_flight<'a>(context: &Context<'a>, decisions: &mut Decisions<'a>) {
    for claim in &context.snapshot.claims {
        let (name, state_node) = (claim.name(), context.cluster.node_of_claim(claim));
        if let Some(since) = step_of(claim) {
            let is_late = claim.state().draining_since.is_none()
                && context.now >= context.snapshot.observer.start_timeout.after(since);
            let goes_on = !has_pods_to_evict(&state_node)
                || !context.should_stop(&state_node, Reason::Underutilized);
            if goes_on && !is_late {
                decisions.commands.entry(name).or_insert(Command::Continue);
            }
        } else if mark_of(&state_node) == Some(Reason::Underutilized)
            && !decisions.batching.contains(claim.spec.node_pool.as_str())
        {
            decisions.queued.entry(name).or_insert(Reason::Underutilized);
        }
    }
}
