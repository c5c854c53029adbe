//! The accelerators on the PCI bus. It shows them with or without a driver, and reading it never
//! touches a device.

use std::{fs, io, path::PathBuf};

use drover_protocol::report::DeviceKind;

use crate::root::{Root, text};

const NVIDIA: u32 = 0x10de;
const AMD: u32 = 0x1002;
const AMAZON: u32 = 0x1d0f;

#[derive(Debug, Default)]
pub(crate) struct Bus {
    /// Each device's folder, which is named after its address.
    devices: Vec<(DeviceKind, PathBuf)>,
    pub has_nvswitch: bool,
}

impl Bus {
    pub(crate) fn scan(root: &Root) -> io::Result<Self> {
        let mut bus = Self::default();
        for entry in fs::read_dir(root.path("/sys/bus/pci/devices"))? {
            let folder = entry?.path();
            let id = |name| {
                u32::from_str_radix(text(folder.join(name))?.trim_start_matches("0x"), 16).ok()
            };
            let Some(vendor @ (NVIDIA | AMD | AMAZON)) = id("vendor") else {
                continue;
            };
            let (Some(device), Some(class)) = (id("device"), id("class")) else {
                continue;
            };
            let kind = match (vendor, device, class >> 8) {
                (NVIDIA, _, 0x0300 | 0x0302) => DeviceKind::NvidiaGpu,
                (NVIDIA, _, 0x0680) => {
                    bus.has_nvswitch = true;
                    continue;
                }
                (AMD, _, 0x0300..=0x03ff | 0x1200) => DeviceKind::AmdGpu,
                (AMAZON, 0x7064..=0x7067 | 0x7164 | 0x7264 | 0x7364, _) => DeviceKind::Neuron,
                (AMAZON, 0xefa0..=0xefaf, _) => DeviceKind::Efa,
                _ => continue,
            };
            bus.devices.push((kind, folder));
        }
        bus.devices.sort();
        Ok(bus)
    }

    pub(crate) fn folders(&self, kind: DeviceKind) -> impl Iterator<Item = &PathBuf> {
        self.devices.iter().filter(move |device| device.0 == kind).map(|device| &device.1)
    }

    pub(crate) fn count(&self, kind: DeviceKind) -> usize {
        self.folders(kind).count()
    }
}

/// One spelling for the addresses that NVML (`00000000:5A:00.0`) and the kernel log
/// (`0000:5a:00`, `0000:5a:00.0`) give the same GPU.
pub(crate) fn address(spelling: &str) -> Option<String> {
    let mut parts =
        spelling.split('.').next()?.split(':').map(|part| u32::from_str_radix(part, 16).ok());
    let (domain, bus, device) = (parts.next()??, parts.next()??, parts.next()??);
    Some(format!("{domain:04x}:{bus:02x}:{device:02x}.0"))
}
