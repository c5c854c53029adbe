//! Decides which pool and which kind of capacity each pod goes to.
//!
//! Pools are tried by weight. Within a weight, reservations are used first, then the cheapest pool
//! or the pools that share, and within a pool the on-demand base, then spot and on-demand in their
//! ratio. Whatever one step cannot launch goes to the next in the same plan.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::CapacityType;

use super::ratio::RatioTarget;
use super::{DemandCounts, LaunchPlan, NodeSelection};
use crate::binpack::merge_counts;
use crate::bitset::BitSet;

/// No instance type should have more than this part of a pool's spot vCPUs...
const SPOT_TYPE_SHARE: f64 = 1.0 / 3.0;
/// ...or this many, since splitting a small pool further costs more in overhead than it protects.
const SPOT_TYPE_FLOOR: f64 = 16.0;
/// Each round settles at least one instance type, and three or four usually suffice.
const SPOT_ROUNDS: usize = 6;
/// Base nodes are there to outlast spot, not to carry the load, so they are kept small.
const BASE_NODE_VCPUS: f64 = 16.0;
/// A node that is larger or more crowded than wished weighs as this much more expensive.
const PENALTY: f64 = 1.5;

/// Pools that are launched from together: one with a policy of its own, or all that have none.
struct PoolGroup {
    pools: Vec<usize>,
    offers: BitSet,
    share: Option<u32>,
}

impl NodeSelection<'_, '_> {
    pub(super) fn by_weight(
        &self,
        mut pending: DemandCounts,
        launches: &mut LaunchPlan,
    ) -> DemandCounts {
        let (pools, offerings) = (&self.capacity.pools, &self.capacity.offerings);
        let weights: BTreeSet<u32> = pools.iter().map(|pool| pool.weight()).collect();
        for weight in weights.into_iter().rev() {
            let tier = offerings.of_pools(pools, |pool| pool.weight() == weight);
            pending = self.plan_among(
                pending,
                &tier.and(&offerings.of_capacity_type(CapacityType::Reserved)),
                launches,
            );
            pending = self.among_groups(pending, &self.groups(weight), launches);
        }
        pending
    }

    fn groups(&self, weight: u32) -> Vec<PoolGroup> {
        let (pools, offerings) = (&self.capacity.pools, &self.capacity.offerings);
        let mut members: BTreeMap<Option<usize>, Vec<usize>> = BTreeMap::new();
        for (index, pool) in pools.iter().enumerate() {
            if pool.weight() == weight && !offerings.of_pool[index].is_empty() {
                let has_policy = pool.spec.share.is_some() || pool.spec.spot.is_some();
                members.entry(has_policy.then_some(index)).or_default().push(index);
            }
        }
        let group = |(own, members): (Option<usize>, Vec<usize>)| {
            let offers =
                members.iter().fold(offerings.none(), |all, it| all.or(&offerings.of_pool[*it]));
            let offers = offers.minus(&offerings.of_capacity_type(CapacityType::Reserved));
            PoolGroup { pools: members, offers, share: own.and_then(|it| pools[it].spec.share) }
        };
        members.into_iter().map(group).collect()
    }

    fn among_groups(
        &self,
        pending: DemandCounts,
        groups: &[PoolGroup],
        launches: &mut LaunchPlan,
    ) -> DemandCounts {
        if let [only] = groups {
            return self.in_group(pending, only, launches);
        }
        let estimates: Vec<_> = groups
            .iter()
            .map(|group| self.estimates(&pending, &self.usable(&group.offers, launches)))
            .collect();
        let mut by_group = vec![DemandCounts::new(); groups.len()];
        let (mut shared, mut left) = (DemandCounts::new(), DemandCounts::new());
        for (position, line) in pending.into_iter().enumerate() {
            let costs = estimates
                .iter()
                .enumerate()
                .filter_map(|(group, it)| Some((group, it[position]?.cost)));
            match costs.min_by(|a, b| a.1.total_cmp(&b.1)) {
                Some((group, _)) if groups[group].share.is_some() => shared.push(line),
                Some((group, _)) => by_group[group].push(line),
                None => left.push(line),
            }
        }
        for (pending, group) in by_group.into_iter().zip(groups) {
            left.extend(self.in_group(pending, group, launches));
        }
        let sharing: Vec<_> =
            groups.iter().filter_map(|group| Some((group, group.share?))).collect();
        let targets: Vec<_> = (sharing.iter())
            .map(|(group, share)| RatioTarget {
                offers: self.usable(&group.offers, launches),
                weight: f64::from(*share),
                has: launches.remaining.pools[group.pools[0]].vcpus(),
            })
            .collect();
        left.extend(self.in_ratio(shared, &targets, launches, |target, pending, launches| {
            self.in_group(pending, sharing[target].0, launches)
        }));
        groups.iter().fold(merge_counts(left), |left, group| self.in_group(left, group, launches))
    }

