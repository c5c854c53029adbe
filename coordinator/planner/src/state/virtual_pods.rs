//! The pods that ProvisioningRequests and CapacityBuffers ask room for, and that do not exist.

use std::sync::Arc;

use drover_api::autoscaling::{
    ACTIVE_CAPACITY, ATOMIC_SCALE_UP, BOOKING_EXPIRED, CHECK_CAPACITY, CapacityBuffer, FAILED,
    PROVISIONED, ProvisioningRequest,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;

use crate::cluster::{
    Cluster, Owner, PROVISIONING_REQUEST, Pod, PodGroup, Replicas, Resources, gang_key,
};

/// The parameter of a request whose pods must share a zone, or the value of another label.
pub(crate) const TOPOLOGY_KEY: &str = "topologyKey";
/// As many as a pool's headroom may have.
const MOST_BUFFERED: u64 = 100_000;

/// Who asks for room for some pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Asker {
    /// They exist, or will.
    Themselves,
    /// They take room that there is, and cause no launch.
    CapacityCheck,
    Buffer,
}

#[derive(Default)]
pub(crate) struct VirtualPods {
    pub sets: Vec<(Replicas, Asker)>,
    /// One for each request that wants room.
    pub gangs: Vec<PodGroup>,
}

impl VirtualPods {
    pub fn of(cluster: &Cluster) -> Self {
        let mut this = Self::default();
        for request in
            cluster.provisioning_requests.iter().filter(|it| is_served(it) && !is_over(it))
        {
            let Ok(mut sets) = pod_sets(request, cluster) else { continue };
            let is_provisioned =
                request.status.as_ref().is_some_and(|it| it.conditions.is_true(PROVISIONED));
            this.gangs.push(PodGroup {
                key: gang_key(PROVISIONING_REQUEST, &request.metadata),
                min_pods: sets
                    .iter()
                    .filter(|_| !is_provisioned)
                    .fold(0, |all, it| all.saturating_add(it.count)),
                topology_key: request.spec.parameters.get(TOPOLOGY_KEY).cloned(),
            });
            leave_out_consumers(&mut sets, cluster);
            let is_check = request.spec.provisioning_class_name == CHECK_CAPACITY;
            let asker = if is_check { Asker::CapacityCheck } else { Asker::Themselves };
            this.sets.extend(sets.into_iter().map(|it| (it, asker)));
        }
        let buffers = cluster.capacity_buffers.iter().filter(|it| is_active(it));
        this.sets
            .extend(buffers.filter_map(|it| Some((buffered(it, cluster).ok()?, Asker::Buffer))));
        this
    }
}

/// Another class is another controller's.
pub fn is_served(request: &ProvisioningRequest) -> bool {
    [CHECK_CAPACITY, ATOMIC_SCALE_UP].contains(&request.spec.provisioning_class_name.as_str())
}

pub(crate) fn is_over(request: &ProvisioningRequest) -> bool {
    let has = |kind| request.status.as_ref().is_some_and(|it| it.conditions.is_true(kind));
    has(FAILED) || has(BOOKING_EXPIRED) || request.metadata.deletion_timestamp.is_some()
}

pub fn is_active(buffer: &CapacityBuffer) -> bool {
    buffer.spec.provisioning_strategy.as_deref().is_none_or(|it| it == ACTIVE_CAPACITY)
}

fn namespace(meta: &ObjectMeta) -> &str {
    meta.namespace.as_deref().unwrap_or("default")
}

fn template<'a>(name: &str, user: &ObjectMeta, cluster: &'a Cluster) -> Result<&'a Pod, String> {
    let mut all = cluster.pod_templates.iter().map(|it| &it.0);
    all.find(|it| it.name == name && it.namespace == namespace(user))
        .ok_or_else(|| format!("its PodTemplate {name} does not exist; create it"))
}

