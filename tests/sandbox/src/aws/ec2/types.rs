//! Instance types, their zones and their spot prices, from drover's built-in catalog.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use drover_api::CapacityType;
use drover_planner::catalog::{Catalog, InstanceType};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::select::{Ids, Listing};
use crate::aws::wire::{Params, Refusal, Reply, date};

static CATALOG: LazyLock<Catalog> = LazyLock::new(drover_ec2::built_in_catalog);
static BY_NAME: LazyLock<BTreeMap<&str, &InstanceType>> =
    LazyLock::new(|| instance_types().iter().map(|it| (it.name.as_str(), it)).collect());
static OFFERINGS: LazyLock<Vec<(&InstanceType, &String)>> = LazyLock::new(|| {
    instance_types().iter().flat_map(|it| it.zones.iter().map(move |zone| (it, zone))).collect()
});

pub(crate) fn instance_types() -> &'static [InstanceType] {
    &CATALOG.instance_types
}

pub(crate) fn instance_type(name: &str) -> Option<&'static InstanceType> {
    BY_NAME.get(name).copied()
}

/// The architecture as EC2 spells it.
pub(super) fn architecture(it: &InstanceType) -> &'static str {
    if it.arch == "arm64" { "arm64" } else { "x86_64" }
}

pub(super) fn price(name: &str, zone: &str, capacity_type: CapacityType) -> Option<f64> {
    let it = instance_type(name)?;
    if capacity_type == CapacityType::Spot {
        it.spot.get(zone).copied()
    } else {
        Some(it.on_demand)
    }
}

pub(super) fn describe(params: &Value) -> Reply {
    const TYPES: Listing = Listing {
        set: "instanceTypeSet",
        page: 100,
        filters: &[("instance-type", "/instanceType")],
        ids: Some(Ids {
            parameter: "InstanceType",
            field: "instanceType",
            missing: "InvalidInstanceType",
        }),
    };
    TYPES.page(params, instance_types(), |it| Some(describe_one(it)))
}

/// Vendors' names are given in capitals, as many are by EC2, so that a reader must normalise them.
fn describe_one(it: &InstanceType) -> Value {
    let usage = ["on-demand"].into_iter().chain((!it.spot.is_empty()).then_some("spot"));
    let cluster = (it.cluster_placement != Some(false)).then_some("cluster");
    let strategies = cluster.into_iter().chain(["partition", "spread"]);
    let (enclaves, features): (Vec<_>, Vec<_>) =
        it.features.iter().partition(|it| *it == drover_ec2::ENCLAVES);
    let gpus = it.gpu.as_ref().map(|gpu| {
        let (name, maker) = (gpu.name.to_uppercase(), gpu.manufacturer.to_uppercase());
        json!({
            "gpus": [{"name": name, "manufacturer": maker, "count": gpu.count, "memoryInfo": {"sizeInMiB": gpu.memory_mib}}],
            "totalGpuMemoryInMiB": gpu.count * gpu.memory_mib,
        })
    });
    let neuron = it.neuron.as_ref().map(|neuron| {
        let cores = json!({"count": neuron.cores_per_device});
        json!({"neuronDevices": [{"name": neuron.name.to_uppercase(), "count": neuron.count, "coreInfo": cores}]})
    });
    json!({
        "instanceType": it.name,
        "supportedUsageClasses": usage.collect::<Value>(),
        "supportedVirtualizationTypes": ["hvm"],
        "bareMetal": it.hypervisor.is_empty(),
        "hypervisor": Some(&it.hypervisor).filter(|name| !name.is_empty()),
        "processorInfo": {
            "supportedArchitectures": [architecture(it)],
            "manufacturer": it.cpu_manufacturer.to_uppercase(),
            "supportedFeatures": features,
            "sustainedClockSpeedInGhz": it.clock_mhz.map(thousands),
        },
        "vCpuInfo": {"defaultVCpus": it.vcpus, "defaultThreadsPerCore": it.threads_per_core},
        "nitroEnclavesSupport": if enclaves.is_empty() { "unsupported" } else { "supported" },
        "memoryInfo": {"sizeInMiB": it.memory_mib},
        "instanceStorageSupported": it.local_nvme_gb.is_some(),
        "instanceStorageInfo": it.local_nvme_gb.map(|gb| json!({"totalSizeInGB": gb, "nvmeSupport": "required"})),
        "ebsInfo": {
            "ebsOptimizedSupport": if it.ebs_mbps.is_some() { "default" } else { "unsupported" },
            "ebsOptimizedInfo": it.ebs_mbps.map(|mbps| json!({"maximumBandwidthInMbps": mbps})),
            "maximumEbsAttachments": it.ebs_volumes,
        },
        "placementGroupInfo": {"supportedStrategies": strategies.collect::<Value>()},
        "networkInfo": network(it),
        "gpuInfo": gpus,
        "neuronInfo": neuron,
    })
}

fn network(it: &InstanceType) -> Value {
    let count = it.network_cards.unwrap_or(1).max(1);
    let cards = (0..count).map(|index| {
        json!({
            "networkCardIndex": index,
            "maximumNetworkInterfaces": it.enis,
            "baselineBandwidthInGbps": it.network_mbps.map(|mbps| thousands(mbps) / f64::from(count)),
        })
    });
    json!({
        "maximumNetworkInterfaces": it.enis * count,
        "maximumNetworkCards": count,
        "defaultNetworkCardIndex": 0,
        "networkCards": cards.collect::<Value>(),
        "ipv4AddressesPerInterface": it.ipv4_per_eni,
        "efaSupported": it.efas.is_some(),
        "efaInfo": it.efas.map(|efas| json!({"maximumEfaInterfaces": efas})),
        "encryptionInTransitSupported": it.encryption_in_transit,
    })
}

fn thousands(number: u32) -> f64 {
    f64::from(number) / 1000.0
}

pub(super) fn describe_offerings(params: &Value) -> Reply {
    const BY_ZONE: Listing = Listing {
        set: "instanceTypeOfferingSet",
        page: 1000,
        filters: &[("instance-type", "/instanceType"), ("location", "/location")],
        ids: None,
    };
    if params["LocationType"] != "availability-zone" {
        return Err(Refusal::invalid(
            "The sandbox serves only the LocationType availability-zone.",
        ));
    }
    BY_ZONE.page(params, &OFFERINGS, |(it, zone)| {
        Some(
            json!({"instanceType": it.name, "location": zone, "locationType": "availability-zone"}),
        )
    })
}

pub(super) fn describe_spot_prices(params: &Value) -> Reply {
    const PRICES: Listing = Listing {
        set: "spotPriceHistorySet",
        page: 1000,
        filters: &[("instance-type", "/instanceType")],
        ids: None,
    };
    const PRODUCT: &str = "Linux/UNIX";
    let products = params["ProductDescription"].texts();
    let since = date(Timestamp::now() - SignedDuration::from_hours(1));
    PRICES.page(params, &OFFERINGS, |(it, zone)| {
        let price =
            it.spot.get(*zone).filter(|_| products.is_empty() || products.contains(&PRODUCT))?;
        Some(json!({
            "instanceType": it.name,
            "availabilityZone": zone,
            "productDescription": PRODUCT,
            "spotPrice": format!("{price:.6}"),
            "timestamp": since,
        }))
    })
}
