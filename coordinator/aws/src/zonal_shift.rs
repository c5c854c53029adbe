//! The zones that Application Recovery Controller has shifted the cluster away from.

use std::collections::BTreeMap;

use aws_sdk_arczonalshift::types::{AppliedStatus, AutoshiftAppliedStatus};
use jiff::{SignedDuration, Timestamp};

use crate::api::timestamp;
use crate::{Cloud, Error};

/// An autoshift has no expiry. This is the longest that any other shift can be set for.
const LONGEST: SignedDuration = SignedDuration::from_hours(72);

impl Cloud {
    /// By zone id: when its shift ends at the latest.
    pub async fn shifted_zones(&self) -> Result<BTreeMap<String, Timestamp>, Error> {
        let Some(cluster) = self.memory().facts.shiftable.clone() else {
            return Ok(BTreeMap::new());
        };
        let api = self.api();
        let request = api.zonal_shift.get_managed_resource().resource_identifier(cluster);
        let reply = api.call("arc-zonal-shift:GetManagedResource", request.send()).await?;
        let shifts =
            reply.zonal_shifts().iter().filter(|it| it.applied_status == AppliedStatus::Applied);
        let shifts = shifts.map(|it| (&it.away_from, timestamp(Some(&it.expiry_time))));
        let automatic = reply
            .autoshifts()
            .iter()
            .filter(|it| it.applied_status == AutoshiftAppliedStatus::Applied);
        let automatic = automatic.map(|it| {
            (
                &it.away_from,
                timestamp(Some(&it.start_time)).and_then(|it| it.checked_add(LONGEST).ok()),
            )
        });
        Ok(shifts
            .chain(automatic)
            .filter_map(|(zone, until)| Some((zone.clone(), until?)))
            .collect())
    }
}
