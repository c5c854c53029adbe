//! Which pods must leave a node before it goes, and which are protected.
//!
//! The planner waits for pods and the drain evicts them. Were the two to differ on one pod, its node
//! would drain for ever or end under it, so both ask here.

use jiff::{SignedDuration, Span, SpanRelativeTo, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde::{Deserialize, Serialize};

const DO_NOT_DISRUPT: &str = "karpenter.sh/do-not-disrupt";
const SAFE_TO_EVICT: &str = "cluster-autoscaler.kubernetes.io/safe-to-evict";
/// The spellings of Karpenter, drover, cluster-autoscaler and Spot Ocean.
const PROTECTIONS: [(&str, &str); 5] = [
    (DO_NOT_DISRUPT, "true"),
    ("drover.dev/do-not-disrupt", "true"),
    (SAFE_TO_EVICT, "false"),
    ("cluster-autoscaler.kubernetes.io/scale-down-disabled", "true"),
    ("spotinst.io/restrict-scale-down", "true"),
];
const STUCK_AFTER: SignedDuration = SignedDuration::from_secs(60);

/// Whether a pod or a node asks not to be disrupted voluntarily.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DoNotDisrupt {
    #[default]
    No,
    Always,
    Until(Timestamp),
}

impl DoNotDisrupt {
    /// Karpenter's mark can also be a duration, which counts from when the pod `started`.
    pub fn read(metadata: &ObjectMeta, started: Option<Timestamp>) -> Self {
        if PROTECTIONS.iter().any(|(key, value)| mark(metadata, key) == Some(value)) {
            return Self::Always;
        }
        let span = mark(metadata, DO_NOT_DISRUPT).and_then(|it| it.parse::<Span>().ok());
        let period = span.and_then(|it| it.to_duration(SpanRelativeTo::days_are_24_hours()).ok());
        match (period, started) {
            (None, _) => Self::No,
            (Some(period), Some(at)) => at.checked_add(period).map_or(Self::Always, Self::Until),
            (Some(_), None) => Self::Always,
        }
    }

    pub fn holds(self, now: Timestamp) -> bool {
        match self {
            Self::No => false,
            Self::Always => true,
            Self::Until(end) => now < end,
        }
    }
}

/// An annotation, or else a label.
fn mark<'a>(metadata: &'a ObjectMeta, key: &str) -> Option<&'a str> {
    let mut maps = [&metadata.annotations, &metadata.labels].into_iter().flatten();
    maps.find_map(|map| map.get(key)).map(String::as_str)
}

/// What would make the pod again.
pub fn controller(pod: &ObjectMeta) -> Option<&OwnerReference> {
    pod.owner_references.iter().flatten().find(|it| it.controller == Some(true))
}

/// Whether it stands for a static pod, or is otherwise owned by its Node.
pub fn is_static(pod: &ObjectMeta) -> bool {
    pod.annotations.as_ref().is_some_and(|it| it.contains_key("kubernetes.io/config.mirror"))
        || pod.owner_references.iter().flatten().any(|it| it.kind == "Node")
}

/// Whether a pod with this controller is part of its node, and so ends with it and is not evicted.
pub fn belongs_to_node(controller_kind: Option<&str>, is_static: bool) -> bool {
    is_static || controller_kind == Some("DaemonSet")
}

/// Whether an eviction would be the end of it, and its author has not said that it may be.
pub fn is_irreplaceable(pod: &ObjectMeta) -> bool {
    controller(pod).is_none() && mark(pod, SAFE_TO_EVICT) != Some("true")
}

/// Long past its grace period, a pod has a dead kubelet or a finalizer, and waiting cures neither.
pub fn is_stuck(grace_ends: Timestamp, now: Timestamp) -> bool {
    now.duration_since(grace_ends) > STUCK_AFTER
}
