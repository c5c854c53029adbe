//! What the selectors of a class resolve to.
//!
//! Lists are in a fixed order and hold nothing that moves in a settled cluster, such as free
//! addresses, so equal findings give an equal status and no write.

use std::collections::BTreeMap;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::AmiFamily;
use crate::{Conditions, Requirement};

/// The condition types of a class, beside `Ready`, which repeats the first of them that is not
/// true.
pub mod condition {
    pub const VALIDATION_SUCCEEDED: &str = "ValidationSucceeded";
    pub const SUBNETS_READY: &str = "SubnetsReady";
    pub const SECURITY_GROUPS_READY: &str = "SecurityGroupsReady";
    pub const AMIS_READY: &str = "AMIsReady";
    pub const INSTANCE_PROFILE_READY: &str = "InstanceProfileReady";
    pub const CAPACITY_RESERVATIONS_READY: &str = "CapacityReservationsReady";
    pub const PLACEMENT_GROUP_READY: &str = "PlacementGroupReady";
    pub const LAUNCH_TEMPLATE_READY: &str = "LaunchTemplateReady";
}

/// What the class resolves to in AWS. While AWS is unreachable, the last results are kept.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct EC2NodeClassStatus {
    /// The selected subnets, by zone.
    #[serde(default)]
    pub subnets: Vec<Subnet>,
    /// The selected security groups.
    #[serde(default)]
    pub security_groups: Vec<SecurityGroup>,
    /// The images in use. An instance type boots the first whose requirements it meets.
    #[serde(default)]
    pub amis: Vec<Ami>,
    /// Newer images that are not yet used because of `amiMinimumAge`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub waiting_amis: Vec<Ami>,
    /// The selected reservations that are active.
    #[serde(default)]
    pub capacity_reservations: Vec<CapacityReservation>,
    /// The name of the instance profile that nodes get.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_profile: Option<String>,
    /// The selected placement group.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub placement_group: Option<PlacementGroup>,
    /// The version of `spec.launchTemplate` in use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch_template: Option<LaunchTemplate>,
    /// `Ready`, and one condition for each thing that is looked up.
    #[serde(default)]
    pub conditions: Conditions,
}

impl EC2NodeClassStatus {
    /// Whether instances can be launched from the class.
    pub fn is_ready(&self) -> bool {
        self.conditions.is_true(crate::condition::READY)
    }
}

/// A subnet that instances may be launched in.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Subnet {
    /// The subnet's id.
    pub id: String,
    /// Its availability zone.
    pub zone: String,
    /// The zone's id, which is the same in every account.
    #[serde(rename = "zoneID", default)]
    pub zone_id: String,
    /// Whether it gives each instance a public IPv4 address.
    #[serde(rename = "publicIPv4", default, skip_serializing_if = "std::ops::Not::not")]
    pub public_ipv4: bool,
}

/// A security group that instances get.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct SecurityGroup {
    /// The group's id.
    pub id: String,
    /// The group's name.
    #[serde(default)]
    pub name: String,
}

/// An image, and the instance types that can boot it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Ami {
    /// The image's id.
    pub id: String,
    /// The image's name.
    #[serde(default)]
    pub name: String,
    /// The family that it was selected as.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub family: Option<AmiFamily>,
    /// When the image was made.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub creation_time: Option<Time>,
    /// Whether its owner has deprecated it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deprecated: bool,
    /// The size in GiB of each of its snapshots, by device. No volume is made smaller than that.
    #[serde(rename = "snapshotGiB", default, skip_serializing_if = "BTreeMap::is_empty")]
    pub snapshot_gib: BTreeMap<String, i32>,
    /// What the labels of an instance type must meet.
    #[serde(default)]
    pub requirements: Vec<Requirement>,
}

/// An active capacity reservation.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapacityReservation {
    /// The reservation's id.
    pub id: String,
    /// The instance type that it reserves.
    pub instance_type: String,
    /// Its availability zone.
    pub availability_zone: String,
    /// How many more instances it could take when last checked.
    #[serde(default)]
    #[schemars(with = "i32")]
    pub available_instance_count: u32,
    /// Whether it is a Capacity Block, whose instances EC2 terminates when it ends.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub capacity_block: bool,
    /// When it ends.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end_time: Option<Time>,
}

/// A placement group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct PlacementGroup {
    /// The group's id.
    pub id: String,
    /// `cluster`, `partition` or `spread`.
    #[serde(default)]
    pub strategy: String,
}

/// One version of a user's launch template.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LaunchTemplate {
    /// The template's name.
    pub name: String,
    /// The version's number.
    pub version: i64,
}