fn like(model: &Pod, kind: &str, meta: &ObjectMeta) -> Pod {
    let name = meta.name.clone().unwrap_or_default();
    Pod {
        namespace: model.namespace.clone(),
        labels: Arc::clone(&model.labels),
        needs: Arc::clone(&model.needs),
        device_claims: model.device_claims.clone(),
        volume_claims: model.volume_claims.clone(),
        workload: name.clone(),
        owner: Some(Owner { kind: kind.to_owned(), name: name.clone() }),
        name,
        ..Pod::default()
    }
}

/// The pods that a request asks for, or why they are not known.
pub fn pod_sets(request: &ProvisioningRequest, cluster: &Cluster) -> Result<Vec<Replicas>, String> {
    let sets = request.spec.pod_sets.iter().map(|set| {
        let model = template(&set.pod_template_ref.name, &request.metadata, cluster)?;
        let mut pod = like(model, PROVISIONING_REQUEST, &request.metadata);
        pod.gang = Some(format!("{PROVISIONING_REQUEST}/{}", pod.name).into());
        Ok(Replicas { template: Arc::new(pod), count: set.count })
    });
    sets.collect()
}

/// Each pod that exists, or that manifests will make, with how many it stands for.
fn real_pods(cluster: &Cluster) -> impl Iterator<Item = (&Pod, u32)> + Clone {
    let existing = cluster.pods.unfinished().filter(|it| it.deleting.is_none() && !it.gated);
    existing
        .map(|it| (it.as_ref(), 1))
        .chain(cluster.replicas.iter().map(|it| (it.template.as_ref(), it.count)))
}

/// A pod that has come for the request's room stands for itself.
fn leave_out_consumers(sets: &mut [Replicas], cluster: &Cluster) {
    let Some(model) = sets.first().map(|it| Arc::clone(&it.template)) else { return };
    for (pod, mut count) in
        real_pods(cluster).filter(|it| it.0.gang == model.gang && it.0.namespace == model.namespace)
    {
        sets.sort_by_key(|it| it.template.needs.requests != pod.needs.requests);
        for set in sets.iter_mut() {
            let taken = count.min(set.count);
            (set.count, count) = (set.count - taken, count - taken);
        }
    }
}

/// The pods that a buffer keeps room for, or why they are not known.
pub fn buffered(buffer: &CapacityBuffer, cluster: &Cluster) -> Result<Replicas, String> {
    let (spec, meta) = (&buffer.spec, &buffer.metadata);
    let (model, running) = match (&spec.pod_template_ref, &spec.scalable_ref) {
        (Some(it), None) => (template(&it.name, meta, cluster)?, None),
        (None, Some(it)) => {
            let own = real_pods(cluster)
                .filter(|(pod, _)| pod.workload == it.name && pod.namespace == namespace(meta));
            let newest = own.clone().map(|it| it.0).max_by_key(|pod| (pod.created, &pod.name));
            let newest = newest.ok_or_else(|| {
                format!(
                    "{} {} has no pod to take as the model; use a podTemplateRef",
                    it.kind, it.name
                )
            })?;
            (newest, Some(own.map(|it| u64::from(it.1)).sum::<u64>()))
        }
        _ => return Err("set either podTemplateRef or scalableRef".to_owned()),
    };
    let share =
        spec.percentage.zip(running).map(|(percent, all)| (u64::from(percent) * all).div_ceil(100));
    let limits = spec.limits.iter().filter_map(|(name, limit)| {
        Resources::amount(name, limit).checked_div(model.needs.requests.get(name))
    });
    let count = spec
        .replicas
        .map(u64::from)
        .max(share)
        .into_iter()
        .chain(limits.map(i64::unsigned_abs))
        .min();
    let count = count.ok_or(
        "set replicas, a percentage of a scalableRef, or limits on something that its pods request",
    )?;
    // No real pod is to wait behind it, and it takes no claim of its model's.
    let mut pod = like(model, "CapacityBuffer", meta);
    Arc::make_mut(&mut pod.needs).priority = i32::MIN;
    pod.volume_claims.clear();
    pod.device_claims.retain_mut(|it| {
        it.claim = None;
        it.template.is_some()
    });
    Ok(Replicas { template: Arc::new(pod), count: count.min(MOST_BUFFERED) as u32 })
}
