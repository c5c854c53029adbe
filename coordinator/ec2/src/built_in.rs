//! The table that serves when AWS cannot be asked.

use std::collections::HashMap;
use std::sync::LazyLock;

use drover_cloud::catalog::{Catalog, Gpu, InstanceType, Neuron};

const REGION: &str = "us-east-1";
const DATE: &str = "2026-07";
/// A comment, a row of headings, then a type a line. `-` marks what a type does not have.
const TABLE: &str = include_str!("us-east-1.tsv");

pub const ENCLAVES: &str = "nitro-enclaves";
pub(crate) const NESTED_VIRTUALIZATION: &str = "nested-virtualization";
pub(crate) const SEV_SNP: &str = "amd-sev-snp";
/// The letter of each in the table.
const FEATURES: [(char, &str); 3] = [('e', ENCLAVES), ('n', NESTED_VIRTUALIZATION), ('s', SEV_SNP)];

/// The type itself, or this table's if its catalog says nothing of threads and features.
pub(crate) fn with_processor(it: &InstanceType) -> &InstanceType {
    static CATALOG: LazyLock<Catalog> = LazyLock::new(built_in_catalog);
    if it.threads_per_core.is_some() { it } else { CATALOG.get(&it.name).unwrap_or(it) }
}

/// AWS's published figures for three zones of us-east-1. Spot prices are estimates: the list
/// price less the typical saving.
pub fn built_in_catalog() -> Catalog {
    Catalog {
        version: Catalog::VERSION,
        region: REGION.to_owned(),
        date: Some(DATE.to_owned()),
        borrowed_from: None,
        instance_types: TABLE.lines().skip(2).filter_map(row).collect(),
    }
}

/// How many pods with security groups of their own a node of this type can run. No API tells.
pub fn branch_interfaces(instance_type: &str) -> Option<u32> {
    static BY_TYPE: LazyLock<HashMap<&str, u32>> = LazyLock::new(|| {
        let ends = |line: &'static str| {
            Some((line.split_once('\t')?.0, line.rsplit_once('\t')?.1.parse().ok()?))
        };
        TABLE.lines().filter_map(ends).collect()
    });
    BY_TYPE.get(instance_type).copied()
}

fn row(line: &str) -> Option<InstanceType> {
    let mut cells = line.split('\t');
    let mut cell = || cells.next().filter(|it| *it != "-");
    let mut it = InstanceType {
        name: cell()?.to_owned(),
        arch: cell()?.to_owned(),
        vcpus: parsed(cell())?,
        memory_mib: parsed(cell())?,
        cpu_manufacturer: cell()?.to_owned(),
        hypervisor: cell().unwrap_or_default().to_owned(),
        enis: parsed(cell())?,
        ipv4_per_eni: parsed(cell())?,
        local_nvme_gb: parsed(cell()),
        efas: parsed(cell()),
        gpu: cell().and_then(gpu),
        neuron: cell().and_then(neuron),
        zones: cell()?.chars().map(|letter| format!("{REGION}{letter}")).collect(),
        on_demand: parsed(cell())?,
        ..InstanceType::default()
    };
    if let Some(saving) = parsed::<f64>(cell()) {
        let price = (it.on_demand * (100.0 - saving) * 1e3).round() / 1e5;
        it.spot = it.zones.iter().map(|zone| (zone.clone(), price)).collect();
    }
    let no_cluster_group = it.is_burstable()
        || it.family().ends_with("-flex")
        || ["c1", "m1", "m2", "m3", "vt1"].contains(&it.family());
    Some(InstanceType {
        cluster_placement: no_cluster_group.then_some(false),
        interruption_band: parsed(cell()),
        clock_mhz: parsed(cell()),
        network_mbps: parsed(cell()),
        ebs_mbps: parsed(cell()),
        ebs_volumes: parsed(cell()),
        encryption_in_transit: parsed(cell()),
        network_cards: parsed(cell()),
        threads_per_core: parsed(cell()),
        features: (cell().unwrap_or_default().chars())
            .filter_map(|letter| Some(FEATURES.iter().find(|it| it.0 == letter)?.1.to_owned()))
            .collect(),
        ..it
    })
}

fn parsed<T: std::str::FromStr>(cell: Option<&str>) -> Option<T> {
    cell?.parse().ok()
}

fn gpu(cell: &str) -> Option<Gpu> {
    let mut parts = cell.split('/');
    Some(Gpu {
        manufacturer: parts.next()?.to_owned(),
        name: parts.next()?.to_owned(),
        count: parsed(parts.next())?,
        memory_mib: parsed(parts.next())?,
    })
}

fn neuron(cell: &str) -> Option<Neuron> {
    let mut parts = cell.split('/');
    Some(Neuron {
        name: parts.next()?.to_owned(),
        count: parsed(parts.next())?,
        cores_per_device: parsed(parts.next())?,
    })
}

#[cfg(test)]
mod tests {
    use drover_api::labels::INSTANCE_PREFIX;

    use super::*;

    #[test]
    fn every_row_of_the_table_is_read() {
        let catalog = crate::built_in_catalog();
        assert_eq!(catalog.instance_types.len(), TABLE.lines().count() - 2);
        let large = catalog.get("m5.large").unwrap();
        assert_eq!((large.on_demand, large.spot["us-east-1b"]), (0.096, 0.03264));
        assert_eq!(catalog.get("trn1.32xlarge").unwrap().neuron.as_ref().unwrap().count, 16);
        assert_eq!(catalog.get("p5.48xlarge").unwrap().network_cards, Some(32));
    }

    fn traits(name: &str, traits: &[&str]) -> Vec<String> {
        let labels = crate::built_in_catalog().get(name).unwrap().labels();
        let value = |name| labels.get(&format!("{INSTANCE_PREFIX}{name}")).cloned();
        traits.iter().map(|name| value(name).unwrap_or_else(|| "absent".into())).collect()
    }

    #[test]
    fn a_name_gives_category_generation_family_and_size() {
        let parts = ["category", "generation", "family", "size"];
        assert_eq!(traits("g4dn.8xlarge", &parts), ["g", "4", "g4dn", "8xlarge"]);
        assert_eq!(traits("inf2.xlarge", &parts), ["inf", "2", "inf2", "xlarge"]);
        assert_eq!(traits("u-6tb1.56xlarge", &parts), ["u", "1", "u-6tb1", "56xlarge"]);
        assert_eq!(traits("u7i-12tb.224xlarge", &parts[..2]), ["u", "7"]);
    }

    #[test]
    fn a_label_that_does_not_apply_is_absent() {
        let hardware = ["gpu-count", "gpu-name", "accelerator-name", "local-nvme"];
        assert_eq!(traits("m5.large", &hardware), ["absent"; 4]);
        assert_eq!(traits("g4dn.12xlarge", &hardware), ["4", "t4", "absent", "900"]);
    }
}
