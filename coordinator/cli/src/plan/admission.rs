//! Does to a pod's spec what the API server would on admission, as far as it bears on a plan.

use std::collections::BTreeMap;

use drover_api::Quantity;
use drover_import::{Document, Remark};
use k8s_openapi::api::core::v1::{LimitRange, PodSpec, ResourceRequirements};
use k8s_openapi::api::{node::v1::RuntimeClass, scheduling::v1::PriorityClass};
use k8s_openapi::apimachinery::pkg::api::resource;

use super::objects::{Reader, namespace};

type ResourceList = BTreeMap<String, resource::Quantity>;

pub(super) struct Admission {
    limit_ranges: Vec<LimitRange>,
    priority_classes: Vec<PriorityClass>,
    runtime_classes: Vec<RuntimeClass>,
}

impl Admission {
    pub fn read(reader: &mut Reader) -> Self {
        fn objects<T>(found: Vec<(&Document, T)>) -> Vec<T> {
            found.into_iter().map(|(_, object)| object).collect()
        }
        Self {
            limit_ranges: objects(reader.builtin()),
            priority_classes: objects(reader.builtin()),
            runtime_classes: objects(reader.builtin()),
        }
    }

    pub fn apply(&self, pod_namespace: &str, spec: &mut PodSpec) {
        let ranges = self.limit_ranges.iter().filter(|it| namespace(&it.metadata) == pod_namespace);
        for range in ranges
            .filter_map(|it| it.spec.as_ref())
            .flat_map(|it| &it.limits)
            .filter(|it| it.type_ == "Container")
        {
            for container in
                spec.containers.iter_mut().chain(spec.init_containers.iter_mut().flatten())
            {
                let ResourceRequirements { requests, limits, .. } =
                    container.resources.get_or_insert_default();
                // The first of these that names a resource gives its request.
                let sources =
                    [&*limits, &range.default_request, &range.default, &range.max, &range.min];
                for (name, amount) in sources.into_iter().flatten().flatten() {
                    requests
                        .get_or_insert_default()
                        .entry(name.clone())
                        .or_insert_with(|| amount.clone());
                }
            }
        }
        let priority = self.priority_classes.iter().find(|it| match &spec.priority_class_name {
            Some(_) => it.metadata.name == spec.priority_class_name,
            None => it.global_default == Some(true),
        });
        spec.priority = spec.priority.or(priority.and_then(|it| it.value));
        let named = |it: &&RuntimeClass| {
            it.metadata.name.is_some() && it.metadata.name == spec.runtime_class_name
        };
        let Some(runtime) = self.runtime_classes.iter().find(named).cloned() else { return };
        spec.overhead = spec.overhead.take().or(runtime.overhead.and_then(|it| it.pod_fixed));
        let scheduling = runtime.scheduling.unwrap_or_default();
        spec.node_selector
            .get_or_insert_default()
            .extend(scheduling.node_selector.into_iter().flatten());
        spec.tolerations
            .get_or_insert_default()
            .extend(scheduling.tolerations.into_iter().flatten());
    }
}

/// What the API server would refuse in a spec, and planning would otherwise misread.
pub(super) fn faults(document: &Document, path: &str, spec: &PodSpec) -> Vec<Remark> {
    let mut found = Vec::new();
    let mut check = |field: &dyn Fn() -> String, list: &Option<ResourceList>| {
        for (name, amount) in list.iter().flatten() {
            if let Err(error) = amount.0.parse::<Quantity>() {
                found
                    .push(document.fault(&format!("{path}.{}.{name}", field()), error.to_string()));
            }
        }
    };
    for (list, containers) in [
        ("containers", spec.containers.as_slice()),
        ("initContainers", spec.init_containers.as_deref().unwrap_or_default()),
    ] {
        for (index, it) in containers
            .iter()
            .enumerate()
            .filter_map(|(index, it)| Some((index, it.resources.as_ref()?)))
        {
            check(&|| format!("{list}[{index}].resources.requests"), &it.requests);
            check(&|| format!("{list}[{index}].resources.limits"), &it.limits);
        }
    }
    if let Some(it) = &spec.resources {
        check(&|| "resources.requests".to_owned(), &it.requests);
        check(&|| "resources.limits".to_owned(), &it.limits);
    }
    check(&|| "overhead".to_owned(), &spec.overhead);
    if spec.containers.is_empty() {
        found.push(document.fault(path, "has no containers; add at least one"));
    }
    for (index, it) in spec.topology_spread_constraints.iter().flatten().enumerate() {
        let mut note = |field: &str, fix: &str| {
            found.push(
                document.fault(&format!("{path}.topologySpreadConstraints[{index}].{field}"), fix),
            )
        };
        if it.max_skew < 1 {
            note("maxSkew", "must be 1 or more");
        }
        if it.topology_key.is_empty() {
            note(
                "topologyKey",
                "is missing; name a node label, such as topology.kubernetes.io/zone",
            );
        }
        if !matches!(it.when_unsatisfiable.as_str(), "DoNotSchedule" | "ScheduleAnyway") {
            note("whenUnsatisfiable", "must be DoNotSchedule or ScheduleAnyway");
        }
    }
    found
}
