//! The two kinds of `autoscaling.x-k8s.io` that drover serves. Kubernetes' SIG Autoscaling defines
//! their fields.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Conditions, ResourceList};

pub const CHECK_CAPACITY: &str = "check-capacity.autoscaling.x-k8s.io";
pub const ATOMIC_SCALE_UP: &str = "best-effort-atomic-scale-up.autoscaling.x-k8s.io";
pub const ACTIVE_CAPACITY: &str = "buffer.x-k8s.io/active-capacity";
/// On a pod: the ProvisioningRequest whose room it is to take.
pub const CONSUMES: &str = "autoscaling.x-k8s.io/consume-provisioning-request";

/// The conditions of a ProvisioningRequest.
pub const ACCEPTED: &str = "Accepted";
pub const PROVISIONED: &str = "Provisioned";
pub const FAILED: &str = "Failed";
pub const BOOKING_EXPIRED: &str = "BookingExpired";

/// The conditions of a CapacityBuffer.
pub const READY_FOR_PROVISIONING: &str = "ReadyForProvisioning";
pub const PROVISIONING: &str = "Provisioning";

/// For a cluster that has them from no other autoscaler.
pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![ProvisioningRequest::crd(), CapacityBuffer::crd()]
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "autoscaling.x-k8s.io",
    version = "v1",
    kind = "ProvisioningRequest",
    doc = "Asks for room for a set of pods, all of them or none.",
    status = "ProvisioningRequestStatus",
    derive = "PartialEq",
    namespaced,
    shortname = "provreq",
    shortname = "provreqs"
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "a request cannot change; create another"}]))]
pub struct ProvisioningRequestSpec {
    /// Says whether nodes are launched, or only looked for.
    #[schemars(length(max = 253))]
    pub provisioning_class_name: String,
    /// The pods.
    #[schemars(length(min = 1, max = 32))]
    pub pod_sets: Vec<PodSet>,
    /// drover reads `ValidUntilSeconds`, `noRetry` and `topologyKey`.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parameters: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PodSet {
    pub pod_template_ref: TemplateReference,
    /// How many pods of that template.
    #[schemars(range(min = 1, max = 16_384))]
    pub count: u32,
}

/// A PodTemplate of the same namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct TemplateReference {
    #[schemars(length(max = 253))]
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ProvisioningRequestStatus {
    #[serde(default)]
    pub conditions: Conditions,
    /// With the parameter `topologyKey`, `topologyValue` is the label's value on the nodes.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub provisioning_class_details: BTreeMap<String, String>,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "autoscaling.x-k8s.io",
    version = "v1beta1",
    kind = "CapacityBuffer",
    doc = "Spare room for pods of one kind. No pod is made for it.",
    status = "CapacityBufferStatus",
    derive = "PartialEq",
    namespaced,
    shortname = "cb"
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "has(self.podTemplateRef) != has(self.scalableRef)",
    "message": "set either podTemplateRef or scalableRef"
}]))]
pub struct CapacityBufferSpec {
    /// drover serves `buffer.x-k8s.io/active-capacity`, which is the default.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub provisioning_strategy: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_template_ref: Option<TemplateReference>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scalable_ref: Option<WorkloadReference>,
    /// How many more pods must fit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    /// The same, as a percentage of the workload's pods, rounded up. The larger counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub percentage: Option<u32>,
    /// The most that those pods request together. Alone, it is filled.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: ResourceList,
}

/// A workload of the same namespace, whose newest pod is the model.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct WorkloadReference {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_group: Option<String>,
    pub kind: String,
    pub name: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CapacityBufferStatus {
    /// How many pods it keeps room for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replicas: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pod_template_ref: Option<TemplateReference>,
    #[serde(default)]
    pub conditions: Conditions,
}
