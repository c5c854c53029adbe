//! Volumes, as far as they tie a pod to a zone or use up a node's attachments.

use std::collections::BTreeMap;

use drover_api::Requirement;
use k8s_openapi::api::{core::v1 as core, storage::v1 as storage};
use serde::{Deserialize, Serialize};

use super::EBS_DRIVER;
use super::{Selector, each, equals};

const DEFAULT_CLASS: [&str; 2] = [
    "storageclass.kubernetes.io/is-default-class",
    "storageclass.beta.kubernetes.io/is-default-class",
];

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PersistentVolumeClaim {
    pub namespace: String,
    pub name: String,
    /// None for the default class.
    pub storage_class: Option<String>,
    /// The PersistentVolume that it is bound to.
    pub volume: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deleting: bool,
}

impl From<&core::PersistentVolumeClaim> for PersistentVolumeClaim {
    fn from(claim: &core::PersistentVolumeClaim) -> Self {
        let (meta, spec) = (&claim.metadata, claim.spec.as_ref());
        let annotated = (meta.annotations.as_ref())
            .and_then(|it| it.get("volume.beta.kubernetes.io/storage-class").cloned());
        Self {
            namespace: meta.namespace.clone().unwrap_or_else(|| "default".to_owned()),
            name: meta.name.clone().unwrap_or_default(),
            deleting: meta.deletion_timestamp.is_some(),
            storage_class: annotated.or_else(|| spec?.storage_class_name.clone()),
            volume: spec.and_then(|it| it.volume_name.clone()).filter(|it| !it.is_empty()),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PersistentVolume {
    pub name: String,
    /// The CSI driver that attaches it.
    pub(crate) driver: Option<String>,
    /// A node must match one of these to reach it.
    pub(crate) node_terms: Option<Vec<Selector>>,
}

impl From<&core::PersistentVolume> for PersistentVolume {
    fn from(volume: &core::PersistentVolume) -> Self {
        let spec = volume.spec.as_ref();
        let required = spec.and_then(|it| it.node_affinity.as_ref()?.required.as_ref());
        // Volumes from before node affinity give their zone in a label.
        let by_label = || {
            let keys = ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"];
            let zones = keys.iter().find_map(|key| volume.metadata.labels.as_ref()?.get(*key))?;
            let term = |zone| Selector(vec![equals(keys[0], zone)]);
            Some(zones.split("__").map(term).collect())
        };
        let in_tree = spec.and_then(|it| it.aws_elastic_block_store.as_ref()).map(|_| EBS_DRIVER);
        let csi = spec.and_then(|it| Some(it.csi.as_ref()?.driver.as_str()));
        Self {
            name: volume.metadata.name.clone().unwrap_or_default(),
            driver: csi.or(in_tree).map(str::to_owned),
            node_terms: required.map(Selector::read_terms).or_else(by_label),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StorageClass {
    pub name: String,
    pub is_default: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub created: Option<jiff::Timestamp>,
    pub(crate) driver: String,
    /// Volumes are made once a pod has a node, and in that node's zone.
    pub(crate) waits_for_pod: bool,
    /// A node must match one of these to get a volume.
    pub(crate) node_terms: Option<Vec<Selector>>,
}

impl From<&storage::StorageClass> for StorageClass {
    fn from(class: &storage::StorageClass) -> Self {
        let term = |term: &core::TopologySelectorTerm| {
            let expression = |it: &core::TopologySelectorLabelRequirement| Requirement {
                values: it.values.clone(),
                ..equals(&it.key, "")
            };
            Selector(each(&term.match_label_expressions).iter().map(expression).collect())
        };
        let terms: Vec<_> = each(&class.allowed_topologies).iter().map(term).collect();
        let in_tree = class.provisioner == "kubernetes.io/aws-ebs";
        Self {
            name: class.metadata.name.clone().unwrap_or_default(),
            is_default: class
                .metadata
                .annotations
                .iter()
                .flatten()
                .any(|(key, value)| value == "true" && DEFAULT_CLASS.contains(&key.as_str())),
            created: class.metadata.creation_timestamp.as_ref().map(|it| it.0),
            driver: if in_tree { EBS_DRIVER } else { &class.provisioner }.to_owned(),
            waits_for_pod: class.volume_binding_mode.as_deref() == Some("WaitForFirstConsumer"),
            node_terms: (!terms.is_empty()).then_some(terms),
        }
    }
}

/// How many volumes each CSI driver can attach to the node of the same name.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CsiNode {
    pub name: String,
    pub(crate) limits: BTreeMap<String, i64>,
}

impl From<&storage::CSINode> for CsiNode {
    fn from(node: &storage::CSINode) -> Self {
        let limit = |it: &storage::CSINodeDriver| {
            Some((it.name.clone(), i64::from(it.allocatable.as_ref()?.count?)))
        };
        Self {
            name: node.metadata.name.clone().unwrap_or_default(),
            limits: node.spec.drivers.iter().filter_map(limit).collect(),
        }
    }
}

/// It exists until its volume has been detached. A Node stops listing the volume before that.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct VolumeAttachment {
    pub node: String,
    /// The name of its PersistentVolume.
    pub volume: Option<String>,
}

impl From<&storage::VolumeAttachment> for VolumeAttachment {
    fn from(it: &storage::VolumeAttachment) -> Self {
        let volume = it.spec.source.persistent_volume_name.clone();
        Self { node: it.spec.node_name.clone(), volume }
    }
}
