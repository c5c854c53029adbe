//! NodeClaim: the record of one instance.
//!
//! A claim is stored before its instance is asked for and outlives it, so that a coordinator that
//! dies at any point leaves enough behind for the next one to carry on.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::LazyLock;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::condition::stored_time;
use crate::fleet::FleetRequest;
use crate::{Conditions, Duration, DurationOrNever, ResourceList, Taint};

/// EC2 has launched an instance for the NodeClaim.
pub const LAUNCHED: &str = "Launched";
/// The instance has joined the cluster, and its Node has its labels.
pub const REGISTERED: &str = "Registered";
/// The node became ready for DaemonSet pods. The time-outs for those pods count from then.
pub const DAEMONS_ADMITTED: &str = "DaemonsAdmitted";
/// The node has finished starting and is schedulable. This stays true if it later fails.
pub const INITIALIZED: &str = "Initialized";

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "drover.dev",
    version = "v1",
    kind = "NodeClaim",
    doc = "One EC2 instance that drover launched. Deleting it waits for replacement capacity, drains the node and terminates the instance.",
    status = "NodeClaimStatus",
    derive = "PartialEq",
    shortname = "dclaim",
    category = "drover",
    printcolumn(name = "Pool", type_ = "string", json_path = ".spec.nodePool"),
    printcolumn(name = "Type", type_ = "string", json_path = ".status.instanceType"),
    printcolumn(name = "Capacity", type_ = "string", json_path = ".spec.capacityType"),
    printcolumn(name = "Zone", type_ = "string", json_path = ".status.zone"),
    printcolumn(name = "Node", type_ = "string", json_path = ".status.nodeName"),
    printcolumn(name = "Phase", type_ = "string", json_path = ".status.phase"),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(
        name = "Instance",
        type_ = "string",
        json_path = ".status.instanceId",
        priority = "1"
    ),
    printcolumn(
        name = "Waiting",
        type_ = "string",
        json_path = ".status.waitingOn.message",
        priority = "1"
    )
)]
#[serde(rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self == oldSelf",
    "message": "a claim cannot change; delete it to have its node replaced"
}]))]
pub struct NodeClaimSpec {
    /// The NodePool that it belongs to.
    pub node_pool: String,
    /// The EC2NodeClass that it is launched from.
    pub node_class: String,
    pub capacity_type: CapacityType,
    /// The instance types and zones that EC2 may choose from, in order of preference.
    #[schemars(length(min = 1))]
    pub offerings: Vec<Offering>,
    /// The client token of the CreateFleet call. NodeClaims that share it are launched together.
    #[schemars(length(min = 1, max = 63))]
    pub launch_token: String,
    /// The node's labels, apart from those that follow from the offering that EC2 chooses.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub labels: BTreeMap<String, String>,
    /// Annotations for its Node.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub annotations: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub taints: Vec<Taint>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub startup_taints: Vec<Taint>,
    /// The pods that the node was launched for, as a count for each group of equivalent pods.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub planned_pods: BTreeMap<String, u32>,
    /// The extended resources, such as `nvidia.com/gpu`, that it was launched for. The node is not
    /// initialized until each is allocatable.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub devices: Vec<String>,
    /// Whether the node runs drover-agent. If so, it is not initialized until it passes the agent's
    /// hardware check.
    #[serde(default)]
    pub agent: bool,
    /// The pool's terminationGracePeriod at launch: the longest that a drain may take. Unset: no
    /// limit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub termination_grace_period: Option<Duration>,
    /// The pool's expireAfter at launch. If the pool's value is shortened later, this node is still
    /// disrupted only within the budgets and windows until it reaches this age.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expire_after: Option<DurationOrNever>,
    /// Hashes of the NodePool and EC2NodeClass at launch, used to detect drift.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub built_from: Option<Origin>,
    /// The NodeClaims that it was launched to replace.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub replaces: Vec<String>,
    /// The gang that it was launched for, as NAMESPACE/KIND/NAME. It is terminated if the gang
    /// cannot have all of its nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gang: Option<String>,
}

/// Each hash starts with the version of its algorithm. A hash of another version never counts as
/// drift.
#[derive(
    Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "camelCase")]
pub struct Origin {
    /// A hash of the pool's labels, annotations and taints.
    pub template: String,
    /// A hash of the pool's requirements.
    pub requirements: String,
    /// A hash of the class's settings, without its selectors.
    pub settings: String,
    /// The class's revision: its settings, and what its selectors resolved to.
    pub class_revision: String,
    /// The ids of its security groups.
    #[serde(default)]
    pub security_groups: Vec<String>,
    /// Whether the class selected those with securityGroupSelectorTerms, instead of using the
    /// default.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub selects_security_groups: bool,
}

/// An instance's capacity type.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
)]
#[serde(rename_all = "kebab-case")]
pub enum CapacityType {
    Reserved,
    Spot,
    #[default]
    OnDemand,
}

