//! Takes the pods one by one, in an order that kube-scheduler could follow, and gives each either a
//! slot on a host or a domain choice for a new node.
//!
//! Slots that were planned or reserved are taken first. That is what makes replanning stable: a
//! tight plan is found again exactly, where first-fit would leave pods over and launch for them.
//! Preferences count only for new nodes, since the scheduler uses any room that there is.

mod kube_scheduler;
mod on_existing_nodes;
mod on_new_nodes;

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;

use super::capacity::Demand;
use super::model::Model;
use super::resource_vec::{self, ResourceVec};
use super::topology::{Counts, RuleKind};
use crate::binpack::merge_counts;

/// A pod can become placeable once others are, so groups are gone through again. Real chains of
/// affinities are short; this only bounds a pathological one.
const MOST_PASSES: usize = 64;

/// What earlier attempts at a plan have shown.
#[derive(Clone)]
pub(super) struct Relaxations {
    /// By group: the most pods to seek new nodes for.
    pub quota: Vec<u32>,
    /// By group: whether its preferences are given up.
    pub relaxed: Vec<bool>,
    /// The topology's counts, with the domains that the plan's own nodes will add.
    pub counts: Counts,
    /// By group: the only slots that its pods get, where the scheduler would give them no others.
    pub slots: Vec<Option<Vec<(usize, u32)>>>,
    /// By group: how far it goes before the others of its priority.
    pub promotions: Vec<u32>,
    /// By group: if set, it orders its domain choices by chance.
    pub seeds: Vec<Option<(usize, usize)>>,
}

impl Relaxations {
    pub fn none(model: &Model) -> Self {
        let groups = model.groups.len();
        Self {
            quota: vec![u32::MAX; groups],
            relaxed: vec![false; groups],
            counts: model.topology.counts.clone(),
            slots: vec![None; groups],
            promotions: vec![0; groups],
            seeds: vec![None; groups],
        }
    }
}

pub(super) struct Scheduler<'m, 'a> {
    model: &'m Model<'a>,
    relaxations: &'m Relaxations,
    /// By host.
    pub free: Vec<ResourceVec>,
    /// By host: groups and how many pods of each.
    pub assigned: Vec<Vec<(usize, u32)>>,
    /// By group: the pods that have neither a slot nor a domain choice.
    pub left: Vec<u32>,
    /// By group: the pods that have a domain choice.
    pub on_new_nodes: Vec<u32>,
    pub demands: Vec<Demand>,
    pub counts: Counts,
    /// The demand of single pods for each group and domain choice.
    demand_of: HashMap<(usize, usize), usize>,
    /// Whether new nodes may yet appear, each an empty domain for a spread over hosts.
    may_grow: bool,
    /// By request: the hosts that had room for it before any pod was assigned.
    with_room: RefCell<HashMap<&'m [i64], Rc<[usize]>>>,
}

impl<'m, 'a> Scheduler<'m, 'a> {
    pub fn new(model: &'m Model<'a>, relaxations: &'m Relaxations) -> Self {
        let mut scheduler = Self::empty(model, relaxations);
        scheduler.assign_all();
        scheduler.add_node_limits();
        scheduler
    }

    fn empty(model: &'m Model<'a>, relaxations: &'m Relaxations) -> Self {
        Self {
            model,
            relaxations,
            free: model.hosts.iter().map(|host| host.free.clone()).collect(),
            assigned: vec![Vec::new(); model.hosts.len()],
            left: model.groups.iter().map(|it| it.count).collect(),
            on_new_nodes: vec![0; model.groups.len()],
            demands: Vec::new(),
            counts: relaxations.counts.clone(),
            demand_of: HashMap::new(),
            may_grow: true,
            with_room: RefCell::default(),
        }
    }

