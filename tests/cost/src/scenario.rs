//! Made-up bursts of pods: web services of skewed sizes, and training and serving jobs with GPUs.

use anyhow::{Context, Result};
use drover_api::Quantity;
use fastrand::Rng;
use serde_json::{Value, json};

/// Millicores, MiB, pod slots and GPUs.
pub type Amounts = [i64; 4];

/// What the DaemonSets request.
pub const DAEMONS: [Amounts; 4] =
    [[25, 50, 1, 0], [100, 80, 1, 0], [120, 192, 1, 0], [55, 70, 1, 0]];

pub struct Scenario {
    pub name: &'static str,
    pub arches: &'static [&'static str],
    pub categories: &'static [&'static str],
    pub is_spot: bool,
    pub workloads: Vec<Workload>,
}

#[derive(Default)]
pub struct Workload {
    pub replicas: u64,
    pub request: Amounts,
    pub amd64_only: bool,
    pub spread_by_zone: bool,
    pub one_to_a_node: bool,
}

impl Scenario {
    pub fn of(name: &'static str, workloads: Vec<Workload>) -> Self {
        Self { name, arches: &["amd64"], categories: &["c", "m", "r"], is_spot: false, workloads }
    }

    /// The Deployments of a file whose pods have one container, and the rules of [`Workload`].
    pub fn read(manifests: &str) -> Result<Self> {
        let documents: Vec<Value> = serde_saphyr::from_multiple(manifests)?;
        let workloads = documents.iter().filter(|it| it["kind"] == "Deployment").map(|it| {
            let pod = &it["spec"]["template"]["spec"];
            let request = |name: &str| {
                let text = pod["containers"][0]["resources"]["requests"][name].as_str();
                anyhow::Ok(text.context("a request is missing")?.parse::<Quantity>()?)
            };
            Ok(Workload {
                replicas: it["spec"]["replicas"].as_u64().unwrap_or(1),
                request: [
                    request("cpu")?.millis() as i64,
                    (request("memory")?.units() >> 20) as i64,
                    1,
                    0,
                ],
                amd64_only: pod["nodeSelector"].is_object(),
                spread_by_zone: pod["topologySpreadConstraints"].is_array(),
                one_to_a_node: pod["affinity"].is_object(),
            })
        });
        Ok(Self::of("file", workloads.collect::<Result<_>>()?))
    }

    pub fn all(seed: u64) -> Vec<Self> {
        let (random, of) = (&mut Rng::with_seed(seed), Self::of);
        let mut mixed = services(150, 3_000, random);
        mixed.iter_mut().for_each(|it| it.amd64_only = random.f64() < 0.4);
        vec![
            of("web-60", services(14, 60, random)),
            of("web-1k", services(80, 1_000, random)),
            Self { arches: &["amd64", "arm64"], ..of("mixed-arch-3k", mixed) },
            Self {
                categories: &["c", "m", "r", "g", "p"],
                ..of("gpu-4k", jobs(100, 4_000, random))
            },
            of("web-10k", services(400, 10_000, random)),
            of("web-100k", services(1_500, 100_000, random)),
        ]
    }

    pub(crate) fn pool(&self) -> Value {
        let requirement = |key, operator, values: &[&str]| json!({"key": key, "operator": operator, "values": values});
        let requirements = [
            requirement("kubernetes.io/arch", "In", self.arches),
            requirement(
                "karpenter.sh/capacity-type",
                "In",
                &[if self.is_spot { "spot" } else { "on-demand" }],
            ),
            requirement("karpenter.k8s.aws/instance-category", "In", self.categories),
            requirement("karpenter.k8s.aws/instance-generation", "Gt", &["2"]),
        ];
        let template =
            json!({"spec": {"nodeClassRef": {"name": "default"}, "requirements": requirements}});
        json!({"apiVersion": "drover.dev/v1", "kind": "NodePool", "metadata": {"name": "default"}, "spec": {"template": template}})
    }

