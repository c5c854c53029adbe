//! What AWS has announced about one instance, whichever way the news came.

use std::fmt;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::InstanceId;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    pub kind: NoticeKind,
    pub instance_id: InstanceId,
    /// When the instance stops serving, if AWS said.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Timestamp>,
    /// When AWS sent the notice. Queues deliver late and out of order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub issued: Option<Timestamp>,
    /// The action (`terminate`), the new state (`stopping`) or the maintenance code in the
    /// metadata service's spelling (`system-reboot`).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// Tells one maintenance event from another. The metadata service and AWS Health give the
    /// same event different ids.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event_id: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook: Option<LifecycleHook>,
    /// The event was cancelled or is over: this withdraws the notice of the same kind and id.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub withdrawn: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NoticeKind {
    SpotInterruption,
    Rebalance,
    StateChange,
    CapacityReservationInterruption,
    ScheduledMaintenance,
    AsgTerminate,
    AsgLaunch,
    /// Sent by a newer peer. Nothing is done about it.
    #[serde(other)]
    Unknown,
}

/// An Auto Scaling lifecycle action that waits to be completed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct LifecycleHook {
    pub group: String,
    pub name: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<String>,
    /// The instance is bound for a warm pool, where it does not join the cluster.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub to_warm_pool: bool,
}

impl Notice {
    pub fn new(kind: NoticeKind, instance_id: InstanceId) -> Self {
        Self {
            kind,
            instance_id,
            deadline: None,
            issued: None,
            code: None,
            event_id: None,
            hook: None,
            withdrawn: false,
        }
    }
}

impl NoticeKind {
    /// The spelling on the wire, in metrics and in `explain-event`.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::SpotInterruption => "spot-interruption",
            Self::Rebalance => "rebalance",
            Self::StateChange => "state-change",
            Self::CapacityReservationInterruption => "capacity-reservation-interruption",
            Self::ScheduledMaintenance => "scheduled-maintenance",
            Self::AsgTerminate => "asg-terminate",
            Self::AsgLaunch => "asg-launch",
            Self::Unknown => "unknown",
        }
    }

    /// Whether the instance is leaving now, whatever anyone decides.
    pub fn is_final(self) -> bool {
        matches!(
            self,
            Self::SpotInterruption
                | Self::StateChange
                | Self::CapacityReservationInterruption
                | Self::AsgTerminate
        )
    }
}

impl fmt::Display for NoticeKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.kind)?;
        if let Some(code) = &self.code {
            write!(f, " ({code})")?;
        }
        write!(f, " of {}", self.instance_id)?;
        match self.deadline {
            _ if self.withdrawn => write!(f, ", withdrawn"),
            Some(deadline) => write!(f, ", due {deadline:.0}"),
            None => Ok(()),
        }
    }
}
