//! The size, types, purchase and replacement of a kOps group.

use drover_api::Quantity;
use drover_api::labels::{INSTANCE_TYPE, ZONE};

use super::cluster::Cluster;
use crate::manifest::{EXPIRE_AFTER, Group};
use crate::ocean;
use crate::remark::Report;
use crate::tree::Node;

/// kOps's default for both `minSize` and `maxSize`.
const DEFAULT_SIZE: i64 = 2;

pub(super) fn convert(
    spec: &mut Node,
    labels: &mut Node,
    cluster: &Cluster,
    group: &mut Group,
    report: &mut Report,
) {
    let by_karpenter = spec.take("manager").is_some_and(|it| it.text() == "Karpenter");
    for (key, value) in report.entries(spec.take("nodeLabels")) {
        group.label(&key, value, report);
    }
    for text in spec.take_items("taints") {
        group.pool.push("template.spec.taints", taint(&text, report));
    }
    if let Some(zones) = spec.take("zones").filter(|it| !it.is_blank()) {
        group.require(&zones.at.clone(), ZONE, "In", zones.into_items().iter().map(Node::text));
    }
    let mut mixed = spec.take("mixedInstancesPolicy");
    types(spec, mixed.as_mut(), by_karpenter, group, report);
    let buys_spot = purchase(spec, mixed.as_mut(), labels, group, report);
    spec.put("mixedInstancesPolicy", mixed);
    let replace = report.on(spec.take("capacityRebalance")).map(|at| at.node("Replace"));
    group
        .pool
        .put("spot.onRebalance", replace.or(cluster.on_rebalance.clone()).filter(|_| buys_spot));
    size(spec, by_karpenter, &mut group.pool, report);
    warm_pool(spec, cluster, &mut group.pool, report);
    group.pool.put(EXPIRE_AFTER, spec.take("maxInstanceLifetime").filter(|it| it.text() != "0s"));
    group.pool.put(
        "disruption.consolidateAfter",
        cluster.scale_down_after.clone().unwrap_or_else(|| spec.at.node("10m")),
    );
    rolling_update(spec, cluster, by_karpenter, group, report);
    ocean_labels(labels, group, report);
}

/// `key=value:Effect`, `key:Effect` or `key`.
pub(super) fn taint(text: &Node, report: &mut Report) -> Node {
    let (pair, effect) = text.text().rsplit_once(':').unwrap_or_else(|| {
        report.changed(&text.at, "a taint needs an effect, and this one gets NoSchedule");
        (text.text(), "NoSchedule")
    });
    let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
    let part = |part: &str| Some(text.at.node(part.trim())).filter(|it| !it.is_blank());
    text.at.object([("key", part(key)), ("value", part(value)), ("effect", part(effect))])
}

fn types(
    spec: &mut Node,
    mut mixed: Option<&mut Node>,
    by_karpenter: bool,
    group: &mut Group,
    report: &mut Report,
) {
    let machine_type = spec.take("machineType");
    let listed = mixed.as_mut().and_then(|it| it.take("instances")).filter(|it| !it.is_blank());
    if let Some(wanted) = mixed.as_mut().and_then(|it| it.get_mut("instanceRequirements")) {
        instance_requirements(wanted, group, report);
        if listed.is_none() {
            machine_type.inspect(|it| report.dropped(&it.at, "instanceRequirements overrides it"));
            return;
        }
    }
    mixed.and_then(|it| it.slot("instanceRequirements"));
    if let (Some(_), Some(overridden)) = (&listed, &machine_type) {
        report.dropped(&overridden.at, "mixedInstancesPolicy.instances overrides it");
    }
    let Some(types) = listed.or(machine_type) else {
        if !by_karpenter {
            report.note(
                &spec.at,
                "no machineType is named, so the pool has kOps's default, t3.medium",
            );
            group.require(&spec.at, INSTANCE_TYPE, "In", ["t3.medium"]);
        }
        return;
    };
    let (at, types) = (types.at.clone(), types.into_items());
    if types.iter().all(|it| it.text().contains('.') || it.is_open()) {
        group.require(
            &at,
            INSTANCE_TYPE,
            "In",
            types.iter().flat_map(|it| it.text().split(',')).map(str::trim),
        );
    } else {
        report.dropped(&at, "this is no EC2 instance type, so the pool allows all");
    }
}

fn instance_requirements(wanted: &mut Node, group: &mut Group, report: &mut Report) {
    for (name, unit) in [("cpu", 1), ("memory", 1 << 20)] {
        for (bound, operator) in [("min", "Gte"), ("max", "Lte")] {
            let Some(amount) = wanted.take(&format!("{name}.{bound}")) else { continue };
            match amount.text().parse::<Quantity>() {
                Ok(quantity) => {
                    group.require_trait(&amount.at, name, operator, [quantity.units() / unit])
                }
                Err(_) => report.unusable(&amount, "a quantity such as 4 or 16Gi"),
            }
        }
    }
    let (patterns, names): (Vec<_>, Vec<_>) = wanted
        .take_items("excludedInstanceTypes")
        .into_iter()
        .partition(|it| it.text().contains('*'));
    if let Some(first) = names.first() {
        group.require(&first.at, INSTANCE_TYPE, "NotIn", names.iter().map(Node::text));
    }
    for pattern in patterns {
        let is_word = |text: &&str| text.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let family = pattern.text().strip_suffix(".*").filter(is_word).map(|it| ("family", it));
        let size = pattern.text().strip_prefix("*.").filter(is_word).map(|it| ("size", it));
        let category = pattern
            .text()
            .strip_suffix('*')
            .filter(|it| it.chars().all(char::is_alphabetic))
            .map(|it| ("category", it));
        match family.or(size).or(category) {
            Some((name, value)) => group.require_trait(&pattern.at, name, "NotIn", [value]),
            None => report.dropped(
                &pattern.at,
                "a requirement takes no wildcard; list the families under NotIn",
            ),
        }
    }
}

