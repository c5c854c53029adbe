//! Everything that one plan is made from, worked out once from the snapshot.

use std::collections::{BTreeMap, HashMap};

use drover_api::NodeClaim;
use jiff::Timestamp;

use super::capacity::{CapacityPlanner, LaunchPlan};
use super::daemons::{Daemon, daemons};
use super::devices::Devices;
use super::domain_choices::{self, DomainChoice};
use super::existing_nodes::{self, AvailableResources, ExistingNode, Stage};
use super::limits::Limits;
use super::offerings::OfferingIndex;
use super::pod_groups::{self, EquivalentPods, Eviction, Keys};
use super::pools::{Pool, ReferencedLabels};
use super::resource_vec::{ResourceIndex, ResourceVec};
use super::topology::{self, Topology};
use super::view::View;
use super::volumes::Volumes;
use super::{headroom, static_capacity};
use crate::output::{Purpose, Shortfall};
use crate::pricing::Prices;
use crate::snapshot::Snapshot;
use crate::state::overrides_protection;

pub(super) struct Model<'a> {
    pub view: &'a View<'a>,
    pub snapshot: &'a Snapshot,
    pub now: Timestamp,
    pub capacity: CapacityPlanner<'a>,
    pub daemons: Vec<Daemon<'a>>,
    pub hosts: Vec<ExistingNode<'a>>,
    pub groups: Vec<EquivalentPods<'a>>,
    pub topology: Topology,
    /// By group: the request of one pod.
    pub requests: Vec<ResourceVec>,
    /// By group: where new nodes could take its pods.
    pub choices: Vec<Vec<DomainChoice>>,
    /// By group: the hosts that were launched for its pods, and how many each still awaits.
    pub planned: Vec<Vec<(usize, u32)>>,
    /// The nodes that pools of a fixed size lack. They are among the hosts too.
    pub launches: LaunchPlan,
    pub shortfalls: Vec<Shortfall>,
}

impl<'a> Model<'a> {
    /// `emptied` names claims to plan as if they were leaving, besides those that are.
    pub fn new(view: &'a View<'a>, emptied: &[&str]) -> Self {
        let View { snapshot, now, .. } = *view;
        let cluster = &snapshot.cluster;
        let observed = view.cluster.observed_sizes();
        let mut pools: Vec<_> =
            view.pools.iter().map(|pool| Pool::new(pool, view, observed)).collect();
        pools.sort_by_key(|pool| pool.name);
        let mut hosts = existing_nodes::hosts(view, &pools, emptied);
        let preempting = existing_nodes::add_nominated_pods(&mut hosts, view.pending_pods());
        let leaving = hosts
            .iter()
            .filter(|it| it.stage == Stage::MarkedForDeletion && !it.bound.is_empty())
            .filter_map(|it| {
                let is_forced = |claim: &NodeClaim| {
                    !claim.is_leaving() || overrides_protection(claim, snapshot)
                };
                let is_consolidated = |claim: &NodeClaim| {
                    claim
                        .state()
                        .departure
                        .as_ref()
                        .map_or(!claim.is_leaving(), |it| it.price_ceiling.is_some())
                };
                let eviction = Eviction {
                    takes_protected_pods: it.claim.is_some_and(is_forced),
                    is_consolidation: it.claim.is_some_and(is_consolidated),
                };
                Some((it.node?.name.as_str(), eviction))
            });
        let volumes = Volumes::new(cluster);
        let leaving: HashMap<_, _> = leaving.collect();
        let mut devices = Devices::new(view.cluster);
        let groups =
            pod_groups::groups(view, &volumes, &mut devices, &pools, &leaving, &preempting);
        let daemons = daemons(cluster);
        let spare = headroom::resources(&pools, &hosts);
        let dims = ResourceIndex::new(groups.iter().map(|it| &it.requests).chain(&spare));

        let prices = Prices::new(snapshot, now);
        let mut offerings =
            OfferingIndex::new(snapshot, &prices, &mut pools, &referenced(&groups), now);
        offerings.measure(&pools, &daemons, &devices, &dims);
        let types: HashMap<_, _> =
            offerings.types.iter().map(|it| (it.name.as_str(), it)).collect();
        AvailableResources {
            snapshot,
            types: &types,
            pools: &pools,
            daemons: &daemons,
            volumes: &volumes,
            devices: &devices,
            cluster: view.cluster,
            dims: &dims,
        }
        .measure(&mut hosts);
        let (limits, remaining) = Limits::open(&pools, &offerings, &hosts, &types);
        let staying = hosts
            .iter()
            .filter(|it| !prices.commitments.is_empty() && it.stage != Stage::MarkedForDeletion);
        let running = staying.filter_map(|it| it.priced(&prices, view.cluster)).collect();
        let capacity = CapacityPlanner {
            pools,
            offerings,
            limits,
            dims,
            commitments: prices.commitments,
            running,
        };

        let mut launches = LaunchPlan { remaining, new_nodes: Vec::new() };
        let shortfalls = static_capacity::plan_replicas(&capacity, &mut launches, snapshot, now);
        hosts.extend(static_capacity::as_hosts(&capacity, &launches, &daemons, snapshot));
        let mut topology =
            topology::build(view, &groups, &hosts, &daemons, &capacity.offerings, &capacity.pools);
        let requests: Vec<_> = groups.iter().map(|it| capacity.dims.vector(&it.requests)).collect();
        let choices =
            domain_choices::find(&capacity, &launches.remaining, &groups, &requests, &mut topology);
        let planned = planned(&groups, &hosts, &volumes);
        Self {
            view,
            snapshot,
            now,
            capacity,
            daemons,
            hosts,
            groups,
            topology,
            requests,
            choices,
            planned,
            launches,
            shortfalls,
        }
    }

