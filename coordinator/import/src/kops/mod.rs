//! kOps Clusters and InstanceGroups. Each group of workers becomes a pool and a class of its name.
//!
//! A kOps node joins through nodeup, not through EKS's bootstrap, so the class is of family `Custom`
//! and its user data has a placeholder for the group's nodeup script.

mod cluster;
mod host;
mod machine;
mod pool;
mod terraform;

use std::collections::BTreeMap;

use self::cluster::Cluster;
pub(crate) use self::terraform::from_terraform;
use crate::manifest::{self, CLUSTER_NAME, Group, Manifest};
use crate::placeholder;
use crate::remark::{Reasons, Report, suggestion};
use crate::tree::Node;

const CLUSTER_LABEL: &str = "kops.k8s.io/cluster";
const GROUP_LABEL: &str = "kops.k8s.io/instancegroup";
/// kOps gives it to every worker, and pods select it.
const ROLE_LABEL: &str = "node-role.kubernetes.io/node";
const OTHER_ROLES: [&str; 7] = [
    "Master",
    "ControlPlane",
    "APIServer",
    "Bastion",
    "Etcd",
    "Scheduler",
    "KubeControllerManager",
];

const REASONS: &Reasons = &[
    (&["maxPrice"], "drover sets no bid; spot never costs more than on-demand"),
    (
        &["spotAllocationStrategy", "onDemandAllocationStrategy", "spotInstancePools"],
        "drover chooses types by price and spare capacity",
    ),
    (
        &["instanceProtection", "suspendProcesses", "enableLifecycleHook"],
        "drover uses no Auto Scaling group",
    ),
    (
        &["externalLoadBalancers"],
        "drover registers no node with a load balancer; use a TargetGroupBinding",
    ),
    (
        &["packages", "volumeMounts", "updatePolicy"],
        "drover has no such setting, but nodeup still applies it",
    ),
    (
        &["rootVolumeOptimization", "optimization"],
        "current instance types are always EBS-optimised",
    ),
    (&["cpuCredits"], "burstable instances get the account's default"),
    (
        &["instanceInterruptionBehavior", "spotDurationInMinutes"],
        "an interrupted spot instance is always terminated",
    ),
    (&["tenancy"], "drover launches on shared hardware, unless the VPC says otherwise"),
    (&["compressUserData"], "drover writes the user data"),
    (&["gcpProvisioningModel", "guestAccelerators"], "it is for Google Cloud"),
];

pub(crate) fn reads(group: &str) -> bool {
    matches!(group, "kops" | "kops.k8s.io")
}

pub(crate) fn convert(objects: Vec<Node>, report: &mut Report) -> Vec<Manifest> {
    let mut clusters = BTreeMap::new();
    let mut groups = Vec::new();
    for mut object in objects {
        object.take("apiVersion");
        let kind = object.take("kind").unwrap_or_default();
        let metadata = manifest::metadata(&mut object, report).unwrap_or_else(|| object.at.map());
        let spec = object.take("spec").unwrap_or_else(|| object.at.map());
        match (kind.text(), suggestion(kind.text(), ["Cluster", "InstanceGroup"])) {
            ("Cluster", _) => drop(
                clusters.insert(metadata.str_at("name").to_owned(), Cluster::read(spec, report)),
            ),
            ("InstanceGroup", _) => groups.push((metadata, spec)),
            (_, Some(meant)) => {
                report.fault(&kind.at, format_args!("there is no such kind; did you mean {meant}?"))
            }
            ("SSHCredential" | "Keyset", _) => report.dropped(&kind.at, "keys stay with kOps"),
            _ => report.unusable(&kind, "Cluster or InstanceGroup"),
        }
        report.rest(&object, &[]);
    }
    groups.retain(|(metadata, spec)| is_workers(metadata, spec, report));
    groups
        .into_iter()
        .flat_map(|(metadata, spec)| convert_group(metadata, spec, &clusters, report))
        .collect()
}

fn is_workers(metadata: &Node, spec: &Node, report: &mut Report) -> bool {
    let Some(role) = spec.get("role").filter(|it| !it.is_open()) else { return true };
    let is = |name: &str| name.eq_ignore_ascii_case(&role.text().replace('-', ""));
    if OTHER_ROLES.into_iter().any(is) {
        report.dropped(
            &role.at,
            format_args!(
                "{} is a {} group, which stays with kOps",
                metadata.str_at("name"),
                role.text()
            ),
        );
    } else if !is("Node") {
        report.unusable(role, &format!("Node or one of {}", OTHER_ROLES.join(", ")));
    }
    is("Node")
}

fn convert_group(
    mut metadata: Node,
    mut spec: Node,
    clusters: &BTreeMap<String, Cluster>,
    report: &mut Report,
) -> Vec<Manifest> {
    let Some(name) = metadata.take("name") else {
        report.fault(&metadata.at, "name is missing; add it");
        return Vec::new();
    };
    let mut labels = metadata.take("labels").unwrap_or_default();
    let only = clusters.keys().next().filter(|_| clusters.len() == 1).cloned();
    let labelled = labels.remove(CLUSTER_LABEL).map(|it| it.text().to_owned());
    // In Terraform it is often a reference, such as the cluster's id, that cannot be followed.
    let known = labelled.clone().filter(|it| !placeholder::is_in(it));
    let cluster_name = known.or(only).or(labelled).unwrap_or_else(|| CLUSTER_NAME.to_owned());
    let absent = Cluster::default();
    let cluster = clusters.get(&cluster_name).unwrap_or_else(|| {
        report.note(&name.at, format_args!("Cluster {cluster_name} is not in these files, so its subnets and its settings for every node are unknown; import them together"));
        &absent
    });
    spec.take("role");
    let mut group = Group::new(&spec.at);
    group.label(GROUP_LABEL, name.clone(), report);
    group.label(ROLE_LABEL, name.at.node(""), report);
    host::convert(&mut spec, cluster, &mut group, report);
    pool::convert(&mut spec, &mut labels, cluster, &mut group, report);
    machine::convert(&mut spec, name.text(), &cluster_name, cluster, &mut group.class, report);
    report.rest(&spec, REASONS);
    report.sum_up(&mut labels, |_| true, "the group's own labels");
    report.sum_up(&mut metadata, |_| true, "the group's other metadata");
    group.finish(&name, report).into()
}
