//! What each pool has and may still launch: the state behind limits, shares and the spot mix.
//!
//! A claim counts against limits from when it is recorded until it is gone, and while EC2 has yet
//! to choose, as the largest of its offerings. So no burst and no choice of EC2's can overshoot.
//! One node of a pool is left out while it is being replaced, or a full pool could replace none.

use std::collections::{BTreeMap, HashMap};

use drover_api::CapacityType;
use drover_api::labels::{CAPACITY_TYPE, INSTANCE_TYPE, ZONE};

use super::existing_nodes::{ExistingNode, Stage};
use super::offerings::OfferingIndex;
use super::pools::{Pool, RESERVATION_ID};
use crate::catalog::InstanceType;
use crate::cluster::Resources;

/// The key of `limits` that caps the number of nodes.
const NODES: &str = "nodes";

/// Four times what Kubernetes supports. It bounds the memory of a plan.
pub(super) const MOST_NODES: usize = 20_000;

/// What one node takes from each limit.
pub(super) type Usage = Vec<(usize, i64)>;

/// Something that launches use up.
pub(super) enum Limit<'a> {
    OfPool { pool: usize, resource: &'a str },
    Reservation(String),
}

#[derive(Clone, Default)]
pub(super) struct RemainingLimits {
    /// By limit.
    pub left: Vec<i64>,
    /// By pool: its nodes that are not leaving.
    pub pools: Vec<PoolUsage>,
}

#[derive(Clone, Default)]
pub(super) struct PoolUsage {
    pub nodes: u32,
    /// The vCPUs of each node that is not spot, from the oldest.
    pub on_demand: Vec<f64>,
    /// vCPUs by instance type.
    pub spot: BTreeMap<String, f64>,
    /// vCPUs by capacity type and zone.
    pub zones: BTreeMap<(CapacityType, String), f64>,
}

impl PoolUsage {
    pub fn spot_vcpus(&self) -> f64 {
        self.spot.values().sum()
    }

    pub fn vcpus(&self) -> f64 {
        self.zones.values().sum()
    }

    fn add(&mut self, capacity_type: CapacityType, instance_type: &str, zone: &str, vcpus: f64) {
        self.nodes += 1;
        *self.zones.entry((capacity_type, zone.to_owned())).or_default() += vcpus;
        match capacity_type {
            CapacityType::Spot => *self.spot.entry(instance_type.to_owned()).or_default() += vcpus,
            _ => self.on_demand.push(vcpus),
        }
    }
}

pub(super) struct Limits<'a>(pub Vec<Limit<'a>>);

impl<'a> Limits<'a> {
    /// The limits of the pools, and the remaining limits as the hosts leave it.
    pub fn open(
        pools: &[Pool<'a>],
        offerings: &OfferingIndex,
        hosts: &[ExistingNode],
        types: &HashMap<&str, &InstanceType>,
    ) -> (Self, RemainingLimits) {
        let mut limits = Vec::new();
        let mut remaining =
            RemainingLimits { left: Vec::new(), pools: vec![PoolUsage::default(); pools.len()] };
        for (index, pool) in pools.iter().enumerate() {
            let own = || hosts.iter().filter(|host| host.pool == Some(index));
            let replaced = own().filter(|_| !pool.spec.limits.is_empty());
            let replaced = replaced.filter_map(|it| Some((it.replaced_since()?, it.name()))).min();
            for (resource, amount_allowed) in &pool.spec.limits {
                let counted =
                    own().filter(|host| replaced.is_none_or(|(_, name)| name != host.name()));
                let used: i64 = counted.map(|host| used_by(host, resource, pool, types)).sum();
                limits.push(Limit::OfPool { pool: index, resource });
                remaining.left.push(Resources::amount(resource, amount_allowed) - used);
            }
            for host in own().filter(|host| host.stage != Stage::MarkedForDeletion) {
                let spot = host.label(CAPACITY_TYPE) == Some(CapacityType::Spot.as_str());
                let kind = if spot { CapacityType::Spot } else { CapacityType::OnDemand };
                let [name, zone] =
                    [INSTANCE_TYPE, ZONE].map(|key| host.label(key).unwrap_or_default());
                let reported = host.node.map_or(0, |it| it.capacity.get(Resources::CPU) / 1000);
                let vcpus = types.get(name).map_or(reported as f64, |it| it.vcpus.into());
                remaining.pools[index].add(kind, name, zone, vcpus);
            }
        }
        let reservations = offerings
            .templates
            .iter()
            .filter_map(|it| Some((it.labels.get(RESERVATION_ID)?, it.reservation.as_ref()?.1)));
        for (id, available) in reservations.collect::<BTreeMap<_, _>>() {
            // The count is from the last look at EC2, which may not have seen the newest claims.
            let newest = hosts
                .iter()
                .filter(|it| it.stage == Stage::InFlight && it.label(RESERVATION_ID) == Some(id));
            limits.push(Limit::Reservation(id.clone()));
            remaining.left.push(i64::from(available) - newest.count() as i64);
        }
        (Self(limits), remaining)
    }

    pub fn usage(&self, offer: usize, offerings: &OfferingIndex, pools: &[Pool]) -> Usage {
        let (template, it) = (offerings.template(offer), offerings.instance_type(offer));
        let amount = |limit: &Limit| match limit {
            Limit::OfPool { pool, resource } if *pool == template.pool => {
                Some(capacity(&pools[*pool], it, resource))
            }
            Limit::Reservation(id) if template.labels.get(RESERVATION_ID) == Some(id) => Some(1),
            _ => None,
        };
        self.0
            .iter()
            .enumerate()
            .filter_map(|(index, limit)| Some((index, amount(limit)?)))
            .collect()
    }
}

impl RemainingLimits {
    pub fn nodes_left(&self) -> usize {
        MOST_NODES.saturating_sub(self.pools.iter().map(|it| it.nodes as usize).sum())
    }

    /// The first limit that cannot bear some usage.
    pub fn short_of(&self, usage: &Usage) -> Option<usize> {
        usage
            .iter()
            .find(|(limit, amount)| *amount > 0 && self.left[*limit] < *amount)
            .map(|it| it.0)
    }

    pub fn record(&mut self, offer: usize, usage: &Usage, offerings: &OfferingIndex) {
        let (template, it) = (offerings.template(offer), offerings.instance_type(offer));
        usage.iter().for_each(|(limit, amount)| self.left[*limit] -= amount);
        self.pools[template.pool].add(
            template.capacity_type,
            &it.name,
            &template.zone,
            it.vcpus.into(),
        );
    }
}

/// Raises usage to cover those of another offer of the same template.
pub(super) fn raise(usage: &mut Usage, other: &Usage) {
    usage.iter_mut().zip(other).for_each(|(ours, theirs)| ours.1 = ours.1.max(theirs.1));
}

fn capacity(pool: &Pool, it: &InstanceType, resource: &str) -> i64 {
    if resource == NODES { 1 } else { pool.sizes.capacity(it, resource) }
}

fn used_by(
    host: &ExistingNode,
    resource: &str,
    pool: &Pool,
    types: &HashMap<&str, &InstanceType>,
) -> i64 {
    let reported = host.node.map_or(0, |node| node.capacity.get(resource));
    let of_type = |name: &str| types.get(name).map_or(0, |it| capacity(pool, it, resource));
    match host.claim {
        _ if resource == NODES => 1,
        Some(claim) if reported == 0 => match &claim.state().instance_type {
            Some(name) => of_type(name),
            None => {
                claim.spec.offerings.iter().map(|it| of_type(&it.instance_type)).max().unwrap_or(0)
            }
        },
        _ => reported,
    }
}
