//! One round of deciding.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::disruption::Disruptions;
use crate::lifecycle::{self, LifecycleInputs};
use crate::output::Plan;
use crate::provisioning::Provisioned;
use crate::snapshot::Snapshot;
use crate::state::ClusterState;
use crate::{pool_status, warm};

pub fn plan(snapshot: &Snapshot, now: Timestamp) -> Plan {
    let cluster = ClusterState::new(snapshot);
    let mut disruptions = Disruptions::new(snapshot, &cluster, now);
    let provisioned = disruptions.provision();
    let inputs = inputs(snapshot, &provisioned, &disruptions);
    let mut actions = lifecycle::plan(
        snapshot,
        &cluster,
        &inputs,
        |state_node| disruptions.admit_empty(state_node),
        now,
    );
    actions.extend(warm::plan(provisioned.view(snapshot), now));
    actions.extend(pool_status::plan(snapshot, &cluster, &disruptions, now));
    actions.extend(disruptions.into_actions());
    Plan { provisioning: provisioned.provisioning, claims: provisioned.claims, actions }
}

fn inputs<'a>(
    snapshot: &'a Snapshot,
    provisioned: &'a Provisioned,
    disruptions: &Disruptions<'a>,
) -> LifecycleInputs<'a> {
    let provisioning = &provisioned.provisioning;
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
    LifecycleInputs {
        awaited,
        pending_pods: sets.flat_map(|it| &it.pods).filter(|pod| pod.node.is_none()).count(),
        needed: provisioning.needed.keys().map(String::as_str).chain(under_test).collect(),
        surplus: provisioning.surplus.iter().map(String::as_str).collect(),
        awaiting_room: provisioned.awaiting_room.iter().map(String::as_str).collect(),
        stranded: provisioned.stranded.clone(),
        first_to_go: disruptions.first_to_go(),
        commands: claims()
            .filter_map(|it| {
                Some((it.name(), (disruptions.command(it)?.clone(), disruptions.overrides(it))))
            })
            .collect(),
    }
}
