//! All that the coordinator has observed, from which each round takes a snapshot.

mod lean_pod;
mod optional;
mod pod_index;
mod store;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use drover_api::condition::READY;
use drover_api::{DisruptionPause, EC2NodeClass, NodeClaim, NodePool, NodeRollout};
use drover_cloud::class::NodeClass;
use drover_cloud::outage::Outage;
use drover_planner::Snapshot;
use drover_planner::catalog::Catalog;
use drover_planner::cluster::{self, Cluster};
use drover_planner::feedback::Backoff;
use drover_planner::snapshot::{
    InstanceListing, InstanceStatus, ObservedSizes, Observer, Pacing, Unreadable,
};
use jiff::Timestamp;
use tokio::sync::Notify;

use crate::metrics::Gauges;

pub use lean_pod::LeanPod;
pub use store::{Index, Store};

#[derive(Default)]
pub struct Cache {
    state: Mutex<State>,
    pub changed: Notify,
    pub debounced: Notify,
    pub relisting_pods: Notify,
}

#[derive(Default)]
pub struct State {
    pub pools: Store<NodePool>,
    /// Each with what the planner makes of it.
    pub classes: Store<(EC2NodeClass, Arc<NodeClass>)>,
    pub claims: Store<NodeClaim>,
    pub rollouts: Store<NodeRollout>,
    pub pauses: Store<DisruptionPause>,
    /// By kind and name. A store keeps the last version of such an object that could be read.
    pub unreadable: BTreeMap<(String, String), Unreadable>,
    pub nodes: Store<cluster::Node>,
    pub pods: Store<cluster::Pod, pod_index::PodIndex>,
    pub daemon_sets: Store<cluster::DaemonSet>,
    pub namespaces: Store<cluster::Namespace>,
    pub volume_claims: Store<cluster::PersistentVolumeClaim>,
    pub volumes: Store<cluster::PersistentVolume>,
    pub storage_classes: Store<cluster::StorageClass>,
    pub csi_nodes: Store<cluster::CsiNode>,
    pub pod_budgets: Store<cluster::PodBudget>,
    pub volume_attachments: Store<cluster::VolumeAttachment>,
    pub optional: optional::OptionalStores,
    pub interner: cluster::Interner,
    /// By instance: the name of its claim, which may be gone.
    pub claim_names: HashMap<String, String>,
    /// By node: when a pod was last seen to arrive or leave.
    pub last_pod_change: BTreeMap<String, Timestamp>,

    pub catalog: Option<Arc<Catalog>>,
    pub instances: Option<Arc<InstanceListing>>,
    pub statuses: BTreeMap<String, InstanceStatus>,
    pub agents_last_heard: BTreeMap<String, Timestamp>,
    pub backoff: Backoff,
    pub zonal_shifts: Vec<Outage>,
    pub observed_sizes: ObservedSizes,
    pub observer: Observer,
    pub last_arrival: Timestamp,
    pub last_unschedulable: Timestamp,
    /// Until when a watch that has just failed is presumed to be failing.
    pub stale_until: Timestamp,
}

impl Cache {
    pub fn read(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Changes the state, and has a new round planned.
    pub fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.read());
        self.wake();
        result
    }

    pub fn wake(&self) {
        self.changed.notify_one();
    }

    /// For the one task that plans.
    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    /// For pods and agents, which change far more often than all else, and seldom call for haste.
    pub fn wake_debounced(&self) {
        self.debounced.notify_one();
    }

    pub async fn debounced(&self) {
        self.debounced.notified().await;
    }
}

