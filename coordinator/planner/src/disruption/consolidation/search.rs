//! Looks for nodes that it pays to be rid of. Its work is bounded by a count of trials.

use std::collections::{BTreeSet, HashMap};

use drover_api::disruption::Reason;
use drover_api::nodeclaim::Departure;

use super::candidates::{Candidate, candidates};
use super::trial::{Judge, Move};
use crate::disruption::rehousing::for_moving_pods;
use crate::disruption::{Context, Decisions, Housing, Order, is_going_for_good, reason_of};
use crate::snapshot::Snapshot;

/// A trial's cost grows with the cluster. This many pods are looked at in a pass, over all trials.
const WORK: usize = 600_000;
const FEWEST_TRIALS: usize = 6;
const MOST_TRIALS: usize = 48;
/// Past this, a larger set packs no better, and the rest can be the next wave.
const LARGEST_SET: usize = 500;

struct Search<'r, 'a> {
    context: &'r Context<'a>,
    judge: Judge<'r, 'a>,
    view: &'r Snapshot,
    trials_left: usize,
}

/// All the nodes that are to go, the first of them to start on, and what those save.
struct Found<'c, 'a> {
    set: Vec<&'c Candidate<'a>>,
    step: Vec<&'c Candidate<'a>>,
    first_move: Move,
}

pub(in crate::disruption) fn search<'a>(
    context: &mut Context<'a>,
    housing: &Housing,
    decisions: &mut Decisions<'a>,
) {
    // Until a step has ended, the room that its pods will take is not known.
    if context
        .snapshot
        .claims
        .iter()
        .any(|claim| reason_of(claim) == Some(Reason::Underutilized) && !is_going_for_good(claim))
    {
        return;
    }
    let all = candidates(context, decisions);
    let is_queued =
        |node: &&Candidate| decisions.next.get(node.claim.name()) == Some(&Reason::Underutilized);
    let queue: Vec<_> = all.iter().filter(is_queued).collect();
    let view = housing.view(context.snapshot);
    let trials_left = (WORK / view.cluster.pods.len().max(1)).clamp(FEWEST_TRIALS, MOST_TRIALS);
    let mut search =
        Search { context, judge: Judge::new(context, &housing.provisioning), view, trials_left };
    if !all.is_empty() && search.within_budgets(&all.iter().collect::<Vec<_>>()).is_empty() {
        return;
    }
    let found = if queue.is_empty() { search.afresh(&all) } else { search.resume(queue) };
    decisions.next.retain(|_, reason| *reason != Reason::Underutilized);
    let Some(Found { set, step, first_move }) = found else { return };
    decisions.next.extend(set.iter().map(|node| (node.claim.name(), Reason::Underutilized)));
    for node in &step {
        if context.gate.admit(&context.fleet.machine(node.claim), Reason::Underutilized).is_ok() {
            decisions.orders.insert(
                node.claim.name(),
                Order::Retire(departure(node, step.len(), &first_move, context)),
            );
        }
    }
}

fn departure(node: &Candidate, nodes: usize, change: &Move, context: &Context) -> Departure {
    let Move { old_price, new_price, launches, .. } = change;
    let aim = if change.restores_ratio {
        "to restore the spot percentage or the pools' shares"
    } else {
        "to save money"
    };
    let message = format!(
        "{aim}: {nodes} for ${old_price:.4}/h give way to {launches} for ${new_price:.4}/h"
    );
    let part = if *old_price > 0.0 { node.price / old_price } else { 1.0 / nodes as f64 };
    Departure {
        replace_first: true,
        price_ceiling: Some(change.ceiling() * part),
        ..Departure::new(Reason::Underutilized.as_str(), message, context.now)
    }
}

