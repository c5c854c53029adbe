//! The status as Prometheus metrics. A scrape reads the last status and probes nothing.
//!
//! GPU figures have dcgm-exporter's names, units and labels. Its counters are typed as gauges
//! here, because an OpenMetrics counter's name must end in `_total`.

use std::{collections::BTreeSet, fmt};

use drover_protocol::report::State;
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet},
    metrics::MetricType,
};
use tokio::sync::watch;

use crate::{
    gpu::Gpu,
    reason::area_name,
    status::Status,
    text::{kind_name, remedy_name, state_name},
};

type Labels = Vec<(&'static str, String)>;
type GpuFigure = (&'static str, &'static str, fn(&Gpu) -> Option<f64>);

const MIB: u64 = 1 << 20;

#[rustfmt::skip]
const GPU_FIGURES: [GpuFigure; 23] = [
    ("DCGM_FI_DEV_GPU_UTIL", "GPU utilization, in percent.", |g| g.utilization_percent.map(f64::from)),
    ("DCGM_FI_DEV_MEM_COPY_UTIL", "Memory utilization, in percent.", |g| g.memory_utilization_percent.map(f64::from)),
    ("DCGM_FI_DEV_FB_USED", "Memory in use, in MiB.", |g| Some((g.memory?.used_bytes / MIB) as f64)),
    ("DCGM_FI_DEV_FB_FREE", "Free memory, in MiB.", |g| Some((g.memory?.free_bytes / MIB) as f64)),
    ("DCGM_FI_DEV_FB_RESERVED", "Memory that the driver keeps, in MiB.", |g| Some((g.memory?.reserved_bytes / MIB) as f64)),
    ("DCGM_FI_DEV_GPU_TEMP", "GPU temperature, in Celsius.", |g| g.temperature_celsius.map(f64::from)),
    ("DCGM_FI_DEV_MEMORY_TEMP", "Memory temperature, in Celsius.", |g| Some(g.memory_temperature_celsius? as f64)),
    ("DCGM_FI_DEV_POWER_USAGE", "Power draw, in watts.", |g| Some(f64::from(g.power_milliwatts?) / 1000.0)),
    ("DCGM_FI_DEV_ENFORCED_POWER_LIMIT", "Power limit, in watts.", |g| Some(f64::from(g.power_limit_milliwatts?) / 1000.0)),
    ("DCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION", "Energy used since the driver loaded, in mJ.", |g| Some(g.energy_millijoules? as f64)),
    ("DCGM_FI_DEV_SM_CLOCK", "SM clock, in MHz.", |g| g.sm_clock_mhz.map(f64::from)),
    ("DCGM_FI_DEV_MEM_CLOCK", "Memory clock, in MHz.", |g| g.memory_clock_mhz.map(f64::from)),
    ("DCGM_FI_DEV_CLOCK_THROTTLE_REASONS", "Bit mask of what holds the clocks down.", |g| Some(g.clock_reasons? as f64)),
    ("DCGM_FI_DEV_PCIE_REPLAY_COUNTER", "PCIe retries.", |g| g.pcie_replays.map(f64::from)),
    ("DCGM_FI_DEV_ECC_SBE_VOL_TOTAL", "Corrected errors since the driver loaded.", |g| Some(g.ecc_volatile?.corrected as f64)),
    ("DCGM_FI_DEV_ECC_DBE_VOL_TOTAL", "Uncorrected errors since the driver loaded.", |g| Some(g.ecc_volatile?.uncorrected as f64)),
    ("DCGM_FI_DEV_ECC_SBE_AGG_TOTAL", "Corrected errors in the GPU's life.", |g| Some(g.ecc_lifetime?.corrected as f64)),
    ("DCGM_FI_DEV_ECC_DBE_AGG_TOTAL", "Uncorrected errors in the GPU's life.", |g| Some(g.ecc_lifetime?.uncorrected as f64)),
    ("DCGM_FI_DEV_CORRECTABLE_REMAPPED_ROWS", "Rows remapped for correctable errors.", |g| Some(g.remapped_rows?.corrected.into())),
    ("DCGM_FI_DEV_UNCORRECTABLE_REMAPPED_ROWS", "Rows remapped for uncorrectable errors.", |g| Some(g.remapped_rows?.uncorrected.into())),
    ("DCGM_FI_DEV_ROW_REMAP_PENDING", "Whether a remapping waits for a reset.", |g| Some(g.remapped_rows?.pending.into())),
    ("DCGM_FI_DEV_ROW_REMAP_FAILURE", "Whether a remapping has failed.", |g| Some(g.remapped_rows?.failed.into())),
    ("drover_agent_gpu_nvlinks_active", "NVLinks that are up.", |g| Some(g.nvlink?.active as f64)),
];

#[derive(Debug)]
pub(crate) struct Metrics(pub watch::Receiver<Status>);

impl Collector for Metrics {
    fn encode(&self, mut out: DescriptorEncoder) -> fmt::Result {
        let status = self.0.borrow();
        verdicts(&mut out, &status)?;
        devices(&mut out, &status)?;
        let gpus = || status.nvidia.iter().flat_map(|nvidia| &nvidia.gpus);
        for (name, help, figure) in GPU_FIGURES {
            gauges(
                &mut out,
                name,
                help,
                gpus().filter_map(|gpu| Some((gpu_labels(gpu, &status), figure(gpu)?))),
            )?;
        }
        Ok(())
    }
}

fn verdicts(out: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    let areas = &status.report.areas;
    let states = areas.iter().flat_map(|area| {
        [State::Healthy, State::Faulty, State::Unknown].map(|state| {
            let labels =
                vec![("area", area_name(area.area).into()), ("state", state_name(state).into())];
            (labels, f64::from(area.state == state))
        })
    });
    gauges(out, "drover_agent_health", "1 for the state that each area is in.", states)?;

    let findings =
        areas.iter().flat_map(|area| area.findings.iter().map(|finding| (area.area, finding)));
    let distinct: BTreeSet<Labels> = findings
        .map(|(area, finding)| {
            vec![
                ("area", area_name(area).into()),
                ("reason", finding.reason.clone()),
                ("remedy", remedy_name(finding.remedy).into()),
            ]
        })
        .collect();
    gauges(
        out,
        "drover_agent_health_finding",
        "1 while a finding stands.",
        distinct.into_iter().map(|labels| (labels, 1.0)),
    )?;

    let problems =
        status.counts.iter().map(|(reason, count)| (vec![("reason", reason.clone())], *count));
    counters(out, "drover_agent_health_problems", "Problems seen, by reason.", problems)?;
    let help = "Kernel log records that were overwritten before they were read.";
    out.encode_descriptor("drover_agent_kernel_log_lost_records", help, None, MetricType::Counter)?
        .encode_counter::<NoLabelSet, _, u64>(&status.kernel_log_records_lost, None)
}

fn devices(out: &mut DescriptorEncoder, status: &Status) -> fmt::Result {
    let counts = status.report.inventory.devices.iter().flatten().flat_map(|devices| {
        let labels = |seen_by: &str| {
            vec![("kind", kind_name(devices.kind).into()), ("seen_by", seen_by.into())]
        };
        [
            Some((labels("bus"), devices.present.into())),
            devices.usable.map(|usable| (labels("driver"), usable.into())),
        ]
    });
    gauges(out, "drover_agent_devices", "Accelerators and EFA devices.", counts.flatten())?;

    let neuron =
        status.neuron.iter().map(|device| (format!("neuron{}", device.index), &device.errors));
    let efa = status.efa.iter().map(|device| (device.name.clone(), &device.errors));
    let errors = neuron.chain(efa).flat_map(|(device, errors)| {
        errors.iter().map(move |(name, count)| {
            (vec![("device", device.clone()), ("counter", (*name).to_owned())], *count)
        })
    });
    counters(
        out,
        "drover_agent_device_errors",
        "The error counters of Neuron and EFA devices.",
        errors,
    )
}

fn gpu_labels(gpu: &Gpu, status: &Status) -> Labels {
    let labels = [
        ("gpu", Some(gpu.index.to_string())),
        ("UUID", gpu.uuid.clone()),
        (
            "pci_bus_id",
            gpu.pci_address.as_ref().map(|address| format!("{:0>16}", address.to_uppercase())),
        ),
        ("device", gpu.minor.map(|minor| format!("nvidia{minor}"))),
        ("modelName", gpu.name.clone()),
        ("Hostname", status.host.as_ref().map(|host| host.hostname.clone())),
    ];
    labels.into_iter().filter_map(|(name, value)| Some((name, value?))).collect()
}

fn gauges(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    samples: impl Iterator<Item = (Labels, f64)>,
) -> fmt::Result {
    let mut samples = samples.peekable();
    if samples.peek().is_none() {
        return Ok(());
    }
    let mut family = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
    samples.try_for_each(|(labels, value)| family.encode_family(&labels)?.encode_gauge(&value))
}

fn counters(
    out: &mut DescriptorEncoder,
    name: &str,
    help: &str,
    mut samples: impl Iterator<Item = (Labels, u64)>,
) -> fmt::Result {
    let mut family = out.encode_descriptor(name, help, None, MetricType::Counter)?;
    samples.try_for_each(|(labels, value)| {
        family.encode_family(&labels)?.encode_counter::<NoLabelSet, _, u64>(&value, None)
    })
}
