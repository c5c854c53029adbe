//! Node sizes as predicted by formula and corrected by what real nodes have reported.
//!
//! A report counts only for nodes that are built the same way, so editing a class's disks or
//! kubelet settings starts afresh. A type that turns out smaller than predicted also makes the
//! planner wary of types that it has not seen, so a wrong formula costs one launch, not one a type.

use std::collections::BTreeMap;

use drover_api::NodeClaim;
use drover_api::nodeclass::EC2NodeClassSpec;
use serde::{Deserialize, Serialize};

use super::fingerprint::fingerprint;
use crate::catalog::{Catalog, InstanceType, NodeSize, Sizing};
use crate::cluster::Resources;

/// On claims and nodes: the [`build_of`] their class when they were launched.
pub const BUILD_LABEL: &str = "drover.dev/sizing";

/// The resources that the formula only estimates.
const ESTIMATED: [&str; 4] =
    [Resources::CPU, Resources::MEMORY, Resources::PODS, Resources::STORAGE];

/// Names the settings of a class that can change the size of its nodes.
pub fn build_of(class: &EC2NodeClassSpec) -> String {
    let disks = (class.kubelet_volume_bytes(), class.instance_store_policy);
    let boot = (class.family(), &class.user_data, &class.launch_template, &class.node);
    let settings = (&class.kubelet, disks, boot, &class.network_interfaces);
    format!("{:016x}", fingerprint(&serde_json::to_string(&settings).unwrap_or_default()))
}

/// What nodes have reported, by build and instance type. It outlives the nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct ObservedSizes(BTreeMap<String, BTreeMap<String, NodeSize>>);

impl ObservedSizes {
    /// Records what a claim's node reports. Returns whether that was news.
    pub fn learn(&mut self, claim: &NodeClaim) -> bool {
        let status = claim.state();
        let (Some(build), Some(name)) = (claim.spec.labels.get(BUILD_LABEL), &status.instance_type)
        else {
            return false;
        };
        self.record(
            build,
            name,
            &Resources::from(&status.capacity),
            &Resources::from(&status.allocatable),
        )
    }

    pub(super) fn record(
        &mut self,
        build: &str,
        instance_type: &str,
        capacity: &Resources,
        allocatable: &Resources,
    ) -> bool {
        let memory = allocatable.get(Resources::MEMORY);
        // Nodes of one type differ a little. Keeping the smallest makes the record settle.
        let known = self.0.get(build).and_then(|it| it.get(instance_type));
        let is_news =
            memory > 0 && known.is_none_or(|it| memory < it.allocatable.get(Resources::MEMORY));
        if is_news {
            let size = NodeSize { capacity: capacity.clone(), allocatable: allocatable.clone() };
            self.0.entry(build.to_owned()).or_default().insert(instance_type.to_owned(), size);
        }
        is_news
    }
}

/// The best estimate of the nodes that one class builds.
pub(super) struct Sizes {
    pub build: String,
    formula: Sizing,
    seen: BTreeMap<String, NodeSize>,
    /// For each estimated resource, the worst miss: what was predicted, and by how much too much.
    misses: [(i64, i64); ESTIMATED.len()],
}

impl Sizes {
    pub fn new(class: &EC2NodeClassSpec, observed: &ObservedSizes, catalog: &Catalog) -> Self {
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
        Self { build, formula, seen, misses }
    }

    /// What counts against a pool's limits.
    pub fn capacity(&self, it: &InstanceType, resource: &str) -> i64 {
        let predicted = self.formula.capacity(it, resource);
        match self.seen.get(&it.name).map(|size| size.capacity.get(resource)) {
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
            // A device plugin may not have started yet, or a device may be broken.
            None if resource == super::EFA => predicted,
            None => predicted.max(reported),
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
