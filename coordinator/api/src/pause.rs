//! DisruptionPause: a stop to voluntary disruption, in an object that no GitOps sync owns.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "drover.dev",
    version = "v1",
    kind = "DisruptionPause",
    doc = "Stops rollouts, expiry, consolidation and scale-down. Launches, interruptions and repair continue.",
    derive = "PartialEq",
    category = "drover",
    printcolumn(name = "Pool", type_ = "string", json_path = ".spec.nodePool"),
    printcolumn(name = "Until", type_ = "string", json_path = ".spec.until"),
    printcolumn(name = "Reason", type_ = "string", json_path = ".spec.reason"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[serde(rename_all = "camelCase")]
pub struct DisruptionPauseSpec {
    /// The pool whose voluntary disruptions are paused. Unset: every pool.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_pool: Option<String>,
    /// When the pause ends. Unset: it lasts until it is deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
    /// Why disruption is paused, as a note for other operators.
    #[schemars(length(min = 1, max = 500))]
    pub reason: String,
}

impl DisruptionPauseSpec {
    pub fn is_in_force(&self, now: Timestamp) -> bool {
        self.until.as_ref().is_none_or(|until| now < until.0)
    }

    pub fn covers(&self, pool: &str) -> bool {
        self.node_pool.as_deref().is_none_or(|it| it == pool)
    }
}
