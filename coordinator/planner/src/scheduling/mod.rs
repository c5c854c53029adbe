//! Finds room for every pod that needs it, on the cheapest nodes that the pools allow.
//!
//! | Step | Modules |
//! |---|---|
//! | Read the cluster into groups of pods, existing nodes, offerings and rules | `model` |
//! | Assign pods to existing nodes, or choose a domain, such as a zone, for a new one | `scheduler` |
//! | Choose the pool and capacity type by policy, and pack by price | `capacity` |
//! | Try other choices for pods that are left over | `retries` |
//! | Leave out each gang that cannot have all its nodes | `gangs` |
//! | Allow for growth, and for kube-scheduler's own choices | `growth`, `evicted_pods` |
//! | Add headroom and minimum numbers of nodes | `headroom`, `static_capacity` |
//! | Name the pods, list other offerings, say why not | `pod_assigner`, `launch`, `explain` |
//!
//! The same snapshot gives the same plan, and once its launches are claims, the next has none.

mod capacity;
mod daemons;
mod devices;
mod domain_choices;
mod evicted_pods;
mod existing_nodes;
mod explain;
mod faults;
mod gangs;
mod growth;
mod headroom;
mod launch;
mod limits;
mod model;
mod offerings;
mod on_demand;
mod pod_assigner;
mod pod_groups;
mod pools;
mod resource_vec;
mod retries;
mod scheduler;
mod sizes;
mod solve;
mod static_capacity;
#[cfg(test)]
mod tests;
mod topology;
mod view;
mod volumes;

use drover_api::nodeclaim::Offering;
use drover_api::nodepool::NodePoolSpec;
use drover_api::{CapacityType, labels};
use jiff::Timestamp;

use crate::catalog::{Catalog, with_aliases};
use crate::class::NodeClass;
use crate::cluster::{Cluster, Labels, Replicas, full_name};
use crate::output::{Placement, Provisioning, Purpose, Shortfall, Unschedulable};
use crate::snapshot::Snapshot;
use crate::state::ClusterState;
use existing_nodes::Stage;
use launch::Launcher;
use model::Model;
use pod_assigner::PodAssigner;
use solve::Results;

pub use faults::{PoolFault, pool_faults};
pub(crate) use gangs::note_short_gangs;
pub(crate) use on_demand::on_demand_offerings;
pub(crate) use pod_groups::{is_key_of, workload_in};
pub(crate) use view::View;
pub(crate) use volumes::needs_ebs;

/// Preferences for many nodes may cost this many times as much as a plan without them, and these
/// dollars an hour besides, so that a few small replicas always get a node each.
const PREFERENCE_FACTOR: f64 = 2.0;
const PREFERENCE_ALLOWANCE: f64 = 0.5;

/// The DaemonSets that no pool's nodes would run.
pub fn daemon_sets_without_nodes(snapshot: &Snapshot, now: Timestamp) -> Vec<String> {
    let Snapshot { catalog, pools, classes, cluster, .. } = snapshot;
    let daemon_sets = cluster.daemon_sets.clone();
    // As pods that want a node, they bring out the values of the pools' custom labels.
    let replicas =
        daemon_sets.iter().map(|it| Replicas { template: it.template.clone().into(), count: 1 });
    let cluster = Cluster { replicas: replicas.collect(), daemon_sets, ..Cluster::default() };
    let (catalog, pools, classes) = (catalog.clone(), pools.clone(), classes.clone());
    let snapshot = Snapshot { catalog, pools, classes, cluster, ..Snapshot::default() };
    let state = ClusterState::new(&snapshot);
    let view = View::new(&state, now);
    let Model { daemons, capacity, .. } = Model::new(&view, &[]);
    let offers = daemons.iter().zip(&capacity.offerings.of_daemon);
    offers.filter(|it| it.1.is_empty()).map(|it| full_name(it.0.pod)).collect()
}

/// Plans for the pods that are pending or on leaving nodes, and for the pools' spare capacity.
pub fn schedule(snapshot: &Snapshot, now: Timestamp) -> Provisioning {
    View::new(&ClusterState::new(snapshot), now).schedule()
}

/// Plans as if the named claims were leaving too, for where kube-scheduler will put the pods that
/// are evicted.
pub fn schedule_without(snapshot: &Snapshot, now: Timestamp, claims: &[&str]) -> Provisioning {
    View::new(&ClusterState::new(snapshot), now).schedule_without(claims)
}

impl View<'_> {
    pub fn schedule(&self) -> Provisioning {
        if is_idle(self) {
            return Provisioning::default();
        }
        gangs::all_or_nothing(self, |view| view.schedule_every_pod())
    }

    fn schedule_every_pod(&self) -> Provisioning {
        let model = Model::new(self, &[]);
        let plan = |model: &Model| {
            let mut plan = retries::solve_with_retries(model);
            growth::enlarge(model, &mut plan);
            complete(model, plan)
        };
        let preferred = plan(&model);
        let least = (preferred.cost_per_hour() - PREFERENCE_ALLOWANCE) / PREFERENCE_FACTOR;
        if !model.topology.prefers_many_nodes || least <= 0.0 {
            return preferred;
        }
        let thrifty = plan(&Model::new(&View { allows_many_nodes: false, ..self.clone() }, &[]));
        let left = |it: &Provisioning| it.unschedulable.iter().map(|it| it.pods.count).sum::<u32>();
        if thrifty.cost_per_hour() < least && left(&thrifty) <= left(&preferred) {
            thrifty
        } else {
            preferred
        }
    }

    pub fn schedule_without(&self, claims: &[&str]) -> Provisioning {
        let mut model = Model::new(self, claims);
        let (plan, all_placed) = evicted_pods::solve_for_evicted_pods(&mut model);
        Provisioning { would_strand_pods: !all_placed, ..complete(&model, plan) }
    }
}

