//! A made-up machine in a folder, to be given to the agent as its host root.
//!
//! It holds what the probes read: a boot id, a kernel log, a PCI bus, Neuron and EFA trees, and
//! a stand-in for libnvidia-ml (`nvml.c`). All of its state is in that folder.

use std::{
    fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

const STAND_IN: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libnvidia-ml.so.1"));
const LIBRARY: &str = "usr/lib64/libnvidia-ml.so.1";
const GPU_STATE: &str = "usr/lib64/libnvidia-ml.so.1.state";
const KERNEL_LOG: &str = "dev/kmsg";
const PCI: &str = "sys/bus/pci/devices";
/// Where the stand-in says that its first GPU is.
const FIRST_GPU_BUS: u32 = 0x10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GpuFault {
    /// A double-bit memory error. A reboot clears it.
    Ecc,
    /// One Xid, through NVML and the kernel log.
    Xid(u32),
    /// The GPU falls off the bus, for good.
    Lost,
    /// The GPU is out of spare memory rows, for good.
    RemapFailed,
    /// Queries to the GPU never return. A reboot clears it.
    Hang,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NeuronLayout {
    /// Drivers up to 2.30.
    Legacy,
    /// Drivers from 2.31.
    Current,
}

#[derive(Clone, Debug)]
pub struct Machine {
    root: PathBuf,
}

impl Machine {
    /// A machine that has just booted and has no devices.
    pub fn new(root: impl AsRef<Path>) -> io::Result<Self> {
        let machine = Self::open(root);
        fs::create_dir_all(machine.root.join(PCI))?;
        machine.reboot()?;
        Ok(machine)
    }

    /// The machine that is already in this folder.
    pub fn open(root: impl AsRef<Path>) -> Self {
        Self { root: root.as_ref().to_owned() }
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    /// Gives a new boot id and an empty log, and clears the GPU faults that a reboot mends.
    pub fn reboot(&self) -> io::Result<()> {
        let boot_id = format!("{:032x}\n", fastrand::u128(..));
        self.write("proc/sys/kernel/random/boot_id", boot_id)?;
        self.write(KERNEL_LOG, "")?;
        let Ok(state) = fs::read_to_string(self.root.join(GPU_STATE)) else {
            return Ok(());
        };
        let lasts = |line: &&str| {
            ["gpus ", "lost ", "remap_failed "].iter().any(|key| line.starts_with(key))
        };
        self.write(GPU_STATE, state.split_inclusive('\n').filter(lasts).collect::<String>())
    }

    /// Writes a file under the root, and the folders above it.
    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> io::Result<()> {
        let path = self.root.join(path);
        fs::create_dir_all(path.parent().unwrap_or(&self.root))?;
        fs::write(path, content)
    }

    /// Adds a record to the kernel log.
    pub fn log(&self, text: &str) -> io::Result<()> {
        let sequence = fs::read_to_string(self.root.join(KERNEL_LOG))?.lines().count();
        self.append(KERNEL_LOG, &format!("3,{sequence},{sequence},-;{text}\n"))
    }

    /// Puts GPUs on the bus and installs their driver.
    pub fn add_nvidia_gpus(&self, count: u32) -> io::Result<()> {
        self.add_nvidia_gpus_without_driver(count)?;
        self.install_nvidia_driver(count)
    }

    pub fn add_nvidia_gpus_without_driver(&self, count: u32) -> io::Result<()> {
        (0..count).try_for_each(|gpu| self.add_pci(FIRST_GPU_BUS + gpu, 0x10de, 0x20b2, 0x03_0200))
    }

    /// Installs a driver that shows this many GPUs.
    pub fn install_nvidia_driver(&self, gpus: u32) -> io::Result<()> {
        self.write(GPU_STATE, format!("gpus 0 {gpus}\n"))?;
        // Renamed into place, because loading half a library crashes.
        self.write("usr/lib64/incoming", STAND_IN)?;
        fs::rename(self.root.join("usr/lib64/incoming"), self.root.join(LIBRARY))
    }

    /// Sets one of the keys that `nvml.c` reads.
    pub fn steer_gpu(&self, gpu: u32, key: &str, value: u32) -> io::Result<()> {
        self.append(GPU_STATE, &format!("{key} {gpu} {value}\n"))
    }

    /// Breaks a GPU, with the Xid that a driver gives for that fault.
    pub fn fail_gpu(&self, gpu: u32, fault: GpuFault) -> io::Result<()> {
        let (key, xid) = match fault {
            GpuFault::Ecc => (Some("ecc"), 48),
            GpuFault::Xid(code) => (None, code),
            GpuFault::Lost => (Some("lost"), 79),
            GpuFault::RemapFailed => (Some("remap_failed"), 64),
            GpuFault::Hang => (Some("hang"), 45),
        };
        if let Some(key) = key {
            self.steer_gpu(gpu, key, 1)?;
        }
        self.steer_gpu(gpu, "xid", xid)?;
        let bus = FIRST_GPU_BUS + gpu;
        self.log(&format!("NVRM: Xid (PCI:0000:{bus:02x}:00): {xid}, pid=4242, name=trainer"))
    }

    pub fn add_amd_gpus(&self, count: u32) -> io::Result<()> {
        (0..count).try_for_each(|gpu| self.add_pci(0x30 + gpu, 0x1002, 0x7362, 0x03_8000))
    }

    /// Adds healthy Trainium devices of two cores each.
    pub fn add_neuron_devices(&self, count: u32, layout: NeuronLayout) -> io::Result<()> {
        let (ecc, status) = match layout {
            NeuronLayout::Legacy => ("stats/hardware", "stats/status"),
            NeuronLayout::Current => ("health_status/ecc_counters", "stats/application/status"),
        };
        for device in 0..count {
            self.add_pci(0x40 + device, 0x1d0f, 0x7164, 0x08_8000)?;
            let put = |path: &str, content: &str| self.write_neuron(device, path, content);
            put("info/architecture/device_name", "Trainium1\n")?;
            put("info/serial_number", &format!("{device:016x}\n"))?;
            for counter in ["mem_ecc", "mem_ecc_repairable", "sram_ecc"] {
                put(&format!("{ecc}/{counter}_uncorrected"), "0\n")?;
            }
            for core in 0..2 {
                put(&format!("neuron_core{core}/{status}/hw_nc_ue_error/total"), "0\n")?;
            }
            if layout == NeuronLayout::Current {
                put("health_status/unhealthy_components", "\n")?;
            }
        }
        Ok(())
    }

    /// Writes a file in one Neuron device's folder.
    pub fn write_neuron(&self, device: u32, path: &str, content: &str) -> io::Result<()> {
        self.write(&format!("sys/devices/virtual/neuron_device/neuron{device}/{path}"), content)
    }

    pub fn add_efa_devices(&self, count: u32) -> io::Result<()> {
        (0..count).try_for_each(|device| {
            self.add_pci(0x60 + device, 0x1d0f, 0xefa1, 0x02_0000)?;
            self.write_efa(device, "state", "4: ACTIVE\n")?;
            self.write_efa(device, "hw_counters/rx_drops", "0\n")
        })
    }

    /// Writes a file in the folder of one EFA device's port.
    pub fn write_efa(&self, device: u32, path: &str, content: &str) -> io::Result<()> {
        let bus = 0x60 + device;
        let port = format!("{PCI}/0000:{bus:02x}:00.0/infiniband/rdmap{bus}s0/ports/1");
        self.write(&format!("{port}/{path}"), content)
    }

    pub fn add_pci(&self, bus: u32, vendor: u32, device: u32, class: u32) -> io::Result<()> {
        [("class", class), ("device", device), ("vendor", vendor)].iter().try_for_each(
            |(name, value)| {
                self.write(&format!("{PCI}/0000:{bus:02x}:00.0/{name}"), format!("{value:#06x}\n"))
            },
        )
    }

    fn append(&self, path: &str, text: &str) -> io::Result<()> {
        fs::File::options().append(true).open(self.root.join(path))?.write_all(text.as_bytes())
    }
}
