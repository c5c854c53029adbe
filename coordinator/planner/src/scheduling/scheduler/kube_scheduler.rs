//! Assigns the pods of a consolidation where kube-scheduler's default profile would put them.
//!
//! Nobody can steer the successor of an evicted pod: it is bound within milliseconds, to the node
//! that scores best. That is mostly the emptiest, so room that a plan counts on can go to the
//! wrong pod.

use std::cmp::Reverse;
use std::collections::HashMap;

use drover_api::{TaintEffect, labels};

use super::{Relaxations, Scheduler};
use crate::cluster::Pod;
use crate::scheduling::domain_choices::Domains;
use crate::scheduling::existing_nodes::{ExistingNode, Stage};
use crate::scheduling::model::Model;
use crate::scheduling::resource_vec;

/// In a large cluster it stops at the first feasible nodes, and for the next pod goes on from there.
/// This is the least that it takes.
const NODES_TO_SCORE: usize = 100;
/// The weights of TaintToleration and PodTopologySpread. The scores for resources have 1.
const TAINT_WEIGHT: f64 = 3.0;
const SPREAD_WEIGHT: f64 = 2.0;
/// The default constraints allow a skew of 3 over nodes and of 5 over zones, each less one.
const DEFAULT_SKEWS: f64 = 6.0;

/// A ReplicaSet's or a StatefulSet's pods on each host and in each zone.
#[derive(Default)]
struct Siblings<'a> {
    on_host: HashMap<usize, u32>,
    in_zone: HashMap<Option<&'a str>, u32>,
}

impl<'a> Siblings<'a> {
    fn add(&mut self, host: usize, model: &'a Model) {
        *self.on_host.entry(host).or_default() += 1;
        *self.in_zone.entry(model.hosts[host].label(labels::ZONE)).or_default() += 1;
    }
}

/// A node that is starting for other pods is theirs.
fn is_there_in_time(host: &ExistingNode) -> bool {
    host.stage == Stage::Schedulable || host.claim.is_none_or(|it| !it.spec.replaces.is_empty())
}

/// What a pod with no spread of its own is spread within.
fn spread_owner(pod: &Pod) -> Option<(&str, &str)> {
    let is_spread = pod.is_owned_by("ReplicaSet") || pod.is_owned_by("StatefulSet");
    let owner = pod.owner.as_ref().filter(|_| is_spread && pod.needs.spreads.is_empty())?;
    Some((&pod.namespace, &owner.name))
}

impl<'m, 'a> Scheduler<'m, 'a> {
    /// The groups that are not being consolidated keep what they have in `assigned`. The pods that
    /// are evicted together reach the scheduler in an order that follows from `seed`.
    pub fn kube_scheduler(
        model: &'m Model<'a>,
        relaxations: &'m Relaxations,
        assigned: &[Vec<(usize, u32)>],
        seed: u64,
    ) -> Self {
        let mut scheduler = Self { may_grow: false, ..Self::empty(model, relaxations) };
        for (host, slots) in assigned.iter().enumerate() {
            for &(group, count) in slots.iter().filter(|it| !model.groups[it.0].is_consolidated) {
                (0..count).for_each(|_| scheduler.assign(group, host));
            }
        }
        let moving = model
            .groups
            .iter()
            .enumerate()
            .filter(|it| it.1.is_consolidated && it.1.blocked().is_none());
        let mut queue: Vec<_> =
            moving.flat_map(|(group, it)| std::iter::repeat_n(group, it.count as usize)).collect();
        fastrand::Rng::with_seed(seed).shuffle(&mut queue);
        queue.sort_by_cached_key(|it| Reverse(model.groups[*it].needs().requests.size_class()));
        let mut siblings = siblings(model);
        let mut first = 0;
        // A pod that a rule holds back is tried again once others have their nodes.
        loop {
            let before = queue.len();
            queue.retain(|&group| {
                let all = scheduler.with_room(group);
                let (earlier, later) = all.split_at(all.partition_point(|it| *it < first));
                let feasible =
                    scheduler.feasible_hosts(group, later.iter().chain(earlier).copied());
                if let Some(last) = feasible.get(NODES_TO_SCORE - 1) {
                    first = last + 1;
                }
                let mut own =
                    spread_owner(model.groups[group].pod).and_then(|it| siblings.get_mut(&it));
                let best = scheduler.best_host(group, &feasible, own.as_deref());
                if let Some(host) = best {
                    scheduler.assign(group, host);
                    own.iter_mut().for_each(|it| it.add(host, model));
                }
                best.is_none()
            });
            if queue.len() == before {
                return scheduler;
            }
        }
    }

