//! Turns workloads into the pods that their controllers would create.
//!
//! The output of `kubectl get` holds a Deployment, its ReplicaSets and their pods all at once.
//! Each pod is counted once: a controller adds only the replicas that the input lacks.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use drover_import::Document;
use drover_planner::cluster::{Cluster, DaemonSet, Interner, Owner, Pod, Replicas};
use k8s_openapi::api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Deserialize;

use super::admission::{self, Admission};
use super::objects::{Reader, namespace};
use super::operators::{self, Object, Reference, Template};
use super::skipped::Skipped;
use crate::terminal::remark;

/// Far more than one cluster can run, and few enough to plan in seconds.
const MOST_PODS: u64 = 1_000_000;

pub(super) struct Workloads<'r, 'd> {
    reader: &'r mut Reader<'d>,
    admission: &'r Admission,
    cluster: &'r mut Cluster,
    /// By namespace and workload: the names of its pods in the input.
    existing: HashMap<(String, String), HashSet<String>>,
    /// The namespace and name of each controller that has been read.
    controllers: HashSet<(String, String)>,
    /// By namespace, kind and name: the least that an autoscaler keeps a workload at.
    least: HashMap<(String, String, String), i32>,
    pods: u64,
}

/// A HorizontalPodAutoscaler of any version, or KEDA's ScaledObject.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Autoscaler {
    scale_target_ref: Reference,
    min_replicas: Option<i32>,
    min_replica_count: Option<i32>,
}

/// What the kinds of controller have in common.
struct Controller<'d> {
    document: &'d Document,
    metadata: ObjectMeta,
    replicas: Option<i32>,
    /// Where `replicas` and `template` are in the document.
    fields: (&'static str, &'static str),
    template: Option<core::PodTemplateSpec>,
    /// The label by which the controller tells its pods from those of others.
    own_label: Option<&'static str>,
    claim_templates: Vec<core::PersistentVolumeClaim>,
}

impl<'d> Controller<'d> {
    fn new(
        document: &'d Document,
        metadata: ObjectMeta,
        replicas: Option<i32>,
        template: Option<core::PodTemplateSpec>,
    ) -> Self {
        let fields = ("spec.replicas", "spec.template.spec");
        Self {
            document,
            metadata,
            replicas,
            fields,
            template,
            own_label: None,
            claim_templates: Vec::new(),
        }
    }

    fn of_job(
        document: &'d Document,
        metadata: ObjectMeta,
        spec: batch::JobSpec,
        fields: (&'static str, &'static str),
    ) -> Self {
        let at_once = operators::pods_at_once(&spec);
        let job = Self::new(document, metadata, Some(at_once), Some(spec.template));
        Self { fields, own_label: Some("job-name"), ..job }
    }
}

impl<'r, 'd> Workloads<'r, 'd> {
    pub fn new(
        reader: &'r mut Reader<'d>,
        admission: &'r Admission,
        cluster: &'r mut Cluster,
    ) -> Self {
        Self {
            reader,
            admission,
            cluster,
            existing: HashMap::new(),
            controllers: HashSet::new(),
            least: HashMap::new(),
            pods: 0,
        }
    }

    /// Owners are read before what they own.
    pub fn read(mut self) {
        self.read_pods();
        self.read_autoscalers();
        for (document, mut it) in self.reader.builtin::<apps::DaemonSet>() {
            self.admit(
                document,
                "spec.template.spec",
                &it.metadata,
                it.spec.template.spec.as_mut(),
            );
            self.cluster.daemon_sets.push(Arc::new(DaemonSet::from(&it)));
        }
        let mut templates = HashMap::new();
        for (document, it) in self.reader.builtin::<apps::Deployment>() {
            let spec = it.spec;
            templates.insert(
                (namespace(&it.metadata).to_owned(), name(&it.metadata)),
                spec.template.clone(),
            );
            let deployment =
                Controller::new(document, it.metadata, spec.replicas, Some(spec.template));
            self.add(Controller { own_label: Some("pod-template-hash"), ..deployment });
        }
        for (document, it) in self.reader.builtin::<apps::StatefulSet>() {
            let spec = it.spec;
            let claim_templates = spec.volume_claim_templates.unwrap_or_default();
            let set = Controller::new(document, it.metadata, spec.replicas, Some(spec.template));
            self.add(Controller {
                own_label: Some("controller-revision-hash"),
                claim_templates,
                ..set
            });
        }
        for (document, it) in self.reader.builtin::<apps::ReplicaSet>() {
            let spec = it.spec;
            self.add(Controller::new(document, it.metadata, spec.replicas, spec.template));
        }
        for (document, it) in self.reader.builtin::<core::ReplicationController>() {
            let spec = it.spec.unwrap_or_default();
            self.add(Controller::new(document, it.metadata, spec.replicas, spec.template));
        }
        self.read_jobs();
        self.read_operated(&templates);
    }

