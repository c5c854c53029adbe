//! eksctl's ClusterConfig. Each node group, managed or not, becomes a pool and a class of its name.

mod class;
mod pool;

use crate::manifest::{CLUSTER_NAME, Group, Manifest};
use crate::remark::{Reasons, Report};
use crate::tree::Node;

const REASONS: &Reasons = &[
    (&["ssh"], "drover attaches no key pair; use SSM Session Manager"),
    (
        &["withAddonPolicies", "attachPolicyARNs", "attachPolicy"],
        "drover makes no role; give the class's role these policies",
    ),
    (&["maxPrice"], "drover sets no bid; spot never costs more than on-demand"),
    (
        &["spotAllocationStrategy", "spotInstancePools", "capacityRebalance"],
        "drover chooses types by price and spare capacity, and acts on rebalance notices",
    ),
    (
        &["targetGroupARNs", "classicLoadBalancerNames"],
        "drover registers no node with a load balancer; use a TargetGroupBinding",
    ),
    (
        &["asgSuspendProcesses", "asgMetricsCollection", "propagateASGTags"],
        "drover uses no Auto Scaling group",
    ),
    (
        &["overrideBootstrapCommand"],
        "drover joins the node itself; move the kubelet's flags to the class's kubelet",
    ),
    (&["efaEnabled"], "pods that request EFA get nodes that have it"),
    (&["ebsOptimized"], "current instance types are always EBS-optimised"),
];

pub(crate) fn convert(mut config: Node, report: &mut Report) -> Vec<Manifest> {
    if config.str_at("kind") != "ClusterConfig" {
        report.unusable(config.nearest("kind"), "ClusterConfig");
        return Vec::new();
    }
    let cluster = Some(config.str_at("metadata.name"))
        .filter(|it| !it.is_empty())
        .unwrap_or(CLUSTER_NAME)
        .to_owned();
    let mut manifests = Vec::new();
    for (list, is_managed) in [("nodeGroups", false), ("managedNodeGroups", true)] {
        for mut body in config.take_items(list) {
            let Some(name) = body.take("name") else {
                report.fault(&body.at, "name is missing; add it");
                continue;
            };
            let mut group = Group::new(&body.at);
            // Pods select a group by these.
            group.label("alpha.eksctl.io/nodegroup-name", name.clone(), report);
            if is_managed {
                group.label("eks.amazonaws.com/nodegroup", name.clone(), report);
            }
            pool::convert(&mut body, &mut group, report);
            class::convert(&mut body, &config, &cluster, &mut group.class, report);
            report.rest(&body, REASONS);
            manifests.extend(group.finish(&name, report));
        }
    }
    config.take_any(&["apiVersion", "kind", "metadata"]);
    report.sum_up(&mut config, |_| true, "the cluster's own settings, which stay with eksctl");
    manifests
}