/// Says whether the pool may buy spot.
fn purchase(
    spec: &Node,
    mixed: Option<&mut Node>,
    labels: &mut Node,
    group: &mut Group,
    report: &mut Report,
) -> bool {
    let is_mixed = mixed.is_some();
    let [base, on_demand] = mixed
        .map(|it| ["onDemandBase", "onDemandAboveBase"].map(|field| it.take(field)))
        .unwrap_or_default();
    let above = report.number(on_demand).map(|(percentage, at)| at.node(100 - percentage as i64));
    let bid = spec.get("maxPrice").filter(|_| !is_mixed).map(|it| it.at.node(100));
    let by_ocean = labels.remove("spotinst.io/spot-percentage");
    // An Auto Scaling group never falls back to on-demand, while Ocean does unless told not to.
    let fallback = report
        .flag(labels.remove("spotinst.io/fallback-to-ondemand"))
        .map_or(by_ocean.is_some(), |(on, _)| on);
    let spot = by_ocean.or(above).or(bid).unwrap_or_else(|| spec.at.node(0));
    group.buy(&spot, base, fallback, report);
    spot.as_i64() != Some(0)
}

fn size(spec: &mut Node, by_karpenter: bool, pool: &mut Node, report: &mut Report) {
    let (mut least, mut most) = (spec.take("minSize"), spec.take("maxSize"));
    if !by_karpenter {
        let known =
            |size: &Option<Node>| size.as_ref().and_then(Node::as_i64).unwrap_or(DEFAULT_SIZE);
        least = least.or_else(|| Some(spec.at.node(known(&most).min(DEFAULT_SIZE))));
        most = most.or_else(|| Some(spec.at.node(known(&least).max(DEFAULT_SIZE))));
    }
    pool.put("limits.nodes", most);
    let priority = spec.take("autoscalePriority");
    if let Some((false, at)) = report.flag(spec.take("autoscale")) {
        report.changed(&at, "the pool has exactly minSize nodes, as replicas");
        return pool.put("replicas", least);
    }
    pool.put("minNodes", least.filter(|it| it.as_i64() != Some(0)));
    if let Some((priority, at)) = report.number(priority).filter(|(priority, _)| *priority > 0.0) {
        if priority > 100.0 {
            report
                .changed(&at, "the weight is 100, which is the most; check the order of the pools");
        }
        pool.put("weight", at.node(priority.min(100.0) as i64));
    }
}

fn warm_pool(spec: &mut Node, cluster: &Cluster, pool: &mut Node, report: &mut Report) {
    let Some(mut warm) = cluster.merged(spec, "warmPool") else { return };
    let (least, most) =
        (warm.take("minSize"), warm.take("maxSize").or(pool.get("limits.nodes").cloned()));
    if most.as_ref().and_then(Node::as_i64) == Some(0) {
        return;
    }
    pool.put("warmPool", warm.at.object([("minSize", least), ("maxSize", most)]));
    report.changed(&warm.at, "no instance is kept warm while the class is of family Custom, as drover cannot hold nodeup's kubelet back");
    report.rest(&warm, super::REASONS);
}

fn rolling_update(
    spec: &mut Node,
    cluster: &Cluster,
    by_karpenter: bool,
    group: &mut Group,
    report: &mut Report,
) {
    let written = cluster.merged(spec, "rollingUpdate");
    if by_karpenter && written.is_none() {
        return;
    }
    let mut update = written.unwrap_or_else(|| spec.at.map());
    let surge = update.take("maxSurge").unwrap_or_else(|| update.at.node(1));
    let no_surge = matches!(surge.text(), "0" | "0%");
    let unavailable = update.take("maxUnavailable").or_else(|| no_surge.then(|| update.at.node(1)));
    // kOps replaces nodes only on `kops rolling-update`.
    let trigger = Some(update.at.node("Manual"));
    group.pool.put(
        "rollout",
        update.at.object([
            ("trigger", trigger),
            ("maxSurge", Some(surge)),
            ("maxUnavailable", unavailable),
        ]),
    );
    group.limit_scale_down(&update.at, "10%");
    if let Some((false, at)) = report.flag(update.take("drainAndTerminate")) {
        report.dropped(&at, "a roll always drains and terminates the old nodes; none starts until `drover rollout start`");
    }
    report.rest(&update, &[]);
}

/// The labels by which kOps drives Spot Ocean.
fn ocean_labels(labels: &mut Node, group: &mut Group, report: &mut Report) {
    if let Some(at) = report.on(labels.remove("spotinst.io/restrict-scale-down")) {
        group.pool.put("disruption.consolidationPolicy", at.node("WhenEmpty"));
    }
    let names = [
        ("num-of-units", "num_of_units"),
        ("cpu-per-unit", "cpu_per_unit"),
        ("mem-per-unit", "memory_per_unit"),
        ("gpu-per-unit", "gpu_per_unit"),
    ];
    let block = names.map(|(label, field)| {
        (field, labels.remove(&format!("spotinst.io/autoscaler-headroom-{label}")))
    });
    ocean::headroom(labels.at.object(block), &mut group.pool, report);
}
