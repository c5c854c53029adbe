//! Elastic Fabric Adapters, from sysfs. They are found through the PCI bus, which leaves out other
//! InfiniBand devices: some of those rightly stay down.

use std::{collections::BTreeMap, fs, path::Path};

use drover_protocol::report::DeviceKind;
use serde::Serialize;

use crate::{
    observation::{Observation, Sign},
    pci::Bus,
    reason::{EFA_ERRORS, EFA_MISSING, EFA_PORT_DOWN},
    root::{Root, number, text},
    status::Reading,
};

/// Growth is worth an event and no more: a peer or the network may be the cause.
const COUNTERS: [&str; 6] = [
    "rx_drops",
    "rdma_read_wr_err",
    "rdma_write_wr_err",
    "unresponsive_remote_events",
    "impaired_remote_conn_events",
    "retrans_timeout_events",
];

#[derive(Clone, Debug, PartialEq, Serialize)]
pub(crate) struct EfaDevice {
    pub name: String,
    pub state: Option<String>,
    pub errors: BTreeMap<&'static str, u64>,
}

pub(crate) struct Efa {
    root: Root,
    before: Vec<EfaDevice>,
}

impl Efa {
    pub(crate) fn new(root: Root) -> Self {
        Self { root, before: Vec::new() }
    }

    pub(crate) fn look(&mut self) -> Observation {
        let bus = Bus::scan(&self.root).unwrap_or_default();
        let devices: Vec<_> =
            bus.folders(DeviceKind::Efa).filter_map(|folder| read(folder)).collect();
        let seen = judge(bus.count(DeviceKind::Efa), &self.before, &devices);
        self.before = devices;
        seen
    }
}

fn read(on_bus: &Path) -> Option<EfaDevice> {
    let device = fs::read_dir(on_bus.join("infiniband")).ok()?.next()?.ok()?;
    let port = device.path().join("ports/1");
    let counter = |name| Some((name, number(port.join("hw_counters").join(name))?));
    Some(EfaDevice {
        name: device.file_name().to_string_lossy().into_owned(),
        state: text(port.join("state")),
        errors: COUNTERS.into_iter().filter_map(counter).collect(),
    })
}

fn judge(on_bus: usize, before: &[EfaDevice], devices: &[EfaDevice]) -> Observation {
    match (on_bus, devices.len()) {
        (0, _) => return Observation::absent(),
        (_, 0) => return Observation::cannot_probe("the EFA driver is not loaded"),
        _ => {}
    }
    let mut seen =
        Observation { reading: Some(Reading::Efa(devices.to_vec())), ..Observation::default() };
    if devices.len() < on_bus {
        let message =
            format!("the bus has {on_bus} EFA devices and the driver shows {}", devices.len());
        seen.standing.push(Sign::new(EFA_MISSING, "", message));
    }
    for EfaDevice { name, state, errors } in devices {
        if let Some(state) = state.as_ref().filter(|state| !state.contains("ACTIVE")) {
            seen.standing.push(Sign::new(
                EFA_PORT_DOWN,
                name,
                format!("{name}: its port is in state {state}"),
            ));
        }
        let Some(earlier) = before.iter().find(|earlier| earlier.name == *name) else {
            continue;
        };
        for (counter, count) in errors {
            if earlier.errors.get(counter).is_some_and(|earlier| count > earlier) {
                seen.happened.push(Sign::new(
                    EFA_ERRORS,
                    name,
                    format!("{name}: {counter} is growing"),
                ));
            }
        }
    }
    seen
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{observation::reasons, tests::Rig};

    #[test]
    fn old_errors_are_quiet_and_growth_a_down_port_and_a_missing_device_are_told() {
        let rig = Rig::new();
        rig.machine.add_efa_devices(2).unwrap();
        rig.machine.write_efa(0, "hw_counters/rx_drops", "500\n").unwrap();
        let mut efa = Efa::new(rig.root());
        let seen = efa.look();
        assert!(seen.standing.is_empty() && seen.happened.is_empty() && seen.blind.is_empty());

        rig.machine.write_efa(0, "hw_counters/rx_drops", "501\n").unwrap();
        rig.machine.write_efa(1, "state", "1: DOWN\n").unwrap();
        rig.machine.add_pci(0x6f, 0x1d0f, 0xefa2, 0x02_0000).unwrap();
        let seen = efa.look();
        assert_eq!(reasons(&seen.standing), ["EfaMissing", "EfaPortDown"]);
        assert_eq!(reasons(&seen.happened), ["EfaErrors"]);
    }
}
