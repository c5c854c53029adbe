//! kube-scheduler's default profile, for the rules that scenarios have. It shares no code with the
//! planner's forecast of it.

use std::collections::HashMap;

use drover_api::{Taint, TaintEffect, labels};
use drover_planner::cluster::{Node, Pod};

use crate::cluster::{Cluster, Replica};
use crate::judge::{ZONES, amounts};
use crate::scenario::{Amounts, DAEMONS, Workload};

/// As in the sandbox, on two cores: the work of a second, of which a binding takes more than an
/// attempt that fails. Since Kubernetes 1.33 no back-off holds a scheduler that is otherwise idle.
const WORK: u32 = 180;
const BINDING_WORK: u32 = 3;

struct Candidate<'a> {
    node: &'a Node,
    zone: Option<usize>,
    allocatable: Amounts,
    requested: Amounts,
    /// By service: its pods there, and those of them that are of each revision and staying.
    pods: HashMap<usize, (u32, [u32; 2])>,
}

impl Candidate<'_> {
    fn add(&mut self, replica: &Replica, workload: &Workload) {
        self.requested = std::array::from_fn(|dim| self.requested[dim] + workload.request[dim]);
        let (all, staying) = self.pods.entry(replica.service).or_default();
        *all += 1;
        staying[replica.revision as usize] += u32::from(replica.pod.deleting.is_none());
    }

    fn untolerated(&self, pod: &Pod, effect: TaintEffect) -> usize {
        let counts = |it: &&Taint| {
            it.effect == effect
                && !pod.needs.tolerates(it)
                && !pod.reservations.iter().any(|claim| Taint::reserved(claim) == **it)
        };
        self.node.taints.iter().filter(counts).count()
    }

    /// NodeResourcesFit's LeastAllocated, and NodeResourcesBalancedAllocation.
    fn resource_score(&self, request: &Amounts) -> i64 {
        let [cpu, memory] = [0, 1]
            .map(|dim| (self.requested[dim] + request[dim]) as f64 / self.allocatable[dim] as f64);
        let least = ((100.0 * (1.0 - cpu)) as i64 + (100.0 * (1.0 - memory)) as i64) / 2;
        least + (100.0 * (1.0 - (cpu - memory).abs() / 2.0)) as i64
    }
}

/// By zone, for those with a node: how many pods `count` finds.
fn by_zone(all: &[Candidate], count: impl Fn(&Candidate) -> u32) -> [Option<u32>; ZONES.len()] {
    let mut counts = [None; ZONES.len()];
    for (zone, it) in all.iter().filter_map(|it| Some((it.zone?, it))) {
        *counts[zone].get_or_insert(0) += count(it);
    }
    counts
}

