//! What an agent tells the coordinator about its machine.
//!
//! A report is the whole current state, never a difference, so a lost or repeated one does no
//! harm. It holds no gauges: it changes only when a verdict or the inventory does. A value that
//! this version does not know reads as the one that destroys nothing.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// The machine's inventory and health.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Report {
    /// The kernel's boot id, which shows that a reboot took place. Empty when it cannot be read.
    pub boot_id: String,
    /// Whether the first hardware check since the agent started has finished, whatever it found.
    pub checked: bool,
    pub inventory: Inventory,
    /// One entry for each area that applies to this machine.
    pub areas: Vec<AreaHealth>,
}

impl Report {
    /// Every standing fault, in all areas.
    pub fn findings(&self) -> impl Iterator<Item = &Finding> {
        self.areas.iter().flat_map(|area| &area.findings)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inventory {
    pub cpus: u32,
    pub memory_bytes: u64,
    pub kernel: String,
    /// Kinds of which the machine has none are left out. `None` when the PCI bus cannot be read.
    pub devices: Option<Vec<DeviceCount>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct DeviceCount {
    pub kind: DeviceKind,
    /// How many the PCI bus shows.
    pub present: u32,
    /// How many the driver shows. `None` while there is no driver to ask.
    pub usable: Option<u32>,
    pub model: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum DeviceKind {
    NvidiaGpu,
    AmdGpu,
    Neuron,
    Efa,
    /// A kind from a later version.
    #[default]
    #[serde(other)]
    Other,
}

/// The verdict on one part of the machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AreaHealth {
    pub area: Area,
    pub state: State,
    /// Why the area, or a part of it, cannot be probed.
    pub cannot_probe: Option<String>,
    /// Not empty exactly when the state is [`State::Faulty`].
    pub findings: Vec<Finding>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Area {
    Gpu,
    Neuron,
    Efa,
    Kernel,
    Storage,
    Memory,
    Kubelet,
    ContainerRuntime,
    Clock,
    /// The user's own checks.
    Plugins,
    /// An area from a later version.
    #[default]
    #[serde(other)]
    Other,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum State {
    Healthy,
    Faulty,
    /// It cannot be probed, which is neither healthy nor broken.
    #[default]
    #[serde(other)]
    Unknown,
}

/// A fault that stands until there is evidence that it is gone.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Finding {
    /// One CamelCase word, such as `GpuLost`.
    pub reason: String,
    /// For the person on call; names the device.
    pub message: String,
    /// When it was first seen, by the node's clock.
    pub since: Timestamp,
    pub remedy: Remedy,
}

/// What would mend a fault. Ordered from the mildest to the most drastic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Remedy {
    Reboot,
    Replace,
    /// Report it and leave the node alone.
    #[default]
    #[serde(other)]
    None,
}

impl Ord for Remedy {
    // Not derived: serde needs the catch-all variant last, and it is the mildest.
    fn cmp(&self, other: &Self) -> std::cmp::Ordering {
        let rank = |remedy: &Self| match remedy {
            Self::None => 0,
            Self::Reboot => 1,
            Self::Replace => 2,
        };
        rank(self).cmp(&rank(other))
    }
}

impl PartialOrd for Remedy {
    fn partial_cmp(&self, other: &Self) -> Option<std::cmp::Ordering> {
        Some(self.cmp(other))
    }
}

#[cfg(test)]
mod tests {
    use ciborium::cbor;

    use super::*;

    #[test]
    fn a_report_from_a_later_version_reads_as_unknown_and_asks_for_no_repair() {
        let later = cbor!({
            "checked" => true,
            "newField" => [1, 2],
            "inventory" => {"devices" => [{"kind" => "fpga", "present" => 2}]},
            "areas" => [{
                "area" => "cooling",
                "state" => "degraded",
                "findings" => [{"reason" => "FanStopped", "remedy" => "resetFan"}],
            }],
        });
        let report: Report = later.unwrap().deserialized().unwrap();
        assert_eq!(report.inventory.devices.as_ref().unwrap()[0].kind, DeviceKind::Other);
        assert_eq!((report.areas[0].area, report.areas[0].state), (Area::Other, State::Unknown));
        assert_eq!(report.findings().next().unwrap().remedy, Remedy::None);
    }

    #[test]
    fn remedies_order_from_mildest_to_most_drastic() {
        assert!(Remedy::None < Remedy::Reboot && Remedy::Reboot < Remedy::Replace);
    }
}
