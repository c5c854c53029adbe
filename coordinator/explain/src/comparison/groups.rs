//! Pools in the likeness of the node groups of a cluster that has no pools.
//!
//! Nothing says that a pod would run on another architecture or survive on spot. So each group is
//! planned on its own, with its architecture, capacity type, labels and taints. Only the instance
//! types and the packing change.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_api::nodeclass::{BlockDevice, BlockDeviceMapping, EC2NodeClassSpec};
use drover_api::nodepool::NodePoolSpec;
use drover_api::{EC2NodeClass, NodePool, Operator, Quantity, Requirement, Taint, labels};
use drover_planner::cluster::{Node, Resources};

use super::Trial;
use super::prices::{capacity_type, type_of};

const POOL_LABELS: [&str; 3] =
    [labels::NODE_POOL, labels::KARPENTER_NODE_POOL, "karpenter.sh/provisioner-name"];
const GROUP_LABELS: [&str; 3] =
    ["eks.amazonaws.com/nodegroup", "kops.k8s.io/instancegroup", "alpha.eksctl.io/nodegroup-name"];
/// Taints that start like this tell of a node's state, not of what it is for.
const PASSING_TAINTS: [&str; 7] = [
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "drover.dev/",
    "aws-node-termination-handler/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
];
/// Labels that start like this follow from the instance, and are not a pool's to set.
const GIVEN_LABELS: [&str; 8] = [
    "kubernetes.io/",
    "beta.kubernetes.io/",
    "failure-domain.",
    "topology.",
    "karpenter.",
    "drover.dev/",
    labels::INSTANCE_TYPE,
    labels::WINDOWS_BUILD,
];
const CATEGORY: &str = "karpenter.k8s.aws/instance-category";
const FAMILY: &str = "karpenter.k8s.aws/instance-family";
/// What the names of types with GPUs or other accelerators start with.
const ACCELERATED: [&str; 7] = ["g", "p", "inf", "trn", "dl", "f", "vt"];
const GENERATION: &str = "karpenter.k8s.aws/instance-generation";
/// Burstable and specialised types are cheap for a reason, so only a group that has them gets them.
const GENERAL_CATEGORIES: [&str; 3] = ["c", "m", "r"];

pub(super) fn pool_of(node: &Node) -> Option<&String> {
    POOL_LABELS.iter().find_map(|key| node.labels.get(*key))
}

/// Each group of like nodes, with the one pool that would replace it.
pub(super) fn like_for_like<'a>(nodes: &[&'a Node]) -> Vec<Trial<'a>> {
    let mut groups: BTreeMap<_, Vec<&Node>> = BTreeMap::new();
    for node in nodes {
        let name =
            pool_of(node).or_else(|| GROUP_LABELS.iter().find_map(|key| node.labels.get(*key)));
        let platform = [labels::ARCH, labels::OS].map(|key| node.labels.get(key));
        let likeness =
            (name.map_or("default", String::as_str), capacity_type(node), platform, taints(node));
        groups.entry(likeness).or_default().push(node);
    }
    let trials = groups.into_iter().map(|((name, bought, _, taints), nodes)| {
        let mut spec = NodePoolSpec::default();
        spec.template.metadata.labels = shared_labels(&nodes);
        spec.template.spec.node_class_ref.name = name.to_owned();
        spec.template.spec.taints = taints;
        spec.template.spec.requirements = requirements(&nodes);
        spec.template.spec.requirements.push(requirement(
            labels::CAPACITY_TYPE,
            Operator::In,
            [bought.as_str()],
        ));
        Trial {
            pools: vec![Arc::new(NodePool::new(name, spec))],
            classes: vec![drover_ec2::resolve(class(name, &nodes))],
            nodes,
        }
    });
    trials.collect()
}

/// With a disk as large as any in the group.
fn class(name: &str, nodes: &[&Node]) -> EC2NodeClass {
    let largest =
        nodes.iter().filter_map(|it| u64::try_from(it.capacity.get(Resources::STORAGE)).ok()).max();
    let disk = largest.filter(|bytes| *bytes > 0).map(|bytes| BlockDeviceMapping {
        device_name: "/dev/xvda".to_owned(),
        ebs: Some(BlockDevice {
            volume_size: Some(Quantity::from_bytes(bytes)),
            ..BlockDevice::default()
        }),
        root_volume: Some(true),
    });
    EC2NodeClass::new(
        name,
        EC2NodeClassSpec {
            block_device_mappings: disk.into_iter().collect(),
            ..EC2NodeClassSpec::default()
        },
    )
}

fn taints(node: &Node) -> Vec<Taint> {
    let lasting = node
        .taints
        .iter()
        .filter(|it| !PASSING_TAINTS.iter().any(|start| it.key.starts_with(start)));
    let mut taints: Vec<_> = lasting.cloned().collect();
    taints.sort();
    taints
}

fn shared_labels(nodes: &[&Node]) -> BTreeMap<String, String> {
    let mut shared = nodes.first().map(|it| it.labels.clone()).unwrap_or_default();
    shared.retain(|key, value| {
        !GIVEN_LABELS.iter().any(|start| key.starts_with(start))
            && nodes.iter().all(|it| it.labels.get(key) == Some(value))
    });
    shared
}

fn requirements(nodes: &[&Node]) -> Vec<Requirement> {
    let values = |key: &'static str| {
        nodes.iter().filter_map(move |it| it.labels.get(key)).map(String::as_str)
    };
    let types = || nodes.iter().filter_map(|it| type_of(it));
    let categories = types().filter_map(|it| it.split(|c: char| !c.is_ascii_alphabetic()).next());
    let generation = |name: &str| {
        name.split(|c: char| !c.is_ascii_digit()).find(|it| !it.is_empty())?.parse::<u32>().ok()
    };
    // No older hardware than today's, though generation 5 of the general types is always fair.
    let too_old =
        types().filter_map(generation).min().unwrap_or(5).min(5).saturating_sub(1).to_string();
    let mut all = vec![
        requirement(CATEGORY, Operator::In, categories.chain(GENERAL_CATEGORIES)),
        requirement(GENERATION, Operator::Gt, [too_old.as_str()]),
        requirement(labels::ARCH, Operator::In, values(labels::ARCH)),
        requirement(labels::OS, Operator::In, values(labels::OS)),
    ];
    // One GPU is not as good as another.
    if types().any(|it| ACCELERATED.iter().any(|start| it.starts_with(*start))) {
        let families = types().filter_map(|it| it.split('.').next());
        all.push(requirement(FAMILY, Operator::In, families));
    }
    all.retain(|it| !it.values.is_empty());
    all
}

fn requirement<'a>(
    key: &str,
    operator: Operator,
    values: impl IntoIterator<Item = &'a str>,
) -> Requirement {
    let values: std::collections::BTreeSet<_> = values.into_iter().map(str::to_owned).collect();
    Requirement {
        key: key.to_owned(),
        operator,
        values: values.into_iter().collect(),
        min_values: None,
    }
}
