//! The status as a report for people.

use std::fmt::{self, Display, Formatter};

use drover_protocol::report::{AreaHealth, DeviceKind, Remedy, State};

use crate::{gpu::Gpu, host::Host, reason::area_name, status::Status};

/// Fits the longest area name.
const LABEL: usize = 18;

impl Display for Status {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        if let Some(host) = &self.host {
            write_host(f, host)?;
        }
        for disk in &self.disks {
            row(
                f,
                "Disk",
                format_args!(
                    "{}: {} of {} free",
                    disk.path,
                    gib(disk.available_bytes),
                    gib(disk.total_bytes)
                ),
            )?;
        }
        self.write_devices(f)?;
        writeln!(f, "\nHealth")?;
        self.report.areas.iter().try_for_each(|area| write_area(f, area))?;

        // A finding has an event too, which would only repeat it.
        let is_finding =
            |message: &str| self.report.findings().any(|finding| finding.message == message);
        let mut events = self.events.iter().filter(|event| !is_finding(&event.message)).peekable();
        if events.peek().is_some() {
            writeln!(f, "\nAlso seen")?;
        }
        events.try_for_each(|event| writeln!(f, "  {}: {}", event.reason, event.message))
    }
}

impl Status {
    fn write_devices(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match self.report.inventory.devices.as_deref() {
            None => row(f, "Accelerators", "the PCI bus cannot be read")?,
            Some([]) => row(f, "Accelerators", "none")?,
            Some(kinds) => {
                for devices in kinds {
                    let usable = devices
                        .usable
                        .map(|usable| format!(", {usable} in the driver"))
                        .unwrap_or_default();
                    row(
                        f,
                        kind_title(devices.kind),
                        format_args!("{} on the PCI bus{usable}", devices.present),
                    )?;
                }
            }
        }
        if let Some(nvidia) = &self.nvidia {
            row(f, "NVIDIA driver", nvidia.driver_version.as_deref().unwrap_or("version unknown"))?;
            nvidia.gpus.iter().try_for_each(|gpu| write_gpu(f, gpu))?;
        }
        for device in &self.neuron {
            let name = device.name.as_deref().unwrap_or("model unknown");
            row(
                f,
                &format!("neuron{}", device.index),
                format_args!("{name}, {} cores", device.cores),
            )?;
        }
        self.efa.iter().try_for_each(|device| {
            row(f, &device.name, device.state.as_deref().unwrap_or("state unknown"))
        })
    }
}

fn write_host(f: &mut Formatter<'_>, host: &Host) -> fmt::Result {
    row(f, "Host", format_args!("{}, {}, kernel {}", host.hostname, host.os, host.kernel))?;
    row(
        f,
        "CPU",
        format_args!(
            "{} x {} ({}), load {:.2}",
            host.cpus, host.cpu_model, host.arch, host.load_average[0]
        ),
    )?;
    row(
        f,
        "Memory",
        format_args!(
            "{} of {} available",
            gib(host.memory_available_bytes),
            gib(host.memory_bytes)
        ),
    )
}

fn write_gpu(f: &mut Formatter<'_>, gpu: &Gpu) -> fmt::Result {
    let watts = |milliwatts: u32| milliwatts.saturating_add(500) / 1000;
    let identity = [gpu.name.clone(), gpu.pci_address.clone(), gpu.uuid.clone()];
    let load = [
        gpu.utilization_percent.map(|percent| format!("{percent}% busy")),
        gpu.memory.map(|memory| {
            format!("{} of {} used", gib(memory.used_bytes), gib(memory.total_bytes))
        }),
        gpu.temperature_celsius.map(|celsius| format!("{celsius} C")),
        gpu.power_milliwatts
            .zip(gpu.power_limit_milliwatts)
            .map(|(draw, limit)| format!("{} of {} W", watts(draw), watts(limit))),
    ];
    let errors = [
        gpu.ecc_volatile.map(|ecc| {
            format!("ECC errors {} corrected and {} not", ecc.corrected, ecc.uncorrected)
        }),
        gpu.remapped_rows.map(|rows| {
            format!("rows remapped {}", rows.corrected.saturating_add(rows.uncorrected))
        }),
        gpu.nvlink.map(|links| format!("NVLinks up {} of {}", links.active, links.links)),
        gpu.fabric.map(|fabric| {
            format!(
                "fabric {}",
                if fabric.completed && fabric.status == 0 { "joined" } else { "not joined" }
            )
        }),
    ];
    let mig = [gpu.mig.as_ref().map(|instances| format!("MIG is on: [{}]", instances.join(", ")))];
    let join =
        |parts: &[Option<String>]| parts.iter().flatten().cloned().collect::<Vec<_>>().join(", ");
    row(f, &format!("GPU {}", gpu.index), join(&identity))?;
    [join(&load), join(&errors), join(&mig)]
        .iter()
        .filter(|line| !line.is_empty())
        .try_for_each(|line| row(f, "", line))
}

fn write_area(f: &mut Formatter<'_>, area: &AreaHealth) -> fmt::Result {
    row(f, &format!("  {}", area_name(area.area)), state_name(area.state))?;
    for finding in &area.findings {
        row(
            f,
            "",
            format_args!(
                "{} (remedy: {}): {}",
                finding.reason,
                remedy_name(finding.remedy),
                finding.message
            ),
        )?;
    }
    area.cannot_probe.iter().try_for_each(|why| row(f, "", why))
}

fn row(f: &mut Formatter<'_>, label: &str, value: impl Display) -> fmt::Result {
    writeln!(f, "{}", format!("{label:LABEL$}  {value}").trim_end())
}

fn gib(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}

pub(crate) fn state_name(state: State) -> &'static str {
    match state {
        State::Healthy => "healthy",
        State::Faulty => "faulty",
        State::Unknown => "unknown",
    }
}

pub(crate) fn remedy_name(remedy: Remedy) -> &'static str {
    match remedy {
        Remedy::None => "none",
        Remedy::Reboot => "reboot",
        Remedy::Replace => "replace",
    }
}

pub(crate) fn kind_name(kind: DeviceKind) -> &'static str {
    kind_names(kind).0
}

fn kind_title(kind: DeviceKind) -> &'static str {
    kind_names(kind).1
}

fn kind_names(kind: DeviceKind) -> (&'static str, &'static str) {
    match kind {
        DeviceKind::NvidiaGpu => ("nvidiaGpu", "NVIDIA GPUs"),
        DeviceKind::AmdGpu => ("amdGpu", "AMD GPUs"),
        DeviceKind::Neuron => ("neuron", "Neuron devices"),
        DeviceKind::Efa => ("efa", "EFA devices"),
        DeviceKind::Other => ("other", "Other devices"),
    }
}
