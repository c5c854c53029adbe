//! One round of deciding.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::action::Action;
use crate::lifecycle::{self, Room};
use crate::pool_status;
use crate::provision::{Provisioning, provision};
use crate::snapshot::Snapshot;

/// Everything that is to be done now. For a settled cluster there are no launches and no actions.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    pub provisioning: Provisioning,
    pub actions: Vec<Action>,
}

pub fn plan(snapshot: &Snapshot, now: Timestamp) -> Plan {
    let provisioning = provision(snapshot, now);
    let mut actions = lifecycle::plan(snapshot, &room(&provisioning), now);
    actions.extend(pool_status::plan(snapshot, now));
    Plan {
        provisioning,
        actions,
    }
}

fn room(provisioning: &Provisioning) -> Room<'_> {
    let mut awaited = BTreeMap::new();
    for placement in &provisioning.placements {
        if let Some(claim) = &placement.claim {
            let pods = placement.pods.iter().flat_map(|set| &set.pods);
            awaited.insert(
                claim.as_str(),
                pods.filter(|pod| pod.node.is_none()).cloned().collect(),
            );
        }
    }
    Room {
        awaited,
        needed: provisioning.needed.keys().map(String::as_str).collect(),
        surplus: provisioning.surplus.iter().map(String::as_str).collect(),
        awaiting_room: provisioning.nodes_awaiting_room(),
    }
}
