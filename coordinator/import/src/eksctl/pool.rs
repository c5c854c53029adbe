//! The instance types, size, labels and taints of an eksctl node group.

use drover_api::labels::{ARCH, INSTANCE_TYPE, ZONE};

use crate::manifest::{Group, with_unit};
use crate::remark::Report;
use crate::tree::Node;

pub(super) fn convert(body: &mut Node, group: &mut Group, report: &mut Report) {
    types(body, group, report);
    if let Some(zones) = body.take("availabilityZones") {
        group.require(&zones.at, ZONE, "In", zones.items().iter().map(Node::text));
    }
    let on_demand =
        report.number(body.take("instancesDistribution.onDemandPercentageAboveBaseCapacity"));
    let spot = match (report.on(body.take("spot")), on_demand) {
        (Some(at), _) => at.node(100),
        (None, Some((percentage, at))) => at.node(100 - percentage as i64),
        (None, None) => body.at.node(0),
    };
    group.buy(&spot, body.take("instancesDistribution.onDemandBaseCapacity"), false, report);

    // Each size that is left out follows from the others, and all are 2 if none is given.
    let [least, desired, most] = ["minSize", "desiredCapacity", "maxSize"]
        .map(|it| body.take(it).or_else(|| body.take(&format!("scalingConfig.{it}"))));
    let usual =
        desired.clone().or(least.clone()).or(most.clone()).unwrap_or_else(|| body.at.node(2));
    group
        .pool
        .put("minNodes", Some(least.unwrap_or(usual.clone())).filter(|it| it.as_i64() != Some(0)));
    group.pool.put("limits.nodes", most.unwrap_or(usual));
    let percentage =
        body.take("updateConfig.maxUnavailablePercentage").map(|it| with_unit(it, "%"));
    group.pool.put("rollout.maxSurge", body.take("updateConfig.maxUnavailable").or(percentage));
    group.pool.put("repair.enabled", body.take("nodeRepairConfig.enabled"));

    for (key, value) in report.entries(body.take("labels")) {
        group.label(&key, value, report);
    }
    match body.take("taints") {
        // The older form is `KEY: VALUE:EFFECT`.
        Some(map) if map.is_map() => {
            for (key, it) in map.into_entries() {
                let (value, effect) = it.text().rsplit_once(':').unwrap_or(("", it.text()));
                group.pool.push(
                    "template.spec.taints",
                    it.at.node(serde_json::json!({"key": key, "value": value, "effect": effect})),
                );
            }
        }
        list => group.pool.put("template.spec.taints", list),
    }
}

fn types(body: &mut Node, group: &mut Group, report: &mut Report) {
    let mut named = ["instanceType", "instanceTypes", "instancesDistribution.instanceTypes"]
        .map(|it| body.take_items(it))
        .concat();
    named.retain(|it| it.text() != "mixed");
    if named.is_empty() && body.get("instanceSelector").is_none_or(Node::is_blank) {
        named.push(body.at.node("m5.large"));
    }
    if let Some(first) = named.first() {
        return group.require(&first.at, INSTANCE_TYPE, "In", named.iter().map(Node::text));
    }
    if let Some(vcpus) = body.take("instanceSelector.vCPUs") {
        group.require_trait(&vcpus.at, "cpu", "In", [vcpus.text()]);
    }
    if let Some(memory) = body.take("instanceSelector.memory") {
        let amount =
            memory.text().trim_end_matches(|it: char| it.is_ascii_alphabetic() || it == ' ');
        let unit = if memory.text().to_lowercase().contains('m') { 1.0 } else { 1024.0 };
        match amount.parse::<f64>() {
            Ok(amount) => {
                group.require_trait(&memory.at, "memory", "In", [(amount * unit).round()])
            }
            Err(_) => report.unusable(&memory, "a size such as 16GiB"),
        }
    }
    match body.take("instanceSelector.gpus") {
        Some(gpus) if gpus.as_i64() == Some(0) => {
            group.require_trait(&gpus.at, "gpu-count", "DoesNotExist", [""; 0])
        }
        Some(gpus) => group.require_trait(&gpus.at, "gpu-count", "In", [gpus.text()]),
        None => {}
    }
    let arch =
        body.take("instanceSelector.cpuArchitecture").unwrap_or_else(|| body.at.node("x86_64"));
    group.require(&arch.at, ARCH, "In", [arch.text().replace("x86_64", "amd64")]);
}
