//! The capacity and allocatable resources that a kubelet would report.
//!
//! This shares no code with the planner's prediction, so that the two can disagree as they do on EC2.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use drover_api::Quantity;
use drover_ec2::branch_interfaces;
use drover_planner::catalog::InstanceType;

use super::add_ons::{POD_ENI, WINDOWS_ADDRESS};
use super::user_data::{Boot, System};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

pub(super) type Resources = BTreeMap<&'static str, String>;

/// Capacity, then allocatable. `memory_overhead` is the share that kernel and firmware keep.
pub(super) fn of(
    kind: &InstanceType,
    boot: &Boot,
    disk_gib: u64,
    memory_overhead: f64,
) -> Result<(Resources, Resources)> {
    let addressable = u64::from(kind.enis * kind.ipv4_per_eni.saturating_sub(1) + 2);
    let pods =
        boot.max_pods.unwrap_or(if boot.system == System::Windows { 110 } else { addressable });
    let pods = boot
        .pods_per_core
        .filter(|each| *each > 0)
        .map_or(pods, |each| pods.min(each * u64::from(kind.vcpus)));
    let nominal =
        u64::from(kind.memory_mib) * MIB - if kind.arch == "arm64" { 64 * MIB } else { 0 };
    let memory = (nominal as f64 * (1.0 - memory_overhead)) as u64 / 1024 * 1024;
    let local_disk = kind.local_nvme_gb.filter(|_| boot.raid);
    let disk = local_disk.map_or(disk_gib * GIB, |gb| u64::from(gb) * 1_000_000_000);
    let millicores = u64::from(kind.vcpus) * 1000;

    let pods_reserved_for = if boot.system == System::Linux { addressable } else { pods };
    let cpu_kept = reserved(boot, "cpu", reserved_millicores(kind.vcpus), Quantity::millis)?;
    let memory_kept =
        reserved(boot, "memory", (255 + 11 * pods_reserved_for) * MIB, Quantity::units)?
            + threshold(boot, "memory.available", "100Mi", memory)?;
    let disk_kept = reserved(boot, "ephemeral-storage", GIB, Quantity::units)?
        + threshold(boot, "nodefs.available", "10%", disk)?;

    let report = |millicores: u64, memory: u64, disk: u64| {
        let mut resources = Resources::new();
        resources.insert("cpu", format!("{millicores}m"));
        resources.insert("memory", format!("{}Ki", memory / 1024));
        resources.insert("ephemeral-storage", disk.to_string());
        resources.insert("pods", pods.to_string());
        resources
    };
    let allocatable = report(
        millicores.saturating_sub(cpu_kept),
        memory.saturating_sub(memory_kept),
        disk.saturating_sub(disk_kept),
    );
    Ok((report(millicores, memory, disk), allocatable))
}

/// What device plugins add.
pub(super) fn accelerators(kind: &InstanceType) -> Resources {
    let gpus =
        |maker| kind.gpu.as_ref().filter(|gpu| gpu.manufacturer == maker).map(|gpu| gpu.count);
    let counts = [
        ("nvidia.com/gpu", gpus("nvidia")),
        ("amd.com/gpu", gpus("amd")),
        ("habana.ai/gaudi", gpus("habana")),
        ("aws.amazon.com/neuron", kind.neuron.as_ref().map(|it| it.count)),
        (
            "aws.amazon.com/neuroncore",
            kind.neuron.as_ref().map(|it| it.count * it.cores_per_device),
        ),
    ];
    counted(counts)
}

/// What EKS's VPC resource controller and the EFA plugin add.
pub(super) fn network_resources(kind: &InstanceType, is_windows: bool) -> Resources {
    if is_windows {
        return counted([(WINDOWS_ADDRESS, kind.ipv4_per_eni.checked_sub(1))]);
    }
    counted([(POD_ENI, branch_interfaces(&kind.name)), ("vpc.amazonaws.com/efa", kind.efas)])
}

fn counted<const N: usize>(counts: [(&'static str, Option<u32>); N]) -> Resources {
    counts.into_iter().filter_map(|(name, count)| Some((name, count?.to_string()))).collect()
}

/// The EKS images' default, in tenths of a millicore for each core.
fn reserved_millicores(vcpus: u32) -> u64 {
    [600, 100, 50, 50].into_iter().chain(std::iter::repeat(25)).take(vcpus as usize).sum::<u64>()
        / 10
}

fn reserved(
    boot: &Boot,
    resource: &str,
    default: u64,
    amount: fn(&Quantity) -> u64,
) -> Result<u64> {
    let read = |text: Option<&String>, default| {
        text.map_or(Ok(default), |text| text.parse().map(|it| amount(&it)))
    };
    Ok(read(boot.kube_reserved.get(resource), default)?
        + read(boot.system_reserved.get(resource), 0)?)
}

fn threshold(boot: &Boot, signal: &str, default: &str, capacity: u64) -> Result<u64> {
    let text = boot.eviction_hard.get(signal).map_or(default, String::as_str);
    Ok(match text.strip_suffix('%') {
        Some("100") => 0,
        Some(percent) => {
            (capacity as f64 * percent.parse::<f64>().context("bad eviction threshold")? / 100.0)
                as u64
        }
        None => text.parse::<Quantity>()?.units(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::aws::instance_type;

    #[test]
    fn an_m5_large_has_the_published_cpu_pods_and_disk() {
        let (_, allocatable) =
            of(instance_type("m5.large").unwrap(), &Boot::default(), 20, 0.0).unwrap();
        let expected =
            ["1930m", &(17 * GIB).to_string(), &format!("{}Ki", (8192 - 574 - 100) * 1024), "29"];
        assert_eq!(allocatable.values().collect::<Vec<_>>(), expected);
    }
}
