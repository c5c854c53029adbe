//! Finds room for the pods: seats first, then new nodes, and again if the two disagree.
//!
//! Seating counts on every berthed pod getting a node. When a limit or an outage leaves some
//! without, a spread or an affinity may be broken, so the plan is made again for fewer of them.

use std::collections::BTreeMap;

use super::capacity::{Basket, Order};
use super::explain::Asker;
use super::model::Model;
use super::resource_vec::Vector;
use super::scheduler::{Lessons, Seating};
use super::topology::{HOST, Test};
use crate::binpack::tidied;
use crate::output::{Purpose, Reason};

/// After this many attempts a group that is still short gets no new node...
const PATIENT_ATTEMPTS: usize = 6;
/// ...and after this many, no group does that others lean on, which always ends it.
const MOST_ATTEMPTS: usize = 10;

/// Where the pods have ended up.
pub(super) struct Arrangement {
    /// By host.
    pub free: Vec<Vector>,
    /// By host: groups and how many pods of each.
    pub seated: Vec<Vec<(usize, u32)>>,
    pub basket: Basket,
    /// Groups, how many of their pods have no room, and why.
    pub homeless: Vec<(usize, u32, Reason)>,
}

pub(super) fn arrange(model: &Model, mut lessons: Lessons) -> Arrangement {
    let mut reasons = BTreeMap::new();
    let mut attempt = 0;
    loop {
        attempt += 1;
        let mut seating = Seating::new(model, &lessons);
        let mut basket = model.basket.clone();
        let lots = if model.snapshot.is_gathering { &[][..] } else { &seating.lots };
        let left = model.shop.buy(lots, Purpose::Pods, &mut basket);
        let unbought = explain_unbought(model, &seating, &basket, &left, &mut reasons);
        if let Some(next) = learn(model, &lessons, &seating, &basket, &unbought, attempt) {
            lessons = next;
            continue;
        }
        let mut short: Vec<u32> =
            seating.left.iter().zip(&unbought).map(|(left, more)| left + more).collect();
        if basket.purchases.len() == model.basket.purchases.len() && short.iter().any(|it| *it > 0)
        {
            seating.seat_without_growth(&unbought);
            short.clone_from(&seating.left);
        }
        let short = short
            .into_iter()
            .enumerate()
            .filter(|(group, count)| *count > 0 && !model.groups[*group].untried);
        let homeless = short.map(|(group, count)| {
            let reason = reasons.remove(&group).unwrap_or_else(|| {
                Asker::of_group(model, group).why_not_berthed(&seating.counts, &basket.ledger)
            });
            (group, count, reason)
        });
        let homeless = homeless.collect();
        let seated = seating.seated.into_iter().map(tidied).collect();
        return Arrangement { free: seating.free, seated, basket, homeless };
    }
}

/// By group: the pods that had a berth and got no node. The cause of each goes into `reasons`.
fn explain_unbought(
    model: &Model,
    seating: &Seating,
    basket: &Basket,
    left: &Order,
    reasons: &mut BTreeMap<usize, Reason>,
) -> Vec<u32> {
    let mut unbought = vec![0; model.groups.len()];
    for (lot, count) in left.iter().map(|(lot, count)| (&seating.lots[*lot], count)) {
        for &(group, each) in &lot.members {
            if unbought[group] == 0 {
                reasons.insert(
                    group,
                    Asker::of_group(model, group).why_not_bought(lot, &basket.ledger),
                );
            }
            unbought[group] += each * count;
        }
    }
    unbought
}

/// What to do differently in another attempt, if this one will not stand.
fn learn(
    model: &Model,
    lessons: &Lessons,
    seating: &Seating,
    basket: &Basket,
    unbought: &[u32],
    attempt: usize,
) -> Option<Lessons> {
    let topology = &model.topology;
    let mut next = lessons.clone();
    let mut changed = false;
    for group in (0..model.groups.len()).filter(|group| unbought[*group] > 0) {
        let narrowed = model.berths[group].iter().any(|it| it.preferred != it.filter);
        let has_preferences =
            narrowed || topology.roles[group].rules.iter().any(|it| it.weight.is_some());
        if has_preferences && !lessons.relaxed[group] && attempt < PATIENT_ATTEMPTS {
            next.relaxed[group] = true;
        } else if topology.leans_on(group) {
            next.quota[group] = if attempt < PATIENT_ATTEMPTS {
                seating.berthed[group] - unbought[group]
            } else {
                0
            };
        } else {
            continue;
        }
        changed = true;
    }
    // A new node in a domain that a spread did not know of starts that domain at 0.
    for (index, counter) in topology.counters.iter().enumerate().filter(|(_, it)| it.key != HOST) {
        let Some(scope) = &counter.scope else { continue };
        let mut rules = counter.subjects.iter().flat_map(|it| &topology.roles[*it].rules);
        let is_required = rules.any(|it| {
            it.counter == index && it.weight.is_none() && matches!(it.test, Test::Spread { .. })
        });
        let offers = basket
            .purchases
            .iter()
            .map(|it| it.offer)
            .filter(|offer| is_required && scope.offers.has(*offer));
        for domain in offers.filter_map(|offer| topology.keys[counter.key].of_offer[offer]) {
            changed |= next.counts.include(index, domain);
        }
    }
    if attempt >= MOST_ATTEMPTS {
        (0..model.groups.len())
            .filter(|it| topology.leans_on(*it))
            .for_each(|it| next.quota[it] = 0);
    }
    changed.then_some(next)
}
