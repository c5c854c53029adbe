//! The size, headroom, spot share, scale-down and rolls of an Ocean group.

use serde_json::json;

use crate::manifest::{Group, with_unit};
use crate::remark::Report;
use crate::tree::Node;

const MANUAL_HEADROOM: [&str; 3] =
    ["autoscale_headrooms", "headrooms", "autoscaler.autoscale_headroom"];
const AUTOMATIC_HEADROOM: [&str; 4] = [
    "autoscale_headrooms_automatic.auto_headroom_percentage",
    "auto_headroom_percentage",
    "autoscaler.auto_headroom_percentage",
    "autoscaler.autoscale_headroom.automatic.percentage",
];
const BOTH_HEADROOMS: &str = "autoscaler.enable_automatic_and_manual_headroom";
/// Ocean's schedules have a start only, and a window needs an end. A roll that outlasts it resumes in the next.
const ROLL_WINDOW: &str = "4h";

pub(super) fn convert(
    body: &mut Node,
    template_only: bool,
    group: &mut Group,
    report: &mut Report,
) {
    if template_only {
        body.take_any(&[
            "autoscaler.autoscale_is_auto_config",
            "autoscaler.autoscale_is_enabled",
            BOTH_HEADROOMS,
        ]);
        body.take_any(&AUTOMATIC_HEADROOM);
    } else {
        size(body, &mut group.pool, report);
        headrooms(body, &mut group.pool, report);
    }
    let spot = body
        .take_any(&["strategy.spot_percentage", "spot_percentage"])
        .unwrap_or_else(|| body.at.node(100));
    let fallback = report.flag(body.take("fallback_to_ondemand")).is_none_or(|(on, _)| on);
    group.buy(&spot, None, fallback, report);
    let drain = body.take_any(&["strategy.draining_timeout", "draining_timeout"]).filter(is_some);
    group.pool.put("template.spec.terminationGracePeriod", drain.map(|it| with_unit(it, "s")));
    if let Some(at) = report.on(body.take("restrict_scale_down")) {
        group.pool.put("disruption.consolidationPolicy", at.node("WhenEmpty"));
    }
    let at_once = body.take_any(&[
        "autoscale_down.max_scale_down_percentage",
        "autoscaler.autoscale_down.max_scale_down_percentage",
    ]);
    let (percentage, at) =
        report.number(at_once.filter(is_some)).unwrap_or((10.0, body.at.clone()));
    group.limit_scale_down(&at, &format!("{}%", percentage.ceil()));
    group.pool.put("repair.enabled", body.take("health.should_replace_unhealthy_instances"));
    rolls(body, &mut group.pool, report);
}

/// Terraform's state has 0 for a number that was not set.
fn is_some(number: &Node) -> bool {
    number.as_f64() != Some(0.0)
}

fn size(body: &mut Node, pool: &mut Node, report: &mut Report) {
    if let Some(whole) =
        ["max_size", "min_size", "autoscaler.resource_limits"].iter().find_map(|it| body.get(it))
    {
        report.changed(&whole.at, "the cluster's size and limits now count this pool's nodes alone, not those of its groups");
    }
    pool.put(
        "minNodes",
        body.take_any(&["resource_limits.min_instance_count", "min_count", "min_size"])
            .filter(is_some),
    );
    pool.put(
        "limits.nodes",
        body.take_any(&["resource_limits.max_instance_count", "max_count", "max_size"]),
    );
    pool.put("limits.cpu", body.take("autoscaler.resource_limits.max_vcpu").filter(is_some));
    let memory = body.take("autoscaler.resource_limits.max_memory_gib").filter(is_some);
    pool.put("limits.memory", memory.map(|it| with_unit(it, "Gi")));
    if let Some((false, at)) = report.flag(body.take("autoscaler.autoscale_is_enabled")) {
        report.changed(&at, "drover scales the pool; for a fixed size, set replicas");
    }
}

/// A cluster's automatic headroom, as a percentage of all requests.
fn cluster_percentage(cluster: &Node) -> Option<Node> {
    let switches = [
        "autoscaler.autoscale_is_auto_config",
        "autoscaler.autoscale_headroom.automatic.is_enabled",
    ];
    let percentage = AUTOMATIC_HEADROOM.iter().find_map(|it| cluster.get(it)).cloned();
    match switches.iter().find_map(|it| cluster.get(it)) {
        Some(switch) if switch.as_bool() == Some(false) => None,
        Some(switch) => percentage.or_else(|| Some(switch.at.node(5))),
        None => percentage,
    }
    .filter(is_some)
}

