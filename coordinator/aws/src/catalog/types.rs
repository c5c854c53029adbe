//! Reads EC2's description of an instance type into the planner's.

use aws_sdk_ec2::types::{
    ArchitectureType, EphemeralNvmeSupport, InstanceTypeInfo, NetworkInfo, NitroEnclavesSupport,
    PlacementGroupStrategy,
};
use drover_cloud::catalog::{Gpu, InstanceType, Neuron};

/// None for a type that cannot be a node, such as a Mac. Zones and prices are left empty.
pub(super) fn read(info: &InstanceTypeInfo) -> Option<InstanceType> {
    let (processor, network) = (info.processor_info()?, info.network_info()?);
    let arch =
        processor.supported_architectures().iter().find_map(|architecture| match architecture {
            ArchitectureType::X8664 => Some("amd64"),
            ArchitectureType::Arm64 => Some("arm64"),
            _ => None,
        })?;
    let nvme = info
        .instance_storage_info()
        .filter(|it| it.nvme_support != Some(EphemeralNvmeSupport::Unsupported));
    let ebs = info.ebs_info();
    let gbps: f64 =
        network.network_cards().iter().filter_map(|card| card.baseline_bandwidth_in_gbps).sum();
    Some(InstanceType {
        name: info.instance_type()?.to_string(),
        arch: arch.to_owned(),
        vcpus: positive(info.v_cpu_info()?.default_v_cpus)?,
        memory_mib: positive(info.memory_info()?.size_in_mib)?,
        cpu_manufacturer: label(processor.manufacturer()),
        hypervisor: label(info.hypervisor().map(|it| it.as_str())),
        enis: default_card_interfaces(network)?,
        ipv4_per_eni: positive(network.ipv4_addresses_per_interface)?,
        local_nvme_gb: nvme.and_then(|it| positive(it.total_size_in_gb)),
        efas: network.efa_info().and_then(|it| positive(it.maximum_efa_interfaces)),
        network_cards: positive(network.maximum_network_cards),
        gpu: gpu(info),
        neuron: neuron(info),
        clock_mhz: processor.sustained_clock_speed_in_ghz.and_then(thousandths),
        network_mbps: thousandths(gbps),
        ebs_mbps: ebs.and_then(|it| positive(it.ebs_optimized_info()?.maximum_bandwidth_in_mbps)),
        ebs_volumes: ebs.and_then(|it| positive(it.maximum_ebs_attachments)),
        cluster_placement: info
            .placement_group_info()
            .map(|it| it.supported_strategies().contains(&PlacementGroupStrategy::Cluster))
            .filter(|is_supported| !is_supported),
        encryption_in_transit: network.encryption_in_transit_supported,
        threads_per_core: info.v_cpu_info().and_then(|it| positive(it.default_threads_per_core)),
        features: (info.nitro_enclaves_support == Some(NitroEnclavesSupport::Supported))
            .then(|| drover_ec2::ENCLAVES.to_owned())
            .into_iter()
            .chain(processor.supported_features().iter().map(ToString::to_string))
            .collect(),
        ..InstanceType::default()
    })
}

/// The VPC CNI uses only the default card.
fn default_card_interfaces(network: &NetworkInfo) -> Option<u32> {
    let index = network.default_network_card_index.unwrap_or(0);
    let card = network.network_cards().iter().find(|card| card.network_card_index == Some(index));
    positive(
        card.and_then(|card| card.maximum_network_interfaces)
            .or(network.maximum_network_interfaces),
    )
}

fn gpu(info: &InstanceTypeInfo) -> Option<Gpu> {
    let gpu = info.gpu_info()?.gpus().first()?;
    Some(Gpu {
        manufacturer: label(gpu.manufacturer()),
        name: label(gpu.name()),
        // A type with a fraction of a GPU has a count of 0, and shows it as one device.
        count: positive(gpu.count).or(positive(gpu.logical_gpu_count)).unwrap_or(1),
        memory_mib: gpu.memory_info().and_then(|it| positive(it.size_in_mib)).unwrap_or(0),
    })
}

fn neuron(info: &InstanceTypeInfo) -> Option<Neuron> {
    let device = info.neuron_info()?.neuron_devices().first()?;
    Some(Neuron {
        name: label(device.name()),
        count: positive(device.count)?,
        cores_per_device: positive(device.core_info()?.count)?,
    })
}

/// A vendor's name as the value of a label: `Radeon Pro V520` is `radeon-pro-v520`.
fn label(text: Option<&str>) -> String {
    text.unwrap_or_default().to_lowercase().replace(' ', "-")
}

fn positive(number: Option<impl TryInto<u32>>) -> Option<u32> {
    number?.try_into().ok().filter(|number| *number > 0)
}

fn thousandths(number: f64) -> Option<u32> {
    positive(Some((number * 1000.0).round() as i64))
}