    fn in_group(
        &self,
        pending: DemandCounts,
        group: &PoolGroup,
        launches: &mut LaunchPlan,
    ) -> DemandCounts {
        let offerings = &self.capacity.offerings;
        let spot = group.offers.and(&offerings.of_capacity_type(CapacityType::Spot));
        let on_demand = group.offers.minus(&spot);
        if pending.is_empty() || spot.is_empty() {
            return self.plan_among(pending, &on_demand, launches);
        }
        let index = group.pools[0];
        let pool = &self.capacity.pools[index];
        let policy = pool.spec.spot.clone().unwrap_or_default();
        let base = policy.on_demand_base.unwrap_or(0) as usize;
        let missing = base.saturating_sub(launches.remaining.pools[index].on_demand.len());
        let pending = self.plan_base(pending, &on_demand, missing, launches);
        // With no fallback, pods are given to spot even while it is unavailable, and wait.
        let hoped_for = if pool.falls_back() { self.usable(&spot, launches) } else { spot.clone() };
        let mut left = match policy.percentage.filter(|it| *it < 100 && !on_demand.is_empty()) {
            Some(percentage) => {
                let in_pool = &launches.remaining.pools[index];
                let above_base = in_pool.on_demand.iter().skip(base).sum();
                let targets = [
                    RatioTarget {
                        offers: hoped_for.clone(),
                        weight: f64::from(percentage),
                        has: in_pool.spot_vcpus(),
                    },
                    RatioTarget {
                        offers: self.usable(&on_demand, launches),
                        weight: f64::from(100 - percentage),
                        has: above_base,
                    },
                ];
                self.in_ratio(pending, &targets, launches, |target, pending, launches| match target
                {
                    0 => self.within_part_of_limits(&targets, launches, |launches| {
                        self.plan_spot(pending, &spot, group, launches)
                    }),
                    _ => self.plan_among(pending, &on_demand, launches),
                })
            }
            None => {
                let (for_spot, rest) =
                    self.cheaper_on_spot(pending, &hoped_for, &self.usable(&on_demand, launches));
                let left = self.plan_among(rest, &on_demand, launches);
                merge_counts([left, self.plan_spot(for_spot, &spot, group, launches)].concat())
            }
        };
        if pool.falls_back() {
            left = self.plan_among(left, &on_demand, launches);
        }
        self.plan_spot(left, &spot, group, launches)
    }

    /// Lets the first target use only its part of what the limits leave, so that the ratio holds in
    /// a pool that fills up.
    fn within_part_of_limits(
        &self,
        targets: &[RatioTarget; 2],
        launches: &mut LaunchPlan,
        plan_nodes: impl FnOnce(&mut LaunchPlan) -> DemandCounts,
    ) -> DemandCounts {
        let part = targets[1].weight / (targets[0].weight + targets[1].weight);
        let held: Vec<i64> = launches
            .remaining
            .left
            .iter()
            .map(|left| (*left.max(&0) as f64 * part) as i64)
            .collect();
        launches.remaining.left.iter_mut().zip(&held).for_each(|(left, held)| *left -= held);
        let left = plan_nodes(launches);
        launches.remaining.left.iter_mut().zip(&held).for_each(|(left, held)| *left += held);
        left
    }

