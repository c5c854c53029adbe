//! What the cloud says of the cluster's instances.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// What EC2's status checks and scheduled events say of an instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceStatus {
    pub asked_at: Timestamp,
    pub is_impaired: bool,
    /// When each event that still stands may start.
    pub events: Vec<Timestamp>,
}

/// One complete answer to "which instances carry this cluster's tags?"
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceListing {
    /// When the question was put.
    pub asked_at: Timestamp,
    /// By instance id. A new instance can be missing for minutes.
    pub instances: BTreeMap<String, Instance>,
    /// More about those of them that are tagged as warm.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub warm: BTreeMap<String, WarmInstance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub state: InstanceState,
    pub launch_token: String,
    pub launched_at: Timestamp,
    /// Why it stopped or was terminated, in EC2's words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum InstanceState {
    /// Pending or running.
    Up,
    /// Stopping or stopped.
    Stopped,
    ShuttingDown,
    Terminated,
}

/// What EC2 says of an instance that is tagged as warm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WarmInstance {
    pub pool: String,
    /// Of the settings that it was launched with.
    pub fingerprint: String,
    pub instance_type: String,
    pub zone: String,
    #[serde(rename = "subnetId")]
    pub location: String,
    pub image_id: String,
    /// Whether it has fully stopped, and so can be started.
    pub stopped: bool,
}
