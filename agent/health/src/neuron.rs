//! AWS Neuron devices, from sysfs. Driver 2.31 moved most files; both places are read.
//! Nothing is ever written: a write there zeroes a counter or resets the device.

use std::{collections::BTreeMap, path::Path};

use drover_protocol::report::DeviceKind;
use serde::Serialize;

use crate::{
    observation::{Observation, Sign},
    pci::Bus,
    reason::{
        NEURON_COLLECTIVES, NEURON_ERROR, NEURON_HEARTBEAT, NEURON_LINK, NEURON_MEMORY,
        NEURON_MISSING, NEURON_UNHEALTHY, Reason,
    },
    root::{Root, number, numbered, text},
    status::Reading,
};

const DEVICE_COUNTERS: [(&str, Reason); 3] = [
    ("mem_ecc_uncorrected", NEURON_MEMORY),
    ("mem_ecc_repairable_uncorrected", NEURON_ERROR),
    ("sram_ecc_uncorrected", NEURON_ERROR),
];
/// A core's other counters count the workload's own failures.
const CORE_COUNTERS: [(&str, Reason); 4] = [
    ("hw_hbm_ue_error", NEURON_MEMORY),
    ("hw_repairable_hbm_ue_error", NEURON_ERROR),
    ("hw_nc_ue_error", NEURON_ERROR),
    ("hw_dma_abort_error", NEURON_ERROR),
];
/// Can be a peer's fault, so only its growth is told.
const COLLECTIVES: &str = "hw_collectives_error";

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NeuronDevice {
    pub index: u32,
    pub name: Option<String>,
    pub serial: Option<String>,
    pub cores: usize,
    pub unhealthy_components: Vec<String>,
    /// By the driver's names, summed over the cores.
    pub errors: BTreeMap<&'static str, u64>,
    #[serde(skip)]
    heartbeat: Option<u32>,
}

pub(crate) struct Neuron {
    root: Root,
    before: Vec<NeuronDevice>,
}

impl Neuron {
    pub(crate) fn new(root: Root) -> Self {
        Self { root, before: Vec::new() }
    }

    pub(crate) fn look(&mut self) -> Observation {
        let on_bus = Bus::scan(&self.root).unwrap_or_default().count(DeviceKind::Neuron);
        let folders = numbered(&self.root.path("/sys/devices/virtual/neuron_device"), "neuron");
        let devices: Vec<_> = folders.iter().map(|(index, folder)| read(*index, folder)).collect();
        let seen = judge(on_bus, &self.before, &devices);
        self.before = devices;
        seen
    }
}

fn read(index: u32, folder: &Path) -> NeuronDevice {
    let either = |current: &str, legacy: &str, file: &str| {
        text(folder.join(current).join(file)).or_else(|| text(folder.join(legacy).join(file)))
    };
    let health = |file| either("health_status", "stats/hardware/health_status", file);
    let mut errors = BTreeMap::<_, u64>::new();
    for (name, _) in DEVICE_COUNTERS {
        let count = either("health_status/ecc_counters", "stats/hardware", name);
        errors.extend(count.and_then(|count| Some((name, count.parse().ok()?))));
    }
    let cores = numbered(folder, "neuron_core");
    for (_, core) in &cores {
        for name in CORE_COUNTERS.map(|(name, _)| name).into_iter().chain([COLLECTIVES]) {
            let total = |status: &str| number(core.join(status).join(name).join("total"));
            if let Some(count) = total("stats/application/status").or_else(|| total("stats/status"))
            {
                let sum = errors.entry(name).or_default();
                *sum = sum.saturating_add(count);
            }
        }
    }
    let unhealthy = health("unhealthy_components").unwrap_or_default();
    NeuronDevice {
        index,
        name: text(folder.join("info/architecture/device_name")),
        serial: text(folder.join("info/serial_number")).filter(|serial| !serial.is_empty()),
        cores: cores.len(),
        unhealthy_components: unhealthy
            .split(',')
            .map(str::trim)
            .filter(|part| !part.is_empty())
            .map(str::to_owned)
            .collect(),
        errors,
        heartbeat: health("healthcheck_heartbeat").and_then(|beat| beat.parse().ok()),
    }
}

