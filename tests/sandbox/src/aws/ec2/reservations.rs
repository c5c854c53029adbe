//! Targeted capacity reservations.

use serde_json::{Value, json};

use super::select::{Ids, Listing};
use crate::aws::account::Account;
use crate::aws::wire::{Reply, new_id, tag_set};
use crate::aws::{ACCOUNT, Aws, Tags};

pub(in crate::aws) struct Reservation {
    pub(super) id: String,
    pub(super) instance_type: String,
    pub(super) zone: String,
    size: usize,
    tags: Tags,
}

impl Reservation {
    pub(super) fn available(&self, account: &Account) -> usize {
        let inside =
            account.instances.iter().filter(|it| it.reservation_id.as_ref() == Some(&self.id));
        self.size.saturating_sub(inside.filter(|it| it.is_live()).count())
    }
}

impl Aws {
    /// Reserves room for `size` instances, and returns the reservation's id.
    pub fn add_reservation(
        &self,
        instance_type: &str,
        zone: &str,
        size: usize,
        tags: Tags,
    ) -> String {
        let id = new_id("cr");
        let reservation = Reservation {
            id: id.clone(),
            instance_type: instance_type.into(),
            zone: zone.into(),
            size,
            tags,
        };
        self.lock().reservations.push(reservation);
        id
    }
}

pub(super) fn describe(account: &Account, params: &Value) -> Reply {
    const RESERVATIONS: Listing = Listing {
        set: "capacityReservationSet",
        page: 1000,
        filters: &[
            ("state", "/state"),
            ("owner-id", "/ownerId"),
            ("instance-match-criteria", "/instanceMatchCriteria"),
        ],
        ids: Some(Ids {
            parameter: "CapacityReservationId",
            field: "capacityReservationId",
            missing: "InvalidCapacityReservationId.NotFound",
        }),
    };
    RESERVATIONS.page(params, &account.reservations, |reservation| {
        Some(json!({
            "capacityReservationId": reservation.id,
            "ownerId": ACCOUNT,
            "state": "active",
            "reservationType": "default",
            "instanceType": reservation.instance_type,
            "instancePlatform": "Linux/UNIX",
            "instanceMatchCriteria": "targeted",
            "availabilityZone": reservation.zone,
            "tenancy": "default",
            "endDateType": "unlimited",
            "totalInstanceCount": reservation.size,
            "availableInstanceCount": reservation.available(account),
            "tagSet": tag_set(&reservation.tags),
        }))
    })
}
