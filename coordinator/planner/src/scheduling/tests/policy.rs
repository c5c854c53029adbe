//! Weights, shares, spot, limits and spare capacity.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_api::labels::{ARCH, CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, ZONE};
use drover_api::{CapacityType, Condition};
use serde_json::{Value, json};

use super::generate::FAMILY;
use super::world::{
    NOW, World, ZONES, asks, by_zone, count, cpu, is, merged, object, on_demand, pools, refusal,
    required, spread, term, types,
};
use crate::outage::Scope;
use crate::output::{Launch, Provisioning, Purpose};

const NO_SPOT: Scope = Scope::Quota { capacity_type: CapacityType::Spot, group: None };

fn is_spot(launch: &Launch) -> bool {
    launch.capacity_type == CapacityType::Spot
}

fn one_to_a_node() -> Value {
    required("podAntiAffinity", term("web", HOSTNAME))
}

fn with_pool(rest: Value) -> World {
    let mut world = World::new();
    world.pool("default", &[is(ARCH, &["amd64"])], rest);
    world
}

fn part(world: &World, plan: &Provisioning, counted: impl Fn(&Launch) -> bool) -> f64 {
    assert!(plan.unschedulable.is_empty());
    world.vcpus(plan, counted) / world.vcpus(plan, |_| true)
}

#[test]
fn the_heaviest_pool_wins_even_if_dearer_and_the_next_takes_what_its_limit_leaves() {
    let mut world = World::plain();
    world.pool(
        "dear",
        &[on_demand(), is(INSTANCE_TYPE, &["m5dn.xlarge"])],
        json!({"weight": 10, "limits": {"cpu": 8}}),
    );
    assert_eq!(types(&world.pods("web", 3, cpu("1")).checked_plan()), ["m5dn.xlarge"]);
    let plan = world.pods("web", 20, cpu("1")).checked_plan();
    assert_eq!(
        plan.launches
            .iter()
            .filter(|it| it.pool == "dear")
            .map(|it| count(it, "web"))
            .collect::<Vec<_>>(),
        [3, 3]
    );
    assert!(plan.unschedulable.is_empty());
}

#[test]
fn a_spot_quota_sends_the_rest_to_the_on_demand_pool_in_the_next_plan() {
    let mut world = World::new();
    world.pool("spot", &[is(CAPACITY_TYPE, &["spot"])], json!({"weight": 100})).pool(
        "on-demand",
        &[on_demand()],
        json!({"weight": 10}),
    );
    let mut first = world.pods("web", 10, one_to_a_node()).checked_plan();
    assert_eq!((pools(&first), first.launches.len()), (vec!["spot"], 10));
    first.launches.truncate(5);
    world.record(&first);
    let second = world
        .outage(Scope::Quota {
            capacity_type: CapacityType::Spot,
            group: Some(drover_ec2::quota_group("m5.large", CapacityType::Spot).to_owned()),
        })
        .checked_plan();
    assert_eq!((pools(&second), second.launches.len()), (vec!["on-demand"], 5));
}

#[test]
fn a_broken_pool_holds_up_no_other_and_is_tried_again_later() {
    let mut world = World::new();
    world.pool("a", &[], json!({})).pool("b", &[], json!({})).outage(Scope::Pool("a".into()));
    for pool in ["a", "b"] {
        world.pods(pool, 1, json!({"nodeSelector": {"karpenter.sh/nodepool": pool}}));
    }
    let plan = world.checked_plan();
    assert_eq!(pools(&plan), ["b"]);
    assert!(refusal(&plan).1.starts_with(
        "pool a: pool a is unavailable (Refused), and is tried again at 2027-01-15T08:03:00Z"
    ));
    world.outages[0].until = NOW;
    assert_eq!(pools(&world.checked_plan()), ["a", "b"]);
}

#[test]
fn a_sold_out_offering_is_neither_chosen_nor_offered() {
    let mut world = World::plain();
    for zone in ZONES {
        world.outage(Scope::Offering {
            instance_type: "c6a.large".into(),
            zone: zone.into(),
            capacity_type: CapacityType::OnDemand,
        });
    }
    let plan = world.pods("web", 1, cpu("1")).checked_plan();
    assert_eq!(types(&plan), ["c5.large"]);
    assert!(plan.launches[0].offerings.iter().all(|it| it.instance_type != "c6a.large"));
}

#[test]
fn shares_split_vcpus_in_one_burst_and_one_pod_at_a_time() {
    let mut world = World::new();
    world.pool("arm", &[on_demand(), is(ARCH, &["arm64"])], json!({"share": 60}));
    world.pool("x86", &[on_demand(), is(ARCH, &["amd64"])], json!({"share": 40}));
    let mut burst = world.clone();
    let plan = burst
        .pods("web", 70, cpu("1"))
        .pods("api", 30, asks(json!({"cpu": "500m", "memory": "3Gi"})))
        .checked_plan();
    let arm = part(&burst, &plan, |it| it.pool == "arm");
    assert!((arm - 0.6).abs() < 0.03, "{arm}");
    let on_arm =
        (0..10).filter(|_| pools(&world.pods("web", 1, one_to_a_node()).settle()) == ["arm"]);
    assert_eq!(on_arm.count(), 6);
}

