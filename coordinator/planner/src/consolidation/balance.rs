//! How far the nodes are from the spot percentages and shares that their pools ask for, in vCPUs.

use std::collections::{BTreeMap, BTreeSet};

use drover_api::{CapacityType, NodeClaim, NodePool};

use crate::catalog::Catalog;
use crate::output::Launch;
use crate::snapshot::Snapshot;

/// Whole nodes cannot hit a ratio, so this much of the vCPUs concerned may be on the wrong side.
const TOLERANCE: f64 = 0.1;

#[derive(Clone, Copy)]
pub(super) struct NodeCpus<'a> {
    pub pool: &'a str,
    pub is_spot: bool,
    pub vcpus: f64,
}

impl<'a> NodeCpus<'a> {
    pub fn of_claim(claim: &'a NodeClaim, catalog: &Catalog) -> Self {
        let name = claim.state().instance_type.as_ref().or(claim
            .spec
            .offerings
            .first()
            .map(|it| &it.instance_type));
        Self::new(&claim.spec.node_pool, claim.spec.capacity_type, name, catalog)
    }

    pub fn of_launch(launch: &'a Launch, catalog: &Catalog) -> Self {
        Self::new(
            &launch.pool,
            launch.capacity_type,
            launch.offerings.first().map(|it| &it.instance_type),
            catalog,
        )
    }

    fn new(
        pool: &'a str,
        capacity_type: CapacityType,
        name: Option<&String>,
        catalog: &Catalog,
    ) -> Self {
        let vcpus = name.and_then(|name| catalog.get(name)).map_or(0.0, |it| it.vcpus.into());
        Self { pool, is_spot: capacity_type == CapacityType::Spot, vcpus }
    }
}

/// Whether any pool asks for a ratio.
fn matters(snapshot: &Snapshot) -> bool {
    snapshot.pools.iter().any(|pool| {
        pool.spec.share.is_some()
            || pool
                .spec
                .spot
                .as_ref()
                .is_some_and(|it| it.percentage.or(it.on_demand_base).is_some())
    })
}

/// As [`excess`], of the nodes that are staying and of these.
pub(super) fn excess_with(leaving: &[&NodeClaim], snapshot: &Snapshot) -> f64 {
    let leaving: Vec<_> =
        leaving.iter().map(|it| NodeCpus::of_claim(it, &snapshot.catalog)).collect();
    excess_after(&[], &leaving, snapshot)
}

/// As [`excess`], once the claims that are `gone` have given way to `more`.
pub(super) fn excess_after(gone: &[&str], more: &[NodeCpus], snapshot: &Snapshot) -> f64 {
    if !matters(snapshot) {
        return 0.0;
    }
    let gone = BTreeSet::from_iter(gone);
    let staying =
        snapshot.claims.iter().filter(|it| !it.is_leaving() && !gone.contains(&it.name()));
    let staying = staying.map(|claim| NodeCpus::of_claim(claim, &snapshot.catalog));
    excess(snapshot, &staying.chain(more.iter().copied()).collect::<Vec<_>>())
}

/// The vCPUs that are on the wrong side of a ratio, beyond the tolerance.
fn excess(snapshot: &Snapshot, units: &[NodeCpus]) -> f64 {
    // By weight: each pool's share, and its vCPUs.
    let mut sharing: BTreeMap<u32, Vec<(f64, f64)>> = BTreeMap::new();
    let mut excess = 0.0;
    for pool in &snapshot.pools {
        let own: Vec<_> =
            units.iter().filter(|unit| Some(unit.pool) == pool.metadata.name.as_deref()).collect();
        excess += of_spot(pool, &own);
        if let Some(share) = pool.spec.share {
            sharing
                .entry(pool.spec.weight.unwrap_or(0))
                .or_default()
                .push((share.into(), own.iter().map(|unit| unit.vcpus).sum()));
        }
    }
    let of_shares = |pools: &Vec<(f64, f64)>| {
        let (shares, total) =
            pools.iter().fold((0.0, 0.0), |sum, pool| (sum.0 + pool.0, sum.1 + pool.1));
        let misplaced: f64 =
            pools.iter().map(|(share, vcpus)| (vcpus - total * share / shares).max(0.0)).sum();
        (misplaced - total * TOLERANCE).max(0.0)
    };
    excess + sharing.values().map(of_shares).sum::<f64>()
}

fn of_spot(pool: &NodePool, units: &[&NodeCpus]) -> f64 {
    let Some(policy) = &pool.spec.spot else { return 0.0 };
    let sizes = |is_spot| {
        let mut sizes: Vec<_> =
            units.iter().filter(|unit| unit.is_spot == is_spot).map(|unit| unit.vcpus).collect();
        sizes.sort_by(f64::total_cmp);
        sizes
    };
    let (spot, on_demand, base) =
        (sizes(true), sizes(false), policy.on_demand_base.unwrap_or(0) as usize);
    let in_place_of_base: f64 = spot.iter().take(base.saturating_sub(on_demand.len())).sum();
    let spot: f64 = spot.iter().sum();
    // Which nodes are the base is not recorded, so the ratio holds if it does for some choice of
    // them.
    let beyond_base = on_demand.len().saturating_sub(base);
    let least: f64 = on_demand.iter().take(beyond_base).sum();
    let most: f64 = on_demand.iter().skip(base).sum();
    let off = policy.percentage.map_or(0.0, |percentage| {
        let wanted = f64::from(percentage) / 100.0;
        let too_few = (spot + least) * (wanted - TOLERANCE) - spot;
        let too_many = spot - (spot + most) * (wanted + TOLERANCE);
        too_few.max(too_many).max(0.0)
    });
    in_place_of_base + off
}
