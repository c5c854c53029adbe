//! Looks for a step in each pool. Its work is bounded by a count of trials.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::disruption::Reason;
use drover_api::nodeclaim::Departure;
use drover_cloud::digest::fingerprint;
use fastrand::Rng;
use jiff::Timestamp;

use super::candidates::{Candidate, candidates};
use super::trial::{Evaluator, Saving};
use crate::disruption::{Context, Decisions};
use crate::provisioning::Provisioned;
use crate::reason::DepartureReason;
use crate::revisions::RevisionHistory;

/// A trial's cost grows with the cluster. This many pods are looked at in a search, over all
/// trials.
const WORK: usize = 600_000;
const FEWEST_TRIALS: usize = 6;
/// In each pool: how many sets are of the most wasteful nodes, and how many are drawn by chance.
const FIRST_SETS: usize = 4;
const RANDOM_SETS: usize = 6;
/// How many are drawn once the load has been steady for an hour, when any saving is worth having.
const THOROUGH_SETS: usize = 40;
/// Past this, a larger step packs no better, and the rest can be the next.
pub(crate) const LARGEST_STEP: usize = 500;

pub(super) fn find_step(
    histories: &[RevisionHistory],
    context: &Context,
    provisioned: &Provisioned,
    decisions: &Decisions,
) -> BTreeMap<String, Departure> {
    let view = &provisioned.view;
    let mut trials_left =
        (WORK / view.snapshot.cluster.pods.unfinished().count().max(1)).max(FEWEST_TRIALS);
    // Each search draws anew, so that in time every pool and every node is tried.
    let mut random = Rng::with_seed(context.now.as_second().unsigned_abs());
    // A pool that is rolling is being packed afresh anyway.
    let mut histories: Vec<_> =
        histories.iter().filter(|it| !decisions.batching.contains(it.name)).collect();
    random.shuffle(&mut histories);
    for history in histories {
        let slots = context.budgets.slots(history.name, Reason::Underutilized).min(LARGEST_STEP);
        if slots == 0 || trials_left == 0 {
            continue;
        }
        let all = candidates(history.pool, &history.claims, context, provisioned, decisions);
        if all.is_empty() {
            continue;
        }
        let evaluator = Evaluator::new(history, context, view, &provisioned.provisioning);
        let mut sets = sets(&all, slots, &evaluator, &mut random);
        sets.truncate(trials_left);
        trials_left -= sets.len();
        let paying = sets.into_iter().filter_map(|set| Some((evaluator.try_without(&set)?, set)));
        if let Some((change, step)) = paying.max_by(|a, b| a.0.score.total_cmp(&b.0.score)) {
            // Another step would count on the same room.
            return departures(&step, &change, context.now);
        }
    }
    BTreeMap::new()
}

/// The sets that are worth a trial.
fn sets<'c, 'a>(
    all: &'c [Candidate<'a>],
    slots: usize,
    evaluator: &Evaluator,
    random: &mut Rng,
) -> Vec<Vec<&'c Candidate<'a>>> {
    let mut ranked: Vec<_> = all.iter().map(|it| (waste(it, evaluator), it)).collect();
    ranked.sort_by(|a, b| b.0.total_cmp(&a.0));
    let largest = slots.min(ranked.len());
    let mut sets: Vec<BTreeSet<_>> =
        set_sizes(largest, FIRST_SETS).into_iter().map(|size| (0..size).collect()).collect();
    let is_thorough = evaluator.is_steady();
    if is_thorough && all.len() <= THOROUGH_SETS {
        // The same nodes then give the same sets, so a pool that has settled stays settled.
        let names: Vec<_> = all.iter().map(|it| it.claim.name()).collect();
        random.seed(fingerprint(&names));
        sets.extend((1..ranked.len()).map(|it| BTreeSet::from([it])));
    }
    for _ in 0..if is_thorough { THOROUGH_SETS } else { RANDOM_SETS } {
        // Mostly from the front.
        let size = random.usize(1..=largest);
        let set =
            (0..size).map(|_| (random.f64().powi(2) * ranked.len() as f64) as usize).collect();
        if !sets.contains(&set) {
            sets.push(set);
        }
    }
    let sets =
        sets.into_iter().map(|set| set.into_iter().map(|it| ranked[it].1).collect::<Vec<_>>());
    if evaluator.may_restore_ratio() || evaluator.has_idle_commitment() {
        return sets.collect();
    }
    let (mut likely, others): (Vec<_>, Vec<_>) =
        sets.filter(|set| evaluator.best_score(set, 0.0) > 0.0).partition(|set| {
            let lost: f64 = set.iter().map(|it| it.requested + it.free).sum();
            is_thorough || evaluator.best_score(set, lost - evaluator.free) > 0.0
        });
    // The others pay only if something cheaper than the pool's nodes is on sale, which any shows.
    likely.extend(random.choice(others));
    likely
}

/// A node's waste beyond its disruption cost. Large nodes have more of it, but are harder to empty.
/// What a commitment covers is paid for anyway.
fn waste(node: &Candidate, evaluator: &Evaluator) -> f64 {
    (node.price * f64::from(u8::from(!evaluator.covered.contains(node.claim.name())))
        - node.requested * evaluator.unit_price
        - evaluator.disruption_cost(node))
        / node.price.max(f64::MIN_POSITIVE).sqrt()
}

/// At most `count` sizes from 1 to `largest`, evenly apart on a logarithmic scale.
fn set_sizes(largest: usize, count: usize) -> BTreeSet<usize> {
    let size = |index: usize| {
        (largest as f64).powf(index as f64 / (count.max(2) - 1) as f64).round() as usize
    };
    (0..count).map(size).filter(|size| (1..=largest).contains(size)).collect()
}

fn departures(step: &[&Candidate], change: &Saving, now: Timestamp) -> BTreeMap<String, Departure> {
    let Saving { old_price, new_price, launches, .. } = change;
    let aim = if change.restores_ratio {
        "to restore the spot percentage or the pools' shares"
    } else {
        "to save money"
    };
    let (nodes, whole) = (step.len(), step.iter().map(|it| it.price).sum::<f64>());
    let message = format!(
        "{aim}: {nodes} for ${old_price:.4}/h give way to {launches} for ${new_price:.4}/h"
    );
    let departure = |node: &&Candidate| {
        let part = if whole > 0.0 { node.price / whole } else { 1.0 / nodes as f64 };
        let departure = Departure {
            price_ceiling: Some(change.ceiling() * part),
            expected_saving: Some((old_price - new_price) * part),
            ..DepartureReason::Underutilized.replacing_first(&message, now)
        };
        (node.claim.name().to_owned(), departure)
    };
    step.iter().map(departure).collect()
}