impl State {
    /// What is missing for a snapshot that can be acted on.
    pub fn unsynced(&self, now: Timestamp) -> Option<&'static str> {
        let parts = [
            ("a working connection to the API server", now >= self.stale_until),
            ("the list of NodePools", self.pools.is_current()),
            ("the list of EC2NodeClasses", self.classes.is_current()),
            ("the list of NodeClaims", self.claims.is_listed()),
            ("the list of NodeRollouts", self.rollouts.is_current()),
            ("the list of DisruptionPauses", self.pauses.is_current()),
            ("the list of PodDisruptionBudgets", self.pod_budgets.is_listed()),
            ("the list of Nodes", self.nodes.is_listed()),
            ("the list of Pods", self.pods.is_listed()),
            ("the list of DaemonSets", self.daemon_sets.is_current()),
            ("the list of Namespaces", self.namespaces.is_listed()),
            ("the list of PersistentVolumeClaims", self.volume_claims.is_listed()),
            ("the list of PersistentVolumes", self.volumes.is_listed()),
            ("the list of StorageClasses", self.storage_classes.is_listed()),
            ("the list of CSINodes", self.csi_nodes.is_listed()),
            ("the list of VolumeAttachments", self.volume_attachments.is_listed()),
            ("the lists of commitments, devices and gangs", self.optional.are_listed()),
            ("the catalog of instance types", self.catalog.is_some()),
        ];
        parts.into_iter().find(|(_, present)| !present).map(|(part, _)| part)
    }

    pub fn snapshot(&self, now: Timestamp) -> Snapshot {
        let mut snapshot = Snapshot {
            catalog: self.catalog.clone().unwrap_or_default(),
            pools: self.pools.to_vec(),
            classes: self.classes.iter().map(|it| Arc::clone(&it.1)).collect(),
            claims: self.claims.to_vec(),
            rollouts: self.rollouts.to_vec(),
            pauses: self.pauses.to_vec(),
            unreadable: self.unreadable.values().cloned().collect(),
            statuses: self.statuses.clone(),
            agents_last_heard: self.agents_last_heard.clone(),
            last_pod_change: self.last_pod_change.clone(),
            cluster: Cluster {
                pods: self.pods.index.pods(),
                nodes: self.nodes.to_vec(),
                daemon_sets: self.daemon_sets.to_vec(),
                namespaces: self.namespaces.to_vec(),
                volume_claims: self.volume_claims.to_vec(),
                volumes: self.volumes.to_vec(),
                storage_classes: self.storage_classes.to_vec(),
                csi_nodes: self.csi_nodes.to_vec(),
                pod_budgets: self.pod_budgets.to_vec(),
                volume_attachments: self.volume_attachments.to_vec(),
                ..Cluster::default()
            },
            outages: self.outages(now),
            observed_sizes: self.observed_sizes.clone(),
            instances: self.instances.clone(),
            observer: self.observer.clone(),
            pacing: Pacing {
                last_pod_arrival: self.last_arrival,
                last_unschedulable: self.last_unschedulable,
                is_relisting: !(self.claims.is_current()
                    && self.nodes.is_current()
                    && self.pods.is_current()
                    && self.pod_budgets.is_current()),
                ..Pacing::default()
            },
            ..Snapshot::default()
        };
        self.optional.objects().for_each(|it| snapshot.add(it.clone()));
        snapshot
    }

    fn outages(&self, now: Timestamp) -> Vec<Outage> {
        [self.backoff.outages(now), self.zonal_shifts.clone()].concat()
    }

    pub fn gauges(&self, now: Timestamp) -> Gauges {
        Gauges {
            pools: self.pools.to_vec(),
            claims: self.claims.to_vec(),
            outages: self.outages(now),
            pauses: self.pauses.to_vec(),
            unreadable: self.unreadable.len(),
            rollouts: self.rollouts.to_vec(),
        }
    }

    pub fn instances_in_doubt(&self, now: Timestamp) -> Vec<String> {
        let cluster = Cluster { nodes: self.nodes.to_vec(), ..Cluster::default() };
        drover_planner::instances_in_doubt(
            &Snapshot { claims: self.claims.to_vec(), cluster, ..Snapshot::default() },
            now,
        )
    }

    /// For a snapshot that has had the agents' reports added.
    pub fn note_agents(&mut self, snapshot: &Snapshot, now: Timestamp) {
        let silent = snapshot.cluster.nodes.iter().filter(|node| !node.ready);
        let heard = silent.filter_map(|node| {
            let id = node.instance()?;
            let connected = snapshot.agents.contains_key(id).then_some(now);
            Some((id.to_owned(), connected.or(self.agents_last_heard.get(id).copied())?))
        });
        self.agents_last_heard = heard.collect();
    }

    pub fn claim_of(&self, instance: &str) -> Option<&Arc<NodeClaim>> {
        let claim = self.claims.named(self.claim_names.get(instance)?);
        claim.filter(|claim| claim.state().instance_id.as_deref() == Some(instance))
    }

    pub fn wrote_claim(&mut self, claim: &NodeClaim) {
        let view = self.take_claim(claim);
        self.claims.wrote(&claim.metadata, view);
    }

    /// To be called before the claim is stored, as it compares with the version that is.
    pub fn take_claim(&mut self, claim: &NodeClaim) -> NodeClaim {
        self.observed_sizes.learn(claim);
        if self.claims.is_current() && self.claim_names.len() > 2 * self.claims.count() {
            self.claim_names.retain(|_, name| self.claims.named(name).is_some());
        }
        if let Some(instance) = claim.state().instance_id.clone() {
            self.claim_names.insert(instance, claim.name().to_owned());
        }
        crate::metrics::claim_changed(self.claims.get(&claim.metadata).map(Arc::as_ref), claim);
        if self
            .claims
            .get(&claim.metadata)
            .is_none_or(|old| old.state().departure != claim.state().departure)
        {
            self.backoff.depart(claim);
        }
        let mut claim = claim.clone();
        // They are as large as the rest of the claim, and a write that leaves them out keeps them.
        claim.metadata.managed_fields = None;
        claim
    }
}

/// A class whose status is missing, or is about an older spec, is shown as not yet looked up.
pub fn with_resolved(class: &EC2NodeClass) -> (EC2NodeClass, Arc<NodeClass>) {
    let ready = class.status.as_ref().and_then(|it| it.conditions.get(READY));
    let is_current = ready.is_some_and(|it| it.observed_generation == class.metadata.generation);
    let status = class.status.clone().filter(|_| is_current).or(Some(Default::default()));
    (class.clone(), drover_ec2::resolve(EC2NodeClass { status, ..class.clone() }))
}
