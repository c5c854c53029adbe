//! Each kind of scheduling constraint: what is planned, and what is said when nothing can be.

use drover_api::labels::{ARCH, CAPACITY_TYPE, EFA_INTERFACES, HOSTNAME, INSTANCE_TYPE, ZONE};
use serde_json::{Value, json};

use super::world::{
    World, ZONES, asks, by_zone, count, cpu, is, merged, on_demand, pools, refusal, required,
    spread, term, types,
};

const PREFERRED: &str = "preferredDuringSchedulingIgnoredDuringExecution";

fn cpu_request(rest: Value) -> i64 {
    World::new().pods_with("web", 1, rest).snapshot().cluster.pods[0].needs.requests.get("cpu")
}

fn container(cpu: &str) -> Value {
    json!({"name": "main", "resources": {"requests": {"cpu": cpu}}})
}

fn claims(names: impl IntoIterator<Item = String>) -> Value {
    let volumes: Vec<_> = names
        .into_iter()
        .map(|it| json!({"name": it, "persistentVolumeClaim": {"claimName": it}}))
        .collect();
    merged(asks(json!({"cpu": "10m"})), json!({"volumes": volumes}))
}

#[test]
fn the_effective_request_counts_sidecars_init_containers_and_overhead() {
    let sidecar = merged(container("100m"), json!({"restartPolicy": "Always"}));
    let spec = |init: [&Value; 2]| json!({"spec": {"containers": [container("500m"), container("250m")], "initContainers": init, "overhead": {"cpu": "50m"}}});
    assert_eq!(cpu_request(spec([&sidecar, &container("1")])), 1150);
    assert_eq!(cpu_request(spec([&container("1"), &sidecar])), 1050);
    assert_eq!(
        cpu_request(merged(
            spec([&sidecar, &container("1")]),
            json!({"spec": {"resources": {"requests": {"cpu": "3"}}}})
        )),
        3050
    );
    assert_eq!(
        cpu_request(
            json!({"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": "2"}}}]}})
        ),
        2000
    );
}

#[test]
fn a_pod_being_resized_holds_the_larger_amount_unless_the_resize_was_refused() {
    let status = json!({"containerStatuses": [merged(container("2"), json!({"image": "", "imageID": "", "ready": true, "restartCount": 0}))]});
    let refused = json!({"conditions": [{"type": "PodResizePending", "status": "True", "reason": "Infeasible"}]});
    assert_eq!(cpu_request(json!({"spec": cpu("1"), "status": status})), 2000);
    assert_eq!(cpu_request(json!({"spec": cpu("8"), "status": status})), 8000);
    assert_eq!(cpu_request(json!({"spec": cpu("8"), "status": merged(status, refused)})), 2000);
}

#[test]
fn daemons_take_room_and_pod_slots_only_where_they_run() {
    let mut world = World::new();
    world.pool("default", &[on_demand(), is(INSTANCE_TYPE, &["m5.large"])], json!({})).pods(
        "web",
        29,
        asks(json!({"cpu": "10m"})),
    );
    world.daemon("arm", merged(cpu("1"), json!({"nodeSelector": {ARCH: "arm64"}})));
    assert_eq!(world.checked_plan().launches.len(), 1);
    assert_eq!(world.daemon("logs", asks(json!({}))).checked_plan().launches.len(), 2);
}

#[test]
fn devices_decide_the_instance_type() {
    let plan_for = |resource: &str, count: &str| {
        World::plain().pods("job", 1, asks(json!({resource: count}))).checked_plan()
    };
    assert_eq!(types(&plan_for("nvidia.com/gpu", "4")), ["g4dn.12xlarge"]);
    assert_eq!(types(&plan_for("aws.amazon.com/neuron", "2")), ["inf2.24xlarge"]);
    assert_eq!(types(&plan_for("aws.amazon.com/neuroncore", "2")), ["inf2.xlarge"]);
    let efa = plan_for("vpc.amazonaws.com/efa", "1");
    assert_eq!(
        (types(&efa), efa.launches[0].labels[EFA_INTERFACES].as_str()),
        (vec!["c5n.9xlarge"], "1")
    );
    let said =
        "pool default: the pod requests amd.com/gpu, which no allowed instance type has to spare";
    assert_eq!(refusal(&plan_for("amd.com/gpu", "1")).1, said);
    let said = "pool default: the pod requests 30Gi of ephemeral-storage, and no allowed instance type has more than 17Gi to spare";
    assert_eq!(refusal(&plan_for("ephemeral-storage", "30Gi")).1, said);
}

