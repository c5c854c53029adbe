//! A pool's policy for broken nodes, and the record of a node's reboot.

use std::borrow::Cow;
use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::nodeclaim::Departure;

/// A pool's condition: false while repair is disabled or suspended, as by maxUnhealthy.
pub const REPAIR_ALLOWED: &str = "RepairAllowed";

/// Whether nodes with a fault are rebooted or replaced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Repair {
    /// Whether nodes are repaired. Setting it to false also cancels repairs in progress. Unset:
    /// true.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enabled: Option<bool>,
    /// No repair starts while more nodes than this are faulty, not Ready or under repair: a count,
    /// or a percentage of the pool's nodes, rounded up. Unset: 20%.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_unhealthy: Option<NodeCount>,
}

/// A number of nodes, such as `3`, or a percentage of them, such as `20%`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "IntOrString", into = "IntOrString")]
pub enum NodeCount {
    Nodes(u32),
    Percent(u8),
}

/// The last time that drover rebooted the instance to repair it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Reboot {
    /// When the reboot was requested.
    pub at: Time,
    /// The kernel's boot id before the reboot.
    pub boot_id: String,
}

impl Reboot {
    /// Whether it was made for this departure, and not for an earlier one.
    pub fn is_part_of(&self, departure: &Departure) -> bool {
        self.at.0 >= departure.since.0
    }
}

impl NodeCount {
    /// How many that is of `total`, rounded up.
    pub fn of(self, total: usize) -> usize {
        match self {
            Self::Nodes(count) => count as usize,
            Self::Percent(percent) => total.saturating_mul(percent.into()).div_ceil(100),
        }
    }

    /// How many that is of `total`, rounded down.
    pub fn at_most_of(self, total: usize) -> usize {
        match self {
            Self::Nodes(count) => count as usize,
            Self::Percent(percent) => total.saturating_mul(percent.into()) / 100,
        }
    }
}

impl fmt::Display for NodeCount {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes(count) => write!(f, "{count}"),
            Self::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

impl TryFrom<IntOrString> for NodeCount {
    type Error = String;

    fn try_from(value: IntOrString) -> Result<Self, String> {
        let text = match value {
            IntOrString::Int(count) => count.to_string(),
            IntOrString::String(text) => text,
        };
        let parsed = match text.strip_suffix('%') {
            Some(percent) => {
                percent.parse().ok().filter(|percent| *percent <= 100).map(Self::Percent)
            }
            None => text.parse().ok().map(Self::Nodes),
        };
        parsed.ok_or_else(|| format!("{text:?} is not a number of nodes; write a count such as 3, or a whole percentage up to 100%"))
    }
}

impl From<NodeCount> for IntOrString {
    fn from(count: NodeCount) -> Self {
        Self::String(count.to_string())
    }
}

impl JsonSchema for NodeCount {
    fn schema_name() -> Cow<'static, str> {
        "NodeCount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maximum": 999_999_999,
            "pattern": "^([0-9]{1,9}|(100|[0-9]{1,2})%)$",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_count_is_a_number_a_quoted_number_or_a_percentage_that_rounds_up() {
        let of_11 = |json| serde_json::from_str::<NodeCount>(json).ok().map(|count| count.of(11));
        assert_eq!(
            ["3", "\"3\"", "\"20%\"", "\"0%\"", "\"100%\""].map(of_11),
            [3, 3, 3, 0, 11].map(Some)
        );
        assert_eq!(["-1", "\"101%\"", "\"2.5%\"", "\"many\""].map(of_11), [None; 4]);
    }
}
