//! What is bought on a real account, and what counts as room once add-ons have had their say.

use std::sync::Arc;

use drover_api::{CapacityType, labels};
use serde_json::{Value, json};

use super::world::*;
use crate::outage::Scope;

const FAMILY: &str = "karpenter.k8s.aws/instance-family";
const CATEGORY: &str = "karpenter.k8s.aws/instance-category";
const GPU: &str = "nvidia.com/gpu";

fn with_families(families: &[&str], requirements: &[Value]) -> World {
    let mut catalog = drover_ec2::built_in_catalog();
    catalog.instance_types.retain(|it| families.contains(&it.family()));
    let mut world = World::new();
    world.catalog = Arc::new(catalog);
    world.pool("default", requirements, json!({}));
    world
}

/// Every type that EC2 could give.
fn offered(world: &World) -> Vec<String> {
    let plan = world.plan();
    assert!(!plan.launches.is_empty(), "{:?}", plan.unschedulable);
    let offerings = plan.launches.iter().flat_map(|it| it.offerings.iter());
    offerings.map(|it| it.instance_type.clone()).collect()
}

fn small() -> Value {
    asks(json!({"cpu": "100m", "memory": "64Mi"}))
}

#[test]
fn a_burstable_type_is_bought_only_for_whoever_names_it() {
    let is_burstable = |pool: Value, selector: Value| {
        let mut world = with_families(&["t3", "m5"], &[on_demand(), pool]);
        world.pods("web", 1, merged(small(), json!({"nodeSelector": selector})));
        offered(&world).iter().any(|it| it.starts_with("t3"))
    };
    let any = || is(labels::ARCH, &["amd64"]);
    assert!(!is_burstable(any(), json!({})));
    assert!(!is_burstable(
        json!({"key": FAMILY, "operator": "NotIn", "values": ["c5"]}),
        json!({})
    ));
    assert!(!is_burstable(any(), json!({"karpenter.k8s.aws/instance-cpu": "2"})));
    for (key, value) in [(FAMILY, "t3"), (CATEGORY, "t"), (labels::INSTANCE_TYPE, "t3.medium")] {
        assert!(is_burstable(is(key, &[value]), json!({})), "{key} on the pool");
        assert!(is_burstable(any(), json!({key: value})), "{key} on the pod");
    }

    let mut world = with_families(&["t3"], &[on_demand()]);
    assert!(refusal(&world.pods("web", 1, small()).plan()).1.contains("only burstable"));
}

#[test]
fn no_type_is_bought_that_cannot_hold_its_reservations() {
    let mut world = with_families(&["t3"], &[on_demand(), is(FAMILY, &["t3"])]);
    world.class.spec.kubelet = Some(object(json!({"kubeReserved": {"memory": "1500Mi"}})));
    world.pods("asks-for-nothing", 1, json!({"containers": [{"name": "main"}]}));
    let offered = offered(&world);
    assert!(!offered.iter().any(|it| it == "t3.nano" || it == "t3.micro"), "{offered:?}");
}

#[test]
fn no_type_is_bought_that_the_class_has_no_agent_for() {
    let mut world = with_families(&["m6g", "m5"], &[on_demand()]);
    world.pods("web", 1, cpu("1"));
    assert!(offered(&world)[0].starts_with("m6g"));
    let package = json!({"url": "https://example.invalid/agent.rpm", "sha256": "0".repeat(64)});
    world.class.spec.agent = Some(object(json!({"packages": {"amd64": package}})));
    assert!(offered(&world).iter().all(|it| it.starts_with("m5")));
}

#[test]
fn no_type_is_bought_that_a_cluster_placement_group_refuses() {
    let mut world = with_families(&["m7i-flex", "m7i"], &[on_demand()]);
    world.pods("web", 1, cpu("1"));
    assert!(offered(&world)[0].starts_with("m7i-flex"));
    let subnets = ZONES.map(|zone| json!({"id": zone, "zone": zone}));
    let ready = json!([{"type": "Ready", "status": "True", "reason": "Ready", "message": "", "lastTransitionTime": NOW}]);
    let group = json!({"id": "pg-1", "name": "tight", "strategy": "cluster"});
    world.class.status =
        Some(object(json!({"subnets": subnets, "placementGroup": group, "conditions": ready})));
    assert!(offered(&world).iter().all(|it| it.starts_with("m7i.")));
}

