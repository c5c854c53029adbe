//! One of drover's nodes.

use std::sync::Arc;

use drover_api::nodeclaim::{Explanation, Phase};
use drover_api::{CapacityType, NodeClaim};
use drover_planner::Snapshot;
use drover_planner::cluster::{Node, Pod, Resources};
use drover_planner::state::ClusterState;
use jiff::Timestamp;
use serde::Serialize;

use super::health::{self, Health, Problem};

const GPUS: [&str; 2] = ["nvidia.com/gpu", "amd.com/gpu"];
const GPU_COUNT_LABEL: &str = "karpenter.k8s.aws/instance-gpu-count";

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct NodeStatus {
    /// The Node's name, or the claim's until there is a Node.
    pub name: String,
    pub claim: String,
    pub pool: String,
    pub instance_id: Option<String>,
    pub instance_type: Option<String>,
    pub zone: Option<String>,
    pub capacity_type: CapacityType,
    /// US dollars, as at its launch. 0 until there is an instance.
    pub price_per_hour: f64,
    pub created: Option<Timestamp>,
    pub phase: Phase,
    /// The phase, but `Leaving` for a node that is closed and from which no pod is evicted yet.
    pub state: String,
    pub health: Health,
    /// `None` without GPUs.
    pub gpu_health: Option<Health>,
    pub problems: Vec<Problem>,
    pub waiting_on: Option<Explanation>,
    /// Why it is leaving.
    pub departure: Option<Explanation>,
    /// Without DaemonSet and static pods.
    pub pods: usize,
    pub vcpus: f64,
    /// In cores.
    pub cpu: Use,
    /// In bytes.
    pub memory: Use,
    pub gpus: Use,
}

/// How much of a resource pods have requested.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Use {
    pub requested: f64,
    pub allocatable: f64,
}

impl Use {
    fn of(names: &[&str], unit: f64, node: Option<&Node>, pods: &[Arc<Pod>]) -> Self {
        let amount = |list: &Resources| names.iter().map(|it| list.get(it) as f64).sum::<f64>();
        let requested = pods.iter().fold(0.0, |sum, it| sum + amount(&it.needs.requests));
        Self {
            requested: requested / unit,
            allocatable: node.map_or(0.0, |it| amount(&it.allocatable)) / unit,
        }
    }

    /// From 0 to 1, if there is any of the resource.
    pub fn share(self) -> Option<f64> {
        (self.allocatable > 0.0).then(|| self.requested / self.allocatable)
    }

    pub(super) fn add(&mut self, other: Self) {
        self.requested += other.requested;
        self.allocatable += other.allocatable;
    }
}

pub(super) fn name_of(claim: &NodeClaim) -> &str {
    claim.state().node_name.as_deref().unwrap_or(claim.name())
}

impl NodeStatus {
    pub(crate) fn of(claim: &NodeClaim, cluster_state: &ClusterState, snapshot: &Snapshot) -> Self {
        let (state, node) = (claim.state(), cluster_state.node_of_claim(claim).node);
        let pods = cluster_state.pods_on(node);
        let agent = state.instance_id.as_ref().and_then(|it| snapshot.agents.get(it));
        let problems = health::problems(node, agent.map(AsRef::as_ref));
        let gpus = Use::of(&GPUS, 1.0, node, pods);
        // A node whose GPUs have all failed offers none.
        let has_gpus =
            |it: &&Node| gpus.allocatable > 0.0 || it.labels.contains_key(GPU_COUNT_LABEL);
        Self {
            name: name_of(claim).to_owned(),
            claim: claim.name().to_owned(),
            pool: claim.spec.node_pool.clone(),
            instance_id: state.instance_id.clone(),
            instance_type: state.instance_type.clone(),
            zone: state.zone.clone(),
            capacity_type: claim.spec.capacity_type,
            price_per_hour: state.price_per_hour.unwrap_or(0.0),
            created: claim.metadata.creation_timestamp.as_ref().map(|it| it.0),
            phase: state.phase,
            state: match (state.phase, &state.draining_since) {
                (Phase::Draining, None) => "Leaving".to_owned(),
                (phase, _) => phase.to_string(),
            },
            health: health::overall(node, &problems, state.phase),
            gpu_health: node.filter(has_gpus).map(health::of_gpus),
            problems,
            waiting_on: state.waiting_on.clone(),
            departure: state.departure.as_ref().map(|it| it.cause.clone()),
            pods: pods.iter().filter(|it| it.is_workload()).count(),
            vcpus: node.map_or(0.0, |it| it.capacity.get(Resources::CPU) as f64 / 1000.0),
            cpu: Use::of(&[Resources::CPU], 1000.0, node, pods),
            memory: Use::of(&[Resources::MEMORY], 1.0, node, pods),
            gpus,
        }
    }
}
