//! Node sizes as predicted by formula and corrected by what real nodes have reported.
//!
//! A report counts only for nodes that are built the same way, so editing a class's disks or
//! kubelet settings starts afresh. A type that turns out smaller than predicted also makes the
//! planner wary of types that it has not seen, so a wrong formula costs one launch, not one a type.
//!
//! What plugins offer comes later than the rest, and is commonly set up pool by pool. So it is kept
//! apart for each pool, and the newest node's word counts.

use std::collections::BTreeMap;

use drover_cloud::class::NodeSize;

use crate::catalog::{Catalog, InstanceType};
use crate::catalog::{canonical_key, describes_type};
use crate::class::NodeClass;
use crate::cluster::Resources;
use crate::snapshot::{ESTIMATED, ObservedSizes, plugins_key};
use drover_api::Requirement;

/// The best estimate of the nodes that one class builds.
pub(super) struct Sizes<'a> {
    class: Option<&'a NodeClass>,
    seen: BTreeMap<String, NodeSize>,
    plugins: BTreeMap<String, NodeSize>,
    /// Those that declare resources and suit the pool, from the one that wins.
    pub overlays: Vec<&'a drover_api::overlay::NodeOverlaySpec>,
    /// For each estimated resource, the worst miss: what was predicted, and by how much too much.
    misses: [(i64, i64); ESTIMATED.len()],
}

impl<'a> Sizes<'a> {
    pub fn new(
        pool: &str,
        class: Option<&'a NodeClass>,
        observed: &ObservedSizes,
        catalog: &Catalog,
    ) -> Self {
        let build = class.map_or("", |it| &it.build);
        let seen = observed.0.get(build).cloned().unwrap_or_default();
        let misses = ESTIMATED.map(|resource| {
            let miss = |(name, size): (&String, &NodeSize)| {
                let predicted = class?.kind.allocatable(catalog.get(name)?, resource);
                let missing = predicted - size.allocatable.get(resource);
                (missing > 0 && size.allocatable.lists(resource)).then_some((predicted, missing))
            };
            seen.iter().filter_map(miss).max_by_key(|(_, missing)| *missing).unwrap_or((1, 0))
        });
        let plugins = observed.0.get(&plugins_key(build, pool)).cloned().unwrap_or_default();
        Self { class, seen, plugins, overlays: Vec::new(), misses }
    }

    fn declared(&self, it: &InstanceType, resource: &str) -> Option<i64> {
        let meets = |need: &Requirement| {
            let key = canonical_key(&need.key);
            !describes_type(key) || need.admits(it.label(key).as_deref())
        };
        let mut declaring =
            self.overlays.iter().filter_map(|it| Some((it, it.capacity.get(resource)?)));
        declaring
            .find(|it| it.0.requirements.iter().all(meets))
            .map(|it| Resources::amount(resource, it.1))
    }

    /// The memory that overlays set aside as huge pages, beyond what the class does.
    fn declared_huge_pages(&self, it: &InstanceType) -> i64 {
        let names = self
            .overlays
            .iter()
            .flat_map(|it| it.capacity.keys())
            .filter(|it| it.starts_with("hugepages-"));
        let added =
            names.collect::<std::collections::BTreeSet<_>>().into_iter().filter_map(|name| {
                Some(self.declared(it, name)? - self.class?.kind.capacity(it, name))
            });
        added.sum()
    }

    /// What counts against a pool's limits.
    pub fn capacity(&self, it: &InstanceType, resource: &str) -> i64 {
        let predicted = self
            .class
            .map_or_else(|| nominal(it, resource), |class| class.kind.capacity(it, resource));
        let reports = if ESTIMATED.contains(&resource) { &self.seen } else { &self.plugins };
        match reports.get(&it.name).map(|size| size.capacity.get(resource)) {
            Some(reported @ 1..) => reported,
            // The formula errs both ways, and a limit must hold whichever it is.
            _ if resource == Resources::MEMORY => i64::from(it.memory_mib) << 20,
            _ => self.declared(it, resource).unwrap_or(predicted),
        }
    }

    pub fn allocatable(&self, it: &InstanceType, resource: &str) -> i64 {
        let predicted = self
            .class
            .map_or_else(|| nominal(it, resource), |class| class.kind.allocatable(it, resource));
        let reported = self.seen.get(&it.name).map_or(0, |size| size.allocatable.get(resource));
        match ESTIMATED.iter().position(|name| *name == resource) {
            // A node has only those that its launch asked for.
            None if resource == drover_cloud::resources::EFA => predicted,
            None => self.capacity(it, resource),
            // Each node's disk may be of another size.
            Some(_)
                if resource == Resources::STORAGE
                    && self.class.is_some_and(|class| class.kind.least_storage(it).is_some()) =>
            {
                predicted
            }
            Some(_) if reported > 0 => reported,
            Some(index) => {
                let (size, missing) = self.misses[index];
                let in_proportion = (missing as f64 * predicted as f64 / size as f64).ceil() as i64;
                let huge_pages =
                    if resource == Resources::MEMORY { self.declared_huge_pages(it) } else { 0 };
                predicted - missing.min(in_proportion).max(huge_pages)
            }
        }
    }

    pub fn of(&self, it: &InstanceType) -> NodeSize {
        let NodeSize { capacity, allocatable } =
            self.class.map(|class| class.kind.size(it)).unwrap_or_default();
        let allocatable = allocatable.iter().map(|(name, _)| (name, self.allocatable(it, name)));
        let seen = self.seen.get(&it.name).map(|size| size.capacity.clone());
        NodeSize { allocatable: allocatable.collect(), capacity: seen.unwrap_or(capacity) }
    }
}

/// For a node in flight whose class has been deleted.
fn nominal(it: &InstanceType, resource: &str) -> i64 {
    const KUBELET_MAX_PODS: i64 = 110;
    match resource {
        Resources::CPU => i64::from(it.vcpus) * 1000,
        Resources::MEMORY => i64::from(it.memory_mib) << 20,
        Resources::PODS => KUBELET_MAX_PODS,
        _ => 0,
    }
}