    fn read_autoscalers(&mut self) {
        for (group, kind) in
            [("autoscaling", "HorizontalPodAutoscaler"), ("keda.sh", "ScaledObject")]
        {
            for (_, it) in self.reader.all(group, kind, |it: &Object<Autoscaler>| &it.metadata) {
                let Reference { kind, name } = it.spec.scale_target_ref;
                let target = (
                    namespace(&it.metadata).to_owned(),
                    kind.unwrap_or("Deployment".to_owned()),
                    name,
                );
                self.least.extend(
                    it.spec.min_replicas.or(it.spec.min_replica_count).map(|it| (target, it)),
                );
            }
        }
    }

    /// `templates` are those of the Deployments, by namespace and name.
    fn read_operated(&mut self, templates: &HashMap<(String, String), core::PodTemplateSpec>) {
        let owners = self.reader.owners();
        for (document, metadata, roles) in operators::read(self.reader) {
            let (namespace, name) = (namespace(&metadata).to_owned(), name(&metadata));
            // What it has made is in the input, and speaks for it.
            if owners.contains(&(namespace.clone(), document.kind().to_owned(), name.clone())) {
                continue;
            } else if document.is_on("spec.suspend") {
                self.reader.skipped.push(Skipped::new(document, "it is suspended"));
                continue;
            }
            for role in roles {
                let template = match role.template {
                    Template::Own(template) => Ok(*template),
                    Template::OfDeployment(name) => {
                        (templates.get(&(namespace.clone(), name.clone())).cloned())
                            .ok_or(format!("its workloadRef, {name}, is not in the input"))
                    }
                };
                let name = Some(format!("{name}-{}", role.name).trim_end_matches('-').to_owned());
                let metadata = ObjectMeta { name, owner_references: None, ..metadata.clone() };
                match template {
                    Ok(it) => self.add(Controller {
                        fields: ("spec", "spec"),
                        ..Controller::new(document, metadata, Some(role.replicas), Some(it))
                    }),
                    Err(why) => self.reader.skipped.push(Skipped::new(document, why)),
                }
            }
        }
    }

    fn read_jobs(&mut self) {
        for (document, it) in self.reader.builtin::<batch::CronJob>() {
            let fields =
                ("spec.jobTemplate.spec.parallelism", "spec.jobTemplate.spec.template.spec");
            let spec = it.spec;
            if spec.suspend == Some(true) {
                remark(document.fault(
                    "spec.suspend",
                    "the CronJob is suspended, so no room is planned for it",
                ));
            } else {
                self.add(Controller::of_job(
                    document,
                    it.metadata,
                    spec.job_template.spec.unwrap_or_default(),
                    fields,
                ));
            }
        }
        for (document, it) in self.reader.builtin::<batch::Job>() {
            let spec = it.spec.unwrap_or_default();
            let conditions = it.status.and_then(|it| it.conditions).unwrap_or_default();
            if spec.suspend == Some(true) {
                remark(
                    document.fault(
                        "spec.suspend",
                        "the Job is suspended, so no room is planned for it",
                    ),
                );
            } else if !conditions
                .iter()
                .any(|it| matches!(it.type_.as_str(), "Complete" | "Failed") && it.status == "True")
            {
                self.add(Controller::of_job(
                    document,
                    it.metadata,
                    spec,
                    ("spec.parallelism", "spec.template.spec"),
                ));
            }
        }
    }

    fn read_pods(&mut self) {
        let mut interner = Interner::default();
        let nodes: HashSet<_> = self.cluster.nodes.iter().map(|it| it.name.clone()).collect();
        let mut elsewhere = 0;
        for (document, mut it) in self.reader.builtin::<core::Pod>() {
            it.metadata.name = Some(name(&it.metadata));
            self.admit(document, "spec", &it.metadata, it.spec.as_mut());
            let pod = interner.pod(&it);
            if pod.is_finished() {
                continue;
            }
            if pod.deleting.is_none() {
                self.existing
                    .entry((pod.namespace.clone(), pod.workload.clone()))
                    .or_default()
                    .insert(pod.name.clone());
            }
            match &pod.node {
                None if pod.is_workload() && pod.deleting.is_none() => {
                    self.want(document, "spec", pod, 1)
                }
                Some(node) if !nodes.contains(node) => elsewhere += 1,
                _ => self.cluster.pods.push(Arc::new(pod)),
            }
        }
        if elsewhere > 0 {
            remark(format!(
                "{elsewhere} of the pods are bound to Nodes that are not given, so no room is planned for them"
            ));
        }
    }

