//! Judges what NVML says of the GPUs. Pure, with a memory of earlier answers.

use std::collections::BTreeMap;

use super::sample::{Gpu, Nvidia, QueryError};
use crate::{
    observation::{Blind, Observation, Sign},
    reason::{self, Reason},
};

/// Hardware slowdown, thermal slowdown and power brake. Idling and power capping are normal.
const HARDWARE_SLOWDOWN: u64 = 0x8 | 0x40 | 0x80;

/// What the rest of the machine says the GPUs should look like.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Context {
    pub on_bus: usize,
    pub has_nvswitch: bool,
    pub lacks_fabric_manager: bool,
}

#[derive(Debug, Default)]
pub(super) struct Judge {
    before: BTreeMap<u32, Gpu>,
    most_links: BTreeMap<String, usize>,
}

impl Judge {
    pub(super) fn judge(&mut self, nvidia: &Nvidia, context: Context) -> Observation {
        let mut seen = Observation::default();
        if (nvidia.count as usize) < context.on_bus {
            let message = format!(
                "the bus has {} NVIDIA GPUs and the driver shows {}",
                context.on_bus, nvidia.count
            );
            seen.standing.push(Sign::new(reason::GPU_MISSING, "", message));
        }
        if context.lacks_fabric_manager {
            let message = "the machine has NVSwitches and Fabric Manager is not running; start nvidia-fabricmanager";
            seen.standing.push(Sign::new(reason::FABRIC_NOT_READY, "", message));
        }
        // Behind a switch every GPU has the same links. Elsewhere some are rightly unused.
        let best = nvidia.gpus.iter().filter_map(|gpu| Some(gpu.nvlink?.active)).max();
        let peers = best.filter(|_| context.has_nvswitch).unwrap_or(0);
        for gpu in &nvidia.gpus {
            self.judge_gpu(gpu.clone(), peers, &mut seen);
        }
        seen
    }

    fn judge_gpu(&mut self, mut gpu: Gpu, links_of_peers: usize, seen: &mut Observation) {
        // Indexes shift when a GPU disappears.
        let is_same =
            |before: &Gpu| gpu.pci_address.is_none() || before.pci_address == gpu.pci_address;
        let before = self.before.remove(&gpu.index).filter(is_same).unwrap_or_default();
        // A GPU that is lost no longer tells its address.
        gpu.pci_address = gpu.pci_address.or(before.pci_address);
        let (subject, label) = (gpu.subject(), gpu.label());
        let sign = |(reason, what): (Reason, String)| {
            Sign::new(reason, &subject, format!("{label}: {what}"))
        };

        seen.standing.extend(
            problems(&gpu).into_iter().chain(self.links_down(&gpu, links_of_peers)).map(sign),
        );
        if let Some(QueryError::Other(why)) = &gpu.error {
            // With no address, its findings cannot be told from those of the others.
            seen.blind.push(Blind::new(gpu.pci_address.as_deref(), format!("{label}: {why}")));
        }
        let errors = gpu
            .nvlink
            .and_then(|links| links.errors)
            .zip(before.nvlink.and_then(|links| links.errors));
        if errors.is_some_and(|(now, earlier)| now > earlier) {
            seen.happened.push(sign((
                reason::NVLINK_ERRORS,
                "its NVLink error counts are growing".to_owned(),
            )));
        }
        if gpu.recovery_action == Some(0) && before.recovery_action > Some(0) {
            seen.was_reset.push(subject);
        }
        // A reset can hide the GPU for a look or two.
        gpu.recovery_action = gpu.recovery_action.or(before.recovery_action);
        self.before.insert(gpu.index, gpu);
    }

    fn links_down(&mut self, gpu: &Gpu, of_peers: usize) -> Option<(Reason, String)> {
        // MIG switches NVLink off.
        let active = gpu.nvlink.filter(|_| gpu.mig.is_none())?.active;
        let due = self.most_links.entry(gpu.subject()).or_default();
        *due = active.max(*due).max(of_peers);
        (active < *due)
            .then(|| (reason::NVLINK_DOWN, format!("{active} of its {due} NVLinks are up")))
    }
}

