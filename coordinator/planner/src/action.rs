//! What the planner asks the executor to do.
//!
//! Every action is safe to repeat, and is planned again each round until its effect is observed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_api::disruption::Reason;
use drover_api::nodeclaim::{Departure, Explanation, NodeClaimStatus, Phase};
use drover_api::nodepool::NodePoolStatus;
use drover_api::rollout::NodeRolloutSpec;
use drover_api::{Condition, NodeRollout, ResourceList, Taint};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::cluster::Pod;
use crate::disruption::Force;

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Make the CreateFleet call that the claims with this token wait for, or repeat it.
    CallFleet {
        token: String,
    },
    /// Give a Node that has just joined what its claim promised.
    Register {
        claim: String,
        node: String,
        labels: BTreeMap<String, String>,
        annotations: BTreeMap<String, String>,
        taints: Vec<Taint>,
    },
    /// Make a node's starting taint a soft one, and cordon the node in its place. Kubernetes lets
    /// every DaemonSet's pods past a cordon, and no others.
    AdmitDaemons {
        node: String,
    },
    /// Undo [`Action::AdmitDaemons`].
    RestoreStartingTaint {
        node: String,
    },
    /// Point the scheduler at a node for these pods, then lift its starting taint and that cordon.
    Open {
        node: String,
        nominate: Vec<Arc<Pod>>,
    },
    /// Decide that a claim's node goes, provided that its departure so far is `instead_of`.
    Retire {
        claim: String,
        departure: Departure,
        instead_of: Option<Departure>,
    },
    /// Take that decision back, provided that it is still this one.
    Keep {
        claim: String,
        departure: Departure,
    },
    /// Put the leaving taint on a node, and take it out of load balancers.
    Close {
        node: String,
    },
    /// Undo [`Action::Close`].
    Reopen {
        node: String,
    },
    /// Evict what can be evicted now. With a deadline, delete the rest in time for it.
    /// A `voluntary` drain evicts nothing if a fresh look finds a pod that it has to respect.
    Drain {
        node: String,
        since: Option<Timestamp>,
        deadline: Option<Timestamp>,
        voluntary: Option<Force>,
    },
    /// A voluntary [`Action::Drain`] with no deadline, of these pods alone.
    Evict {
        node: String,
        since: Option<Timestamp>,
        force: Force,
        uids: BTreeSet<String>,
    },
    /// Restart a Deployment, so that it makes a new pod before it ends the one on this node.
    Surge {
        namespace: String,
        deployment: String,
        node: String,
    },
    /// Put on a node, or take off, the soft taint that says that its turn is coming.
    MarkNext {
        node: String,
        reason: Option<Reason>,
    },
    CreateRollout {
        name: String,
        spec: NodeRolloutSpec,
    },
    /// Store this status, unless the rollout has changed since this version.
    SetRolloutStatus {
        rollout: Box<NodeRollout>,
    },
    DeleteRollout {
        name: String,
    },
    /// Terminate a claim's instance, unless a fresh look at the `vacated` node finds pods.
    Terminate {
        claim: String,
        instance: String,
        vacated: Option<Vacated>,
    },
    /// Reboot a claim's instance and record it, unless a fresh look at the `vacated` node finds pods.
    Reboot {
        claim: String,
        instance: String,
        boot_id: String,
        vacated: Option<Vacated>,
    },
    /// Delete a claim that has no instance any more.
    Release {
        claim: String,
    },
    /// Terminate an instance, unless a fresh look finds a claim for it or pods on its node.
    TerminateOrphan {
        instance: String,
        token: String,
        vacated: Option<Vacated>,
    },
    /// Delete a Node whose instance is gone.
    RemoveNode {
        node: String,
    },
    /// Bring a claim's status up to date.
    Record {
        claim: String,
        progress: Progress,
    },
    SetPoolStatus {
        pool: String,
        status: Box<NodePoolStatus>,
    },
    Warm(crate::warm::WarmAction),
}

/// A node that is believed to hold no pod that must first move.
#[derive(Clone, Debug, PartialEq)]
pub struct Vacated {
    pub node: String,
    /// When its drain began, or `None` if it was found empty and is not being drained.
    pub draining_since: Option<Timestamp>,
}

/// The part of a claim's status that follows from observation alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub phase: Phase,
    pub waiting_on: Option<Explanation>,
    pub empty_since: Option<Time>,
    pub draining_since: Option<Time>,
    /// The node's capacity and allocatable, if there is a node.
    pub resources: Option<(ResourceList, ResourceList)>,
    /// A milestone that has just been reached.
    pub reached: Option<Condition>,
}

impl Progress {
    pub fn apply(&self, status: &mut NodeClaimStatus) {
        status.phase = self.phase;
        status.waiting_on.clone_from(&self.waiting_on);
        status.empty_since.clone_from(&self.empty_since);
        status.draining_since.clone_from(&self.draining_since);
        if let Some((capacity, allocatable)) = &self.resources {
            status.capacity.clone_from(capacity);
            status.allocatable.clone_from(allocatable);
        }
        if let Some(condition) = &self.reached {
            status.conditions.set(condition.clone());
        }
    }
}