fn judge(on_bus: usize, before: &[NeuronDevice], devices: &[NeuronDevice]) -> Observation {
    match (on_bus, devices.len()) {
        (0, 0) => return Observation::absent(),
        (_, 0) => return Observation::cannot_probe("the Neuron driver is not loaded"),
        _ => {}
    }
    let mut seen =
        Observation { reading: Some(Reading::Neuron(devices.to_vec())), ..Observation::default() };
    if devices.len() < on_bus {
        let message =
            format!("the bus has {on_bus} Neuron devices and the driver shows {}", devices.len());
        seen.standing.push(Sign::new(NEURON_MISSING, "", message));
    }
    for device in devices {
        let subject = format!("neuron{}", device.index);
        let sign = |reason, what: &str| Sign::new(reason, &subject, format!("{subject}: {what}"));
        for (name, reason) in DEVICE_COUNTERS.into_iter().chain(CORE_COUNTERS) {
            if let Some(count @ 1..) = device.errors.get(name) {
                seen.standing.push(sign(reason, &format!("{name} is {count}")));
            }
        }
        let parts = &device.unhealthy_components;
        if !parts.is_empty() {
            // A link has two ends.
            let only_links = parts.iter().all(|part| part.starts_with("link_"));
            let reason = if only_links { NEURON_LINK } else { NEURON_UNHEALTHY };
            seen.standing
                .push(sign(reason, &format!("the driver finds fault with {}", parts.join(", "))));
        }
        let Some(earlier) = before.iter().find(|earlier| earlier.index == device.index) else {
            continue;
        };
        if device.heartbeat.is_some() && device.heartbeat == earlier.heartbeat {
            seen.standing.push(sign(NEURON_HEARTBEAT, "its heartbeat has stopped"));
        }
        if device.errors.get(COLLECTIVES).unwrap_or(&0)
            > earlier.errors.get(COLLECTIVES).unwrap_or(&0)
        {
            seen.happened
                .push(sign(NEURON_COLLECTIVES, "a collective operation failed, here or on a peer"));
        }
    }
    seen
}

#[cfg(test)]
mod tests {
    use drover_machine::NeuronLayout::{self, Current, Legacy};

    use super::*;
    use crate::{observation::reasons, tests::Rig};

    fn rig(layout: NeuronLayout) -> (Rig, Neuron) {
        let rig = Rig::new();
        rig.machine.add_neuron_devices(2, layout).unwrap();
        let neuron = Neuron::new(rig.root());
        (rig, neuron)
    }

    #[test]
    fn faults_are_found_in_both_driver_layouts() {
        for (layout, file, content, expected) in [
            (Legacy, "stats/hardware/mem_ecc_uncorrected", "1", Some("NeuronMemoryError")),
            (
                Current,
                "health_status/ecc_counters/mem_ecc_uncorrected",
                "1",
                Some("NeuronMemoryError"),
            ),
            (Legacy, "stats/hardware/sram_ecc_uncorrected", "2\n", Some("NeuronHardwareError")),
            (
                Legacy,
                "neuron_core1/stats/status/hw_nc_ue_error/total",
                "1",
                Some("NeuronHardwareError"),
            ),
            (
                Current,
                "neuron_core1/stats/application/status/hw_nc_ue_error/total",
                "1",
                Some("NeuronHardwareError"),
            ),
            (
                Legacy,
                "stats/hardware/health_status/unhealthy_components",
                "device_unreachable",
                Some("NeuronUnhealthy"),
            ),
            (
                Current,
                "health_status/unhealthy_components",
                "link_efa,hbm\n",
                Some("NeuronUnhealthy"),
            ),
            (
                Current,
                "health_status/unhealthy_components",
                "link_efa\n",
                Some("NeuronLinkUnhealthy"),
            ),
            (Current, "health_status/ecc_counters/mem_ecc_corrected", "900", None),
            (Legacy, "neuron_core0/stats/status/timeout/total", "5", None),
            (Legacy, "stats/hardware/mem_ecc_uncorrected", "garbage", None),
        ] {
            let (rig, mut neuron) = rig(layout);
            assert!(neuron.look().standing.is_empty());
            rig.machine.write_neuron(1, file, content).unwrap();
            let seen = neuron.look();
            assert_eq!(reasons(&seen.standing), Vec::from_iter(expected), "{file}");
            assert!(seen.standing.iter().all(|sign| sign.subject == "neuron1"));
        }
    }

    #[test]
    fn a_heartbeat_must_move_and_collective_errors_are_told_when_they_grow() {
        let (rig, mut neuron) = rig(Current);
        let put = |file, content| rig.machine.write_neuron(0, file, content).unwrap();
        put("health_status/healthcheck_heartbeat", "7");
        neuron.look();
        put("neuron_core0/stats/application/status/hw_collectives_error/total", "1");
        let seen = neuron.look();
        assert_eq!(reasons(&seen.standing), ["NeuronHeartbeatStopped"]);
        assert_eq!(reasons(&seen.happened), ["NeuronCollectivesError"]);
        put("health_status/healthcheck_heartbeat", "37");
        let seen = neuron.look();
        assert!(seen.standing.is_empty() && seen.happened.is_empty());
    }

    #[test]
    fn no_driver_is_not_a_fault_but_a_device_that_the_driver_lacks_is() {
        let rig = Rig::new();
        let mut neuron = Neuron::new(rig.root());
        assert!(neuron.look().absent);
        rig.machine.add_pci(0x4f, 0x1d0f, 0x7264, 0x08_8000).unwrap();
        let seen = neuron.look();
        assert!(seen.standing.is_empty() && !seen.blind.is_empty());
        rig.machine.add_neuron_devices(1, Legacy).unwrap();
        assert_eq!(reasons(&neuron.look().standing), ["NeuronMissing"]);
    }
}
