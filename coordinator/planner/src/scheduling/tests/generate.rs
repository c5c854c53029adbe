//! Random clusters that mix every kind of constraint and policy.

use drover_api::CapacityType;
use drover_api::labels::{ARCH, CAPACITY_TYPE, HOSTNAME, INSTANCE_TYPE, ZONE};
use fastrand::Rng;
use serde_json::{Value, json};

use super::world::{World, ZONES, asks, is, merged, required, spread, term};
use crate::outage::Scope;

pub const FAMILY: &str = "karpenter.k8s.aws/instance-family";
const APPS: [&str; 5] = ["a", "b", "c", "d", "e"];

fn one_of<T: Clone>(random: &mut Rng, options: &[T]) -> T {
    options[random.usize(..options.len())].clone()
}

/// `value` one time in `odds`, and otherwise nothing to merge.
fn maybe(random: &mut Rng, odds: u32, value: impl FnOnce(&mut Rng) -> Value) -> Value {
    if random.u32(..odds) == 0 { value(random) } else { json!({}) }
}

pub fn world(random: &mut Rng) -> World {
    let mut world = World::new();
    for name in ["p", "q", "r"].into_iter().take(random.usize(1..=3)) {
        pool(&mut world, name, random);
    }
    let small = asks(json!({"cpu": "100m", "memory": "200Mi"}));
    if random.bool() {
        world.daemon("logs", small.clone());
    }
    if random.u32(..3) == 0 {
        let mut exporter = merged(small, json!({"nodeSelector": {ARCH: "amd64"}}));
        exporter["containers"][0]["ports"] = json!([{"containerPort": 1, "hostPort": 9100}]);
        world.daemon("exporter", exporter);
    }
    world
        .others
        .push(json!({"kind": "Namespace", "metadata": {"name": "other", "labels": {"team": "x"}}}));
    world.others.push(json!({"kind": "Namespace", "metadata": {"name": "default"}}));
    match random.u32(..8) {
        0 => world
            .outage(Scope::Zone { class: "default".into(), zone: one_of(random, &ZONES).into() }),
        1 => world.outage(Scope::Quota { capacity_type: CapacityType::Spot, group: None }),
        _ => &mut world,
    };
    world
}

fn pool(world: &mut World, name: &str, random: &mut Rng) {
    let mut requirements = vec![
        maybe(random, 2, |random| {
            is(CAPACITY_TYPE, &[one_of(random, &["spot", "on-demand", "on-demand"])])
        }),
        maybe(random, 3, |_| is(ARCH, &["amd64"])),
        maybe(random, 4, |random| is(ZONE, &ZONES[random.usize(..3)..])),
        maybe(random, 3, |_| is("rack", &["1", "2"])),
        maybe(random, 5, |_| json!({"key": FAMILY, "operator": "Exists", "minValues": 3})),
        maybe(
            random,
            2,
            |_| json!({"key": "karpenter.k8s.aws/instance-cpu", "operator": "Lt", "values": ["17"]}),
        ),
    ];
    requirements.retain(|it| it.get("key").is_some());
    let parts = [
        maybe(random, 3, |random| json!({"weight": random.u32(1..=2)})),
        maybe(random, 3, |random| json!({"share": random.u32(1..=3)})),
        maybe(
            random,
            4,
            |_| json!({"template": {"spec": {"taints": [{"key": "team", "value": "x", "effect": "NoSchedule"}]}}}),
        ),
        maybe(random, 5, |random| json!({"limits": {"cpu": random.u32(4..60)}})),
        maybe(random, 8, |random| json!({"limits": {"nodes": random.u32(1..5)}})),
        maybe(
            random,
            5,
            |random| json!({"spot": {"percentage": random.u32(..=100), "onDemandBase": random.u32(..2), "fallbackToOnDemand": random.bool()}}),
        ),
        maybe(
            random,
            6,
            |random| json!({"headroom": [{"units": random.u32(1..4), "requests": {"cpu": "1"}}, {"percentage": 10}]}),
        ),
        maybe(random, 8, |random| json!({"minNodes": random.u32(1..4)})),
    ];
    let is_fixed = random.u32(..10) == 0;
    world.pool(
        name,
        &requirements,
        if is_fixed { json!({"replicas": 2}) } else { parts.into_iter().fold(json!({}), merged) },
    );
}

