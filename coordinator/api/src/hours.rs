//! The parts of a pool that follow the clock.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::Duration;
use crate::nodepool::{Headroom, NodePoolSpec};
use crate::schedule::{Schedule, ScheduleError};

/// A recurring period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Period {
    /// When it begins: five cron fields, or a name such as `@daily`.
    #[schemars(length(max = 256))]
    pub schedule: String,
    /// How long it lasts.
    pub duration: Duration,
    /// The schedule's IANA time zone. Unset: UTC.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub time_zone: Option<String>,
}

/// A least number of nodes for a recurring period.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ScheduledMinNodes {
    /// The pool keeps at least this many nodes during the period.
    #[schemars(range(max = 10_000))]
    pub nodes: u32,
    #[serde(flatten)]
    pub period: Period,
}

impl Period {
    fn read(&self) -> Result<Schedule, ScheduleError> {
        Schedule::new(&self.schedule, self.duration, self.time_zone.as_deref())
    }

    fn is_open(&self, now: Timestamp) -> bool {
        self.read().is_ok_and(|it| it.is_open(now))
    }
}

impl Headroom {
    fn period(&self) -> Result<Option<Schedule>, ScheduleError> {
        Schedule::if_any(self.schedule.as_deref(), self.duration, self.time_zone.as_deref())
    }
}

impl NodePoolSpec {
    pub fn is_shut_down(&self, now: Timestamp) -> bool {
        self.shutdown_hours.iter().any(|it| it.is_open(now))
    }

    pub fn min_nodes_at(&self, now: Timestamp) -> Option<u32> {
        let open = self.scheduled_min_nodes.iter().filter(|it| it.period.is_open(now));
        open.map(|it| it.nodes).chain(self.min_nodes).max().filter(|_| !self.is_shut_down(now))
    }

    pub fn headroom_at(&self, now: Timestamp) -> Vec<&Headroom> {
        let is_open =
            |it: &&Headroom| it.period().is_ok_and(|it| it.is_none_or(|it| it.is_open(now)));
        self.headroom.iter().filter(|it| is_open(it) && !self.is_shut_down(now)).collect()
    }

    /// Each of these schedules that cannot be read, with the path of its field below `spec`.
    pub fn hours_faults(&self) -> Vec<(String, ScheduleError)> {
        let lists: [(&str, Vec<_>); 3] = [
            ("headroom", self.headroom.iter().map(|it| it.period().err()).collect()),
            (
                "scheduledMinNodes",
                self.scheduled_min_nodes.iter().map(|it| it.period.read().err()).collect(),
            ),
            ("shutdownHours", self.shutdown_hours.iter().map(|it| it.read().err()).collect()),
        ];
        let faults = lists.into_iter().flat_map(|(list, errors)| {
            let errors =
                errors.into_iter().enumerate().filter_map(|(index, it)| Some((index, it?)));
            errors.map(move |(index, it)| (format!("{list}[{index}].{}", it.field()), it))
        });
        faults.collect()
    }
}
