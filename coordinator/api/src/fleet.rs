//! The stored form of one `CreateFleet` call.
//!
//! EC2 repeats no work for a client token that it has seen with the same parameters, and refuses
//! the token with different ones. So a request holds everything that goes on the wire, is stored
//! before the call, and is sent again unchanged until there is a definite answer. A field that is
//! added later must leave the call as it was when the field is absent.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::CapacityType;

/// The exact request that launches a batch of instances.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
// Atomic, or the API server would record an owner for every offering in every claim.
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct FleetRequest {
    /// The client token, which instances also carry in the tag `drover.dev/launch`.
    pub token: String,
    /// How many instances are asked for.
    #[schemars(with = "i32")]
    pub count: u32,
    /// Their capacity type.
    pub capacity_type: CapacityType,
    /// How EC2 chooses among the offerings.
    pub allocation_strategy: String,
    /// The launch templates, each with the offerings that it serves.
    pub templates: Vec<FleetTemplate>,
    /// The subnet to use in each zone.
    pub subnets: BTreeMap<String, String>,
    /// Tags for the instances, their volumes and interfaces, and the fleet.
    pub tags: BTreeMap<String, String>,
    /// Whether EC2 is to launch all of them or none.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub all_or_nothing: bool,
    /// The class's `context`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context: Option<String>,
}

/// A launch template, and the offerings that may be launched from it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FleetTemplate {
    /// The template's name.
    pub name: String,
    /// The version's number.
    pub version: i64,
    /// The image that these offerings boot.
    #[serde(rename = "imageID")]
    pub image_id: String,
    /// The capacity reservation that the template targets.
    #[serde(rename = "capacityReservationID", skip_serializing_if = "Option::is_none")]
    pub capacity_reservation_id: Option<String>,
    /// Whether that reservation is a Capacity Block.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub capacity_block: bool,
    /// The priority of each instance type in each zone. Lower goes first.
    pub offerings: BTreeMap<String, BTreeMap<String, i32>>,
}

impl FleetTemplate {
    /// Each offering as instance type, zone and priority, in a fixed order.
    pub fn each_offering(&self) -> impl Iterator<Item = (&str, &str, i32)> {
        self.offerings.iter().flat_map(|(instance_type, zones)| {
            zones.iter().map(|(zone, priority)| (instance_type.as_str(), zone.as_str(), *priority))
        })
    }
}
