//! The whole monitor on a made-up machine, and the rig that the probes' own tests share.

use std::{fmt::Write as _, fs, io::Write as _, time::Duration};

use drover_machine::{GpuFault, Machine, NeuronLayout};
use drover_protocol::report::{Area, DeviceKind, Remedy, State};
use prometheus_client::registry::Registry;
use tempfile::TempDir;
use tokio::time::{sleep, timeout};

use crate::{
    Config, Monitor, NvmlCommand, Status,
    root::{Root, numbered},
};

const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Rig {
    folder: TempDir,
    pub machine: Machine,
}

impl Rig {
    pub(crate) fn new() -> Self {
        let folder = TempDir::new().unwrap();
        Self { machine: Machine::new(folder.path()).unwrap(), folder }
    }

    pub(crate) fn root(&self) -> Root {
        Root::new(self.folder.path())
    }

    pub(crate) fn nvml_children(&self) -> usize {
        self.processes_naming("libnvidia-ml")
    }

    /// How many processes have both this word and the rig's folder on their command line.
    pub(crate) fn processes_naming(&self, word: &str) -> usize {
        let lines = numbered("/proc".as_ref(), "")
            .into_iter()
            .filter_map(|(_, process)| fs::read_to_string(process.join("cmdline")).ok());
        lines
            .filter(|line| {
                line.contains(word) && line.contains(self.folder.path().to_str().unwrap())
            })
            .count()
    }

