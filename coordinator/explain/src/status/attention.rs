//! What needs a person's attention. `status`, `explain` and the web page all take it from here.

use drover_api::NodeClaim;
use drover_api::condition::{ConditionStatus, READY};
use drover_api::nodeclaim::Phase;
use drover_planner::Snapshot;
use drover_planner::output::WaitReason;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

use super::{Health, NodeStatus, Pending, PoolStatus};
use crate::counted;

/// Most nodes open within two minutes.
const SLOW_START: SignedDuration = SignedDuration::from_mins(3);
/// Most pods are evicted, and have stopped, within one.
const SLOW_DRAIN: SignedDuration = SignedDuration::from_mins(2);
/// As for the alert.
const LEAST_USED_PERCENTAGE: u32 = 90;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Attention {
    pub about: Subject,
    pub name: String,
    pub message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Subject {
    Object,
    Pool,
    Node,
    Workload,
    Commitment,
}

impl std::fmt::Display for Attention {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { name, message, .. } = self;
        match self.about {
            Subject::Object => f.write_str(message),
            Subject::Pool => write!(f, "pool {name}: {message}"),
            Subject::Commitment => write!(f, "commitment {name}: {message}"),
            Subject::Node | Subject::Workload => write!(f, "{name}: {message}"),
        }
    }
}

/// `nodes` are in the order of the snapshot's claims.
pub(super) fn all(
    snapshot: &Snapshot,
    pools: &[PoolStatus],
    nodes: &[NodeStatus],
    pending: &[Pending],
    now: Timestamp,
) -> Vec<Attention> {
    let mut all = Vec::new();
    let mut add =
        |about, name: &str, message| all.push(Attention { about, name: name.to_owned(), message });
    for it in &snapshot.unreadable {
        add(Subject::Object, &it.name, it.to_string());
    }
    for pool in pools {
        pool.problems.iter().for_each(|it| add(Subject::Pool, &pool.name, it.message.clone()));
    }
    for (claim, node) in snapshot.claims.iter().zip(nodes) {
        of_node(claim, node, now).into_iter().for_each(|it| add(Subject::Node, &node.name, it));
    }
    for it in
        pending.iter().filter(|it| it.since.is_some_and(|at| now.duration_since(at) >= SLOW_START))
    {
        add(
            Subject::Workload,
            &it.workload,
            format!("{} pending for minutes: {}", counted(it.count, "pod"), it.message),
        );
    }
    for it in &snapshot.commitments {
        let Some(status) = &it.status else { continue };
        let fault = status.conditions.get(READY).filter(|it| it.status != ConditionStatus::True);
        let idle = status.used_percentage.filter(|it| *it < LEAST_USED_PERCENTAGE);
        if let Some(message) = fault
            .map(|it| it.message.clone())
            .or(idle.map(|it| format!("it is paid for, and only {it}% used")))
        {
            add(Subject::Commitment, it.metadata.name.as_deref().unwrap_or_default(), message);
        }
    }
    all
}

pub(crate) fn of_node(claim: &NodeClaim, node: &NodeStatus, now: Timestamp) -> Vec<String> {
    let mut lines: Vec<_> =
        node.problems.iter().map(|it| format!("{}: {}", it.reason, it.message)).collect();
    match node.health {
        _ if !lines.is_empty() || node.phase != Phase::Running => {}
        Health::Faulty => lines.push("it is not Ready".to_owned()),
        Health::Unknown => lines.push("its kubelet is silent".to_owned()),
        Health::Healthy => {}
    }
    let state = claim.state();
    let has_lasted =
        |since: Option<Timestamp>, limit| since.is_some_and(|at| now.duration_since(at) >= limit);
    let is_starting = !claim.is_initialized() && !claim.is_leaving();
    let left = state
        .draining_since
        .as_ref()
        .or(state.departure.as_ref().map(|it| &it.since))
        .or(claim.metadata.deletion_timestamp.as_ref());
    let is_stuck = match WaitReason::of(claim) {
        Some(reason) if reason.needs_a_person() => true,
        // These end at a time that the user has set.
        Some(WaitReason::Bake | WaitReason::LoadBalancers) => false,
        Some(WaitReason::Repair | WaitReason::Reboot) => true,
        _ if is_starting => has_lasted(node.created, SLOW_START),
        Some(WaitReason::Pods | WaitReason::DoNotDisrupt | WaitReason::Standstill) => {
            has_lasted(left.map(|it| it.0), SLOW_DRAIN)
        }
        _ => has_lasted(left.map(|it| it.0), SLOW_START + SLOW_DRAIN),
    };
    let waiting = node.waiting_on.as_ref().map_or("no coordinator has said why", |it| &it.message);
    match (is_stuck, is_starting) {
        (true, true) => lines.push(format!("it is slow to start: {waiting}")),
        (true, false) => lines.push(format!("it is held: {waiting}")),
        (false, _) => {}
    }
    lines
}
