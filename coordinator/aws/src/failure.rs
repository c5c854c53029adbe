//! Sorts EC2's refusals of a launch by how much they rule out, and for how long.
//!
//! Too narrow a scope spends a round on each offering; too wide a one lets a broken class hold up
//! the others. A code that we do not know is blamed on the class.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use drover_api::CapacityType;
use drover_api::fleet::FleetRequest;
use drover_api::labels::tags;
use drover_cloud::outage::Scope;
use drover_cloud::provider::Failure;

use crate::Error;
use crate::error::is_throttle;

/// Spare capacity, addresses and quota come back as other instances go, within minutes.
pub(crate) const SHORTAGE: Duration = Duration::from_secs(3 * 60);
/// What a zone does not offer changes over months.
const NOT_OFFERED: Duration = Duration::from_secs(60 * 60);
/// Someone has to fix it, and then wants to see it work.
const MISCONFIGURED: Duration = Duration::from_secs(60);
/// EC2 takes some seconds to learn of a new instance profile.
const PROPAGATION: Duration = Duration::from_secs(5);
const PASSING: Duration = Duration::from_secs(1);

pub(crate) fn misconfigured(code: &str, message: impl fmt::Display, scope: Scope) -> Failure {
    Failure {
        code: code.to_owned(),
        message: message.to_string(),
        outage: Some(scope),
        retry_after: MISCONFIGURED,
    }
}

/// For a call that failed before any instance was asked for.
pub(crate) fn while_preparing(error: &Error, class: &str) -> Failure {
    match error.code() {
        Some(code) => misconfigured(code, error, Scope::Class(class.to_owned())),
        None => Failure {
            code: "CallFailed".to_owned(),
            message: error.to_string(),
            outage: None,
            retry_after: PASSING,
        },
    }
}

/// One error from EC2, with as much of its offering as EC2 named.
#[derive(Clone, Debug, Default)]
pub(crate) struct Refusal {
    pub code: String,
    pub message: String,
    pub instance_type: Option<String>,
    pub zone: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    NoCapacity,
    NotOffered,
    TypeUnsupported,
    SubnetFull,
    PlacementGroupFull,
    FamilyQuota,
    PurchaseQuota,
    Account,
    ProfileNotSeen,
    StaleTemplate,
    Passing,
    Configuration,
}

impl Refusal {
    pub(crate) fn kind(&self) -> Kind {
        let mentions = |words| self.message.to_lowercase().contains(words);
        match self.code.as_str() {
            "InsufficientInstanceCapacity" if mentions("placement group") => {
                Kind::PlacementGroupFull
            }
            "InsufficientInstanceCapacity"
            | "InsufficientCapacity"
            | "InsufficientHostCapacity"
            | "UnfulfillableCapacity"
            | "ReservationCapacityExceeded"
            | "SpotMaxPriceTooLow" => Kind::NoCapacity,
            code if code.starts_with("InvalidCapacityReservation") => Kind::NoCapacity,
            // Both codes are also given for a setting that is wrong in every zone.
            "Unsupported" | "InvalidFleetConfiguration" if mentions("availability zone") => {
                Kind::NotOffered
            }
            "Unsupported" if self.instance_type.is_some() => Kind::TypeUnsupported,
            "InsufficientFreeAddressesInSubnet" | "InsufficientCidrBlocks" => Kind::SubnetFull,
            "VcpuLimitExceeded" | "MaxSpotInstanceCountExceeded" => Kind::FamilyQuota,
            "MaxFleetCountExceeded"
            | "InstanceLimitExceeded"
            | "AuthFailure.ServiceLinkedRoleCreationNotPermitted" => Kind::PurchaseQuota,
            // UnauthorizedOperation is not here: a policy can deny one class its role, image or tags.
            "AuthFailure"
            | "Blocked"
            | "PendingVerification"
            | "RequestExpired"
            | "ExpiredToken" => Kind::Account,
            "InvalidParameterValue"
                if mentions("iam instance profile") || mentions("iaminstanceprofile") =>
            {
                Kind::ProfileNotSeen
            }
            code if code.starts_with("InvalidLaunchTemplate") && code.contains("NotFound") => {
                Kind::StaleTemplate
            }
            "InternalError" | "InternalFailure" | "ServerInternal" | "ServiceUnavailable"
            | "Unavailable" => Kind::Passing,
            code if is_throttle(code) => Kind::Passing,
            _ => Kind::Configuration,
        }
    }

