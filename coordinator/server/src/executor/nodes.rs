//! Writes to Nodes and to the pods on them.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use drover_api::disruption::Reason;
use drover_api::nodeclaim::REGISTERED;
use drover_api::{Condition, Taint, TaintEffect, labels};
use drover_drain::{Hold, Policy};
use drover_planner::action::Vacated;
use drover_planner::cluster::{self, Interner};
use drover_planner::disruption::{Force, is_protected};
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{self as core, Node, Pod};
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tracing::{debug, info};

use super::{ATTEMPTS, Reply, classify};
use crate::Coordinator;
use crate::events::Note;

const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The value that drover gives that label, so that it takes off only its own.
const BY_DROVER: &str = "drover";
const MOVED_FROM: &str = "drover.dev/moved-from";
const NOMINATIONS_AT_ONCE: usize = 16;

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
                status.conditions.set(Condition::met(REGISTERED, Timestamp::now()));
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
        stream::iter(awaited)
            .for_each_concurrent(NOMINATIONS_AT_ONCE, |pod| async move {
                self.nominate(&pod, name).await
            })
            .await;
        if self.update_node(name, |node| lift_taint(node, labels::STARTING_TAINT)).await? {
            info!("Node {name}: open to pods");
        }
        Ok(())
    }

    /// The scheduler tries a pod's nominated node first, and keeps the room there from pods of no
    /// higher priority. It is a hint: if it is lost, the pod is placed or planned for again.
    async fn nominate(&self, pod: &cluster::Pod, node: &str) {
        let pods = Api::<Pod>::namespaced(self.kube.clone(), &pod.namespace);
        let patch = json!({"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": node}});
        if let Err(error) =
            pods.patch_status(&pod.name, &PatchParams::default(), &Patch::Merge(patch)).await
        {
            debug!("cannot nominate node {node} for pod {}/{}: {error}", pod.namespace, pod.name);
        }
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

    /// The annotation names the node, so that asking twice restarts the Deployment once.
    pub(super) async fn surge(&self, namespace: &str, deployment: &str, node: &str) -> Result<()> {
        let patch = Patch::Merge(
            json!({"spec": {"template": {"metadata": {"annotations": {MOVED_FROM: node}}}}}),
        );
        let deployments = Api::<Deployment>::namespaced(self.kube.clone(), namespace);
        deployments.patch(deployment, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    pub(super) async fn drain(
        &self,
        name: &str,
        deadline: Option<Timestamp>,
        voluntary: Option<Force>,
    ) -> Result<()> {
        let force = voluntary.unwrap_or_default();
        let is_bound_to_respect =
            voluntary.is_some() && !force.do_not_disrupt && !force.after_grace;
        if is_bound_to_respect
            && self.pods_on(name).await?.iter().any(|pod| is_protected(pod, Timestamp::now()))
        {
            return Ok(());
        }
        let policy = &Policy {
            deadline,
            respect_budgets: !force.pod_budgets,
            respect_do_not_disrupt: !force.do_not_disrupt,
            ..Policy::default()
        };
        let progress = self.drainer.pass(name, policy, Timestamp::now()).await?;
        progress.evicted.iter().for_each(|pod| info!("Node {name}: evicted pod {pod}"));
        progress
            .deleted
            .iter()
            .for_each(|pod| info!("Node {name}: deleted pod {pod}, as its time was up"));
        let held = progress
            .remaining
            .first()
            .filter(|(_, hold)| !matches!(hold, Hold::Terminating | Hold::OthersFirst));
        if let Some(((pod, hold), node)) = held.zip(self.node_reference(name)) {
            self.events.tell(node, Note::warning("DrainHeld", format!("pod {pod} {hold}")));
        }
        Ok(())
    }

    fn node_reference(&self, name: &str) -> Option<core::ObjectReference> {
        let uid = Some(self.store.read().nodes.named(name)?.uid.clone());
        let metadata =
            kube::api::ObjectMeta { name: Some(name.to_owned()), uid, ..Default::default() };
        Some(Node { metadata, ..Node::default() }.object_ref(&()))
    }

    /// Asks the API server itself, because the cache may not yet show a pod that has just arrived.
    async fn pods_on(&self, node: &str) -> Result<Vec<cluster::Pod>> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let pods = Api::<Pod>::all(self.kube.clone()).list(&on_node).await?;
        let mut interner = Interner::default();
        Ok(pods.iter().map(|pod| interner.pod(pod)).collect())
    }

    pub(super) async fn is_vacant(&self, vacated: &Vacated) -> Result<bool> {
        let pods = self.pods_on(&vacated.node).await?;
        Ok(!pods.iter().any(|pod| vacated.is_held_by(pod, Timestamp::now())))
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
