//! Pods that kube-scheduler did not bind where drover had capacity for them.

use std::collections::HashMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Well under the scheduler's rate, so that a pod is not held to blame for the queue ahead of it.
const BINDINGS_PER_SECOND: usize = 20;

/// The seconds that the scheduler may need for a queue of this many pods.
pub(crate) fn time_to_work_off(pods: usize) -> u32 {
    u32::try_from(pods / BINDINGS_PER_SECOND).unwrap_or(u32::MAX)
}

/// What is known of a pod that the scheduler has kept from its room.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Refusal {
    /// The node that it last had room on.
    pub node: String,
    /// No node that was open by then is room for the pod.
    pub at: Timestamp,
    /// Until then it is given no room.
    pub retry_at: Timestamp,
    pub times: usize,
    /// The scheduler's reason.
    pub message: String,
}

impl Refusal {
    /// The reason of the Event that such a pod gets.
    pub const EVENT: &str = "RefusedByScheduler";
}

impl std::fmt::Display for Refusal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { node, message, .. } = self;
        write!(
            f,
            "the scheduler would not put the pod on node {node}, where drover had room for it: {message}"
        )
    }
}

/// Where a pod had capacity in the last plan.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Expected {
    /// On some open node, ever since this time.
    Open(Timestamp),
    /// On the node of this claim, which was still starting.
    Starting(String),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Expectations {
    /// By pod uid.
    pub pods: HashMap<String, Expected>,
    /// The generations of the pools and classes. An edit to one may mend the cause of a refusal.
    pub generations: Vec<Option<i64>>,
}
