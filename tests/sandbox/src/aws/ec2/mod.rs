//! EC2's API.

mod buckets;
mod fleet;
mod images;
mod instances;
mod launch;
mod network;
mod reservations;
mod select;
mod tags;
mod templates;
mod types;

use serde_json::Value;

pub(super) use self::buckets::Buckets;
pub(super) use self::fleet::Fleet;
pub(super) use self::images::Image;
pub use self::launch::Launch;
pub(super) use self::network::Network;
pub(super) use self::reservations::Reservation;
pub(super) use self::select::matches;
pub(super) use self::templates::Template;
pub(crate) use self::types::{instance_type, instance_types};
use super::account::Account;
use super::wire::{Refusal, Reply};

pub(super) fn handle(account: &mut Account, action: &str, params: &Value) -> Reply {
    account.buckets.admit(action, params)?;
    if params["DryRun"] == "true" {
        return Err(Refusal::new(
            "DryRunOperation",
            "Request would have succeeded, but DryRun flag is set.",
        ));
    }
    match action {
        "CreateFleet" => fleet::create(account, params),
        "CreateLaunchTemplate" => templates::create(account, params),
        "CreateTags" => tags::create(account, params),
        "DeleteLaunchTemplate" => templates::delete(account, params),
        "DeleteTags" => tags::delete(account, params),
        "DescribeCapacityReservations" => reservations::describe(account, params),
        "DescribeImages" => images::describe(account, params),
        "DescribeInstances" => instances::describe(account, params),
        "DescribeInstanceStatus" => instances::describe_status(account, params),
        "DescribeInstanceTypeOfferings" => types::describe_offerings(params),
        "DescribeInstanceTypes" => types::describe(params),
        "DescribeLaunchTemplates" => templates::describe(account, params),
        "DescribeLaunchTemplateVersions" => templates::describe_versions(account, params),
        "DescribePlacementGroups" => network::describe_placement_groups(account, params),
        "DescribeReservedInstances" => Ok(serde_json::json!({"reservedInstancesSet": []})),
        "DescribeSecurityGroups" => network::describe_security_groups(account, params),
        "DescribeSpotInstanceRequests" => instances::describe_spot_requests(account, params),
        "DescribeSpotPriceHistory" => types::describe_spot_prices(params),
        "DescribeSubnets" => network::describe_subnets(account, params),
        "GetConsoleOutput" => instances::console_output(account, params),
        "RebootInstances" | "StartInstances" | "StopInstances" | "TerminateInstances" => {
            instances::change_state(account, action, params)
        }
        _ => Err(Refusal::unknown_action(action)),
    }
}
