//! Finds room for every pod that needs it, on the cheapest nodes that the pools allow.
//!
//! | Step | Modules |
//! |---|---|
//! | Read the snapshot into groups of pods, hosts, offers and rules | `model`, and what it calls |
//! | Seat pods on hosts, or give them a berth, such as a zone, for a new node | `seating` |
//! | Choose the pool and capacity type by policy | `shop` |
//! | Choose the nodes and what each holds, by price | `pack` |
//! | Leave room for growth, and for the scheduler's own choices | `growth`, `landing` |
//! | Add headroom and minimum numbers of nodes | `headroom`, `fixed` |
//! | Name the pods, list other offerings, say why not | `roster`, `launch`, `explain` |
//!
//! The same snapshot gives the same plan, and once its launches are claims, the next has none.

mod capacity;
mod choices;
mod daemons;
mod demand;
mod domain_choices;
mod evicted_pods;
mod existing_nodes;
mod explain;
mod faults;
mod growth;
mod headroom;
mod launch;
mod limits;
mod model;
mod offerings;
mod pod_assigner;
mod pods;
mod pools;
mod resource_vec;
mod scheduler;
mod sizes;
mod static_capacity;
#[cfg(test)]
mod tests;
mod topology;
mod volumes;

use std::collections::HashSet;
use std::sync::Arc;

use drover_api::nodeclaim::Offering;
use drover_api::nodepool::NodePoolSpec;
use drover_api::{CapacityType, EC2NodeClass, labels};
use jiff::Timestamp;

use crate::catalog::{Catalog, with_aliases};
use crate::cluster::{Labels, Pod};
use crate::output::{Placement, Provisioning, Purpose, Unschedulable};
use crate::snapshot::Snapshot;
use existing_nodes::Stage;
use launch::Launcher;
use model::Model;
use pod_assigner::Roster;
use pods::Arrangement;
use scheduler::Lessons;

pub(crate) use choices::on_demand_offerings;
pub(crate) use demand::{is_key_of, workload_in};
pub use faults::{PoolFault, pool_faults};
pub use sizes::build_of;
pub(crate) use volumes::needs_ebs;

const EFA: &str = "vpc.amazonaws.com/efa";

/// Plans for the pods that are pending or on leaving nodes, and for the pools' spare capacity.
pub fn provision(snapshot: &Snapshot, now: Timestamp) -> Provisioning {
    if is_idle(snapshot) {
        return Provisioning::default();
    }
    let model = Model::new(snapshot, now, &[]);
    let mut plan = pods::arrange(&model, Lessons::none(&model));
    growth::enlarge(&model, &mut plan);
    complete(&model, plan)
}

/// Plans as if the named claims were leaving too, for where kube-scheduler will put the pods that
/// are evicted.
pub fn provision_without(snapshot: &Snapshot, now: Timestamp, claims: &[&str]) -> Provisioning {
    let mut model = Model::new(snapshot, now, claims);
    let (plan, lands) = evicted_pods::arrange_for_scheduler(&mut model);
    Provisioning { would_strand_pods: !lands, ..complete(&model, plan) }
}

fn complete(model: &Model, mut plan: Arrangement) -> Provisioning {
    let mut holds_headroom = vec![false; model.hosts.len()];
    let mut outcome =
        Provisioning { shortfalls: model.shortfalls.clone(), ..Provisioning::default() };
    outcome.shortfalls.extend(headroom::place(model, &mut plan, &mut holds_headroom));
    outcome.shortfalls.extend(static_capacity::buy_min_nodes(model, &mut plan.basket));
    for ((host, seated), holds_headroom) in model.hosts.iter().zip(&plan.seated).zip(holds_headroom)
    {
        let purpose = if seated.is_empty() {
            holds_headroom.then_some(Purpose::Headroom)
        } else {
            Some(Purpose::Pods)
        };
        outcome.needed.extend(
            host.claim.zip(purpose).map(|(claim, purpose)| (claim.name().to_owned(), purpose)),
        );
    }
    outcome.surplus = static_capacity::keep(model, &plan.basket, &mut outcome.needed);
    name_the_pods(model, plan, &mut outcome);
    outcome
}

/// Whether nothing wants room, as in most rounds. One look at each object tells.
fn is_idle(snapshot: &Snapshot) -> bool {
    let keeps_spare =
        |it: &NodePoolSpec| it.replicas.or(it.min_nodes).is_some() || !it.headroom.is_empty();
    let leaving = snapshot.claims.iter().filter(|it| it.is_leaving());
    let leaving: HashSet<_> = leaving.filter_map(|it| it.state().instance_id.as_deref()).collect();
    let closed = snapshot.cluster.nodes.iter().filter(|node| {
        node.has_taint(labels::LEAVING_TAINT)
            || node.instance().is_some_and(|it| leaving.contains(it))
    });
    let closed: HashSet<_> = closed.map(|node| &node.name).collect();
    let wants_room = |pod: &Arc<Pod>| {
        pod.node.as_ref().is_none_or(|it| closed.contains(it)) && pod.is_workload()
    };
    !snapshot.pools.iter().any(|pool| keeps_spare(&pool.spec))
        && !snapshot.cluster.pods.iter().any(wants_room)
        && snapshot.trends.imminent.is_empty()
        && snapshot.cluster.replicas.is_empty()
}

fn name_the_pods(model: &Model, mut plan: Arrangement, outcome: &mut Provisioning) {
    let mut roster = Roster::new(model, &plan.seated);
    let mut launcher = Launcher::new(model, &plan.basket);
    for (index, (host, seated)) in
        model.hosts.iter().zip(&plan.seated).enumerate().filter(|(_, it)| !it.1.is_empty())
    {
        match host.purchase {
            Some(purchase) => {
                static_capacity::seat(model, &mut plan.basket.purchases[purchase], seated)
            }
            None => outcome.placements.push(Placement {
                claim: host.claim.map(|it| it.name().to_owned()),
                node: host.node.map(|it| it.name.clone()),
                open: host.stage == Stage::Open,
                pods: roster.take(seated, Some(index)),
            }),
        }
    }
    outcome.launches = plan
        .basket
        .purchases
        .iter()
        .map(|it| launcher.launch(it, roster.take(&it.pods, None)))
        .collect();
    for (group, count, reason) in plan.homeless {
        let sets = roster.take(&[(group, count)], None);
        outcome
            .unschedulable
            .extend(sets.into_iter().map(|pods| Unschedulable { pods, reason: reason.clone() }));
    }
}

/// The labels that a node gets once EC2 has chosen among its offerings.
pub fn offering_labels(
    catalog: &Catalog,
    class: Option<&EC2NodeClass>,
    offering: &Offering,
    capacity_type: CapacityType,
) -> Labels {
    let mut all = catalog.get(&offering.instance_type).map(|it| it.labels()).unwrap_or_default();
    all.insert(labels::INSTANCE_TYPE.to_owned(), offering.instance_type.clone());
    all.insert(labels::ZONE.to_owned(), offering.zone.clone());
    all.insert(labels::REGION.to_owned(), catalog.region.clone());
    all.insert(labels::CAPACITY_TYPE.to_owned(), capacity_type.as_str().to_owned());
    let mut subnets =
        class.and_then(|it| it.status.as_ref()).into_iter().flat_map(|it| &it.subnets);
    if let Some(subnet) = subnets.find(|it| it.zone == offering.zone) {
        all.insert(labels::ZONE_ID.to_owned(), subnet.zone_id.clone());
    }
    with_aliases(all)
}
