//! Stopped instances that a pool keeps ready to become nodes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// On a pool with a warm pool: whether it has all its stopped instances.
pub const WARM_POOL_READY: &str = "WarmPoolReady";

/// On-demand instances that have done their first boot and been stopped. An on-demand launch starts
/// one of them if its type and zone are among the NodeClaim's offerings. The class must be AL2023,
/// AL2 or Ubuntu.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    {"rule": "has(self.minSize) || has(self.maxSize)", "message": "set minSize, maxSize or both"},
    {
        "rule": "!has(self.minSize) || !has(self.maxSize) || self.minSize <= self.maxSize",
        "message": "minSize is above maxSize"
    }
]))]
pub struct WarmPool {
    /// The minimum number of warm instances, however many nodes the pool has.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub min_size: Option<u32>,
    /// The target for nodes plus warm instances: drover keeps maxSize minus the pool's nodes, and
    /// at least minSize.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 1000))]
    pub max_size: Option<u32>,
    /// The types to keep warm, in order of preference. Unset: the cheapest that the pool allows.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 60))]
    pub instance_types: Vec<String>,
}

impl WarmPool {
    /// How many warm instances a pool with this many nodes keeps.
    pub fn size(&self, nodes: usize) -> usize {
        let [least, most] = [self.min_size, self.max_size].map(|size| size.unwrap_or(0) as usize);
        least.max(most.saturating_sub(nodes))
    }
}
