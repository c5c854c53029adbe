//! Planning again and again while nodes boot, leave and turn out other than predicted.

use drover_api::labels::{HOSTNAME, INSTANCE_TYPE, STARTING_TAINT, ZONE};
use drover_api::nodeclaim::Departure;
use fastrand::Rng;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use serde_json::json;

use super::generate::FAMILY;
use super::world::{
    NOW, World, asks, cpu, is, merged, object, on_demand, required, spread, term, types,
};
use crate::scheduling::schedule_without;

/// Makes the newest node and its claim report an allocatable memory of their own.
fn report_memory(world: &mut World, amount: &str) {
    let node = world.nodes.last_mut().unwrap().status.as_mut().unwrap();
    node.allocatable.as_mut().unwrap().insert("memory".into(), object(json!(amount)));
    let claim = world.claims.last_mut().unwrap().status.as_mut().unwrap();
    claim.allocatable.insert("memory".into(), amount.parse().unwrap());
}

#[test]
fn a_tight_plan_needs_no_further_launch_at_any_point_while_its_pods_arrive() {
    let (mut world, mut random) = (World::plain(), Rng::with_seed(3));
    world.daemon("logs", cpu("100m"));
    for index in 0..24 {
        let (app, cpu) = (format!("app{index}"), 100 << random.u32(..6));
        let rule = [
            spread(&app, ZONE, json!({})),
            required("podAntiAffinity", term(&app, HOSTNAME)),
            json!({}),
            json!({}),
        ];
        let requests = asks(
            json!({"cpu": format!("{cpu}m"), "memory": format!("{}Mi", cpu << random.u32(..4))}),
        );
        world.pods(&app, random.usize(1..9), merged(requests, rule[index % 4].clone()));
    }
    let plan = world.checked_plan();
    let launched = world.record(&plan);
    assert!(world.plan().launches.is_empty());
    world.boot(|offerings| random.usize(..offerings));
    let seats = World::seats(&plan, &launched);
    for node in &launched {
        let next = world.plan();
        assert!(next.launches.is_empty() && next.unschedulable.is_empty());
        world.bind(&seats.clone().into_iter().filter(|(_, seat)| seat == node).collect());
    }
    assert_eq!(world.plan(), Default::default());
}

#[test]
fn a_node_that_is_smaller_than_predicted_costs_one_launch() {
    let mut world = World::new();
    world.class.spec.kubelet = Some(object(json!({"maxPods": 110})));
    let from_xlarge =
        json!({"key": "karpenter.k8s.aws/instance-cpu", "operator": "Gte", "values": ["4"]});
    world.pool("default", &[on_demand(), is(FAMILY, &["c5n"]), from_xlarge], json!({}));
    let first = world.pods("web", 1, asks(json!({"memory": "9037933121"}))).plan();
    assert_eq!(types(&first), ["c5n.xlarge"]);
    world.record(&first);
    world.boot(|_| 0);
    report_memory(&mut world, "8739468Ki");
    let second = world.plan();
    assert_eq!((types(&second), second.needed.len()), (vec!["c5n.2xlarge"], 0));
    // The lesson outlives the node, but not a change to the class.
    world.observed.learn(&world.claims.pop().unwrap());
    world.nodes.clear();
    assert_eq!(types(&world.plan()), ["c5n.2xlarge"]);
    world.class.spec.user_data = Some("#!/bin/sh".into());
    assert_eq!(types(&world.plan()), ["c5n.xlarge"]);
}

#[test]
fn one_small_node_puts_other_types_of_its_size_in_doubt() {
    let mut world = World::plain();
    let first = world.pods("web", 1, asks(json!({"memory": "6800Mi"}))).plan();
    assert_eq!(types(&first), ["m6a.large"]);
    world.record(&first);
    world.boot(|_| 0);
    report_memory(&mut world, "6500Mi");
    assert_eq!(types(&world.plan()), ["r6a.large"]);
}

#[test]
fn a_node_that_is_larger_than_predicted_is_filled_next_time() {
    let mut world = World::new();
    world.pool("default", &[on_demand(), is(INSTANCE_TYPE, &["r6a.32xlarge"])], json!({}));
    let large = asks(json!({"memory": "240954Mi"}));
    assert_eq!(world.clone().pods("db", 4, large.clone()).plan().launches.len(), 2);
    world.pods("first", 1, cpu("127")).settle();
    report_memory(&mut world, "1005000Mi");
    assert_eq!(
        world
            .pods("db", 4, merged(large, required("podAntiAffinity", term("first", HOSTNAME))))
            .plan()
            .launches
            .len(),
        1
    );
}

