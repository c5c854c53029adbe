//! Why a node leaves.

use drover_api::NodeClaim;
use drover_api::disruption::Reason;
use drover_api::nodeclaim::Departure;
use jiff::Timestamp;

/// A claim stores the variant's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
pub enum DepartureReason {
    /// It ran no pods. This is the one departure that a pod's arrival cancels.
    Empty,
    Underutilized,
    Drifted,
    /// A rollout was asked to replace it, though it is up to date.
    Requested,
    Expired,
    /// Its pool has more nodes than its `replicas`.
    Surplus,
    PoolDeleted,
    /// Its pool is in its shutdown hours.
    Shutdown,
    /// The gang that it was launched for cannot have the rest of its nodes.
    GangIncomplete,
    /// A repair that ends with the instance's termination.
    Unhealthy,
    /// A repair that ends with a reboot, after which the node stays.
    Reboot,
    /// The claim got no instance.
    LaunchFailed,
    /// The instance ended, or ran out of time, before it was fit for pods.
    NeverStarted,
    FailedHardwareCheck,
    SpotInterruption,
    RebalanceRecommendation,
    CapacityReservationInterruption,
    ScheduledMaintenance,
    StateChange,
    InstanceStopped,
    InstanceTerminated,
    NodeDeleted,
    NodeRenamed,
    Deleted,
    Teardown,
    Orphan,
}

impl DepartureReason {
    /// `None` for one that a later release has stored.
    pub fn of(departure: &Departure) -> Option<Self> {
        departure.cause.reason.parse().ok()
    }

    pub fn of_claim(claim: &NodeClaim) -> Option<Self> {
        Self::of(claim.state().departure.as_ref()?)
    }

    /// Whether something has gone wrong with the node.
    pub fn is_fault(self) -> bool {
        matches!(
            self,
            Self::Unhealthy
                | Self::Reboot
                | Self::NeverStarted
                | Self::FailedHardwareCheck
                | Self::GangIncomplete
                | Self::InstanceStopped
                | Self::InstanceTerminated
        )
    }

    pub fn is_of(self, departure: &Departure) -> bool {
        Self::of(departure) == Some(self)
    }

    pub fn departure(self, message: impl Into<String>, since: Timestamp) -> Departure {
        Departure::new(self.into(), message.into(), since)
    }

    /// A departure in which no pod is evicted before its replacement capacity is Ready.
    pub fn replacing_first(self, message: impl Into<String>, since: Timestamp) -> Departure {
        Departure { replace_first: true, ..self.departure(message, since) }
    }

    /// The reason by which budgets and windows count it.
    pub fn in_budgets(self) -> Option<Reason> {
        match self {
            Self::Empty => Some(Reason::Empty),
            Self::Underutilized => Some(Reason::Underutilized),
            Self::Drifted | Self::Requested | Self::PoolDeleted => Some(Reason::Drifted),
            Self::Expired => Some(Reason::Expired),
            _ => None,
        }
    }
}
