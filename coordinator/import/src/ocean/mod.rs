//! Spot Ocean on AWS and on AKS. Each virtual node group becomes a pool and a class of its name.
//!
//! A group starts from its cluster's settings, where the cluster is in the input. The cluster is a
//! pool too, unless it is only a template.

pub(crate) mod azure;
mod filters;
mod hours;
mod launch;
mod modules;
mod scaling;

use std::collections::BTreeSet;

pub(crate) use self::scaling::headroom;
use crate::Knowledge;
use crate::manifest::{Group, Manifest};
use crate::placeholder;
use crate::remark::{Reasons, Report};
use crate::terraform::Resource;
use crate::tree::Node;

const AWS_CLUSTER: &str = "spotinst_ocean_aws";
const AWS_GROUP: &str = "spotinst_ocean_aws_launch_spec";
const AKS_CLUSTER: &str = "spotinst_ocean_aks_np";
const AKS_GROUP: &str = "spotinst_ocean_aks_np_virtual_node_group";

/// What a group takes from its cluster unless it has its own. Of each list it takes all or nothing.
const INHERITED: [&[&str]; 23] = [
    &["reserved_enis"],
    &["image_id", "images"],
    &["instance_types", "whitelist", "blacklist", "filters", "instance_types_filters"],
    &["root_volume_size", "block_device_mappings"],
    &["associate_public_ip_address"],
    &["draining_timeout"],
    &["enable_node_public_ip"],
    &["fallback_to_ondemand"],
    &["iam_instance_profile"],
    &["instance_metadata_options"],
    &["instance_store_policy"],
    &["max_pods_per_node"],
    &["monitoring"],
    &["os_disk_size_gb"],
    &["os_sku"],
    &["os_type"],
    &["security_groups"],
    &["spot_percentage"],
    &["startup_taints"],
    &["subnet_ids"],
    &["tags"],
    &["update_policy"],
    &["user_data"],
];

const REASONS: &Reasons = &[
    (
        &["utilize_reserved_instances", "utilize_commitments", "should_utilize_commitments"],
        "drover fills the Commitments that you apply; `drover-coordinator commitments` prints them",
    ),
    (
        &["preferred_spot_types", "preferred_od_types"],
        "drover chooses among the allowed types by price; use a heavier pool for a preference",
    ),
    (
        &["cluster_orientation", "orientation", "spread_nodes_by"],
        "drover chooses by price and spare capacity",
    ),
    (&["desired_capacity", "create_options"], "drover launches what the pods need, above minNodes"),
    (&["delete_options"], "deleting a pool drains its nodes"),
    (&["key_name"], "drover attaches no key pair; use SSM Session Manager"),
    (
        &["load_balancers", "load_balancer", "attach_load_balancer", "detach_load_balancer"],
        "drover registers no node with a load balancer; use a TargetGroupBinding",
    ),
    (&["suspension_hours"], "use a budget of 0 nodes on a schedule"),
    (
        &["optimization_windows"],
        "drover has no hours in which it overrides PodDisruptionBudgets or restrict-scale-down",
    ),
    (
        &["grace_period", "health_check_unhealthy_duration_before_replacement"],
        "drover's repair has its own timing",
    ),
    (
        &["dynamic_volume_size", "dynamic_iops"],
        "a volume grows only in size and by vCPU; check the base figure that it was given",
    ),
    (
        &["autoscale_cooldown", "is_aggressive_scale_down_enabled", "evaluation_periods"],
        "set disruption.consolidateAfter to slow scale-down",
    ),
    (&["ebs_optimized"], "current instance types are always EBS-optimised"),
    (
        &["conditioned_roll", "conditioned_roll_params", "auto_apply_tags"],
        "drover rolls only when a change needs new nodes",
    ),
    (
        &["launch_spec_ids", "vng_ids", "node_pool_names", "node_names", "comment"],
        "each pool rolls by itself",
    ),
    (
        &["min_enis", "is_ena_supported", "root_device_types", "virtualization_types"],
        "no label tells instance types apart by this",
    ),
];

/// Whether this is an Ocean resource, or a call of one of Spot's modules.
pub(crate) fn reads(kind: &str) -> bool {
    kind.starts_with("spotinst_ocean_") || modules::reads(kind)
}

pub(crate) fn convert(
    resources: Vec<Resource>,
    knowledge: &Knowledge,
    report: &mut Report,
) -> Vec<Manifest> {
    let resources = resources.into_iter().map(|it| modules::as_resource(it, report));
    let (clusters, groups): (Vec<_>, Vec<_>) =
        resources.partition(|it| matches!(it.kind.as_str(), AWS_CLUSTER | AKS_CLUSTER));
    let mut groups: Vec<_> = groups.into_iter().filter(|it| is_group(it, report)).collect();
    for group in &mut groups {
        inherit(group, &clusters, report);
    }
    let mut names = BTreeSet::new();
    let mut manifests = Vec::new();
    for mut resource in clusters.into_iter().chain(groups) {
        let template_only = report.on(resource.body.take("use_as_template_only")).is_some();
        let name = unique_name(&mut resource, &mut names);
        let group = convert_one(resource, template_only, knowledge, report);
        if !template_only {
            manifests.extend(group.finish(&name, report));
        }
    }
    manifests
}

