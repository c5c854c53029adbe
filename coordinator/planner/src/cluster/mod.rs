//! What planning needs to know of the objects in a cluster.
//!
//! Each view is converted once from its Kubernetes object and keeps only what bears on a decision:
//! no environment, command or secret. Views that are equal lead to equal decisions, so an update
//! that leaves a view unchanged needs no new plan.

mod device_selector;
mod devices;
mod gang;
mod node;
mod pod;
mod pod_budget;
mod pod_requirements;
mod pods;
mod requests;
mod selector;
mod volume;

use std::sync::Arc;

use drover_api::autoscaling::{CapacityBuffer, ProvisioningRequest};
use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize};

pub(crate) use device_selector::selects;
pub(crate) use devices::DeviceRequest;
pub use devices::{DeviceClaim, DeviceClass, ResourceClaim, ResourceSlice};
pub use drover_cloud::Labels;
pub use drover_cloud::devices::NVIDIA_DRIVER;
pub use drover_cloud::resources::Resources;
pub(crate) use drover_cloud::resources::{Amount, EBS_DRIVER, attachments_of};
pub use drover_eviction::DoNotDisrupt;
pub use gang::PodGroup;
pub(crate) use gang::{PROVISIONING_REQUEST, gang_key};
pub use node::{Node, NodeCondition};
pub use pod::{DaemonSet, DeletionCost, Interner, Owner, Phase, Pod, PodTemplate, Replicas};
pub(crate) use pod::{first_by_name, full_name};
pub use pod_budget::PodBudget;
pub use pod_requirements::PodRequirements;
pub(crate) use pod_requirements::{HostPort, PodTerm, Spread};
pub use pods::{BoundPods, NodePods, Pods};
pub(crate) use pods::{NO_PODS, PodDigest};
pub(crate) use selector::{Selector, describe, equals};
pub use volume::{
    CsiNode, PersistentVolume, PersistentVolumeClaim, StorageClass, VolumeAttachment,
};

/// The cluster as the planner sees it. The order of each list has no bearing on a plan.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Cluster {
    pub pods: Pods,
    /// Pods that do not exist yet, as read from manifests. Empty in a live cluster.
    pub replicas: Vec<Replicas>,
    pub nodes: Vec<Arc<Node>>,
    pub daemon_sets: Vec<Arc<DaemonSet>>,
    pub namespaces: Vec<Arc<Namespace>>,
    pub volume_claims: Vec<Arc<PersistentVolumeClaim>>,
    pub volumes: Vec<Arc<PersistentVolume>>,
    pub storage_classes: Vec<Arc<StorageClass>>,
    pub csi_nodes: Vec<Arc<CsiNode>>,
    pub pod_budgets: Vec<Arc<PodBudget>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub volume_attachments: Vec<Arc<VolumeAttachment>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub device_classes: Vec<Arc<DeviceClass>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_claims: Vec<Arc<ResourceClaim>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_claim_templates: Vec<Arc<ResourceClaim>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub resource_slices: Vec<Arc<ResourceSlice>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pod_groups: Vec<Arc<PodGroup>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pod_templates: Vec<Arc<PodTemplate>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub provisioning_requests: Vec<Arc<ProvisioningRequest>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub capacity_buffers: Vec<Arc<CapacityBuffer>>,
}

impl Cluster {
    pub fn extend(&mut self, more: Self) {
        self.pods.extend(Vec::from(more.pods));
        self.replicas.extend(more.replicas);
        self.nodes.extend(more.nodes);
        self.daemon_sets.extend(more.daemon_sets);
        self.namespaces.extend(more.namespaces);
        self.volume_claims.extend(more.volume_claims);
        self.volumes.extend(more.volumes);
        self.storage_classes.extend(more.storage_classes);
        self.csi_nodes.extend(more.csi_nodes);
        self.pod_budgets.extend(more.pod_budgets);
        self.volume_attachments.extend(more.volume_attachments);
        self.device_classes.extend(more.device_classes);
        self.resource_claims.extend(more.resource_claims);
        self.resource_claim_templates.extend(more.resource_claim_templates);
        self.resource_slices.extend(more.resource_slices);
        self.pod_groups.extend(more.pod_groups);
        self.pod_templates.extend(more.pod_templates);
        self.provisioning_requests.extend(more.provisioning_requests);
        self.capacity_buffers.extend(more.capacity_buffers);
    }
}

/// A namespace, which affinity terms may select by its labels.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Namespace {
    pub name: String,
    pub labels: Labels,
}

impl From<&core::Namespace> for Namespace {
    fn from(namespace: &core::Namespace) -> Self {
        Self {
            name: namespace.metadata.name.clone().unwrap_or_default(),
            labels: namespace.metadata.labels.clone().unwrap_or_default(),
        }
    }
}

/// The items of an optional list, which is how Kubernetes types spell a list.
fn each<T>(list: &Option<Vec<T>>) -> &[T] {
    list.as_deref().unwrap_or_default()
}

/// For a map that is consulted for every pod, where the standard hasher is a fifth of a round.
pub(crate) type FastMap<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
