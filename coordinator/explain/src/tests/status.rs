use drover_api::NodeRollout;

use super::*;
use crate::Status;
use crate::status::{Health, HealthCounts};

#[test]
fn the_totals_count_drovers_nodes_and_no_others() {
    let mut world = World::new();
    world.running("a").node("foreign", json!({}));
    world.node("b", json!({"status": {"capacity": {"cpu": "12"}}}));
    world.claim("b", json!({"spec": {"capacityType": "spot"}, "status": {"pricePerHour": 0.1}}));
    world.pod("1", Some("a"), "2", json!({})).pod("2", Some("foreign"), "2", json!({}));
    world.pod("3", None, "1", json!({})).pod(
        "4",
        Some("a"),
        "2",
        json!({"status": {"phase": "Succeeded"}}),
    );
    let status = Status::of(&world.0, [], now());
    let total = &status.total;
    assert_eq!((total.nodes, total.pods, total.cost_per_hour), (2, 1, 0.292));
    assert_eq!((total.spot_share, total.cpu.share()), (Some(0.75), Some(0.25)));
    assert_eq!((status.other_nodes, status.pending_pods), (1, 1));
    assert_eq!(status.pools[0].totals, *total);
}

#[test]
fn a_silent_node_is_neither_healthy_nor_faulty() {
    let mut world = World::new();
    let condition = |kind, status| json!({"type": kind, "status": status, "reason": "Why"});
    for (name, conditions) in [
        ("fine", json!([met("Ready"), met("StorageReady"), condition("GpuProblem", "False")])),
        ("silent", json!([condition("Ready", "Unknown"), condition("GpuProblem", "False")])),
        ("gpu", json!([met("Ready"), condition("GpuProblem", "True")])),
        ("down", json!([condition("Ready", "False")])),
    ] {
        let status = json!({"conditions": conditions, "allocatable": {"nvidia.com/gpu": "1"}});
        world.node(name, json!({"status": status})).claim(name, json!({}));
    }
    let status = Status::of(&world.0, [], now());
    let health: Vec<_> = status.nodes.iter().map(|it| it.health).collect();
    assert_eq!(health, [Health::Healthy, Health::Unknown, Health::Faulty, Health::Faulty]);
    assert_eq!(status.total.gpu_health, HealthCounts { healthy: 1, faulty: 1, unknown: 2 });
}

#[test]
fn a_deleted_pool_is_listed_while_its_nodes_cost_money() {
    let mut world = World::new();
    world.running("a").0.pools.clear();
    let pool = &Status::of(&world.0, [], now()).pools[0];
    assert_eq!(
        (pool.ready, pool.problems[0].reason.as_str(), pool.totals.cost_per_hour),
        (false, "Deleted", 0.192)
    );
}

#[test]
fn a_failed_roll_is_still_shown_after_its_rollback_has_succeeded() {
    let mut world = World::new();
    for (number, phase, end) in [
        (1, "Succeeded", Some(EARLIER)),
        (2, "Failed", Some(NOW)),
        (3, "Succeeded", Some(NOW)),
        (4, "Canary", None),
    ] {
        let rollout = json!({"metadata": {"name": format!("default-{number}")}, "spec": {"nodePool": "default"}});
        let rollout: NodeRollout =
            made(rollout, json!({"status": {"phase": phase, "finishedAt": end}}));
        world.0.rollouts.push(Arc::new(rollout));
    }
    let shown: Vec<_> =
        Status::of(&world.0, [], now()).rollouts.into_iter().map(|it| it.name).collect();
    assert_eq!(shown, ["default-4", "default-2", "default-3"]);
}