/// An instance type in a zone.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Offering {
    /// The instance type.
    pub instance_type: String,
    /// The availability zone.
    pub zone: String,
    /// In US dollars, when the launch was planned.
    pub price_per_hour: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeClaimStatus {
    #[serde(default)]
    pub phase: Phase,
    /// What the NodeClaim is waiting for in its current phase.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub waiting_on: Option<Explanation>,
    /// The exact CreateFleet request. It is set on one NodeClaim of a launch, from just before the
    /// call until the result is recorded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fleet: Option<FleetRequest>,
    /// Its instance, once launched.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_id: Option<String>,
    /// The type that EC2 chose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<String>,
    /// The zone that EC2 chose.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
    /// The image that the instance booted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image_id: Option<String>,
    /// The instance's subnet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subnet_id: Option<String>,
    /// In US dollars, when the launch was planned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price_per_hour: Option<f64>,
    /// Its Node, once that has registered.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub node_name: Option<String>,
    /// As the node reports it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub capacity: ResourceList,
    /// As the node reports it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub allocatable: ResourceList,
    /// Since when the node has run nothing but DaemonSet and static pods.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub empty_since: Option<Time>,
    /// When eviction of the node's pods began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub draining_since: Option<Time>,
    /// The interruption notices that AWS has issued for the instance.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub notices: Vec<Notice>,
    /// Why the node is being disrupted or terminated. Unset unless it is.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub departure: Option<Departure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_reboot: Option<crate::repair::Reboot>,
    /// The last voluntary disruption that was cancelled because the node's pods could not be
    /// rescheduled, and the back-off that follows it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub called_off: Option<CalledOff>,
    /// While the node is being disrupted: since when one of its pods has fit on no other node,
    /// existing or new.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stranded_since: Option<Time>,
    /// Since when the Node has had fewer allocatable accelerators than its capacity, or none of a
    /// kind that it was launched for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub devices_missing_since: Option<Time>,
    /// The end of the instance's console output, if it is slow to join or its agent to report.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub console_output: Option<String>,
    /// A copy of its pool's disruption budgets and windows, which still apply if the pool is
    /// deleted.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(schema_with = "crate::rollout::any_object")]
    pub pool_disruption: Option<crate::disruption::Disruption>,
    #[serde(default)]
    pub conditions: Conditions,
}

/// The lifecycle phase of a NodeClaim.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
pub enum Phase {
    // Recorded, with no instance yet.
    #[default]
    Launching,
    // The instance exists, but has no Node.
    Booting,
    // The Node exists, and is still closed to pods.
    Starting,
    Running,
    Draining,
    // Drained for a repair, and due back in service.
    Rebooting,
    Terminating,
}

/// An event that AWS has announced for an instance.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Notice {
    /// The kind of notice.
    pub kind: NoticeKind,
    /// The id of the maintenance event.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub event_id: Option<String>,
    /// The action, the new state or the kind of maintenance, in AWS's words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// When AWS will interrupt the instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum NoticeKind {
    SpotInterruption,
    CapacityReservationInterruption,
    StateChange,
    ScheduledMaintenance,
    RebalanceRecommendation,
}

/// A machine-readable reason and a human-readable message.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Explanation {
    /// One word in CamelCase.
    pub reason: String,
    /// The reason as a human-readable message.
    pub message: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Departure {
    #[serde(flatten)]
    pub cause: Explanation,
    /// When drover decided to disrupt the node.
    pub since: Time,
    /// When the instance will stop whether or not it has been drained.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub deadline: Option<Time>,
    /// Whether the drain waits until initialized nodes have capacity for the node's pods.
    #[serde(default)]
    pub replace_first: bool,
    /// Whether the node's agent does the drain. The coordinator drains if the agent is disconnected
    /// or late.
    #[serde(default)]
    pub agent_drains: bool,
    /// For a consolidation: this node's share of the price limit for the replacement nodes, in US
    /// dollars an hour.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub price_ceiling: Option<f64>,
    /// For a consolidation: this node's share of the step's expected saving, in US dollars an hour.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expected_saving: Option<f64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CalledOff {
    /// Why its pods could not be rescheduled.
    pub message: String,
    /// The end of the back-off, after which the node may be disrupted again.
    pub until: Time,
    /// How many disruptions of this node were cancelled this way. The back-off starts at 1 hour and
    /// doubles each time, up to 24 hours.
    pub times: u32,
    /// The pool's generation at the time. Editing the pool ends the back-off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pool_generation: Option<i64>,
}

impl Departure {
    /// A departure that the coordinator starts on at once, with no deadline.
    pub fn new(reason: &str, message: impl Into<String>, now: Timestamp) -> Self {
        Self {
            cause: Explanation { reason: reason.to_owned(), message: message.into() },
            since: stored_time(now),
            deadline: None,
            replace_first: false,
            agent_drains: false,
            price_ceiling: None,
            expected_saving: None,
        }
    }
}

impl NodeClaimStatus {
    /// The id of the network that the instance is in.
    pub fn location(&self) -> Option<&String> {
        self.subnet_id.as_ref()
    }
}

impl NodeClaim {
    pub fn name(&self) -> &str {
        self.metadata.name.as_deref().unwrap_or_default()
    }

    /// The status, which is blank until the coordinator first writes it.
    pub fn state(&self) -> &NodeClaimStatus {
        static BLANK: LazyLock<NodeClaimStatus> = LazyLock::new(NodeClaimStatus::default);
        self.status.as_ref().unwrap_or(&BLANK)
    }

    /// Whether this is its own name, its Node's or its instance's.
    pub fn answers_to(&self, name: &str) -> bool {
        let state = self.state();
        [Some(self.name()), state.node_name.as_deref(), state.instance_id.as_deref()]
            .contains(&Some(name))
    }

    /// A node that is leaving offers no room, and its pods need room elsewhere.
    pub fn is_leaving(&self) -> bool {
        self.metadata.deletion_timestamp.is_some() || self.state().departure.is_some()
    }

    pub fn is_initialized(&self) -> bool {
        self.state().conditions.is_true(INITIALIZED)
    }
}

impl CapacityType {
    /// The value of the capacity type label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Reserved => "reserved",
            Self::Spot => "spot",
            Self::OnDemand => "on-demand",
        }
    }
}

impl fmt::Display for CapacityType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}
