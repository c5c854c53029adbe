//! Steers pods to a node, and moves them off one.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::Result;
use drover_drain::{Hold, Policy};
use drover_planner::action::{Vacancy, Vacated};
use drover_planner::cluster::{self, Interner, Resources};
use drover_planner::disruption::Force;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{self as core, Node};
use kube::api::{ListParams, Patch, PatchParams, Request};
use kube::{Api, Resource};
use serde_json::json;
use tracing::{debug, info};

use crate::Coordinator;
use crate::events::Note;
use crate::store::LeanPod;

const MOVED_FROM: &str = "drover.dev/moved-from";
const NOMINATIONS_AT_ONCE: usize = 16;

impl Coordinator {
    /// Points the scheduler at a node for these pods, around the call that `opens` it.
    ///
    /// A nomination is dropped if its pod is tried while the node is closed. The largest pods are
    /// dearest to lose, so they are nominated last, and once more when it is open.
    pub(super) async fn steer(
        &self,
        mut pods: Vec<Arc<cluster::Pod>>,
        node: &str,
        opens: impl Future<Output = Result<bool>>,
    ) -> Result<bool> {
        pods.sort_by_key(|pod| {
            [Resources::CPU, Resources::MEMORY].map(|it| pod.needs.requests.get(it))
        });
        self.nominate_all(&pods, node).await;
        if !opens.await? {
            return Ok(false);
        }
        let largest = pods.len().div_ceil(3).min(NOMINATIONS_AT_ONCE);
        self.nominate_all(&pods[pods.len() - largest..], node).await;
        Ok(true)
    }

    async fn nominate_all(&self, pods: &[Arc<cluster::Pod>], node: &str) {
        let nominate = |pod| self.nominate(pod, node);
        stream::iter(pods.iter().map(Arc::as_ref))
            .for_each_concurrent(NOMINATIONS_AT_ONCE, nominate)
            .await;
    }

    /// The scheduler tries a pod's nominated node first, and keeps the room there from pods of no
    /// higher priority. It is a hint: if it is lost, the pod is placed or planned for again.
    async fn nominate(&self, pod: &cluster::Pod, node: &str) {
        let pods = Request::new(core::Pod::url_path(&(), Some(&pod.namespace)));
        let patch = json!({"metadata": {"uid": pod.uid}, "status": {"nominatedNodeName": node}});
        let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
        // The reply is the whole pod, which is not worth decoding.
        let send = async {
            let request = pods.patch_subresource("status", &pod.name, &params, &patch)?;
            anyhow::Ok(self.kube.request_text(request).await?)
        };
        if let Err(error) = send.await {
            debug!("cannot nominate node {node} for pod {}/{}: {error}", pod.namespace, pod.name);
        }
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
        force: Force,
        can_be_called_off: bool,
        spared: &BTreeSet<String>,
    ) -> Result<()> {
        let is_bound_to_respect = can_be_called_off && !force.after_grace;
        let stops_it = |pod: &cluster::Pod| {
            (pod.is_protected(self.now()) && !force.do_not_disrupt) || pod.would_be_lost()
        };
        if is_bound_to_respect && self.pods_on(name).await?.iter().any(stops_it) {
            return Ok(());
        }
        let policy = &Policy {
            deadline,
            respect_budgets: !force.pod_budgets,
            respect_do_not_disrupt: !force.do_not_disrupt,
            ..Policy::default()
        };
        let progress = self.drainer.partial_pass(name, spared, policy, self.now()).await?;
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

    pub(crate) fn node_reference(&self, name: &str) -> Option<core::ObjectReference> {
        let uid = Some(self.store.read().nodes.named(name)?.uid.clone());
        let metadata =
            kube::api::ObjectMeta { name: Some(name.to_owned()), uid, ..Default::default() };
        Some(Node { metadata, ..Node::default() }.object_ref(&()))
    }

    /// Asks the API server itself, because the cache may not yet show a pod that has just arrived.
    async fn pods_on(&self, node: &str) -> Result<Vec<cluster::Pod>> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let pods = Api::<LeanPod>::all(self.kube.clone()).list(&on_node).await?;
        let mut interner = Interner::default();
        Ok(pods.iter().map(|pod| interner.pod(&pod.0)).collect())
    }

    pub(super) async fn is_vacant(&self, vacated: &Vacated) -> Result<bool> {
        if vacated.how == Vacancy::Dead {
            let node = Api::<Node>::all(self.kube.clone()).get_opt(&vacated.node).await?;
            return Ok(node.is_none_or(|it| cluster::Node::from(&it).silent_since().is_some()));
        }
        let pods = self.pods_on(&vacated.node).await?;
        Ok(!pods.iter().any(|pod| vacated.how.is_barred_by(pod, self.now())))
    }
}