    fn add(&mut self, it: Controller) {
        let (namespace, name) = (namespace(&it.metadata).to_owned(), name(&it.metadata));
        let mut owners = it.metadata.owner_references.iter().flatten();
        if owners.any(|owner| self.controllers.contains(&(namespace.clone(), owner.name.clone()))) {
            return;
        }
        // An autoscaler leaves alone a workload that has been scaled to zero.
        let written = it.replicas.unwrap_or(1);
        let least =
            self.least.get(&(namespace.clone(), it.document.kind().to_owned(), name.clone()));
        let Ok(replicas) =
            u32::try_from(least.filter(|_| written > 0).map_or(written, |it| written.max(*it)))
        else {
            return self
                .reader
                .faults
                .push(it.document.fault(it.fields.0, "is negative; use 0 or more"));
        };
        let mut template = it.template.unwrap_or_default();
        self.admit(it.document, it.fields.1, &it.metadata, template.spec.as_mut());
        let existing = self.existing.remove(&(namespace.clone(), name.clone())).unwrap_or_default();
        if let Some(label) = it.own_label.filter(|_| existing.is_empty()) {
            template
                .metadata
                .get_or_insert_default()
                .labels
                .get_or_insert_default()
                .insert(label.to_owned(), name.clone());
        }
        let mut pod = Pod::from_template(
            &namespace,
            Owner { kind: it.document.kind().to_owned(), name: name.clone() },
            &template,
        );
        if pod.node.is_some() {
            return remark(
                it.document
                    .fault(it.fields.1, "has a nodeName, so no room is planned for its pods"),
            );
        }
        let mut missing = replicas.saturating_sub(existing.len().try_into().unwrap_or(u32::MAX));
        if !it.claim_templates.is_empty() {
            for own in self
                .with_own_claims(&pod, &it.claim_templates, replicas)
                .into_iter()
                .filter(|it| !existing.contains(&it.name))
                .take(missing as usize)
            {
                self.want(it.document, it.fields.0, own, 1);
                missing -= 1;
            }
            let classes = it
                .claim_templates
                .iter()
                .map(|claim| claim.spec.as_ref()?.storage_class_name.clone());
            Arc::make_mut(&mut pod.needs).new_volumes.extend(classes);
        }
        self.want(it.document, it.fields.0, pod, missing);
        self.controllers.insert((namespace, name));
    }

    /// The pods of a StatefulSet whose claims are in the input, and may tie them to a zone.
    fn with_own_claims(
        &self,
        pod: &Pod,
        templates: &[core::PersistentVolumeClaim],
        replicas: u32,
    ) -> Vec<Pod> {
        let prefixes: Vec<_> = templates
            .iter()
            .map(|it| format!("{}-{}-", name(&it.metadata), pod.workload))
            .collect();
        let claims = self.cluster.volume_claims.iter().filter(|it| it.namespace == pod.namespace);
        let ordinals =
            claims.filter_map(|it| it.name.strip_prefix(prefixes.first()?)?.parse::<u32>().ok());
        let own = |ordinal: u32| {
            let mut pod = Pod { name: format!("{}-{ordinal}", pod.workload), ..pod.clone() };
            pod.volume_claims.extend(prefixes.iter().map(|prefix| format!("{prefix}{ordinal}")));
            pod
        };
        ordinals.filter(|ordinal| *ordinal < replicas).map(own).collect()
    }

    fn admit(
        &mut self,
        document: &Document,
        path: &str,
        metadata: &ObjectMeta,
        spec: Option<&mut core::PodSpec>,
    ) {
        let mut empty = core::PodSpec::default();
        let spec = spec.unwrap_or(&mut empty);
        self.reader.faults.extend(admission::faults(document, path, spec));
        self.admission.apply(namespace(metadata), spec);
    }

    fn want(&mut self, document: &Document, field: &str, pod: Pod, count: u32) {
        let was_within = self.pods <= MOST_PODS;
        self.pods += u64::from(count);
        if was_within && self.pods > MOST_PODS {
            self.reader.faults.push(document.fault(
                field,
                format!("brings the pods to over {MOST_PODS}, the most that one plan takes"),
            ));
        }
        self.cluster.replicas.push(Replicas { template: Arc::new(pod), count });
    }
}

fn name(metadata: &ObjectMeta) -> String {
    let generated =
        || metadata.generate_name.as_deref().unwrap_or_default().trim_end_matches('-').to_owned();
    metadata.name.clone().unwrap_or_else(generated)
}