#[test]
fn a_pod_that_fits_nowhere_is_told_why_by_each_pool_and_holds_up_no_other() {
    let mut world = World::plain();
    world.pool(
        "arm",
        &[is(ARCH, &["arm64"])],
        json!({"template": {"spec": {"taints": [{"key": "arm", "effect": "NoSchedule"}]}}}),
    );
    world.pool("broken", &[], json!({"template": {"spec": {"nodeClassRef": {"name": "gone"}}}}));
    world.pool("west", &[is(ZONE, &["us-west-2a"])], json!({}));
    let plan = world
        .pods("web", 1, cpu("1"))
        .pods("odd", 2, json!({"nodeSelector": {"beta.kubernetes.io/arch": "arm64"}}))
        .checked_plan();
    let said = "pool arm: the pod does not tolerate the taint arm:NoSchedule; \
        pool broken: its EC2NodeClass gone does not exist; create it; \
        pool default: the pod needs beta.kubernetes.io/arch=arm64, which the pool does not offer; \
        pool west: it requires topology.kubernetes.io/zone=us-west-2a, and the values on offer are: us-east-1a, us-east-1b, us-east-1c";
    assert_eq!((refusal(&plan), pools(&plan)), ((2, said.to_owned()), vec!["default"]));
}

#[test]
fn what_is_not_modelled_is_reported_and_not_guessed_at() {
    for (spec, named) in [
        (
            json!({"volumes": [{"name": "data", "awsElasticBlockStore": {"volumeID": "vol-1"}}]}),
            "the inline EBS volume",
        ),
        (
            json!({"tolerations": [{"key": "sla", "operator": "Gt", "value": "9"}]}),
            "the toleration operator Gt",
        ),
    ] {
        let plan = World::plain().pods("web", 1, spec).plan();
        assert!(
            plan.launches.is_empty()
                && refusal(&plan).1.starts_with(&format!("drover does not model {named}"))
        );
    }
    let other = json!({"schedulerName": "packer"});
    assert_eq!(World::plain().pods("web", 1, other).checked_plan().launches.len(), 1);
}

#[test]
fn start_up_taints_need_no_toleration() {
    let mut world = World::new();
    world.pool(
        "default",
        &[],
        json!({"template": {"spec": {"startupTaints": [{"key": "cni", "effect": "NoExecute"}]}}}),
    );
    assert_eq!(world.pods("web", 1, cpu("1")).plan().launches.len(), 1);
}

#[test]
fn a_pools_own_label_takes_the_value_that_each_pod_asks_for() {
    let mut world = World::new();
    world.pool("default", &[json!({"key": "team", "operator": "Exists"})], json!({}));
    world.pods("a", 1, json!({"nodeSelector": {"team": "red"}})).pods(
        "b",
        1,
        json!({"nodeSelector": {"team": "blue"}}),
    );
    let plan = world.checked_plan();
    assert_eq!((plan.launches.len(), plan.unschedulable.len()), (2, 0));
}

#[test]
fn node_preferences_are_met_from_the_heaviest_as_far_as_they_can_be() {
    let wish = |weight: i32, it: Value| json!({"weight": weight, "preference": {"matchExpressions": [it]}});
    let wishes = [
        wish(1, is(ZONE, &ZONES[1..2])),
        wish(90, is(ARCH, &["arm64"])),
        wish(20, is(ZONE, &ZONES[2..])),
    ];
    let plan = World::plain()
        .pods("web", 2, json!({"affinity": {"nodeAffinity": {PREFERRED: wishes}}}))
        .checked_plan();
    assert_eq!(by_zone(&plan, "web"), [0, 0, 2]);
}