/// Lifetime counts and counts of remapped rows are not judged: healthy GPUs have them.
fn problems(gpu: &Gpu) -> Vec<(Reason, String)> {
    let mut found = Vec::new();
    let mut check =
        |holds: bool, reason, what: &str| found.extend(holds.then(|| (reason, what.to_owned())));

    match &gpu.error {
        Some(QueryError::Lost) => check(true, reason::GPU_LOST, "the driver has lost it"),
        Some(QueryError::Hardware(what)) => check(true, reason::GPU_HARDWARE, what),
        _ => {}
    }
    // Action 5 is to recover an IMEX domain, which no reboot of this node does.
    let needs_reset = gpu.error == Some(QueryError::ResetRequired)
        || matches!(gpu.recovery_action, Some(1..=4 | 6 | 7));
    check(needs_reset, reason::GPU_NEEDS_RESET, "the driver asks for a reset or a reboot");

    let uncorrected = gpu.ecc_volatile.map_or(0, |errors| errors.uncorrected);
    check(
        uncorrected > 0,
        reason::GPU_ECC,
        &format!("uncorrectable memory errors since the driver loaded: {uncorrected}"),
    );
    let rows = gpu.remapped_rows.unwrap_or_default();
    let pending = rows.pending || gpu.page_retirement_pending == Some(true);
    check(pending, reason::GPU_REMAP_PENDING, "bad memory stays in use until it is reset");
    check(rows.failed, reason::GPU_REMAP_FAILED, "bad memory could not be remapped");
    check(
        gpu.sram_threshold_exceeded == Some(true),
        reason::GPU_SRAM_WORN,
        "it has had too many SRAM errors",
    );

    let slowed = gpu.clock_reasons.is_some_and(|reasons| reasons & HARDWARE_SLOWDOWN != 0);
    check(slowed, reason::GPU_SLOWDOWN, "its hardware has cut the clocks, for heat or for power");

    if let Some(fabric) = gpu.fabric {
        check(
            !fabric.completed,
            reason::FABRIC_NOT_READY,
            "it has not joined the NVLink fabric; check nvidia-fabricmanager",
        );
        let failed = fabric.completed && fabric.status != 0;
        check(
            failed,
            reason::FABRIC_FAILED,
            &format!("it could not join the NVLink fabric (NVML error {})", fabric.status),
        );
        // Four fields of two bits each: 0 is not supported, 1 a fault, 2 fine. In the next
        // four bits, values from 2 up are ways to be configured wrongly.
        let degraded = fabric.completed
            && ([0, 2, 4, 6].iter().any(|shift| fabric.health_mask >> shift & 3 == 1)
                || fabric.health_mask >> 8 & 15 >= 2);
        check(
            degraded,
            reason::FABRIC_DEGRADED,
            &format!("its NVLink fabric is degraded (health mask {:#x})", fabric.health_mask),
        );
    }
    found
}

#[cfg(test)]
mod tests {
    use super::{
        super::sample::{Fabric, NvLinks},
        *,
    };
    use crate::observation::reasons;

    fn nvidia(gpus: impl IntoIterator<Item = Gpu>) -> Nvidia {
        let gpus: Vec<_> =
            gpus.into_iter().zip(0..).map(|(gpu, index)| Gpu { index, ..gpu }).collect();
        Nvidia { driver_version: None, count: gpus.len() as u32, gpus }
    }

    fn linked(active: usize, errors: u64) -> Gpu {
        Gpu { nvlink: Some(NvLinks { links: 12, active, errors: Some(errors) }), ..Gpu::default() }
    }

    #[test]
    fn what_healthy_gpus_show_is_no_fault() {
        let fabric = Fabric { completed: true, status: 0, health_mask: 0x80 };
        let gpus = [
            Gpu::default(),
            Gpu { clock_reasons: Some(0x1 | 0x4 | 0x20), ..Gpu::default() },
            Gpu { fabric: Some(fabric), ..Gpu::default() },
            linked(0, 0),
            linked(4, 9000),
        ];
        let seen = Judge::default().judge(&nvidia(gpus), Context::default());
        assert!(
            seen.standing.is_empty() && seen.happened.is_empty() && seen.blind.is_empty(),
            "{seen:?}"
        );
    }

    #[test]
    fn links_are_down_when_the_gpu_or_its_peers_behind_a_switch_had_more() {
        let switch = Context { has_nvswitch: true, ..Context::default() };
        let mig = Gpu { mig: Some(Vec::new()), ..linked(0, 0) };
        let seen = Judge::default().judge(&nvidia([linked(12, 0), linked(10, 0), mig]), switch);
        assert_eq!(
            seen.standing.iter().map(|sign| &sign.message).collect::<Vec<_>>(),
            ["GPU 1: 10 of its 12 NVLinks are up"]
        );

        let mut judge = Judge::default();
        judge.judge(&nvidia([linked(4, 7)]), Context::default());
        let seen = judge.judge(&nvidia([linked(3, 8)]), Context::default());
        assert_eq!(
            (reasons(&seen.standing), reasons(&seen.happened)),
            (vec!["NvLinkDown"], vec!["NvLinkErrors"])
        );
    }

    #[test]
    fn the_driver_withdrawing_its_call_for_a_reset_shows_that_one_took_place() {
        let mut judge = Judge::default();
        let mut look = |recovery_action| {
            judge.judge(&nvidia([Gpu { recovery_action, ..Gpu::default() }]), Context::default())
        };
        assert!(look(Some(0)).was_reset.is_empty());
        assert!(look(Some(5)).standing.is_empty());
        for action in [1, 6, 7] {
            assert_eq!(reasons(&look(Some(action)).standing), ["GpuNeedsReset"]);
        }
        assert!(look(None).was_reset.is_empty());
        assert_eq!(look(Some(0)).was_reset, ["0"]);
    }
}