#[test]
fn a_type_that_ended_its_launch_is_set_aside_unless_it_is_the_only_one() {
    let suspect = || Scope::InstanceType {
        class: "default".to_owned(),
        instance_type: "m5.large".to_owned(),
    };
    let mut world = with_families(&["m5"], &[on_demand()]);
    assert_eq!(offered(world.pods("web", 1, cpu("1")))[0], "m5.large");
    assert!(!offered(world.outage(suspect())).contains(&"m5.large".to_owned()));

    let mut world =
        with_families(&["m5"], &[on_demand(), is(labels::INSTANCE_TYPE, &["m5.large"])]);
    assert_eq!(offered(world.pods("web", 1, cpu("1")).outage(suspect()))[0], "m5.large");
}

#[test]
fn pods_with_the_requests_that_eks_adds_get_a_first_node() {
    let mut world = World::plain();
    world.pods("guarded", 20, asks(json!({"cpu": "10m", "vpc.amazonaws.com/pod-eni": "1"})));
    let plan = world.plan();
    assert_eq!(plan.unschedulable, []);
    for launch in &plan.launches {
        assert_eq!(launch.devices, ["vpc.amazonaws.com/pod-eni"]);
        for offering in launch.offerings.iter() {
            let most = drover_ec2::branch_interfaces(&offering.instance_type).unwrap();
            assert!(count(launch, "guarded") <= most, "{}", offering.instance_type);
        }
    }

    let mut world = World::plain();
    let address = asks(json!({"cpu": "1", "vpc.amazonaws.com/PrivateIPv4Address": "1"}));
    world.pods("iis", 1, address);
    assert_eq!(refusal(&world.plan()).0, 1);
    world.class.spec.ami_selector_terms = object(json!([{"alias": "windows2022@latest"}]));
    assert_eq!(world.plan().launches.len(), 1);
}

#[test]
fn whatever_a_spot_fleet_picks_costs_about_what_was_planned() {
    for requests in ["500m", "3", "14"] {
        let mut world = World::new();
        world.pool("default", &[is(labels::CAPACITY_TYPE, &["spot"])], json!({}));
        let plan = world.pods("web", 5, cpu(requests)).plan();
        for launch in &plan.launches {
            assert_eq!(launch.capacity_type, CapacityType::Spot);
            let planned = launch.offerings[0].price_per_hour;
            assert!(
                launch.offerings.iter().all(|it| it.price_per_hour <= planned * 1.2001),
                "{launch:?}"
            );
        }
    }
}

/// A GPU node that is open, and whose pod is still pending.
fn gpu_node_opened() -> World {
    let mut world = World::plain();
    let plan = world.pods("train", 1, asks(json!({"cpu": "1", GPU: "1"}))).plan();
    assert_eq!(plan.launches[0].devices, [GPU]);
    world.record(&plan);
    world.boot(|_| 0);
    world
}

fn report(world: &mut World, resource: &str, amount: &str) {
    let status = world.nodes[0].status.as_mut().unwrap();
    for list in [&mut status.capacity, &mut status.allocatable] {
        list.as_mut().unwrap().insert(resource.to_owned(), object(json!(amount)));
    }
}

#[test]
fn an_open_node_has_only_what_it_reports() {
    let mut world = gpu_node_opened();
    assert_eq!(world.plan().launches.len(), 0);
    report(&mut world, GPU, "0");
    let plan = world.plan();
    assert_eq!((plan.placements.len(), plan.launches.len()), (0, 1));
}

#[test]
fn a_start_up_taint_that_comes_back_is_a_taint() {
    let taint = json!({"key": "example.com/agent-not-ready", "effect": "NoSchedule"});
    let mut world = World::new();
    world.pool(
        "default",
        &[on_demand()],
        json!({"template": {"spec": {"startupTaints": [taint]}}}),
    );
    world.pods("first", 1, small()).settle();
    assert_eq!(world.pods("second", 1, small()).plan().launches.len(), 0);
    world.nodes[0].spec.as_mut().unwrap().taints = Some(vec![object(taint)]);
    assert_eq!(world.plan().launches.len(), 1);
}

#[test]
fn what_a_plugin_reports_later_is_learned() {
    let mut world = gpu_node_opened();
    world.pods.clear();
    // Time slicing.
    report(&mut world, GPU, "4");
    world.nodes[0].spec.as_mut().unwrap().unschedulable = Some(true);
    let plan = world.pods("infer", 4, asks(json!({"cpu": "100m", GPU: "1"}))).plan();
    assert_eq!(types(&plan), ["g4dn.xlarge"]);
}

#[test]
fn a_daemon_set_that_fits_no_type_is_named() {
    let mut world = World::plain();
    world.daemon("small", cpu("100m")).daemon("scanner", cpu("900")).pods("web", 1, small());
    let (_, why) = refusal(&world.plan());
    assert!(why.contains("default/scanner is the largest"), "{why}");
}
