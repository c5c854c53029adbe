//! What the planner asks the executor to do.
//!
//! Every action is safe to repeat, and is planned again each round until its effect is observed.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_api::disruption::{Disruption, Reason};
use drover_api::nodeclaim::{
    CalledOff, Departure, Explanation, NodeClaimStatus, Notice, Offering, Phase,
};
use drover_api::nodepool::NodePoolStatus;
use drover_api::rollout::NodeRolloutSpec;
use drover_api::{Condition, NodeRollout, ResourceList, Taint};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::class::NodeClass;
use crate::cluster::{Labels, Pod};

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// Get instances for the claims with this token, or repeat the request for them.
    Launch {
        token: String,
        /// The warm instances to use before any is launched, best first.
        warm: Vec<String>,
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
    /// Give pending pods the toleration of the claim's reserved taint.
    AddTolerations {
        claim: String,
        pods: Vec<Arc<Pod>>,
    },
    /// As [`Action::RemoveStartupTaints`], but put the claim's reserved taint in the place of the
    /// starting one.
    Reserve {
        node: String,
        claim: String,
    },
    /// Lift a node's starting and reserved taints, and that cordon.
    RemoveStartupTaints {
        node: String,
    },
    /// Set the `pod-deletion-cost` of pods, or remove drover's, unless a user has set one.
    SetDeletionCosts {
        costs: Vec<(Arc<Pod>, Option<i32>)>,
    },
    /// Decide that a claim's node goes, provided that its departure so far is `instead_of`.
    Disrupt {
        claim: String,
        departure: Departure,
        instead_of: Option<Departure>,
    },
    /// Take that decision back, provided that it is still this one.
    CancelDisruption {
        claim: String,
        departure: Departure,
    },
    /// Put the leaving taint on a node. Its time is set anew when the node leaves load balancers.
    TaintLeaving {
        node: String,
        leaves_load_balancers: bool,
    },
    /// Undo [`Action::TaintLeaving`].
    UntaintLeaving {
        node: String,
    },
    /// Evict what can be evicted now. With a deadline, delete the rest in time for it.
    Drain {
        node: String,
        deadline: Option<Timestamp>,
        overrides: DrainOverrides,
        /// If so, nothing is evicted when a fresh look finds a pod that has to be respected.
        can_be_called_off: bool,
        /// The uids of the pods that stay for now.
        spared: BTreeSet<String>,
    },
    /// Put on a node, or take off, the taint that keeps pods from its faulty devices.
    MarkDeviceFault {
        node: String,
        is_faulty: bool,
    },
    /// Take from a claim a notice of maintenance that EC2 no longer lists.
    ForgetNotice {
        claim: String,
        notice: Notice,
    },
    /// Remove a claim's owner reference to its pool, with which Kubernetes would delete it.
    RemoveOwner {
        claim: String,
    },
    /// Delete an outdated pod of an agent's DaemonSet, which then makes a current one.
    RestartAgent {
        namespace: String,
        pod: String,
    },
    /// Restart a Deployment, so that it makes a new pod before it ends the one on this node.
    Surge {
        namespace: String,
        deployment: String,
        node: String,
    },
    /// Put on a node, or take off, the soft taint that has new pods pass it by.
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
    /// Terminate a claim's instance, unless a fresh look at the `expect_empty` node finds pods.
    Terminate {
        claim: String,
        instance: String,
        expect_empty: Option<ExpectEmpty>,
    },
    /// Reboot a claim's instance and record it, unless a fresh look at the `expect_empty` node
    /// finds pods.
    Reboot {
        claim: String,
        instance: String,
        boot_id: String,
        expect_empty: Option<ExpectEmpty>,
    },
    /// Delete a claim that has no instance any more.
    DeleteClaim {
        claim: String,
    },
    /// Terminate an instance, unless a fresh look finds a claim for it or pods on its node.
    TerminateOrphan {
        instance: String,
        token: String,
        expect_empty: Option<ExpectEmpty>,
    },
    /// Delete a Node whose instance is gone.
    DeleteNode {
        node: String,
    },
    /// Bring a claim's status up to date.
    SetClaimStatus {
        claim: String,
        progress: Box<Progress>,
    },
    SetPoolStatus {
        pool: String,
        status: Box<NodePoolStatus>,
    },
    /// Merge this into the status of an object of another kind, unless that has changed.
    PatchStatus(Box<StatusPatch>),
    Warm(WarmAction),
}