#[test]
fn the_spot_percentage_applies_above_the_on_demand_base() {
    for percentage in [0, 30, 70, 100] {
        let mut world = with_pool(json!({"spot": {"percentage": percentage}}));
        let plan = world.pods("web", 120, cpu("1")).checked_plan();
        let spot = part(&world, &plan, is_spot);
        assert!((spot * 100.0 - f64::from(percentage)).abs() < 3.0, "{spot} for {percentage}");
    }
    let mut world = World::new();
    world.pool(
        "default",
        &[is(INSTANCE_TYPE, &["m5.large"])],
        json!({"spot": {"percentage": 50, "onDemandBase": 2}}),
    );
    let plan = world.pods("web", 10, cpu("1")).checked_plan();
    assert_eq!(
        (plan.launches.len(), plan.launches.iter().filter(|it| is_spot(it)).count()),
        (10, 4)
    );
}

#[test]
fn the_spot_percentage_holds_in_a_pool_that_fills_up() {
    let mut world = with_pool(json!({"spot": {"percentage": 50}, "limits": {"cpu": 64}}));
    let plan = world.pods("web", 200, cpu("1")).plan();
    assert_eq!((world.vcpus(&plan, is_spot), world.vcpus(&plan, |_| true)), (32.0, 64.0));
}

#[test]
fn on_demand_stands_in_for_spot_unless_the_pool_forbids_it() {
    let plan = with_pool(json!({})).outage(NO_SPOT).pods("web", 2, cpu("1")).checked_plan();
    assert!(plan.unschedulable.is_empty() && !plan.launches.iter().any(is_spot));
    let plan = with_pool(json!({"spot": {"fallbackToOnDemand": false}}))
        .outage(NO_SPOT)
        .pods("web", 2, cpu("1"))
        .checked_plan();
    assert_eq!(
        refusal(&plan),
        (
            2,
            "pool default: no spot capacity is available, and spot.fallbackToOnDemand is false"
                .to_owned()
        )
    );
}

#[test]
fn spot_is_spread_over_types_and_zones() {
    let mut world = with_pool(json!({}));
    let plan = world.pods("web", 200, cpu("1")).checked_plan();
    assert!(plan.launches.iter().all(is_spot));
    for name in types(&plan) {
        assert!(
            part(&world, &plan, |it| it.offerings[0].instance_type == name) <= 0.4,
            "{:?}",
            types(&plan)
        );
    }
    for zone in ZONES {
        assert!((0.15..0.5).contains(&part(&world, &plan, |it| it.offerings[0].zone == zone)));
    }
}

#[test]
fn a_spot_type_that_is_often_taken_back_loses_to_a_slightly_dearer_one() {
    let mut world = World::new();
    for it in &mut Arc::make_mut(&mut world.catalog).instance_types {
        let (price, band) = if it.name == "m5.large" { (0.030, 4) } else { (0.032, 0) };
        it.spot.values_mut().for_each(|it| *it = price);
        it.interruption_band = Some(band);
    }
    world.pool("default", &[is(INSTANCE_TYPE, &["m5.large", "m6a.large"])], json!({}));
    assert_eq!(types(&world.pods("web", 1, cpu("1")).checked_plan()), ["m6a.large"]);
}

#[test]
fn reservations_are_filled_first_and_not_beyond_their_count() {
    let mut world = World::new();
    let subnets = ZONES.map(|zone| json!({"id": zone, "zone": zone, "zoneID": zone}));
    let reservation = json!({"id": "cr-1", "instanceType": "m5.large", "availabilityZone": ZONES[1], "availableInstanceCount": 2});
    let status = json!({"subnets": subnets, "capacityReservations": [reservation], "conditions": [Condition::met("Ready", NOW)]});
    world.class.status = Some(object(status));
    let plan = world.pool("default", &[], json!({})).pods("web", 3, one_to_a_node()).checked_plan();
    let reserved = |plan: &Provisioning| {
        plan.launches.iter().filter(|it| it.capacity_type == CapacityType::Reserved).count()
    };
    assert_eq!((reserved(&plan), plan.launches.len()), (2, 3));
    world.record(&plan);
    assert_eq!(reserved(&world.pods("web", 1, one_to_a_node()).checked_plan()), 0);
}

#[test]
fn a_limit_counts_claims_in_flight_and_goes_to_the_pods_that_matter_most() {
    let mut world = with_pool(json!({"limits": {"cpu": 16}}));
    let plan = world
        .pods("batch", 30, cpu("1"))
        .pods("api", 2, merged(cpu("6"), json!({"priority": 9})))
        .checked_plan();
    assert_eq!(plan.unschedulable[0].pods.workload, "default/batch");
    assert_eq!(refusal(&plan).1, "pool default: another node would exceed limits.cpu");
    world.record(&plan);
    assert!(world.plan().launches.is_empty());
}

