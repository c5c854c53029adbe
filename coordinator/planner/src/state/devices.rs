//! The devices that drivers have published, by node.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_api::labels;
use drover_cloud::devices::devices_of;

use crate::cluster::{FastMap, ResourceSlice, Resources, selects};
use crate::snapshot::{BUILD_LABEL, Snapshot};

pub(crate) type Slices = Vec<Arc<ResourceSlice>>;

#[derive(Default)]
pub(crate) struct PublishedDevices<'a> {
    /// By node, and under no name for devices that are attached over the network.
    slices: FastMap<&'a str, Slices>,
    /// By node: how many each driver offers, and each class that stands for an extended resource.
    counts: FastMap<&'a str, Resources>,
}

/// Names the nodes that are expected to have the same devices.
pub(crate) fn devices_key(build: &str, pool: &str, instance_type: &str) -> String {
    format!("{build}/{pool}/{instance_type}")
}

impl<'a> PublishedDevices<'a> {
    /// As for kube-scheduler, only a pool's newest generation counts, and only once it is whole.
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let cluster = &snapshot.cluster;
        let mut pools: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for slice in &cluster.resource_slices {
            pools.entry((&slice.driver, &slice.pool)).or_default().push(slice);
        }
        let mut this = Self::default();
        for mut slices in pools.into_values() {
            let newest = slices.iter().map(|it| it.generation).max();
            slices.retain(|it| Some(it.generation) == newest);
            for &slice in slices.iter().filter(|it| it.slices <= slices.len() as i64) {
                let node = slice.node.as_deref().unwrap_or_default();
                this.slices.entry(node).or_default().push(Arc::clone(slice));
                let usable = || slice.devices.iter().filter(|it| !it.is_tainted);
                let extended = cluster.device_classes.iter().filter_map(|class| {
                    let name = class.extended_resource.clone()?;
                    Some((
                        name,
                        usable()
                            .filter(|it| selects(&class.selectors, &it.device) == Ok(true))
                            .count(),
                    ))
                });
                let counts = this.counts.entry(node).or_default();
                for (name, count) in extended.chain([(devices_of(&slice.driver), usable().count())])
                {
                    counts.set(&name, counts.get(&name) + count as i64);
                }
            }
        }
        this
    }

    pub fn on(&self, node: &str) -> &[Arc<ResourceSlice>] {
        self.slices.get(node).map_or(&[], Vec::as_slice)
    }

    pub fn counts(&self, node: &str) -> Option<&Resources> {
        self.counts.get(node)
    }

    /// What is remembered, brought up to date with the nodes that there are. The newest one's word
    /// counts.
    pub fn by_type(&self, snapshot: &Snapshot) -> BTreeMap<String, Slices> {
        let mut known = snapshot.trends.published_devices.clone();
        let nodes = snapshot.cluster.nodes.iter().take_while(|_| !self.slices.is_empty());
        let mut nodes: Vec<_> = nodes.filter(|it| !self.on(&it.name).is_empty()).collect();
        nodes.sort_by_key(|node| (node.created, &node.name));
        for node in nodes {
            let [build, pool, name] = [BUILD_LABEL, labels::NODE_POOL, labels::INSTANCE_TYPE]
                .map(|key| node.labels.get(key));
            let (Some(build), Some(pool), Some(name)) = (build, pool, name) else { continue };
            // Each driver comes in its own time.
            let (slices, own) =
                (known.entry(devices_key(build, pool, name)).or_default(), self.on(&node.name));
            slices.retain(|old| own.iter().all(|it| it.driver != old.driver));
            slices.extend_from_slice(own);
        }
        known
    }
}
