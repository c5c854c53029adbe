//! Decides what to do with each pod of a node that is being drained. No I/O and no clock.

use std::fmt;

use drover_eviction::{self as eviction, DoNotDisrupt};
use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

const UNSCHEDULABLE: &str = "node.kubernetes.io/unschedulable";
/// `system-cluster-critical`. Such pods serve the others, so they leave last.
const CRITICAL_PRIORITY: i32 = 2_000_000_000;
const DEFAULT_GRACE_SECONDS: i64 = 30;
/// Left before the deadline for the kubelet to kill what remains and to say so.
const MARGIN_SECONDS: i64 = 5;
/// Deadlines are approximate and clocks drift, so even a late pod gets a moment after SIGTERM.
const MIN_GRACE_SECONDS: i64 = 5;
/// How long before their last moment critical pods stop waiting, so that they too can be evicted
/// within their budgets.
const CRITICAL_HEAD_START_SECONDS: i64 = 15;

/// How hard a drain may push.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Policy {
    /// When the node goes. Grace periods are cut to fit, and a pod that is still held at its last
    /// moment (the deadline less its grace period) is deleted, so that it still gets SIGTERM.
    pub deadline: Option<Timestamp>,
    /// Caps the grace period kept for a held pod, so that one that asks for an hour does not
    /// override its budget at once.
    pub max_reserve: Option<SignedDuration>,
    /// Caps every pod's grace period.
    pub max_grace: Option<SignedDuration>,
    pub respect_do_not_disrupt: bool,
    /// If false, a pod that its budget holds is deleted.
    pub respect_budgets: bool,
    /// When the drain began. A pod made since then that tolerates the cordon is left alone, as
    /// its successor would land here too.
    pub started: Option<Timestamp>,
    /// Whether a pod with no controller is held like one that is marked do-not-disrupt.
    pub respect_irreplaceable: bool,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            deadline: None,
            max_reserve: None,
            max_grace: None,
            respect_do_not_disrupt: true,
            respect_budgets: true,
            started: None,
            respect_irreplaceable: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PodRef {
    pub namespace: String,
    pub name: String,
}

impl fmt::Display for PodRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.namespace, self.name)
    }
}

/// Why a pod is still on the node. Ordered from the most to the least worth telling.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum BlockedBy {
    /// The API server refused, in these words.
    Refused(String),
    /// A PodDisruptionBudget allows no eviction now, in the API server's words.
    Budget(String),
    DoNotDisrupt,
    Irreplaceable,
    Terminating,
    /// A critical pod waits for the others.
    OthersFirst,
}

impl fmt::Display for BlockedBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(why) => write!(f, "could not be evicted: {why}"),
            Self::Budget(why) => write!(f, "is held by a PodDisruptionBudget: {why}"),
            Self::DoNotDisrupt => write!(f, "is marked do-not-disrupt"),
            Self::Irreplaceable => write!(f, "has no controller, so it would not come back"),
            Self::Terminating => write!(f, "is shutting down"),
            Self::OthersFirst => write!(f, "is critical, and leaves after the other pods"),
        }
    }
}

/// `grace` is in seconds, and absent where the pod's own will do.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Evict {
        grace: Option<u32>,
        or_delete: bool,
    },
    /// Shortens the grace period of a pod that is already terminating.
    ShortenGrace {
        grace: u32,
    },
    Wait(BlockedBy),
}

#[derive(Debug)]
pub(crate) struct Task {
    pub pod: PodRef,
    pub uid: Option<String>,
    pub priority: i32,
    pub step: Step,
}

/// One task for each pod that has to leave, lowest priority first.
pub(crate) fn plan(pods: &[Pod], policy: &Policy, now: Timestamp) -> Vec<Task> {
    let mut leaving: Vec<&Pod> = pods.iter().filter(|pod| must_leave(pod, policy, now)).collect();
    leaving.sort_by_key(|pod| priority(pod));
    // With no deadline, a pod that is held may never go.
    let will_go = |pod: &Pod| policy.deadline.is_some() || hold(pod, policy, now).is_none();
    let others_remain = leaving.iter().any(|pod| priority(pod) < CRITICAL_PRIORITY && will_go(pod));
    let task = |pod: &Pod| Task {
        pod: PodRef { namespace: pod.namespace().unwrap_or_default(), name: pod.name_any() },
        uid: pod.uid(),
        priority: priority(pod),
        step: step(pod, others_remain, policy, now),
    };
    leaving.into_iter().map(task).collect()
}

