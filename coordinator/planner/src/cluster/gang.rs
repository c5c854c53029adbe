//! Pods that are of use only together: the PodGroups of three schedulers.

use drover_api::autoscaling::CONSUMES;
use drover_api::labels;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};
use serde_json::Value;

pub(crate) const POD_GROUP: &str = "PodGroup";
pub(crate) const PROVISIONING_REQUEST: &str = "ProvisioningRequest";

/// `NAMESPACE/KIND/NAME`.
pub(crate) fn gang_key(kind: &str, meta: &ObjectMeta) -> String {
    let namespace = meta.namespace.as_deref().unwrap_or("default");
    format!("{namespace}/{kind}/{}", meta.name.as_deref().unwrap_or_default())
}

/// `KIND/NAME` of what a pod says that it belongs to.
pub(super) fn gang_of(meta: &ObjectMeta, spec: Option<&core::PodSpec>) -> Option<Box<str>> {
    let annotation = |key: &str| meta.annotations.as_ref()?.get(key);
    let names = [
        (PROVISIONING_REQUEST, annotation(CONSUMES)),
        (POD_GROUP, spec.and_then(|it| it.scheduling_group.as_ref()?.pod_group_name.as_ref())),
        (POD_GROUP, annotation("scheduling.k8s.io/group-name")),
        (POD_GROUP, annotation("pod-group-name")),
    ];
    names.into_iter().find_map(|(kind, name)| Some(format!("{kind}/{}", name?).into()))
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodGroup {
    /// `NAMESPACE/KIND/NAME`.
    pub key: String,
    /// How many pods must run for any to be of use.
    pub min_pods: u32,
    /// The node label of which they must all have one value.
    pub topology_key: Option<String>,
}

impl PodGroup {
    /// The API group and the version of Kubernetes' own, Volcano's and KAI's.
    pub const APIS: [(&str, &str); 3] = [
        ("scheduling.k8s.io", "v1beta1"),
        ("scheduling.volcano.sh", "v1beta1"),
        ("scheduling.run.ai", "v2alpha2"),
    ];

    /// `object` is any of those. Their fields do not clash.
    pub fn read(meta: &ObjectMeta, object: &Value) -> Self {
        let number = |path: &str| {
            object.pointer(path).and_then(|it| it.as_u64().or_else(|| it.as_str()?.parse().ok()))
        };
        let text = |path: &str| object.pointer(path)?.as_str().filter(|it| !it.is_empty());
        let least = number("/spec/schedulingPolicy/gang/minCount")
            .or(number("/spec/minMember"))
            .unwrap_or(0);
        let key = text("/spec/schedulingConstraints/topology/0/key")
            .or(text("/spec/topologyConstraint/requiredTopologyLevel"))
            .or((text("/spec/networkTopology/mode") == Some("hard")).then_some(labels::ZONE));
        Self {
            key: gang_key(POD_GROUP, meta),
            min_pods: least
                .saturating_sub(number("/status/succeeded").unwrap_or(0))
                .try_into()
                .unwrap_or(u32::MAX),
            topology_key: key.map(str::to_owned),
        }
    }
}
