//! What the statuses of commitments, overlays, ProvisioningRequests and CapacityBuffers should say.

use drover_api::autoscaling::{
    ACCEPTED, BOOKING_EXPIRED, CHECK_CAPACITY, CapacityBuffer, FAILED, PROVISIONED, PROVISIONING,
    ProvisioningRequest, READY_FOR_PROVISIONING,
};
use drover_api::condition::READY;
use drover_api::{Commitment, Condition, ConditionStatus, Duration, NodeOverlay};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::Serialize;
use serde_json::json;

use crate::cluster::{PROVISIONING_REQUEST, gang_key};
use crate::output::{Action, Provisioning, Purpose, StatusKind, StatusPatch};
use crate::pricing::{Bill, Prices};
use crate::snapshot::Snapshot;
use crate::state::ClusterState;
use crate::state::virtual_pods::{TOPOLOGY_KEY, buffered, is_active, is_over, is_served, pod_sets};

/// How long a request's room is kept for its pods, as by cluster-autoscaler.
const BOOKING: Duration = Duration::from_secs(10 * 60);
/// A request can be seen before the templates that were made for it.
const TEMPLATE_LAG: Duration = Duration::from_secs(60);

pub(crate) fn plan(cluster: &ClusterState, plan: &Provisioning, now: Timestamp) -> Vec<Action> {
    let snapshot = cluster.snapshot;
    let prices = Prices::new(snapshot, now);
    // A node that is leaving is paid for until it has gone.
    let is_billed = |it: &drover_api::NodeClaim| {
        !prices.commitments.is_empty() && it.state().instance_id.is_some()
    };
    let bill = prices.commitments.bill(&prices.of_claims(cluster, is_billed).1);
    let requests =
        snapshot.cluster.provisioning_requests.iter().filter(|it| is_served(it) && !is_over(it));
    let buffers = snapshot.cluster.capacity_buffers.iter().filter(|it| is_active(it));
    (snapshot.commitments.iter().filter_map(|it| commitment(it, &bill, now)))
        .chain(snapshot.overlays.iter().filter_map(|it| overlay(it, now)))
        .chain(requests.filter_map(|it| request(it, snapshot, plan, now)))
        .chain(buffers.filter_map(|it| buffer(it, snapshot, plan, now)))
        .collect()
}

/// Has only the fields that `change` changes.
fn patch<S: Clone + Default + PartialEq + Serialize>(
    kind: StatusKind,
    meta: &ObjectMeta,
    old: &Option<S>,
    change: impl FnOnce(&mut S),
) -> Option<Action> {
    let mut new = old.clone().unwrap_or_default();
    change(&mut new);
    if old.as_ref() == Some(&new) {
        return None;
    }
    let (old, mut status) = (json!(old), json!(new));
    status.as_object_mut()?.retain(|field, value| old[field] != *value);
    let (namespace, name) = (meta.namespace.clone(), meta.name.clone()?);
    Some(Action::PatchStatus(Box::new(StatusPatch {
        kind,
        namespace,
        name,
        resource_version: meta.resource_version.clone(),
        status,
    })))
}

fn validity(faults: Vec<(String, String)>, now: Timestamp) -> Condition {
    let fault = faults.first().map(|(field, message)| format!("{field}: {message}"));
    fault.map_or(Condition::met(READY, now), |it| Condition::unmet(READY, "InvalidSpec", it, now))
}

fn overlay(it: &NodeOverlay, now: Timestamp) -> Option<Action> {
    patch(StatusKind::NodeOverlay, &it.metadata, &it.status, |status| {
        status
            .conditions
            .set(validity(it.spec.faults(), now).for_generation(it.metadata.generation));
    })
}

fn commitment(it: &Commitment, bill: &Bill, now: Timestamp) -> Option<Action> {
    let counted = bill.commitments.iter().find(|own| Some(&own.name) == it.metadata.name.as_ref());
    let ready = match validity(it.spec.faults(), now) {
        ready if counted.is_some() || ready.status != ConditionStatus::True => ready,
        _ if !it.spec.is_in_force(now) => {
            Condition::unmet(READY, "Expired", "it has ended; renew it, or delete it", now)
        }
        _ => Condition::unmet(
            READY,
            "NoAmount",
            "its amount is 0, or the region has no price for its instanceType",
            now,
        ),
    };
    patch(StatusKind::Commitment, &it.metadata, &it.status, |status| {
        status.used_percentage = Some(counted.map_or(0, |it| (it.used * 100.0).round() as u32));
        status.conditions.set(ready.for_generation(it.metadata.generation));
    })
}

