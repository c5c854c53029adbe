//! Every problem that the agent knows by name, and what is done about it by default.
//!
//! Reasons are released: they appear in conditions, Events, metrics and users' config files.
//! Those that node-problem-detector also has keep its spelling.

use drover_protocol::report::{Area, Remedy};
use jiff::SignedDuration;
use serde::Deserialize;

/// What to make of a problem.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Ignore,
    /// An Event, and no standing finding.
    Event,
    /// A finding, and no repair.
    Report,
    Reboot,
    Replace,
}

impl Action {
    /// `None` when this action makes no finding.
    pub fn remedy(self) -> Option<Remedy> {
        match self {
            Self::Ignore | Self::Event => None,
            Self::Report => Some(Remedy::None),
            Self::Reboot => Some(Remedy::Reboot),
            Self::Replace => Some(Remedy::Replace),
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Reason {
    pub name: &'static str,
    pub area: Area,
    pub action: Action,
    /// How long it must last to count, because a healthy machine shows it for a moment too.
    pub patience: SignedDuration,
    /// The condition that it sets besides its area's.
    pub condition: Option<&'static str>,
}

macro_rules! reasons {
    ($($constant:ident: $name:literal, $area:ident, $action:ident, $minutes:literal $(, $condition:literal)?;)*) => {
        $(pub const $constant: Reason = Reason {
            name: $name,
            area: Area::$area,
            action: Action::$action,
            patience: SignedDuration::from_mins($minutes),
            condition: reasons!(@option $($condition)?),
        };)*
        pub const ALL: &[Reason] = &[$($constant),*];
    };
    (@option) => { None };
    (@option $value:literal) => { Some($value) };
}

// A reboot on EC2 keeps the same hardware, so what points at the hardware itself is `Replace`.
// What a new machine from the same image would have too is `Report`.
reasons! {
    GPU_MISSING: "GpuMissing", Gpu, Reboot, 2;
    GPU_LOST: "GpuLost", Gpu, Replace, 0;
    GPU_HARDWARE: "GpuHardwareError", Gpu, Replace, 0;
    GPU_NEEDS_RESET: "GpuNeedsReset", Gpu, Reboot, 0;
    GPU_STALLED: "GpuDriverStalled", Gpu, Report, 0;
    GPU_ECC: "GpuUncorrectableEcc", Gpu, Reboot, 0;
    GPU_REMAP_PENDING: "GpuRemapPending", Gpu, Reboot, 0;
    GPU_REMAP_FAILED: "GpuRemapFailed", Gpu, Replace, 0;
    GPU_SRAM_WORN: "GpuSramThresholdExceeded", Gpu, Replace, 0;
    GPU_SLOWDOWN: "GpuHardwareSlowdown", Gpu, Report, 2;
    NVLINK_DOWN: "NvLinkDown", Gpu, Reboot, 5;
    NVLINK_ERRORS: "NvLinkErrors", Gpu, Event, 0;
    NVSWITCH_FATAL: "NvSwitchFatalError", Gpu, Reboot, 0;
    NVSWITCH_ERROR: "NvSwitchError", Gpu, Event, 0;
    FABRIC_NOT_READY: "GpuFabricNotReady", Gpu, Report, 5;
    FABRIC_FAILED: "GpuFabricFailed", Gpu, Reboot, 5;
    FABRIC_DEGRADED: "GpuFabricDegraded", Gpu, Report, 2;

    NEURON_MISSING: "NeuronMissing", Neuron, Reboot, 2;
    NEURON_UNHEALTHY: "NeuronUnhealthy", Neuron, Reboot, 0;
    NEURON_LINK: "NeuronLinkUnhealthy", Neuron, Report, 2;
    NEURON_HEARTBEAT: "NeuronHeartbeatStopped", Neuron, Report, 2;
    NEURON_MEMORY: "NeuronMemoryError", Neuron, Replace, 0;
    NEURON_ERROR: "NeuronHardwareError", Neuron, Reboot, 0;
    NEURON_COLLECTIVES: "NeuronCollectivesError", Neuron, Event, 0;

    EFA_MISSING: "EfaMissing", Efa, Reboot, 2;
    EFA_PORT_DOWN: "EfaPortDown", Efa, Report, 5;
    EFA_ERRORS: "EfaErrors", Efa, Event, 0;

    OOM_KILLING: "OOMKilling", Memory, Event, 0;
    TASK_HUNG: "TaskHung", Kernel, Event, 0;
    DOCKER_HUNG: "DockerHung", Kernel, Report, 0, "KernelDeadlock";
    UNREGISTER: "UnregisterNetDevice", Kernel, Event, 0;
    FREQUENT_UNREGISTER: "FrequentUnregisterNetDevice", Kernel, Report, 0, "FrequentUnregisterNetDevice";
    KERNEL_OOPS: "KernelOops", Kernel, Event, 0;
    SOFT_LOCKUP: "SoftLockup", Kernel, Event, 0;
    MEMORY_READ: "MemoryReadError", Kernel, Event, 0;
    CPER_CORRECTED: "CperHardwareErrorCorrected", Kernel, Event, 0;
    CPER_RECOVERABLE: "CperHardwareErrorRecoverable", Kernel, Event, 0;
    CPER_FATAL: "CperHardwareErrorFatal", Kernel, Replace, 0, "CperHardwareErrorFatal";
    LOG_OVERRUN: "KernelLogOverrun", Kernel, Event, 0;

    // The log does not say whether a file system is the node's or a pod's; the disk probe does.
    EXT4_ERROR: "Ext4Error", Storage, Event, 0;
    EXT4_WARNING: "Ext4Warning", Storage, Event, 0;
    IO_ERROR: "IOError", Storage, Event, 0;
    XFS_SHUTDOWN: "XfsHasShutdown", Storage, Report, 0, "XfsShutdown";
    REMOUNTED: "FilesystemIsReadOnly", Storage, Report, 0, "ReadonlyFilesystem";
    DISK_FAILED: "DiskFailed", Storage, Replace, 1;
    DISK_FULL: "DiskFull", Storage, Report, 0;

    MEMORY_STALLS: "MemoryStalls", Memory, Report, 2;
    MEMORY_LOW: "MemoryLow", Memory, Report, 2;
    // systemd restarts both within seconds, so five minutes means that this did not help.
    KUBELET_DOWN: "KubeletUnhealthy", Kubelet, Reboot, 5;
    KUBELET_RESTARTS: "FrequentKubeletRestart", Kubelet, Report, 0, "FrequentKubeletRestart";
    CONTAINERD_DOWN: "ContainerdUnhealthy", ContainerRuntime, Reboot, 5;
    CONTAINERD_RESTARTS: "FrequentContainerdRestart", ContainerRuntime, Report, 0, "FrequentContainerdRestart";
    CLOCK_UNSYNCED: "ClockNotSynchronized", Clock, Report, 10;
}

/// Whether `name` is a reason above or an Xid's, such as `Xid79`.
pub fn is_known(name: &str) -> bool {
    let is_code = |digits: &str| digits.parse::<u32>().is_ok_and(|code| code.to_string() == digits);
    ALL.iter().any(|reason| reason.name == name) || name.strip_prefix("Xid").is_some_and(is_code)
}

/// The area's name in metrics and reports.
pub fn area_name(area: Area) -> &'static str {
    names(area).0
}

/// The condition that is true while the area has a finding. Plugins bring their own.
pub fn area_condition(area: Area) -> Option<&'static str> {
    names(area).1
}

// Not the EKS monitoring agent's names (`KernelReady` and so on): other tools replace nodes on those.
fn names(area: Area) -> (&'static str, Option<&'static str>) {
    match area {
        Area::Gpu => ("gpu", Some("GpuProblem")),
        Area::Neuron => ("neuron", Some("NeuronProblem")),
        Area::Efa => ("efa", Some("EfaProblem")),
        Area::Kernel => ("kernel", Some("KernelProblem")),
        Area::Storage => ("storage", Some("StorageProblem")),
        Area::Memory => ("memory", Some("MemoryProblem")),
        Area::Kubelet => ("kubelet", Some("KubeletUnhealthy")),
        Area::ContainerRuntime => ("containerRuntime", Some("ContainerRuntimeUnhealthy")),
        Area::Clock => ("clock", Some("ClockProblem")),
        Area::Plugins => ("plugins", None),
        Area::Other => ("other", None),
    }
}