#[test]
fn a_node_counts_as_booting_until_its_own_object_shows_it_open() {
    let mut world = World::plain();
    let plan = world.pods("model", 1, asks(json!({"nvidia.com/gpu": "1"}))).plan();
    world.record(&plan);
    world.boot(|_| 0);
    let status = world.nodes[0].status.as_mut().unwrap();
    for list in [&mut status.capacity, &mut status.allocatable] {
        list.as_mut().unwrap().remove("nvidia.com/gpu");
    }
    assert_eq!(world.plan().placements, []);
    world.nodes[0].spec.as_mut().unwrap().taints =
        Some(object(json!([{"key": STARTING_TAINT, "effect": "NoSchedule"}])));
    let plan = world.plan();
    assert!(plan.launches.is_empty() && !plan.placements[0].open);
}

#[test]
fn the_pods_of_a_leaving_node_get_room_at_once_and_only_once() {
    let mut world = World::plain();
    world.pods("web", 3, cpu("1")).settle();
    let old = world.claims[0].name().to_owned();
    let hypothetical = schedule_without(&world.snapshot(), NOW, &[&old]);
    world.claims[0].status.as_mut().unwrap().departure =
        Some(Departure::new("SpotInterruption", "", NOW));
    let plan = world.checked_plan();
    assert_eq!((types(&plan), &plan), (vec!["c6a.xlarge"], &hypothetical));
    world.record(&plan);
    // Two are evicted, and replaced by pods that are pending.
    world.pods[..2].iter_mut().for_each(|pod| pod.metadata.deletion_timestamp = Some(Time(NOW)));
    let plan = world.pods("web", 2, cpu("1")).plan();
    assert!(plan.launches.is_empty() && plan.nodes_awaiting_room().contains(old.as_str()));
    world.boot(|_| 0);
    let plan = world.checked_plan();
    assert!(plan.launches.is_empty() && plan.nodes_awaiting_room().is_empty());
}

#[test]
fn a_pod_that_the_scheduler_has_not_tried_causes_no_launch() {
    assert_eq!(
        World::plain().pods_with("web", 1, json!({"status": {"conditions": []}})).plan(),
        Default::default()
    );
}

#[test]
fn a_nomination_is_a_preemption_only_while_a_victim_is_ending() {
    let mut world = World::plain();
    world.pods("batch", 1, cpu("1500m")).settle();
    let nominated =
        json!({"spec": {"priority": 5}, "status": {"nominatedNodeName": world.claims[0].name()}});
    assert_eq!(world.pods_with("api", 1, nominated).plan().launches.len(), 1);
    world.pods[0].metadata.deletion_timestamp = Some(Time(NOW));
    assert_eq!(world.plan(), Default::default());
}

#[test]
fn a_pod_with_a_reservation_stays_planned_for_its_node() {
    let mut world = World::plain();
    let plan = world.pods("web", 3, required("podAntiAffinity", term("web", HOSTNAME))).plan();
    let launched = world.record(&plan);
    world.boot(|_| 0);
    let toleration = json!([{"key": drover_api::labels::RESERVED_TAINT, "value": launched[2]}]);
    world.pods[0].spec.as_mut().unwrap().tolerations = serde_json::from_value(toleration).unwrap();
    assert_eq!(
        World::seats(&world.checked_plan(), &[])[world.pods[0].metadata.name.as_ref().unwrap()],
        launched[2]
    );
}

#[test]
fn a_daemon_is_taken_to_need_what_its_real_pods_were_given() {
    let mut world = World::plain();
    world.daemon("logs", cpu("100m")).pods("web", 1, cpu("1500m"));
    assert_eq!(types(&world.plan()), ["c6a.large"]);
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "logs", "uid": "", "controller": true});
    world.pods_with(
        "logs",
        1,
        json!({"metadata": {"ownerReferences": [owner]}, "spec": cpu("600m")}),
    );
    assert_eq!(types(&world.plan()), ["c6a.xlarge"]);
}
