//! The cluster's pods, as a list and by node.
//!
//! A round asks for a few nodes' pods and for each node's totals, never for all pods. The live
//! cache keeps them by node and shares each node's unchanged part with the next snapshot.

use std::collections::{BTreeSet, HashMap};
use std::ops::{Deref, DerefMut};
use std::sync::{Arc, OnceLock};

use drover_cloud::digest::fingerprint;
use serde::{Deserialize, Serialize};

use super::{Pod, Resources};

/// Either form is made from the other when it is first asked for.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "Vec<Arc<Pod>>", into = "Vec<Arc<Pod>>")]
pub struct Pods {
    list: OnceLock<Vec<Arc<Pod>>>,
    index: OnceLock<(Vec<Arc<Pod>>, BoundPods)>,
}

/// By node name.
#[derive(Clone, Debug, Default)]
pub struct BoundPods(HashMap<Arc<str>, Arc<NodePods>, foldhash::fast::FixedState>);

/// The unfinished pods of one node.
#[derive(Clone, Debug, Default)]
pub struct NodePods {
    pods: Vec<Arc<Pod>>,
    totals: OnceLock<Totals>,
}

pub(crate) static NO_PODS: NodePods = NodePods { pods: Vec::new(), totals: OnceLock::new() };

#[derive(Clone, Debug, Default)]
pub(crate) struct Totals {
    pub requests: Resources,
    pub workloads: usize,
    pub daemons: Vec<Arc<Pod>>,
    pub with_anti_affinity: Vec<Arc<Pod>>,
    /// The pod labels that their affinities and spreads look at.
    pub selected_keys: BTreeSet<String>,
    /// One for each pod, in their order.
    pub digests: Vec<PodDigest>,
}

/// What counting a pod takes, so that a pass over all pods follows no pointer to one.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PodDigest {
    /// Every selector treats alike the pods that share it.
    pub likeness: (u64, usize, usize),
    /// What kube-scheduler spreads it within, if it has no spread of its own.
    pub spread_owner: Option<u64>,
    pub is_deleting: bool,
}

impl PodDigest {
    pub fn of(pod: &Pod) -> Self {
        let (labels, needs) = (Arc::as_ptr(&pod.labels).addr(), Arc::as_ptr(&pod.needs).addr());
        let is_spread = pod.is_owned_by("ReplicaSet") || pod.is_owned_by("StatefulSet");
        let owner = pod.owner.as_ref().filter(|_| is_spread && pod.needs.spreads.is_empty());
        let shared: Vec<_> = pod.device_claims.iter().filter_map(|it| it.shareable()).collect();
        Self {
            likeness: (fingerprint(&(&pod.namespace, &pod.gang, shared)), labels, needs),
            spread_owner: owner.map(|it| fingerprint(&(&pod.namespace, &it.name))),
            is_deleting: pod.deleting.is_some(),
        }
    }
}

impl Pods {
    pub fn by_node(pending: Vec<Arc<Pod>>, bound: BoundPods) -> Self {
        Self { list: OnceLock::new(), index: (pending, bound).into() }
    }

    /// Those that have no node.
    pub fn pending(&self) -> &[Arc<Pod>] {
        &self.index().0
    }

    pub fn on(&self, node: &str) -> &NodePods {
        self.index().1.0.get(node).map_or(&NO_PODS, Arc::as_ref)
    }

    pub(crate) fn of_each_node(&self) -> impl Iterator<Item = &NodePods> + Clone {
        self.index().1.0.values().map(Arc::as_ref)
    }

    /// In no order, and without making the list.
    pub fn unfinished(&self) -> impl Iterator<Item = &Arc<Pod>> + Clone {
        self.pending().iter().chain(self.of_each_node().flat_map(|it| &it.pods))
    }

    fn index(&self) -> &(Vec<Arc<Pod>>, BoundPods) {
        self.index.get_or_init(|| {
            let pods = self.list.get().into_iter().flatten().filter(|pod| !pod.is_finished());
            let mut bound = BoundPods::default();
            pods.clone().for_each(|pod| bound.insert(pod));
            (pods.filter(|pod| pod.node.is_none()).cloned().collect(), bound)
        })
    }
}

impl BoundPods {
    /// A pod that has no node is left out.
    pub fn insert(&mut self, pod: &Arc<Pod>) {
        if let Some(node) = pod.node.as_deref() {
            NodePods::edit(self.0.entry(node.into()).or_default()).push(Arc::clone(pod));
        }
    }

    pub fn remove(&mut self, pod: &Arc<Pod>) {
        let Some(node) = pod.node.as_deref() else { return };
        let Some(pods) = self.0.get_mut(node).map(NodePods::edit) else { return };
        pods.retain(|it| !Arc::ptr_eq(it, pod));
        if pods.is_empty() {
            self.0.remove(node);
        }
    }
}

impl NodePods {
    fn edit(this: &mut Arc<Self>) -> &mut Vec<Arc<Pod>> {
        let this = Arc::make_mut(this);
        this.totals.take();
        &mut this.pods
    }

    pub(crate) fn totals(&self) -> &Totals {
        self.totals.get_or_init(|| {
            let having =
                |test: fn(&Pod) -> bool| self.pods.iter().filter(|it| test(it)).cloned().collect();
            let mut requests = Resources::default();
            self.pods.iter().for_each(|pod| requests.add(&pod.needs.requests, 1));
            let keys = self.pods.iter().flat_map(|pod| pod.needs.selected_keys());
            Totals {
                requests,
                workloads: self.pods.iter().filter(|pod| pod.is_workload()).count(),
                daemons: having(Pod::is_daemon),
                with_anti_affinity: having(|pod| !pod.needs.anti_affinity.is_empty()),
                selected_keys: keys.map(str::to_owned).collect(),
                digests: self.pods.iter().map(|pod| PodDigest::of(pod)).collect(),
            }
        })
    }
}

impl Deref for NodePods {
    type Target = [Arc<Pod>];

    fn deref(&self) -> &Self::Target {
        &self.pods
    }
}

impl Deref for Pods {
    type Target = Vec<Arc<Pod>>;

    fn deref(&self) -> &Self::Target {
        self.list.get_or_init(|| self.unfinished().cloned().collect())
    }
}

impl DerefMut for Pods {
    fn deref_mut(&mut self) -> &mut Self::Target {
        *self = Vec::from(std::mem::take(self)).into();
        #[expect(clippy::expect_used, reason = "the line above sets it")]
        self.list.get_mut().expect("the list is set")
    }
}

impl From<Vec<Arc<Pod>>> for Pods {
    fn from(list: Vec<Arc<Pod>>) -> Self {
        Self { list: list.into(), index: OnceLock::new() }
    }
}

impl From<Pods> for Vec<Arc<Pod>> {
    fn from(mut pods: Pods) -> Self {
        pods.list.take().unwrap_or_else(|| pods.unfinished().cloned().collect())
    }
}

impl FromIterator<Arc<Pod>> for Pods {
    fn from_iter<I: IntoIterator<Item = Arc<Pod>>>(pods: I) -> Self {
        Vec::from_iter(pods).into()
    }
}
