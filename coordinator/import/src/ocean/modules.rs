//! Calls of Spot's Terraform modules, as the resources that those modules make.

use super::{AKS_CLUSTER, AKS_GROUP, AWS_CLUSTER, AWS_GROUP};
use crate::remark::Report;
use crate::terraform::Resource;
use crate::tree::Node;

struct Module {
    /// What its registry address, its repository and its usual folder all contain.
    source: &'static str,
    resource: &'static str,
    /// The defaults of its variables, where they differ from the resource's.
    defaults: &'static [(&'static str, &'static str)],
}

/// A name that contains another comes first.
const MODULES: [Module; 4] = [
    Module {
        source: "ocean-aws-k8s-vng",
        resource: AWS_GROUP,
        defaults: &[
            ("spot_percentage", "100"),
            ("draining_timeout", "300"),
            ("http_tokens", "optional"),
            ("should_roll", "false"),
            ("batch_size_percentage", "20"),
        ],
    },
    Module {
        source: "ocean-aks-np-k8s-vng",
        resource: AKS_GROUP,
        defaults: &[
            ("spot_percentage", "100"),
            ("fallback_to_ondemand", "true"),
            ("should_roll", "false"),
            ("respect_pdb", "true"),
            ("batch_size_percentage", "20"),
            ("batch_min_healthy_percentage", "50"),
        ],
    },
    Module {
        source: "ocean-aws-k8s",
        resource: AWS_CLUSTER,
        defaults: &[
            ("min_size", "1"),
            ("max_size", "1000"),
            ("draining_timeout", "120"),
            ("http_tokens", "optional"),
            ("autoscale_is_auto_config", "true"),
            ("associate_public_ip_address", "false"),
            ("should_roll", "false"),
            ("batch_size_percentage", "20"),
        ],
    },
    Module { source: "ocean-aks-np-k8s", resource: AKS_CLUSTER, defaults: &[] },
];

/// Variables, in the spellings of every version of the modules, and the block that holds each.
const BLOCKS: [(&str, &[&str]); 9] = [
    ("autoscale_headrooms", &["num_of_units", "cpu_per_unit", "memory_per_unit", "gpu_per_unit"]),
    ("autoscale_down", &["max_scale_down_percentage", "is_aggressive_scale_down_enabled"]),
    (
        "autoscaler",
        &[
            "autoscale_is_enabled",
            "autoscale_is_auto_config",
            "autoscale_cooldown",
            "enable_automatic_and_manual_headroom",
        ],
    ),
    ("autoscaler.resource_limits", &["max_vcpu", "max_memory_gib"]),
    ("instance_metadata_options", &["http_tokens", "http_put_response_hop_limit"]),
    ("instance_store_policy", &["instance_store_policy_type"]),
    ("resource_limits", &["min_instance_count", "max_instance_count"]),
    ("update_policy", &["should_roll"]),
    (
        "update_policy.roll_config",
        &[
            "batch_size_percentage",
            "batch_min_healthy_percentage",
            "respect_pdb",
            "respect_restrict_scale_down",
        ],
    ),
];
const RENAMED: [(&str, &str); 21] = [
    ("autoscaler_enable_automatic_and_manual_headroom", "enable_automatic_and_manual_headroom"),
    ("autoscaler_headroom_automatic_is_enabled", "autoscale_is_auto_config"),
    ("autoscaler_headroom_automatic_percentage", "autoscaler.auto_headroom_percentage"),
    ("autoscaler_max_scale_down_percentage", "max_scale_down_percentage"),
    ("health_should_replace_unhealthy_instances", "health.should_replace_unhealthy_instances"),
    ("health_grace_period", "grace_period"),
    ("ami_id", "image_id"),
    ("autoscale_auto_headroom_percentage", "auto_headroom_percentage"),
    ("autoscaler_resource_limits_max_memory_gib", "max_memory_gib"),
    ("autoscaler_resource_limits_max_vcpu", "max_vcpu"),
    ("autoscaler_is_enabled", "autoscale_is_enabled"),
    ("availability_vs_cost", "orientation"),
    ("initial_nodes", "create_options"),
    ("node_max_count", "max_count"),
    ("node_min_count", "min_count"),
    ("num_of_unit", "num_of_units"),
    ("ocean_cluster_name", "name"),
    ("ocean_vng_name", "name"),
    ("tasks", "scheduled_task.tasks"),
    ("worker_instance_profile_arn", "iam_instance_profile"),
    ("linux_os_config", "linux_os_config.sysctls"),
];
const PREFIXES: [(&str, &str); 4] = [
    ("autoscale_headrooms_", "autoscale_headrooms"),
    ("headrooms_", "autoscale_headrooms"),
    ("instance_types_filters_", "instance_types_filters"),
    ("vmsizes_filters_", "filters"),
];

