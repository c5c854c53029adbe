//! Application Recovery Controller's `GetManagedResource`, for the cluster.

use jiff::Timestamp;
use serde_json::json;

use super::account::Account;
use super::wire::Reply;
use super::{Aws, zone_id};

impl Aws {
    /// Shifts the cluster away from a zone until the faults are cleared.
    pub fn shift_away_from(&self, zone: &str) {
        self.lock().faults.shifted_zone = Some(zone.to_owned());
    }
}

pub(super) fn describe(account: &Account) -> Reply {
    const DAY: i64 = 24 * 60 * 60;
    let start = Timestamp::now().as_second() / DAY * DAY;
    let shift = account.faults.shifted_zone.iter().map(|zone| {
        json!({"appliedStatus": "APPLIED", "zonalShiftId": "shift", "resourceIdentifier": "cluster", "awayFrom": zone_id(zone), "startTime": start, "expiryTime": start + 2 * DAY, "comment": ""})
    });
    Ok(json!({"appliedWeights": {}, "zonalShifts": shift.collect::<Vec<_>>()}))
}
