//! Whether a node's volumes are detached. Pods leave before their volumes do.
//!
//! A Node stops listing a volume when its detach begins, and its VolumeAttachment goes when that
//! has ended. A kubelet may get an attachment by name, but may not list them.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Node;
use k8s_openapi::api::storage::v1::VolumeAttachment;
use kube::Api;
use ring::digest::{SHA256, digest};

use crate::{DrainError, Drainer, call};

impl Drainer {
    /// How many are still attached. `seen` keeps the attachments' names from one call to the next.
    pub async fn attached_volumes(
        &self,
        node: &str,
        seen: &mut BTreeSet<String>,
    ) -> Result<usize, DrainError> {
        let nodes = Api::<Node>::all(self.client.clone());
        let status = call(format!("read node {node}"), nodes.get(node)).await?.status;
        let listed = status.and_then(|it| it.volumes_attached).unwrap_or_default();
        seen.extend(listed.iter().filter_map(|it| attachment_name(&it.name, node)));
        if !listed.is_empty() {
            return Ok(listed.len());
        }
        let attachments = Api::<VolumeAttachment>::all(self.client.clone());
        for name in seen.clone() {
            match call(format!("read VolumeAttachment {name}"), attachments.get(&name)).await {
                // A kubelet is refused one that is not its node's, which includes one that is gone.
                Err(error) if matches!(error.status(), Some(403 | 404)) => drop(seen.remove(&name)),
                reply => drop(reply?),
            }
        }
        Ok(seen.len())
    }
}

/// As Kubernetes names it.
fn attachment_name(volume: &str, node: &str) -> Option<String> {
    let (driver, handle) = volume.strip_prefix("kubernetes.io/csi/")?.split_once('^')?;
    let hash = digest(&SHA256, format!("{handle}{driver}{node}").as_bytes());
    Some(format!("csi-{}", hex::encode(hash)))
}
