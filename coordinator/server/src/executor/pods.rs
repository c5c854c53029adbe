//! Moves pods off a node.

use std::collections::BTreeSet;

use anyhow::Result;
use drover_drain::{BlockedBy, Policy};
use drover_planner::cluster::{self, Interner};
use drover_planner::output::{DrainOverrides, ExpectEmpty, Vacancy};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::Api;
use kube::api::{ListParams, Patch, PatchParams};
use serde_json::json;
use tracing::info;

use super::ActionContext;
use crate::cache::LeanPod;
use crate::events::EventInfo;

const MOVED_FROM: &str = "drover.dev/moved-from";

impl ActionContext {
    /// The annotation names the node, so that asking twice restarts the Deployment once.
    pub(super) async fn surge(&self, namespace: &str, deployment: &str, node: &str) -> Result<()> {
        let patch = Patch::Merge(
            json!({"spec": {"template": {"metadata": {"annotations": {MOVED_FROM: node}}}}}),
        );
        let deployments = Api::<Deployment>::namespaced(self.kube.clone(), namespace);
        deployments.patch(deployment, &PatchParams::default(), &patch).await?;
        Ok(())
    }

    pub(super) async fn restart_agent(&self, namespace: &str, pod: &str) -> Result<()> {
        let pods = Api::<Pod>::namespaced(self.kube.clone(), namespace);
        crate::reply::classify(pods.delete(pod, &kube::api::DeleteParams::default()).await)?;
        info!("Pod {namespace}/{pod}: deleted, to update its node's agent");
        Ok(())
    }

    pub(super) async fn drain(
        &self,
        name: &str,
        deadline: Option<Timestamp>,
        overrides: DrainOverrides,
        can_be_called_off: bool,
        spared: &BTreeSet<String>,
    ) -> Result<()> {
        let is_bound_to_respect = can_be_called_off && !overrides.after_grace;
        let stops_it = |pod: &cluster::Pod| {
            (pod.is_protected(self.now()) && !overrides.do_not_disrupt) || pod.would_be_lost()
        };
        let choose = |pods: &mut Vec<Pod>| {
            let mut interner = Interner::default();
            let is_stopped =
                is_bound_to_respect && pods.iter().any(|it| stops_it(&interner.pod(it)));
            pods.retain(|it| {
                !is_stopped && it.metadata.uid.as_ref().is_none_or(|uid| !spared.contains(uid))
            });
        };
        let policy = &Policy {
            deadline,
            respect_budgets: !overrides.pod_budgets,
            respect_do_not_disrupt: !overrides.do_not_disrupt,
            ..Policy::default()
        };
        let progress = self.drainer.partial_pass(name, choose, policy, self.now()).await?;
        progress.evicted.iter().for_each(|pod| info!("Node {name}: evicted pod {pod}"));
        progress
            .deleted
            .iter()
            .for_each(|pod| info!("Node {name}: deleted pod {pod}, as its time was up"));
        let held = progress
            .remaining
            .first()
            .filter(|(_, hold)| !matches!(hold, BlockedBy::Terminating | BlockedBy::OthersFirst));
        if let Some(((pod, hold), node)) = held.zip(self.node_reference(name)) {
            self.events.publish(node, EventInfo::warning("DrainHeld", format!("pod {pod} {hold}")));
        }
        Ok(())
    }

    /// Asks the API server itself, because the cache may not yet show a pod that has just arrived.
    async fn pods_on(&self, node: &str) -> Result<Vec<cluster::Pod>> {
        let on_node = ListParams::default().fields(&format!("spec.nodeName={node}"));
        let pods = Api::<LeanPod>::all(self.kube.clone()).list(&on_node).await?;
        let mut interner = Interner::default();
        Ok(pods.iter().map(|pod| interner.pod(&pod.0)).collect())
    }

    pub(super) async fn is_vacant(&self, expect_empty: &ExpectEmpty) -> Result<bool> {
        if expect_empty.how == Vacancy::Dead {
            let node = Api::<Node>::all(self.kube.clone()).get_opt(&expect_empty.node).await?;
            return Ok(node.is_none_or(|it| cluster::Node::from(&it).silent_since().is_some()));
        }
        let pods = self.pods_on(&expect_empty.node).await?;
        Ok(!pods.iter().any(|pod| expect_empty.how.is_barred_by(pod, self.now())))
    }
}
