//! The GPU probe, through nvml-wrapper and a real child process, against the stand-in library.

use drover_machine::GpuFault;

use super::*;
use crate::{
    observation::reasons,
    reason::Action,
    tests::{Rig, nvml_command},
};

fn rig(gpus: u32) -> (Rig, Gpus) {
    let rig = Rig::new();
    rig.machine.add_nvidia_gpus(gpus).unwrap();
    let probe = Gpus::new(&Config::default(), rig.root(), nvml_command());
    (rig, probe)
}

fn gpus(seen: &Observation) -> &[Gpu] {
    match &seen.reading {
        Some(Reading::Nvidia(nvidia)) => &nvidia.gpus,
        _ => &[],
    }
}

#[tokio::test]
async fn healthy_gpus_are_listed_with_their_figures_and_mig_instances() {
    let (rig, mut probe) = rig(2);
    rig.machine.steer_gpu(1, "mig", 3).unwrap();
    let seen = probe.look().await;
    assert!(seen.standing.is_empty() && seen.blind.is_empty(), "{seen:?}");
    let [whole, split] = gpus(&seen) else { panic!("{seen:?}") };
    assert_eq!(whole.pci_address.as_deref(), Some("0000:10:00.0"));
    assert_eq!(
        (whole.utilization_percent, whole.temperature_celsius, whole.power_milliwatts),
        (Some(37), Some(41), Some(71_500))
    );
    assert_eq!((whole.memory.unwrap().used_bytes, whole.nvlink.unwrap().active), (1 << 30, 12));
    assert_eq!((whole.ecc_lifetime.unwrap().uncorrected, whole.sm_clock_mhz), (3, None));
    assert_eq!((split.mig.as_ref().unwrap().len(), split.utilization_percent), (3, None));
}

#[tokio::test]
async fn each_fault_that_nvml_shows_is_found_on_its_gpu_and_clears() {
    let (rig, mut probe) = rig(2);
    for (key, value, reason, action) in [
        ("ecc", 2, "GpuUncorrectableEcc", Action::Reboot),
        ("lost", 1, "GpuLost", Action::Replace),
        ("remap_pending", 1, "GpuRemapPending", Action::Reboot),
        ("remap_failed", 1, "GpuRemapFailed", Action::Replace),
        ("sram_exceeded", 1, "GpuSramThresholdExceeded", Action::Replace),
        ("recovery", 2, "GpuNeedsReset", Action::Reboot),
        ("clock_reasons", 0x40, "GpuHardwareSlowdown", Action::Report),
        ("links_down", 2, "NvLinkDown", Action::Reboot),
        ("fabric_state", 2, "GpuFabricNotReady", Action::Report),
    ] {
        assert_eq!(probe.look().await.standing, []);
        rig.machine.steer_gpu(1, key, value).unwrap();
        let seen = probe.look().await;
        let found: Vec<_> = seen
            .standing
            .iter()
            .map(|sign| (sign.reason.as_str(), sign.action, sign.subject.as_str()))
            .collect();
        assert_eq!(found, [(reason, action, "0000:11:00.0")]);
        rig.machine.steer_gpu(1, key, 0).unwrap();
    }
    rig.machine.steer_gpu(0, "fabric_state", 3).unwrap();
    rig.machine.steer_gpu(0, "fabric_mask", 0x90).unwrap();
    assert_eq!(reasons(&probe.look().await.standing), ["GpuFabricDegraded"]);
}

#[tokio::test]
async fn an_xid_arrives_through_nvml_alone_and_cuts_the_rest_short() {
    let (rig, mut probe) = rig(2);
    probe.look().await;
    // The child subscribes in the background, and hears only what comes after that.
    let repeat = async {
        loop {
            rig.machine.steer_gpu(1, "xid", 119).unwrap();
            sleep(Duration::from_millis(100)).await;
        }
    };
    let rest = timeout(Duration::from_secs(60), probe.rest(Duration::from_secs(3600)));
    tokio::select! { rested = rest => rested.unwrap(), () = repeat => {} }
    assert_eq!(probe.look().await.happened, [xid::sign("0000:11:00.0", 119, false)]);
}

#[tokio::test]
async fn a_stalled_gpu_is_named_hides_no_other_and_recovers() {
    let (rig, mut probe) = rig(3);
    probe.look().await;
    rig.machine.fail_gpu(1, GpuFault::Hang).unwrap();
    rig.machine.steer_gpu(2, "ecc", 1).unwrap();
    probe.client = Client::new(nvml_command(), Duration::from_millis(500));
    // On a loaded machine, starting the child can miss so short a deadline too.
    let told = async {
        loop {
            let seen = probe.look().await;
            assert!(reasons(&seen.standing).contains(&"GpuDriverStalled"));
            if gpus(&seen).len() == 2 {
                return seen;
            }
        }
    };
    let seen = timeout(Duration::from_secs(120), told).await.unwrap();
    assert_eq!(reasons(&seen.standing), ["GpuUncorrectableEcc", "GpuDriverStalled"]);
    assert!(seen.standing[1].message.starts_with("GPU 1 has not answered"));
    assert!(rig.nvml_children() <= 1);

    rig.machine.reboot().unwrap();
    let recovered = async { while !probe.look().await.standing.is_empty() {} };
    timeout(Duration::from_secs(120), recovered).await.unwrap();
}

#[tokio::test]
async fn a_driver_in_the_operators_folder_is_found_and_not_held_open() {
    let rig = Rig::new();
    rig.machine.add_nvidia_gpus_without_driver(1).unwrap();
    drover_machine::Machine::open(rig.root().path(OPERATOR_ROOT)).install_nvidia_driver(1).unwrap();
    let mut probe = Gpus::new(&Config::default(), rig.root(), nvml_command());
    assert_eq!(gpus(&probe.look().await).len(), 1);
    rig.until(|| rig.nvml_children() == 0).await;
}

#[tokio::test]
async fn the_pause_file_lets_go_of_the_driver() {
    let (rig, mut probe) = rig(1);
    probe.look().await;
    assert_eq!(rig.nvml_children(), 1);
    rig.machine.write(PAUSE_FILE.trim_start_matches('/'), "").unwrap();
    assert!(probe.look().await.blind[0].why.contains("paused"));
    rig.until(|| rig.nvml_children() == 0).await;
}

#[tokio::test]
async fn a_gpu_that_the_driver_lacks_and_a_switch_without_its_manager_are_faults() {
    let (rig, mut probe) = rig(2);
    rig.machine.steer_gpu(0, "gpus", 1).unwrap();
    rig.machine.add_pci(0x80, 0x10de, 0x1af1, 0x06_8000).unwrap();
    rig.machine.write("proc/1/comm", "systemd\n").unwrap();
    assert_eq!(reasons(&probe.look().await.standing), ["GpuMissing", "GpuFabricNotReady"]);
    rig.machine.steer_gpu(0, "gpus", 2).unwrap();
    rig.machine.write("proc/77/comm", "nv-fabricmanage\n").unwrap();
    assert_eq!(probe.look().await.standing, []);
}
