//! NodeRollout, the record of one roll, and the pool's policy for rolls.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::nodeclass::{EC2NodeClassSpec, EC2NodeClassStatus};
use crate::repair::NodeCount;
use crate::{Conditions, Duration};

/// How drifted nodes are replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RolloutPolicy {
    /// With `Manual`, drifted nodes are not replaced until `drover rollout start`. Unset:
    /// `Automatic`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub trigger: Option<Trigger>,
    /// How many nodes of a batch are drained only after their replacements are initialized: a
    /// count, or a percentage of the pool, rounded up. Disruption budgets apply as well. Unset:
    /// 25%.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_surge: Option<NodeCount>,
    /// How many more are drained without waiting for a replacement: a count, or a percentage,
    /// rounded down (but to 1 if maxSurge is 0). Unset: 0.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_unavailable: Option<NodeCount>,
    /// The percentage of a batch's new nodes that must be healthy for it to pass. The canary always
    /// needs 100. Unset: 100.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 100))]
    pub min_healthy_percentage: Option<u32>,
    /// How long the new nodes and the evicted workloads must stay healthy for a batch to pass. The
    /// old nodes are kept, empty, until then. Unset: 5m.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bake_time: Option<Duration>,
    /// What to do when a batch fails. `Rollback` replaces the new nodes with ones of the last good
    /// class. `Pause` leaves them until the rollout is resumed. Unset: `Rollback`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<OnFailure>,
    /// If false, drift and expiry delete pods whose eviction a PodDisruptionBudget blocks. Unset:
    /// true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub respect_pod_disruption_budgets: Option<bool>,
    /// If false, drift and expiry ignore do-not-disrupt on nodes and pods. Unset: true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub respect_do_not_disrupt: Option<bool>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Trigger {
    #[default]
    Automatic,
    Manual,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum OnFailure {
    #[default]
    Rollback,
    Pause,
}

/// A copy of an EC2NodeClass and its resolved status, from when it produced working nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ProvenClass {
    /// A hash of the settings and resolved resources that affect a node.
    pub revision: String,
    /// The class's name.
    pub name: String,
    /// Its spec at the time.
    #[schemars(schema_with = "any_object")]
    pub spec: EC2NodeClassSpec,
    /// What its selectors resolved to.
    #[schemars(schema_with = "any_object")]
    pub status: EC2NodeClassStatus,
}

