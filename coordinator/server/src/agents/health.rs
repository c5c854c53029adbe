//! Turns an agent's report into what the planner decides on.

use drover_planner::snapshot::{AgentHealth, Devices, Fault, Remedy};
use drover_protocol::AgentStatus;
use drover_protocol::report::{self, Area, AreaHealth, DeviceKind};

use crate::agents::stored_kind;

pub(crate) fn agent_health(status: &AgentStatus) -> AgentHealth {
    let report = &status.report;
    let devices =
        |kind| report.inventory.devices.iter().flatten().find(move |count| count.kind == kind);
    let count =
        |kind| devices(kind).map_or(0, |count| count.present.max(count.usable.unwrap_or(0)));
    let has_driver = |area: &&AreaHealth| {
        device_kind(area.area).and_then(devices).is_some_and(|count| count.usable.is_some())
    };
    AgentHealth {
        boot_id: report.boot_id.clone(),
        checked: report.checked,
        devices: report.inventory.devices.is_some().then(|| Devices {
            nvidia_gpus: count(DeviceKind::NvidiaGpu),
            amd_gpus: count(DeviceKind::AmdGpu),
            neuron: count(DeviceKind::Neuron),
        }),
        faults: report.areas.iter().flat_map(faults).collect(),
        undecided: report
            .areas
            .iter()
            .filter(has_driver)
            .find_map(|area| area.cannot_probe.clone()),
        no_driver: (report.areas.iter())
            .filter(|area| matches!(area.area, Area::Gpu | Area::Neuron) && !has_driver(area))
            .find_map(|area| area.cannot_probe.clone()),
        keeps_pods_for: status.keeps_pods_for.iter().copied().filter_map(stored_kind).collect(),
    }
}

fn faults(area: &AreaHealth) -> impl Iterator<Item = Fault> {
    area.findings.iter().map(|finding| Fault {
        reason: finding.reason.clone(),
        message: finding.message.clone(),
        remedy: match finding.remedy {
            report::Remedy::None => None,
            report::Remedy::Reboot => Some(Remedy::Reboot),
            report::Remedy::Replace => Some(Remedy::Replace),
        },
        in_device: device_kind(area.area).is_some(),
    })
}

fn device_kind(area: Area) -> Option<DeviceKind> {
    match area {
        Area::Gpu => Some(DeviceKind::NvidiaGpu),
        Area::Neuron => Some(DeviceKind::Neuron),
        Area::Efa => Some(DeviceKind::Efa),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use drover_protocol::report::{DeviceCount, Report};

    use super::*;

    #[test]
    fn gpus_that_cannot_be_probed_are_undecided_only_once_they_have_a_driver() {
        let health = |usable| {
            let mut report = Report::default();
            report.inventory.devices = Some(vec![DeviceCount {
                kind: DeviceKind::NvidiaGpu,
                present: 8,
                usable,
                model: None,
            }]);
            report.areas = vec![AreaHealth {
                area: Area::Gpu,
                cannot_probe: Some("why".into()),
                ..AreaHealth::default()
            }];
            agent_health(&AgentStatus { report, ..AgentStatus::default() })
        };
        assert_eq!((health(None).devices.unwrap().nvidia_gpus, health(None).undecided), (8, None));
        assert_eq!(health(Some(7)).undecided.as_deref(), Some("why"));
    }
}
