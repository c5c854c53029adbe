//! What the leader's tasks share. All that they know of the world they are handed, so the simulation
//! runs the same code.

use std::sync::Arc;

use anyhow::{Result, bail};
use drover_api::NodeClaim;
use drover_api::nodeclaim::NodeClaimStatus;
use drover_cloud::provider::CloudProvider;
use drover_dashboard::Dashboard;
use drover_planner::snapshot::OptionalKind;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, ObjectReference};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams, PostParams};
use kube::{Api, Resource};
use serde_json::{Value, json};

use crate::cache::Cache;
use crate::events::Events;
use crate::reply::{ATTEMPTS, Reply, classify};

/// Tells the time of day.
pub type Clock = Arc<dyn Fn() -> Timestamp + Send + Sync>;

pub struct Coordinator {
    pub(crate) kube: kube::Client,
    pub(crate) cloud: Arc<dyn CloudProvider>,
    pub(crate) clock: Clock,
    pub(crate) cache: Arc<Cache>,
    pub(crate) events: Events,
    pub(crate) dashboard: Dashboard,
}

impl Coordinator {
    pub(crate) fn claims(&self) -> Api<NodeClaim> {
        Api::all(self.kube.clone())
    }

    /// Applies `change` to the latest status. Returns the claim if that changed anything.
    pub(crate) async fn update_status(
        &self,
        name: &str,
        change: impl Fn(&mut NodeClaimStatus),
    ) -> Result<Option<NodeClaim>> {
        let mut cached = self.cache.read().claims.named(name).map(|claim| NodeClaim::clone(claim));
        for _ in 0..ATTEMPTS {
            let fetched = match cached.take() {
                Some(claim) => Some(claim),
                None => self.claims().get_opt(name).await?,
            };
            let Some(mut claim) = fetched else {
                self.cache.update(|state| state.claims.forget(name));
                return Ok(None);
            };
            let before = claim.state().clone();
            change(claim.status.get_or_insert_default());
            if *claim.state() == before {
                return Ok(None);
            }
            if let Reply::Done(claim) =
                classify(self.claims().replace_status(name, &PostParams::default(), &claim).await)?
            {
                self.cache.update(|state| state.wrote_claim(&claim));
                return Ok(Some(claim));
            }
        }
        bail!("NodeClaim {name} keeps changing under the write")
    }

    pub(crate) fn api_of(&self, it: &OptionalKind, namespace: Option<&str>) -> Api<DynamicObject> {
        let resource = ApiResource::from_gvk_with_plural(
            &GroupVersionKind::gvk(it.group, it.version, it.kind),
            it.plural,
        );
        match namespace {
            Some(namespace) => Api::namespaced_with(self.kube.clone(), namespace, &resource),
            None => Api::all_with(self.kube.clone(), &resource),
        }
    }

    pub(crate) async fn patch_status(
        &self,
        kind: &OptionalKind,
        namespace: Option<&str>,
        name: &str,
        patch: Value,
    ) -> Result<()> {
        let reply = self
            .api_of(kind, namespace)
            .patch_status(name, &PatchParams::default(), &Patch::Merge(patch))
            .await;
        if let Reply::Done(object) = classify(reply)? {
            let view = (kind.read)(json!(object))?;
            self.cache.update(|state| state.optional.of(kind).wrote(&object.metadata, view));
        }
        Ok(())
    }

    pub(crate) fn node_reference(&self, name: &str) -> Option<ObjectReference> {
        let uid = Some(self.cache.read().nodes.named(name)?.uid.clone());
        let metadata =
            kube::api::ObjectMeta { name: Some(name.to_owned()), uid, ..Default::default() };
        Some(Node { metadata, ..Node::default() }.object_ref(&()))
    }

    pub(crate) fn now(&self) -> Timestamp {
        (self.clock)()
    }
}
