//! A pool's policy on removing and replacing nodes that still work.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::repair::NodeCount;
use crate::schedule::{Schedule, ScheduleError};
use crate::{Duration, DurationOrNever};

/// When drover may voluntarily disrupt the pool's nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Disruption {
    /// Which nodes are consolidated. `WhenEmpty` removes only empty nodes. `Balanced` also requires
    /// a saving, for each evicted pod, of half the pool's average cost per pod. Unset:
    /// `WhenEmptyOrUnderutilized`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consolidation_policy: Option<ConsolidationPolicy>,
    /// How long after a pod is added to or removed from a node the node may be consolidated, or
    /// `Never`. Unset: `0s`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub consolidate_after: Option<DurationOrNever>,
    /// The minimum saving of a consolidation, as a percentage of the price of the nodes that it
    /// removes. The minimum can be higher while the pool's load is changing. Unset: 5.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(max = 100))]
    pub min_saving_percentage: Option<u32>,
    /// Disruption budgets: how many nodes may be disrupted or not ready at once. The most
    /// restrictive active budget applies, and with none active there is no limit. Unset: one budget
    /// of 10%.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 50))]
    pub budgets: Option<Vec<Budget>>,
    /// Maintenance windows. If any window lists a reason, nodes are disrupted for that reason only
    /// while one of those windows is open.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 50))]
    pub windows: Vec<Window>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ConsolidationPolicy {
    WhenEmpty,
    #[default]
    WhenEmptyOrUnderutilized,
    Balanced,
}

/// The reason for a disruption.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema,
)]
pub enum Reason {
    Drifted,
    Empty,
    Underutilized,
    Expired,
    // Repair. Only a budget or a window that names it limits it.
    Unhealthy,
}

/// A limit on how many nodes are disrupted at once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.schedule) == has(self.duration)",
    "message": "schedule and duration go together; set both, or neither"
}]))]
pub struct Budget {
    /// A count, or a percentage of the pool's nodes, rounded up. Unset: 10%.
    #[serde(default = "Budget::usual_nodes")]
    pub nodes: NodeCount,
    /// The reasons that it limits. Unset: all but `Unhealthy`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<Reason>,
    /// When the budget becomes active: five cron fields, or a name such as `@daily`. Unset: always.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 256))]
    pub schedule: Option<String>,
    /// How long it then stays active.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub duration: Option<Duration>,
    /// The schedule's IANA time zone. Unset: UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

/// A recurring period in which nodes may be disrupted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// When it opens: five cron fields, or a name such as `@daily`.
    #[schemars(length(max = 256))]
    pub schedule: String,
    /// How long it stays open.
    pub duration: Duration,
    /// The schedule's IANA time zone. Unset: UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
    /// The reasons that it applies to. Unset: all but `Unhealthy`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reasons: Vec<Reason>,
}

impl Disruption {
    /// The budgets that apply, which are the default ones if none is written.
    pub fn effective_budgets(&self) -> Vec<Budget> {
        self.budgets.clone().unwrap_or_else(|| vec![Budget::always(Budget::usual_nodes())])
    }

    /// The budgets and windows alone. `None` if both are the default.
    pub fn pace(&self) -> Option<Self> {
        let (budgets, windows) = (self.budgets.clone(), self.windows.clone());
        Some(Self { budgets, windows, ..Self::default() }).filter(|it| *it != Self::default())
    }

    /// Each schedule that cannot be read, with the path of its field below `disruption`.
    pub fn faults(&self) -> Vec<(String, ScheduleError)> {
        let budgets = self.budgets.iter().flatten().map(|budget| budget.period().err()).enumerate();
        let windows = self.windows.iter().map(|window| window.period().err()).enumerate();
        let all =
            budgets.map(|fault| ("budgets", fault)).chain(windows.map(|fault| ("windows", fault)));
        all.filter_map(|(list, (index, error))| {
            error.map(|error| (format!("{list}[{index}].{}", error.field()), error))
        })
        .collect()
    }
}

impl Budget {
    fn usual_nodes() -> NodeCount {
        NodeCount::Percent(10)
    }

    /// A budget for every reason, with no schedule.
    pub fn always(nodes: NodeCount) -> Self {
        Self { nodes, reasons: Vec::new(), schedule: None, duration: None, time_zone: None }
    }

    /// `None` if it is always in force.
    pub fn period(&self) -> Result<Option<Schedule>, ScheduleError> {
        Schedule::if_any(self.schedule.as_deref(), self.duration, self.time_zone.as_deref())
    }
}

impl Window {
    pub fn period(&self) -> Result<Schedule, ScheduleError> {
        Schedule::new(&self.schedule, self.duration, self.time_zone.as_deref())
    }
}

impl Reason {
    /// Those for which a node that still works is removed.
    pub const ALL: [Self; 4] = [Self::Drifted, Self::Empty, Self::Underutilized, Self::Expired];

    /// The spelling in a pool, and in the departure of a claim that leaves for this reason.
    pub const fn as_str(self) -> &'static str {
        match self {
            Self::Drifted => "Drifted",
            Self::Empty => "Empty",
            Self::Underutilized => "Underutilized",
            Self::Expired => "Expired",
            Self::Unhealthy => "Unhealthy",
        }
    }

    /// Whether a list of reasons, in which none means [`Self::ALL`], includes this one.
    pub fn is_among(self, reasons: &[Self]) -> bool {
        if reasons.is_empty() { &Self::ALL[..] } else { reasons }.contains(&self)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.as_str())
    }
}
