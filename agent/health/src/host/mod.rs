//! The host itself: what it has, and its disks, memory, daemons and clock.

mod clock;
mod disks;
mod memory;
mod process;
mod service;

use std::collections::BTreeMap;

pub(crate) use clock::Clock;
pub(crate) use disks::{Disk, disks};
use drover_protocol::report::DeviceKind;
pub(crate) use memory::memory;
pub(crate) use process::Process;
use serde::Serialize;
pub(crate) use service::Service;
use sysinfo::{CpuRefreshKind, MemoryRefreshKind, RefreshKind, System};

use crate::{observation::Observation, pci::Bus, root::Root, status::Reading};

const KINDS: [DeviceKind; 4] =
    [DeviceKind::NvidiaGpu, DeviceKind::AmdGpu, DeviceKind::Neuron, DeviceKind::Efa];

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Host {
    pub hostname: String,
    pub os: String,
    pub kernel: String,
    pub arch: String,
    pub cpu_model: String,
    pub cpus: u32,
    pub memory_bytes: u64,
    pub memory_available_bytes: u64,
    pub load_average: [f64; 3],
    pub uptime_seconds: u64,
    /// `None` when the PCI bus cannot be read.
    #[serde(skip)]
    pub on_bus: Option<BTreeMap<DeviceKind, u32>>,
}

/// Takes stock, and judges nothing. sysinfo describes the running kernel whatever the host root is.
pub(crate) fn inventory(root: Root) -> impl FnMut() -> Observation {
    let mut lasting = None;
    move || {
        let memory = System::new_with_specifics(
            RefreshKind::nothing().with_memory(MemoryRefreshKind::nothing().with_ram()),
        )
        .ok();
        let count = |bus: &Bus, kind| (kind, u32::try_from(bus.count(kind)).unwrap_or(u32::MAX));
        let host = Host {
            memory_bytes: memory.as_ref().map_or(0, System::total_memory),
            memory_available_bytes: memory.as_ref().map_or(0, System::available_memory),
            load_average: System::load_average()
                .map(|load| [load.one, load.five, load.fifteen])
                .unwrap_or_default(),
            uptime_seconds: System::uptime().unwrap_or_default(),
            on_bus: Bus::scan(&root).ok().map(|bus| KINDS.map(|kind| count(&bus, kind)).into()),
            ..lasting.get_or_insert_with(lasting_facts).clone()
        };
        Observation { reading: Some(Reading::Host(host)), ..Observation::default() }
    }
}

fn lasting_facts() -> Host {
    let system =
        System::new_with_specifics(RefreshKind::nothing().with_cpu(CpuRefreshKind::nothing())).ok();
    let cpus = system.as_ref().map(System::cpus).unwrap_or_default();
    Host {
        hostname: System::host_name().unwrap_or_default(),
        os: System::long_os_version().unwrap_or_default(),
        kernel: System::kernel_version().unwrap_or_default(),
        arch: System::cpu_arch(),
        cpu_model: cpus.first().map(|cpu| cpu.brand().to_owned()).unwrap_or_default(),
        cpus: u32::try_from(cpus.len()).unwrap_or(u32::MAX),
        ..Host::default()
    }
}
