//! Everything known about the machine at one moment, summed up from the probes' latest
//! observations and the ledger. Pure. Its JSON is the output of `drover-agent probe`.

use std::collections::{BTreeMap, BTreeSet};

use drover_protocol::report::{
    Area, AreaHealth, DeviceCount, DeviceKind, Finding, Inventory, Remedy, Report, State,
};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    efa::EfaDevice,
    findings::{Fault, Findings},
    gpu::Nvidia,
    host::{Disk, Host},
    neuron::NeuronDevice,
    observation::{Declared, Observation},
    reason::area_condition,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Status {
    #[serde(flatten)]
    pub report: Report,
    /// Whether every probe has looked at least once. Until then, conditions are missing.
    #[serde(skip)]
    pub complete: bool,
    pub conditions: Vec<Condition>,
    /// The latest events, oldest first.
    pub events: Vec<Event>,
    pub(crate) host: Option<Host>,
    pub(crate) nvidia: Option<Nvidia>,
    pub(crate) neuron: Vec<NeuronDevice>,
    pub(crate) efa: Vec<EfaDevice>,
    pub(crate) disks: Vec<Disk>,
    pub(crate) kernel_log_records_lost: u64,
    #[serde(skip)]
    pub(crate) counts: BTreeMap<String, u64>,
}

/// A Node condition. As with node-problem-detector, true means broken.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Condition {
    #[serde(rename = "type")]
    pub name: String,
    pub state: State,
    pub reason: String,
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Event {
    /// Counts up from 1 in each run of the agent.
    #[serde(skip)]
    pub number: u64,
    pub at: Timestamp,
    pub warning: bool,
    pub reason: String,
    pub message: String,
}

/// The figures that come with an observation.
#[derive(Clone, Debug)]
pub(crate) enum Reading {
    Host(Host),
    Nvidia(Nvidia),
    Neuron(Vec<NeuronDevice>),
    Efa(Vec<EfaDevice>),
    Disks(Vec<Disk>),
    /// `next` is the record after the last one that made a sign.
    KernelLog {
        lost: u64,
        next: Option<u64>,
    },
}

/// A probe, and what it last saw.
#[derive(Debug)]
pub(crate) struct Source {
    pub name: String,
    /// `None` for one that only takes stock.
    pub area: Option<Area>,
    pub latest: Option<Observation>,
}

impl Status {
    pub(crate) fn of(boot_id: &str, sources: &[Source], findings: &Findings) -> Self {
        let mut status = Self {
            complete: sources.iter().all(|source| source.latest.is_some()),
            events: findings.events.iter().cloned().collect(),
            counts: findings.counts.clone(),
            ..Self::default()
        };
        let observations = || sources.iter().filter_map(|source| source.latest.as_ref());
        for reading in observations().filter_map(|seen| seen.reading.clone()) {
            match reading {
                Reading::Host(host) => status.host = Some(host),
                Reading::Nvidia(nvidia) => status.nvidia = Some(nvidia),
                Reading::Neuron(devices) => status.neuron = devices,
                Reading::Efa(devices) => status.efa = devices,
                Reading::Disks(disks) => status.disks = disks,
                Reading::KernelLog { lost, .. } => status.kernel_log_records_lost = lost,
            }
        }
        let is_hardware = |source: &&Source| {
            matches!(source.area, None | Some(Area::Gpu | Area::Neuron | Area::Efa | Area::Kernel))
        };
        status.report = Report {
            boot_id: boot_id.to_owned(),
            checked: sources.iter().filter(is_hardware).all(|source| source.latest.is_some()),
            inventory: status.inventory(),
            areas: areas(sources, &findings.faults),
        };
        let declared = observations().flat_map(|seen| &seen.conditions);
        status.conditions = conditions(&status.report.areas, declared, &findings.faults);
        status
    }

    fn inventory(&self) -> Inventory {
        let Some(host) = &self.host else {
            return Inventory::default();
        };
        let count = |(&kind, &present): (&DeviceKind, &u32)| {
            let some = |count: usize| u32::try_from(count).ok().filter(|count| *count > 0);
            let (usable, model) = match (kind, &self.nvidia) {
                (DeviceKind::NvidiaGpu, Some(nvidia)) => {
                    (Some(nvidia.count), nvidia.gpus.iter().find_map(|gpu| gpu.name.clone()))
                }
                (DeviceKind::Neuron, _) => (
                    some(self.neuron.len()),
                    self.neuron.iter().find_map(|device| device.name.clone()),
                ),
                (DeviceKind::Efa, _) => (some(self.efa.len()), None),
                _ => (None, None),
            };
            (present > 0 || usable.is_some()).then_some(DeviceCount {
                kind,
                present,
                usable,
                model,
            })
        };
        Inventory {
            cpus: host.cpus,
            memory_bytes: host.memory_bytes,
            kernel: host.kernel.clone(),
            devices: host.on_bus.as_ref().map(|on_bus| on_bus.iter().filter_map(count).collect()),
        }
    }
}

