//! What cannot be launched for now, so that plans go elsewhere at once.

use std::fmt;

use drover_api::CapacityType;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// A refusal to launch, which holds until a time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Outage {
    pub scope: Scope,
    pub until: Timestamp,
    /// For people, such as EC2's error code.
    pub cause: String,
}

/// How much an outage rules out.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", rename_all_fields = "camelCase")]
pub enum Scope {
    /// One type in one zone, bought one way.
    Offering {
        instance_type: String,
        zone: String,
        capacity_type: CapacityType,
    },
    /// One type that does not work with one class. A pool with no other type tries it all the same.
    InstanceType {
        class: String,
        instance_type: String,
    },
    /// One zone for one class, which can place no more nodes there.
    #[serde(rename = "subnet")]
    Zone {
        class: String,
        zone: String,
    },
    /// Everything that counts against one vCPU quota. With no group, the whole capacity type.
    Quota {
        capacity_type: CapacityType,
        group: Option<String>,
    },
    /// A zone that traffic has been shifted away from.
    ZonalShift(String),
    Class(String),
    Pool(String),
    Everything,
}

/// An offering of a pool, to be held against outages.
pub struct Target<'a> {
    pub pool: &'a str,
    pub class: &'a str,
    pub instance_type: &'a str,
    pub quota_group: &'a str,
    pub zone: &'a str,
    pub capacity_type: CapacityType,
}

impl Scope {
    pub fn covers(&self, it: &Target) -> bool {
        match self {
            Self::Offering { instance_type, zone, capacity_type } => {
                *capacity_type == it.capacity_type
                    && instance_type == it.instance_type
                    && zone == it.zone
            }
            Self::InstanceType { class, instance_type } => {
                class == it.class && instance_type == it.instance_type
            }
            Self::Zone { class, zone } => class == it.class && zone == it.zone,
            Self::Quota { capacity_type, group } => {
                *capacity_type == it.capacity_type
                    && group.as_ref().is_none_or(|group| group == it.quota_group)
            }
            Self::ZonalShift(zone) => zone == it.zone,
            Self::Class(class) => class == it.class,
            Self::Pool(pool) => pool == it.pool,
            Self::Everything => true,
        }
    }
}

impl fmt::Display for Scope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Offering { instance_type, zone, capacity_type } => {
                write!(f, "{capacity_type} {instance_type} in {zone}")
            }
            Self::InstanceType { class, instance_type } => {
                write!(f, "{instance_type} for class {class}")
            }
            Self::Zone { class, zone } => write!(f, "zone {zone} of class {class}"),
            Self::Quota { capacity_type, group: None } => write!(f, "{capacity_type} capacity"),
            Self::Quota { capacity_type, group: Some(group) } => {
                write!(f, "{capacity_type} capacity of the {group} families")
            }
            Self::ZonalShift(zone) => write!(f, "zone {zone}"),
            Self::Class(class) => write!(f, "class {class}"),
            Self::Pool(pool) => write!(f, "pool {pool}"),
            Self::Everything => f.write_str("EC2"),
        }
    }
}