fn step(pod: &Pod, others_remain: bool, policy: &Policy, now: Timestamp) -> Step {
    let seconds = |limit: Option<SignedDuration>| limit.map_or(i64::MAX, |limit| limit.as_secs());
    let own = pod.spec.as_ref().and_then(|spec| spec.termination_grace_period_seconds);
    let own = own.unwrap_or(DEFAULT_GRACE_SECONDS);
    let wanted = own.min(seconds(policy.max_grace).max(1));
    let left =
        policy.deadline.map(|deadline| deadline.duration_since(now).as_secs() - MARGIN_SECONDS);
    let allowed = wanted.min(left.map_or(i64::MAX, |left| left.max(MIN_GRACE_SECONDS)));
    let grace = u32::try_from(allowed).ok().filter(|_| allowed < own);

    if let Some(ends) = &pod.metadata.deletion_timestamp {
        return match policy.deadline {
            Some(deadline) if ends.0 > deadline => hurry(pod, ends.0, allowed, now),
            _ => Step::Wait(BlockedBy::Terminating),
        };
    }
    let reserve = wanted.min(seconds(policy.max_reserve)).max(MIN_GRACE_SECONDS);
    let within = |extra: i64| left.is_some_and(|left| left <= reserve.saturating_add(extra));
    if within(0) {
        Step::Evict { grace, or_delete: true }
    } else if let Some(hold) = hold(pod, policy, now) {
        Step::Wait(hold)
    } else if others_remain
        && priority(pod) >= CRITICAL_PRIORITY
        && !within(CRITICAL_HEAD_START_SECONDS)
    {
        Step::Wait(BlockedBy::OthersFirst)
    } else {
        Step::Evict { grace, or_delete: !policy.respect_budgets }
    }
}

fn hold(pod: &Pod, policy: &Policy, now: Timestamp) -> Option<BlockedBy> {
    if policy.respect_do_not_disrupt && is_protected(pod, now) {
        return Some(BlockedBy::DoNotDisrupt);
    }
    (policy.respect_irreplaceable && eviction::is_irreplaceable(&pod.metadata))
        .then_some(BlockedBy::Irreplaceable)
}

/// The API server counts a shortened grace period from the first deletion, not from now.
fn hurry(pod: &Pod, ends: Timestamp, allowed: i64, now: Timestamp) -> Step {
    let excess = ends.duration_since(now).as_secs().saturating_sub(allowed);
    let granted = pod.metadata.deletion_grace_period_seconds.unwrap_or_default();
    match u32::try_from(granted.saturating_sub(excess)) {
        // Zero would remove the pod from the API while it still runs.
        Ok(grace) if excess > 0 && grace > 0 => Step::ShortenGrace { grace },
        _ => Step::Wait(BlockedBy::Terminating),
    }
}

fn must_leave(pod: &Pod, policy: &Policy, now: Timestamp) -> bool {
    let phase = pod.status.as_ref().and_then(|status| status.phase.as_deref());
    let finished = matches!(phase, Some("Succeeded" | "Failed"));
    let controller = eviction::controller(&pod.metadata).map(|it| it.kind.as_str());
    let stays = eviction::belongs_to_node(controller, eviction::is_static(&pod.metadata));
    let ends = pod.metadata.deletion_timestamp.as_ref();
    let stuck = ends.is_some_and(|ends| eviction::is_stuck(ends.0, now));
    let created = pod.creation_timestamp().map(|created| created.0.as_second());
    let arrived_since =
        created.zip(policy.started).is_some_and(|(at, start)| at >= start.as_second());
    !(finished || stays || stuck || (arrived_since && tolerates(pod, UNSCHEDULABLE)))
}

fn tolerates(pod: &Pod, taint: &str) -> bool {
    let mut tolerations = pod.spec.iter().flat_map(|spec| spec.tolerations.iter().flatten());
    tolerations.any(|toleration| {
        toleration.key.as_deref().is_none_or(|key| key.is_empty() || key == taint)
            && matches!(toleration.effect.as_deref(), None | Some("" | "NoSchedule"))
    })
}

fn is_protected(pod: &Pod, now: Timestamp) -> bool {
    let started = pod.status.as_ref().and_then(|status| status.start_time.as_ref());
    DoNotDisrupt::read(&pod.metadata, started.map(|it| it.0)).holds(now)
}

fn priority(pod: &Pod) -> i32 {
    pod.spec.as_ref().and_then(|spec| spec.priority).unwrap_or_default()
}

#[cfg(test)]
mod tests;
