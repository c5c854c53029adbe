//! What overlays, the class and the hour change about the choice of a node.

use drover_api::labels;
use serde_json::json;

use super::world::*;

#[test]
fn an_overlay_offers_its_resource_from_zero() {
    let mut world = World::plain();
    world.pods("shared", 4, asks(json!({"nvidia.com/gpu.shared": "1"})));
    assert!(world.plan().launches.is_empty());
    let requirements = [is(labels::INSTANCE_TYPE, &["g4dn.xlarge"])];
    world.add(
        "NodeOverlay",
        "slices",
        json!({"requirements": requirements, "capacity": {"nvidia.com/gpu.shared": "4"}}),
    );
    assert_eq!(types(&world.plan()), ["g4dn.xlarge"]);
}

#[test]
fn the_heaviest_overlay_sets_the_price() {
    let mut world = World::plain();
    let requirements = [is(labels::INSTANCE_TYPE, &["m5.large"])];
    world.add("NodeOverlay", "a", json!({"requirements": requirements, "price": "9"}));
    world.add(
        "NodeOverlay",
        "b",
        json!({"requirements": requirements, "priceAdjustment": "-50%", "weight": 2}),
    );
    let plan = world.pods("web", 1, json!({})).plan();
    assert_eq!((types(&plan), plan.cost_per_hour()), (vec!["m5.large"], 0.048));
}

#[test]
fn a_dear_disk_makes_for_fewer_nodes() {
    let mut world = World::plain();
    world.pods("web", 24, asks(json!({"cpu": "1800m", "memory": "1Gi"})));
    let before = world.plan().launches.len();
    let ebs =
        json!({"volumeSize": "2000Gi", "volumeType": "gp3", "iops": 16000, "throughput": 1000});
    world.class.spec.block_device_mappings =
        object(json!([{"deviceName": "/dev/xvda", "ebs": ebs}]));
    assert!(before > 1 && world.plan().launches.len() == 1, "{before}");
}

#[test]
fn minimums_and_shutdowns_follow_their_hours() {
    // NOW is at 08:00 UTC.
    let at = |hour: u32| json!({"schedule": format!("0 {hour} * * *"), "duration": "2h", "timeZone": "Europe/Berlin"});
    let minimum = |hour| json!([merged(at(hour), json!({"nodes": 3}))]);
    let headroom = |hour| json!([merged(at(hour), json!({"units": 1, "requests": {"cpu": "1"}}))]);
    let cases = [
        (json!({"scheduledMinNodes": minimum(8)}), 3),
        (json!({"scheduledMinNodes": minimum(7)}), 0),
        (json!({"headroom": headroom(9)}), 1),
        (json!({"headroom": headroom(10)}), 0),
        (json!({"minNodes": 2, "shutdownHours": [at(8)]}), 0),
        (json!({"minNodes": 2, "shutdownHours": [at(20)]}), 2),
    ];
    for (spec, nodes) in cases {
        let mut world = World::new();
        assert_eq!(
            world.pool("default", &[on_demand()], spec.clone()).plan().launches.len(),
            nodes,
            "{spec}"
        );
    }
}
