//! The reasons for a node's departure that later decisions depend on.

use drover_api::disruption::Reason;

/// It ran no pods. This is the one departure that a pod's arrival cancels.
pub const EMPTY: &str = "Empty";
/// EC2 gave the claim no instance.
pub const LAUNCH_FAILED: &str = "LaunchFailed";
/// The instance ended, or ran out of time, before it was fit for pods.
pub const NEVER_STARTED: &str = "NeverStarted";
pub const FAILED_HARDWARE_CHECK: &str = "FailedHardwareCheck";
pub const SPOT_INTERRUPTION: &str = "SpotInterruption";
pub const REBALANCE: &str = "RebalanceRecommendation";
/// Its pool has more nodes than its `replicas`.
pub const SURPLUS: &str = "Surplus";
pub const MAINTENANCE: &str = "ScheduledMaintenance";
/// Its pool no longer exists.
pub const POOL_DELETED: &str = "PoolDeleted";

/// The reason by which budgets and windows count a voluntary departure.
pub fn in_budgets(departure: &str) -> Option<Reason> {
    match departure {
        POOL_DELETED => Some(Reason::Drifted),
        _ => Reason::ALL.into_iter().find(|it| it.as_str() == departure),
    }
}

/// The reason of a departure that ends with the instance's termination.
pub const UNHEALTHY: &str = "Unhealthy";

/// The reason of a departure that ends with a reboot, after which the node stays.
pub const REBOOT: &str = "Reboot";
