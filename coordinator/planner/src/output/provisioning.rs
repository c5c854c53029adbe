//! What provisioning has decided.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_api::CapacityType;
use drover_api::nodeclaim::Offering;

use super::UnschedulableReason;
use crate::class::NodeSize;
use crate::cluster::{Labels, Pod, Resources};

/// Where every pod that needs room is to go.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Provisioning {
    pub launches: Vec<Launch>,
    /// The pods that have room on nodes that exist or are on their way.
    pub placements: Vec<Placement>,
    pub unschedulable: Vec<Unschedulable>,
    /// Headroom, `minNodes` or `replicas` that a pool cannot have, and why.
    pub shortfalls: Vec<Shortfall>,
    /// The claims that must stay even if their nodes are empty: without one of them, the next
    /// plan would launch. All other empty nodes can go together.
    pub needed: BTreeMap<String, Purpose>,
    /// The claims that pools with `replicas` have too many of, least used first.
    pub surplus: Vec<String>,
    /// Set by `schedule_without`: the scheduler would leave an evicted pod pending.
    pub would_strand_pods: bool,
    /// By key, the gangs that have yet to start.
    pub gangs: BTreeMap<String, GangProgress>,
    /// The claims that were launched for a gang that cannot have the rest of its nodes.
    pub abandoned: BTreeSet<String>,
    /// By `NAMESPACE/NAME`: how many of each CapacityBuffer's pods have room on open nodes.
    pub buffered: BTreeMap<String, u32>,
}

/// How far a gang is from having room for all the pods that it needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct GangProgress {
    pub min_pods: u32,
    /// Those that have room on open nodes.
    pub with_room: u32,
    /// One of those nodes.
    pub node: Option<String>,
    /// Why it cannot have all its nodes, and so is planned none.
    pub obstacle: Option<String>,
}

/// One node to launch.
#[derive(Clone, Debug, PartialEq)]
pub struct Launch {
    pub pool: String,
    pub class: String,
    pub capacity_type: CapacityType,
    /// The chosen offering, then others that would hold the same pods, best first.
    pub offerings: Arc<[Offering]>,
    /// The node's labels, apart from those of `offering_labels`.
    pub labels: Labels,
    /// As predicted for the chosen offering.
    pub size: NodeSize,
    /// What its pods and daemons will request of it.
    pub requested: Resources,
    /// The extended resources that its pods and headroom need.
    pub devices: Vec<String>,
    pub pods: Vec<PodSet>,
    /// What the claim stores as `spec.plannedPods`. It includes headroom.
    pub planned_pods: BTreeMap<String, u32>,
    pub purpose: Purpose,
}

/// Why a node is wanted. Where several apply, the first is given.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Pods,
    Replicas,
    Headroom,
    Buffer,
    MinNodes,
}

/// Pods of one workload that are alike.
#[derive(Clone, Debug, PartialEq)]
pub struct PodSet {
    /// `NAMESPACE/NAME`.
    pub workload: String,
    pub count: u32,
    /// Those of them that exist. One that has a `node` is to move from that node, which is leaving.
    pub pods: Vec<Arc<Pod>>,
    /// The key of their gang, if that has yet to start.
    pub gang: Option<String>,
}

/// The pods that have room on one node. It has a claim, a Node or both.
#[derive(Clone, Debug, PartialEq)]
pub struct Placement {
    pub claim: Option<String>,
    pub node: Option<String>,
    /// Whether the node takes pods now.
    pub open: bool,
    pub pods: Vec<PodSet>,
}

/// Pods for which no node can be had.
#[derive(Clone, Debug, PartialEq)]
pub struct Unschedulable {
    pub pods: PodSet,
    pub reason: UnschedulableReason,
}

/// Spare capacity that a pool asks for and cannot have.
#[derive(Clone, Debug, PartialEq)]
pub struct Shortfall {
    /// For a CapacityBuffer, its `NAMESPACE/NAME`.
    pub pool: String,
    pub purpose: Purpose,
    /// Units of headroom, or nodes.
    pub missing: u32,
    pub reason: UnschedulableReason,
}

impl Provisioning {
    /// US dollars an hour for the launches, each at its chosen offering.
    pub fn cost_per_hour(&self) -> f64 {
        let prices = self.launches.iter().filter_map(|it| it.offerings.first());
        prices.fold(0.0, |sum, it| sum + it.price_per_hour)
    }

    /// The leaving nodes that have a pod with no room yet on an open node.
    pub fn nodes_awaiting_room(&self) -> BTreeSet<&str> {
        let booting = self.placements.iter().filter(|it| !it.open).flat_map(|it| &it.pods);
        let launching = self.launches.iter().flat_map(|it| &it.pods);
        let sets = booting.chain(launching).chain(self.unschedulable.iter().map(|it| &it.pods));
        sets.flat_map(|it| &it.pods).filter_map(|pod| pod.node.as_deref()).collect()
    }

    /// By leaving node: a pod of it that no node could take, and why.
    pub fn stranded(&self) -> BTreeMap<String, String> {
        let mut stranded = BTreeMap::new();
        for Unschedulable { pods, reason } in &self.unschedulable {
            for node in pods.pods.iter().filter_map(|pod| pod.node.clone()) {
                let why = || format!("a pod of {} has nowhere else to go: {reason}", pods.workload);
                stranded.entry(node).or_insert_with(why);
            }
        }
        stranded
    }
}
