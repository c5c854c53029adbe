//! The bill under commitments, against an optimum that shares no code with the planner.

use std::sync::Arc;

use crate::catalog::{Catalog, InstanceType};
use drover_api::labels;
use drover_api::nodeclaim::CapacityType;
use drover_ec2::Sizing;
use serde_json::json;

use super::world::*;
use crate::cluster::Resources;

const TYPES: [&str; 6] =
    ["m5.large", "m5.2xlarge", "m6a.large", "m6a.xlarge", "c6a.xlarge", "c6a.4xlarge"];

/// drover pays to avoid interruptions and to spread spot over types, which an optimum of the bill
/// would not. So no type has a record of interruptions here, and each has three twins.
fn catalog() -> Arc<Catalog> {
    let mut catalog = drover_ec2::built_in_catalog();
    let twins = TYPES.iter().flat_map(|name| {
        let it = catalog.get(name).unwrap();
        ["", "b", "c", "d"].map(|mark| InstanceType {
            name: format!("{name}{mark}"),
            interruption_band: Some(0),
            ..it.clone()
        })
    });
    catalog.instance_types = twins.collect();
    catalog.instance_types.sort_by(|a, b| a.name.cmp(&b.name));
    Arc::new(catalog)
}

/// A plan for one family or for all.
struct SavingsPlan {
    family: Option<&'static str>,
    amount: f64,
    discount: f64,
}

impl SavingsPlan {
    /// What the plan and the on-demand use that it may cover cost together.
    fn bill(&self, listed: f64) -> f64 {
        self.amount + (listed - self.amount / (1.0 - self.discount)).max(0.0)
    }

    fn covers(&self, name: &str) -> bool {
        self.family.is_none_or(|family| name.split('.').next() == Some(family))
    }
}

/// By number of pods, the least that some nodes cost, each of so many pods at a price.
fn cheapest(nodes: &[(usize, f64)], pods: usize) -> Vec<f64> {
    let mut least = vec![0.0];
    for count in 1..=pods {
        let ways = nodes
            .iter()
            .filter(|it| it.0 > 0)
            .map(|(holds, price)| price + least[count.saturating_sub(*holds)]);
        least.push(ways.fold(f64::INFINITY, f64::min));
    }
    least
}

#[test]
fn the_bill_is_within_two_percent_of_the_optimum() {
    let (catalog, mut worst) = (catalog(), Vec::new());
    for seed in 0..60 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (pods, millicores, mib) =
            (random.usize(150..400), random.i64(2..16) * 100, random.i64(2..24) * 128);
        let plan = SavingsPlan {
            family: random.choice([None, Some("m5"), Some("c6a")]).unwrap(),
            amount: f64::from(random.u32(5..60)) / 10.0,
            discount: f64::from(random.u32(20..50)) / 100.0,
        };
        let has_spot = random.u8(..4) > 0;
        let mut world = World::new();
        let bought = is(labels::CAPACITY_TYPE, &["on-demand", "spot"][..=usize::from(has_spot)]);
        world.pool("default", &[bought], json!({})).catalog = Arc::clone(&catalog);
        world.pods(
            "web",
            pods,
            asks(json!({"cpu": format!("{millicores}m"), "memory": format!("{mib}Mi")})),
        );
        let kind =
            if plan.family.is_some() { "EC2InstanceSavingsPlan" } else { "ComputeSavingsPlan" };
        world.add("Commitment", "plan", json!({"type": kind, "family": plan.family, "dollarsPerHour": plan.amount, "discountPercentage": plan.discount * 100.0}));

        let (mut covered, mut others) = (Vec::new(), Vec::new());
        for it in TYPES.map(|name| world.catalog.get(name).unwrap()) {
            let room = Sizing::new(&world.class.spec).of(it).allocatable;
            let holds = (room.get(Resources::CPU) / millicores)
                .min(room.get(Resources::MEMORY) / (mib << 20))
                .min(room.get(Resources::PODS)) as usize;
            if plan.covers(&it.name) { &mut covered } else { &mut others }
                .push((holds, it.on_demand));
            others.extend(it.spot.values().filter(|_| has_spot).map(|price| (holds, *price)));
        }
        let (covered, others) = (cheapest(&covered, pods), cheapest(&others, pods));
        let optimum = (0..=pods)
            .map(|it| plan.bill(covered[it]) + others[pods - it])
            .fold(f64::INFINITY, f64::min);

        let (mut listed, mut rest) = (0.0, 0.0);
        for launch in world.checked_plan().launches {
            let chosen = &launch.offerings[0];
            let is_covered = launch.capacity_type == CapacityType::OnDemand
                && plan.covers(&chosen.instance_type);
            *if is_covered { &mut listed } else { &mut rest } += chosen.price_per_hour;
        }
        let ratio = (plan.bill(listed) + rest) / optimum;
        worst.extend((!(0.9999..=1.02).contains(&ratio)).then_some((
            seed,
            has_spot,
            plan.family,
            ratio,
        )));
    }
    assert_eq!(worst, []);
}

#[test]
fn zonal_reserved_instances_are_filled_until_they_end() {
    for (until, filled) in [("2030-01-01T00:00:00Z", 2), ("2020-01-01T00:00:00Z", 0)] {
        let mut world = World::new();
        world
            .pool("default", &[is(labels::CAPACITY_TYPE, &["on-demand", "spot"])], json!({}))
            .pods("web", 20, json!({}));
        let spec = json!({"type": "ReservedInstances", "instanceType": "m5.xlarge", "count": 2, "zone": ZONES[1], "until": until});
        let plan = world.add("Commitment", "reserved", spec).checked_plan();
        let on_demand =
            plan.launches.iter().filter(|it| it.capacity_type == CapacityType::OnDemand);
        let bought: Vec<_> = on_demand
            .map(|it| (it.offerings[0].instance_type.as_str(), it.offerings[0].zone.as_str()))
            .collect();
        assert_eq!(bought, vec![("m5.xlarge", ZONES[1]); filled]);
    }
}