#[test]
fn a_limit_on_nodes_makes_them_larger() {
    let mut world = World::new();
    let plan = world
        .pool("c5", &[on_demand(), is(FAMILY, &["c5"])], json!({"limits": {"nodes": 1}}))
        .pods("web", 9, cpu("1"))
        .checked_plan();
    assert_eq!((types(&plan), plan.unschedulable.len()), (vec!["c5.4xlarge"], 0));
}

#[test]
fn a_spread_that_a_limit_cuts_short_stays_even() {
    let mut world = World::new();
    world.pool(
        "default",
        &[on_demand(), is(INSTANCE_TYPE, &["m5.large"])],
        json!({"limits": {"nodes": 6}}),
    );
    let plan = world.pods("web", 30, spread("web", ZONE, json!({}))).checked_plan();
    assert_eq!((by_zone(&plan, "web"), refusal(&plan).0), ([2, 2, 2], 24));
}

#[test]
fn headroom_is_kept_given_up_to_pods_and_restored() {
    let mut world = World::new();
    world.pool(
        "default",
        &[on_demand(), is(INSTANCE_TYPE, &["m5.xlarge"])],
        json!({"headroom": [{"units": 2, "requests": {"cpu": "3"}}]}),
    );
    let first = world.settle();
    assert_eq!(
        first.launches.iter().map(|it| (it.purpose, it.pods.len())).collect::<Vec<_>>(),
        [(Purpose::Headroom, 0); 2]
    );
    let idle = world.plan();
    assert_eq!((idle.launches.len(), idle.needed.len()), (0, 2));
    let taken = world.pods("web", 1, cpu("2")).settle();
    assert_eq!(
        (taken.placements.len(), taken.launches.len(), taken.launches[0].purpose),
        (1, 1, Purpose::Headroom)
    );
    world.pods.clear();
    assert_eq!(world.plan().needed.len(), 2);
}

#[test]
fn headroom_by_percentage_and_in_gpus_leaves_that_much_free() {
    let mut world = with_pool(
        json!({"headroom": [{"percentage": 25}, {"units": 1, "requests": {"nvidia.com/gpu": 1}}]}),
    );
    world.pods("web", 40, cpu("1")).settle();
    assert!(world.plan().launches.is_empty());
    let plan = world
        .pods("web", 10, cpu("1"))
        .pods("model", 1, asks(json!({"nvidia.com/gpu": "1"})))
        .checked_plan();
    assert!(plan.unschedulable.is_empty() && plan.launches.iter().all(|it| it.pods.is_empty()));
}

#[test]
fn spare_capacity_that_a_limit_forbids_is_reported() {
    let plan = with_pool(json!({"minNodes": 3, "limits": {"nodes": 2}})).checked_plan();
    let [short] = plan.shortfalls.as_slice() else { panic!("{:?}", plan.shortfalls) };
    assert_eq!((plan.launches.len(), short.missing, short.purpose), (2, 1, Purpose::MinNodes));
    assert_eq!(short.reason.to_string(), "pool default: another node would exceed limits.nodes");
}

#[test]
fn min_nodes_counts_nodes_with_pods_and_keeps_just_enough_empty_ones() {
    let mut world = with_pool(json!({"minNodes": 3}));
    assert_eq!(world.pods("web", 2, one_to_a_node()).settle().launches.len(), 3);
    world.pods("web", 3, one_to_a_node()).settle();
    world.pods.clear();
    assert_eq!(
        (world.claims.len(), world.plan().needed.values().collect::<Vec<_>>()),
        (5, vec![&Purpose::MinNodes; 3])
    );
}

#[test]
fn a_pool_with_replicas_has_exactly_that_many_nodes() {
    let mut world = World::new();
    world.pool("fixed", &[is(INSTANCE_TYPE, &["m5.xlarge"])], json!({"replicas": 3}));
    let plan = world.pods("web", 10, spread("web", HOSTNAME, json!({}))).settle();
    let counts: BTreeMap<_, _> =
        plan.launches.iter().map(|it| (count(it, "web"), it.purpose)).collect();
    assert_eq!((plan.launches.len(), counts), (3, BTreeMap::from([(3, Purpose::Replicas)])));
    assert_eq!(
        refusal(&plan),
        (1, "pool fixed: it has a fixed number of nodes, and none has room".to_owned())
    );
    let emptied = world.claims[1].name().to_owned();
    world.pods.retain(|pod| {
        pod.spec.as_ref().unwrap().node_name.as_ref().is_some_and(|it| *it != emptied)
    });
    world.pools[0].spec.replicas = Some(2);
    assert_eq!(world.plan().surplus, [emptied]);
}
