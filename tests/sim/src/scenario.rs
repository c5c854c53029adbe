//! The pools and workloads that a seed starts with.

use std::collections::BTreeMap;

use drover_api::labels;
use fastrand::Rng;
use serde_json::{Value, json};

use crate::api::{CLASSES, POOLS};
use crate::faults::Injected;
use crate::world::{DAY, HOUR, Seconds, World};

pub const TYPES: [&str; 5] = ["c5.large", "m5.large", "c5.xlarge", "m5.2xlarge", "g4dn.xlarge"];
pub const GPU: &str = "nvidia.com/gpu";
pub const STARTUP_TAINT: &str = "example.com/warming-up";
/// The label by which a pool's template is changed.
pub const EDITION: &str = "example.com/edition";
pub const ZONES: [&str; 2] = ["us-east-1a", "us-east-1b"];
/// The class whose selectors match nothing.
pub const BROKEN_CLASS: &str = "broken";
/// The workload that no node can hold.
pub const IMPOSSIBLE: &str = "impossible";

#[derive(Debug)]
pub struct Scenario {
    pub pools: BTreeMap<&'static str, Pool>,
    pub workloads: BTreeMap<&'static str, Workload>,
    /// Whether there is also a pool with a broken class, and one that cannot be read.
    has_broken_pools: bool,
    /// Whether the Node of a terminated instance is deleted by someone other than drover.
    pub has_cloud_controller: bool,
    /// Whether there is a DaemonSet that asks for CPU and tolerates no taint of drover's.
    pub has_log_shipper: bool,
    /// What every count of replicas and every budget is multiplied by.
    pub size: usize,
}

#[derive(Debug)]
pub struct Pool {
    /// How many nodes may leave at once.
    pub budget: usize,
    /// The hour of the day, in UTC, to which voluntary disruption is confined.
    pub window: Option<Seconds>,
    pub expire_after: Option<Seconds>,
    /// How often its template has been changed.
    pub edition: u32,
    /// The rest of its spec.
    pub spec: Value,
}

#[derive(Clone, Debug)]
pub struct Workload {
    pub replicas: usize,
    pub millicores: i64,
    /// Whether a PodDisruptionBudget allows only one of its pods to be unavailable.
    pub has_budget: bool,
    pub do_not_disrupt: bool,
    /// How long a pod takes to exit.
    pub stops_in: Seconds,
    pub zone: Option<&'static str>,
    pub tolerates_all: bool,
    pub needs_gpu: bool,
    /// A StatefulSet, with a volume for each pod.
    pub is_stateful: bool,
}

pub fn one_of<T: Clone, const N: usize>(rng: &mut Rng, choices: [T; N]) -> T {
    choices[rng.usize(..N)].clone()
}

pub fn one_in(rng: &mut Rng, times: u32) -> bool {
    rng.u32(..times) == 0
}

impl Scenario {
    pub fn draw(rng: &mut Rng) -> Self {
        let pools = ["main", "other"].into_iter().take(one_of(rng, [1, 1, 2]));
        let mut pools: BTreeMap<_, _> = pools.map(|name| (name, Pool::draw(rng))).collect();
        let names = ["api", "batch", "cache"].into_iter().take(rng.usize(1..=3));
        let mut workloads: BTreeMap<_, _> = names.map(|name| (name, Workload::draw(rng))).collect();
        let size = if one_in(rng, 500) { 40 } else { 1 };
        if size > 1 {
            for pool in pools.values_mut() {
                (pool.budget, pool.spec["limits"]) = (pool.budget * size, json!({}));
            }
            // One eviction at a time would take more steps than a run has.
            for it in workloads.values_mut() {
                (it.replicas, it.millicores, it.has_budget) = (4 * size, 3000, false);
            }
        }
        if one_in(rng, 5) {
            let huge = Workload { replicas: 1, millicores: 900_000, ..Workload::draw(rng) };
            workloads.insert(IMPOSSIBLE, huge);
        }
        Self {
            pools,
            workloads,
            has_broken_pools: one_in(rng, 5),
            has_cloud_controller: rng.bool(),
            has_log_shipper: one_in(rng, 3),
            size,
        }
    }
}

impl Workload {
    fn draw(rng: &mut Rng) -> Self {
        Self {
            replicas: rng.usize(1..=4),
            millicores: one_of(rng, [300, 900, 1500, 3000]),
            has_budget: rng.bool(),
            do_not_disrupt: one_in(rng, 6),
            stops_in: one_of(rng, [0, 0, 2, 25]),
            zone: one_of(rng, [None, None, None, Some(ZONES[1])]),
            tolerates_all: one_in(rng, 10),
            needs_gpu: one_in(rng, 8),
            is_stateful: one_in(rng, 6),
        }
    }
}

