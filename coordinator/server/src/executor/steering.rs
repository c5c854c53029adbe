//! The two writes to pods: a toleration for the node that was launched for one, and its deletion
//! cost. Both only save money, so a cluster may refuse them.

use std::sync::Arc;

use anyhow::{Context, Result};
use drover_api::{Taint, labels};
use drover_planner::cluster::{DeletionCost, Pod};
use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1 as core;
use kube::Resource;
use kube::api::{Patch, PatchParams, Request};
use serde_json::{Value, json};

use super::ActionContext;
use crate::reply::classify;

/// For each action.
const WRITES_AT_ONCE: usize = 4;

/// A policy may refuse some pods only, so an error stops no other write. Returns the first.
async fn write_all(writes: Vec<impl Future<Output = Result<()>>>) -> Result<()> {
    let outcomes: Vec<_> = stream::iter(writes).buffer_unordered(WRITES_AT_ONCE).collect().await;
    outcomes.into_iter().collect()
}

impl ActionContext {
    pub(super) async fn add_tolerations(&self, claim: &str, pods: &[Arc<Pod>]) -> Result<()> {
        let Taint { key, value, effect } = Taint::reserved(claim);
        let toleration = json!({"key": key, "operator": "Equal", "value": value, "effect": effect});
        let write = async |pod: &Arc<Pod>| {
            if self.current(pod).is_none_or(|(now, _)| now.node.is_some()) {
                return Ok(());
            }
            // A merge patch would have to repeat the whole list, which the cache does not hold.
            let add = match pod.needs.has_tolerations() || !pod.reservations.is_empty() {
                true => json!({"op": "add", "path": "/spec/tolerations/-", "value": toleration}),
                false => json!({"op": "add", "path": "/spec/tolerations", "value": [toleration]}),
            };
            self.patch_pod(pod, Patch::Json(serde_json::from_value(json!([add]))?)).await
        };
        write_all(pods.iter().map(write).collect())
            .await
            .context("unless that works, the node opens to all pods at once")
    }

    /// The version makes sure that no cost is overwritten that a user has just set.
    pub(super) async fn set_deletion_costs(&self, costs: &[(Arc<Pod>, Option<i32>)]) -> Result<()> {
        let write = async |(pod, cost): &(Arc<Pod>, Option<i32>)| {
            let current = self.current(pod).filter(|it| it.0.deletion_cost != DeletionCost::User);
            let Some((_, version)) = current else { return Ok(()) };
            let cost = cost.map(|it| it.to_string());
            let annotations = json!({labels::DELETION_COST: cost, labels::OWN_DELETION_COST: cost});
            let metadata =
                json!({"resourceVersion": version.to_string(), "annotations": annotations});
            self.patch_pod(pod, Patch::Merge(json!({"metadata": metadata}))).await
        };
        write_all(costs.iter().map(write).collect())
            .await
            .context("unless that works, scale-downs empty fewer nodes")
    }

    /// The pod as it was last seen, and its resource version.
    fn current(&self, pod: &Pod) -> Option<(Arc<Pod>, u64)> {
        let current = self.cache.read().pods.versioned(&pod.namespace, &pod.name)?;
        (current.0.uid == pod.uid).then_some(current)
    }

    async fn patch_pod(&self, pod: &Pod, patch: Patch<Value>) -> Result<()> {
        let pods = Request::new(core::Pod::url_path(&(), Some(&pod.namespace)));
        let request = pods.patch_metadata(&pod.name, &PatchParams::default(), &patch)?;
        // The watch brings the result, so the reply is neither asked for whole nor decoded.
        let reply = classify(self.kube.request_text(request).await);
        reply.map(drop).with_context(|| format!("pod {}/{}", pod.namespace, pod.name))
    }
}
