//! Runs each probe in a task of its own, so that a slow one delays no other, and publishes the
//! status after every look.

use std::{
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use drover_protocol::report::{Area, Report};
use jiff::Timestamp;
use prometheus_client::registry::Registry;
use tokio::{sync::watch, task::JoinHandle};

use crate::{
    config::{Config, ProbeName},
    efa::Efa,
    findings::{Fault, Findings},
    gpu::{Gpus, NvmlCommand},
    host::{self, Clock, Service},
    kernel::{KernelLog, Start},
    metrics::Metrics,
    neuron::Neuron,
    observation::Observation,
    plugin::Plugins,
    probe::{Blocking, Probe},
    reason,
    root::Root,
    status::{Reading, Source, Status},
    store::Stored,
};

const KERNEL_LOG: &str = "kernel_log";
/// A single look gives up on a log that is written faster than it can be read.
const LONGEST_ONCE: std::time::Duration = std::time::Duration::from_secs(60);
const STATE_FILE: &str = "health.json";

/// Probes the machine until it is dropped.
#[derive(Debug)]
pub struct Monitor {
    board: Arc<Board>,
    tasks: Vec<JoinHandle<()>>,
}

impl Monitor {
    /// Starts probing on the current runtime. Findings are kept in `state_dir`.
    pub fn start(config: &Config, host_root: &Path, state_dir: &Path, nvml: NvmlCommand) -> Self {
        let root = Root::new(host_root);
        let file = state_dir.join(STATE_FILE);
        let stored = Stored::load(&file, &root.boot_id());
        let start = stored
            .next_log_record
            .map_or(Start::Lookback(config.kernel_log_lookback.0), Start::Record);
        let mut monitor = Self::run(config, root, nvml, stored, start, false);
        monitor.tasks.push(tokio::spawn(keep(monitor.board.stored.subscribe(), file)));
        monitor
    }

    /// Looks at everything once, with the kernel log since boot, and writes nothing.
    pub async fn once(config: &Config, host_root: &Path, nvml: NvmlCommand) -> Status {
        let root = Root::new(host_root);
        let stored = Stored::empty(&root.boot_id());
        let mut monitor = Self::run(config, root, nvml, stored, Start::Boot, true);
        futures::future::join_all(monitor.tasks.iter_mut()).await;
        monitor.status().borrow().clone()
    }

    /// Changes only when a verdict or the inventory does.
    pub fn reports(&self) -> watch::Receiver<Report> {
        self.board.report.subscribe()
    }

    /// Changes after every look.
    pub fn status(&self) -> watch::Receiver<Status> {
        self.board.status.subscribe()
    }

    /// Adds the health metrics. The registry must have no prefix.
    pub fn register(&self, registry: &mut Registry) {
        registry.register_collector(Box::new(Metrics(self.status())));
    }

    /// False once a task has crashed. A sick machine or a hung driver leaves it true.
    pub fn is_alive(&self) -> bool {
        !self.tasks.iter().any(JoinHandle::is_finished)
    }

    fn run(
        config: &Config,
        root: Root,
        nvml: NvmlCommand,
        stored: Stored,
        start: Start,
        once: bool,
    ) -> Self {
        let board = Arc::new(Board {
            boot_id: root.boot_id(),
            state: Mutex::new((Vec::new(), Findings::new(config.actions.clone(), once))),
            status: watch::Sender::default(),
            report: watch::Sender::default(),
            stored: watch::Sender::new(stored.clone()),
        });
        let mut probes = Probes {
            board: &board,
            interval: (!once).then_some(config.interval.0),
            loops: Vec::new(),
        };
        probes.add_all(config, &root, nvml, start);
        let loops = probes.loops;
        board.update(|sources, findings| {
            let is_probed = |name: &str| sources.iter().any(|source| source.name == name);
            let faults = stored.faults.into_iter().filter(|fault| is_probed(&fault.source));
            findings.restore(faults.filter_map(|fault| under_todays_rules(fault, config)));
        });
        Self { tasks: loops.into_iter().map(tokio::spawn).collect(), board }
    }
}

/// Removing or changing a kernel log rule that misfired must undo what it asked for.
fn under_todays_rules(fault: Fault, config: &Config) -> Option<Fault> {
    if fault.source != KERNEL_LOG || reason::is_known(&fault.reason) {
        return Some(fault);
    }
    let rule = config.kernel_log_rules.iter().find(|rule| rule.reason.0 == fault.reason)?;
    Some(Fault { usual_remedy: rule.action.remedy(), ..fault })
}

impl Drop for Monitor {
    fn drop(&mut self) {
        self.tasks.iter().for_each(JoinHandle::abort);
    }
}

/// The probes' loops, gathered before any of them starts.
struct Probes<'a> {
    board: &'a Arc<Board>,
    /// `None` for a single look.
    interval: Option<Duration>,
    loops: Vec<futures::future::BoxFuture<'static, ()>>,
}

