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

use drover_api::condition::stored_time;
use drover_api::disruption::Reason;
use drover_api::nodeclaim::Departure;

use crate::disruption::{Context, Decisions};
use crate::output::{Action, Command};
use crate::provisioning::Provisioned;
use crate::revisions::RevisionHistory;
use crate::snapshot::Savings;
use crate::state::{has_pods_to_evict, mark_of, step_of};

pub(crate) use candidates::check_consolidatable;
pub(crate) use order::first_to_go;
pub(crate) use search::LARGEST_STEP;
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

/// It looks for a step only if there is nothing more pressing.
pub(crate) fn search(
    histories: &[RevisionHistory],
    context: &Context,
    provisioned: &Provisioned,
    decisions: &Decisions,
) -> Savings {
    let mut savings = ranking::rank(histories, context, decisions);
    if provisioned.claims.is_empty() {
        savings.step = search::find_step(histories, context, provisioned, decisions);
    }
    savings
}

/// Acts on what a search found, as far as that still holds. A step starts whole or not at all.
pub(crate) fn apply<'a>(
    savings: &Savings,
    histories: &[RevisionHistory<'a>],
    context: &mut Context<'a>,
    provisioned: &Provisioned,
    decisions: &mut Decisions<'a>,
) {
    let costs = savings.deletion_costs.clone();
    decisions.actions.extend((!costs.is_empty()).then_some(Action::SetDeletionCosts { costs }));
    decisions.queued.retain(|_, reason| *reason != Reason::Underutilized);
    for history in histories {
        if !ranking::is_rolling(history, decisions) {
            let spare = history.claims.iter().filter(|it| savings.spare.contains(it.name()));
            decisions.queued.extend(spare.map(|it| (it.name(), Reason::Underutilized)));
        }
        let own = history.claims.iter().copied().filter(|it| savings.step.contains_key(it.name()));
        let step = candidates::candidates(
            history.pool,
            &own.collect::<Vec<_>>(),
            context,
            provisioned,
            decisions,
        );
        if step.len() < savings.step.len()
            || step.len() > context.budgets.slots(history.name, Reason::Underutilized)
            || decisions.batching.contains(history.name)
        {
            continue;
        }
        for (claim, departure) in
            step.iter().filter_map(|it| Some((it.claim, savings.step.get(it.claim.name())?)))
        {
            if context
                .budgets
                .admit(&context.cluster.node_of_claim(claim), Reason::Underutilized)
                .is_ok()
            {
                let departure = Departure { since: stored_time(context.now), ..departure.clone() };
                decisions.commands.insert(claim.name(), Command::Disrupt(departure));
            }
        }
    }
}
