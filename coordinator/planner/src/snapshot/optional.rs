//! The kinds that a cluster may not serve. drover then plans as if there were no such objects.

use std::sync::Arc;

use drover_api::autoscaling::{CapacityBuffer, ProvisioningRequest};
use drover_api::commitment::Commitment;
use drover_api::overlay::NodeOverlay;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::resource::v1 as resource;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value};

use crate::cluster::{DeviceClass, PodGroup, PodTemplate, ResourceClaim, ResourceSlice};

#[derive(Clone, Copy, Debug)]
pub struct OptionalKind {
    pub group: &'static str,
    pub version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub read: Read,
}

type Read = fn(Value) -> serde_json::Result<OptionalObject>;

#[derive(Clone, Debug, PartialEq)]
pub enum OptionalObject {
    Overlay(Arc<NodeOverlay>),
    Commitment(Arc<Commitment>),
    DeviceClass(Arc<DeviceClass>),
    ResourceClaim(Arc<ResourceClaim>),
    ResourceClaimTemplate(Arc<ResourceClaim>),
    ResourceSlice(Arc<ResourceSlice>),
    PodGroup(Arc<PodGroup>),
    PodTemplate(Arc<PodTemplate>),
    ProvisioningRequest(Arc<ProvisioningRequest>),
    CapacityBuffer(Arc<CapacityBuffer>),
}

const DROVER: (&str, &str) = ("drover.dev", "v1");
const RESOURCE: (&str, &str) = ("resource.k8s.io", "v1");
const AUTOSCALING: &str = "autoscaling.x-k8s.io";

impl OptionalKind {
    pub const OVERLAY: Self = Self::new(DROVER, "NodeOverlay", "nodeoverlays", |it| {
        whole(it).map(OptionalObject::Overlay)
    });
    pub const COMMITMENT: Self = Self::new(DROVER, "Commitment", "commitments", |it| {
        whole(it).map(OptionalObject::Commitment)
    });
    pub const PROVISIONING_REQUEST: Self =
        Self::new((AUTOSCALING, "v1"), "ProvisioningRequest", "provisioningrequests", |it| {
            whole(it).map(OptionalObject::ProvisioningRequest)
        });
    pub const CAPACITY_BUFFER: Self =
        Self::new((AUTOSCALING, "v1beta1"), "CapacityBuffer", "capacitybuffers", |it| {
            whole(it).map(OptionalObject::CapacityBuffer)
        });

    pub const ALL: [Self; 12] = [
        Self::OVERLAY,
        Self::COMMITMENT,
        Self::PROVISIONING_REQUEST,
        Self::CAPACITY_BUFFER,
        Self::new(RESOURCE, "DeviceClass", "deviceclasses", |it| {
            view::<resource::DeviceClass, _>(it).map(OptionalObject::DeviceClass)
        }),
        Self::new(RESOURCE, "ResourceClaim", "resourceclaims", |it| {
            view::<resource::ResourceClaim, _>(it).map(OptionalObject::ResourceClaim)
        }),
        Self::new(RESOURCE, "ResourceClaimTemplate", "resourceclaimtemplates", |it| {
            view::<resource::ResourceClaimTemplate, _>(it)
                .map(OptionalObject::ResourceClaimTemplate)
        }),
        Self::new(RESOURCE, "ResourceSlice", "resourceslices", |it| {
            view::<resource::ResourceSlice, _>(it).map(OptionalObject::ResourceSlice)
        }),
        Self::new(("", "v1"), "PodTemplate", "podtemplates", |it| {
            view::<core::PodTemplate, _>(it).map(OptionalObject::PodTemplate)
        }),
        Self::new(PodGroup::APIS[0], "PodGroup", "podgroups", pod_group),
        Self::new(PodGroup::APIS[1], "PodGroup", "podgroups", pod_group),
        Self::new(PodGroup::APIS[2], "PodGroup", "podgroups", pod_group),
    ];

    const fn new(
        (group, version): (&'static str, &'static str),
        kind: &'static str,
        plural: &'static str,
        read: Read,
    ) -> Self {
        Self { group, version, kind, plural, read }
    }
}

fn whole<K: DeserializeOwned>(mut object: Value) -> serde_json::Result<Arc<K>> {
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        // Annotations may hold a copy of anything, and snapshots are passed around.
        metadata.retain(|field, _| !matches!(field.as_str(), "managedFields" | "annotations"));
    }
    from_value(object).map(Arc::new)
}

fn view<K: DeserializeOwned, V: for<'a> From<&'a K>>(object: Value) -> serde_json::Result<Arc<V>> {
    Ok(Arc::new(V::from(&from_value(object)?)))
}

fn pod_group(object: Value) -> serde_json::Result<OptionalObject> {
    let metadata = from_value(object["metadata"].clone())?;
    Ok(OptionalObject::PodGroup(Arc::new(PodGroup::read(&metadata, &object))))
}
