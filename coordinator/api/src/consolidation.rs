//! The record of consolidation in a pool's status. Money is in US dollars an hour.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// Nodes of one pool that leave together to save money or to restore a ratio.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConsolidationStep {
    /// When it was decided.
    pub since: Time,
    /// The claims that leave, each with its price in US dollars an hour.
    pub nodes: BTreeMap<String, f64>,
    /// In US dollars an hour. A step that restores a ratio may be expected to cost money.
    pub expected_saving: f64,
    /// The workloads that it moves, as NAMESPACE/NAME. A node that is launched for one of them
    /// counts against its saving. If there are too many to list, every launch does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<String>,
    /// The vCPUs that were on the wrong side of a spot percentage or a share when it began.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub ratio_excess: f64,
    /// Whether eviction has begun.
    #[serde(default)]
    pub evicted: bool,
    /// When the last of its pods was evicted, or it was called off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConsolidationResult {
    /// When the step was decided.
    pub from: Time,
    /// When its saving was measured.
    pub until: Time,
    /// What it should have saved, in US dollars an hour.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub expected_saving: f64,
    /// What it did save, in US dollars an hour.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub saving: f64,
    /// Whether it evicted any pod.
    #[serde(default)]
    pub evicted: bool,
    /// How many steps in a row have fallen short.
    #[serde(default)]
    pub failures: u32,
    /// When the first of those was decided.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub first_from: Option<Time>,
    /// Until then, a step has to save more than twice what this one missed.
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
