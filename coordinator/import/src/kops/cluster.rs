//! What a kOps Cluster says about every node. The rest of it is summed up.

use crate::remark::{Report, suggestion};
use crate::tree::Node;

/// Defaults for each group, which has fields of the same names.
const SHARED: [&str; 7] = [
    "cloudLabels",
    "containerd",
    "fileAssets",
    "hooks",
    "kubelet",
    "rollingUpdate",
    "sysctlParameters",
];
const NETWORK: [&str; 16] = [
    "additionalNetworkCIDRs",
    "DisableSubnetTags",
    "dnsZone",
    "egressProxy",
    "kubeProxy",
    "kubernetesApiAccess",
    "networkCIDR",
    "networkID",
    "networking",
    "nodePortAccess",
    "nonMasqueradeCIDR",
    "podCIDR",
    "serviceClusterIPRange",
    "sshAccess",
    "tagSubnets",
    "topology",
];

#[derive(Default)]
pub(super) struct Cluster {
    /// The [`SHARED`] fields, and `warmPool`.
    pub defaults: Node,
    pub subnets: Vec<Node>,
    /// Whether each pod gets an address of the VPC. Otherwise a node holds 110.
    pub pods_use_vpc: Option<bool>,
    pub on_rebalance: Option<Node>,
    pub scale_down_after: Option<Node>,
}

impl Cluster {
    pub fn read(mut spec: Node, report: &mut Report) -> Self {
        let mut defaults = spec.at.clone().object(SHARED.map(|field| (field, spec.take(field))));
        defaults.put("warmPool", spec.take_any(&["warmPool", "cloudProvider.aws.warmPool"]));
        let vpc = ["networking.amazonvpc", "networking.amazonVPC", "networking.amazonVpc"]
            .iter()
            .any(|it| spec.get(it).is_some());
        let pods_use_vpc =
            spec.get("networking").map(|_| vpc || spec.str_at("networking.cilium.ipam") == "eni");
        let subnets = spec
            .take_any(&["subnets", "networking.subnets"])
            .map(Node::into_items)
            .unwrap_or_default();
        let handler =
            spec.take_any(&["nodeTerminationHandler", "cloudProvider.aws.nodeTerminationHandler"]);
        let on_rebalance = handler.and_then(|it| termination_handler(it, report));
        let scale_down_after = spec.take("clusterAutoscaler").and_then(|it| autoscaler(it, report));
        for (fields, reason) in [
            (
                &["sshKeyName", "adminSshKey"][..],
                "drover attaches no key pair; use SSM Session Manager",
            ),
            (
                &["karpenter", "nodeProblemDetector"],
                "drover takes its place; turn it off once the nodes have moved",
            ),
        ] {
            spec.take_any(fields)
                .filter(|it| !it.is_blank())
                .inspect(|it| report.dropped(&it.at, reason));
        }
        report.sum_up(
            &mut spec,
            |key| NETWORK.iter().any(|it| it.eq_ignore_ascii_case(key)),
            "network settings, which stay with kOps",
        );
        let wanted = || {
            SHARED.into_iter().chain([
                "warmPool",
                "subnets",
                "nodeTerminationHandler",
                "clusterAutoscaler",
            ])
        };
        report.sum_up(
            &mut spec,
            |key| suggestion(key, wanted()).is_none(),
            "control plane and add-on settings, which stay with kOps",
        );
        report.rest(&spec, &[]);
        Self { defaults, subnets, pods_use_vpc, on_rebalance, scale_down_after }
    }

    /// A group's map of settings, laid over the cluster's.
    pub fn merged(&self, group: &mut Node, field: &str) -> Option<Node> {
        let mut merged = self.defaults.get(field).cloned().unwrap_or_default();
        merged.overlay(group.take(field).unwrap_or_default());
        Some(merged).filter(|it| !it.is_null())
    }

    /// The cluster's list of settings, then the group's.
    pub fn joined(&self, group: &mut Node, field: &str) -> Vec<Node> {
        let shared = self.defaults.get(field).cloned().unwrap_or_default();
        shared.into_items().into_iter().chain(group.take_items(field)).collect()
    }
}

/// Returns the value of `spot.onRebalance`.
fn termination_handler(mut handler: Node, report: &mut Report) -> Option<Node> {
    let switches = ["enabled", "enableSpotInterruptionDraining", "enableScheduledEventDraining"];
    for (on, at) in switches.map(|it| report.flag(handler.take(it))).into_iter().flatten() {
        if !on {
            report.changed(&at, "drover always drains a node that EC2 is about to take away");
        }
    }
    let replace = report.on(handler.take("enableRebalanceDraining")).map(|at| at.node("Replace"));
    let cordon = report.on(handler.take("enableRebalanceMonitoring")).map(|at| at.node("Cordon"));
    report.note(
        &handler.at,
        "drover handles interruptions itself; give its coordinator a queue of its own",
    );
    report.sum_up(
        &mut handler,
        |_| true,
        "settings of the termination handler's own pods and queue",
    );
    replace.or(cordon)
}

/// Returns the value of `disruption.consolidateAfter`.
fn autoscaler(mut autoscaler: Node, report: &mut Report) -> Option<Node> {
    if let Some((false, at)) = report.flag(autoscaler.take("enabled")) {
        report.changed(&at, "drover scales each pool between its group's minSize and maxSize");
    }
    let after = autoscaler.take("scaleDownUnneededTime");
    for (field, reason) in [
        ("expander", "drover takes the heaviest pool, then the cheapest nodes"),
        ("scaleDownUtilizationThreshold", "drover removes a node whenever that saves money"),
        (
            "skipNodesWithLocalStorage",
            "mark such pods safe-to-evict: \"false\" to keep their nodes",
        ),
        ("skipNodesWithSystemPods", "give such pods a PodDisruptionBudget"),
    ] {
        autoscaler.take(field).inspect(|it| report.dropped(&it.at, reason));
    }
    report.sum_up(
        &mut autoscaler,
        |key| suggestion(key, ["scaleDownUnneededTime"]).is_none(),
        "other settings of the cluster autoscaler",
    );
    report.rest(&autoscaler, &[]);
    after
}
