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
    doc = "A set of nodes that drover may launch for pending pods.",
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
    /// The maximum total capacity of the pool's nodes, by resource. `nodes` limits their number.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: ResourceList,
    /// The pool's priority. A pod gets a node from the highest-weight pool that can run it, even if
    /// a lower-weight pool is cheaper. Unset counts as 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub weight: Option<u32>,
    /// Pools of equal weight that set this split their total vCPUs in proportion to it, such as 60
    /// to 40.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 1_000_000))]
    pub share: Option<u32>,
    /// The pool keeps at least this many nodes, even empty ones. The maximum is `limits.nodes`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 10_000))]
    pub min_nodes: Option<u32>,
    /// Higher minimums for recurring periods. The highest that is in force counts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub scheduled_min_nodes: Vec<crate::hours::ScheduledMinNodes>,
    /// Recurring periods in which the pool launches nothing and its nodes are drained, whatever its
    /// budgets and minimums. PodDisruptionBudgets, do-not-disrupt and a pause still hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub shutdown_hours: Vec<crate::hours::Period>,
    /// The pool has exactly this many nodes. Pods are scheduled on them, but pending pods launch no
    /// more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 10_000))]
    pub replicas: Option<u32>,
    /// How the pool mixes spot and on-demand nodes, where its requirements allow both.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spot: Option<Spot>,
    /// Spare capacity that is kept free for future pods. The entries add up.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub headroom: Vec<Headroom>,
    /// Stopped instances that can be started instead of launching new ones.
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
    /// The percentage of the pool's vCPUs that is spot, not counting the onDemandBase nodes. Unset:
    /// spot wherever it is allowed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100))]
    pub percentage: Option<u32>,
    /// How many of the pool's nodes are on-demand before any is spot.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 10_000))]
    pub on_demand_base: Option<u32>,
    /// Whether to launch on-demand nodes while spot capacity is unavailable. Unset: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback_to_on_demand: Option<bool>,
    /// Whether consolidation may replace on-demand nodes with spot ones. Unset: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub return_to_spot: Option<bool>,
    /// What to do on an EC2 rebalance recommendation. `Cordon` taints the node so that it gets no
    /// new pods. `Replace` launches a replacement, then drains the node. Unset: `Ignore`.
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

/// Spare capacity: either `units` of `requests`, or a `percentage`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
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
    /// Spare capacity as a percentage of what the pool's pods request, in units the size of the
    /// average pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub percentage: Option<u32>,
    /// When this entry comes into force: five cron fields, or a name such as `@daily`. Unset: always.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub schedule: Option<String>,
    /// How long it then stays in force.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration: Option<Duration>,
    /// The schedule's IANA time zone. Unset: UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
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
    /// A node must meet all of these. A well-known label that none of them names may take any
    /// value.
    #[serde(default)]
    #[schemars(length(max = 100))]
    pub requirements: Vec<Requirement>,
    /// Put on every node. Only pods that tolerate them cause a launch.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    /// Put on every node at boot, for something else to remove. Pods need not tolerate them.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub startup_taints: Vec<Taint>,
    /// The longest that a drain may take. Pods that a PodDisruptionBudget or do-not-disrupt still
    /// blocks are deleted early enough to stop by then. It does not apply to consolidation. Unset:
    /// no limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub termination_grace_period: Option<Duration>,
    /// The maximum age of a node, or `Never`. A node is replaced shortly before that age, or in the
    /// last windows for `Expired` before it. At that age it is drained regardless of disruption
    /// budgets and windows. Unset: `30d`.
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
    /// How many nodes the pool has, including those in flight or being disrupted.
    #[serde(default)]
    pub nodes: u32,
    /// The capacity of those nodes together.
    #[serde(default)]
    pub resources: ResourceList,
    #[serde(default)]
    pub conditions: Conditions,
    /// A copy of the last EC2NodeClass that produced working nodes for this pool. New nodes are
    /// launched from it until a changed class has passed its canary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_good: Option<ProvenClass>,
    /// The previous value of lastGood, which `drover rollout undo` returns to.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub previous_good: Option<ProvenClass>,
    /// The last template that all of the pool's nodes matched. New nodes get its labels,
    /// annotations and taints until a changed template has passed its canary.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::rollout::any_object")]
    pub last_good_template: Option<NodeTemplate>,
    /// The consolidation steps that are in progress, or whose saving is not yet measured.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub consolidating: Vec<ConsolidationStep>,
    /// The measured result of the last consolidation step.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_consolidation: Option<ConsolidationResult>,
    /// The pool's latest spot interruptions, up to 100 from the last 7 days. Each makes its offering
    /// weigh as more expensive, in every pool.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub spot_interruptions: Vec<SpotInterruption>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SpotInterruption {
    /// When drover heard of it.
    pub at: k8s_openapi::apimachinery::pkg::apis::meta::v1::Time,
    /// The instance's type.
    pub instance_type: String,
    /// The instance's zone.
    pub zone: String,
}

/// The condition that every node matches the pool and its class as written.
pub const ROLLED_OUT: &str = "RolledOut";
/// Its reasons for which nothing is wrong.
pub const ROLLING: &str = "Rolling";
pub const OUTDATED: &str = "Outdated";
