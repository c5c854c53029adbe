//! The pods that the objects of common operators stand for.

use anyhow::{Context, Result};
use drover_import::Document;
use k8s_openapi::api::batch::v1::{JobSpec, JobTemplateSpec};
use k8s_openapi::api::core::v1::PodTemplateSpec;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::objects::Reader;
use super::spark;

/// Pods of one template.
pub(super) struct Role {
    /// Added to the object's name, if it has several roles.
    pub name: String,
    pub replicas: i32,
    pub template: Template,
}

pub(super) enum Template {
    Own(Box<PodTemplateSpec>),
    OfDeployment(String),
}

impl Role {
    pub fn new(name: &str, replicas: i32, template: PodTemplateSpec) -> Self {
        Self { name: name.to_owned(), replicas, template: Template::Own(template.into()) }
    }
}

#[derive(Deserialize)]
pub(super) struct Object<Spec> {
    #[serde(default)]
    pub metadata: ObjectMeta,
    pub spec: Spec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Rollout {
    replicas: Option<i32>,
    template: Option<PodTemplateSpec>,
    workload_ref: Option<Reference>,
}

#[derive(Deserialize)]
pub(super) struct Reference {
    pub kind: Option<String>,
    pub name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RayCluster {
    head_group_spec: RayGroup,
    worker_group_specs: Option<Vec<RayGroup>>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct RayGroup {
    group_name: Option<String>,
    replicas: Option<i32>,
    min_replicas: Option<i32>,
    max_replicas: Option<i32>,
    num_of_hosts: Option<i32>,
    template: PodTemplateSpec,
}

/// A RayJob or a RayService. A job may use a cluster that it does not bring.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct WithRayCluster {
    ray_cluster_spec: Option<RayCluster>,
    ray_cluster_config: Option<RayCluster>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaderWorkerSet {
    replicas: Option<i32>,
    leader_worker_template: LeaderAndWorkers,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LeaderAndWorkers {
    size: Option<i32>,
    leader_template: Option<PodTemplateSpec>,
    worker_template: PodTemplateSpec,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct JobSet {
    replicated_jobs: Vec<ReplicatedJob>,
}

#[derive(Deserialize)]
struct ReplicatedJob {
    name: String,
    replicas: Option<i32>,
    template: JobTemplateSpec,
}

pub(super) type Operated<'d> = (&'d Document, ObjectMeta, Vec<Role>);

pub(super) fn read<'d>(reader: &mut Reader<'d>) -> Vec<Operated<'d>> {
    let with_ray = |it: WithRayCluster| {
        it.ray_cluster_spec.or(it.ray_cluster_config).map_or(Ok(Vec::new()), ray)
    };
    let mut all = of_kind(reader, "argoproj.io", "Rollout", rollout);
    all.extend(of_kind(reader, "ray.io", "RayCluster", ray));
    all.extend(of_kind(reader, "ray.io", "RayJob", with_ray));
    all.extend(of_kind(reader, "ray.io", "RayService", with_ray));
    all.extend(of_kind(reader, spark::GROUP, "SparkApplication", spark::roles));
    all.extend(of_kind(reader, spark::GROUP, "ScheduledSparkApplication", spark::scheduled));
    all.extend(of_kind(reader, "leaderworkerset.x-k8s.io", "LeaderWorkerSet", leader_worker_set));
    all.extend(of_kind(reader, "jobset.x-k8s.io", "JobSet", job_set));
    all
}

fn of_kind<'d, Spec: DeserializeOwned>(
    reader: &mut Reader<'d>,
    group: &'d str,
    kind: &'d str,
    roles: impl Fn(Spec) -> Result<Vec<Role>>,
) -> Vec<Operated<'d>> {
    let mut found = Vec::new();
    for (document, it) in reader.all(group, kind, |it: &Object<Spec>| &it.metadata) {
        match roles(it.spec) {
            Ok(roles) => found.push((document, it.metadata, roles)),
            Err(error) => reader.faults.push(document.fault("spec", error)),
        }
    }
    found
}

fn rollout(it: Rollout) -> Result<Vec<Role>> {
    let referred = it.workload_ref.map(|it| Template::OfDeployment(it.name));
    let template = referred.or(it.template.map(|it| Template::Own(it.into())));
    let template = template.context("has neither template nor workloadRef; add one")?;
    Ok(vec![Role { name: String::new(), replicas: it.replicas.unwrap_or(1), template }])
}

fn ray(it: RayCluster) -> Result<Vec<Role>> {
    let workers = it.worker_group_specs.into_iter().flatten().map(|it| {
        let wanted =
            it.replicas.max(it.min_replicas).unwrap_or(0).min(it.max_replicas.unwrap_or(i32::MAX));
        let pods = wanted.saturating_mul(it.num_of_hosts.unwrap_or(1));
        Role::new(it.group_name.as_deref().unwrap_or("worker"), pods, it.template)
    });
    Ok([Role::new("head", 1, it.head_group_spec.template)].into_iter().chain(workers).collect())
}

fn leader_worker_set(it: LeaderWorkerSet) -> Result<Vec<Role>> {
    let (groups, it) = (it.replicas.unwrap_or(1), it.leader_worker_template);
    let leader = it.leader_template.unwrap_or_else(|| it.worker_template.clone());
    let workers = groups.saturating_mul(it.size.unwrap_or(1).saturating_sub(1));
    Ok(vec![Role::new("leader", groups, leader), Role::new("worker", workers, it.worker_template)])
}

pub(super) fn pods_at_once(job: &JobSpec) -> i32 {
    job.parallelism.unwrap_or(1).min(job.completions.unwrap_or(i32::MAX))
}

fn job_set(it: JobSet) -> Result<Vec<Role>> {
    let role = |it: ReplicatedJob| {
        let job = it.template.spec.unwrap_or_default();
        let pods = pods_at_once(&job).saturating_mul(it.replicas.unwrap_or(1));
        Role::new(&it.name, pods, job.template)
    };
    Ok(it.replicated_jobs.into_iter().map(role).collect())
}
