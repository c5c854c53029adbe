//! Nodes.

use std::collections::BTreeMap;

use drover_api::{Taint, TaintEffect, labels};
use jiff::Timestamp;
use k8s_openapi::api::core::v1 as core;
use serde::{Deserialize, Serialize};

use super::{DoNotDisrupt, Labels, Resources, each};

/// A node, whether or not drover launched it. Heartbeats do not change this view.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Node {
    pub name: String,
    pub uid: String,
    pub provider_id: Option<String>,
    pub labels: Labels,
    pub taints: Vec<Taint>,
    pub capacity: Resources,
    pub allocatable: Resources,
    pub ready: bool,
    pub cordoned: bool,
    pub deleting: bool,
    pub finalizers: Vec<String>,
    /// How many volumes are still attached.
    pub volumes_attached: usize,
    pub do_not_disrupt: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub do_not_repair: bool,
    /// When it got the leaving taint, or left load balancers if that was later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub closed_since: Option<Timestamp>,
    /// When it got the reserved taint.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved_since: Option<Timestamp>,
    pub created: Option<Timestamp>,
    /// By type.
    pub conditions: BTreeMap<String, NodeCondition>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct NodeCondition {
    /// `True`, `False` or `Unknown`.
    pub status: String,
    pub reason: String,
    /// When the status last changed.
    pub since: Option<Timestamp>,
}

impl Node {
    /// The id at the end of its provider id, `aws:///ZONE/ID`.
    pub fn instance(&self) -> Option<&str> {
        self.provider_id.as_deref()?.strip_prefix("aws://")?.rsplit('/').next()
    }

    /// Since when Kubernetes has not heard from its kubelet.
    pub fn silent_since(&self) -> Option<Timestamp> {
        self.conditions.get("Ready").filter(|it| it.status == "Unknown")?.since
    }

    pub fn has_taint(&self, key: &str) -> bool {
        self.taints.iter().any(|taint| taint.key == key)
    }

    /// Whether drover has yet to open it to all pods.
    pub fn is_starting(&self) -> bool {
        self.has_taint(labels::STARTING_TAINT) || self.has_taint(labels::RESERVED_TAINT)
    }

    /// Whether its cordon is drover's own, which stands in for the starting taint.
    pub fn admits_only_daemons(&self) -> bool {
        let is_soft = |it: &Taint| it.effect == TaintEffect::PreferNoSchedule;
        self.taints.iter().any(|it| it.key == labels::STARTING_TAINT && is_soft(it))
    }

    /// The taints that something is expected to lift while the node starts, apart from drover's
    /// own.
    pub fn passing_taints<'a>(&'a self, declared: &'a [Taint]) -> impl Iterator<Item = &'a Taint> {
        const PREFIXES: [&str; 4] = [
            "node.cloudprovider.kubernetes.io/uninitialized",
            "node.kubernetes.io/network-unavailable",
            "readiness.k8s.io/",
            "startup-taint.cluster-autoscaler.kubernetes.io/",
        ];
        self.taints.iter().filter(|taint| {
            declared.iter().any(|it| it.same_slot(taint))
                || PREFIXES.iter().any(|prefix| taint.key.starts_with(prefix))
                // Kubernetes, the CSI drivers, Cilium and Istio all end theirs so.
                || taint.key.ends_with("not-ready")
        })
    }

    /// All but those that only drover puts on a starting node, or that mirror `cordoned` late.
    pub fn taints_of_others(&self) -> Vec<Taint> {
        let own = [labels::STARTING_TAINT, labels::RESERVED_TAINT, labels::UNSCHEDULABLE_TAINT];
        self.taints.iter().filter(|it| !own.contains(&it.key.as_str())).cloned().collect()
    }
}

pub(super) fn taint_effect(text: &str) -> Option<TaintEffect> {
    match text {
        "NoSchedule" => Some(TaintEffect::NoSchedule),
        "PreferNoSchedule" => Some(TaintEffect::PreferNoSchedule),
        "NoExecute" => Some(TaintEffect::NoExecute),
        _ => None,
    }
}

fn taint(taint: &core::Taint) -> Taint {
    Taint {
        key: taint.key.clone(),
        value: taint.value.clone().unwrap_or_default(),
        effect: taint_effect(&taint.effect).unwrap_or(TaintEffect::NoSchedule),
    }
}

impl From<&core::Node> for Node {
    fn from(node: &core::Node) -> Self {
        let (meta, spec, status) = (&node.metadata, node.spec.as_ref(), node.status.as_ref());
        let conditions: BTreeMap<_, _> = (status.iter().flat_map(|it| each(&it.conditions)))
            .map(|it| {
                let condition = NodeCondition {
                    status: it.status.clone(),
                    reason: it.reason.clone().unwrap_or_default(),
                    since: it.last_transition_time.as_ref().map(|time| time.0),
                };
                (it.type_.clone(), condition)
            })
            .collect();
        let created = meta.creation_timestamp.as_ref().map(|it| it.0);
        let tainted_since = |key: &str| {
            let mut taints = spec.iter().flat_map(|it| each(&it.taints));
            Some(taints.find(|it| it.key == key)?.time_added.as_ref()?.0)
        };
        Self {
            name: meta.name.clone().unwrap_or_default(),
            uid: meta.uid.clone().unwrap_or_default(),
            provider_id: spec.and_then(|it| it.provider_id.clone()).filter(|it| !it.is_empty()),
            labels: meta.labels.clone().unwrap_or_default(),
            taints: spec.iter().flat_map(|it| each(&it.taints)).map(taint).collect(),
            capacity: Resources::read(status.and_then(|it| it.capacity.as_ref())),
            allocatable: Resources::read(status.and_then(|it| it.allocatable.as_ref())),
            ready: conditions.get("Ready").is_some_and(|it| it.status == "True"),
            cordoned: spec.is_some_and(|it| it.unschedulable == Some(true)),
            deleting: meta.deletion_timestamp.is_some(),
            do_not_disrupt: DoNotDisrupt::read(meta, created) == DoNotDisrupt::Always,
            do_not_repair: (meta.annotations.as_ref())
                .is_some_and(|it| it.get(labels::DO_NOT_REPAIR).is_some_and(|it| it == "true")),
            closed_since: tainted_since(labels::LEAVING_TAINT),
            reserved_since: tainted_since(labels::RESERVED_TAINT),
            finalizers: each(&meta.finalizers).into(),
            volumes_attached: status.map_or(0, |it| each(&it.volumes_attached).len()),
            created,
            conditions,
        }
    }
}