    /// Why a node is wanted that is for these groups.
    pub fn purpose(&self, pods: &[(usize, u32)]) -> Purpose {
        if pods.iter().all(|it| self.groups[it.0].is_buffer()) {
            Purpose::Buffer
        } else {
            Purpose::Pods
        }
    }
}

fn referenced<'a>(groups: &[EquivalentPods<'a>]) -> ReferencedLabels<'a> {
    let mut referenced = ReferencedLabels::new();
    for group in groups {
        let needs = group.needs();
        let selectors = needs.node_selectors().chain(group.mounts.reach.iter().copied().flatten());
        for it in selectors.flat_map(|selector| &selector.0) {
            referenced.entry(&it.key).or_default().extend(it.values.iter().map(String::as_str));
        }
        let terms = needs.affinity.iter().chain(&needs.anti_affinity).map(|it| &it.topology_key);
        for key in terms.chain(needs.spreads.iter().map(|it| &it.topology_key)) {
            referenced.entry(key).or_default();
        }
    }
    referenced
}

/// Reads the claims' `plannedPods`, less the pods that have arrived.
fn planned<'a>(
    groups: &[EquivalentPods<'a>],
    hosts: &[ExistingNode<'a>],
    volumes: &Volumes<'a>,
) -> Vec<Vec<(usize, u32)>> {
    let mut by_key: HashMap<&str, Vec<usize>> = HashMap::new();
    for (index, group) in groups.iter().enumerate() {
        by_key.entry(&group.key).or_default().push(index);
    }
    let mut keys = Keys::default();
    let mut planned = vec![Vec::new(); groups.len()];
    for (index, host) in hosts.iter().enumerate().filter(|(_, host)| host.takes_pods()) {
        let all = host.claim.iter().flat_map(|claim| &claim.spec.planned_pods);
        let wanted = all.filter(|(key, _)| by_key.contains_key(key.as_str()));
        let mut awaited: BTreeMap<&str, u32> =
            wanted.map(|(key, count)| (key.as_str(), *count)).collect();
        for pod in host.pods().filter(|pod| pod.is_workload()) {
            if awaited.is_empty() {
                break;
            }
            if let Some(count) = awaited.get_mut(keys.of(pod, &volumes.mounts(pod, true)).as_str())
            {
                *count = count.saturating_sub(1);
            }
        }
        for (key, count) in awaited.into_iter().filter(|(_, count)| *count > 0) {
            by_key[key].iter().for_each(|group| planned[*group].push((index, count)));
        }
    }
    planned
}