fn areas(sources: &[Source], faults: &[Fault]) -> Vec<AreaHealth> {
    let probed = sources.iter().filter_map(|source| Some((source.area?, source.latest.as_ref()?)));
    let probed: Vec<_> = probed.filter(|(_, seen)| !seen.absent).collect();
    let all: BTreeSet<_> =
        probed.iter().map(|(area, _)| *area).chain(faults.iter().map(|fault| fault.area)).collect();
    let judge = |area| {
        let faults = || faults.iter().filter(|fault| fault.area == area);
        let mut findings: Vec<_> = faults().filter(|fault| fault.confirmed).map(finding).collect();
        findings.sort_by_key(|finding| std::cmp::Reverse(finding.remedy));
        let blind = probed.iter().filter(|(of, _)| *of == area).flat_map(|(_, seen)| &seen.blind);
        // What may yet need a repair, or keep pods off a device, is not healthy either.
        let is_device = matches!(area, Area::Gpu | Area::Neuron | Area::Efa);
        let suspect =
            faults().find(|fault| !fault.confirmed && (is_device || fault.remedy > Remedy::None));
        let suspicion =
            suspect.map(|fault| format!("waiting to see whether this lasts: {}", fault.message));
        let cannot_probe = blind.map(|blind| blind.why.clone()).next().or(suspicion);
        let state = match (findings.is_empty(), &cannot_probe) {
            (false, _) => State::Faulty,
            (true, Some(_)) => State::Unknown,
            (true, None) => State::Healthy,
        };
        AreaHealth { area, state, cannot_probe, findings }
    };
    all.into_iter().map(judge).collect()
}

fn finding(fault: &Fault) -> Finding {
    Finding {
        reason: fault.reason.clone(),
        message: fault.message.clone(),
        since: fault.since,
        remedy: fault.remedy,
    }
}

/// One for each area, and one for each name that a probe declares or a finding carries.
fn conditions<'a>(
    areas: &[AreaHealth],
    declared: impl Iterator<Item = &'a Declared>,
    faults: &[Fault],
) -> Vec<Condition> {
    let findings = || faults.iter().filter(|fault| fault.confirmed);
    let of_findings = findings().filter_map(|fault| fault.condition.as_deref().map(Declared::new));
    let of_areas = areas.iter().filter_map(|area| {
        Some(Declared {
            unknown: area.cannot_probe.clone(),
            ..Declared::new(area_condition(area.area)?)
        })
    });
    let all = of_findings.chain(of_areas).chain(declared.cloned());
    let by_name: BTreeMap<_, _> = all.map(|declared| (declared.name.clone(), declared)).collect();
    let judge = |Declared { name, reason, message, unknown }| {
        let sets_it = |fault: &&Fault| {
            [fault.condition.as_deref(), area_condition(fault.area)].contains(&Some(name.as_str()))
        };
        let worst = findings().filter(sets_it).min_by_key(|fault| std::cmp::Reverse(fault.remedy));
        let (state, reason, message) = match (worst, unknown) {
            (Some(worst), _) => match findings().filter(sets_it).count() - 1 {
                0 => (State::Faulty, worst.reason.clone(), worst.message.clone()),
                more => (
                    State::Faulty,
                    worst.reason.clone(),
                    format!("{} (and {more} more)", worst.message),
                ),
            },
            (None, Some(why)) => (State::Unknown, "CannotProbe".to_owned(), why),
            (None, None) => (State::Healthy, reason, message),
        };
        Condition { name, state, reason, message }
    };
    by_name.into_values().map(judge).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_device_fault_that_is_not_yet_confirmed_leaves_the_verdict_open() {
        let suspected = |remedy: Remedy| {
            let fault = json!({
                "source": "nvidia", "area": Area::Gpu, "reason": "GpuMissing", "subject": "", "message": "",
                "remedy": remedy, "since": "2026-01-01T00:00:00Z", "latched": false, "confirmed": false,
            });
            areas(&[], &[serde_json::from_value(fault).unwrap()])[0].state
        };
        assert_eq!([Remedy::None, Remedy::Replace].map(suspected), [State::Unknown; 2]);
    }
}