fn complete(model: &Model, mut plan: Results) -> Provisioning {
    let mut holds_headroom = vec![false; model.hosts.len()];
    let mut outcome =
        Provisioning { shortfalls: model.shortfalls.clone(), ..Provisioning::default() };
    outcome.shortfalls.extend(headroom::place(model, &mut plan, &mut holds_headroom));
    outcome.shortfalls.extend(static_capacity::plan_min_nodes(model, &mut plan.launches));
    for ((host, assigned), holds_headroom) in
        model.hosts.iter().zip(&plan.assigned).zip(holds_headroom)
    {
        let purpose = if assigned.is_empty() {
            holds_headroom.then_some(Purpose::Headroom)
        } else {
            Some(model.purpose(assigned))
        };
        outcome.needed.extend(
            host.claim.zip(purpose).map(|(claim, purpose)| (claim.name().to_owned(), purpose)),
        );
    }
    outcome.surplus = static_capacity::keep(model, &plan.launches, &mut outcome.needed);
    name_the_pods(model, plan, &mut outcome);
    outcome
}

/// Whether nothing wants capacity, as in most rounds of a small cluster.
fn is_idle(view: &View) -> bool {
    let View { snapshot, cluster, .. } = view;
    let keeps_spare = |it: &NodePoolSpec| {
        it.replicas.or(it.min_nodes_at(view.now)).is_some() || !it.headroom.is_empty()
    };
    let leaving = snapshot.claims.iter().filter(|it| it.is_leaving());
    let tainted = snapshot.cluster.nodes.iter().filter(|it| it.has_taint(labels::LEAVING_TAINT));
    let mut wanting = (view.pending_pods().iter())
        .chain(leaving.flat_map(|it| cluster.node_of_claim(it).pods))
        .chain(tainted.flat_map(|it| cluster.pods_on(Some(it))));
    !view.pools.iter().any(|pool| keeps_spare(&pool.spec))
        && !wanting.any(|pod| pod.is_workload())
        && snapshot.trends.imminent.is_empty()
        && snapshot.cluster.replicas.is_empty()
        && snapshot.cluster.provisioning_requests.is_empty()
        && cluster.virtual_pods().sets.is_empty()
}

fn name_the_pods(model: &Model, mut plan: Results, outcome: &mut Provisioning) {
    let mut assigner = PodAssigner::new(model, &plan.assigned);
    let mut launcher = Launcher::new(model, &plan.launches);
    for (index, (host, assigned)) in
        model.hosts.iter().zip(&plan.assigned).enumerate().filter(|(_, it)| !it.1.is_empty())
    {
        let buffers = assigned
            .iter()
            .filter(|it| model.groups[it.0].is_buffer() && host.stage == Stage::Schedulable);
        for (group, count) in buffers {
            *outcome.buffered.entry(model.groups[*group].workload.clone()).or_default() += count;
        }
        match host.new_node {
            Some(new_node) => {
                static_capacity::assign(model, &mut plan.launches.new_nodes[new_node], assigned)
            }
            None => outcome.placements.push(Placement {
                claim: host.claim.map(|it| it.name().to_owned()),
                node: host.node.map(|it| it.name.clone()),
                open: host.stage == Stage::Schedulable,
                pods: assigner.take(assigned, Some(index)),
            }),
        }
    }
    outcome.placements.retain(|it| !it.pods.is_empty());
    outcome.launches = plan
        .launches
        .new_nodes
        .iter()
        .map(|it| launcher.launch(it, assigner.take(&it.pods, None)))
        .collect();
    for (group, count, reason) in plan.unschedulable {
        if model.groups[group].is_buffer() {
            let pool = model.groups[group].workload.clone();
            outcome.shortfalls.push(Shortfall {
                pool,
                purpose: Purpose::Buffer,
                missing: count,
                reason: reason.clone(),
            });
        }
        let sets = assigner.take(&[(group, count)], None);
        outcome
            .unschedulable
            .extend(sets.into_iter().map(|pods| Unschedulable { pods, reason: reason.clone() }));
    }
}

/// The labels that a node gets once EC2 has chosen among its offerings.
pub fn offering_labels(
    catalog: &Catalog,
    class: Option<&NodeClass>,
    offering: &Offering,
    capacity_type: CapacityType,
) -> Labels {
    let mut all = catalog.get(&offering.instance_type).map(|it| it.labels()).unwrap_or_default();
    all.insert(labels::INSTANCE_TYPE.to_owned(), offering.instance_type.clone());
    all.insert(labels::ZONE.to_owned(), offering.zone.clone());
    all.insert(labels::REGION.to_owned(), catalog.region.clone());
    all.insert(labels::CAPACITY_TYPE.to_owned(), capacity_type.as_str().to_owned());
    let zone_id = class.and_then(|it| it.zones.as_ref()?.get(&offering.zone));
    all.extend(zone_id.map(|it| (labels::ZONE_ID.to_owned(), it.clone())));
    with_aliases(all)
}
