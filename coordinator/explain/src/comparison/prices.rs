//! What a node costs, going by the labels that its provisioner gave it.

use std::collections::HashMap;

use drover_api::{CapacityType, labels};
use drover_planner::Snapshot;
use drover_planner::catalog::InstanceType;
use drover_planner::cluster::Labels;
use drover_planner::cluster::Node;
use drover_planner::output::Launch;
use drover_planner::pricing::PricedNode;
use jiff::Timestamp;

/// Of Karpenter, EKS managed node groups, Spot Ocean, and two conventions for other groups.
const LIFECYCLE_LABELS: [&str; 5] = [
    labels::CAPACITY_TYPE,
    "eks.amazonaws.com/capacityType",
    "spotinst.io/node-lifecycle",
    "node.kubernetes.io/lifecycle",
    "node-lifecycle",
];
const KOPS_SPOT_LABEL: &str = "node-role.kubernetes.io/spot-worker";

pub(super) struct Machine<'a> {
    pub vcpus: u64,
    pub capacity_type: CapacityType,
    /// On demand.
    pub list_price: f64,
    /// With no extras, since the disks of another tool's nodes are not known.
    pub priced: PricedNode<'a>,
}

pub(super) struct Prices<'a> {
    types: HashMap<&'a str, &'a InstanceType>,
    planner: drover_planner::pricing::Prices<'a>,
}

impl<'a> Prices<'a> {
    pub fn new(snapshot: &'a Snapshot, now: Timestamp) -> Self {
        let types = snapshot.catalog.instance_types.iter().map(|it| (it.name.as_str(), it));
        Self {
            types: types.collect(),
            planner: drover_planner::pricing::Prices::new(snapshot, now),
        }
    }

    pub fn of_node(&self, node: &'a Node) -> Option<Machine<'a>> {
        let (it, bought) = (*self.types.get(type_of(node)?)?, capacity_type(node));
        let zone = node.labels.get(labels::ZONE).map_or("", String::as_str);
        let listed = match bought {
            CapacityType::Spot => *it.spot.get(zone).or(it.spot.values().next())?,
            CapacityType::OnDemand | CapacityType::Reserved => it.on_demand,
        };
        let price = self.planner.adjusted(listed, it, zone, &node.labels);
        (listed > 0.0).then(|| Machine::new(it, zone, bought, &node.labels, price))
    }

    pub fn of_launch(&self, launch: &'a Launch) -> Option<Machine<'a>> {
        let offering = launch.offerings.first()?;
        let it = self.types.get(offering.instance_type.as_str())?;
        Some(Machine::new(
            it,
            &offering.zone,
            launch.capacity_type,
            &launch.labels,
            offering.price_per_hour,
        ))
    }

    pub fn paid(&self, nodes: &[PricedNode]) -> f64 {
        self.planner.commitments.bill(nodes).total
    }
}

impl<'a> Machine<'a> {
    fn new(
        it: &'a InstanceType,
        zone: &'a str,
        capacity_type: CapacityType,
        labels: &Labels,
        price: f64,
    ) -> Self {
        Self {
            vcpus: it.vcpus.into(),
            capacity_type,
            list_price: if capacity_type == CapacityType::Spot { it.on_demand } else { price },
            priced: PricedNode::new(Some(it), zone, capacity_type, labels, price),
        }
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