    /// Splits off the pods for which spot is the more expensive way, as when only a huge type has
    /// any.
    fn cheaper_on_spot(
        &self,
        pending: DemandCounts,
        spot: &BitSet,
        on_demand: &BitSet,
    ) -> (DemandCounts, DemandCounts) {
        let (on_spot, otherwise) =
            (self.estimates(&pending, spot), self.estimates(&pending, on_demand));
        let mut cheaper = on_spot.iter().zip(&otherwise).map(|(spot, other)| {
            spot.is_some_and(|spot| other.is_none_or(|other| spot.cost <= other.cost * PENALTY))
        });
        pending.into_iter().partition(|_| cheaper.next().unwrap_or(false))
    }

    /// Plans up to `missing` on-demand nodes, and returns the rest of the demand.
    fn plan_base(
        &self,
        pending: DemandCounts,
        on_demand: &BitSet,
        missing: usize,
        launches: &mut LaunchPlan,
    ) -> DemandCounts {
        if missing == 0 {
            return pending;
        }
        let preferred =
            (self.estimated_vcpus(&pending, on_demand) / (missing + 1) as f64).min(BASE_NODE_VCPUS);
        let surcharge = |offer| if self.vcpus(offer) > preferred { PENALTY } else { 1.0 };
        let (mut proposals, mut left) =
            self.propose(pending, on_demand, &launches.remaining, &surcharge);
        proposals.sort_by(|a, b| {
            (self.vcpus(a.offer) - preferred)
                .abs()
                .total_cmp(&(self.vcpus(b.offer) - preferred).abs())
        });
        left.extend(proposals.drain(missing.min(proposals.len())..).flat_map(|it| it.contents));
        proposals.into_iter().for_each(|proposed| self.commit(proposed, launches));
        merge_counts(left)
    }

    /// Plans spot nodes so that no instance type has much more than its share of them.
    fn plan_spot(
        &self,
        mut pending: DemandCounts,
        spot: &BitSet,
        group: &PoolGroup,
        launches: &mut LaunchPlan,
    ) -> DemandCounts {
        let offerings = &self.capacity.offerings;
        let held = |launches: &LaunchPlan, offer: usize| -> f64 {
            let name = &offerings.instance_type(offer).name;
            group
                .pools
                .iter()
                .filter_map(|pool| launches.remaining.pools[*pool].spot.get(name))
                .sum()
        };
        let had: f64 =
            group.pools.iter().map(|pool| launches.remaining.pools[*pool].spot_vcpus()).sum();
        let quota_for = |launched: f64| ((had + launched) * SPOT_TYPE_SHARE).max(SPOT_TYPE_FLOOR);
        let mut quota = quota_for(self.estimated_vcpus(&pending, spot));
        let mut left = DemandCounts::new();
        for round in 1..=SPOT_ROUNDS {
            let crowded = spot.filter(|offer| held(launches, offer) + self.vcpus(offer) > quota);
            let surcharge = |offer| if crowded.has(offer) { PENALTY } else { 1.0 };
            let (proposals, unplanned) =
                self.propose(std::mem::take(&mut pending), spot, &launches.remaining, &surcharge);
            left.extend(unplanned);
            if round == 1 {
                quota = quota_for(proposals.iter().map(|it| self.vcpus(it.offer)).sum());
            }
            for proposed in proposals {
                // A crowded type that was chosen in spite of its surcharge has no good rival.
                if round == SPOT_ROUNDS
                    || crowded.has(proposed.offer)
                    || held(launches, proposed.offer) + self.vcpus(proposed.offer) <= quota
                {
                    self.commit(proposed, launches);
                } else {
                    pending.extend(proposed.contents);
                }
            }
            pending = merge_counts(pending);
            if pending.is_empty() {
                break;
            }
        }
        merge_counts(left)
    }

    fn plan_among(
        &self,
        pending: DemandCounts,
        offers: &BitSet,
        launches: &mut LaunchPlan,
    ) -> DemandCounts {
        let (proposals, left) = self.propose(pending, offers, &launches.remaining, &|_| 1.0);
        proposals.into_iter().for_each(|proposed| self.commit(proposed, launches));
        left
    }

    fn usable(&self, offers: &BitSet, launches: &LaunchPlan) -> BitSet {
        self.capacity.usable(offers, &launches.remaining)
    }

    pub(super) fn vcpus(&self, offer: usize) -> f64 {
        self.capacity.offerings.instance_type(offer).vcpus.into()
    }
}
