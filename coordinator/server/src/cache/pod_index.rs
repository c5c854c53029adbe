//! Keeps the pods by node, so that a snapshot shares each unchanged node's with the last.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_planner::cluster::{BoundPods, Pod, Pods};

use super::store::{Index, Key};

#[derive(Default)]
pub struct PodIndex {
    pub pending: BTreeMap<Key, Arc<Pod>>,
    bound: BoundPods,
}

impl PodIndex {
    pub fn pods(&self) -> Pods {
        Pods::by_node(self.pending.values().cloned().collect(), self.bound.clone())
    }
}

impl Index<Pod> for PodIndex {
    fn insert(&mut self, key: &Key, pod: &Arc<Pod>) {
        self.pending.extend(pod.node.is_none().then(|| (key.clone(), Arc::clone(pod))));
        self.bound.insert(pod);
    }

    fn remove(&mut self, key: &Key, pod: &Arc<Pod>) {
        self.pending.remove(key);
        self.bound.remove(pod);
    }
}
