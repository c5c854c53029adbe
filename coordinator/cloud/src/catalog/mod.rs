//! The instance types of a region: what each has, where it is offered and what it costs.

mod labels;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use labels::with_aliases;
pub use labels::{canonical_key, describes_type};

/// The instance types of one region. Fields that a reader does not know are ignored.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Catalog {
    /// The version of the format.
    pub version: u32,
    pub region: String,
    /// When the prices were published, for a catalog that is not fresh from AWS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub date: Option<String>,
    /// The region whose prices stand in for this one's, in some zones or in all.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub borrowed_from: Option<String>,
    pub instance_types: Vec<InstanceType>,
}

impl Default for Catalog {
    fn default() -> Self {
        Self {
            version: Self::VERSION,
            region: String::new(),
            date: None,
            borrowed_from: None,
            instance_types: Vec::new(),
        }
    }
}

impl Catalog {
    pub const VERSION: u32 = 1;

    pub fn get(&self, name: &str) -> Option<&InstanceType> {
        // The tables that drover makes are in order of name. A user's need not be.
        let types = &self.instance_types;
        let sorted = types.binary_search_by(|it| it.name.as_str().cmp(name)).ok();
        sorted.map(|at| &types[at]).or_else(|| types.iter().find(|it| it.name == name))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceType {
    /// Such as `m5.large`.
    pub name: String,
    /// `amd64` or `arm64`.
    pub arch: String,
    pub vcpus: u32,
    #[serde(rename = "memoryMiB")]
    pub memory_mib: u32,
    /// In lower case with hyphens, like every vendor's string here.
    #[serde(default)]
    pub cpu_manufacturer: String,
    /// `nitro` or `xen`; empty on bare metal.
    #[serde(default)]
    pub hypervisor: String,
    /// The network interfaces of the default network card.
    pub enis: u32,
    pub ipv4_per_eni: u32,
    #[serde(default, rename = "localNvmeGB", skip_serializing_if = "Option::is_none")]
    pub local_nvme_gb: Option<u32>,
    /// The most EFA interfaces.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub efas: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network_cards: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<Gpu>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub neuron: Option<Neuron>,
    /// Where it is offered.
    pub zones: Vec<String>,
    /// US dollars an hour. With no price above 0, the type is not launched on demand.
    #[serde(default)]
    pub on_demand: f64,
    /// US dollars an hour, by zone. With no price, the type is not launched there as spot.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub spot: BTreeMap<String, f64>,
    /// How often spot instances are taken back, from 0 (under 5% a month) to 4 (over 20%).
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub interruption_band: Option<u8>,
    /// The sustained clock speed.
    #[serde(default, rename = "clockMHz", skip_serializing_if = "Option::is_none")]
    pub clock_mhz: Option<u32>,
    /// The baseline bandwidth of all network cards together.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub network_mbps: Option<u32>,
    /// The most bandwidth to EBS.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ebs_mbps: Option<u32>,
    /// The most EBS volumes, the root included.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ebs_volumes: Option<u32>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub encryption_in_transit: Option<bool>,
    /// Whether a placement group of the strategy `cluster` takes it. Unset: it does.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cluster_placement: Option<bool>,
    /// Unset in a catalog that does not list `features` either.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub threads_per_core: Option<u32>,
    /// Of `nitro-enclaves`, `nested-virtualization` and `amd-sev-snp`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub features: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gpu {
    /// Such as `nvidia` or `amd`.
    pub manufacturer: String,
    pub name: String,
    pub count: u32,
    /// Of one GPU.
    #[serde(default, rename = "memoryMiB")]
    pub memory_mib: u32,
}

/// Inferentia or Trainium devices.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Neuron {
    pub name: String,
    pub count: u32,
    pub cores_per_device: u32,
}

impl InstanceType {
    /// What comes before the dot: `g4dn` for `g4dn.8xlarge`.
    pub fn family(&self) -> &str {
        self.name.split_once('.').map_or(&self.name, |(family, _)| family)
    }

    pub fn size(&self) -> &str {
        self.name.split_once('.').map_or("", |(_, size)| size)
    }

    /// The leading letters: `g` for `g4dn.8xlarge`.
    pub fn category(&self) -> &str {
        let family = self.family();
        family.split(|c: char| !c.is_ascii_alphabetic()).next().unwrap_or(family)
    }

    /// Its vCPUs are shared: sustained use is throttled, or charged for on top of its price.
    pub fn is_burstable(&self) -> bool {
        self.category() == "t"
    }

    /// Whether its GPU is a part of one, which pods see as a whole.
    pub fn has_fractional_gpu(&self) -> bool {
        self.gpu.is_some() && self.family().ends_with('f')
    }

    pub fn is_metal(&self) -> bool {
        self.size().starts_with("metal")
    }

    pub fn has_accelerator(&self) -> bool {
        self.gpu.is_some() || self.neuron.is_some()
    }
}
