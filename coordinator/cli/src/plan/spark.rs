//! The pods of a SparkApplication, whose requests Spark works out from its settings.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use k8s_openapi::api::core::v1::{Affinity, Container, PodTemplateSpec, Toleration};
use k8s_openapi::apimachinery::pkg::api::resource::Quantity;
use serde::Deserialize;

use super::operators::Role;

pub(super) const GROUP: &str = "sparkoperator.k8s.io";
const MIB: f64 = 1024.0 * 1024.0;
const LEAST_OVERHEAD_MIB: f64 = 384.0;

type Texts = Option<BTreeMap<String, String>>;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Application {
    #[serde(rename = "type")]
    language: Option<String>,
    memory_overhead_factor: Option<f64>,
    node_selector: Texts,
    spark_conf: Texts,
    dynamic_allocation: Option<DynamicAllocation>,
    driver: Option<Process>,
    executor: Option<Process>,
}

#[derive(Deserialize)]
pub(super) struct Scheduled {
    template: Application,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct DynamicAllocation {
    enabled: Option<bool>,
    initial_executors: Option<i32>,
    min_executors: Option<i32>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Process {
    instances: Option<i32>,
    cores: Option<String>,
    core_request: Option<String>,
    memory: Option<String>,
    memory_overhead: Option<String>,
    gpu: Option<Gpu>,
    labels: Texts,
    node_selector: Texts,
    tolerations: Option<Vec<Toleration>>,
    affinity: Option<Affinity>,
    sidecars: Option<Vec<Container>>,
    template: Option<PodTemplateSpec>,
}

#[derive(Deserialize)]
struct Gpu {
    name: String,
    quantity: String,
}

pub(super) fn scheduled(it: Scheduled) -> Result<Vec<Role>> {
    roles(it.template)
}

pub(super) fn roles(mut it: Application) -> Result<Vec<Role>> {
    let [driver, executor] = [it.driver.take(), it.executor.take()].map(Option::unwrap_or_default);
    let fixed = executor.instances.or_else(|| it.setting("spark.executor.instances")?.parse().ok());
    let dynamic = it.dynamic_allocation.as_ref().filter(|it| it.enabled == Some(true));
    let executors = fixed.max(dynamic.and_then(|it| it.initial_executors.max(it.min_executors)));
    Ok(vec![
        Role::new("driver", 1, it.pod("driver", driver)?),
        Role::new("executor", executors.unwrap_or(1), it.pod("executor", executor)?),
    ])
}

impl Application {
    fn setting(&self, name: &str) -> Option<String> {
        self.spark_conf.as_ref()?.get(name).cloned()
    }

    fn pod(&self, role: &str, it: Process) -> Result<PodTemplateSpec> {
        let setting = |name| self.setting(&format!("spark.{role}.{name}"));
        let heap = mebibytes(&it.memory.or_else(|| setting("memory")).unwrap_or("1g".to_owned()))?;
        let is_jvm = !matches!(self.language.as_deref(), Some("Python" | "R"));
        let factor = self.memory_overhead_factor.unwrap_or(if is_jvm { 0.1 } else { 0.4 });
        let overhead = it.memory_overhead.or_else(|| setting("memoryOverhead"));
        let overhead =
            overhead.map_or(Ok((heap * factor).max(LEAST_OVERHEAD_MIB)), |it| mebibytes(&it))?;
        let cpu =
            it.core_request.or(it.cores).or_else(|| setting("cores")).unwrap_or("1".to_owned());
        let requests = [
            ("cpu".to_owned(), cpu),
            ("memory".to_owned(), format!("{}Mi", (heap + overhead).floor())),
        ];
        let requests = requests.into_iter().chain(it.gpu.map(|it| (it.name, it.quantity)));

        let mut pod = it.template.unwrap_or_default();
        pod.metadata
            .get_or_insert_default()
            .labels
            .get_or_insert_default()
            .extend(it.labels.into_iter().flatten());
        let spec = pod.spec.get_or_insert_default();
        let mut main = Container::default();
        main.resources.get_or_insert_default().requests =
            Some(requests.map(|(name, it)| (name, Quantity(it))).collect());
        // Spark sets the resources of a template's first container itself.
        spec.containers.splice(..spec.containers.len().min(1), [main]);
        spec.containers.extend(it.sidecars.into_iter().flatten());
        let selectors = self.node_selector.clone().into_iter().chain(it.node_selector);
        spec.node_selector.get_or_insert_default().extend(selectors.flatten());
        spec.tolerations.get_or_insert_default().extend(it.tolerations.into_iter().flatten());
        spec.affinity = it.affinity.or(spec.affinity.take());
        Ok(pod)
    }
}

/// Reads an amount as the JVM writes it, in which every unit is binary.
fn mebibytes(text: &str) -> Result<f64> {
    let lower = text.trim().to_lowercase();
    let number = lower.trim_end_matches(char::is_alphabetic);
    let power = match lower[number.len()..].chars().next() {
        None => Some(2),
        Some(unit) => "bkmgt".find(unit),
    };
    let amount = number.parse::<u32>().ok().zip(power);
    let (number, power) = amount.with_context(|| {
        format!("{text:?} is no amount of memory; write one such as 512m or 4g")
    })?;
    Ok(f64::from(number) * 1024_f64.powi(power as i32) / MIB)
}
