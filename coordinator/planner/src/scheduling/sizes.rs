//! Node sizes as predicted by formula and corrected by what real nodes have reported.
//!
//! A report counts only for nodes that are built the same way, so editing a class's disks or
//! kubelet settings starts afresh. A type that turns out smaller than predicted also makes the
//! planner wary of types that it has not seen, so a wrong formula costs one launch, not one a type.
//!
//! What plugins offer comes later than the rest, and is commonly set up pool by pool. So it is kept
//! apart for each pool, and the newest node's word counts.

use std::collections::BTreeMap;

use drover_api::nodeclass::EC2NodeClassSpec;

use crate::catalog::{Catalog, InstanceType, NodeSize, Sizing};
use crate::cluster::Resources;
use crate::fingerprint::fingerprint;
use crate::snapshot::{ESTIMATED, ObservedSizes, plugins_key};

/// Names the settings of a class that can change the size of its nodes.
pub fn build_of(class: &EC2NodeClassSpec) -> String {
    let disks = (class.kubelet_volume_bytes(), class.instance_store_policy);
    let boot = (class.family(), &class.user_data, &class.launch_template, &class.node);
    let settings = (&class.kubelet, disks, boot, &class.network_interfaces);
    format!("{:016x}", fingerprint(&serde_json::to_string(&settings).unwrap_or_default()))
}

/// The best estimate of the nodes that one class builds.
pub(super) struct Sizes {
    pub build: String,
    formula: Sizing,
    seen: BTreeMap<String, NodeSize>,
    plugins: BTreeMap<String, NodeSize>,
    /// For each estimated resource, the worst miss: what was predicted, and by how much too much.
    misses: [(i64, i64); ESTIMATED.len()],
}

impl Sizes {
    pub fn new(
        pool: &str,
        class: &EC2NodeClassSpec,
        observed: &ObservedSizes,
        catalog: &Catalog,
    ) -> Self {
        let (build, formula) = (build_of(class), Sizing::new(class));
        let seen = observed.0.get(&build).cloned().unwrap_or_default();
        let misses = ESTIMATED.map(|resource| {
            let miss = |(name, size): (&String, &NodeSize)| {
                let predicted = formula.allocatable(catalog.get(name)?, resource);
                let missing = predicted - size.allocatable.get(resource);
                (missing > 0 && size.allocatable.lists(resource)).then_some((predicted, missing))
            };
            seen.iter().filter_map(miss).max_by_key(|(_, missing)| *missing).unwrap_or((1, 0))
        });
        let plugins = observed.0.get(&plugins_key(&build, pool)).cloned().unwrap_or_default();
        Self { build, formula, seen, plugins, misses }
    }

    /// What counts against a pool's limits.
    pub fn capacity(&self, it: &InstanceType, resource: &str) -> i64 {
        let predicted = self.formula.capacity(it, resource);
        let reports = if ESTIMATED.contains(&resource) { &self.seen } else { &self.plugins };
        match reports.get(&it.name).map(|size| size.capacity.get(resource)) {
            Some(reported @ 1..) => reported,
            // The formula errs both ways, and a limit must hold whichever it is.
            _ if resource == Resources::MEMORY => i64::from(it.memory_mib) << 20,
            _ => predicted,
        }
    }

    pub fn allocatable(&self, it: &InstanceType, resource: &str) -> i64 {
        let predicted = self.formula.allocatable(it, resource);
        let reported = self.seen.get(&it.name).map_or(0, |size| size.allocatable.get(resource));
        match ESTIMATED.iter().position(|name| *name == resource) {
            // A node has only those that its launch asked for.
            None if resource == super::EFA => predicted,
            None => self.capacity(it, resource),
            Some(_) if reported > 0 => reported,
            Some(index) => {
                let (size, missing) = self.misses[index];
                let in_proportion = (missing as f64 * predicted as f64 / size as f64).ceil() as i64;
                predicted - missing.min(in_proportion)
            }
        }
    }

    pub fn of(&self, it: &InstanceType) -> NodeSize {
        let NodeSize { capacity, allocatable } = self.formula.of(it);
        let allocatable = allocatable.iter().map(|(name, _)| (name, self.allocatable(it, name)));
        let seen = self.seen.get(&it.name).map(|size| size.capacity.clone());
        NodeSize { allocatable: allocatable.collect(), capacity: seen.unwrap_or(capacity) }
    }
}
