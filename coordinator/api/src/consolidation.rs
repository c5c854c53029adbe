//! The record of consolidation in a pool's status. Money is in US dollars an hour.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One consolidation step: nodes of one pool that are disrupted together, to save money or to
/// restore a spot percentage or the pools' shares.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConsolidationStep {
    /// When the step started.
    pub since: Time,
    /// The NodeClaims that it removes, each with its price in US dollars an hour.
    pub nodes: BTreeMap<String, f64>,
    /// In US dollars an hour. It can be negative for a step that restores a spot percentage or the
    /// pools' shares.
    pub expected_saving: f64,
    /// The workloads whose pods it evicts, as NAMESPACE/NAME. The price of a node launched for one
    /// of them is subtracted from its saving. With more than 200, the list is empty and a launch
    /// for any workload counts.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<String>,
    /// How many vCPUs the pools were off their spot percentages and shares when it started, beyond
    /// the tolerance of 10%.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub ratio_excess: f64,
    /// Whether eviction has begun.
    #[serde(default)]
    pub evicted: bool,
    /// When the last of its pods was evicted, or it was cancelled.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConsolidationResult {
    /// When the step started.
    pub from: Time,
    /// When its saving was measured.
    pub until: Time,
    /// The expected saving, in US dollars an hour.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub expected_saving: f64,
    /// The measured saving, in US dollars an hour.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub saving: f64,
    /// Whether it evicted any pod.
    #[serde(default)]
    pub evicted: bool,
    /// How many consecutive steps have failed, by saving under half of what was expected or by
    /// moving the pools further from their spot percentages and shares.
    #[serde(default)]
    pub failures: u32,
    /// When the first of those failed steps started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_from: Option<Time>,
    /// The end of the back-off after a failed step. Until then, a step must save an extra 2 x
    /// (expectedSaving - saving). If this step evicted pods, the back-off also lasts until the pool
    /// has a new pod.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Time>,
    /// The sum of all pools' generations at `until`. An edit to any pool ends the back-off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_generations: Option<i64>,
}

fn is_zero(amount: &f64) -> bool {
    *amount == 0.0
}

impl ConsolidationResult {
    /// What a step has to save, on top of all else, while the pool backs off because of this one.
    pub fn margin(&self) -> f64 {
        2.0 * (self.expected_saving - self.saving).max(0.0)
    }
}
