//! What decides when things are done, as opposed to what is done.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_api::nodeclaim::Departure;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::cluster::Pod;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Pacing {
    /// When a pod was last created.
    pub last_pod_arrival: Timestamp,
    /// When kube-scheduler last found a pod unschedulable, or bound one that was.
    pub last_unschedulable: Timestamp,
    /// Some objects are being listed again. The pending pods are up to date, and the rest may not be.
    pub is_relisting: bool,
    /// When the batch of pending pods that is open began.
    pub batch_since: Option<Timestamp>,
    /// When the next search for savings is due. `None` while one is running.
    pub next_search: Option<Timestamp>,
    /// The most instances that the cloud would launch now without throttling.
    pub launch_allowance: Option<u32>,
    /// A random number, from which this round's launch tokens follow.
    #[serde(skip)]
    pub launch_nonce: u128,
    /// By the verb and the subject of an action's key.
    pub in_progress: BTreeMap<String, BTreeMap<String, ActionState>>,
}

impl Pacing {
    pub(crate) fn state_of(&self, (verb, subject): &(&str, String)) -> Option<ActionState> {
        self.in_progress.get(*verb)?.get(subject).copied()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ActionState {
    Running,
    /// It has just worked, and is not to be started again yet.
    BackingOff,
    /// The same, after a failure.
    Failed,
}

/// What a search has found. The round that takes it checks it against its own, newer state.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Savings {
    /// The claims whose pods the other nodes have capacity for.
    pub spare: BTreeSet<String>,
    pub deletion_costs: Vec<(Arc<Pod>, Option<i32>)>,
    /// By claim: the nodes of one consolidation step.
    pub step: BTreeMap<String, Departure>,
}
