//! The kubelet settings of a class. They serialise as the same fields of a `KubeletConfiguration`.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::PerType;
use crate::Quantity;

/// Kubelet settings, named as in `KubeletConfiguration`. On AL2023 its other fields may be set too,
/// and are passed on as they are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[schemars(transform = super::kubelet_fields::add_to_schema)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.imageGCHighThresholdPercent) || !has(self.imageGCLowThresholdPercent) || self.imageGCHighThresholdPercent > self.imageGCLowThresholdPercent",
    "message": "imageGCHighThresholdPercent must be above imageGCLowThresholdPercent"
}]))]
pub struct Kubelet {
    /// The addresses of the cluster's DNS service.
    #[serde(rename = "clusterDNS", default, skip_serializing_if = "Vec::is_empty")]
    pub cluster_dns: Vec<String>,
    /// The most pods on a node. The default is what the type's network interfaces can address,
    /// and 110 on Windows. It may be a CEL expression over `vcpus`, `memory_mib`, `default_enis`,
    /// `ips_per_eni`, `max_pods` and `instance_type`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_pods: Option<PerType<u32>>,
    /// The most pods for each vCPU; 0 means no limit. Not on Bottlerocket.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0))]
    pub pods_per_core: Option<i32>,
    /// The `cpu`, `memory`, `ephemeral-storage` and `pid` reserved for the operating system. Each may be
    /// an expression as for `maxPods`, in millicores, MiB, GiB or processes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub system_reserved: BTreeMap<String, PerType<Quantity>>,
    /// The same for the kubelet and containerd. Each key replaces its default.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub kube_reserved: BTreeMap<String, PerType<Quantity>>,
    /// Signals, such as `memory.available`, and the quantity or percentage at which pods are
    /// evicted.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub eviction_hard: BTreeMap<String, String>,
    /// Thresholds that evict once they have been crossed for their grace period.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub eviction_soft: BTreeMap<String, String>,
    /// The grace period, such as `1m30s`, of each signal in `evictionSoft`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub eviction_soft_grace_period: BTreeMap<String, String>,
    /// The most seconds that a pod gets to stop in a soft eviction.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub eviction_max_pod_grace_period: Option<i32>,
    /// The disk use above which unused images are removed.
    #[serde(rename = "imageGCHighThresholdPercent", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_high_threshold_percent: Option<i32>,
    /// The disk use down to which they are removed.
    #[serde(rename = "imageGCLowThresholdPercent", skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 0, max = 100))]
    pub image_gc_low_threshold_percent: Option<i32>,
    /// Whether CPU limits are enforced.
    #[serde(rename = "cpuCFSQuota", skip_serializing_if = "Option::is_none")]
    pub cpu_cfs_quota: Option<bool>,
    #[serde(flatten)]
    #[schemars(skip)]
    pub passed_through: BTreeMap<String, serde_json::Value>,
}
