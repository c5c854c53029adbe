//! What planning needs to know of the objects in a cluster.
//!
//! Each view is converted once from its Kubernetes object and keeps only what bears on a decision:
//! no environment, command or secret. Views that are equal lead to equal decisions, so an update
//! that leaves a view unchanged needs no new plan.

mod node;
mod pod;
mod pod_budget;
mod pod_requirements;
mod pods;
mod requests;
mod selector;
mod volume;

use std::sync::Arc;

use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize};

pub use drover_cloud::Labels;
pub use drover_cloud::resources::Resources;
pub(crate) use drover_cloud::resources::{Amount, EBS_DRIVER, attachments_of};
pub use drover_eviction::DoNotDisrupt;
pub use node::{Node, NodeCondition};
pub use pod::{DaemonSet, DeletionCost, Interner, Owner, Phase, Pod, Replicas};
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