    fn feasible_hosts(&self, group: usize, hosts: impl Iterator<Item = usize>) -> Vec<usize> {
        let model = self.model;
        let keys = model.topology.domain_keys(group);
        let is_feasible = |host: &usize| {
            let domains = || keys.iter().map(|key| model.topology.keys[*key].of_host[*host]);
            is_there_in_time(&model.hosts[*host])
                && self.suits(group, *host)
                && self.takes(group, *host)
                && self.allows(group, &keys, &domains().collect::<Domains>())
        };
        hosts.filter(is_feasible).take(NODES_TO_SCORE).collect()
    }

    fn best_host(
        &self,
        group: usize,
        feasible: &[usize],
        siblings: Option<&Siblings>,
    ) -> Option<usize> {
        let model = self.model;
        let crowding = |host: &usize| {
            let Some(Siblings { on_host, in_zone }) = siblings else { return DEFAULT_SKEWS };
            let weighed = |pods: Option<&u32>, domains: usize| {
                f64::from(pods.copied().unwrap_or(0)) * (domains as f64 + 2.0).ln()
            };
            let zone = model.hosts[*host].label(labels::ZONE);
            weighed(on_host.get(host), feasible.len())
                + weighed(in_zone.get(&zone), in_zone.len())
                + DEFAULT_SKEWS
        };
        let crowding: Vec<_> = feasible.iter().map(crowding).collect();
        let most = crowding.iter().copied().fold(DEFAULT_SKEWS, f64::max);
        let scores = feasible.iter().zip(crowding).map(|(&host, crowding)| {
            let is_repelled = model.hosts[host].taints.iter().any(|it| {
                it.effect == TaintEffect::PreferNoSchedule
                    && !model.groups[group].needs().tolerates(it)
            });
            let penalty =
                TAINT_WEIGHT * f64::from(u8::from(is_repelled)) + SPREAD_WEIGHT * crowding / most;
            (self.resource_score(group, host) - penalty, host)
        });
        scores.max_by(|a, b| a.0.total_cmp(&b.0)).map(|it| it.1)
    }

    /// LeastAllocated and BalancedAllocation, each from 0 to 1.
    fn resource_score(&self, group: usize, host: usize) -> f64 {
        let [cpu, memory] = [resource_vec::CPU, resource_vec::MEMORY].map(|dim| {
            let free = self.free[host][dim] - self.model.requests[group][dim];
            free as f64 / self.model.hosts[host].allocatable[dim].max(1) as f64
        });
        cpu.midpoint(memory) + 1.0 - (cpu - memory).abs() / 2.0
    }
}

fn siblings<'m>(model: &'m Model) -> HashMap<(&'m str, &'m str), Siblings<'m>> {
    let owners = model.groups.iter().filter_map(|it| spread_owner(it.pod));
    let mut all: HashMap<_, _> = owners.map(|it| (it, Siblings::default())).collect();
    for (index, host) in model.hosts.iter().enumerate().filter(|it| it.1.takes_pods()) {
        for owner in host.pods().filter_map(|pod| spread_owner(pod)) {
            all.get_mut(&owner).into_iter().for_each(|it| it.add(index, model));
        }
    }
    all
}