impl Probes<'_> {
    /// The names given here are stored with findings.
    fn add_all(&mut self, config: &Config, root: &Root, nvml: NvmlCommand, start: Start) {
        let on = |probe| !config.disable.contains(&probe);
        let timeout = config.timeout.0;
        self.add("host", None, Blocking::new(timeout, host::inventory(root.clone())));
        if on(ProbeName::Gpu) {
            self.add("gpu", Some(Area::Gpu), Gpus::new(config, root.clone(), nvml));
        }
        if on(ProbeName::Neuron) {
            let mut neuron = Neuron::new(root.clone());
            self.add("neuron", Some(Area::Neuron), Blocking::new(timeout, move || neuron.look()));
        }
        if on(ProbeName::Efa) {
            let mut efa = Efa::new(root.clone());
            self.add("efa", Some(Area::Efa), Blocking::new(timeout, move || efa.look()));
        }
        if on(ProbeName::KernelLog) {
            self.add(KERNEL_LOG, Some(Area::Kernel), KernelLog::new(config, root.clone(), start));
        }
        if on(ProbeName::Disks) {
            self.add(
                "disks",
                Some(Area::Storage),
                Blocking::new(timeout, host::disks(config, root.clone())),
            );
        }
        if on(ProbeName::Memory) {
            self.add(
                "memory",
                Some(Area::Memory),
                Blocking::new(timeout, host::memory(config, root.clone())),
            );
        }
        if on(ProbeName::Kubelet) {
            self.add("kubelet", Some(Area::Kubelet), Service::kubelet(config, root));
        }
        if on(ProbeName::Containerd) {
            self.add("containerd", Some(Area::ContainerRuntime), Service::containerd(config, root));
        }
        if on(ProbeName::Clock) {
            self.add("clock", Some(Area::Clock), Clock::new(root));
        }
        for plugin in &config.plugins {
            let name = format!("plugin:{}", plugin.file.display());
            self.add(&name, Some(Area::Plugins), Plugins::new(plugin, root.clone()));
        }
    }

    fn add(&mut self, name: &str, area: Option<Area>, mut probe: impl Probe) {
        let (board, interval, name) = (self.board.clone(), self.interval, name.to_owned());
        board.update(|sources, _| sources.push(Source { name: name.clone(), area, latest: None }));
        self.loops.push(Box::pin(async move {
            let began = tokio::time::Instant::now();
            loop {
                board.record(&name, probe.look().await);
                match interval {
                    Some(interval) => probe.rest(interval).await,
                    None if probe.is_behind() && began.elapsed() < LONGEST_ONCE => {}
                    None => return,
                }
            }
        }));
    }
}

/// Where the probes post what they see.
#[derive(Debug)]
struct Board {
    boot_id: String,
    state: Mutex<(Vec<Source>, Findings)>,
    status: watch::Sender<Status>,
    report: watch::Sender<Report>,
    stored: watch::Sender<Stored>,
}

impl Board {
    fn record(&self, name: &str, seen: Observation) {
        self.update(|sources, findings| {
            let told = findings.events.back().map_or(0, |event| event.number);
            findings.record(name, &seen, Timestamp::now());
            for event in
                findings.events.iter().filter(|event| event.number > told && !findings.hasty)
            {
                tracing::warn!(reason = event.reason, "{}", event.message);
            }
            let mut stored = self.stored.borrow().clone();
            stored.faults =
                findings.faults.iter().filter(|fault| fault.confirmed).cloned().collect();
            if let Some(Reading::KernelLog { next: next @ Some(_), .. }) = seen.reading {
                stored.next_log_record = next;
            }
            publish(&self.stored, stored);
            if let Some(source) = sources.iter_mut().find(|source| source.name == name) {
                source.latest = Some(seen);
            }
        });
    }

    fn update(&self, change: impl FnOnce(&mut Vec<Source>, &mut Findings)) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let (sources, findings) = &mut *state;
        change(sources, findings);
        let status = Status::of(&self.boot_id, sources, findings);
        publish(&self.report, status.report.clone());
        publish(&self.status, status);
    }
}

fn publish<T: PartialEq>(channel: &watch::Sender<T>, value: T) {
    channel.send_if_modified(|current| {
        let differs = *current != value;
        *current = value;
        differs
    });
}

/// Saves each change, apart from the probes: a full or dead disk is just when they are needed.
async fn keep(mut changes: watch::Receiver<Stored>, file: PathBuf) {
    const RETRY: Duration = Duration::from_secs(60);
    while changes.changed().await.is_ok() {
        let (stored, path) = (changes.borrow_and_update().clone(), file.clone());
        let saved = tokio::task::spawn_blocking(move || stored.save(&path)).await;
        if let Ok(Err(error)) = saved {
            tracing::warn!(
                "cannot save {}: {error}; a restart would lose the findings",
                file.display()
            );
            tokio::time::sleep(RETRY).await;
            changes.mark_changed();
        }
    }
}
