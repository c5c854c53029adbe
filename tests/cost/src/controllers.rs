//! Deployments, ReplicaSets, Jobs and kubelets.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use drover_planner::cluster::{DeletionCost, Owner, Phase, Pod};

use crate::STEP;
use crate::cluster::{Cluster, Replica};
use crate::story::{Load, Story};

impl Cluster<'_> {
    /// Makes the changes that the story has for this second.
    pub fn follow(&mut self, story: &Story, second: u32) {
        for (service, load) in self.services.iter_mut().zip(&story.loads) {
            match load {
                Load::Service { replicas, release } => {
                    let past = replicas.iter().take_while(|it| it.0 <= second);
                    service.replicas = past.last().map_or(0, |it| it.1);
                    service.revision = release.is_some_and(|at| at <= second).into();
                }
                Load::Jobs(jobs) => {
                    let queued = service.queued.get_or_insert_default();
                    for &(_, pods, length) in
                        jobs.iter().filter(|it| it.0 <= second && second < it.0 + STEP)
                    {
                        queued.extend(std::iter::repeat_n(length, pods as usize));
                        service.replicas += pods;
                    }
                }
            }
        }
    }

    /// A pod takes a second to start and a second to stop.
    pub fn run_kubelets(&mut self) {
        let (second, now, before) = (self.second, self.now(), self.replicas.len());
        self.replicas.retain_mut(|it| {
            let is_done = it.pod.ready && it.runs_for.is_some_and(|all| second >= it.since + all);
            let Some(node) = it.pod.node.as_ref() else { return it.pod.deleting.is_none() };
            if is_done && it.pod.deleting.is_none() {
                self.services[it.service].replicas -= 1;
                self.snapshot.last_pod_change.insert(node.clone(), now);
            } else if !it.pod.ready && it.pod.deleting.is_none() {
                (it.edit().ready, it.since, self.is_stirred) = (true, second, true);
                it.edit().phase = Phase::Running;
            }
            !is_done && it.pod.deleting.is_none()
        });
        if self.replicas.len() != before {
            self.stir();
        }
    }

    pub fn run_controllers(&mut self) {
        let mut live = vec![Vec::new(); self.services.len()];
        for (index, it) in self.replicas.iter().enumerate().filter(|it| it.1.pod.deleting.is_none())
        {
            live[it.service].push(index);
        }
        for (service, pods) in live.into_iter().enumerate() {
            match self.services[service].queued.as_mut().map(std::mem::take) {
                Some(queued) => queued.into_iter().for_each(|it| self.create(service, Some(it))),
                None => self.run_deployment(service, &pods),
            }
        }
    }

    /// A rolling update with the default surge and unavailability, both 25%.
    fn run_deployment(&mut self, service: usize, pods: &[usize]) {
        let (wanted, revision) =
            (self.services[service].replicas as usize, self.services[service].revision);
        let (new, old): (Vec<_>, Vec<_>) =
            pods.iter().partition(|it| self.replicas[**it].revision == revision);
        let is_ready = |it: &&usize| self.replicas[**it].pod.ready;
        let spare = pods.iter().filter(is_ready).count().saturating_sub(wanted - wanted / 4);
        let old_to_go = (spare + old.len() - old.iter().filter(is_ready).count()).min(old.len());
        let new_to_go = new.len().saturating_sub(wanted);
        let room = (wanted + wanted.div_ceil(4)).saturating_sub(pods.len() - old_to_go);
        (0..wanted.saturating_sub(new.len()).min(room)).for_each(|_| self.create(service, None));
        self.scale_down(old, old_to_go, pods);
        self.scale_down(new, new_to_go, pods);
    }

    /// Deletes in a ReplicaSet's order: unbound, not Ready, lowest deletion cost, most doubled up
    /// on a node, and youngest on a logarithmic scale.
    fn scale_down(&mut self, mut pods: Vec<usize>, count: usize, related: &[usize]) {
        if count == 0 {
            return;
        }
        let mut on_node: HashMap<_, u32> = HashMap::new();
        for it in related {
            *on_node.entry(&self.replicas[*it].pod.node).or_default() += 1;
        }
        self.random.shuffle(&mut pods);
        pods.sort_by_key(|it| {
            let Replica { pod, since, .. } = &self.replicas[*it];
            let age = (self.second - since).checked_ilog2();
            let cost = if let DeletionCost::Drover(cost) = pod.deletion_cost { cost } else { 0 };
            (pod.node.is_some(), pod.ready, cost, Reverse(on_node[&pod.node]), age)
        });
        pods[..count].iter().for_each(|it| self.delete(*it));
    }

    pub fn delete(&mut self, index: usize) {
        let now = self.now();
        self.replicas[index].edit().deleting = Some(now);
        self.snapshot.last_pod_change.extend(self.replicas[index].pod.node.clone().zip(Some(now)));
        self.is_stirred = true;
    }

    /// A Job's pod starts its work again.
    pub fn disrupt(&mut self, index: usize) {
        let Replica { service, runs_for, .. } = self.replicas[index];
        self.services[service].queued.iter_mut().for_each(|it| it.extend(runs_for));
        self.delete(index);
    }

    fn create(&mut self, service: usize, runs_for: Option<u32>) {
        self.serial += 1;
        let (template, revision) =
            (&self.services[service].template, self.services[service].revision);
        let name = format!("{}-{:08x}", template.workload, self.random.u32(..));
        let kind = if runs_for.is_some() { "Job" } else { "ReplicaSet" }.to_owned();
        let pod = Pod {
            uid: self.serial.to_string(),
            name,
            owner: Some(Owner { kind, name: format!("{}-{revision}", template.workload) }),
            created: Some(self.now()),
            ..template.clone()
        };
        self.replicas.push(Replica {
            pod: Arc::new(pod),
            service,
            revision,
            since: self.second,
            runs_for,
            tried_after: None,
        });
        (self.last_arrival, self.is_stirred) = (self.now(), true);
    }
}
