//! The sizes that real nodes have reported.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};

use drover_api::{NodeClaim, labels};
use serde::{Deserialize, Serialize};

use super::Snapshot;
use crate::class::NodeSize;
use crate::cluster::{Labels, Resources, attachments_of};

/// On claims and nodes: the `build` of their class when they were launched.
pub const BUILD_LABEL: &str = "drover.dev/sizing";

/// The resources that the formula only estimates.
pub(crate) const ESTIMATED: [&str; 4] =
    [Resources::CPU, Resources::MEMORY, Resources::PODS, Resources::STORAGE];

/// What nodes have reported, by build and instance type. It outlives the nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ObservedSizes(pub(crate) BTreeMap<String, BTreeMap<String, NodeSize>>);

/// Takes the place of a build for what the plugins of one pool's nodes offer.
pub(crate) fn plugins_key(build: &str, pool: &str) -> String {
    format!("{build}/{pool}")
}

impl ObservedSizes {
    /// What is remembered, brought up to date with the nodes that there are.
    pub(crate) fn of(snapshot: &Snapshot) -> Self {
        let mut observed = snapshot.observed_sizes.clone();
        snapshot.claims.iter().for_each(|claim| observed.learn(claim));
        let csi_nodes = snapshot.cluster.csi_nodes.iter();
        let limits: HashMap<_, _> = csi_nodes.map(|it| (&it.name, &it.limits)).collect();
        let mut nodes: Vec<_> = snapshot.cluster.nodes.iter().collect();
        nodes.sort_by_key(|node| (node.created, &node.name));
        for node in nodes {
            let Some(name) = node.labels.get(labels::INSTANCE_TYPE) else { continue };
            let mut capacity = Cow::Borrowed(&node.capacity);
            for (driver, limit) in limits.get(&node.name).copied().into_iter().flatten() {
                capacity.to_mut().set(&attachments_of(driver), *limit);
            }
            observed.record(&node.labels, name, &capacity, &node.allocatable);
        }
        observed
    }

    /// Records what a claim's node reports.
    pub fn learn(&mut self, claim: &NodeClaim) {
        let status = claim.state();
        if let Some(name) = &status.instance_type {
            let [capacity, allocatable] =
                [&status.capacity, &status.allocatable].map(Resources::from);
            self.record(&claim.spec.labels, name, &capacity, &allocatable);
        }
    }

    fn record(
        &mut self,
        labels: &Labels,
        instance_type: &str,
        capacity: &Resources,
        allocatable: &Resources,
    ) {
        let Some(build) = labels.get(BUILD_LABEL) else { return };
        let memory = allocatable.get(Resources::MEMORY);
        // Nodes of one type differ a little. Keeping the smallest makes the record settle.
        let known = self.0.get(build).and_then(|it| it.get(instance_type));
        if memory > 0 && known.is_none_or(|it| memory < it.allocatable.get(Resources::MEMORY)) {
            let size = NodeSize { capacity: capacity.clone(), allocatable: allocatable.clone() };
            self.0.entry(build.clone()).or_default().insert(instance_type.to_owned(), size);
        }
        let Some(pool) = labels.get(labels::NODE_POOL) else { return };
        // Capacity, because allocatable leaves out a device that is broken on this node alone.
        for (name, amount) in capacity.iter().filter(|it| it.1 > 0 && !ESTIMATED.contains(&it.0)) {
            let types = self.0.entry(plugins_key(build, pool)).or_default();
            types.entry(instance_type.to_owned()).or_default().capacity.set(name, amount);
        }
    }
}
