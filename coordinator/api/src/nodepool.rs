//! NodePool: which nodes may exist, and the policy for choosing among them.

use std::collections::BTreeMap;

use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use crate::consolidation::{ConsolidationResult, ConsolidationStep};
use crate::disruption::Disruption;
use crate::rollout::{ProvenClass, RolloutPolicy};
use crate::{Conditions, Duration, DurationOrNever, Requirement, ResourceList, Taint};

/// Whether the pool's node class exists and is ready.
pub const NODE_CLASS_READY: &str = "NodeClassReady";
/// Whether the spec can be acted on; the message names the field that cannot.
pub const VALIDATION_SUCCEEDED: &str = "ValidationSucceeded";
/// False while recent launches have failed; the message holds the error.
pub const LAUNCHES_SUCCEEDING: &str = "LaunchesSucceeding";

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "drover.dev",
    version = "v1",
    kind = "NodePool",
    doc = "A set of nodes that drover may launch for pods that have no room.",
    status = "NodePoolStatus",
    derive = "PartialEq",
    shortname = "dnp",
    category = "drover",
    validation = Rule::new("size(self.metadata.name) <= 63").message("the name becomes a node label, so keep it to 63 characters"),
    printcolumn(name = "NodeClass", type_ = "string", json_path = ".spec.template.spec.nodeClassRef.name"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes"),
    printcolumn(name = "CPU", type_ = "string", json_path = ".status.resources.cpu"),
    printcolumn(name = "Memory", type_ = "string", json_path = ".status.resources.memory"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.replicas) || !(has(self.weight) || has(self.share) || has(self.minNodes) || has(self.headroom))",
    "message": "replicas fixes the number of nodes; remove weight, share, minNodes and headroom, or remove replicas"
}]))]
pub struct NodePoolSpec {
    pub template: NodeTemplate,
    #[serde(default)]
    pub disruption: Disruption,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutPolicy>,
    /// The most capacity that the pool's nodes may have together, by resource. `nodes` caps their
    /// number.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: ResourceList,
    /// A pod goes to the heaviest pool that can hold it, even if a lighter one is cheaper. Unset
    /// counts as 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub weight: Option<u32>,
    /// Pools of equal weight that set this split their vCPUs in its ratio, such as 60 to 40.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub share: Option<u32>,
    /// The pool keeps at least this many nodes, even empty ones. The ceiling is `limits.nodes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 10_000))]
    pub min_nodes: Option<u32>,
    /// The pool has exactly this many nodes. Pods use them, but cause no launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 10_000))]
    pub replicas: Option<u32>,
    /// How the pool mixes spot and on-demand nodes, where its requirements allow both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spot: Option<Spot>,
    /// Room that is kept free for pods to come. The entries add up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub headroom: Vec<Headroom>,
    /// Stopped instances that are kept ready, to start in place of a cold launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub warm_pool: Option<crate::warm_pool::WarmPool>,
    /// Whether nodes with a fault are rebooted or replaced. Unset: they are.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub repair: Option<crate::repair::Repair>,
}

/// The mix of spot and on-demand nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spot {
    /// How much of the pool's vCPUs above the base is spot. Unset: spot wherever it is allowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100))]
    pub percentage: Option<u32>,
    /// How many of the pool's nodes are on-demand before any is spot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 10_000))]
    pub on_demand_base: Option<u32>,
    /// Whether on-demand nodes stand in while spot capacity is unavailable. Unset: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback_to_on_demand: Option<bool>,
    /// Whether such nodes are replaced by spot ones when those can be had again. Unset: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub return_to_spot: Option<bool>,
    /// What to do when EC2 says that a spot instance is at risk. `Cordon` keeps new pods off it.
    /// `Replace` launches its replacement first, then drains it. Unset: `Ignore`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_rebalance: Option<OnRebalance>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnRebalance {
    #[default]
    Ignore,
    Cordon,
    Replace,
}

/// Spare room: either `units` of `requests`, or a `percentage`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.percentage) ? !has(self.units) && !has(self.requests) : has(self.units) && has(self.requests)",
    "message": "set units and requests together, or percentage alone"
}]))]
pub struct Headroom {
    /// How many more pods of `requests` must fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100_000))]
    pub units: Option<u32>,
    /// The size of a unit, such as `cpu`, `memory` and `nvidia.com/gpu`. It must fit on one node.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub requests: ResourceList,
    /// Room for this much more than the pool's pods request, in units the size of their average.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub percentage: Option<u32>,
}

/// What every node of the pool has in common.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeTemplate {
    /// Labels and annotations for its nodes.
    #[serde(default)]
    pub metadata: NodeMetadata,
    /// How its nodes are built and which instances they may be.
    pub spec: NodeTemplateSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeMetadata {
    /// Put on every node. Pods can select the pool by them.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Put on every node.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeTemplateSpec {
    pub node_class_ref: NodeClassRef,
    /// All must hold for a node. A well-known label that none of them names may take any value.
    #[serde(default)]
    #[schemars(length(max = 100))]
    pub requirements: Vec<Requirement>,
    /// Put on every node. Only pods that tolerate them cause a launch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// Put on every node at boot, for something else to remove. Pods need not tolerate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub startup_taints: Vec<Taint>,
    /// The longest that the drain of a deleted node may take. Pods that a PodDisruptionBudget or
    /// do-not-disrupt still holds are deleted in time to stop by then. Unset: no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub termination_grace_period: Option<Duration>,
    /// The age that no node may pass, or `Never`. A node is replaced shortly before that, or in the
    /// last windows that name `Expired`; at that age it goes whatever the budgets. Unset: `30d`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expire_after: Option<DurationOrNever>,
}

/// The EC2NodeClass that builds the pool's nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeClassRef {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == 'drover.dev'", "message": "set group to drover.dev"}]))]
    pub group: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == 'EC2NodeClass'", "message": "set kind to EC2NodeClass"}]))]
    pub kind: Option<String>,
    /// The EC2NodeClass's name.
    #[schemars(length(min = 1))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodePoolStatus {
    /// How many nodes the pool has, those still starting or leaving included.
    #[serde(default)]
    pub nodes: u32,
    /// The capacity of those nodes together.
    #[serde(default)]
    pub resources: ResourceList,
    #[serde(default)]
    pub conditions: Conditions,
    /// The class that last built good nodes for this pool. New nodes are built from it until a
    /// changed class has passed its canary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_good: Option<ProvenClass>,
    /// The one before that, which `drover rollout undo` returns to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_good: Option<ProvenClass>,
    /// The template that the pool's nodes last all matched. New nodes get its labels and taints
    /// until a changed template has passed its canary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::rollout::any_object")]
    pub last_good_template: Option<NodeTemplate>,
    /// The consolidation steps that are under way, or whose saving has yet to be measured.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub consolidating: Vec<ConsolidationStep>,
    /// What came of the last step that has been measured.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_consolidation: Option<ConsolidationResult>,
}
