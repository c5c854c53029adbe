//! NVIDIA GPUs. NVML has no time-outs, and a wedged driver holds its callers for good, so it is
//! only ever loaded in a child process (`server`), which `client` asks and `judge` reads.

mod client;
mod judge;
mod query;
mod raw;
mod sample;
mod server;
#[cfg(test)]
mod tests;
pub(crate) mod xid;

use std::{mem, path::PathBuf, time::Duration};

pub use client::NvmlCommand;
use client::{Answer, Client};
use drover_protocol::report::DeviceKind;
use judge::{Context, Judge};
pub(crate) use sample::{Gpu, Nvidia};
pub use server::serve_nvml;
use tokio::time::{sleep, timeout};

use crate::{
    config::Config,
    host::Process,
    observation::{Blind, Observation, Sign},
    pci::Bus,
    probe::Probe,
    reason::GPU_STALLED,
    root::Root,
    status::Reading,
};

const LIBRARY: &str = "libnvidia-ml.so.1";
const FOLDERS: [&str; 6] = [
    "usr/lib64",
    "usr/lib/x86_64-linux-gnu",
    "usr/lib/aarch64-linux-gnu",
    "usr/lib",
    "usr/lib/nvidia/tesla",
    "usr/local/nvidia/lib64",
];
/// Where the GPU Operator mounts its driver container.
const OPERATOR_ROOT: &str = "/run/nvidia/driver";
/// While this file exists the agent keeps off the driver, so that a GPU can be reset.
const PAUSE_FILE: &str = "/run/drover/pause-gpu-probe";
/// An Xid brings the next look forward, but a storm of them must not keep the driver busy.
const MIN_REST: Duration = Duration::from_secs(2);

pub(crate) struct Gpus {
    root: Root,
    library: Option<PathBuf>,
    deadline: Duration,
    client: Client,
    judge: Judge,
    fabric_manager: Process,
}

impl Gpus {
    pub(crate) fn new(config: &Config, root: Root, command: NvmlCommand) -> Self {
        Self {
            library: config.nvml_library.as_ref().map(|path| root.path(path)),
            deadline: config.timeout.0,
            client: Client::new(command, config.timeout.0),
            judge: Judge::default(),
            // The kernel cuts a process's name to 15 characters.
            fabric_manager: Process::new(&root, &["nv-fabricmanage"]),
            root,
        }
    }

    /// Looked for anew each time, because a driver can be installed long after boot.
    fn find_library(&self) -> Option<PathBuf> {
        let roots = [self.root.path(OPERATOR_ROOT), self.root.path("/")];
        let mut places =
            roots.iter().flat_map(|root| FOLDERS.map(|folder| root.join(folder).join(LIBRARY)));
        let by_loader = self.root.is_own().then(|| LIBRARY.into());
        self.library.clone().or_else(|| places.find(|path| path.exists())).or(by_loader)
    }

    async fn ask(&mut self, bus: &Bus) -> Observation {
        // Some sandboxed containers have the device files and no bus.
        if bus.count(DeviceKind::NvidiaGpu) == 0 && !self.root.path("/dev/nvidiactl").exists() {
            self.client.stop();
            return Observation::absent();
        }
        if self.root.path(PAUSE_FILE).exists() {
            self.client.stop();
            return Observation::cannot_probe(format!("paused until {PAUSE_FILE} is removed"));
        }
        let Some(library) = self.find_library() else {
            return Observation::cannot_probe(format!(
                "{LIBRARY} is not installed; if it is, set health.nvml_library"
            ));
        };
        let seen = match self.client.ask(&library).await {
            Answer::Complete(nvidia) => self.observe(nvidia, bus),
            Answer::Stalled(partial) => self.observe_stall(partial, bus),
            Answer::Unavailable(why) => Observation::cannot_probe(why),
        };
        // An open handle prevents a reset of a sick GPU, and the Operator's upgrade of its driver.
        // It also keeps NVML from seeing a GPU that has come back.
        if !seen.standing.is_empty()
            || !seen.blind.is_empty()
            || library.starts_with(self.root.path(OPERATOR_ROOT))
        {
            self.client.stop();
        }
        seen
    }

    fn observe(&mut self, nvidia: Nvidia, bus: &Bus) -> Observation {
        let context = Context {
            on_bus: bus.count(DeviceKind::NvidiaGpu),
            has_nvswitch: bus.has_nvswitch,
            // From Hopper on, the GPUs say themselves whether they have joined the fabric.
            lacks_fabric_manager: bus.has_nvswitch
                && nvidia.gpus.iter().all(|gpu| gpu.fabric.is_none())
                && self.fabric_manager.is_missing(),
        };
        Observation {
            reading: Some(Reading::Nvidia(nvidia.clone())),
            ..self.judge.judge(&nvidia, context)
        }
    }

    fn observe_stall(&mut self, partial: Option<(Nvidia, u32)>, bus: &Bus) -> Observation {
        let (mut seen, culprit) = match partial {
            Some((nvidia, index)) => (self.observe(nvidia, bus), format!("GPU {index}")),
            None => (Observation::default(), "the NVIDIA driver".to_owned()),
        };
        let message = format!("{culprit} has not answered in {:?}", self.deadline);
        seen.blind.push(Blind::new(None, &message));
        seen.standing.push(Sign::new(GPU_STALLED, "", message));
        seen
    }
}

impl Probe for Gpus {
    async fn look(&mut self) -> Observation {
        let bus = Bus::scan(&self.root).unwrap_or_default();
        let mut seen = self.ask(&bus).await;
        let xids = mem::take(&mut self.client.xids);
        seen.happened.extend(xids.iter().map(|(address, code)| xid::sign(address, *code, false)));
        seen
    }

    async fn rest(&mut self, interval: Duration) {
        sleep(interval.min(MIN_REST)).await;
        timeout(interval.saturating_sub(MIN_REST), self.client.wait_for_xid()).await.ok();
    }
}
