//! Assigns the pods of a consolidation where kube-scheduler's default profile would put them.
//!
//! Nobody can steer the successor of an evicted pod: it is bound within milliseconds, to the node
//! that scores best. That is mostly the emptiest, so room that a plan counts on can go to the
//! wrong pod.

use std::cmp::Reverse;

use drover_api::{TaintEffect, labels};

use super::{Relaxations, Scheduler};
use crate::cluster::{FastMap, PodDigest};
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
struct Siblings {
    on_host: FastMap<usize, u32>,
    in_zone: FastMap<usize, u32>,
}

impl Siblings {
    fn add(&mut self, host: usize, zones: &[usize]) {
        *self.on_host.entry(host).or_default() += 1;
        *self.in_zone.entry(zones[host]).or_default() += 1;
    }

    /// PodTopologySpread's raw score for each of these hosts.
    fn crowding(&self, hosts: &[usize], zones: &[usize]) -> Vec<f64> {
        let [by_host, by_zone] = [hosts.len(), self.in_zone.len()].map(|it| (it as f64 + 2.0).ln());
        let pods = |it: Option<&u32>| f64::from(it.copied().unwrap_or(0));
        let of_host = |host: &usize| {
            pods(self.on_host.get(host)) * by_host
                + pods(self.in_zone.get(&zones[*host])) * by_zone
                + DEFAULT_SKEWS
        };
        hosts.iter().map(of_host).collect()
    }
}

/// A node that is starting for other pods is theirs.
fn is_there_in_time(host: &ExistingNode) -> bool {
    host.stage == Stage::Schedulable || host.claim.is_none_or(|it| !it.spec.replaces.is_empty())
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
        let zones = zones(model);
        let mut siblings = siblings(model, &zones);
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
                let owner = PodDigest::of(model.groups[group].pod).spread_owner;
                let mut own = owner.and_then(|it| siblings.get_mut(&it));
                let crowding =
                    own.as_deref().unwrap_or(&Siblings::default()).crowding(&feasible, &zones);
                let best = scheduler.best_host(group, &feasible, &crowding);
                if let Some(host) = best {
                    scheduler.assign(group, host);
                    own.iter_mut().for_each(|it| it.add(host, &zones));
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

    fn best_host(&self, group: usize, feasible: &[usize], crowding: &[f64]) -> Option<usize> {
        let model = self.model;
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

/// Numbers the hosts' zones.
fn zones(model: &Model) -> Vec<usize> {
    let mut numbers = FastMap::default();
    let hosts = model.hosts.iter().enumerate();
    hosts.map(|(index, it)| *numbers.entry(it.label(labels::ZONE)).or_insert(index)).collect()
}

/// By spread owner.
fn siblings(model: &Model, zones: &[usize]) -> FastMap<u64, Siblings> {
    let moving = model.groups.iter().filter(|it| it.is_consolidated);
    let owners = moving.filter_map(|it| PodDigest::of(it.pod).spread_owner);
    let mut all: FastMap<_, _> = owners.map(|it| (it, Siblings::default())).collect();
    for (index, host) in model.hosts.iter().enumerate().filter(|it| it.1.takes_pods()) {
        for owner in host.digests().filter_map(|it| it.spread_owner) {
            all.get_mut(&owner).into_iter().for_each(|it| it.add(index, zones));
        }
    }
    all
}
