//! Pods that are of use only together, and buffers.

use std::collections::BTreeSet;

use drover_api::autoscaling::{ATOMIC_SCALE_UP, CHECK_CAPACITY};
use drover_api::labels;
use serde_json::{Value, json};

use super::world::*;
use crate::outage::Scope;

/// Each pod takes a node of its own.
fn world(limit: u32) -> World {
    let mut world = World::new();
    world.pool(
        "default",
        &[on_demand(), is(labels::INSTANCE_TYPE, &["m5.large"])],
        json!({"limits": {"nodes": limit.to_string()}}),
    );
    world
}

fn members(world: &mut World, count: usize, annotation: &str) {
    world.pods_with("job", count, json!({"metadata": {"annotations": {annotation: "job"}}, "spec": {"schedulerName": "other"}}));
}

#[test]
fn a_gang_gets_all_its_nodes_or_none() {
    for annotation in ["scheduling.k8s.io/group-name", "pod-group-name"] {
        for (limit, nodes) in [(4, 4), (3, 0)] {
            let mut world = world(limit);
            members(world.add("PodGroup", "job", json!({"minMember": 4})), 4, annotation);
            assert_eq!(world.checked_plan().launches.len(), nodes);
        }
    }
}

#[test]
fn what_a_gang_cannot_use_goes_to_other_pods() {
    let mut world = world(3);
    world.add("PodGroup", "job", json!({"schedulingPolicy": {"gang": {"minCount": 4}}}));
    world.pods("job", 4, json!({"schedulingGroup": {"podGroupName": "job"}})).pods(
        "web",
        3,
        json!({}),
    );
    let plan = world.plan();
    assert_eq!((by_zone(&plan, "web").iter().sum::<u32>(), by_zone(&plan, "job")), (3, [0; 3]));
}

#[test]
fn a_gang_that_asks_for_one_zone_has_no_offering_in_another() {
    let mut world = world(10);
    world.add(
        "PodGroup",
        "job",
        json!({"minMember": 4, "topologyConstraint": {"requiredTopologyLevel": labels::ZONE}}),
    );
    members(world.outage(Scope::ZonalShift(ZONES[0].to_owned())), 4, "pod-group-name");
    let plan = world.plan();
    let zones: BTreeSet<_> =
        plan.launches.iter().flat_map(|it| it.offerings.iter()).map(|it| &it.zone).collect();
    assert_eq!((plan.launches.len(), zones.len()), (4, 1));
    assert_ne!(*zones.first().unwrap(), ZONES[0]);
}

fn with_template(mut world: World, spec: Value) -> World {
    let metadata = json!({"name": "model", "namespace": "default"});
    world.others.push(json!({"kind": "PodTemplate", "metadata": metadata, "template": {"spec": merged(cpu("1"), spec)}}));
    world
}

#[test]
fn a_request_launches_only_if_its_class_says_so_and_all_of_it_fits() {
    for (class, limit, nodes) in
        [(ATOMIC_SCALE_UP, 5, 5), (ATOMIC_SCALE_UP, 4, 0), (CHECK_CAPACITY, 5, 0), ("other", 5, 0)]
    {
        let mut world = with_template(world(limit), json!({}));
        let sets = json!([{"podTemplateRef": {"name": "model"}, "count": 5}]);
        world.add(
            "ProvisioningRequest",
            "job",
            json!({"provisioningClassName": class, "podSets": sets}),
        );
        assert_eq!(world.plan().launches.len(), nodes, "{class}");
    }
}

#[test]
fn a_buffer_follows_its_pods_constraints_and_yields_to_real_pods() {
    let mut world = with_template(world(3), json!({"nodeSelector": {labels::ZONE: ZONES[2]}}));
    world.add(
        "CapacityBuffer",
        "spare",
        json!({"podTemplateRef": {"name": "model"}, "replicas": 2}),
    );
    let zones: Vec<_> =
        world.plan().launches.iter().map(|it| it.offerings[0].zone.clone()).collect();
    assert_eq!(zones, [ZONES[2]; 2]);
    let plan = world.pods("web", 2, json!({})).plan();
    assert!(plan.unschedulable.is_empty());
    assert_eq!((plan.launches.len(), plan.shortfalls[0].missing), (3, 1));
}