/// The same percentage of each pool's requests adds up to that of the cluster's.
pub(super) fn inherit_headroom(group: &mut Node, cluster: &Node, report: &mut Report) {
    let Some(percentage) = cluster_percentage(cluster) else { return };
    if AUTOMATIC_HEADROOM.iter().filter_map(|it| group.get(it)).any(is_some) {
        return report.changed(
            &percentage.at,
            "a group that has a percentage of its own does not get this one as well",
        );
    }
    group.take_any(&AUTOMATIC_HEADROOM);
    group.put("auto_headroom_percentage", percentage);
    group.put(BOTH_HEADROOMS, cluster.get(BOTH_HEADROOMS).cloned());
}

fn headrooms(body: &mut Node, pool: &mut Node, report: &mut Report) {
    let automatic = cluster_percentage(body);
    body.take_any(&AUTOMATIC_HEADROOM);
    body.take_any(&[
        "autoscaler.autoscale_is_auto_config",
        "autoscaler.autoscale_headroom.automatic.is_enabled",
    ]);
    let both = report.on(body.take(BOTH_HEADROOMS)).is_some();
    for block in MANUAL_HEADROOM.map(|it| body.take_items(it)).concat() {
        headroom(block, pool, report);
    }
    let Some(percentage) = automatic else { return };
    if pool.get("headroom").is_some() && !both {
        report.changed(&percentage.at, "drover keeps both this and the manual headroom, where Ocean may have ignored the manual one; remove either");
    }
    pool.push("headroom", percentage.at.clone().object([("percentage", Some(percentage))]));
}

/// Adds a block of spare units to a pool, unless it holds nothing.
pub(crate) fn headroom(mut block: Node, pool: &mut Node, report: &mut Report) {
    let units = block.take("num_of_units").filter(is_some);
    let mut requests = block.at.map();
    for (field, resource, unit) in [
        ("cpu_per_unit", "cpu", "m"),
        ("memory_per_unit", "memory", "Mi"),
        ("gpu_per_unit", "nvidia.com/gpu", ""),
    ] {
        if let (Some(amount), Some(slot)) =
            (block.take(field).filter(is_some), requests.slot(resource))
        {
            *slot = with_unit(amount, unit);
        }
    }
    match (units, requests.is_blank()) {
        (Some(units), false) => pool.push(
            "headroom",
            block.at.object([("units", Some(units)), ("requests", Some(requests))]),
        ),
        (Some(units), true) => report.dropped(&units.at, "its units have no size"),
        (None, false) => report.dropped(&requests.at, "the headroom has no units"),
        (None, true) => {}
    }
    report.rest(&block, &[]);
}

fn rolls(body: &mut Node, pool: &mut Node, report: &mut Report) {
    let automatic = report.on(body.take("update_policy.should_roll")).is_some();
    let scheduled = scheduled_rolls(body, automatic, pool, report);
    pool.set("rollout.trigger", if automatic || scheduled { "Automatic" } else { "Manual" });
    let mut take = |field: &str| body.take(&format!("update_policy.roll_config.{field}"));
    pool.put(
        "rollout.maxSurge",
        take("batch_size_percentage").filter(is_some).map(|it| with_unit(it, "%")),
    );
    pool.put("rollout.minHealthyPercentage", take("batch_min_healthy_percentage").filter(is_some));
    let respects = [
        ("respect_pdb", "respectPodDisruptionBudgets"),
        ("respect_restrict_scale_down", "respectDoNotDisrupt"),
    ];
    let mut unset = Vec::new();
    for (from, to) in respects {
        match take(from) {
            None => unset.push(to),
            respect => pool.put(&format!("rollout.{to}"), respect),
        }
    }
    if !unset.is_empty() {
        report.changed(&body.at, format_args!("a roll waits for pods that Ocean's would have evicted; to push on, set to false: rollout.{}", unset.join(", rollout.")));
    }
}

/// Says whether outdated nodes are replaced on a schedule.
fn scheduled_rolls(body: &mut Node, automatic: bool, pool: &mut Node, report: &mut Report) -> bool {
    for task in ["scheduled_task.tasks", "scheduling.tasks"]
        .map(|it| body.take_items(it))
        .concat()
        .iter()
        .filter(|it| it.get("is_enabled").and_then(Node::as_bool) != Some(false))
    {
        match task.get("cron_expression").filter(|_| task.str_at("task_type") == "clusterRoll") {
            Some(_) if automatic => report.dropped(&task.at, "outdated nodes are rolled at once; to renew all nodes regularly, set expireAfter"),
            Some(cron) => {
                pool.push("disruption.windows", cron.at.node(json!({"schedule": cron.text(), "duration": ROLL_WINDOW, "reasons": ["Drifted"]})));
                report.changed(&task.at, format_args!("it becomes a window of {ROLL_WINDOW} in which outdated nodes are rolled by the pool's own roll settings; to renew all nodes, set expireAfter"));
            }
            None => report.dropped(&task.at, "only clusterRoll has a counterpart; for new images, select them by an alias or a name"),
        }
    }
    pool.get("disruption.windows").is_some()
}