    fn assign_all(&mut self) {
        let model = self.model;
        let order = self.order();
        let mut admitted = self.admitted();
        self.until_settled(&order, |scheduler, group| {
            scheduler.place(group, &mut admitted[group], false)
        });
        let given = self.relaxations.slots.iter().zip(&model.planned);
        let mut planned: Vec<_> = given.map(|it| it.0.as_ref().unwrap_or(it.1).clone()).collect();
        for (group, slots) in planned.iter_mut().enumerate() {
            for (host, count) in slots {
                let taken =
                    self.assigned[*host].iter().filter(|it| it.0 == group).map(|it| it.1).sum();
                *count = count.saturating_sub(taken);
            }
        }
        // A buffer holds no slot against a real pod.
        let buffers = planned.iter_mut().zip(&model.groups);
        let buffered: Vec<_> = buffers
            .map(|(slots, it)| if it.is_buffer() { std::mem::take(slots) } else { Vec::new() })
            .collect();
        self.until_settled(&order, |scheduler, group| {
            scheduler.place(group, &mut planned[group], false)
        });
        // A rule may bar a planned slot until other pods have theirs. No other group may take it.
        let mut held: Vec<_> =
            planned.iter().enumerate().map(|(group, slots)| self.hold(group, slots)).collect();
        self.until_settled(&order, |scheduler, group| {
            for (host, count) in held[group].drain(..) {
                resource_vec::add(&mut scheduler.free[host], &model.requests[group], count.into());
            }
            let mut slots = std::mem::take(&mut planned[group]);
            if model.groups[group].is_buffer() {
                // It keeps an empty node only if the others have no room for it.
                let others = scheduler.with_room(group);
                slots = buffered[group]
                    .iter()
                    .copied()
                    .chain(others.iter().map(|it| (*it, u32::MAX)))
                    .collect();
                slots.sort_by_key(|it| {
                    model.hosts[it.0].workloads() == 0
                        && scheduler.assigned[it.0].iter().all(|it| model.groups[it.0].is_buffer())
                });
            } else if scheduler.relaxations.slots[group].is_none() {
                slots.extend(scheduler.every_host(group));
            }
            scheduler.place(group, &mut slots, true)
        });
    }

    /// Assigns the pods that are left on the understanding that no node will be launched.
    pub fn assign_without_growth(&mut self, unplanned: &[u32]) {
        self.may_grow = false;
        self.left.iter_mut().zip(unplanned).for_each(|(left, more)| *left += more);
        let order = self.order();
        self.until_settled(&order, |scheduler, group| {
            scheduler.place(group, &mut scheduler.every_host(group), false)
        });
    }

    /// By group: whether some node would take one of its pods, were it not for other pods.
    pub fn could_run_alone(model: &'m Model<'a>, relaxations: &'m Relaxations) -> Vec<bool> {
        let empty = Self::empty(model, relaxations);
        let has_host = |group| empty.with_room(group).iter().any(|host| empty.suits(group, *host));
        let could_run = |group: usize| {
            model.groups[group].blocked().is_none()
                && (!model.choices[group].is_empty() || has_host(group))
        };
        (0..model.groups.len()).map(could_run).collect()
    }

    fn priority(&self, group: usize) -> (i32, u32) {
        (self.model.groups[group].needs().priority, self.relaxations.promotions[group])
    }

    /// The groups that can be placed. Those that seek others' company come after the others.
    fn order(&self) -> Vec<usize> {
        let (groups, constraints) = (&self.model.groups, &self.model.topology.constraints);
        let mut order: Vec<_> =
            (0..groups.len()).filter(|it| groups[*it].blocked().is_none()).collect();
        order.sort_by_key(|&group| {
            let rules = &constraints[group].rules;
            let follows = rules.iter().any(|it| it.test == RuleKind::Affinity && !it.counts_itself);
            let is_counted_freely = rules.is_empty() && !constraints[group].counted_by.is_empty();
            (
                groups[group].is_buffer(),
                groups[group].awaits_scheduler,
                follows,
                std::cmp::Reverse(groups[group].needs().priority),
                !is_counted_freely,
                std::cmp::Reverse(self.relaxations.promotions[group]),
            )
        });
        order
    }

    /// Runs `step` on each group with pods left, and again while any group with rules gets on.
    fn until_settled(&mut self, order: &[usize], mut step: impl FnMut(&mut Self, usize)) {
        for pass in 0..MOST_PASSES {
            let mut progress = false;
            for &group in order {
                let before = self.left[group];
                if before > 0
                    && (pass == 0 || !self.model.topology.constraints[group].rules.is_empty())
                {
                    step(self, group);
                    progress |= self.left[group] < before;
                }
            }
            if !progress {
                break;
            }
        }
    }

    /// By group: the hosts that its pods have been admitted to, and how many to each.
    fn admitted(&self) -> Vec<Vec<(usize, u32)>> {
        let hosts = self.model.hosts.iter().enumerate();
        let by_claim: HashMap<_, _> =
            hosts.filter_map(|(index, it)| Some((it.claim?.name(), index))).collect();
        let of_group = self.model.groups.iter().map(|group| {
            let hosts =
                group.pods.iter().filter_map(|pod| by_claim.get(pod.reservations.last()?.as_str()));
            merge_counts(hosts.map(|host| (*host, 1)).collect())
        });
        of_group.collect()
    }

    fn hold(&mut self, group: usize, slots: &[(usize, u32)]) -> Vec<(usize, u32)> {
        let request = &self.model.requests[group];
        let mut left =
            if self.model.groups[group].blocked().is_none() { self.left[group] } else { 0 };
        let hold = |&(host, count): &(usize, u32)| {
            let count = count.min(left).min(resource_vec::times(request, &self.free[host]));
            resource_vec::add(&mut self.free[host], request, -i64::from(count));
            left -= count;
            (host, count)
        };
        slots.iter().map(hold).collect()
    }
}