    pub fn manifests(&self) -> String {
        let daemon = |(index, request): (usize, &Amounts)| {
            Workload { request: *request, ..Workload::default() }
                .manifest("DaemonSet", &format!("daemon-{index}"))
        };
        let deployments = self
            .workloads
            .iter()
            .enumerate()
            .map(|(index, it)| it.manifest("Deployment", &format!("app-{index}")));
        let documents = [self.pool()]
            .into_iter()
            .chain(DAEMONS.iter().enumerate().map(daemon))
            .chain(deployments);
        documents.map(|it| format!("---\n{it}\n")).collect()
    }
}

impl Workload {
    pub(crate) fn manifest(&self, kind: &str, name: &str) -> Value {
        let [cpu, memory, _, gpus] = self.request;
        let selector = json!({"matchLabels": {"app": name}});
        let mut requests = json!({"cpu": format!("{cpu}m"), "memory": format!("{memory}Mi")});
        if gpus > 0 {
            requests["nvidia.com/gpu"] = json!(gpus.to_string());
        }
        let mut pod = json!({"containers": [{"name": "main", "image": "example.invalid/app", "resources": {"requests": requests}}]});
        if self.amd64_only {
            pod["nodeSelector"] = json!({"kubernetes.io/arch": "amd64"});
        }
        if self.spread_by_zone {
            let key = "topology.kubernetes.io/zone";
            pod["topologySpreadConstraints"] = json!([{"maxSkew": 1, "topologyKey": key, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]);
        }
        if self.one_to_a_node {
            let term = json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": selector});
            pod["affinity"] = json!({"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}});
        }
        let mut spec = json!({"selector": selector, "template": {"metadata": {"labels": {"app": name}}, "spec": pod}});
        if kind == "Deployment" {
            spec["replicas"] = json!(self.replicas);
        }
        json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
    }
}

fn one_of<T: Copy>(options: &[T], random: &mut Rng) -> T {
    options[random.usize(..options.len())]
}

/// Replica counts that add up to about `pods`, log-normal with this deviation.
fn skewed(workloads: usize, pods: u64, deviation: f64, random: &mut Rng) -> Vec<u64> {
    let mut normal = || (0..12).map(|_| random.f64()).sum::<f64>() - 6.0;
    let weights: Vec<f64> = (0..workloads).map(|_| (normal() * deviation).exp()).collect();
    let scale = pods as f64 / weights.iter().sum::<f64>();
    weights.iter().map(|weight| (weight * scale).round().max(1.0) as u64).collect()
}

fn services(workloads: usize, pods: u64, random: &mut Rng) -> Vec<Workload> {
    let counts = skewed(workloads, pods, 1.1, random);
    let service = |replicas| {
        let cpu = one_of(
            &[
                100, 100, 100, 250, 250, 250, 250, 500, 500, 500, 500, 1000, 1000, 1000, 2000,
                2000, 4000, 8000,
            ],
            random,
        );
        let memory = (cpu * one_of(&[1, 2, 2, 2, 4, 4, 4, 8], random) * 1024 / 1000 + 63) / 64 * 64;
        let rule = random.f64();
        let (spread_by_zone, one_to_a_node) = (rule < 0.3, rule > 0.85 && replicas <= 30);
        Workload {
            replicas,
            request: [cpu, memory, 1, 0],
            spread_by_zone,
            one_to_a_node,
            amd64_only: false,
        }
    };
    counts.into_iter().map(service).collect()
}

fn jobs(workloads: usize, pods: u64, random: &mut Rng) -> Vec<Workload> {
    let counts = skewed(workloads, pods, 1.8, random);
    let job = |replicas: u64| {
        let gpus = if replicas <= 10 && random.u32(..5) == 0 {
            one_of(&[2, 4, 8], random)
        } else {
            one_of(&[0, 1, 1, 1], random)
        };
        let cpu = random.i64(20..=180) * 100 * gpus.clamp(1, 6);
        let memory = cpu * random.i64(15..=55) / 10;
        Workload { replicas, request: [cpu, memory, 1, gpus], ..Workload::default() }
    };
    counts.into_iter().map(job).collect()
}