    /// The offerings that it is about: all that agree with what it names.
    pub(crate) fn offerings<'a>(
        &'a self,
        request: &'a FleetRequest,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        let agrees =
            |named: &Option<String>, value| named.as_deref().is_none_or(|named| named == value);
        let all = request.templates.iter().flat_map(|template| template.each_offering());
        all.map(|(name, zone, _)| (name, zone)).filter(move |(name, zone)| {
            agrees(&self.instance_type, *name) && agrees(&self.zone, *zone)
        })
    }
}

pub(crate) fn class_of(request: &FleetRequest) -> &str {
    request.tags.get(tags::NODE_CLASS).map_or("", String::as_str)
}

/// One failure for each code and scope. `zone_has_room` says whether the class has another subnet
/// to try in a zone.
pub(crate) fn classify(
    request: &FleetRequest,
    refusals: &[Refusal],
    launched: usize,
    zone_has_room: impl Fn(&str) -> bool,
) -> Vec<Failure> {
    // A setting can be wrong for some types only. The class is stopped once nothing else is left to blame.
    let excuses = |it: &Refusal| {
        !matches!(it.kind(), Kind::Configuration | Kind::TypeUnsupported | Kind::Passing)
    };
    let class_is_at_fault = launched == 0 && !refusals.iter().any(excuses);
    let (class, capacity_type) = (class_of(request), request.capacity_type);
    let whole_class = Some(Scope::Class(class.to_owned()));
    let generated =
        request.templates.iter().all(|it| it.name.starts_with(crate::templates::PREFIX));
    let (mut failures, mut seen) = (Vec::new(), BTreeSet::new());
    for refusal in refusals {
        let kind = refusal.kind();
        for (name, zone) in refusal.offerings(request) {
            let offering = || {
                Some(Scope::Offering {
                    instance_type: name.to_owned(),
                    zone: zone.to_owned(),
                    capacity_type,
                })
            };
            let whole_zone =
                || Some(Scope::Zone { class: class.to_owned(), zone: zone.to_owned() });
            let (outage, retry_after) = match kind {
                Kind::NoCapacity => (offering(), SHORTAGE),
                Kind::NotOffered => (offering(), NOT_OFFERED),
                Kind::SubnetFull if zone_has_room(zone) => (None, Duration::ZERO),
                Kind::SubnetFull | Kind::PlacementGroupFull => (whole_zone(), SHORTAGE),
                Kind::FamilyQuota => (
                    Some(Scope::Quota {
                        capacity_type,
                        group: Some(drover_ec2::quota_group(name, capacity_type).to_owned()),
                    }),
                    SHORTAGE,
                ),
                Kind::PurchaseQuota => {
                    (Some(Scope::Quota { capacity_type, group: None }), SHORTAGE)
                }
                Kind::Account => (Some(Scope::Everything), MISCONFIGURED),
                Kind::ProfileNotSeen => (whole_class.clone(), PROPAGATION),
                Kind::StaleTemplate if !generated => (whole_class.clone(), MISCONFIGURED),
                Kind::Configuration | Kind::TypeUnsupported if class_is_at_fault => {
                    (whole_class.clone(), MISCONFIGURED)
                }
                Kind::StaleTemplate
                | Kind::Configuration
                | Kind::TypeUnsupported
                | Kind::Passing => (None, PASSING),
            };
            // When the class is tried again, it is with other types.
            let of_type = (kind == Kind::TypeUnsupported).then(|| {
                let scope =
                    Scope::InstanceType { class: class.to_owned(), instance_type: name.to_owned() };
                (Some(scope), NOT_OFFERED)
            });
            for (outage, retry_after) in [(outage, retry_after)].into_iter().chain(of_type) {
                if seen.insert((&refusal.code, outage.clone())) {
                    let message = format!("{}{}", refusal.message, advice(refusal, capacity_type));
                    let code = refusal.code.clone();
                    failures.push(Failure { code, message, outage, retry_after });
                }
            }
        }
    }
    if failures.is_empty() && launched == 0 {
        failures.push(misconfigured(
            "NothingLaunched",
            "EC2 launched no instance and gave no reason",
            Scope::Class(class.to_owned()),
        ));
    }
    failures
}

