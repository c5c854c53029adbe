//! Follows the pods, and notes when they arrive and leave.

use std::pin::pin;

use drover_planner::cluster;
use futures::{StreamExt, TryStreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use kube::api::{ListParams, ObjectMeta, WatchEvent, WatchParams};
use kube::runtime::watcher;
use kube::{Api, Resource};
use tracing::warn;

use crate::cache::{LeanPod, State};
use crate::context::Coordinator;

/// A list of all pods can take minutes, and shows them as they were when it began. Until it ends, a
/// list of the pending ones and a second watch stand in, so that no pod has to wait for its node.
pub(super) async fn bridge_relists(coordinator: &Coordinator, config: watcher::Config) {
    let cache = &coordinator.cache;
    let is_relisting = || {
        let pods = &cache.read().pods;
        pods.is_listed() && !pods.is_current()
    };
    let bridge = async || {
        let pods = Api::<LeanPod>::all(coordinator.kube.clone());
        let fields = config.field_selector.as_deref().unwrap_or_default();
        let unbound = ListParams::default().fields(&format!("{fields},spec.nodeName="));
        let pending = pods.list(&unbound).await?;
        let version = pending.metadata.resource_version.unwrap_or_default();
        let changes = pods.watch(&WatchParams::default().fields(fields), &version).await?;
        let listed = stream::iter(pending.items).map(|pod| Ok(WatchEvent::Added(pod)));
        let mut events = pin!(listed.chain(changes));
        while let Some(event) = events.try_next().await?.filter(|_| is_relisting()) {
            let (state, now) = (&mut *cache.read(), coordinator.now());
            match event {
                WatchEvent::Added(pod) | WatchEvent::Modified(pod) => {
                    let view = take_pod(state, &pod.0, now);
                    state.pods.observe(pod.meta(), view);
                }
                WatchEvent::Deleted(pod) => {
                    lose_pod(state, pod.meta(), now);
                    state.pods.observe_deletion(pod.meta());
                }
                WatchEvent::Bookmark(_) | WatchEvent::Error(_) => {}
            }
            cache.wake_debounced();
        }
        Ok::<_, kube::Error>(())
    };
    loop {
        cache.relisting_pods.notified().await;
        if let Err(error) = bridge().await {
            warn!(
                "cannot watch pods while they are listed again, so new ones wait for that: {error}"
            );
        }
    }
}

pub(super) fn take_pod(state: &mut State, object: &core::Pod, now: Timestamp) -> cluster::Pod {
    let pod = state.interner.pod(object);
    let old =
        state.pods.get(&object.metadata).map(|old| (old.node.is_some(), old.deleting.is_some()));
    let has_moved =
        old != Some((pod.node.is_some(), pod.deleting.is_some())) && state.pods.is_listed();
    if let Some(node) = pod.node.clone().filter(|_| has_moved && pod.is_workload()) {
        note_pod_change(state, node, now);
    }
    let was_unschedulable = state.pods.get(&object.metadata).map(|old| old.unschedulable);
    if pod.is_workload() && was_unschedulable.is_none() && pod.node.is_none() {
        state.last_arrival = now;
    }
    // While the scheduler is still placing a burst, it is too early to say what will be left over.
    if pod.is_workload() && was_unschedulable.unwrap_or(false) != pod.unschedulable {
        state.last_unschedulable = now;
    }
    pod
}

/// A pod that finishes drops out of the watch without ever being marked for deletion.
pub(super) fn lose_pod(state: &mut State, gone: &ObjectMeta, now: Timestamp) {
    let pod = state.pods.get(gone).filter(|pod| pod.is_workload() && pod.deleting.is_none());
    if let Some(node) = pod.and_then(|pod| pod.node.clone()) {
        note_pod_change(state, node, now);
    }
}

fn note_pod_change(state: &mut State, node: String, now: Timestamp) {
    state.last_pod_change.insert(node, now);
    if state.last_pod_change.len() > 2 * state.nodes.count() {
        state.last_pod_change.retain(|node, _| state.nodes.named(node).is_some());
    }
}
