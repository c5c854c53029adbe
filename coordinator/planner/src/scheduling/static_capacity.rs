//! Nodes that a pool has whether or not pods need them: `replicas` and `minNodes`.

use std::borrow::Cow;
use std::collections::BTreeMap;

use jiff::Timestamp;

use super::capacity::{CapacityPlanner, Demand, LaunchPlan, NewNode};
use super::daemons::Daemon;
use super::existing_nodes::{ExistingNode, Stage};
use super::explain::PoolDiagnoser;
use super::launch::offering;
use super::model::Model;
use super::{offering_labels, resource_vec};
use crate::bitset::BitSet;
use crate::cluster::NO_PODS;
use crate::output::{Purpose, Shortfall, UnschedulableReason};
use crate::snapshot::Snapshot;

pub(super) fn plan_replicas(
    capacity: &CapacityPlanner,
    launches: &mut LaunchPlan,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Vec<Shortfall> {
    let pools = capacity.pools.iter().enumerate();
    pools
        .filter_map(|(index, pool)| {
            top_up(capacity, index, pool.replicas?, Purpose::Replicas, launches, snapshot, now)
        })
        .collect()
}

pub(super) fn plan_min_nodes(model: &Model, launches: &mut LaunchPlan) -> Vec<Shortfall> {
    let Model { capacity, snapshot, now, .. } = model;
    let pools = capacity.pools.iter().enumerate();
    pools
        .filter_map(|(index, pool)| {
            top_up(capacity, index, pool.min_nodes?, Purpose::MinNodes, launches, snapshot, *now)
        })
        .collect()
}

/// Brings a pool up to a number of nodes, with the cheapest that can run a pod.
fn top_up(
    capacity: &CapacityPlanner,
    pool: usize,
    nodes: u32,
    purpose: Purpose,
    launches: &mut LaunchPlan,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Option<Shortfall> {
    let missing = nodes.saturating_sub(launches.remaining.pools[pool].nodes);
    let mut request = vec![0; capacity.dims.len()];
    request[resource_vec::PODS] = 1;
    let demand = Demand {
        per_node: 1,
        ..Demand::new(
            missing,
            request,
            capacity.offerings.intern(capacity.offerings.default_offers(pool)),
        )
    };
    let (_, missing) =
        *capacity.plan_nodes(std::slice::from_ref(&demand), purpose, launches).first()?;
    Some(
        PoolDiagnoser { capacity, snapshot, now, remaining: &launches.remaining, pool }
            .shortfall(&demand, purpose, missing),
    )
}

impl PoolDiagnoser<'_, '_> {
    pub fn shortfall(&self, demand: &Demand, purpose: Purpose, missing: u32) -> Shortfall {
        let pool = self.capacity.pools[self.pool].name.to_owned();
        let reason = UnschedulableReason::Pools(vec![(
            pool.clone(),
            self.obstacle(&demand.filter, &demand.request),
        )]);
        Shortfall { pool, purpose, missing, reason }
    }
}

/// The nodes launched so far, as hosts that pods may be assigned to.
pub(super) fn as_hosts<'a>(
    capacity: &CapacityPlanner<'a>,
    launches: &LaunchPlan,
    daemons: &[Daemon<'a>],
    snapshot: &Snapshot,
) -> Vec<ExistingNode<'a>> {
    let offerings = &capacity.offerings;
    let hosts = launches.new_nodes.iter().enumerate().map(|(index, new_node)| {
        let template = offerings.template(new_node.offer);
        let pool = &capacity.pools[template.pool];
        let mut labels = offering_labels(
            &snapshot.catalog,
            pool.class,
            &offering(offerings, new_node.offer),
            template.capacity_type,
        );
        labels.extend(template.labels.clone());
        let least = |dim: usize| {
            new_node
                .alternatives
                .iter()
                .chain([&new_node.offer])
                .map(|it| offerings.room(*it)[dim])
                .min()
        };
        let running = daemons
            .iter()
            .zip(&offerings.of_daemon)
            .filter(|(_, offers)| offers.has(new_node.offer));
        ExistingNode {
            claim: None,
            node: None,
            new_node: Some(index),
            pool: Some(template.pool),
            labels: Cow::Owned(labels),
            taints: pool.spec.template.spec.taints.clone(),
            stage: Stage::InFlight,
            bound: &NO_PODS,
            expected: running.map(|(daemon, _)| daemon.pod).collect(),
            allocatable: (capacity.dims.names())
                .map(|it| pool.sizes.allocatable(offerings.instance_type(new_node.offer), it))
                .collect(),
            free: (0..capacity.dims.len()).filter_map(least).collect(),
        }
    });
    hosts.collect()
}

/// Adds pods that were assigned to a new node as on a host.
pub(super) fn assign(model: &Model, new_node: &mut NewNode, pods: &[(usize, u32)]) {
    for &(group, count) in pods {
        resource_vec::add(&mut new_node.load, &model.requests[group], count.into());
        new_node.allowed = model.capacity.offerings.intern(alike(model, new_node, group));
    }
    new_node.pods = pods.to_vec();
}

/// The offers of a new node that are the same to a group as the chosen one. Pods are assigned to it
/// by the labels of that one, so it may offer EC2 no others.
pub(super) fn alike(model: &Model, new_node: &NewNode, group: usize) -> BitSet {
    let (offerings, topology) = (&model.capacity.offerings, &model.topology);
    let suiting = model.groups[group]
        .required()
        .fold(BitSet::clone(&new_node.allowed), |offers, it| offerings.matching(&offers, it));
    let keys = topology.domain_keys(group);
    let daemons: Vec<_> = topology.constraints[group]
        .rules
        .iter()
        .flat_map(|it| &topology.counters[it.counter].daemons)
        .collect();
    suiting.filter(|offer| {
        keys.iter()
            .map(|key| &topology.keys[*key].of_offer)
            .all(|it| it[offer] == it[new_node.offer])
            && daemons
                .iter()
                .map(|it| &offerings.of_daemon[**it])
                .all(|it| it.has(offer) == it.has(new_node.offer))
    })
}

/// Adds to `needed` the claims that make up the pools' numbers, and returns those that pools of a
/// fixed size have too many of.
pub(super) fn keep(
    model: &Model,
    launches: &LaunchPlan,
    needed: &mut BTreeMap<String, Purpose>,
) -> Vec<String> {
    let mut surplus = Vec::new();
    for (index, pool) in model.capacity.pools.iter().enumerate() {
        let fixed = pool.replicas.map(|it| (it, Purpose::Replicas));
        let Some((nodes, purpose)) = fixed.or(pool.min_nodes.map(|it| (it, Purpose::MinNodes)))
        else {
            continue;
        };
        let own = model
            .hosts
            .iter()
            .filter(|it| it.pool == Some(index) && it.stage != Stage::MarkedForDeletion);
        let mut claims: Vec<_> = own.filter_map(|host| Some((host, host.claim?.name()))).collect();
        // Those that stay in any case count first, then those that are most use.
        claims.sort_by_key(|(host, name)| {
            let pods = host.workloads();
            (pods == 0 && !needed.contains_key(*name), host.stage, std::cmp::Reverse(pods))
        });
        let others = launches.remaining.pools[index].nodes as usize - claims.len();
        let (kept, extra) =
            claims.split_at((nodes as usize).saturating_sub(others).min(claims.len()));
        for (_, name) in kept {
            needed.entry((*name).to_owned()).or_insert(purpose);
        }
        if fixed.is_some() {
            surplus.extend(extra.iter().rev().map(|(_, name)| (*name).to_owned()));
        }
    }
    surplus
}
