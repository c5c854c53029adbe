//! Ocean's lists and filters of instance types and of Azure's sizes, as requirements.

use drover_api::labels::{ARCH, INSTANCE_TYPE};

use super::azure;
use crate::Knowledge;
use crate::manifest::Group;
use crate::remark::Report;
use crate::tree::{Node, Origin};

const METAL: [&str; 7] =
    ["metal", "metal-12xl", "metal-16xl", "metal-24xl", "metal-32xl", "metal-48xl", "metal-96xl"];
/// Every number of GPUs that an instance type has.
const GPU_COUNTS: [u32; 5] = [1, 2, 4, 8, 16];
/// How the name of each purpose starts, on AWS and on Azure, and the categories that serve it.
const PURPOSES: [(&str, &[&str]); 6] = [
    ("general", &["a", "m", "t"]),
    ("compute", &["c", "hpc"]),
    ("memory", &["r", "u", "x", "z"]),
    ("storage", &["d", "h", "i", "im", "is"]),
    ("accelerated", &["dl", "f", "g", "gr", "inf", "p", "trn", "vt"]),
    ("gpu", &["g", "gr", "p"]),
];

pub(super) fn convert(
    body: &mut Node,
    from_state: bool,
    knowledge: &Knowledge,
    group: &mut Group,
    report: &mut Report,
) {
    for (field, operator) in [("instance_types", "In"), ("whitelist", "In"), ("blacklist", "NotIn")]
    {
        if let Some(types) = body.take(field).filter(|it| !it.is_blank()) {
            group.require(
                &types.at.clone(),
                INSTANCE_TYPE,
                operator,
                types.into_items().iter().map(Node::text),
            );
        }
    }
    for mut filters in ["filters", "instance_types_filters"].map(|it| body.take_items(it)).concat()
    {
        if let Some((false, _)) = report.flag(filters.take("enable")) {
            report.sum_up(
                &mut filters,
                |_| true,
                "filters that the module ignores without instance_types_filters_enable",
            );
            continue;
        }
        ranges(&mut filters, group, report);
        gpus(&mut filters, from_state, group, report);
        kinds(&mut filters, group, report);
        for (field, operator) in [("include_families", "In"), ("exclude_families", "NotIn")] {
            if let Some((at, patterns)) = words(&mut filters, field, report) {
                families(&at, &patterns, operator, knowledge, group, report);
            }
        }
        series(&mut filters, group, report);
        report.rest(&filters, super::REASONS);
    }
}

/// Takes a list, in lower case, unless it is empty or not known.
fn words(filters: &mut Node, field: &str, report: &mut Report) -> Option<(Origin, Vec<String>)> {
    let list = filters.take(field).filter(|it| !it.is_blank())?;
    let (at, items) = (list.at.clone(), list.into_items());
    if let Some(unknown) = items.iter().find(|it| it.is_open() || it.as_str().is_none()) {
        report.unusable(unknown, "a list of names");
        return None;
    }
    Some((at, items.iter().map(|it| it.text().to_lowercase()).collect()))
}

fn ranges(filters: &mut Node, group: &mut Group, report: &mut Report) {
    for (field, name, scale) in [
        ("vcpu", "cpu", 1.0),
        ("memory_gib", "memory", 1024.0),
        ("network_performance", "network-bandwidth", 1000.0),
    ] {
        for (bound, operator) in [("min", "Gte"), ("max", "Lte")] {
            match filters.take(&format!("{bound}_{field}")) {
                Some(open) if open.is_open() && field == "vcpu" => {
                    group.require_trait(&open.at, name, operator, [open.text()])
                }
                limit => {
                    if let Some((limit, at)) =
                        report.number(limit).filter(|(limit, _)| *limit > 0.0)
                    {
                        group.require_trait(&at, name, operator, [(limit * scale).round()]);
                    }
                }
            }
        }
    }
}

/// A type with no GPU lacks the label, and so fails any comparison. An upper bound must let it pass.
fn gpus(filters: &mut Node, from_state: bool, group: &mut Group, report: &mut Report) {
    if let Some((least, at)) =
        report.number(filters.take("min_gpu")).filter(|(least, _)| *least > 0.0)
    {
        group.require_trait(&at, "gpu-count", "Gte", [least.ceil()]);
    }
    if let Some((most, at)) = report.number(filters.take("max_gpu")) {
        let more: Vec<_> =
            GPU_COUNTS.into_iter().filter(|count| f64::from(*count) > most).collect();
        if from_state && most == 0.0 {
            report.dropped(&at, "in Terraform's state, 0 may mean unset; to rule out GPUs, require that instance-gpu-count DoesNotExist");
        } else if most == 0.0 {
            group.require_trait(&at, "gpu-count", "DoesNotExist", [""; 0]);
        } else if !more.is_empty() {
            group.require_trait(&at, "gpu-count", "NotIn", more);
        }
    }
    if let Some((at, names)) = words(filters, "gpu_types", report) {
        group.require_trait(
            &at,
            "gpu-name",
            "In",
            names.iter().filter_map(|it| it.rsplit('-').next()),
        );
    }
}

