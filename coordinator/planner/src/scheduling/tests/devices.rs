//! Pods that claim devices.

use serde_json::{Value, json};

use super::world::*;

fn world() -> World {
    let mut world = World::plain();
    let mut catalog = drover_ec2::built_in_catalog();
    catalog.instance_types.retain(|it| ["m5", "c5n", "g4dn", "g5", "g6e"].contains(&it.family()));
    world.catalog = catalog.into();
    for (name, selector) in drover_ec2::DEVICE_CLASSES {
        world.add("DeviceClass", name, json!({"selectors": [{"cel": {"expression": selector}}]}));
    }
    world
}

fn claim(class: &str, count: u32, selector: &str) -> Value {
    let exactly = json!({"deviceClassName": class, "count": count, "selectors": [{"cel": {"expression": selector}}]});
    json!({"devices": {"requests": [{"name": "it", "exactly": exactly}]}})
}

fn claiming(pods: usize, spec: Value) -> World {
    let mut world = world();
    world.add("ResourceClaimTemplate", "own", json!({"spec": spec}));
    world.pods(
        "train",
        pods,
        json!({"resourceClaims": [{"name": "it", "resourceClaimTemplateName": "own"}]}),
    );
    world
}

const GPU: &str = "gpu.nvidia.com";
const OVER_20_GI: &str = "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('20Gi')) > 0";

#[test]
fn a_claim_gets_the_cheapest_type_whose_devices_its_selector_takes() {
    let cases = [
        (GPU, 1, "true", "g4dn.xlarge"),
        (GPU, 4, "true", "g4dn.12xlarge"),
        (GPU, 1, OVER_20_GI, "g5.xlarge"),
        (
            GPU,
            1,
            "device.attributes['gpu.nvidia.com'].productName.lowerAscii().matches('l40s')",
            "g6e.xlarge",
        ),
        (
            GPU,
            1,
            "device.attributes['gpu.nvidia.com'].cudaComputeCapability.isGreaterThan(semver('8.6.0'))",
            "g6e.xlarge",
        ),
        ("efa.networking.k8s.aws", 1, "true", "c5n.9xlarge"),
    ];
    for (class, count, selector, wanted) in cases {
        let plan = claiming(1, claim(class, count, selector)).plan();
        assert_eq!(types(&plan), [wanted], "{selector}: {:?}", plan.unschedulable);
    }
}

#[test]
fn a_claim_that_no_device_meets_buys_nothing() {
    for (class, selector) in [(GPU, "false"), (GPU, "device.("), ("absent.example.com", "true")] {
        let plan = claiming(2, claim(class, 1, selector)).plan();
        assert!(plan.launches.is_empty(), "{selector}");
        assert_eq!(refusal(&plan).0, 2);
    }
}

#[test]
fn pods_that_share_a_claim_share_a_node_and_its_one_device() {
    let mut world = world();
    world.add("ResourceClaim", "shared", claim(GPU, 1, "true"));
    world.pods(
        "train",
        3,
        json!({"resourceClaims": [{"name": "it", "resourceClaimName": "shared"}]}),
    );
    assert_eq!(types(&world.plan()), ["g4dn.xlarge"]);
}

#[test]
fn nodes_on_their_way_are_not_bought_twice() {
    let mut world = claiming(3, claim(GPU, 1, "true"));
    let plan = world.plan();
    assert_eq!(types(&plan), ["g4dn.xlarge"; 3]);
    world.record(&plan);
    assert!(world.plan().launches.is_empty());
}

#[test]
fn what_a_node_has_published_corrects_the_prediction_for_its_type() {
    let mut world = claiming(1, claim(GPU, 1, OVER_20_GI));
    let node = world.record(&world.plan()).remove(0);
    world.boot(|_| 0);
    let device = json!({"name": "gpu-0", "attributes": {"type": {"string": "gpu"}}, "capacity": {"memory": {"value": "19Gi"}}});
    let pool = json!({"name": node, "generation": 1, "resourceSliceCount": 1});
    world.add(
        "ResourceSlice",
        "slice",
        json!({"driver": GPU, "nodeName": node, "pool": pool, "devices": [device]}),
    );
    let plan = world.plan();
    assert_eq!(plan.launches.len(), 1);
    assert_ne!(types(&plan), ["g5.xlarge"]);
}

#[test]
fn a_fraction_of_a_gpu_is_launched_only_by_its_type_or_family() {
    for (key, values, wanted) in
        [("category", ["g", "p"], "g4dn.xlarge"), ("family", ["g4dn", "g6f"], "g6f.large")]
    {
        let mut world = World::new();
        world.catalog = drover_ec2::built_in_catalog().into();
        let requirements = [
            on_demand(),
            is("kubernetes.io/arch", &["amd64"]),
            is(&format!("karpenter.k8s.aws/instance-{key}"), &values),
        ];
        world.pool("default", &requirements, json!({})).pods(
            "infer",
            1,
            asks(json!({"nvidia.com/gpu": "1"})),
        );
        assert_eq!(types(&world.plan()), [wanted]);
    }
}
