//! Finds room for the pods: existing nodes first, then new nodes, and again if the two disagree.
//!
//! Scheduling counts on every pod with a domain choice getting a node. When a limit or an outage
//! leaves some without, a spread or an affinity may be broken, so the plan is made again for fewer
//! of them.

use std::collections::BTreeMap;

use super::capacity::{DemandCounts, LaunchPlan};
use super::explain::GroupDiagnoser;
use super::model::Model;
use super::resource_vec::ResourceVec;
use super::scheduler::{Relaxations, Scheduler};
use super::topology::{Counts, HOST, RuleKind};
use crate::binpack::merge_counts;
use crate::output::{Purpose, UnschedulableReason};

/// After this many attempts a group that is still short gets no new node...
const PATIENT_ATTEMPTS: usize = 6;
/// ...and after this many, no group does that others lean on, which always ends it.
const MOST_ATTEMPTS: usize = 10;

/// Where the pods have ended up.
pub(super) struct Results {
    /// By host.
    pub free: Vec<ResourceVec>,
    /// By host: groups and how many pods of each.
    pub assigned: Vec<Vec<(usize, u32)>>,
    pub launches: LaunchPlan,
    pub counts: Counts,
    /// Whether any pod has made a choice, in any attempt, that could have been another.
    pub has_chosen: bool,
    /// Groups, how many of their pods have no room, and why.
    pub unschedulable: Vec<(usize, u32, UnschedulableReason)>,
}

pub(super) fn solve(model: &Model, mut relaxations: Relaxations) -> Results {
    let mut reasons = BTreeMap::new();
    let mut attempt = 0;
    loop {
        attempt += 1;
        let mut scheduler = Scheduler::new(model, &relaxations);
        let mut launches = model.launches.clone();
        let demands = if model.view.plans_new_nodes { &scheduler.demands[..] } else { &[] };
        let left = model.capacity.plan_nodes(demands, Purpose::Pods, &mut launches);
        let unplanned = explain_unplanned(model, &scheduler, &launches, &left, &mut reasons);
        if let Some(next) = relax(model, &relaxations, &scheduler, &launches, &unplanned, attempt) {
            relaxations = next;
            continue;
        }
        let mut short: Vec<u32> =
            scheduler.left.iter().zip(&unplanned).map(|(left, more)| left + more).collect();
        if launches.new_nodes.len() == model.launches.new_nodes.len()
            && short.iter().any(|it| *it > 0)
        {
            scheduler.assign_without_growth(&unplanned);
            short.clone_from(&scheduler.left);
        }
        let short = short
            .into_iter()
            .enumerate()
            .filter(|(group, count)| *count > 0 && !model.groups[*group].awaits_scheduler);
        let unschedulable = short.map(|(group, count)| {
            let reason = reasons.remove(&group).unwrap_or_else(|| {
                GroupDiagnoser::of_group(model, group)
                    .why_no_domain(&scheduler.counts, &launches.remaining)
            });
            (group, count, reason)
        });
        let unschedulable = unschedulable.collect();
        let has_chosen = attempt > 1
            || !scheduler.demands.is_empty()
            || scheduler.assigned.iter().any(|it| !it.is_empty());
        let assigned = scheduler.assigned.into_iter().map(merge_counts).collect();
        return Results {
            free: scheduler.free,
            assigned,
            launches,
            counts: scheduler.counts,
            has_chosen,
            unschedulable,
        };
    }
}

/// By group: the pods that had a domain choice and got no node. The cause of each goes into
/// `reasons`.
fn explain_unplanned(
    model: &Model,
    scheduler: &Scheduler,
    launches: &LaunchPlan,
    left: &DemandCounts,
    reasons: &mut BTreeMap<usize, UnschedulableReason>,
) -> Vec<u32> {
    let mut unplanned = vec![0; model.groups.len()];
    for (demand, count) in left.iter().map(|(demand, count)| (&scheduler.demands[*demand], count)) {
        for &(group, each) in &demand.members {
            if unplanned[group] == 0 {
                reasons.insert(
                    group,
                    GroupDiagnoser::of_group(model, group).why_no_node(demand, &launches.remaining),
                );
            }
            unplanned[group] += each * count;
        }
    }
    unplanned
}

/// What to do differently in another attempt, if this one will not stand.
fn relax(
    model: &Model,
    relaxations: &Relaxations,
    scheduler: &Scheduler,
    launches: &LaunchPlan,
    unplanned: &[u32],
    attempt: usize,
) -> Option<Relaxations> {
    let topology = &model.topology;
    let mut next = relaxations.clone();
    let mut changed = false;
    for group in (0..model.groups.len()).filter(|group| unplanned[*group] > 0) {
        let narrowed = model.choices[group].iter().any(|it| it.preferred != it.filter);
        let has_preferences =
            narrowed || topology.constraints[group].rules.iter().any(|it| it.weight.is_some());
        if has_preferences && !relaxations.relaxed[group] && attempt < PATIENT_ATTEMPTS {
            next.relaxed[group] = true;
        } else if topology.is_depended_on(group) {
            next.quota[group] = if attempt < PATIENT_ATTEMPTS {
                scheduler.on_new_nodes[group] - unplanned[group]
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
        let mut rules = counter.subjects.iter().flat_map(|it| &topology.constraints[*it].rules);
        let is_required = rules.any(|it| {
            it.counter == index && it.weight.is_none() && matches!(it.test, RuleKind::Spread { .. })
        });
        let offers = launches
            .new_nodes
            .iter()
            .map(|it| it.offer)
            .filter(|offer| is_required && scope.offers.has(*offer));
        for domain in offers.filter_map(|offer| topology.keys[counter.key].of_offer[offer]) {
            changed |= next.counts.include(index, domain);
        }
    }
    if attempt >= MOST_ATTEMPTS {
        (0..model.groups.len())
            .filter(|it| topology.is_depended_on(*it))
            .for_each(|it| next.quota[it] = 0);
    }
    changed.then_some(next)
}
