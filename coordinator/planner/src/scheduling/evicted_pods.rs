//! Plans for evicted pods by where kube-scheduler will put them, not by where they could go.
//!
//! Nodes are launched for the pods that the scheduler would leave over. Those nodes change its
//! choices, so it is asked again, until it would leave none.

use super::capacity::LaunchPlan;
use super::model::Model;
use super::scheduler::{Relaxations, Scheduler};
use super::solve::{Results, solve};
use super::{domain_choices, resource_vec, static_capacity, topology};
use crate::binpack::merge_counts;

const MOST_PURCHASES: usize = 4;
/// A plan must hold for this many orders in which the pods reach the scheduler.
const ORDERS: u64 = 2;

/// By host: groups and how many pods of each.
type Assignments = Vec<Vec<(usize, u32)>>;

/// Also returns whether every pod that is being consolidated would get a node.
pub(super) fn solve_for_evicted_pods(model: &mut Model) -> (Results, bool) {
    let (hosts, launches) = (model.hosts.len(), model.launches.clone());
    let mut relaxations =
        Relaxations { slots: slots(model, &Assignments::new()), ..Relaxations::none(model) };
    let groups = relaxations.quota.iter_mut().zip(&model.groups);
    groups.for_each(|(quota, group)| *quota = if group.is_consolidated { 0 } else { *quota });
    let mut plan = solve(model, relaxations);
    let mut all_placed = false;
    for attempt in 0..=MOST_PURCHASES {
        add_hosts(model, &mut plan);
        let (free, assigned);
        (free, assigned, all_placed) = place_evicted(model, &plan.assigned);
        if all_placed {
            (plan.free, plan.assigned) = (free, assigned.into_iter().map(merge_counts).collect());
            plan.unschedulable.retain(|it| !model.groups[it.0].is_consolidated);
            break;
        }
        plan = solve(
            model,
            Relaxations { slots: slots(model, &assigned), ..Relaxations::none(model) },
        );
        if attempt == MOST_PURCHASES
            || plan.unschedulable.iter().any(|it| model.groups[it.0].is_consolidated)
        {
            break;
        }
    }
    remove_hosts(model, &mut plan, hosts, launches);
    (plan, all_placed)
}

/// The room that is left, the slots, and whether every consolidated pod has one.
fn place_evicted(
    model: &Model,
    assigned: &Assignments,
) -> (Vec<resource_vec::ResourceVec>, Assignments, bool) {
    let relaxations = Relaxations::none(model);
    let mut outcome = Default::default();
    for order in 0..ORDERS {
        let Scheduler { left, free, assigned, .. } =
            Scheduler::kube_scheduler(model, &relaxations, assigned, order);
        let all_placed = model.groups.iter().zip(left).all(|it| it.1 == 0 || !it.0.is_consolidated);
        outcome = (free, assigned, all_placed);
        if !all_placed {
            break;
        }
    }
    outcome
}

/// By group, for those that are consolidated.
fn slots(model: &Model, assigned: &Assignments) -> Vec<Option<Vec<(usize, u32)>>> {
    let mut slots: Vec<_> =
        model.groups.iter().map(|it| it.is_consolidated.then(Vec::new)).collect();
    for (host, assigned) in assigned.iter().enumerate() {
        for &(group, count) in assigned {
            slots[group].iter_mut().for_each(|it| it.push((host, count)));
        }
    }
    slots.into_iter().map(|it| it.map(merge_counts)).collect()
}

/// Turns what the plan has just launched into hosts.
fn add_hosts(model: &mut Model, plan: &mut Results) {
    let Model { view, capacity, daemons, snapshot, groups, hosts, launches, requests, .. } = model;
    let known = launches.new_nodes.len();
    if plan.launches.new_nodes.len() == known {
        return;
    }
    hosts.extend(
        static_capacity::as_hosts(capacity, &plan.launches, daemons, snapshot)
            .into_iter()
            .skip(known),
    );
    plan.assigned.extend(plan.launches.new_nodes[known..].iter().map(|it| it.pods.clone()));
    launches.clone_from(&plan.launches);
    model.topology =
        topology::build(view, groups, hosts, daemons, &capacity.offerings, &capacity.pools);
    model.choices =
        domain_choices::find(capacity, &launches.remaining, groups, requests, &mut model.topology);
}

/// Undoes [`add_hosts`]. Each new node is then for the pods that were assigned to it.
fn remove_hosts(model: &mut Model, plan: &mut Results, hosts: usize, launches: LaunchPlan) {
    let added = model.hosts.iter().zip(&plan.assigned).skip(hosts);
    for (new_node, pods) in added.filter_map(|(host, pods)| Some((host.new_node?, pods))) {
        let new_node = &mut plan.launches.new_nodes[new_node];
        new_node.load.fill(0);
        static_capacity::assign(model, new_node, pods);
    }
    let launched = plan.launches.new_nodes.split_off(launches.new_nodes.len());
    plan.launches.new_nodes.extend(launched.into_iter().filter(|it| !it.pods.is_empty()));
    model.hosts.truncate(hosts);
    model.launches = launches;
    plan.free.truncate(hosts);
    plan.assigned.truncate(hosts);
}