    pub(crate) async fn until(&self, holds: impl Fn() -> bool) {
        let poll = async {
            while !holds() {
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(PATIENCE, poll).await.unwrap();
    }

    fn start(&self, settings: &str) -> Monitor {
        let config = config(&format!("interval = '50ms'\n{settings}"));
        Monitor::start(
            &config,
            self.folder.path(),
            &self.folder.path().join("state"),
            nvml_command(),
        )
    }

    async fn until_stored(&self, word: &str) {
        let file = self.folder.path().join("state/health.json");
        self.until(|| fs::read_to_string(&file).is_ok_and(|stored| stored.contains(word))).await;
    }
}

pub(crate) fn config(text: &str) -> Config {
    toml::from_str(text).unwrap()
}

pub(crate) fn nvml_command() -> NvmlCommand {
    NvmlCommand::this_program(&["--ignored", "--quiet", "--exact", "tests::nvml_child"])
}

#[test]
#[ignore = "not a test: the other tests run this binary as their NVML child"]
fn nvml_child() {
    if let Some(library) = std::env::args().next_back().filter(|last| last.contains("libnvidia-ml"))
    {
        crate::serve_nvml(library.as_ref()).unwrap();
    }
}

async fn status_where(monitor: &Monitor, holds: impl Fn(&Status) -> bool) -> Status {
    let mut status = monitor.status();
    let reached =
        timeout(PATIENCE, status.wait_for(holds)).await.map(|status| status.unwrap().clone());
    reached.unwrap_or_else(|_| panic!("never reached; last:\n{}", *monitor.status().borrow()))
}

fn state(status: &Status, area: Area) -> Option<State> {
    status.report.areas.iter().find(|health| health.area == area).map(|health| health.state)
}

fn findings(status: &Status) -> Vec<(&str, Remedy)> {
    status.report.findings().map(|finding| (finding.reason.as_str(), finding.remedy)).collect()
}

fn condition(status: &Status, name: &str) -> Option<State> {
    status
        .conditions
        .iter()
        .find(|condition| condition.name == name)
        .map(|condition| condition.state)
}

fn events(status: &Status) -> Vec<&str> {
    status.events.iter().map(|event| event.reason.as_str()).collect()
}

fn metrics(monitor: &Monitor) -> String {
    let (mut registry, mut text) = (Registry::default(), String::new());
    monitor.register(&mut registry);
    prometheus_client::encoding::text::encode(&mut text, &registry).unwrap();
    text
}

#[tokio::test]
async fn a_machine_that_lacks_everything_has_no_fault() {
    let empty = TempDir::new().unwrap();
    let status = Monitor::once(&Config::default(), empty.path(), nvml_command()).await;
    assert!(
        status.report.checked
            && status.report.inventory.cpus > 0
            && status.report.inventory.memory_bytes > 0
    );
    assert_eq!(status.report.inventory.devices, None);
    assert!(status.report.areas.iter().all(|area| area.state == State::Unknown), "{status}");
    assert_eq!(fs::read_dir(empty.path()).unwrap().count(), 0);
}

#[tokio::test]
async fn every_kind_of_device_is_counted_and_shown() {
    let rig = Rig::new();
    rig.machine.add_nvidia_gpus(2).unwrap();
    rig.machine.add_amd_gpus(4).unwrap();
    rig.machine.add_neuron_devices(3, NeuronLayout::Current).unwrap();
    rig.machine.add_efa_devices(1).unwrap();
    rig.machine.add_pci(0x05, 0x1d0f, 0xec20, 0x02_0000).unwrap();
    let status = Monitor::once(&Config::default(), rig.machine.root(), nvml_command()).await;
    let counts: Vec<_> = status
        .report
        .inventory
        .devices
        .iter()
        .flatten()
        .map(|count| (count.kind, count.present, count.usable))
        .collect();
    use DeviceKind::{AmdGpu, Efa, Neuron, NvidiaGpu};
    assert_eq!(
        counts,
        [(NvidiaGpu, 2, Some(2)), (AmdGpu, 4, None), (Neuron, 3, Some(3)), (Efa, 1, Some(1))]
    );
    assert_eq!(findings(&status), []);
    assert!(
        status.to_string().contains("37% busy, 1.0 GiB of 80.0 GiB used, 41 C, 72 of 400 W"),
        "{status}"
    );
    let json = serde_json::to_value(&status).unwrap();
    assert_eq!(json["nvidia"]["gpus"][1]["pciAddress"], "0000:11:00.0");
    assert_eq!(json["areas"][0]["state"], "healthy");
}

#[tokio::test]
async fn a_driver_that_is_late_or_away_for_a_while_is_unknown_and_then_healthy() {
    let rig = Rig::new();
    rig.machine.add_nvidia_gpus_without_driver(2).unwrap();
    let monitor = rig.start("");
    let until = |wanted| {
        status_where(&monitor, move |status| {
            status.report.checked && condition(status, "GpuProblem") == Some(wanted)
        })
    };
    until(State::Unknown).await;
    rig.machine.install_nvidia_driver(2).unwrap();
    until(State::Healthy).await;

    rig.machine.steer_gpu(0, "no_driver", 1).unwrap();
    rig.machine.write("run/drover/pause-gpu-probe", "").unwrap();
    until(State::Unknown).await;
    fs::remove_file(rig.root().path("/run/drover/pause-gpu-probe")).unwrap();
    status_where(&monitor, |status| status.to_string().contains("NVIDIA driver is not loaded"))
        .await;
    rig.machine.steer_gpu(0, "no_driver", 0).unwrap();
    assert!(until(State::Healthy).await.counts.is_empty());
}

#[tokio::test]
async fn a_finding_survives_a_restart_is_not_told_again_and_goes_with_a_reboot() {
    let rig = Rig::new();
    rig.machine.add_nvidia_gpus(1).unwrap();
    let monitor = rig.start("");
    status_where(&monitor, |status| status.report.checked).await;
    rig.machine.log("Out of memory: Killed process 7 (java) total-vm:1kB").unwrap();
    rig.machine.fail_gpu(0, GpuFault::Xid(119)).unwrap();
    let before = status_where(&monitor, |status| events(status).len() == 2).await;
    assert_eq!(findings(&before), [("Xid119", Remedy::Reboot)]);
    rig.until_stored("\"nextLogRecord\":2").await;
    drop(monitor);

    let monitor = rig.start("");
    let after = status_where(&monitor, |status| status.report.checked).await;
    assert!(after.report.findings().eq(before.report.findings()));
    assert_eq!((condition(&after, "GpuProblem"), events(&after).len()), (Some(State::Faulty), 0));
    drop(monitor);

    rig.machine.reboot().unwrap();
    let rebooted = status_where(&rig.start(""), |status| status.report.checked).await;
    assert_ne!(rebooted.report.boot_id, before.report.boot_id);
    assert_eq!(state(&rebooted, Area::Gpu), Some(State::Healthy));
}

#[tokio::test]
async fn after_a_flood_and_an_overrun_a_remount_is_reported_once() {
    let rig = Rig::new();
    rig.machine.log("booted").unwrap();
    let monitor = rig.start("");
    status_where(&monitor, |status| status.report.checked).await;
    let mut flood = String::new();
    for sequence in 60_001..=100_000 {
        writeln!(flood, "6,{sequence},5,-;eth0: noise").unwrap();
    }
    flood.push_str("2,100001,6,-;EXT4-fs (nvme1n1): Remounting filesystem read-only\n");
    fs::File::options()
        .append(true)
        .open(rig.root().path("/dev/kmsg"))
        .unwrap()
        .write_all(flood.as_bytes())
        .unwrap();

    let status = status_where(&monitor, |status| {
        condition(status, "ReadonlyFilesystem") == Some(State::Faulty)
    })
    .await;
    assert_eq!(events(&status), ["KernelLogOverrun", "FilesystemIsReadOnly"]);
    assert!(
        monitor.is_alive()
            && metrics(&monitor).contains("drover_agent_kernel_log_lost_records_total 60000\n")
    );
    rig.until_stored("100002").await;
    drop(monitor);
    let again = status_where(&rig.start(""), |status| status.report.checked).await;
    assert_eq!(
        (findings(&again), events(&again)),
        (vec![("FilesystemIsReadOnly", Remedy::None)], vec![])
    );
}

#[tokio::test]
async fn a_stall_with_only_xid_45_is_reported_asks_for_no_repair_and_delays_no_other_probe() {
    let rig = Rig::new();
    rig.machine.add_nvidia_gpus(2).unwrap();
    rig.machine.fail_gpu(1, GpuFault::Hang).unwrap();
    let waiting = rig.start("timeout = '1h'");
    rig.machine.log("EXT4-fs warning (device sda): x").unwrap();
    let status = status_where(&waiting, |status| !status.events.is_empty()).await;
    assert_eq!((events(&status), status.report.checked), (vec!["Ext4Warning"], false));
    drop(waiting);

    let monitor = rig.start("timeout = '300ms'");
    let status =
        status_where(&monitor, |status| state(status, Area::Gpu) == Some(State::Faulty)).await;
    assert_eq!(findings(&status), [("GpuDriverStalled", Remedy::None)]);
    assert!(monitor.is_alive());
}

#[tokio::test]
async fn a_first_start_passes_over_what_the_log_holds_from_long_ago() {
    let rig = Rig::new();
    rig.machine.write("proc/uptime", "90000.25 1.0\n").unwrap();
    rig.machine.write("dev/kmsg", "3,0,5000000,-;NVRM: Xid (PCI:0000:10:00): 48, old\n3,1,89990000000,-;NVRM: Xid (PCI:0000:10:00): 62, new\n").unwrap();
    let status = status_where(&rig.start(""), |status| status.report.checked).await;
    assert_eq!(findings(&status), [("Xid62", Remedy::Reboot)]);
}

#[tokio::test]
async fn the_users_actions_rules_and_disabled_probes_count_only_while_they_are_set() {
    let rig = Rig::new();
    rig.machine.add_efa_devices(1).unwrap();
    for line in [
        "NVRM: Xid (PCI:0000:10:00): 63, remapped",
        "NVRM: Xid (PCI:0000:10:00): 79, gone",
        "nvme nvme0: I/O 12 timeout",
    ] {
        rig.machine.log(line).unwrap();
    }
    let settings = r#"
        disable = ["efa"]
        actions = { Xid63 = "reboot", Xid79 = "event" }
        kernel_log_rules = [{ pattern = '^nvme nvme\d+: I/O \d+ timeout', reason = "NvmeTimeout", action = "replace", condition = "NvmeProblem" }]
    "#;
    let monitor = rig.start(settings);
    let status = status_where(&monitor, |status| status.report.checked).await;
    assert_eq!(findings(&status), [("Xid63", Remedy::Reboot), ("NvmeTimeout", Remedy::Replace)]);
    assert_eq!(
        (condition(&status, "NvmeProblem"), state(&status, Area::Efa)),
        (Some(State::Faulty), None)
    );
    assert!(events(&status).contains(&"Xid79"));

    rig.until_stored("NvmeTimeout").await;
    drop(monitor);
    let without_them = status_where(&rig.start(""), |status| status.report.checked).await;
    assert_eq!(findings(&without_them), []);
}

#[tokio::test]
async fn metrics_have_dcgm_exporters_names_and_units() {
    let rig = Rig::new();
    rig.machine.add_nvidia_gpus(1).unwrap();
    rig.machine.steer_gpu(0, "ecc", 2).unwrap();
    let monitor = rig.start("");
    status_where(&monitor, |status| status.report.checked).await;
    let text = metrics(&monitor);
    let value = |start: &str| {
        text.lines().find(|line| line.starts_with(start)).and_then(|line| line.rsplit(' ').next())
    };
    assert_eq!(
        value(
            r#"DCGM_FI_DEV_POWER_USAGE{gpu="0",UUID="GPU-00000000",pci_bus_id="00000000:10:00.0",device="nvidia0""#
        ),
        Some("71.5")
    );
    assert_eq!(
        (value("DCGM_FI_DEV_FB_USED{"), value("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL{")),
        (Some("1024.0"), Some("2.0"))
    );
    assert_eq!(
        value(
            r#"drover_agent_health_finding{area="gpu",reason="GpuUncorrectableEcc",remedy="reboot"}"#
        ),
        Some("1.0")
    );
    assert_eq!(value("DCGM_FI_DEV_SM_CLOCK"), None);
}

#[tokio::test]
async fn a_single_look_reads_a_long_kernel_log_to_its_end() {
    let rig = Rig::new();
    let mut log: String = (0..50_000).map(|it| format!("6,{it},5,-;eth0: noise\n")).collect();
    log.push_str("2,50000,6,-;EXT4-fs (nvme1n1): Remounting filesystem read-only\n");
    rig.machine.write("dev/kmsg", &log).unwrap();
    let status = Monitor::once(&Config::default(), rig.machine.root(), nvml_command()).await;
    assert_eq!(condition(&status, "ReadonlyFilesystem"), Some(State::Faulty));
}
