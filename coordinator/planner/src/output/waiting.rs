//! Why a claim stays where it is.

use drover_api::NodeClaim;
use drover_api::disruption::Reason;
use drover_api::nodeclaim::Explanation;
use jiff::Timestamp;

use super::blocker::Blocker;

/// Messages hold nothing that changes by itself, such as an age, because each change is a write.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error, strum::EnumDiscriminants)]
#[strum_discriminants(name(WaitReason), derive(strum::EnumString, strum::IntoStaticStr))]
pub enum WaitingOn {
    #[error("EC2 has not yet answered the launch")]
    #[strum_discriminants(strum(serialize = "Fleet"))]
    Launch,
    #[error(
        "the instance has not joined the cluster; if it never does, check its console output, and that its role may join and its subnet can reach the API server"
    )]
    Join,
    #[error("the node is not Ready; if it stays so, check its kubelet and the network plugin")]
    NodeReady,
    #[error("{0}")]
    HardwareCheck(String),
    #[error("DaemonSet {0} has no pod on the node yet")]
    Daemon(String),
    #[error("the start-up taint {0} is still on the node; check whatever is meant to remove it")]
    StartupTaint(String),
    #[error("the EBS driver has not registered on the node yet")]
    VolumeDriver,
    #[error("the node does not offer {0} yet; check that its device plugin runs there")]
    Device(String),
    #[error("the node is reserved until the scheduler has bound the pods that it was launched for")]
    PlannedPods,
    #[error("the node is empty, but is kept for short-lived pods that keep coming back")]
    RecurringPods,
    #[error("the node is empty, and is removed at {0:.0} if it stays so")]
    ConsolidateAfter(Timestamp),
    #[error("the node is empty, but its pool's consolidateAfter is Never")]
    ConsolidationOff,
    #[error(
        "the node is empty, but is kept for pods on their way, for headroom or for the pool's least size"
    )]
    Needed,
    #[error("{0} is marked do-not-disrupt")]
    DoNotDisrupt(String),
    #[error("the node is closed, and pods that were being bound just then may still arrive")]
    LatePods,
    #[error("some of the node's pods have no room yet on a node that is ready")]
    Replacement,
    #[error(
        "{drainer} is draining the node; {pod} is still there, so if this lasts, check its PodDisruptionBudget and do-not-disrupt"
    )]
    Pods { drainer: &'static str, pod: String },
    #[error("{0}")]
    NoRoom(String),
    #[error(
        "pod {0} came to the node after it was closed, and so might its successor; take from it any toleration of drover.dev/leaving"
    )]
    PodReturned(String),
    #[error(
        "pod {0} has no controller, so it would not come back; delete it, or annotate it cluster-autoscaler.kubernetes.io/safe-to-evict=true"
    )]
    NoController(String),
    #[error("{0}")]
    Standstill(Blocker),
    #[error("the node's pool has been deleted, but {0}")]
    PoolDeleted(Blocker),
    #[error("load balancers may still be sending connections to the node")]
    LoadBalancers,
    #[error("volumes are still attached to the node")]
    Volumes,
    #[error("the node is due to go as {0}, but {1}")]
    Disruption(Reason, Blocker),
    #[error("pod {0} is waiting for its successor to be Ready")]
    Surge(String),
    #[error("the node is drained, and is kept until its rollout's batch has passed")]
    Bake,
    #[error("EC2 does not yet report the instance as terminated")]
    Termination,
    #[error("{0}")]
    Repair(String),
    #[error("the node is being rebooted, and is replaced unless it comes back Ready and healthy")]
    Reboot,
}

impl WaitingOn {
    pub(crate) fn explain(&self) -> Explanation {
        let reason: &str = WaitReason::from(self).into();
        Explanation { reason: reason.to_owned(), message: self.to_string() }
    }
}

impl WaitReason {
    /// What the claim's status says that it waits for.
    pub fn of(claim: &NodeClaim) -> Option<Self> {
        claim.state().waiting_on.as_ref()?.reason.parse().ok()
    }

    /// Whether only a person can end the wait.
    pub fn needs_a_person(self) -> bool {
        matches!(self, Self::NoRoom | Self::PodReturned | Self::NoController)
    }
}
