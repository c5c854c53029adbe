//! The objects of dynamic resource allocation.

use drover_cloud::devices::{Attribute, Device};
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::api::resource::v1 as resource;
use serde::{Deserialize, Serialize};

use super::{Selector, each};

/// A pod's use of one ResourceClaim.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceClaim {
    /// The claim that it names, or that has been made for it.
    pub claim: Option<String>,
    pub template: Option<String>,
}

impl DeviceClaim {
    pub(super) fn of_pod(spec: &core::PodSpec, status: Option<&core::PodStatus>) -> Vec<Self> {
        let made = status.map(|it| each(&it.resource_claim_statuses)).unwrap_or_default();
        let read = |it: &core::PodResourceClaim| {
            let own = made.iter().find(|made| made.name == it.name);
            Self {
                claim: it.resource_claim_name.clone().or_else(|| own?.resource_claim_name.clone()),
                template: it.resource_claim_template_name.clone(),
            }
        };
        each(&spec.resource_claims).iter().map(read).collect()
    }

    /// The name of a claim that other pods may name too.
    pub(crate) fn shareable(&self) -> Option<&str> {
        self.claim.as_deref().filter(|_| self.template.is_none())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceClass {
    pub name: String,
    /// CEL expressions that must all hold.
    pub selectors: Vec<String>,
    /// Plain requests for this resource are served from its devices too.
    pub extended_resource: Option<String>,
}

fn expressions(selectors: &Option<Vec<resource::DeviceSelector>>) -> Vec<String> {
    each(selectors).iter().filter_map(|it| Some(it.cel.as_ref()?.expression.clone())).collect()
}

impl From<&resource::DeviceClass> for DeviceClass {
    fn from(class: &resource::DeviceClass) -> Self {
        let spec = class.spec.clone().unwrap_or_default();
        Self {
            name: class.metadata.name.clone().unwrap_or_default(),
            selectors: expressions(&spec.selectors),
            extended_resource: spec.extended_resource_name,
        }
    }
}

/// A ResourceClaim, or a template for one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceClaim {
    pub namespace: String,
    pub name: String,
    /// For each request, its alternatives from the most wanted.
    pub(crate) requests: Vec<Vec<DeviceRequest>>,
    pub(crate) allocation: Option<Allocation>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DeviceRequest {
    pub class: String,
    pub selectors: Vec<String>,
    /// `None` for all that match.
    pub count: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Allocation {
    /// The driver, the pool and the name of each device that it keeps from others.
    pub devices: Vec<[String; 3]>,
    pub node_terms: Option<Vec<Selector>>,
}

impl ResourceClaim {
    fn read(
        meta: &k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta,
        spec: Option<&resource::ResourceClaimSpec>,
    ) -> Self {
        let read =
            |class: &String, selectors, mode: &Option<String>, count: Option<i64>| DeviceRequest {
                class: class.clone(),
                selectors: expressions(selectors),
                count: (mode.as_deref() != Some("All"))
                    .then(|| count.unwrap_or(1).clamp(1, 1 << 20)),
            };
        let requests = spec
            .and_then(|it| it.devices.as_ref())
            .map(|it| each(&it.requests))
            .unwrap_or_default();
        // Access for an administrator keeps a device from nobody.
        let requests = requests
            .iter()
            .filter(|it| it.exactly.as_ref().is_none_or(|it| it.admin_access != Some(true)));
        let requests = requests.map(|request| {
            let exactly = request.exactly.iter().map(|it| {
                read(&it.device_class_name, &it.selectors, &it.allocation_mode, it.count)
            });
            let others = each(&request.first_available).iter();
            exactly
                .chain(others.map(|it| {
                    read(&it.device_class_name, &it.selectors, &it.allocation_mode, it.count)
                }))
                .collect()
        });
        Self {
            namespace: meta.namespace.clone().unwrap_or_else(|| "default".to_owned()),
            name: meta.name.clone().unwrap_or_default(),
            requests: requests.collect(),
            allocation: None,
        }
    }

    /// As when its last pod has gone.
    pub fn release(&mut self) {
        self.allocation = None;
    }

    /// How many of a driver's devices it holds.
    pub fn holds(&self, driver: &str) -> usize {
        self.allocation.iter().flat_map(|it| &it.devices).filter(|it| it[0] == driver).count()
    }
}

impl From<&resource::ResourceClaimTemplate> for ResourceClaim {
    fn from(template: &resource::ResourceClaimTemplate) -> Self {
        Self::read(&template.metadata, template.spec.as_ref().and_then(|it| it.spec.as_ref()))
    }
}

impl From<&resource::ResourceClaim> for ResourceClaim {
    fn from(claim: &resource::ResourceClaim) -> Self {
        let allocation = claim.status.as_ref().and_then(|it| it.allocation.as_ref()).map(|it| {
            let results = it.devices.iter().flat_map(|it| each(&it.results));
            let exclusive = results.filter(|it| it.admin_access != Some(true));
            Allocation {
                devices: exclusive
                    .map(|it| [&it.driver, &it.pool, &it.device].map(String::clone))
                    .collect(),
                node_terms: it.node_selector.as_ref().map(Selector::read_terms),
            }
        });
        Self { allocation, ..Self::read(&claim.metadata, claim.spec.as_ref()) }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ResourceSlice {
    pub(crate) driver: String,
    pub(crate) pool: String,
    pub(crate) generation: i64,
    /// How many slices that generation of the pool has.
    pub(crate) slices: i64,
    /// `None` for devices that are attached over the network.
    pub(crate) node: Option<String>,
    pub(crate) devices: Vec<PublishedDevice>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct PublishedDevice {
    pub name: String,
    pub is_tainted: bool,
    pub device: Device,
}

impl From<&resource::ResourceSlice> for ResourceSlice {
    fn from(slice: &resource::ResourceSlice) -> Self {
        let spec = &slice.spec;
        let read = |it: &resource::Device| {
            let attributes = it.attributes.iter().flatten().filter_map(|(name, it)| {
                let value = (it.bool.map(Attribute::Bool).or(it.int.map(Attribute::Int)))
                    .or(it.string.clone().map(Attribute::Text))
                    .or(it.version.clone().map(Attribute::Version));
                Some((name.clone(), value?))
            });
            let capacity =
                it.capacity.iter().flatten().map(|(name, it)| (name.clone(), it.value.0.clone()));
            PublishedDevice {
                name: it.name.clone(),
                is_tainted: each(&it.taints)
                    .iter()
                    .any(|it| matches!(it.effect.as_str(), "NoSchedule" | "NoExecute")),
                device: Device::new(&spec.driver, attributes.collect(), capacity.collect(), &[]),
            }
        };
        Self {
            driver: spec.driver.clone(),
            pool: spec.pool.name.clone(),
            generation: spec.pool.generation,
            slices: spec.pool.resource_slice_count,
            node: spec.node_name.clone().filter(|it| !it.is_empty()),
            devices: each(&spec.devices).iter().map(read).collect(),
        }
    }
}
