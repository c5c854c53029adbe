use drover_api::CapacityType;

use super::*;
use crate::comparison::{Comparison, for_cluster};

fn labelled(labels: Value) -> Value {
    json!({"metadata": {"labels": labels}})
}

fn compare(world: &mut World) -> Comparison {
    world.0.catalog = Arc::new(for_cluster(drover_ec2::built_in_catalog(), &world.0));
    Comparison::of(&world.0, now())
}

fn kept(comparison: &Comparison) -> Vec<&str> {
    comparison.kept.iter().map(|it| it.node.as_str()).collect()
}

#[test]
fn three_idle_nodes_of_a_pool_become_one_and_the_others_stay() {
    let mut world = World::new();
    for name in ["a", "b", "c"] {
        world.node(name, labelled(json!({"karpenter.sh/nodepool": "default"})));
        world.pod(name, Some(name), "500m", json!({}));
    }
    world.node("system", json!({})).pod("dns", Some("system"), "3", json!({}));
    world.node("fargate", labelled(json!({"node.kubernetes.io/instance-type": "fargate"})));
    let comparison = compare(world.pod("pending", None, "30", json!({})));
    assert_eq!((comparison.current.nodes, comparison.current.cost_per_hour), (4, 0.768));
    // An m5.large, and the system node.
    assert_eq!((comparison.proposed.nodes, comparison.proposed.cost_per_hour), (2, 0.288));
    assert_eq!((comparison.saving_per_hour, comparison.pending_pods), (0.48, 1));
    assert_eq!(kept(&comparison), ["fargate", "system"]);
}

#[test]
fn a_node_stays_in_the_bill_when_one_of_its_pods_could_go_nowhere_else() {
    let mut world = World::new();
    world.node("a", json!({})).pod("free", Some("a"), "1", json!({}));
    world.pod("tied", Some("a"), "1", json!({"spec": {"nodeSelector": {"disk": "fast"}}}));
    let comparison = compare(&mut world);
    assert_eq!((comparison.saving_per_hour, kept(&comparison)), (0.0, vec!["a"]));
    assert!(comparison.plan.launches.is_empty());
}

#[test]
fn without_pools_no_pod_is_moved_to_spot_to_another_architecture_or_to_a_burstable_type() {
    let mut world = World::without_drover();
    let elsewhere = |mut labels: Value| {
        labels["topology.kubernetes.io/zone"] = "eu-west-1b".into();
        labelled(labels)
    };
    world.node("a", elsewhere(json!({"eks.amazonaws.com/nodegroup": "main", "team": "red"})));
    world.node("b", elsewhere(json!({"eks.amazonaws.com/nodegroup": "cheap", "eks.amazonaws.com/capacityType": "SPOT"})));
    world.node("c", elsewhere(json!({"node-role.kubernetes.io/control-plane": ""})));
    world.pod("1", Some("a"), "1", json!({"spec": {"nodeSelector": {"team": "red"}}}));
    world.pod("2", Some("a"), "100m", json!({})).pod("3", Some("b"), "1", json!({}));
    let comparison = compare(&mut world);
    let launches = &comparison.plan.launches;
    let shapes: Vec<_> = launches
        .iter()
        .map(|it| (it.pool.as_str(), it.capacity_type, it.pods.iter().map(|set| set.count).sum()))
        .collect();
    assert_eq!(shapes, [("cheap", CapacityType::Spot, 1), ("main", CapacityType::OnDemand, 2)]);
    for offering in launches.iter().flat_map(|it| it.offerings.iter()) {
        assert_eq!(world.0.catalog.get(&offering.instance_type).unwrap().arch, "amd64");
        assert!(
            offering.instance_type.starts_with(['c', 'm', 'r']) && offering.zone == "eu-west-1b"
        );
    }
    assert!(comparison.pools_assumed && comparison.saving_per_hour > 0.0);
    assert_eq!(kept(&comparison), ["c"]);
}

#[test]
fn a_static_pod_takes_room_on_the_new_nodes_too() {
    let mut world = World::new();
    world.node("a", json!({})).pod("web", Some("a"), "1500m", json!({}));
    assert_eq!(compare(&mut world).proposed.vcpus, 2);
    world.pod(
        "proxy-a",
        Some("a"),
        "1",
        json!({"metadata": {"annotations": {"kubernetes.io/config.mirror": "1"}}}),
    );
    assert_eq!(compare(&mut world).proposed.vcpus, 4);
}

#[test]
fn without_pools_a_gpu_is_not_swapped_for_a_cheaper_model() {
    let mut world = World::without_drover();
    world.node("a", labelled(json!({"node.kubernetes.io/instance-type": "g5.2xlarge"})));
    let container = json!({"name": "main", "resources": {"requests": {"nvidia.com/gpu": "1"}}});
    world.pod("model", Some("a"), "1", json!({"spec": {"containers": [container]}}));
    assert_eq!(compare(&mut world).plan.launches[0].offerings[0].instance_type, "g5.xlarge");
}
