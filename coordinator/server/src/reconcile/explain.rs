//! Publishes the Events that say why a pod, a pool or a drain is waiting.

use drover_planner::Snapshot;
use drover_planner::cluster::Pod;
use drover_planner::output::WaitReason;
use drover_planner::output::{Provisioning, Purpose, Unschedulable, UnschedulableReason};
use drover_planner::snapshot::Refusal;
use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;

use crate::context::Coordinator;
use crate::events::EventInfo;

pub(super) fn explain(coordinator: &Coordinator, provisioning: &Provisioning, snapshot: &Snapshot) {
    let events = &coordinator.events;
    for shortfall in &provisioning.shortfalls {
        if let Some(pool) = snapshot.pool(&shortfall.pool) {
            let (reason, unsynced) = match shortfall.purpose {
                // Its own status says so.
                Purpose::Buffer => continue,
                Purpose::Headroom => ("HeadroomShort", "units of headroom"),
                Purpose::Pods | Purpose::Replicas | Purpose::MinNodes => ("NodesShort", "nodes"),
            };
            let message =
                format!("the pool lacks {} {unsynced}: {}", shortfall.missing, shortfall.reason);
            events.publish(pool.object_ref(&()), EventInfo::warning(reason, message));
        }
    }
    for claim in &snapshot.claims {
        let state = claim.state();
        let held = state
            .waiting_on
            .as_ref()
            .filter(|_| WaitReason::of(claim).is_some_and(WaitReason::needs_a_person));
        let node = held.and(state.node_name.as_ref()).and_then(|it| coordinator.node_reference(it));
        if let Some((held, node)) = held.zip(node) {
            events.publish(node, EventInfo::warning("DrainHeld", held.message.clone()));
        }
    }
    let has_claim = |node: &str| snapshot.claims.iter().any(|it| it.answers_to(node));
    for (orphan, why) in provisioning.stranded().into_iter().filter(|(node, _)| !has_claim(node)) {
        if let Some(node) = coordinator.node_reference(&orphan) {
            events.publish(node, EventInfo::warning("DrainHeld", why));
        }
    }
    // Those get an Event under a reason of their own.
    let is_news = |it: &&Unschedulable| !matches!(it.reason, UnschedulableReason::Refused(_));
    for unschedulable in provisioning.unschedulable.iter().filter(is_news) {
        let info = EventInfo::warning("NoNodePossible", unschedulable.reason.to_string());
        for pod in unschedulable.pods.pods.iter().take_while(|_| !events.is_busy()) {
            events.publish(reference_to(pod), info.clone());
        }
    }
    let pending = snapshot.cluster.pods.pending().iter();
    let refused = pending.filter_map(|pod| Some((pod, snapshot.refusals.get(&pod.uid)?)));
    for (pod, refusal) in refused.take_while(|_| !events.is_busy()) {
        events.publish(reference_to(pod), EventInfo::warning(Refusal::EVENT, refusal.to_string()));
    }
}

fn reference_to(pod: &Pod) -> ObjectReference {
    ObjectReference {
        api_version: Some("v1".to_owned()),
        kind: Some("Pod".to_owned()),
        namespace: Some(pod.namespace.clone()),
        name: Some(pod.name.clone()),
        uid: Some(pod.uid.clone()),
        ..ObjectReference::default()
    }
}
