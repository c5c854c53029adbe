//! One round of deciding.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::disruption::Disruptions;
use crate::lifecycle::{self, Room};
use crate::output::Plan;
use crate::provisioning::Housing;
use crate::snapshot::Snapshot;
use crate::state::Fleet;
use crate::{pool_status, warm};

pub fn plan(snapshot: &Snapshot, now: Timestamp) -> Plan {
    let fleet = Fleet::new(snapshot);
    let mut disruptions = Disruptions::new(snapshot, &fleet, now);
    let housing = disruptions.house();
    let room = room(snapshot, &housing, &disruptions);
    let mut actions =
        lifecycle::plan(snapshot, &fleet, &room, |machine| disruptions.admit_empty(machine), now);
    actions.extend(warm::plan(housing.view(snapshot), now));
    actions.extend(pool_status::plan(snapshot, &fleet, &disruptions, now));
    actions.extend(disruptions.into_actions());
    Plan { provisioning: housing.provisioning, claims: housing.claims, actions }
}

fn room<'a>(
    snapshot: &'a Snapshot,
    housing: &'a Housing,
    disruptions: &Disruptions<'a>,
) -> Room<'a> {
    let provisioning = &housing.provisioning;
    let claims = || snapshot.claims.iter();
    let under_test =
        claims().filter(|claim| disruptions.is_under_test(claim)).map(|claim| claim.name());
    let mut awaited = BTreeMap::new();
    for placement in &provisioning.placements {
        if let Some(claim) = &placement.claim {
            let pods = placement.pods.iter().flat_map(|set| &set.pods);
            awaited.insert(claim.as_str(), pods.cloned().collect());
        }
    }
    let placed = provisioning.placements.iter().flat_map(|it| &it.pods);
    let sets = placed.chain(provisioning.launches.iter().flat_map(|it| &it.pods));
    Room {
        awaited,
        pending_pods: sets.flat_map(|it| &it.pods).filter(|pod| pod.node.is_none()).count(),
        needed: provisioning.needed.keys().map(String::as_str).chain(under_test).collect(),
        surplus: provisioning.surplus.iter().map(String::as_str).collect(),
        awaiting_room: housing.awaiting_room.iter().map(String::as_str).collect(),
        stranded: housing.stranded.clone(),
        first_to_go: disruptions.first_to_go(),
        orders: claims()
            .filter_map(|it| {
                Some((it.name(), (disruptions.order(it)?.clone(), disruptions.force(it))))
            })
            .collect(),
    }
}