fn is_group(resource: &Resource, report: &mut Report) -> bool {
    let is_group = matches!(resource.kind.as_str(), AWS_GROUP | AKS_GROUP);
    if !is_group {
        report.dropped(&resource.body.at, "drover reads the clusters and virtual node groups of Ocean on AWS and of AKS node pools");
    }
    is_group
}

fn inherit(group: &mut Resource, clusters: &[Resource], report: &mut Report) {
    let id = group.body.take("ocean_id").unwrap_or_default();
    let alike: Vec<_> = clusters
        .iter()
        .filter(|it| (it.kind == AKS_CLUSTER) == (group.kind == AKS_GROUP))
        .collect();
    let only = alike.first().filter(|_| alike.len() == 1 && (id.is_null() || id.is_open()));
    let Some(cluster) =
        alike.iter().find(|it| it.body.get("id") == Some(&id)).or(only).map(|it| &it.body)
    else {
        return report.note(&group.body.at, "its Ocean cluster is not in these files, so what the group inherits is unknown; import them together");
    };
    let body = &mut group.body;
    for fields in INHERITED {
        if fields.iter().all(|field| body.get(field).is_none_or(Node::is_blank)) {
            fields.iter().for_each(|field| body.put(field, cluster.get(field).cloned()));
        }
    }
    for (from, to) in [
        ("autoscaler.autoscale_down", "autoscale_down"),
        ("scheduled_task.tasks", "scheduled_task.tasks"),
    ] {
        body.put(
            to,
            cluster.get(from).filter(|_| body.get(to).is_none_or(Node::is_blank)).cloned(),
        );
    }
    scaling::inherit_headroom(body, cluster, report);
    hours::inherit(body, cluster);
}

/// Ocean's names are optional and need not differ, while Terraform's addresses do.
fn unique_name(resource: &mut Resource, taken: &mut BTreeSet<String>) -> Node {
    let label = resource.address.split_once('.').map_or("ocean", |(_, label)| label);
    let given =
        resource.body.take("name").filter(|it| !placeholder::object_name(it.text()).is_empty());
    let name = given.unwrap_or_else(|| resource.body.at.node(placeholder::object_name(label)));
    let stem: String = name.text().chars().take(56).collect();
    let others = (2..)
        .map(|number| format!("{}-{number}", if name.is_open() { name.text() } else { &stem }));
    let free = [name.text().to_owned()]
        .into_iter()
        .chain(others)
        .find(|it| taken.insert(placeholder::object_name(it)));
    name.at.node(free)
}

fn convert_one(
    resource: Resource,
    template_only: bool,
    knowledge: &Knowledge,
    report: &mut Report,
) -> Group {
    let Resource { kind, mut body, from_state, .. } = resource;
    let is_azure = matches!(kind.as_str(), AKS_CLUSTER | AKS_GROUP);
    let mut group = Group::new(&body.at);
    body.take("id");
    // What becomes of a template's settings is said by each group that inherits them.
    let mut unheard = Report::default();
    let remarks = if template_only { &mut unheard } else { &mut *report };
    launch::labels_and_taints(&mut body, &mut group, remarks);
    filters::convert(&mut body, from_state, knowledge, &mut group, remarks);
    scaling::convert(&mut body, template_only, &mut group, remarks);
    hours::convert(&mut body, &mut group.pool, remarks);
    if is_azure {
        launch::from_azure(&mut body, &mut group, remarks);
    } else {
        launch::from_aws(&mut body, &mut group.class, remarks);
    }
    if template_only {
        let is_size = |key: &str| matches!(key, "min_size" | "max_size");
        let what = "limits on the whole cluster, as drover's are by pool";
        report.sum_up(&mut body, is_size, what);
        if let Some(limits) = body.get_mut("autoscaler.resource_limits") {
            report.sum_up(limits, |_| true, what);
        }
        report.note(
            &body.at,
            "the cluster is only a template, so it becomes no pool; its groups inherit from it",
        );
    }
    let of_ocean =
        ["controller_id", "controller_cluster_id", "logging", "region", "data_integration_id"];
    report.sum_up(&mut body, |key| of_ocean.contains(&key), "settings of Ocean's own controller");
    // State has these for whatever was not set.
    body.visit(&mut |node| {
        if from_state && (node.text() == "false" || node.as_i64() == Some(0)) {
            *node = Node::default();
        }
    });
    report.rest(&body, REASONS);
    group
}