fn request(
    it: &ProvisioningRequest,
    snapshot: &Snapshot,
    plan: &Provisioning,
    now: Timestamp,
) -> Option<Action> {
    let holds = |kind, reason, message: &str| {
        Condition::new(kind, ConditionStatus::True, reason, message, now)
    };
    let created = it.metadata.creation_timestamp.as_ref().map_or(now, |it| it.0);
    let (parameters, is_check) =
        (&it.spec.parameters, it.spec.provisioning_class_name == CHECK_CAPACITY);
    let valid_for =
        parameters.get("ValidUntilSeconds").and_then(|it| it.parse().ok()).map(Duration::from_secs);
    let is_last_try = valid_for.is_some_and(|it| now >= it.after(created))
        || (is_check && parameters.get("noRetry").is_some_and(|it| it == "true"));
    let provisioned = it.status.as_ref().and_then(|it| it.conditions.true_since(PROVISIONED));
    let progress = plan.gangs.get(&gang_key(PROVISIONING_REQUEST, &it.metadata));
    let next = match (provisioned, pod_sets(it, &snapshot.cluster)) {
        (Some(since), _) => (now >= BOOKING.after(since)).then(|| {
            holds(BOOKING_EXPIRED, "CapacityReservationTimeExpired", "its room is no longer kept")
        }),
        (None, Err(why)) => (now >= snapshot.observer.after(TEMPLATE_LAG, created))
            .then(|| holds(FAILED, "MissingPodTemplate", &why)),
        (None, Ok(_)) => progress.map(|progress| match &progress.obstacle {
            None if progress.with_room >= progress.min_pods => holds(
                PROVISIONED,
                if is_check { "CapacityIsFound" } else { "CapacityIsProvisioned" },
                "every pod has room",
            ),
            None => {
                Condition::unmet(PROVISIONED, "NodesStarting", "its nodes are on their way", now)
            }
            Some(why) if is_last_try => holds(FAILED, "CapacityIsNotFound", why),
            Some(why) => Condition::unmet(PROVISIONED, "CapacityIsNotFound", why, now),
        }),
    };
    patch(StatusKind::ProvisioningRequest, &it.metadata, &it.status, |status| {
        if next
            .as_ref()
            .is_some_and(|it| it.kind == PROVISIONED && it.status == ConditionStatus::True)
        {
            let node = snapshot
                .cluster
                .nodes
                .iter()
                .find(|node| Some(&node.name) == progress.and_then(|it| it.node.as_ref()));
            let value =
                node.zip(parameters.get(TOPOLOGY_KEY)).and_then(|(node, key)| node.labels.get(key));
            status
                .provisioning_class_details
                .extend(value.map(|it| ("topologyValue".to_owned(), it.clone())));
        }
        for condition in [Condition::met(ACCEPTED, now)].into_iter().chain(next) {
            status.conditions.set(condition.for_generation(it.metadata.generation));
        }
    })
}

fn buffer(
    it: &CapacityBuffer,
    snapshot: &Snapshot,
    plan: &Provisioning,
    now: Timestamp,
) -> Option<Action> {
    let pods = buffered(it, &snapshot.cluster);
    let conditions = match &pods {
        Err(why) => [READY_FOR_PROVISIONING, PROVISIONING]
            .map(|kind| Condition::unmet(kind, "InvalidSpec", why, now)),
        Ok(pods) => {
            let name = format!("{}/{}", pods.template.namespace, pods.template.workload);
            let short =
                plan.shortfalls.iter().find(|it| it.purpose == Purpose::Buffer && it.pool == name);
            let room = match short {
                Some(short) => {
                    Condition::unmet(PROVISIONING, "NoNodePossible", short.reason.to_string(), now)
                }
                None if plan.buffered.get(&name).copied().unwrap_or(0) >= pods.count => {
                    Condition::met(PROVISIONING, now)
                }
                None => Condition::unmet(
                    PROVISIONING,
                    "NodesStarting",
                    "its nodes are on their way",
                    now,
                ),
            };
            [Condition::met(READY_FOR_PROVISIONING, now), room]
        }
    };
    patch(StatusKind::CapacityBuffer, &it.metadata, &it.status, |status| {
        status.replicas = Some(pods.map_or(0, |it| it.count));
        status.pod_template_ref =
            it.spec.pod_template_ref.clone().or(status.pod_template_ref.take());
        conditions
            .into_iter()
            .for_each(|new| status.conditions.set(new.for_generation(it.metadata.generation)));
    })
}
