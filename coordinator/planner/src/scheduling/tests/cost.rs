//! Plans are cheap, and offer EC2 a choice.

use std::sync::Arc;

use drover_api::labels::{CAPACITY_TYPE, INSTANCE_TYPE};
use fastrand::Rng;
use serde_json::json;

use super::generate::FAMILY;
use super::world::{World, asks, cpu, is, on_demand, refusal, types};
use drover_ec2::Sizing;

#[test]
fn two_small_nodes_are_chosen_where_one_large_costs_more() {
    let mut world = World::new();
    for it in &mut Arc::make_mut(&mut world.catalog).instance_types {
        let price = if it.name == "m5dn.2xlarge" { 0.2903 } else { 0.1348 };
        it.spot.values_mut().for_each(|it| *it = price);
        it.interruption_band = Some(1);
    }
    world.pool(
        "spot",
        &[is(CAPACITY_TYPE, &["spot"]), is(INSTANCE_TYPE, &["m5dn.xlarge", "m5dn.2xlarge"])],
        json!({}),
    );
    let plan = world.pods("web", 2, asks(json!({"cpu": "3", "memory": "4Gi"}))).checked_plan();
    assert_eq!((types(&plan), plan.cost_per_hour()), (vec!["m5dn.xlarge"; 2], 0.2696));
}

#[test]
fn nine_pods_do_not_get_a_node_of_sixteen_cpus() {
    let mut world = World::new();
    let plan = world
        .pool("c5", &[on_demand(), is(FAMILY, &["c5"])], json!({}))
        .pods("web", 9, cpu("1"))
        .checked_plan();
    assert!((plan.cost_per_hour() - 0.51).abs() < 1e-9, "{:?}", types(&plan));
}

/// The cheapest way to hold some pods, by trying every way to divide them.
fn optimum(world: &World, pods: &[[i64; 2]]) -> f64 {
    let sizing = Sizing::new(&world.class.spec);
    let types = world.catalog.instance_types.iter().filter(|it| it.arch == "amd64");
    let rooms: Vec<_> = types.map(|it| (it.on_demand, sizing.of(it).allocatable)).collect();
    let mut best = vec![0.0; 1 << pods.len()];
    for set in 1..best.len() {
        let total = |dim: usize| {
            (0..pods.len()).filter(|pod| set >> pod & 1 == 1).map(|pod| pods[pod][dim]).sum::<i64>()
        };
        let (cpu, memory) = (total(0), total(1) << 20);
        let holding =
            rooms.iter().filter(|(_, room)| cpu <= room.get("cpu") && memory <= room.get("memory"));
        let divided =
            (1..set).filter(|part| part & set == *part).map(|part| best[part] + best[set - part]);
        best[set] = holding.map(|(price, _)| *price).chain(divided).fold(f64::INFINITY, f64::min);
    }
    best[best.len() - 1]
}

#[test]
fn small_plans_are_as_cheap_as_an_exhaustive_search_finds() {
    let (mut planned, mut least) = (0.0, 0.0);
    for seed in 0..25 {
        let mut random = Rng::with_seed(seed);
        let pods: Vec<_> =
            (0..8).map(|_| [random.i64(1..50) * 100, random.i64(1..100) * 128]).collect();
        let mut world = World::plain();
        for (index, [cpu, memory]) in pods.iter().enumerate() {
            world.pods(
                &format!("app{index}"),
                1,
                asks(json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")})),
            );
        }
        let (cost, optimum) = (world.checked_plan().cost_per_hour(), optimum(&world, &pods));
        assert!(
            cost > optimum - 1e-9 && cost < optimum * 1.05,
            "seed {seed}: {cost} against {optimum}"
        );
        (planned, least) = (planned + cost, least + optimum);
    }
    assert!(planned < least * 1.005, "{planned} against {least}");
}

#[test]
fn hundreds_of_pod_sizes_fill_their_nodes() {
    let (mut world, mut random) = (World::plain(), Rng::with_seed(7));
    for index in 0..600 {
        let requests = json!({"cpu": format!("{}m", random.u32(100..4000)), "memory": format!("{}Mi", random.u32(200..10_000))});
        world.pods(&format!("app{index}"), 1, asks(requests));
    }
    let plan = world.plan();
    let cpu =
        |of: fn(&crate::output::Launch) -> i64| plan.launches.iter().map(of).sum::<i64>() as f64;
    let used = cpu(|it| it.requested.get("cpu")) / cpu(|it| it.size.allocatable.get("cpu"));
    assert!(plan.unschedulable.is_empty() && (0.97..=1.0).contains(&used), "{used}");
}

#[test]
fn a_launch_offers_other_types_and_zones_but_no_accelerator_and_nothing_far_dearer() {
    let plan = World::plain().pods("web", 3, cpu("1")).checked_plan();
    let [launch] = plan.launches.as_slice() else { panic!("{:?}", types(&plan)) };
    assert_eq!(launch.offerings[0].instance_type, "c6a.xlarge");
    assert!(launch.offerings.len() >= 15);
    assert!(launch.offerings.is_sorted_by(|a, b| a.price_per_hour <= b.price_per_hour));
    assert!(
        launch
            .offerings
            .iter()
            .all(|it| it.price_per_hour <= 0.306 && !it.instance_type.starts_with(['g', 'i']))
    );
}

#[test]
fn a_cheap_accelerator_is_not_bought_for_pods_that_have_no_use_for_it() {
    let mut world = World::plain();
    Arc::make_mut(&mut world.catalog)
        .instance_types
        .iter_mut()
        .filter(|it| it.gpu.is_some())
        .for_each(|it| it.on_demand /= 20.0);
    world.pods("web", 40, cpu("3")).pods("model", 1, asks(json!({"nvidia.com/gpu": "1"})));
    assert_eq!(types(&world.checked_plan()).iter().filter(|it| it.starts_with("g4dn")).count(), 1);
}

#[test]
fn min_values_keeps_each_node_small_enough_for_that_many_families() {
    let allowed =
        [on_demand(), is(INSTANCE_TYPE, &["c6a.8xlarge", "c6a.large", "c5.xlarge", "r6a.large"])];
    let flexible = json!({"key": FAMILY, "operator": "Exists", "minValues": 3});
    let mut world = World::new();
    world.pool("default", &[&allowed[..], &[flexible]].concat(), json!({}));
    let plan = world.pods("web", 20, cpu("1")).pods("big", 1, cpu("3")).checked_plan();
    assert_eq!(types(&plan), ["c6a.large"; 20]);
    assert!(refusal(&plan).1.contains("fewer than 3 values of karpenter.k8s.aws/instance-family"));
}