impl<'a> Search<'_, 'a> {
    fn trial(&mut self, view: Option<&Snapshot>, nodes: &[&Candidate]) -> Option<Move> {
        self.trials_left = self.trials_left.checked_sub(1)?;
        self.judge.try_without(view.unwrap_or(self.view), nodes)
    }

    /// The first of these nodes that the budgets have places for.
    fn within_budgets<'c>(&self, nodes: &[&'c Candidate<'a>]) -> Vec<&'c Candidate<'a>> {
        let mut slots = HashMap::new();
        let has_slot = |node: &&'c Candidate<'a>| {
            let pool = node.claim.spec.node_pool.as_str();
            let left = slots
                .entry(pool)
                .or_insert_with(|| self.context.gate.slots(pool, Reason::Underutilized));
            left.checked_sub(1).map(|fewer| *left = fewer).is_some()
        };
        nodes.iter().copied().filter(has_slot).collect()
    }

    fn resume<'c>(&mut self, queue: Vec<&'c Candidate<'a>>) -> Option<Found<'c, 'a>> {
        let whole = self.trial(None, &queue)?;
        self.first_step(queue, whole)
    }

    /// Tries the most wasteful nodes together, in sets of growing size, and then nodes alone.
    fn afresh<'c>(&mut self, all: &'c [Candidate<'a>]) -> Option<Found<'c, 'a>> {
        let mut paying = Vec::new();
        for size in set_sizes(all.len().min(LARGEST_SET), self.trials_left / 2) {
            let set: Vec<_> = all.iter().take(size).collect();
            paying.extend(
                self.trial(None, &set)
                    .filter(|change| change.score > 0.0)
                    .map(|change| (set, change)),
            );
        }
        paying.sort_by(|a, b| b.1.score.total_cmp(&a.1.score));
        if let Some(found) = paying.into_iter().find_map(|(set, whole)| self.first_step(set, whole))
        {
            return Some(found);
        }
        // Each pass starts somewhere else, so that in time every node of a large fleet is tried.
        let start = fastrand::Rng::with_seed(self.context.now.as_second().unsigned_abs())
            .usize(..all.len().max(1));
        let start = if all.len() > self.trials_left { start } else { 0 };
        all.iter().cycle().skip(start).take(all.len().min(self.trials_left)).find_map(|node| {
            let set = self.within_budgets(&[node]);
            let first_move = self.trial(None, set.get(..1)?)?;
            Some(Found { step: set.clone(), set, first_move })
        })
    }

    /// The part of a set to start on: as much as the budgets allow and pays by itself.
    fn first_step<'c>(
        &mut self,
        mut set: Vec<&'c Candidate<'a>>,
        whole: Move,
    ) -> Option<Found<'c, 'a>> {
        // kube-scheduler spreads small pods over all the room that there is, so large ones go first.
        set.sort_by(|a, b| b.largest_pod.total_cmp(&a.largest_pod));
        let allowed = self.within_budgets(&set);
        if allowed.len() == set.len() {
            return Some(Found { step: allowed, set, first_move: whole });
        }
        let closed = set.iter().map(|node| node.claim.name()).collect();
        let view = for_moving_pods(self.context, self.view, &closed, &BTreeSet::new());
        let mut sizes = std::iter::successors(Some(allowed.len()), |size| Some(size / 2))
            .take_while(|size| *size > 0);
        let (step, first_move) = sizes.find_map(|size| {
            let step = &allowed[..size];
            // That view leaves headroom out, and a step that only uses it up saves nothing.
            if self.view.pools.iter().any(|pool| !pool.spec.headroom.is_empty()) {
                self.trial(None, step)?;
            }
            Some((step.to_vec(), self.trial(Some(&view), step)?))
        })?;
        Some(Found { set, step, first_move })
    }
}

/// At most `count` sizes from 1 to `largest`, evenly apart on a logarithmic scale.
fn set_sizes(largest: usize, count: usize) -> BTreeSet<usize> {
    let size = |index: usize| {
        (largest as f64).powf(index as f64 / (count.max(2) - 1) as f64).round() as usize
    };
    (0..count).map(size).filter(|size| (1..=largest).contains(size)).collect()
}
