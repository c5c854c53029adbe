//! The keys of the labels, annotations, taints and EC2 tags that drover reads and writes.
//!
//! Nodes carry Karpenter's selectable labels so that workloads move over unchanged. Tags, taints
//! and finalizers are drover's own: Karpenter terminates any instance that bears its tags.

pub const ARCH: &str = "kubernetes.io/arch";
pub const OS: &str = "kubernetes.io/os";
pub const HOSTNAME: &str = "kubernetes.io/hostname";
pub const INSTANCE_TYPE: &str = "node.kubernetes.io/instance-type";
pub const WINDOWS_BUILD: &str = "node.kubernetes.io/windows-build";
pub const ZONE: &str = "topology.kubernetes.io/zone";
pub const REGION: &str = "topology.kubernetes.io/region";
pub const ZONE_ID: &str = "topology.k8s.aws/zone-id";

pub const CAPACITY_TYPE: &str = "karpenter.sh/capacity-type";
pub const KARPENTER_NODE_POOL: &str = "karpenter.sh/nodepool";
pub const KARPENTER_NODE_CLASS: &str = "karpenter.k8s.aws/ec2nodeclass";
/// What the labels that describe an instance type start with, as in `…/instance-family`.
pub const INSTANCE_PREFIX: &str = "karpenter.k8s.aws/instance-";
pub const PLACEMENT_GROUP_ID: &str = "karpenter.k8s.aws/placement-group-id";
/// `default` or [`DEDICATED`].
pub const TENANCY: &str = "karpenter.k8s.aws/instance-tenancy";
pub const DEDICATED: &str = "dedicated";
/// On nodes whose disk was sized for their pods: the GiB of ephemeral storage that those get.
pub const EPHEMERAL_STORAGE: &str = "drover.dev/ephemeral-storage-gib";
/// On reserved nodes: the capacity reservation that they fill.
pub const CAPACITY_RESERVATION_ID: &str = "karpenter.k8s.aws/capacity-reservation-id";
/// On nodes launched for pods that request EFA devices: how many are attached.
pub const EFA_INTERFACES: &str = "drover.dev/efa-interfaces";

/// On nodes and claims: the pool that they belong to.
pub const NODE_POOL: &str = "drover.dev/nodepool";
/// On nodes: the claim that records their instance.
pub const NODE_CLAIM: &str = "drover.dev/nodeclaim";
/// On nodes whose agent comes from drover's image: [`AGENT_SERVICE`] or [`AGENT_CONTAINER`]. The
/// chart has a DaemonSet for each.
pub const AGENT: &str = "drover.dev/agent";
pub const AGENT_SERVICE: &str = "service";
pub const AGENT_CONTAINER: &str = "container";
/// On nodes with [`AGENT_CONTAINER`]. That pod's token reaches other nodes' pods, so its DaemonSet
/// selects a label that no kubelet may give itself.
pub const RUNS_AGENT_CONTAINER: &str = "node-restriction.kubernetes.io/drover-agent";
/// On the pods of those DaemonSets: a digest of their template.
pub const AGENT_REVISION: &str = "drover.dev/agent-revision";
/// On claims: the client token of the CreateFleet call that they share.
pub const LAUNCH: &str = "drover.dev/launch";

/// Every node registers with this `NoSchedule` taint. The coordinator lifts it once the node is
/// labelled, Ready and past its hardware check.
pub const STARTING_TAINT: &str = "drover.dev/starting";
/// A `NoSchedule` taint that keeps a new node for the pods that it was launched for, which are
/// given its toleration. Its value is the claim's name.
pub const RESERVED_TAINT: &str = "drover.dev/reserved";
/// What Kubernetes puts on a node that is cordoned.
pub const UNSCHEDULABLE_TAINT: &str = "node.kubernetes.io/unschedulable";
/// Kubernetes takes a node with this label out of load balancers.
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str =
    "node.kubernetes.io/exclude-from-external-load-balancers";
/// A `NoSchedule` taint on a node that drover is removing.
pub const LEAVING_TAINT: &str = "drover.dev/leaving";
/// A `PreferNoSchedule` taint on nodes that a roll will replace or that their pool could spare, so
/// that new pods pass them by. Its value is the reason.
pub const NEXT_TAINT: &str = "drover.dev/next";
/// A `NoSchedule` taint on a node whose agent has confirmed a fault in an accelerator or an EFA.
pub const DEVICE_FAULT_TAINT: &str = "drover.dev/device-fault";
/// User data written for Karpenter sets this taint, and only a node's controller can lift it.
pub const KARPENTER_UNREGISTERED_TAINT: &str = "karpenter.sh/unregistered";

/// `"true"` on the pod of the coordinator that leads. The Service that agents dial selects it.
pub const LEADER: &str = "drover.dev/leader";
/// An annotation on the coordinator's Lease: the port of its web page.
pub const DASHBOARD_PORT: &str = "drover.dev/dashboard-port";

/// Holds a claim until its instance is known to be gone.
pub const FINALIZER: &str = "drover.dev/termination";

/// `"true"` on a pod or a node blocks voluntary disruption.
pub const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
/// `"false"` on a pod means the same as [`DO_NOT_DISRUPT`].
pub const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";

/// `"true"`, as an annotation on a node, keeps it from being repaired.
pub const DO_NOT_REPAIR: &str = "karpenter.sh/do-not-repair";
/// On a deleted claim: when `drover teardown` asked for it to go, whatever becomes of its pods.
pub const TEARDOWN: &str = "drover.dev/teardown";

/// Among the pods of a ReplicaSet, the one with the lowest is deleted first.
pub const DELETION_COST: &str = "controller.kubernetes.io/pod-deletion-cost";
/// On a pod: the [`DELETION_COST`] that drover last wrote. Any other value there is the user's.
pub const OWN_DELETION_COST: &str = "drover.dev/pod-deletion-cost";

/// `"true"` on a Deployment's pods: before a voluntary drain, the Deployment is restarted, so that
/// its new pod is Ready before the old one goes.
pub const SURGE: &str = "drover.dev/surge";

/// The reason of the Event that quotes an instance's console.
pub const CONSOLE_OUTPUT: &str = "ConsoleOutput";

/// The ConfigMap by which `drover uninstall` stops the coordinator, and the keys of its answers.
pub mod uninstall {
    pub const CONFIG_MAP: &str = "drover-uninstall";
    /// The coordinator no longer acts on nodes.
    pub const STOPPED: &str = "stopped";
    /// The command has begun to let go of the nodes, so the coordinator must not carry on.
    pub const RELEASING: &str = "releasing";
    /// Why it has not cleaned up in the cloud so far.
    pub const ERROR: &str = "error";
    /// What it has cleaned up, a line for each thing.
    pub const DONE: &str = "done";
}

/// EC2 tags. An instance is drover's to terminate only if it has [`CLUSTER`](tags::CLUSTER), with
/// this cluster's name, and [`LAUNCH`](tags::LAUNCH).
pub mod tags {
    pub const CLUSTER: &str = "drover.dev/cluster";
    pub const NODE_POOL: &str = super::NODE_POOL;
    pub const NODE_CLASS: &str = "drover.dev/ec2nodeclass";
    pub const LAUNCH: &str = super::LAUNCH;
    /// On an instance that was launched into a warm pool: a fingerprint of its settings, then
    /// `used` once it has been started as a node.
    pub const WARM: &str = "drover.dev/warm";
}
