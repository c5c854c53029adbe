//! Karpenter's pools and classes in a cluster, converted as `drover import` would.

use anyhow::{Context, Result};
use drover_import::{Input, Loaded};
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, ListParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use crate::connect::{REQUEST_TIMEOUT, root_cause};
use crate::manifests::{convert, ensure_none};
use crate::terminal::{counted, remark};

/// The group, the kind, and its versions from the newest.
const KINDS: [(&str, &str, &[&str]); 6] = [
    ("karpenter.sh", "NodeOverlay", &["v1alpha1"]),
    ("karpenter.sh", "NodePool", &["v1", "v1beta1"]),
    ("karpenter.sh", "Provisioner", &["v1alpha5"]),
    ("karpenter.k8s.aws", "EC2NodeClass", &["v1", "v1beta1"]),
    ("karpenter.k8s.aws", "AWSNodeTemplate", &["v1alpha1"]),
    ("eks.amazonaws.com", "NodeClass", &["v1"]),
];

pub(super) async fn read(client: &Client) -> Result<Loaded> {
    let mut inputs = Vec::new();
    for (group, kind, versions) in KINDS {
        for version in versions {
            let resource = ApiResource::from_gvk(&GroupVersionKind::gvk(group, version, kind));
            if let Some(objects) = list(client, &resource).await? {
                inputs.extend(objects.iter().map(|it| input(it, &resource)));
                break;
            }
        }
    }
    let loaded = convert(&inputs, false);
    ensure_none(&loaded.faults).context("cannot convert Karpenter's objects")?;
    if !loaded.notes.is_empty() {
        let notes = counted(loaded.notes.len(), "note");
        remark(format_args!(
            "Karpenter's objects convert with {notes}, which `drover import` shows"
        ));
    }
    Ok(loaded)
}

/// `None` if the cluster has no such kind.
async fn list(client: &Client, resource: &ApiResource) -> Result<Option<Vec<DynamicObject>>> {
    let name = || format!("{}.{}", resource.plural, resource.group);
    // Asked first, because a user with narrow rights is refused even a kind that does not exist.
    let list = async {
        let served = client.list_api_group_resources(&resource.api_version).await?;
        if !served.resources.iter().any(|it| it.name == resource.plural) {
            return Ok(None);
        }
        let api = Api::<DynamicObject>::all_with(client.clone(), resource);
        api.list(&ListParams::default()).await.map(|it| Some(it.items))
    };
    let listed = match tokio::time::timeout(REQUEST_TIMEOUT, list).await {
        Ok(Err(kube::Error::Api(status))) if status.code == 404 => Ok(None),
        Ok(listed) => listed.map_err(root_cause),
        Err(elapsed) => Err(elapsed.into()),
    };
    listed.with_context(|| format!("cannot list {}", name()))
}

fn input(object: &DynamicObject, resource: &ApiResource) -> Input {
    let manifest = json!({
        "apiVersion": resource.api_version,
        "kind": resource.kind,
        "metadata": {"name": object.name_any(), "annotations": object.annotations()},
        "spec": object.data.get("spec"),
    });
    Input {
        name: format!("{}/{}", resource.kind, object.name_any()),
        text: manifest.to_string(),
        in_folder: false,
    }
}
