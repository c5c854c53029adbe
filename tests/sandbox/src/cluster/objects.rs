//! Reading and writing the cluster's objects, as `kubectl` would.

use std::fmt::Debug;

use anyhow::{Context, Result, ensure};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::{Event, Node, Pod};
use kube::api::{DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams};
use kube::discovery::{Scope, pinned_kind};
use kube::{Api, Resource, ResourceExt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::ControlPlane;

impl ControlPlane {
    /// Applies every document of `yaml` on the server, in order. Unknown fields are refused.
    pub async fn apply(&self, yaml: &str) -> Result<()> {
        let params = PatchParams::apply("sandbox").force().validation_strict();
        for object in documents(yaml)? {
            let (api, name) = (self.api_for(&object).await?, object.name_any());
            let applied = api.patch(&name, &params, &Patch::Apply(&object)).await;
            applied.with_context(|| format!("cannot apply {}/{name}", api.resource_url()))?;
        }
        Ok(())
    }

    /// Asks for every object that `yaml` names to be deleted, and does not wait for it.
    pub async fn delete(&self, yaml: &str) -> Result<()> {
        for object in documents(yaml)? {
            self.api_for(&object).await?.delete(&object.name_any(), &Default::default()).await?;
        }
        Ok(())
    }

    /// Sets the replicas of a Deployment in the default namespace.
    pub async fn scale(&self, deployment: &str, replicas: u32) -> Result<()> {
        let patch = Patch::Merge(json!({"spec": {"replicas": replicas}}));
        let api = Api::<Deployment>::default_namespaced(self.client());
        api.patch_scale(deployment, &Default::default(), &patch).await?;
        Ok(())
    }

    /// Every object of one kind, in all namespaces.
    pub async fn list<K>(&self) -> Result<Vec<K>>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        Ok(Api::all(self.client()).list(&ListParams::default()).await?.items)
    }

    /// One cluster-scoped object: a Node, NodePool, EC2NodeClass or NodeClaim.
    pub async fn get<K>(&self, name: &str) -> Result<K>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        Ok(Api::all(self.client()).get(name).await?)
    }

    /// Applies a JSON merge patch to one cluster-scoped object.
    pub async fn patch<K>(&self, name: &str, patch: Value) -> Result<K>
    where
        K: Resource<DynamicType = ()> + Clone + DeserializeOwned + Debug,
    {
        let params = PatchParams::default().validation_strict();
        Ok(Api::all(self.client()).patch(name, &params, &Patch::Merge(patch)).await?)
    }

    pub async fn node(&self, name: &str) -> Result<Node> {
        self.get(name).await
    }

    /// The pods that a label selector such as `app=web` matches. An empty one matches all but the
    /// sandbox's own add-ons.
    pub async fn pods(&self, selector: &str) -> Result<Vec<Pod>> {
        let others = format!("!{}", crate::ADD_ON);
        let params =
            ListParams::default().labels(if selector.is_empty() { &others } else { selector });
        Ok(Api::all(self.client()).list(&params).await?.items)
    }

    /// The pods that `selector` matches and that are running. Fails unless there are `count`.
    pub async fn running_pods(&self, selector: &str, count: usize) -> Result<Vec<Pod>> {
        let (running, others): (Vec<_>, Vec<_>) =
            self.pods(selector).await?.into_iter().partition(is_running);
        let (up, down) = (running.len(), others.len());
        ensure!(up == count, "{up} pods are running and {down} are not");
        Ok(running)
    }

    /// `REASON: MESSAGE` of each Event about an object whose name starts with `name`.
    pub async fn events(&self, name: &str) -> Result<Vec<String>> {
        self.events_from("", name).await
    }

    /// As [`ControlPlane::events`], but only from a component whose name starts with `source`.
    pub async fn events_from(&self, source: &str, name: &str) -> Result<Vec<String>> {
        let mut events = self.list::<Event>().await?;
        events.sort_by_key(|event| {
            event.resource_version().and_then(|version| version.parse::<u64>().ok())
        });
        Ok(events
            .into_iter()
            .filter(|event| {
                let old_style =
                    event.source.as_ref().and_then(|source| source.component.as_deref());
                old_style
                    .or(event.reporting_component.as_deref())
                    .unwrap_or_default()
                    .starts_with(source)
            })
            .filter(|event| {
                event.involved_object.name.as_ref().is_some_and(|n| n.starts_with(name))
            })
            .map(|event| {
                format!(
                    "{}: {}",
                    event.reason.unwrap_or_default(),
                    event.message.unwrap_or_default()
                )
            })
            .collect())
    }

    async fn api_for(&self, object: &DynamicObject) -> Result<Api<DynamicObject>> {
        let types = object.types.as_ref().context("a document lacks apiVersion or kind")?;
        let found = pinned_kind(&self.client, &GroupVersionKind::try_from(types)?).await;
        let (resource, abilities) =
            found.with_context(|| format!("unknown kind {}", types.kind))?;
        let namespace = object.metadata.namespace.as_deref().unwrap_or("default");
        Ok(match abilities.scope {
            Scope::Cluster => Api::all_with(self.client(), &resource),
            Scope::Namespaced => Api::namespaced_with(self.client(), namespace, &resource),
        })
    }
}

fn documents(yaml: &str) -> Result<Vec<DynamicObject>> {
    let values: Vec<Value> =
        serde_saphyr::from_multiple(yaml).context("the manifest is not YAML")?;
    let objects = values.into_iter().filter(|value| !value.is_null());
    Ok(objects.map(serde_json::from_value).collect::<Result<_, _>>()?)
}

/// Whether a pod is Ready and not being deleted.
pub fn is_running(pod: &Pod) -> bool {
    let mut conditions = pod.status.iter().flat_map(|status| status.conditions.iter().flatten());
    pod.metadata.deletion_timestamp.is_none()
        && conditions.any(|condition| condition.type_ == "Ready" && condition.status == "True")
}

/// The message of the condition `kind` of any object. Fails, with the conditions that the object
/// does have, unless that condition's status is `status`.
pub fn has_condition(object: &impl Serialize, kind: &str, status: &str) -> Result<String> {
    let object = serde_json::to_value(object)?;
    let conditions = &object["status"]["conditions"];
    let mut all = conditions.as_array().into_iter().flatten();
    let found = all.find(|condition| condition["type"] == kind && condition["status"] == status);
    let found = found.with_context(|| format!("{kind} is not {status} in {conditions}"))?;
    Ok(found["message"].as_str().unwrap_or_default().to_owned())
}
