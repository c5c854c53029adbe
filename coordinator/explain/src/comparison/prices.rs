//! What a node costs, going by the labels that its provisioner gave it.

use std::collections::{BTreeSet, HashMap};

use drover_api::{CapacityType, labels};
use drover_planner::Snapshot;
use drover_planner::catalog::{Catalog, InstanceType};
use drover_planner::cluster::Node;
use drover_planner::output::Launch;

/// Of Karpenter, EKS managed node groups, Spot Ocean, and two conventions for other groups.
const LIFECYCLE_LABELS: [&str; 5] = [
    labels::CAPACITY_TYPE,
    "eks.amazonaws.com/capacityType",
    "spotinst.io/node-lifecycle",
    "node.kubernetes.io/lifecycle",
    "node-lifecycle",
];
const KOPS_SPOT_LABEL: &str = "node-role.kubernetes.io/spot-worker";

pub(super) struct Machine {
    pub vcpus: u64,
    pub capacity_type: CapacityType,
    pub price: f64,
}

pub(super) struct Prices<'a>(HashMap<&'a str, &'a InstanceType>);

impl<'a> Prices<'a> {
    pub fn new(catalog: &'a Catalog) -> Self {
        Self(catalog.instance_types.iter().map(|it| (it.name.as_str(), it)).collect())
    }

    pub fn of_node(&self, node: &Node) -> Option<Machine> {
        let (it, capacity_type) = (self.0.get(type_of(node)?)?, capacity_type(node));
        let price = match capacity_type {
            CapacityType::Spot => *node
                .labels
                .get(labels::ZONE)
                .and_then(|zone| it.spot.get(zone))
                .or(it.spot.values().next())?,
            CapacityType::OnDemand | CapacityType::Reserved => it.on_demand,
        };
        (price > 0.0).then_some(Machine { vcpus: it.vcpus.into(), capacity_type, price })
    }

    pub fn of_launch(&self, launch: &Launch) -> Option<Machine> {
        let offering = launch.offerings.first()?;
        let vcpus = self.0.get(offering.instance_type.as_str())?.vcpus.into();
        Some(Machine { vcpus, capacity_type: launch.capacity_type, price: offering.price_per_hour })
    }
}

pub(super) fn type_of(node: &Node) -> Option<&str> {
    node.labels.get(labels::INSTANCE_TYPE).map(String::as_str)
}

pub(super) fn capacity_type(node: &Node) -> CapacityType {
    match LIFECYCLE_LABELS
        .iter()
        .find_map(|key| node.labels.get(*key))
        .map(|it| it.to_ascii_lowercase())
        .as_deref()
    {
        Some("spot") => CapacityType::Spot,
        Some("reserved" | "capacity_block") => CapacityType::Reserved,
        None if node.labels.contains_key(KOPS_SPOT_LABEL) => CapacityType::Spot,
        _ => CapacityType::OnDemand,
    }
}

/// A catalog with the zones of a cluster: those of its nodes and of its classes' subnets.
///
/// A zone that the catalog does not know, as in another region, gets every type at the price of a
/// zone that it does know.
pub fn for_cluster(mut catalog: Catalog, snapshot: &Snapshot) -> Catalog {
    let label =
        |key: &'static str| snapshot.cluster.nodes.iter().filter_map(move |it| it.labels.get(key));
    let of_classes = snapshot.classes.iter().flat_map(|it| &it.zones).flat_map(|it| it.keys());
    let zones: BTreeSet<_> = label(labels::ZONE).chain(of_classes).collect();
    if zones.is_empty() {
        return catalog;
    }
    let known: BTreeSet<_> =
        catalog.instance_types.iter().flat_map(|it| it.zones.clone()).collect();
    for it in &mut catalog.instance_types {
        let usual = it.spot.values().next().copied();
        let spot =
            |zone: &String| if known.contains(zone) { it.spot.get(zone).copied() } else { usual };
        it.spot = zones.iter().filter_map(|zone| Some(((*zone).clone(), spot(zone)?))).collect();
        it.zones = zones
            .iter()
            .copied()
            .filter(|zone| !known.contains(*zone) || it.zones.contains(zone))
            .cloned()
            .collect();
    }
    if let Some(region) = label(labels::REGION).next() {
        catalog.region.clone_from(region);
    }
    catalog
}