/// The nodes with the best score.
fn best(all: &[Candidate], replica: &Replica, workload: &Workload) -> Vec<usize> {
    let own = |it: &Candidate| it.pods.get(&replica.service).copied().unwrap_or_default();
    let in_zone = by_zone(all, |it| own(it).1.iter().sum());
    let is_feasible = |it: &Candidate| {
        (0..4).all(|dim| it.requested[dim] + workload.request[dim] <= it.allocatable[dim])
            && it.untolerated(&replica.pod, TaintEffect::NoSchedule) == 0
            && (!workload.amd64_only || it.node.labels[labels::ARCH] == "amd64")
            && (!workload.one_to_a_node || own(it).0 == 0)
            && (!workload.spread_by_zone
                || it.zone.is_some_and(|zone| in_zone[zone] == in_zone.into_iter().flatten().min()))
    };
    let feasible: Vec<_> = (0..all.len()).filter(|it| is_feasible(&all[*it])).collect();
    // A pod with no spread of its own gets soft ones over nodes and zones, within its ReplicaSet.
    let siblings = |it: &Candidate| own(it).1[replica.revision as usize];
    let siblings_in_zone = by_zone(all, siblings);
    let zones =
        (0..ZONES.len()).filter(|zone| feasible.iter().any(|it| all[*it].zone == Some(*zone)));
    let weights = [feasible.len(), zones.count()].map(|domains| (domains as f64 + 2.0).ln());
    let has_default_spread = !workload.spread_by_zone && replica.runs_for.is_none();
    let crowding = |it: &usize| {
        let in_zone = all[*it].zone.and_then(|zone| siblings_in_zone[zone]).unwrap_or(0);
        let crowding =
            f64::from(siblings(&all[*it])) * weights[0] + f64::from(in_zone) * weights[1];
        (crowding * f64::from(u8::from(has_default_spread))).round() as i64 + 2 + 4
    };
    let soft_taints =
        |it: &usize| all[*it].untolerated(&replica.pod, TaintEffect::PreferNoSchedule);
    let least = feasible.iter().map(crowding).min().unwrap_or(0);
    let most = feasible.iter().map(crowding).max().unwrap_or(1);
    let most_taints = feasible.iter().map(soft_taints).max().unwrap_or(0).max(1);
    let score = |it: &usize| {
        let spread = 100 * (most + least - crowding(it)) / most;
        let taints = 100 - (100 * soft_taints(it) / most_taints) as i64;
        all[*it].resource_score(&workload.request) + 2 * spread + 3 * taints
    };
    let top = feasible.iter().map(score).max();
    feasible.iter().copied().filter(|it| Some(score(it)) == top).collect()
}

impl Cluster<'_> {
    pub fn schedule(&mut self) {
        let mut work = WORK;
        while work > 0 && self.try_pending_pods(&mut work) {}
    }

    /// Returns whether there were any to try.
    fn try_pending_pods(&mut self, work: &mut u32) -> bool {
        let (second, now) = (self.second, self.now());
        let is_due = |it: &Replica| {
            let is_pending = it.pod.node.is_none() && it.pod.deleting.is_none();
            is_pending && it.tried_after != Some(self.changes + self.services[it.service].bindings)
        };
        let mut queue: Vec<_> =
            (0..self.replicas.len()).filter(|it| is_due(&self.replicas[*it])).collect();
        if queue.is_empty() {
            return false;
        }
        // Pods that were made together reach the scheduler in no order.
        self.random.shuffle(&mut queue);
        queue.sort_by_key(|it| self.replicas[*it].since);
        let nodes = &self.snapshot.cluster.nodes;
        let all = nodes.iter().map(|node| Candidate {
            node,
            zone: ZONES.iter().position(|it| node.labels[labels::ZONE] == *it),
            allocatable: amounts(&node.allocatable),
            requested: std::array::from_fn(|dim| DAEMONS.iter().map(|it| it[dim]).sum()),
            pods: HashMap::new(),
        });
        let mut all: Vec<_> = all.collect();
        let index_of: HashMap<_, _> = nodes.iter().map(|it| &it.name).zip(0..).collect();
        for it in &self.replicas {
            if let Some(node) = it.pod.node.as_ref().and_then(|node| index_of.get(node)) {
                Candidate::add(&mut all[*node], it, self.services[it.service].workload);
            }
        }
        for index in queue {
            if *work == 0 {
                break;
            }
            let replica = &mut self.replicas[index];
            let service = &mut self.services[replica.service];
            let chosen = self.random.choice(best(&all, replica, service.workload));
            *work = work.saturating_sub(if chosen.is_some() { BINDING_WORK } else { 1 });
            if replica.pod.unschedulable != chosen.is_none() {
                (replica.edit().unschedulable, self.last_unschedulable) = (chosen.is_none(), now);
                self.is_stirred = true;
            }
            (replica.since, replica.tried_after) = (second, Some(self.changes + service.bindings));
            let Some(chosen) = chosen else { continue };
            replica.edit().node = Some(all[chosen].node.name.clone());
            replica.edit().reservations.clear();
            self.snapshot.last_pod_change.insert(all[chosen].node.name.clone(), now);
            all[chosen].add(replica, service.workload);
            service.bindings += u64::from(service.workload.spread_by_zone);
            self.is_stirred = true;
        }
        true
    }
}