#[test]
fn preferred_anti_affinity_is_met_until_a_limit_forbids_it() {
    let apart = json!({"affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term("web", HOSTNAME)}]}}});
    assert_eq!(World::plain().pods("web", 4, apart.clone()).checked_plan().launches.len(), 4);
    let plan = World::new()
        .pool("default", &[], json!({"limits": {"nodes": 2}}))
        .pods("web", 4, apart)
        .checked_plan();
    assert!(plan.launches.len() <= 2 && plan.unschedulable.is_empty());
}

#[test]
fn host_ports_keep_pods_apart_and_off_nodes_whose_daemon_has_the_port() {
    let port = |protocol: &str| json!({"containers": [{"name": "main", "ports": [{"containerPort": 1, "hostPort": 53, "protocol": protocol}]}]});
    let mut world = World::plain();
    world.pods("a", 2, port("TCP")).pods("b", 1, port("TCP")).pods("c", 3, port("UDP"));
    assert_eq!(world.checked_plan().launches.len(), 3);
    assert!(
        refusal(&world.daemon("dns", port("UDP")).checked_plan())
            .1
            .ends_with("every node that runs DaemonSet default/dns")
    );
}

#[test]
fn anti_affinity_binds_the_pods_that_it_names_too_and_only_in_its_namespaces() {
    let mut world = World::plain();
    world.pods("db", 2, required("podAntiAffinity", term("web", ZONE))).pods(
        "db2",
        1,
        json!({"nodeSelector": {ZONE: ZONES[0]}}),
    );
    let zone = by_zone(&world.settle(), "db").iter().position(|it| *it == 2).unwrap();
    let there = json!({"spec": {"nodeSelector": {ZONE: ZONES[zone]}}});
    world.pods_with("web", 1, there.clone()).pods_with(
        "web",
        1,
        merged(there, json!({"metadata": {"namespace": "other"}})),
    );
    let plan = world.checked_plan();
    assert_eq!(plan.unschedulable[0].pods.workload, "default/web");
    assert!(refusal(&plan).1.starts_with("pod anti-affinity"));
}

#[test]
fn one_to_a_zone_leaves_the_fourth_pod_out() {
    let plan = World::plain()
        .pods("web", 4, required("podAntiAffinity", term("web", ZONE)))
        .checked_plan();
    assert_eq!((by_zone(&plan, "web"), refusal(&plan).0), ([1, 1, 1], 1));
}

#[test]
fn pods_are_launched_beside_the_pods_that_they_need() {
    let mut world = World::plain();
    world.pods("cache", 3, required("podAntiAffinity", term("cache", HOSTNAME)));
    world.pods("web", 6, merged(cpu("2"), required("podAffinity", term("cache", HOSTNAME))));
    let plan = world.checked_plan();
    assert_eq!(
        plan.launches.iter().map(|it| (count(it, "cache"), count(it, "web"))).collect::<Vec<_>>(),
        [(1, 2); 3]
    );
    let mut world = World::plain();
    world.pods("db", 1, cpu("1")).pods(
        "web",
        2,
        merged(
            required("podAffinity", term("db", ZONE)),
            json!({"nodeSelector": {ZONE: ZONES[2]}}),
        ),
    );
    assert_eq!(by_zone(&world.checked_plan(), "db"), [0, 0, 1]);
    let lonely =
        World::plain().pods("web", 1, required("podAffinity", term("db", ZONE))).checked_plan();
    assert!(refusal(&lonely).1.starts_with("its pod affinity needs a matching pod"));
}

#[test]
fn a_spread_evens_out_what_is_running_unless_match_label_keys_set_that_apart() {
    let mut world = World::plain();
    world.pods_with("web", 2, json!({"metadata": {"labels": {"v": "1"}}, "spec": merged(cpu("1900m"), json!({"nodeSelector": {ZONE: ZONES[0]}}))})).settle();
    let next =
        |extra| json!({"metadata": {"labels": {"v": "2"}}, "spec": spread("web", ZONE, extra)});
    assert_eq!(
        by_zone(&world.clone().pods_with("web", 4, next(json!({}))).checked_plan(), "web"),
        [0, 2, 2]
    );
    assert_eq!(
        by_zone(
            &world.pods_with("web", 3, next(json!({"matchLabelKeys": ["v"]}))).checked_plan(),
            "web"
        ),
        [1, 1, 1]
    );
}

#[test]
fn min_domains_and_the_inclusion_policies_decide_which_domains_count() {
    let plan =
        World::plain().pods("web", 5, spread("web", ZONE, json!({"minDomains": 4}))).checked_plan();
    assert_eq!(
        refusal(&plan),
        (
            2,
            "its spread over topology.kubernetes.io/zone has minDomains 4, and only 3 can be had"
                .to_owned()
        )
    );
    let mut world = World::new();
    world.pool("ab", &[is(ZONE, &ZONES[..2])], json!({}));
    world.pool(
        "c",
        &[is(ZONE, &ZONES[2..])],
        json!({"template": {"spec": {"taints": [{"key": "c", "effect": "NoSchedule"}]}}}),
    );
    world.pods(
        "guest",
        1,
        json!({"tolerations": [{"operator": "Exists"}], "nodeSelector": {ZONE: ZONES[2]}}),
    );
    let left_out = |spec: Value| {
        world
            .clone()
            .pods("web", 6, spec)
            .checked_plan()
            .unschedulable
            .iter()
            .map(|it| it.pods.count)
            .sum::<u32>()
    };
    let in_ab = |extra| {
        merged(spread("web", ZONE, extra), json!({"nodeSelector": {"drover.dev/nodepool": "ab"}}))
    };
    assert_eq!(left_out(spread("web", ZONE, json!({}))), 4);
    assert_eq!(left_out(spread("web", ZONE, json!({"nodeTaintsPolicy": "Honor"}))), 0);
    assert_eq!(left_out(in_ab(json!({}))), 0);
    assert_eq!(left_out(in_ab(json!({"nodeAffinityPolicy": "Ignore"}))), 4);
}

#[test]
fn a_spread_may_be_over_a_label_that_pools_invent() {
    let mut world = World::new();
    world.pool("od", &[on_demand(), is("slice", &["1"])], json!({}));
    world.pool("spot", &[is(CAPACITY_TYPE, &["spot"]), is("slice", &["2", "3", "4"])], json!({}));
    let plan = world.pods("web", 12, spread("web", "slice", json!({}))).checked_plan();
    assert_eq!(
        plan.launches.iter().filter(|it| it.pool == "od").map(|it| count(it, "web")).sum::<u32>(),
        3
    );
}

#[test]
fn a_volume_ties_its_pod_to_a_zone_and_takes_an_attachment() {
    let mut world = World::new();
    world.pool("default", &[on_demand(), is(INSTANCE_TYPE, &["m5.large"])], json!({}));
    for pod in 0..6 {
        let names: Vec<_> = (0..5).map(|it| format!("data-{pod}-{it}")).collect();
        names.iter().for_each(|name| _ = world.volume(name, ZONES[1]));
        world.pods("db", 1, claims(names));
    }
    let plan = world.settle();
    assert_eq!((by_zone(&plan, "db"), plan.launches.len()), ([0, 6, 0], 2));
    world.volume("more", ZONES[1]).pods("db", 1, claims(["more".to_owned()]));
    assert!(world.plan().launches.is_empty());
    for node in &world.nodes {
        let driver = json!({"name": "ebs.csi.aws.com", "nodeID": "", "allocatable": {"count": 5}});
        world.others.push(json!({"kind": "CSINode", "metadata": {"name": node.metadata.name}, "spec": {"drivers": [driver]}}));
    }
    assert_eq!(world.plan().launches.len(), 1);
}

#[test]
fn a_claim_with_no_volume_follows_its_storage_class() {
    let mut world = World::plain();
    world.pods("db", 1, claims(["data".to_owned()]));
    assert_eq!(
        refusal(&world.plan()).1,
        "the PersistentVolumeClaim data does not exist; create it"
    );
    world.others.push(json!({"kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": {"storageClassName": "gp3"}}));
    world.others.push(json!({
        "kind": "StorageClass", "metadata": {"name": "gp3"}, "provisioner": "ebs.csi.aws.com", "volumeBindingMode": "WaitForFirstConsumer",
        "allowedTopologies": [{"matchLabelExpressions": [{"key": ZONE, "values": [ZONES[2]]}]}],
    }));
    assert_eq!(by_zone(&world.plan(), "db"), [0, 0, 1]);
}
