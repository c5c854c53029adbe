//! The capacity reservations and the placement group of a class.

use aws_sdk_ec2::types::CapacityReservationInstancePlatform as Platform;
use aws_sdk_ec2::types::{self as ec2, CapacityReservationTenancy, CapacityReservationType};
use drover_api::condition::stored_time;
use drover_api::nodeclass::AmiFamily;
use drover_api::nodeclass::{
    CapacityReservation, CapacityReservationSelectorTerm, EC2NodeClassSpec, InstanceMatchCriteria,
    PlacementGroup,
};
use jiff::{SignedDuration, Timestamp};

use super::{Lookup, shown, wrong};
use crate::Cloud;
use crate::api::{PAGE, filter, tag, timestamp};

/// EC2 starts to terminate the instances of a Capacity Block 30 minutes before it ends, and a
/// node launched shortly before that would do no work.
const BLOCK_CLOSES: SignedDuration = SignedDuration::from_mins(40);
/// For an UltraServer it starts 60 minutes before.
const ULTRA_SERVER_CLOSES: SignedDuration = SignedDuration::from_mins(70);

impl Cloud {
    /// Finding none is no fault: reservations end, and their pools then use other capacity.
    pub(super) async fn reservations(
        &self,
        spec: &EC2NodeClassSpec,
        now: Timestamp,
    ) -> Lookup<Vec<CapacityReservation>> {
        let terms = &spec.capacity_reservation_selector_terms;
        if terms.is_empty() {
            return Ok(Vec::new());
        }
        let api = self.api();
        // This call documents no filter for tags, and fails on an id that has expired.
        let request = api
            .ec2
            .describe_capacity_reservations()
            .filters(filter("state", ["active"]))
            .max_results(PAGE);
        let send = |token| request.clone().set_next_token(token).send();
        let active = api
            .list("ec2:DescribeCapacityReservations", send, |page| {
                (page.capacity_reservations, page.next_token)
            })
            .await?;
        let selected = active.iter().filter(|it| terms.iter().any(|term| selects(term, it)));
        let mut found: Vec<_> = selected.filter_map(|it| read(it, spec.family(), now)).collect();
        found.sort_by(|a, b| a.id.cmp(&b.id));
        Ok(found)
    }

    pub(super) async fn placement_group(
        &self,
        spec: &EC2NodeClassSpec,
    ) -> Lookup<Option<PlacementGroup>> {
        let Some(selector) = &spec.placement_group_selector else {
            return Ok(None);
        };
        let api = self.api();
        let request = api.ec2.describe_placement_groups().filters(filter("state", ["available"]));
        let groups =
            api.call("ec2:DescribePlacementGroups", request.send()).await?.placement_groups;
        let is_named = |it: &ec2::PlacementGroup| {
            if selector.id.is_some() {
                it.group_id == selector.id
            } else {
                it.group_name == selector.name
            }
        };
        match groups
            .into_iter()
            .flatten()
            .find(is_named)
            .and_then(|it| it.group_id.zip(it.strategy))
        {
            Some((id, strategy)) => {
                Ok(Some(PlacementGroup { id, strategy: strategy.as_str().to_owned() }))
            }
            None => wrong(
                "PlacementGroupNotFound",
                format!(
                    "{} has no available placement group {}; create it, or correct placementGroupSelector",
                    api.region,
                    shown(selector)
                ),
            ),
        }
    }
}

fn selects(term: &CapacityReservationSelectorTerm, it: &ec2::CapacityReservation) -> bool {
    let criteria = term.instance_match_criteria.map(|criteria| match criteria {
        InstanceMatchCriteria::Open => ec2::InstanceMatchCriteria::Open,
        InstanceMatchCriteria::Targeted => ec2::InstanceMatchCriteria::Targeted,
    });
    let has_tag = |(key, pattern): (&String, &String)| {
        tag(it.tags(), key).is_some_and(|value| pattern.is_empty() || matches(pattern, value))
    };
    (term.id.is_none() || term.id == it.capacity_reservation_id)
        && (term.owner_id.is_none() || term.owner_id == it.owner_id)
        && (criteria.is_none() || criteria == it.instance_match_criteria)
        && term.tags.iter().all(has_tag)
}