impl Pool {
    fn draw(rng: &mut Rng) -> Self {
        let purchases = one_of(
            rng,
            [json!(["on-demand"]), json!(["spot", "on-demand"]), json!(["spot", "on-demand"])],
        );
        let mut spec = json!({
            "weight": one_of(rng, [10, 20]),
            "template": {"spec": {
                "nodeClassRef": {"name": "default"},
                "requirements": [{"key": labels::CAPACITY_TYPE, "operator": "In", "values": purchases}],
            }},
            "disruption": {
                "consolidationPolicy": one_of(rng, ["WhenEmpty", "WhenEmptyOrUnderutilized"]),
                "consolidateAfter": one_of(rng, ["0s", "1m"]),
            },
            "rollout": {
                "bakeTime": "2m",
                "maxSurge": one_of(rng, ["25%", "100%"]),
                "onFailure": one_of(rng, ["Rollback", "Rollback", "Pause"]),
            },
            "repair": {"maxUnhealthy": "50%"},
        });
        let spot = json!({"onRebalance": one_of(rng, ["Ignore", "Cordon", "Replace"])});
        let headroom = json!([{"units": 1, "requests": {"cpu": "1"}}]);
        let extras = match purchases[0].as_str() {
            Some("spot") => [json!({"spot": spot}), json!({"spot": {"percentage": 50}})],
            _ => [
                json!({"warmPool": {"minSize": 1, "maxSize": 2}}),
                json!({"limits": {"nodes": "20"}}),
            ],
        };
        let taints = json!({"startupTaints": [{"key": STARTUP_TAINT, "effect": "NoSchedule"}]});
        let others = [
            json!({"minNodes": 1}),
            json!({"headroom": headroom}),
            json!({"template": {"spec": taints}}),
        ];
        for extra in extras.iter().chain(&others) {
            if one_in(rng, 3) {
                json_patch::merge(&mut spec, extra);
            }
        }
        Self {
            budget: one_of(rng, [1, 1, 2]),
            window: one_in(rng, 4).then(|| rng.i64(0..24)),
            expire_after: one_in(rng, 4).then_some(9 * DAY),
            edition: 0,
            spec,
        }
    }

    fn spec(&self) -> Value {
        let mut spec = self.spec.clone();
        spec["disruption"]["budgets"] = json!([{"nodes": self.budget.to_string()}]);
        spec["template"]["metadata"]["labels"][EDITION] = self.edition.to_string().into();
        let window = |hour| json!({"schedule": format!("0 {hour} * * *"), "duration": "1h"});
        spec["disruption"]["windows"] = self.window.into_iter().map(window).collect();
        spec["template"]["spec"]["expireAfter"] =
            self.expire_after.map_or("Never".to_owned(), |age| format!("{}h", age / HOUR)).into();
        spec
    }

    pub fn is_open(&self, at: Seconds) -> bool {
        self.window.is_none_or(|hour| at % DAY / HOUR == hour)
    }

    pub fn next_opening(&self, now: Seconds) -> Option<Seconds> {
        Some(now + DAY - (now - self.window? * HOUR) % DAY)
    }
}

impl World {
    /// Stores the scenario's pools and classes, as `kubectl apply` would.
    pub fn apply_manifests(&mut self) {
        let class =
            json!({"amiSelectorTerms": [{"alias": "al2023@latest"}], "subnetSelectorTerms": []});
        let pools = self.scenario.pools.iter().map(|(name, pool)| (POOLS, *name, pool.spec()));
        let is_there =
            |(_, name, _): &(_, &'static str, _)| !self.faults.has(&Injected::PoolDeleted(name));
        let mut manifests: Vec<_> = pools.filter(is_there).collect();
        manifests.push((CLASSES, "default", class.clone()));
        if self.scenario.has_broken_pools {
            let template = json!({"spec": {"nodeClassRef": {"name": BROKEN_CLASS}}});
            manifests.push((CLASSES, BROKEN_CLASS, class));
            manifests.push((POOLS, "broken", json!({"weight": 99, "template": template})));
            manifests.push((POOLS, "unreadable", json!({"template": 7})));
        }
        for (kind, name, spec) in manifests {
            if !self.edit(kind, name, |object| object["spec"] = spec.clone()) {
                self.create(kind, json!({"metadata": {"name": name}, "spec": spec}));
            }
        }
    }
}