#[derive(Clone, Debug, PartialEq)]
pub struct StatusPatch {
    pub kind: StatusKind,
    pub namespace: Option<String>,
    pub name: String,
    pub resource_version: Option<String>,
    pub status: serde_json::Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StatusKind {
    Commitment,
    NodeOverlay,
    ProvisioningRequest,
    CapacityBuffer,
}

/// A node that is believed to hold no pod that must first move.
#[derive(Clone, Debug, PartialEq)]
pub struct ExpectEmpty {
    pub node: String,
    pub how: Vacancy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Vacancy {
    /// It was found with no pods.
    Empty,
    Drained,
    /// Its deadline has passed, and the pods that were made before this time have had their grace.
    Overdue(Timestamp),
    /// Nothing runs on it, for as long as its kubelet stays silent.
    Dead,
}

impl Vacancy {
    /// Whether this pod, if bound to the node, is a reason not to terminate it yet.
    pub fn is_barred_by(self, pod: &Pod, now: Timestamp) -> bool {
        pod.is_workload()
            && match self {
                Self::Empty => true,
                Self::Drained => !pod.deleting.is_some_and(|it| drover_eviction::is_stuck(it, now)),
                Self::Overdue(since) => {
                    pod.created < Some(since) && pod.deleting.is_none_or(|end| now < end)
                }
                Self::Dead => false,
            }
    }
}

/// The part of a claim's status that follows from observation alone.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Progress {
    pub phase: Phase,
    pub waiting_on: Option<Explanation>,
    pub empty_since: Option<Time>,
    pub draining_since: Option<Time>,
    /// The node's capacity and allocatable, if they are not as recorded.
    pub resources: Option<(ResourceList, ResourceList)>,
    /// A milestone that has just been reached.
    pub reached: Option<Condition>,
    /// A departure that has just been given up.
    pub called_off: Option<CalledOff>,
    pub stranded_since: Option<Time>,
    pub devices_missing_since: Option<Time>,
    pub pool_disruption: Option<Disruption>,
}

impl Progress {
    pub(crate) fn changes(&self, status: &NodeClaimStatus) -> bool {
        let Self {
            phase,
            waiting_on,
            empty_since,
            draining_since,
            resources,
            reached,
            called_off,
            stranded_since,
            devices_missing_since,
            pool_disruption,
        } = self;
        let is_new = |it: &Condition| {
            let mut all = status.conditions.clone();
            all.set(it.clone());
            all != status.conditions
        };
        (*phase, waiting_on, pool_disruption)
            != (status.phase, &status.waiting_on, &status.pool_disruption)
            || [empty_since, draining_since, stranded_since, devices_missing_since]
                != [
                    &status.empty_since,
                    &status.draining_since,
                    &status.stranded_since,
                    &status.devices_missing_since,
                ]
            || resources.is_some()
            || (called_off.is_some() && *called_off != status.called_off)
            || reached.as_ref().is_some_and(is_new)
    }

    pub fn apply(&self, status: &mut NodeClaimStatus) {
        status.phase = self.phase;
        status.waiting_on.clone_from(&self.waiting_on);
        status.empty_since.clone_from(&self.empty_since);
        status.draining_since.clone_from(&self.draining_since);
        status.stranded_since.clone_from(&self.stranded_since);
        status.devices_missing_since.clone_from(&self.devices_missing_since);
        status.pool_disruption.clone_from(&self.pool_disruption);
        if self.called_off.is_some() {
            status.called_off.clone_from(&self.called_off);
        }
        if let Some((capacity, allocatable)) = &self.resources {
            status.capacity.clone_from(capacity);
            status.allocatable.clone_from(allocatable);
        }
        if let Some(condition) = &self.reached {
            status.conditions.set(condition.clone());
        }
    }
}

/// What a drain may override.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DrainOverrides {
    pub pod_budgets: bool,
    pub do_not_disrupt: bool,
    /// Both, but only once the pool's terminationGracePeriod is running out.
    pub after_grace: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WarmAction {
    Refill(Refill),
    /// Start the instances that claims have been given.
    Start {
        instances: Vec<String>,
    },
    /// Tag instances that have joined as ordinary ones.
    Promote {
        instances: Vec<String>,
    },
    /// Terminate an instance, unless a fresh look finds that a claim has been given it.
    Discard {
        instance: String,
        pool: String,
        why: String,
    },
}

/// One launch of on-demand instances into a warm pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Refill {
    pub pool: String,
    /// The class that the pool launches from, which during a rollout is not the one written.
    pub class: Arc<NodeClass>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    /// Best first.
    pub offerings: Vec<Offering>,
    pub count: u32,
    pub token: String,
    pub fingerprint: String,
}