fn advice(refusal: &Refusal, capacity_type: CapacityType) -> &'static str {
    match (refusal.code.as_str(), refusal.kind()) {
        ("UnauthorizedOperation", _) => {
            "; the coordinator's role needs ec2:CreateFleet, ec2:RunInstances, ec2:CreateTags and iam:PassRole"
        }
        ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", _) => {
            "; create the service-linked role for spot.amazonaws.com"
        }
        (_, Kind::SubnetFull) => "; free some addresses, or select another subnet in the zone",
        (_, Kind::FamilyQuota | Kind::PurchaseQuota) if capacity_type == CapacityType::Spot => {
            "; raise the spot quota in Service Quotas"
        }
        (_, Kind::FamilyQuota | Kind::PurchaseQuota) => {
            "; raise the on-demand quota in Service Quotas"
        }
        _ => "",
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn refusal(code: &str, offering: Option<(&str, &str)>) -> Refusal {
        let (instance_type, zone) =
            offering.map(|(name, zone)| (name.to_owned(), zone.to_owned())).unzip();
        Refusal { code: code.to_owned(), instance_type, zone, ..Refusal::default() }
    }

    /// The outages that follow for a spot request, in words.
    fn outages(refusals: &[Refusal], launched: usize) -> Vec<String> {
        let request = json!({
            "token": "t", "count": 2, "capacityType": "spot", "allocationStrategy": "", "subnets": {}, "tags": {tags::NODE_CLASS: "web"},
            "templates": [{"name": "drover-1", "version": 1, "imageID": "ami-1", "offerings": {"m5.large": {"a": 0, "b": 1}, "g5.xlarge": {"a": 2}}}],
        });
        let failures =
            classify(&serde_json::from_value(request).unwrap(), refusals, launched, |zone| {
                zone == "b"
            });
        failures
            .into_iter()
            .map(|it| it.outage.map_or("nothing".to_owned(), |scope| scope.to_string()))
            .collect()
    }

    #[test]
    fn each_code_rules_out_what_it_is_about_and_no_more() {
        for (code, expected) in [
            ("InsufficientInstanceCapacity", "spot m5.large in a"),
            ("InsufficientFreeAddressesInSubnet", "zone a of class web"),
            ("VcpuLimitExceeded", "spot capacity of the standard families"),
            ("MaxSpotInstanceCountExceeded", "spot capacity of the standard families"),
            ("AuthFailure.ServiceLinkedRoleCreationNotPermitted", "spot capacity"),
            ("UnauthorizedOperation", "class web"),
            ("InvalidAMIID.NotFound", "class web"),
            ("SomethingNew", "class web"),
            ("AuthFailure", "EC2"),
            ("InvalidLaunchTemplateName.NotFoundException", "nothing"),
            ("RequestLimitExceeded", "nothing"),
            ("InternalError", "nothing"),
        ] {
            assert_eq!(outages(&[refusal(code, Some(("m5.large", "a")))], 0), [expected], "{code}");
        }
    }

    #[test]
    fn an_error_that_names_no_offering_is_about_them_all() {
        assert_eq!(outages(&[refusal("UnfulfillableCapacity", None)], 0).len(), 3);
        assert_eq!(outages(&[refusal("VcpuLimitExceeded", None)], 0).len(), 2);
        assert_eq!(outages(&[refusal("MaxFleetCountExceeded", None)], 1), ["spot capacity"]);
    }

    #[test]
    fn a_type_that_a_zone_lacks_is_set_aside_under_either_code() {
        for code in ["Unsupported", "InvalidFleetConfiguration"] {
            let message =
                "Your requested instance type is not supported in your requested Availability Zone"
                    .to_owned();
            let lacking = Refusal { message, ..refusal(code, Some(("m5.large", "a"))) };
            assert_eq!(outages(&[lacking], 0), ["spot m5.large in a"]);
        }
    }

    #[test]
    fn a_type_that_the_class_cannot_use_is_set_aside_for_that_class() {
        let unsupported = [refusal("Unsupported", Some(("m5.large", "a")))];
        assert_eq!(outages(&unsupported, 0), ["class web", "m5.large for class web"]);
        assert_eq!(outages(&unsupported, 1), ["nothing", "m5.large for class web"]);
    }

    #[test]
    fn a_full_subnet_spares_a_zone_that_has_another() {
        assert_eq!(
            outages(&[refusal("InsufficientFreeAddressesInSubnet", Some(("m5.large", "b")))], 0),
            ["nothing"]
        );
    }

    #[test]
    fn a_setting_that_is_wrong_for_one_type_does_not_stop_its_class() {
        let wrong = refusal("InvalidParameterValue", Some(("g5.xlarge", "a")));
        assert_eq!(outages(std::slice::from_ref(&wrong), 2), ["nothing"]);
        let sold_out = refusal("InsufficientInstanceCapacity", Some(("m5.large", "a")));
        assert_eq!(outages(&[wrong, sold_out], 0), ["nothing", "spot m5.large in a"]);
    }

    #[test]
    fn an_empty_reply_is_not_retried_at_once() {
        assert_eq!(outages(&[], 0), ["class web"]);
    }
}
