//! What the NVML child tells its parent, one JSON line each. `None` is what the GPU or the driver
//! does not support, which is never a fault.

use serde::{Deserialize, Serialize};

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Message {
    /// NVML could not be started.
    Unavailable(String),
    /// Opens an answer. A `Gpu` for each of `count` follows.
    Driver {
        version: Option<String>,
        count: u32,
    },
    Gpu(Box<Gpu>),
    /// Comes unasked, at any time.
    Xid {
        address: String,
        code: u64,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Nvidia {
    pub driver_version: Option<String>,
    /// How many the driver shows. `gpus` lacks those that did not answer in time.
    pub count: u32,
    pub gpus: Vec<Gpu>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Gpu {
    pub index: u32,
    /// The gravest error that any query gave.
    pub error: Option<QueryError>,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub pci_address: Option<String>,
    /// The N of `/dev/nvidiaN`.
    pub minor: Option<u32>,
    /// The names of its MIG instances; `None` unless MIG is on.
    pub mig: Option<Vec<String>>,
    pub utilization_percent: Option<u32>,
    pub memory_utilization_percent: Option<u32>,
    pub memory: Option<Memory>,
    pub temperature_celsius: Option<u32>,
    pub memory_temperature_celsius: Option<u64>,
    pub power_milliwatts: Option<u32>,
    pub power_limit_milliwatts: Option<u32>,
    pub energy_millijoules: Option<u64>,
    pub sm_clock_mhz: Option<u32>,
    pub memory_clock_mhz: Option<u32>,
    /// NVML's bit mask of what holds the clocks down.
    pub clock_reasons: Option<u64>,
    pub pcie_replays: Option<u32>,
    /// Since the driver was loaded.
    pub ecc_volatile: Option<Errors>,
    pub ecc_lifetime: Option<Errors>,
    pub sram_threshold_exceeded: Option<bool>,
    pub remapped_rows: Option<Remapping>,
    /// What GPUs before Ampere have in place of row remapping.
    pub page_retirement_pending: Option<bool>,
    /// The driver's own verdict; 0 is none.
    pub recovery_action: Option<u64>,
    pub nvlink: Option<NvLinks>,
    pub fabric: Option<Fabric>,
}

/// From the mildest to the gravest.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum QueryError {
    /// It says nothing about the GPU.
    Other(String),
    ResetRequired,
    Hardware(String),
    Lost,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Memory {
    pub total_bytes: u64,
    pub reserved_bytes: u64,
    pub used_bytes: u64,
    pub free_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Errors {
    pub corrected: u64,
    pub uncorrected: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Remapping {
    pub corrected: u32,
    pub uncorrected: u32,
    pub pending: bool,
    pub failed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct NvLinks {
    pub links: usize,
    pub active: usize,
    /// CRC and recovery errors in the GPU's lifetime.
    pub errors: Option<u64>,
}

/// The GPU's registration with Fabric Manager.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Fabric {
    pub completed: bool,
    /// An NVML return code, once completed.
    pub status: u32,
    pub health_mask: u32,
}

impl Gpu {
    /// What findings about it are filed under. The kernel log knows a GPU only by its address.
    pub(super) fn subject(&self) -> String {
        self.pci_address.clone().unwrap_or_else(|| self.index.to_string())
    }

    pub(super) fn label(&self) -> String {
        match &self.pci_address {
            Some(address) => format!("GPU {} at {address}", self.index),
            None => format!("GPU {}", self.index),
        }
    }
}
