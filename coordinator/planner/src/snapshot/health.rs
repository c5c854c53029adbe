//! The part of an agent's report that decisions rest on.

use std::fmt;

use drover_api::NodeClaim;
use drover_api::nodeclaim::NoticeKind;
use serde::{Deserialize, Serialize};

use crate::catalog::InstanceType;
use crate::snapshot::Snapshot;

/// The Neuron families that agents know on the bus. Of a later one they see only what its driver
/// shows.
const NEURON_FAMILIES: [&str; 4] = ["inf1", "inf2", "trn1", "trn2"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct AgentHealth {
    /// Empty when the agent cannot read it.
    pub boot_id: String,
    /// Whether the agent has finished its first hardware check.
    pub checked: bool,
    /// `None` when the agent cannot count them.
    pub devices: Option<Devices>,
    pub faults: Vec<Fault>,
    /// Why there is no verdict on hardware that does have a driver.
    pub undecided: Option<String>,
    /// Why accelerators that are on the bus cannot be probed, when they have no driver.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub no_driver: Option<String>,
    /// The kinds of notice for which it is set to evict nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keeps_pods_for: Vec<NoticeKind>,
}

/// How many the bus or the driver shows, whichever is more. The agent compares those two itself.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Devices {
    pub nvidia_gpus: u32,
    pub amd_gpus: u32,
    pub neuron: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Fault {
    pub reason: String,
    pub message: String,
    /// `None`: it is only reported.
    pub remedy: Option<Remedy>,
    /// Whether it is in an accelerator or an EFA.
    pub in_device: bool,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.reason, self.message)
    }
}

/// From the milder to the more drastic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Remedy {
    Reboot,
    Replace,
}

/// The report of the claim's agent, if it is connected and has finished its first check.
pub(crate) fn checked<'a>(claim: &NodeClaim, snapshot: &'a Snapshot) -> Option<&'a AgentHealth> {
    let health = snapshot.agents.get(claim.state().instance_id.as_ref()?)?;
    health.checked.then_some(health)
}

impl AgentHealth {
    /// The fault that needs the most drastic repair, if any needs one.
    pub(crate) fn worst_fault(&self, kind: Option<&InstanceType>) -> Option<Fault> {
        let missing = kind.and_then(|kind| self.missing_devices(kind));
        let repairable = self.faults.iter().filter(|fault| fault.remedy.is_some());
        repairable.chain(&missing).min_by_key(|fault| std::cmp::Reverse(fault.remedy)).cloned()
    }

    fn missing_devices(&self, kind: &InstanceType) -> Option<Fault> {
        let devices = self.devices?;
        let gpus = kind.gpu.as_ref().and_then(|gpu| match gpu.manufacturer.as_str() {
            "nvidia" => Some(("GPUs", gpu.count, devices.nvidia_gpus)),
            "amd" => Some(("GPUs", gpu.count, devices.amd_gpus)),
            _ => None,
        });
        let countable = devices.neuron > 0
            || NEURON_FAMILIES.iter().any(|family| kind.name.starts_with(family));
        let neuron = kind
            .neuron
            .as_ref()
            .filter(|_| countable)
            .map(|neuron| ("Neuron devices", neuron.count, devices.neuron));
        let (what, due, found) =
            gpus.into_iter().chain(neuron).find(|(_, due, found)| found < due)?;
        Some(Fault {
            reason: "DevicesMissing".to_owned(),
            message: format!("the machine shows {found} of the {due} {what} of a {}", kind.name),
            remedy: Some(Remedy::Replace),
            in_device: true,
        })
    }
}
