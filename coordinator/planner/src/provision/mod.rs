//! Provisioning.

mod fingerprint;
mod outcome;
mod reason;
mod sizes;

use drover_api::nodeclaim::Offering;
use drover_api::{CapacityType, EC2NodeClass, labels};
use jiff::Timestamp;

pub use outcome::{Launch, Placement, PodSet, Provisioning, Purpose, Shortfall, Unschedulable};
pub use reason::{Obstacle, Reason};
pub use sizes::ObservedSizes;

use crate::Snapshot;
use crate::catalog::{Catalog, with_aliases};
use crate::cluster::Labels;

const EFA: &str = "vpc.amazonaws.com/efa";

/// Finds room for every pod that needs it, on the cheapest nodes that the pools allow.
pub fn provision(_snapshot: &Snapshot, _now: Timestamp) -> Provisioning {
    Provisioning::default()
}

/// The labels that a node gets once EC2 has chosen among its offerings.
pub fn offering_labels(
    catalog: &Catalog,
    class: Option<&EC2NodeClass>,
    offering: &Offering,
    capacity_type: CapacityType,
) -> Labels {
    let mut all = catalog
        .get(&offering.instance_type)
        .map(|it| it.labels())
        .unwrap_or_default();
    all.insert(
        labels::INSTANCE_TYPE.to_owned(),
        offering.instance_type.clone(),
    );
    all.insert(labels::ZONE.to_owned(), offering.zone.clone());
    all.insert(labels::REGION.to_owned(), catalog.region.clone());
    all.insert(
        labels::CAPACITY_TYPE.to_owned(),
        capacity_type.as_str().to_owned(),
    );
    let mut subnets = class
        .and_then(|it| it.status.as_ref())
        .into_iter()
        .flat_map(|it| &it.subnets);
    if let Some(subnet) = subnets.find(|it| it.zone == offering.zone) {
        all.insert(labels::ZONE_ID.to_owned(), subnet.zone_id.clone());
    }
    with_aliases(all)
}
