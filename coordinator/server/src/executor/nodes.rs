//! Writes to Nodes.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use drover_api::disruption::Reason;
use drover_api::nodeclaim::REGISTERED;
use drover_api::{Condition, Taint, TaintEffect, labels};
use drover_planner::cluster;
use k8s_openapi::api::core::v1::{self as core, Node};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tracing::info;

use super::{ATTEMPTS, Reply, classify};
use crate::Coordinator;
use crate::events::Note;

const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The value that drover gives that label, so that it takes off only its own.
const BY_DROVER: &str = "drover";

fn taints(node: &mut Node) -> &mut Vec<core::Taint> {
    node.spec.get_or_insert_default().taints.get_or_insert_default()
}

fn add_taint(node: &mut Node, taint: &Taint) {
    let (key, effect) = (taint.key.clone(), taint.effect.as_str().to_owned());
    if !taints(node).iter().any(|held| held.key == key && held.effect == effect) {
        let value = Some(taint.value.clone()).filter(|value| !value.is_empty());
        taints(node).push(core::Taint { key, effect, value, time_added: None });
    }
}

fn lift_taint(node: &mut Node, key: &str) {
    taints(node).retain(|taint| taint.key != key);
}

/// A merge patch, because replacing the Node would drop fields that are newer than this program.
fn difference(old: &Node, new: &Node) -> serde_json::Value {
    let removed = old.labels().keys().map(|key| (key, None));
    let labels: BTreeMap<_, _> =
        removed.chain(new.labels().iter().map(|(key, value)| (key, Some(value)))).collect();
    json!({
        "metadata": {
            "resourceVersion": old.metadata.resource_version,
            "labels": labels,
            "annotations": new.annotations(),
            "finalizers": new.finalizers(),
        },
        "spec": {"taints": new.spec.as_ref().and_then(|spec| spec.taints.as_ref())},
    })
}

impl Coordinator {
    /// Applies `change` to the Node as it is now. Returns whether there is such a Node.
    async fn update_node(&self, name: &str, change: impl Fn(&mut Node)) -> Result<bool> {
        let nodes = Api::<Node>::all(self.kube.clone());
        for _ in 0..ATTEMPTS {
            let Some(old) = nodes.get_opt(name).await? else {
                self.store.update(|state| state.nodes.forget(name));
                return Ok(false);
            };
            let mut new = old.clone();
            change(&mut new);
            let patch = Patch::Merge(difference(&old, &new));
            if let Reply::Done(node) =
                classify(nodes.patch(name, &PatchParams::default(), &patch).await)?
            {
                self.store.update(|state| state.nodes.wrote(&node.metadata, (&node).into()));
                return Ok(true);
            }
        }
        bail!("Node {name} keeps changing under the write")
    }

    pub(super) async fn register(
        &self,
        claim: &str,
        name: &str,
        labels: &BTreeMap<String, String>,
        annotations: &BTreeMap<String, String>,
        taints: &[Taint],
    ) -> Result<()> {
        let label = |node: &mut Node| {
            node.labels_mut().extend(labels.clone());
            node.annotations_mut().extend(annotations.clone());
            taints.iter().for_each(|taint| add_taint(node, taint));
            lift_taint(node, labels::KARPENTER_UNREGISTERED_TAINT);
            // So that `kubectl delete node` drains it and terminates its instance.
            if !node.finalizers().iter().any(|it| it == labels::FINALIZER) {
                node.finalizers_mut().push(labels::FINALIZER.to_owned());
            }
        };
        if self.update_node(name, label).await? {
            let registered = self.update_status(claim, |status| {
                status.node_name = Some(name.to_owned());
                status.conditions.set(Condition::met(REGISTERED, self.now()));
            });
            if let Some(claim) = registered.await? {
                self.events.announce(
                    claim.object_ref(&()),
                    Note::normal("Registered", format!("joined as node {name}")),
                );
            }
        }
        Ok(())
    }

    pub(super) async fn open(&self, name: &str, awaited: Vec<Arc<cluster::Pod>>) -> Result<()> {
        let lift = self.update_node(name, |node| lift_taint(node, labels::STARTING_TAINT));
        if self.steer(awaited, name, lift).await? {
            info!("Node {name}: open to pods");
        }
        Ok(())
    }

    pub(super) async fn close(&self, name: &str) -> Result<()> {
        let close = |node: &mut Node| {
            add_taint(node, &Taint::no_schedule(labels::LEAVING_TAINT));
            node.labels_mut()
                .entry(EXCLUDE_FROM_LOAD_BALANCERS.to_owned())
                .or_insert_with(|| BY_DROVER.to_owned());
        };
        self.update_node(name, close).await.map(drop)
    }

    pub(super) async fn reopen(&self, name: &str) -> Result<()> {
        let reopen = |node: &mut Node| {
            lift_taint(node, labels::LEAVING_TAINT);
            node.labels_mut()
                .retain(|key, value| key != EXCLUDE_FROM_LOAD_BALANCERS || value != BY_DROVER);
        };
        self.update_node(name, reopen).await.map(drop)
    }

    pub(super) async fn mark_next(&self, name: &str, reason: Option<Reason>) -> Result<()> {
        let mark = |node: &mut Node| {
            lift_taint(node, labels::NEXT_TAINT);
            if let Some(reason) = reason {
                add_taint(
                    node,
                    &Taint {
                        key: labels::NEXT_TAINT.to_owned(),
                        value: reason.to_string(),
                        effect: TaintEffect::PreferNoSchedule,
                    },
                );
            }
        };
        self.update_node(name, mark).await.map(drop)
    }

    pub(super) async fn remove_node(&self, name: &str) -> Result<()> {
        self.update_node(name, |node| node.finalizers_mut().retain(|it| it != labels::FINALIZER))
            .await?;
        classify(Api::<Node>::all(self.kube.clone()).delete(name, &DeleteParams::default()).await)?;
        self.store.update(|state| state.nodes.forget(name));
        info!("Node {name}: deleted, as its instance is gone");
        Ok(())
    }
}
