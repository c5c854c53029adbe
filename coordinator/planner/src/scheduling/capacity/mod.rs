//! Plans new nodes for demands of pods, under the pools' policies. Pods' rules have by now become
//! filters and per-node limits, so nothing here knows of topology.

mod commitments;
mod packing;
mod policy;
mod ratio;
mod shapes;

use std::collections::BTreeMap;
use std::rc::Rc;

use drover_api::CapacityType;

use super::limits::{Limits, RemainingLimits, Usage};
use super::offerings::{OfferingIndex, OfferingSet};
use super::pools::Pool;
use super::resource_vec::{self, ResourceIndex, ResourceVec};
use crate::binpack::{PerNodeLimit, merge_counts};
use crate::bitset::BitSet;
use crate::output::Purpose;

/// A zone that has all of a pool's spot capacity weighs as this much more expensive than one with
/// none.
const SPOT_ZONE_CROWDING: f64 = 0.5;
/// On demand, crowding only decides between equal prices.
const ZONE_TIE_BREAK: f64 = 1e-6;

pub(super) struct CapacityPlanner<'a> {
    pub pools: Vec<Pool<'a>>,
    pub offerings: OfferingIndex<'a>,
    pub limits: Limits<'a>,
    pub dims: ResourceIndex,
    pub commitments: crate::pricing::Commitments<'a>,
    /// The nodes that stay, if there are commitments for them to use.
    pub running: Vec<crate::pricing::PricedNode<'a>>,
}

/// Like things that need new nodes. One thing is a pod, or pods that must share a node.
#[derive(Clone)]
pub(super) struct Demand {
    pub count: u32,
    /// The groups in one thing, and how many pods of each. None for spare room.
    pub members: Vec<(usize, u32)>,
    pub request: ResourceVec,
    pub filter: OfferingSet,
    pub per_node: u32,
    pub node_limits: Vec<PerNodeLimit>,
    /// Its pods' priority, and their place within it.
    pub priority: (i32, u32),
}

impl Demand {
    pub fn new(count: u32, request: ResourceVec, filter: OfferingSet) -> Self {
        Self {
            count,
            members: Vec::new(),
            request,
            filter,
            per_node: u32::MAX,
            node_limits: Vec::new(),
            priority: (0, 0),
        }
    }
}

/// Demands, by index, and how many of each.
pub(super) type DemandCounts = Vec<(usize, u32)>;

/// A node that packing proposes.
struct ProposedNode {
    offer: usize,
    alternatives: Rc<[usize]>,
    usage: Usage,
    contents: DemandCounts,
}

/// A node to launch.
#[derive(Clone)]
pub(super) struct NewNode {
    pub offer: usize,
    /// Offers that hold its load and that the launch must list, to meet `minValues`.
    pub alternatives: Rc<[usize]>,
    /// The offers that all of its pods accept.
    pub allowed: OfferingSet,
    pub load: ResourceVec,
    pub usage: Usage,
    pub contents: DemandCounts,
    /// Groups and how many pods of each.
    pub pods: Vec<(usize, u32)>,
    /// Units of headroom, by their key in `plannedPods`.
    pub spare: BTreeMap<String, u32>,
    pub purpose: Purpose,
}

/// What has been launched, and the remaining limits after it.
#[derive(Clone, Default)]
pub(super) struct LaunchPlan {
    pub remaining: RemainingLimits,
    pub new_nodes: Vec<NewNode>,
}

/// One round of planning.
#[derive(Clone, Copy)]
struct NodeSelection<'s, 'a> {
    capacity: &'s CapacityPlanner<'a>,
    demands: &'s [Demand],
    purpose: Purpose,
}

impl CapacityPlanner<'_> {
    /// Adds nodes for the demands to the launch plan, and returns what no node could be had for.
    pub fn plan_nodes(
        &self,
        demands: &[Demand],
        purpose: Purpose,
        launches: &mut LaunchPlan,
    ) -> DemandCounts {
        let pending =
            demands.iter().enumerate().map(|(index, demand)| (index, demand.count)).collect();
        NodeSelection { capacity: self, demands, purpose }
            .for_least_bill(merge_counts(pending), launches)
    }

    /// Those of some offers that are available and within the limits.
    pub fn usable(&self, offers: &BitSet, remaining: &RemainingLimits) -> BitSet {
        let available = offers.and(&self.offerings.available);
        if remaining.left.is_empty() {
            return available;
        }
        available.filter(|offer| remaining.short_of(&self.usage(offer)).is_none())
    }

    pub fn usage(&self, offer: usize) -> Usage {
        self.limits.usage(offer, &self.offerings, &self.pools)
    }
}

impl NodeSelection<'_, '_> {
    fn commit(&self, proposed: ProposedNode, launches: &mut LaunchPlan) {
        self.commit_among(proposed, &self.capacity.offerings.available, launches);
    }

    /// The node may move to another zone only `among` these offers.
    fn commit_among(&self, proposed: ProposedNode, among: &BitSet, launches: &mut LaunchPlan) {
        let offerings = &self.capacity.offerings;
        let mut load = vec![0; self.capacity.dims.len()];
        let mut pods = Vec::new();
        let mut filters: Vec<&OfferingSet> = Vec::new();
        for &(demand, count) in &proposed.contents {
            let demand = &self.demands[demand];
            resource_vec::add(&mut load, &demand.request, count.into());
            pods.extend(demand.members.iter().map(|(group, each)| (*group, each * count)));
            if !filters.iter().any(|known| Rc::ptr_eq(known, &demand.filter)) {
                filters.push(&demand.filter);
            }
        }
        let allowed = offerings
            .intern(filters.iter().fold(offerings.available.clone(), |all, it| all.and(it)));
        let offer =
            self.least_crowded(proposed.offer, &allowed.and(among), &load, &launches.remaining);
        launches.remaining.record(offer, &proposed.usage, offerings);
        launches.new_nodes.push(NewNode {
            offer,
            alternatives: proposed.alternatives,
            allowed,
            load,
            usage: proposed.usage,
            contents: proposed.contents,
            pods: merge_counts(pods),
            spare: BTreeMap::new(),
            purpose: self.purpose,
        });
    }

    /// The same instance type in the zone where the pool has least, price considered.
    fn least_crowded(
        &self,
        offer: usize,
        allowed: &BitSet,
        load: &[i64],
        remaining: &RemainingLimits,
    ) -> usize {
        let offerings = &self.capacity.offerings;
        let (pool, kind) =
            (offerings.template(offer).pool, offerings.template(offer).capacity_type);
        let zones = || remaining.pools[pool].zones.iter().filter(|((it, _), _)| *it == kind);
        let total = zones().map(|(_, vcpus)| vcpus).sum::<f64>().max(1.0);
        let weight = if kind == CapacityType::Spot { SPOT_ZONE_CROWDING } else { ZONE_TIE_BREAK };
        let cost = |offer: &usize| {
            let here = zones().find(|((_, zone), _)| *zone == offerings.template(*offer).zone);
            offerings.offers[*offer].cost
                * (1.0 + weight * here.map_or(0.0, |(_, vcpus)| vcpus / total))
        };
        let suitable = offerings
            .in_each_zone(offer)
            .filter(|it| allowed.has(*it) && offerings.holds(*it, load));
        suitable.min_by(|a, b| cost(a).total_cmp(&cost(b))).unwrap_or(offer)
    }
}
