//! The cluster as one scheduling simulation is to see it.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use drover_api::NodePool;
use jiff::Timestamp;

use crate::class::NodeClass;
use crate::cluster::{Pod, Resources};
use crate::snapshot::Snapshot;
use crate::state::ClusterState;

/// The joined state, and what is assumed in its place.
#[derive(Clone)]
pub(crate) struct View<'a> {
    pub cluster: &'a ClusterState<'a>,
    pub snapshot: &'a Snapshot,
    pub now: Timestamp,
    /// In the snapshot's order.
    pub pools: Vec<Arc<NodePool>>,
    /// By pool: the class that it launches from, where that is not the one that it names.
    pub classes: BTreeMap<String, Arc<NodeClass>>,
    /// The pool that is tried before all others, whatever its weight.
    pub preferred_pool: Option<String>,
    /// The claims whose nodes are to get no pods.
    pub cordoned: HashSet<&'a str>,
    /// If set, these leaving claims have the only pods that want capacity.
    pub only_pods_of: Option<HashSet<&'a str>>,
    /// False while a batch of pods is still open, when choosing new nodes would be work in vain.
    pub plans_new_nodes: bool,
    /// Whether preferences count that want a node, or a type, for each pod.
    pub allows_many_nodes: bool,
    /// By key: the gangs that get no room, and why.
    pub held_gangs: BTreeMap<String, String>,
}

impl<'a> View<'a> {
    /// As things are.
    pub fn new(cluster: &'a ClusterState<'a>, now: Timestamp) -> Self {
        Self {
            cluster,
            snapshot: cluster.snapshot,
            now,
            pools: cluster.snapshot.pools.clone(),
            classes: BTreeMap::new(),
            preferred_pool: None,
            cordoned: HashSet::new(),
            only_pods_of: None,
            plans_new_nodes: true,
            allows_many_nodes: true,
            held_gangs: BTreeMap::new(),
        }
    }

    pub fn pool(&self, name: &str) -> Option<&NodePool> {
        self.pools.iter().find(|it| it.metadata.name.as_deref() == Some(name)).map(Arc::as_ref)
    }

    /// The class that the pool launches from.
    pub fn class_of(&self, pool: &NodePool) -> Option<&Arc<NodeClass>> {
        let other = pool.metadata.name.as_ref().and_then(|name| self.classes.get(name));
        other.or_else(|| self.snapshot.class(&pool.spec.template.spec.node_class_ref.name))
    }

    pub(super) fn pending_pods(&self) -> &'a [Arc<Pod>] {
        if self.only_pods_of.is_some() { &[] } else { self.snapshot.cluster.pods.pending() }
    }

    /// What the very next pods of the pool will request.
    pub(super) fn imminent(&self, pool: &str) -> Option<&'a Resources> {
        self.snapshot.trends.imminent.get(pool).filter(|_| self.only_pods_of.is_none())
    }
}
