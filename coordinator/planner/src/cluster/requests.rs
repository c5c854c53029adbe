//! The effective request of a pod: what kube-scheduler sets aside for it on a node.

use k8s_openapi::api::core::v1::{Container, PodSpec, PodStatus, ResourceRequirements};

use super::{Resources, each};

pub(super) fn is_sidecar(container: &Container) -> bool {
    container.restart_policy.as_deref() == Some("Always")
}

/// The request of a pod, or with no status, of a pod that is made from this template.
pub(super) fn effective(spec: &PodSpec, status: Option<&PodStatus>) -> Resources {
    let mut steady = Resources::default();
    let mut peak = Resources::default();
    for container in each(&spec.init_containers) {
        let mut own = of_container(container, status);
        if is_sidecar(container) {
            steady.add(&own, 1);
        } else {
            // Only the sidecars listed before it are running yet.
            own.add(&steady, 1);
            peak.raise_to(&own);
        }
    }
    for container in &spec.containers {
        steady.add(&of_container(container, status), 1);
    }
    steady.raise_to(&peak);
    if let Some(pod_level) = &spec.resources {
        apply_pod_level(&mut steady, pod_level);
    }
    steady.add(&Resources::read(spec.overhead.as_ref()), 1);
    steady.set(Resources::PODS, 1);
    steady.iter().filter(|(_, amount)| *amount > 0).collect()
}

fn apply_pod_level(total: &mut Resources, pod_level: &ResourceRequirements) {
    let applies = |name: &str| {
        matches!(name, Resources::CPU | Resources::MEMORY) || name.starts_with("hugepages-")
    };
    // On admission a pod-level limit becomes the request only where no container makes one.
    for (name, limit) in Resources::read(pod_level.limits.as_ref()).iter() {
        if applies(name) && !total.lists(name) {
            total.set(name, limit);
        }
    }
    for (name, request) in Resources::read(pod_level.requests.as_ref()).iter() {
        if applies(name) {
            total.set(name, request);
        }
    }
}

fn of_container(container: &Container, status: Option<&PodStatus>) -> Resources {
    let resources = container.resources.as_ref();
    // Admission copies a limit to a missing request, which a template has not been through.
    let mut wanted = Resources::read(resources.and_then(|it| it.limits.as_ref()));
    for (name, amount) in Resources::read(resources.and_then(|it| it.requests.as_ref())).iter() {
        wanted.set(name, amount);
    }
    let Some(status) = status else { return wanted };
    let mut reports =
        each(&status.container_statuses).iter().chain(each(&status.init_container_statuses));
    let Some(report) = reports.find(|it| it.name == container.name) else {
        return wanted;
    };
    let Some(applied) = &report.resources else {
        return wanted;
    };
    // During a resize in place the pod holds the largest of what is asked, granted and in force.
    let mut held = Resources::read(applied.requests.as_ref());
    held.raise_to(&Resources::read(report.allocated_resources.as_ref()));
    let refused = each(&status.conditions)
        .iter()
        .any(|it| it.type_ == "PodResizePending" && it.reason.as_deref() == Some("Infeasible"));
    if !refused {
        held.raise_to(&wanted);
    }
    held
}