fn kinds(filters: &mut Node, group: &mut Group, report: &mut Report) {
    if let Some((at, names)) = words(filters, "architectures", report) {
        let has = |arm: bool| names.iter().any(|it| it.starts_with("arm") == arm);
        group.require(
            &at,
            ARCH,
            "In",
            [(false, "amd64"), (true, "arm64")]
                .into_iter()
                .filter(|(arm, _)| has(*arm))
                .map(|(_, it)| it),
        );
        if let [only] = names.as_slice()
            && only == "intel64"
        {
            group.require_trait(&at, "cpu-manufacturer", "In", ["intel"]);
        }
    }
    for (at, names) in
        ["categories", "vm_types"].map(|field| words(filters, field, report)).into_iter().flatten()
    {
        let purposes: Option<Vec<_>> = names
            .iter()
            .map(|name| PURPOSES.iter().find(|(start, _)| name.starts_with(start)))
            .collect();
        match purposes {
            Some(purposes) => group.require_trait(
                &at,
                "category",
                "In",
                purposes.iter().flat_map(|(_, categories)| *categories),
            ),
            None => report.dropped(&at, "drover does not know one of these categories"),
        }
    }
    if let Some((at, names)) = words(filters, "hypervisor", report) {
        group.require_trait(&at, "hypervisor", "In", names);
    }
    if let Some(at) = report.on(filters.take("exclude_metal")) {
        group.require_trait(&at, "size", "NotIn", METAL);
    }
    match words(filters, "disk_types", report) {
        Some((at, names)) if names == ["ebs"] => {
            group.require_trait(&at, "local-nvme", "DoesNotExist", [""; 0])
        }
        Some((at, names)) if !names.iter().any(|it| it == "ebs") => {
            report.changed(
                &at,
                "the pool requires local NVMe disks, the only kind that a label tells",
            );
            group.require_trait(&at, "local-nvme", "Exists", [""; 0]);
        }
        _ => {}
    }
}

fn families(
    at: &Origin,
    patterns: &[String],
    operator: &str,
    knowledge: &Knowledge,
    group: &mut Group,
    report: &mut Report,
) {
    let patterns: Vec<_> = patterns.iter().map(|it| it.trim_end_matches(".*")).collect();
    let is_category = |pattern: &str| {
        pattern.trim_end_matches('*').chars().all(|c| c.is_ascii_alphabetic()) && pattern != "*"
    };
    if patterns.iter().all(|it| is_category(it)) {
        return group.require_trait(
            at,
            "category",
            operator,
            patterns.iter().map(|it| it.trim_end_matches('*')),
        );
    }
    let mut names = Vec::new();
    for pattern in patterns {
        if pattern.contains('*') || is_category(pattern) {
            let pattern =
                if pattern.contains('*') { pattern.to_owned() } else { format!("{pattern}*") };
            names
                .extend((knowledge.families)().into_iter().filter(|family| fits(&pattern, family)));
            report.changed(at, "wildcards are replaced by the families that drover knows today; add newer ones yourself");
        } else {
            names.push(pattern.to_owned());
        }
    }
    if names.is_empty() {
        report.dropped(at, "no family that drover knows matches");
    } else {
        group.require_trait(at, "family", operator, names);
    }
}

/// Whether a name matches a pattern that has at least one `*`.
fn fits(pattern: &str, name: &str) -> bool {
    let mut parts = pattern.split('*');
    let (first, last) = (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default());
    let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
    middle
        .and_then(|middle| parts.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1)))
        .is_some()
}

fn series(filters: &mut Node, group: &mut Group, report: &mut Report) {
    if let Some((at, names)) = words(filters, "series", report) {
        let categories = azure::categories(names.iter().map(String::as_str));
        if categories.is_empty() {
            report.dropped(&at, "drover does not know these series");
        } else {
            report.changed(
                &at,
                format_args!(
                    "Azure's series become the EC2 categories of the same purpose: {}",
                    categories.join(", ")
                ),
            );
            group.require_trait(&at, "category", "In", categories);
        }
    }
    if let Some((at, names)) = words(filters, "exclude_series", report) {
        // To rule out one series of many is not to rule out their purpose. Burstable ones are a kind of their own.
        if names.iter().any(|it| it.starts_with('b')) {
            group.require_trait(&at, "category", "NotIn", ["t"]);
            report.changed(
                &at,
                "the burstable category t is ruled out; no other series has one counterpart on EC2",
            );
        } else {
            report.dropped(&at, "no such series has one counterpart on EC2");
        }
    }
    report.sum_up(
        filters,
        |key| ["accelerated_networking", "disk_performance", "min_disk", "min_nics"].contains(&key),
        azure::ONLY_THERE,
    );
}
