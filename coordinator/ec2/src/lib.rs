//! What an `EC2NodeClass` means for its nodes, and EC2's published figures. The command line plans
//! with it, so it makes no call and needs no SDK.

mod built_in;
mod class;
mod devices;
mod extras;
mod sizing;

pub use built_in::{ENCLAVES, branch_interfaces, built_in_catalog};
pub use class::{Edit, edit, resolve, resource};
pub use devices::DEVICE_CLASSES;
pub use sizing::Sizing;

use drover_api::CapacityType;

/// The instance types that share a vCPU quota with this one.
pub fn quota_group(instance_type: &str, capacity_type: CapacityType) -> &str {
    match instance_type.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or_default() {
        "a" | "c" | "d" | "h" | "i" | "im" | "is" | "m" | "r" | "t" | "z" => "standard",
        "g" | "gr" | "vt" => "g and vt",
        "p" if capacity_type == CapacityType::Spot && instance_type.starts_with("p5") => "p5",
        own => own,
    }
}