/// Adds a few workloads. Their `app` labels repeat between waves, so their rules meet.
pub fn workloads(world: &mut World, wave: u32, random: &mut Rng) {
    for app in APPS.into_iter().take(random.usize(1..=APPS.len())) {
        let name = format!("{app}{wave}");
        let mut spec = [requests(random), node_rules(random), pod_rules(app, random)]
            .into_iter()
            .fold(json!({}), merged);
        if random.u32(..8) == 0 {
            spec["containers"][0]["ports"] =
                json!([{"containerPort": 1, "hostPort": one_of(random, &[80, 9100])}]);
        }
        let namespace = one_of(random, &["default", "default", "default", "other"]);
        if namespace == "default" && random.u32(..8) == 0 {
            world.volume(&name, one_of(random, &ZONES));
            spec["volumes"] =
                json!([{"name": "data", "persistentVolumeClaim": {"claimName": name}}]);
        }
        let metadata =
            json!({"namespace": namespace, "labels": {"app": app, "wave": wave.to_string()}});
        world.pods_with(&name, random.usize(1..9), json!({"metadata": metadata, "spec": spec}));
    }
}

fn requests(random: &mut Rng) -> Value {
    let base = json!({"cpu": one_of(random, &["100m", "500m", "1", "3", "7"]), "memory": one_of(random, &["128Mi", "1Gi", "6Gi"])});
    let device = maybe(random, 6, |random| {
        one_of(random, &[json!({"nvidia.com/gpu": "1"}), json!({"ephemeral-storage": "6Gi"})])
    });
    let init = maybe(random, 6, |_| {
        let sidecar = json!({"name": "proxy", "restartPolicy": "Always", "resources": {"requests": {"cpu": "200m"}}});
        json!({"initContainers": [sidecar, {"name": "setup", "resources": {"requests": {"cpu": "1"}}}], "overhead": {"cpu": "50m"}})
    });
    merged(asks(merged(base, device)), init)
}

fn node_rules(random: &mut Rng) -> Value {
    let expressions = [
        is(ARCH, &["arm64"]),
        is(ZONE, &ZONES[..2]),
        is(FAMILY, &["c5", "m5", "m6a", "r6a"]),
        is("rack", &["2"]),
        json!({"key": INSTANCE_TYPE, "operator": "NotIn", "values": ["c6a.xlarge", "m6g.large"]}),
        json!({"key": "karpenter.k8s.aws/instance-cpu", "operator": "Gt", "values": ["4"]}),
    ];
    let term = |random: &mut Rng| json!({"matchExpressions": [one_of(random, &expressions)]});
    let node_affinity = |rules: Value| json!({"affinity": {"nodeAffinity": rules}});
    let parts = [
        maybe(random, 2, |_| json!({"tolerations": [{"key": "team", "value": "x"}]})),
        maybe(random, 8, |_| json!({"nodeSelector": {CAPACITY_TYPE: "on-demand"}})),
        maybe(random, 6, |random| json!({"priority": random.i32(1..3)})),
        maybe(random, 4, |random| {
            let terms: Vec<_> = (0..random.u32(1..=2)).map(|_| term(random)).collect();
            node_affinity(
                json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}),
            )
        }),
        maybe(random, 6, |random| {
            node_affinity(
                json!({"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 10, "preference": term(random)}]}),
            )
        }),
    ];
    parts.into_iter().fold(json!({}), merged)
}

fn pod_rules(app: &str, random: &mut Rng) -> Value {
    let any_term = |random: &mut Rng| {
        let other = one_of(random, &APPS);
        let term = term(one_of(random, &[app, other]), one_of(random, &[HOSTNAME, HOSTNAME, ZONE]));
        let scopes = [
            json!({"namespaces": ["other"]}),
            json!({"namespaceSelector": {}}),
            json!({"namespaceSelector": {"matchLabels": {"team": "x"}}}),
        ];
        merged(term, maybe(random, 4, |random| one_of(random, &scopes)))
    };
    let any_spread = |random: &mut Rng| {
        let options = [
            maybe(random, 3, |_| json!({"maxSkew": 2})),
            maybe(random, 4, |_| json!({"matchLabelKeys": ["wave"]})),
            maybe(random, 6, |_| json!({"nodeAffinityPolicy": "Ignore"})),
            maybe(random, 6, |_| json!({"nodeTaintsPolicy": "Honor"})),
            maybe(random, 6, |random| {
                one_of(
                    random,
                    &[json!({"minDomains": 4}), json!({"whenUnsatisfiable": "ScheduleAnyway"})],
                )
            }),
        ];
        let key = one_of(random, &[ZONE, ZONE, ZONE, HOSTNAME, CAPACITY_TYPE, "rack"]);
        spread(app, key, options.into_iter().fold(json!({}), merged))
    };
    let parts = [
        maybe(random, 4, |random| required("podAntiAffinity", any_term(random))),
        maybe(random, 6, |random| required("podAffinity", any_term(random))),
        maybe(random, 8, |random| {
            let wish = json!([{"weight": 5, "podAffinityTerm": any_term(random)}]);
            json!({"affinity": {one_of(random, &["podAffinity", "podAntiAffinity"]): {"preferredDuringSchedulingIgnoredDuringExecution": wish}}})
        }),
        maybe(random, 3, any_spread),
    ];
    parts.into_iter().fold(json!({}), merged)
}
