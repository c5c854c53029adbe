//! Cases in which the first choice is not the right one.

use drover_api::labels::{HOSTNAME, INSTANCE_TYPE, ZONE};
use serde_json::{Value, json};

use super::world::{
    World, ZONES, asks, by_zone, cpu, is, merged, on_demand, pools, refusal, required, spread, term,
};

fn of_type(name: &str, rest: Value) -> World {
    let mut world = World::new();
    world.pool("default", &[on_demand(), is(INSTANCE_TYPE, &[name])], rest);
    world
}

fn tiny(rest: Value) -> Value {
    merged(asks(json!({"cpu": "100m"})), rest)
}

fn mounting(claim: &str) -> Value {
    tiny(json!({"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": claim}}]}))
}

#[test]
fn a_loose_spread_beats_neither_a_limit_nor_weight_nor_price() {
    let loose = |skew: u32| tiny(spread("web", ZONE, json!({"maxSkew": skew})));
    let plan = of_type("m5.large", json!({"limits": {"nodes": 2}}))
        .pods("web", 3, loose(2))
        .checked_plan();
    assert_eq!(by_zone(&plan, "web"), [2, 1, 0]);
    let mut world = World::plain();
    world.pool("heavy", &[on_demand(), is(ZONE, &ZONES[2..])], json!({"weight": 9}));
    let plan = world.pods("web", 4, loose(5)).checked_plan();
    assert_eq!((pools(&plan), plan.launches.len()), (vec!["heavy"], 1));
}

#[test]
fn new_nodes_of_a_hostname_spread_get_as_full_as_the_old_ones_and_the_plan_holds() {
    let mut world = of_type("m5.large", json!({}));
    world.pods("web", 6, cpu("600m")).settle();
    world.pods("web", 6, merged(cpu("600m"), spread("web", HOSTNAME, json!({}))));
    let plan = world.checked_plan();
    assert_eq!(plan.launches.len(), 2);
    world.record(&plan);
    assert_eq!(world.checked_plan().launches, []);
    world.boot(|_| 0);
    assert_eq!(world.checked_plan().launches, []);
}

#[test]
fn a_preference_for_many_nodes_is_given_up_before_it_doubles_the_cost() {
    let cost = |rules: Value| World::plain().pods("web", 120, tiny(rules)).plan().cost_per_hour();
    let wish = json!([{"weight": 1, "podAffinityTerm": term("web", HOSTNAME)}]);
    for rules in [
        spread("web", INSTANCE_TYPE, json!({"whenUnsatisfiable": "ScheduleAnyway"})),
        spread("web", HOSTNAME, json!({"whenUnsatisfiable": "ScheduleAnyway"})),
        json!({"affinity": {"podAntiAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": wish}}}),
    ] {
        assert!(cost(rules.clone()) < 2.0 * cost(json!({})), "{rules}");
    }
}

#[test]
fn the_daemon_on_a_new_node_counts_in_its_zone() {
    let plan = |kind| {
        World::plain()
            .daemon("logs", tiny(json!({})))
            .pods("web", 1, tiny(required(kind, term("logs", ZONE))))
            .checked_plan()
    };
    assert!(refusal(&plan("podAntiAffinity")).1.contains("default/logs"));
    assert_eq!(plan("podAffinity").launches.len(), 1);
}

#[test]
fn pods_that_share_a_volume_share_a_node_and_one_attachment() {
    let mut world = of_type("m5.4xlarge", json!({}));
    assert_eq!(
        world
            .volume("data", ZONES[0])
            .pods("web", 30, mounting("data"))
            .checked_plan()
            .launches
            .len(),
        1
    );
    let mut world = of_type("m5.4xlarge", json!({}));
    for name in (0..30).map(|it| format!("data{it}")) {
        world.volume(&name, ZONES[0]).pods(&name, 2, mounting(&name));
    }
    let plan = world.checked_plan();
    assert_eq!(plan.launches.len(), 2);
    assert!(plan.launches.iter().all(|it| it.planned_pods.values().all(|pods| *pods == 2)));
}

#[test]
fn an_ephemeral_volume_follows_its_bound_claim_or_else_the_newest_default_class() {
    let mut world = World::plain();
    for (name, day, zone) in [("a", 1, ZONES[0]), ("b", 3, ZONES[1]), ("c", 2, ZONES[0])] {
        let annotations = json!({"storageclass.kubernetes.io/is-default-class": "true"});
        world.others.push(json!({
            "kind": "StorageClass", "provisioner": "ebs.csi.aws.com", "volumeBindingMode": "WaitForFirstConsumer",
            "metadata": {"name": name, "annotations": annotations, "creationTimestamp": format!("2026-01-0{day}T00:00:00Z")},
            "allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": [zone]}]}],
        }));
    }
    let volume = json!({"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": {}}}});
    world.pods("web", 1, tiny(json!({"volumes": [volume]})));
    assert_eq!(by_zone(&world.plan(), "web"), [0, 1, 0]);
    let claim = format!("{}-scratch", world.pods[0].metadata.name.as_ref().unwrap());
    assert_eq!(by_zone(&world.volume(&claim, ZONES[2]).plan(), "web"), [0, 0, 1]);
}

#[test]
fn a_pod_whose_claim_is_being_deleted_gets_no_node() {
    let mut world = World::plain();
    world.volume("data", ZONES[0]).pods("web", 1, mounting("data"));
    world.others[0]["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
    assert!(refusal(&world.plan()).1.contains("data is being deleted"));
}

#[test]
fn a_custom_label_gets_a_value_beyond_a_pods_bound() {
    for operator in ["Gt", "Lt"] {
        let mut world = World::new();
        world.pool("default", &[json!({"key": "tier", "operator": "Exists"})], json!({}));
        let terms =
            json!([{"matchExpressions": [{"key": "tier", "operator": operator, "values": ["5"]}]}]);
        let affinity = json!({"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}});
        assert_eq!(
            world.pods("web", 1, json!({"affinity": affinity})).checked_plan().launches.len(),
            1
        );
    }
}

#[test]
fn huge_pages_follow_from_the_class_and_come_out_of_memory() {
    let mut world = of_type("m5.large", json!({}));
    world
        .class
        .spec
        .node
        .get_or_insert_default()
        .sysctls
        .insert("vm.nr_hugepages".into(), "1024".into());
    let nodes =
        |requests| world.clone().pods("db", 3, asks(requests)).checked_plan().launches.len();
    assert_eq!((nodes(json!({"hugepages-2Mi": "1Gi"})), nodes(json!({"memory": "2Gi"}))), (2, 2));
}