/// Matches as EC2's filters do: `*` is any run of characters and `?` is any one.
fn matches(pattern: &str, text: &str) -> bool {
    let pattern = regex::escape(pattern).replace(r"\*", ".*").replace(r"\?", ".");
    regex::Regex::new(&format!("(?s)^{pattern}$")).is_ok_and(|pattern| pattern.is_match(text))
}

/// None for a reservation that drover's launches cannot use.
fn read(
    it: &ec2::CapacityReservation,
    family: AmiFamily,
    now: Timestamp,
) -> Option<CapacityReservation> {
    let capacity_block = it.reservation_type == Some(CapacityReservationType::CapacityBlock);
    let end = timestamp(it.end_date());
    let is_ultra_server = it.instance_type().is_some_and(|name| name.contains("-gb"));
    let closes = if is_ultra_server { ULTRA_SERVER_CLOSES } else { BLOCK_CLOSES };
    let closing = capacity_block && end.is_some_and(|end| now.duration_until(end) < closes);
    // The platform must be the image's own: RHEL's, say, does not do for Amazon Linux.
    let other_system = it.instance_platform().is_some_and(|platform| match family {
        AmiFamily::Custom => false,
        _ if family.is_windows() => *platform != Platform::Windows,
        _ => *platform != Platform::LinuxUnix,
    });
    if closing
        || other_system
        || it.tenancy == Some(CapacityReservationTenancy::Dedicated)
        || it.interruptible == Some(true)
    {
        return None;
    }
    Some(CapacityReservation {
        id: it.capacity_reservation_id.clone()?,
        instance_type: it.instance_type.clone()?,
        availability_zone: it.availability_zone.clone()?,
        available_instance_count: it.available_instance_count?.try_into().ok()?,
        capacity_block,
        end_time: end.map(stored_time),
    })
}

#[cfg(test)]
mod tests {
    use aws_sdk_ec2::primitives::DateTime;
    use serde_json::json;

    use super::*;

    fn reservation() -> ec2::builders::CapacityReservationBuilder {
        let tag = ec2::Tag::builder().key("team").value("ml.training").build();
        let reservation = ec2::CapacityReservation::builder()
            .capacity_reservation_id("cr-1")
            .owner_id("111")
            .tags(tag);
        reservation
            .instance_type("p5.48xlarge")
            .availability_zone("a")
            .available_instance_count(2)
            .instance_match_criteria("open".into())
    }

    #[test]
    fn every_field_of_a_term_must_match() {
        for (term, expected) in [
            (
                json!({"tags": {"team": "ml.*"}, "ownerID": "111", "instanceMatchCriteria": "open"}),
                true,
            ),
            (json!({"tags": {"team": ""}}), true),
            (json!({"tags": {"team": "m?.training"}, "id": "cr-1"}), true),
            (json!({"tags": {"team": "ml"}}), false),
            (json!({"tags": {"team": "*", "cost": "*"}}), false),
            (json!({"id": "cr-1", "ownerID": "222"}), false),
            (json!({"instanceMatchCriteria": "targeted"}), false),
        ] {
            assert_eq!(
                selects(&serde_json::from_value(term.clone()).unwrap(), &reservation().build()),
                expected,
                "{term}"
            );
        }
    }

    #[test]
    fn a_reservation_for_another_platform_is_left_out() {
        let suits = |platform: &str| {
            let reservation = reservation().instance_platform(platform.into()).build();
            read(&reservation, AmiFamily::Bottlerocket, Timestamp::UNIX_EPOCH).is_some()
        };
        assert_eq!(
            ["Linux/UNIX", "Red Hat Enterprise Linux", "Windows"].map(suits),
            [true, false, false]
        );
    }

    #[test]
    fn a_capacity_block_is_given_up_before_ec2_empties_it() {
        let block = reservation()
            .reservation_type("capacity-block".into())
            .end_date(DateTime::from_secs(3600))
            .build();
        let at = |second| read(&block, AmiFamily::Custom, Timestamp::from_second(second).unwrap());
        assert!(at(0).unwrap().capacity_block);
        assert_eq!(at(1500), None);
    }
}