fn find(kind: &str) -> Option<&'static Module> {
    let source = kind.strip_prefix("module ")?;
    MODULES.iter().find(|module| source.contains(module.source))
}

pub(super) fn reads(kind: &str) -> bool {
    find(kind).is_some()
}

pub(super) fn as_resource(mut call: Resource, report: &mut Report) -> Resource {
    let Some(module) = find(&call.kind) else { return call };
    call.kind = module.resource.to_owned();
    let body = &mut call.body;
    read_maps(body, [AKS_CLUSTER, AKS_GROUP].contains(&module.resource), report);
    for (variable, default) in module.defaults {
        body.set_default(variable, *default);
    }
    // A cluster is named by this. A group's module once needed it for a tag.
    let cluster_name = body.take("cluster_name").filter(|_| module.resource == AWS_CLUSTER);
    body.put("name", cluster_name);
    for (from, to) in RENAMED {
        move_to(body, from, to);
    }
    for (prefix, block) in PREFIXES {
        let variables: Vec<_> = body
            .entries()
            .iter()
            .filter_map(|(key, _)| Some((key.clone(), key.strip_prefix(prefix)?.to_owned())))
            .collect();
        for (variable, field) in variables {
            move_to(body, &variable, &format!("{block}.{field}"));
        }
    }
    for (block, variables) in BLOCKS {
        variables
            .iter()
            .for_each(|variable| move_to(body, variable, &format!("{block}.{variable}")));
    }
    if module.resource == AWS_GROUP {
        aws_group_defaults(body);
    }
    call
}

/// A module makes a block of each entry of a map, even if the map looks like a block itself.
fn read_maps(body: &mut Node, is_aks: bool, report: &mut Report) {
    for (variable, takes_map) in [("labels", is_aks), ("tags", true)] {
        let Some(map) = body.get_mut(variable).filter(|it| it.is_map() && !it.is_blank()) else {
            continue;
        };
        if !takes_map {
            report.warn(&map.at, "the module takes a list of keys and values, and would refuse this map; check the pool's labels");
            continue;
        }
        if map.entry("key").is_some() && map.entry("value").is_some() {
            report.warn(
                &map.at,
                format_args!("the module takes a map, so these are {variable} named key and value"),
            );
        }
        let at = map.at.clone();
        let block = |(key, value): (String, Node)| {
            at.object([("key", Some(value.at.node(key))), ("value", Some(value))])
        };
        *map = at.list(std::mem::take(map).into_entries().into_iter().map(block));
    }
}

fn aws_group_defaults(body: &mut Node) {
    if body.get("block_device_mappings").is_none_or(Node::is_blank) {
        body.set_default("root_volume_size", 30);
    }
    if let Some(base) = body.get("dynamic_volume_size.base_size").cloned()
        && let Some(mappings) = body.get_mut("block_device_mappings")
    {
        mappings.visit(&mut |it| {
            if it.get("device_name").is_some() && it.get("volume_size").is_none() {
                it.put("volume_size", base.clone());
            }
        });
    }
    if body.get("instance_types_filters").is_some() {
        body.set_default("instance_types_filters.enable", false);
    }
}

fn move_to(body: &mut Node, from: &str, to: &str) {
    let value = body.take(from);
    body.put(to, value);
}