/// For a copy. The original's schema has passed it, and its rules are too costly to run again.
pub(crate) fn any_object(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
    schemars::json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "drover.dev",
    version = "v1",
    kind = "NodeRollout",
    doc = "One rollout of a pool's nodes. drover creates one when nodes drift, and `drover rollout start` does on request.",
    status = "NodeRolloutStatus",
    derive = "PartialEq",
    shortname = "droll",
    category = "drover",
    printcolumn(name = "Pool", type_ = "string", json_path = ".spec.nodePool"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Replaced", type_ = "integer", json_path = ".status.replaced"),
    printcolumn(name = "Remaining", type_ = "integer", json_path = ".status.remaining"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Message", type_ = "string", json_path = ".status.message", priority = "1")
)]
#[serde(rename_all = "camelCase")]
pub struct NodeRolloutSpec {
    #[schemars(length(min = 1, max = 63), extend("x-kubernetes-validations" = [{
        "rule": "self == oldSelf",
        "message": "a rollout cannot move to another pool; create a new one"
    }]))]
    pub node_pool: String,
    /// Replace exactly these nodes, drifted or not. Node or NodeClaim names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 5000))]
    pub nodes: Vec<String>,
    /// Replace every node that is older than the rollout, drifted or not.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all: bool,
    /// A note that is shown in the rollout history.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    #[schemars(length(max = 1024))]
    pub comment: String,
    /// The desired state. `Aborted` stops the rollout permanently and leaves the nodes as they are.
    /// `Undone` also returns the pool to its previous class, even after the rollout has succeeded.
    #[serde(default)]
    pub state: DesiredState,
    /// Increase this to resume after a failure has paused the rollout.
    #[serde(default)]
    pub attempt: u32,
    /// Set by drover on a rollout that returns to the last good class after a failure or an undo.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub rollback: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum DesiredState {
    #[default]
    Running,
    Paused,
    Aborted,
    Undone,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct NodeRolloutStatus {
    /// The rollout's phase.
    pub phase: RolloutPhase,
    /// What it is doing or waiting for, or why it ended.
    pub message: String,
    /// The revision of the node class that it rolls out.
    pub class_revision: String,
    /// The revision of the pool's template that it rolls out.
    pub template_revision: String,
    /// Whether that class revision is new to the pool. If so, it is rejected if the rollout fails
    /// or is undone.
    pub changes_class: bool,
    /// A hash of the pool's template, if that is new to the pool. It is then rejected if the
    /// rollout fails or is undone.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub changes_template: String,
    /// Whether a node of that class has passed as the canary.
    pub canary_passed: bool,
    /// Why a batch failed. It is cleared when `spec.attempt` is increased.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
    /// The `spec.attempt` that this status is about.
    pub attempt: u32,
    /// How many nodes it has replaced.
    pub replaced: u32,
    /// How many nodes it has yet to replace.
    pub remaining: u32,
    /// How many batches have begun.
    pub batches: u32,
    /// The batch in progress.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub batch: Option<Batch>,
    /// When it ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub finished_at: Option<Time>,
    /// `Complete` is true once it has succeeded.
    pub conditions: Conditions,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum RolloutPhase {
    #[default]
    Pending,
    Canary,
    Rolling,
    Paused,
    Succeeded,
    Failed,
    Aborted,
    Undone,
    Superseded,
}

/// Nodes that are replaced together. It is stored before any of them is disrupted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Batch {
    /// When its nodes were chosen.
    pub started_at: Time,
    /// The old NodeClaims that are drained only after their replacements are initialized.
    #[serde(default)]
    pub surged: Vec<String>,
    /// The old NodeClaims that are drained without waiting for a replacement.
    #[serde(default)]
    pub unsurged: Vec<String>,
    /// The replacement NodeClaims, each with the reason that it failed, or an empty string.
    #[serde(default)]
    pub replacements: BTreeMap<String, String>,
    /// How many pods of each workload on the old nodes were ready, by `NAMESPACE/NAME`.
    #[serde(default)]
    pub workloads: BTreeMap<String, u32>,
    /// Those workloads whose pods were all ready.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fully_ready: Vec<String>,
    /// When the last pod left the old nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub drained_at: Option<Time>,
    /// Since when the new nodes and the workloads have all been healthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub healthy_since: Option<Time>,
    /// Whether the batch has passed. Its old nodes are then terminated.
    #[serde(default)]
    pub passed: bool,
}

/// The condition of a rollout that has succeeded.
pub const COMPLETE: &str = "Complete";

impl NodeRollout {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// The status, which is blank until the coordinator first writes it.
    pub fn state(&self) -> &NodeRolloutStatus {
        static BLANK: LazyLock<NodeRolloutStatus> = LazyLock::new(NodeRolloutStatus::default);
        self.status.as_ref().unwrap_or(&BLANK)
    }

    /// Rollouts are named `POOL-NUMBER`, so two attempts to create the next one make only one.
    pub fn next_name<'a>(pool: &str, existing: impl IntoIterator<Item = &'a Self>) -> String {
        let number = |rollout: &Self| {
            rollout.name().strip_prefix(pool)?.strip_prefix('-')?.parse::<u64>().ok()
        };
        let last = existing.into_iter().filter_map(number).max().unwrap_or(0);
        format!("{pool}-{}", last.saturating_add(1))
    }

    /// Sorts rollouts from the oldest, also when two were created in the same second.
    pub fn order(&self) -> (Option<&Time>, usize, &str) {
        (self.metadata.creation_timestamp.as_ref(), self.name().len(), self.name())
    }
}

impl Batch {
    pub fn old_claims(&self) -> impl Iterator<Item = &String> {
        self.surged.iter().chain(&self.unsurged)
    }
}

impl RolloutPhase {
    pub fn is_over(self) -> bool {
        !matches!(self, Self::Pending | Self::Canary | Self::Rolling | Self::Paused)
    }
}

impl fmt::Display for RolloutPhase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
