//! What follows from the events that AWS announces.

use drover_api::nodeclaim::{Departure, Notice, NoticeKind, Phase};
use drover_api::nodepool::OnRebalance;
use drover_api::{Duration, NodeClaim};
use jiff::Timestamp;

use crate::output::Action;
use crate::reason::DepartureReason;
use crate::snapshot::Snapshot;
use crate::state::{ClusterState, StateNode};

/// A node with a routine reboot ahead is replaced this long before it. Until then AWS may move or
/// cancel the event, and the node may go for some other reason.
const REBOOT_LEAD: Duration = Duration::from_secs(60 * 60);
/// Nodes on degraded hardware are replaced early, but only one in this many of a pool at a time.
const EARLY_ONE_IN: usize = 10;

/// The departure that the claim's notices call for now, if it is more pressing than the one it has.
pub(super) fn departure(
    state_node: &StateNode,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Option<Departure> {
    let state = state_node.claim.state();
    let due =
        state.notices.iter().filter_map(|notice| called_for(notice, state_node, snapshot, now));
    let first = due.min_by_key(urgency)?;
    state.departure.as_ref().is_none_or(|stored| urgency(&first) < urgency(stored)).then_some(first)
}

/// Lower is more pressing.
fn urgency(departure: &Departure) -> (bool, Timestamp) {
    let is_forced = departure.agent_drains;
    (!is_forced, departure.deadline.as_ref().map_or(Timestamp::MAX, |time| time.0))
}

/// Whether EC2 lists, now, an event that starts at this time.
pub(super) fn is_confirmed(
    claim: &NodeClaim,
    start: Timestamp,
    snapshot: &Snapshot,
    now: Timestamp,
) -> bool {
    let mut events = snapshot.status_of(claim, now).into_iter().flat_map(|it| &it.events);
    events.any(|it| it.as_second() == start.as_second())
}

fn maintenance_starts(notice: &Notice) -> Option<Timestamp> {
    notice
        .deadline
        .as_ref()
        .filter(|_| notice.kind == NoticeKind::ScheduledMaintenance)
        .map(|it| it.0)
}

fn has_maintenance_at_hand(claim: &NodeClaim, now: Timestamp) -> bool {
    let mut starts = claim.state().notices.iter().filter_map(maintenance_starts);
    starts.any(|start| REBOOT_LEAD.after(now) >= start)
}

/// For maintenance whose time has come, and that EC2 does not list: it is over, or was cancelled.
pub(super) fn forget_past(
    claim: &NodeClaim,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Option<Action> {
    let asked_at = snapshot.status_of(claim, now)?.asked_at;
    let is_past = |start| start <= asked_at && !is_confirmed(claim, start, snapshot, now);
    let notice =
        claim.state().notices.iter().find(|it| maintenance_starts(it).is_some_and(is_past))?;
    Some(Action::ForgetNotice { claim: claim.name().to_owned(), notice: notice.clone() })
}

/// Whether the maintenance that the node is leaving for has been cancelled or moved.
pub(super) fn is_called_off(state_node: &StateNode, departure: &Departure) -> bool {
    let stands = |notice: &Notice| {
        notice.kind == NoticeKind::ScheduledMaintenance && notice.deadline == departure.deadline
    };
    DepartureReason::ScheduledMaintenance.is_of(departure)
        && !state_node.claim.state().notices.iter().any(stands)
}

/// Whether the node's owner has chosen to keep its pods in place for each notice that forces it
/// out.
pub(super) fn are_all_waived(state_node: &StateNode, waived: &[NoticeKind]) -> bool {
    let can_wait = [NoticeKind::RebalanceRecommendation, NoticeKind::ScheduledMaintenance];
    let mut kinds = state_node.claim.state().notices.iter().map(|notice| notice.kind);
    !waived.is_empty() && kinds.all(|kind| waived.contains(&kind) || can_wait.contains(&kind))
}

/// Whether the node is to take no new pods, though it stays.
pub(super) fn is_cordoned(state_node: &StateNode, snapshot: &Snapshot) -> bool {
    let is_rebalance = |notice: &Notice| notice.kind == NoticeKind::RebalanceRecommendation;
    state_node.claim.state().notices.iter().any(is_rebalance)
        && on_rebalance(state_node, snapshot) == OnRebalance::Cordon
}

fn on_rebalance(state_node: &StateNode, snapshot: &Snapshot) -> OnRebalance {
    let spot =
        snapshot.pool(&state_node.claim.spec.node_pool).and_then(|pool| pool.spec.spot.as_ref());
    spot.and_then(|spot| spot.on_rebalance).unwrap_or_default()
}

fn called_for(
    notice: &Notice,
    state_node: &StateNode,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Option<Departure> {
    let code = notice.code.as_deref();
    let base = |reason: DepartureReason, message: String| Departure {
        deadline: notice.deadline.clone(),
        ..reason.departure(message, now)
    };
    let forced = |reason, message: &str| {
        Some(Departure { agent_drains: true, ..base(reason, message.to_owned()) })
    };
    let planned =
        |reason, message| Some(Departure { replace_first: true, ..base(reason, message) });
    match notice.kind {
        NoticeKind::SpotInterruption => {
            forced(DepartureReason::SpotInterruption, "EC2 is taking the spot instance back")
        }
        NoticeKind::CapacityReservationInterruption => forced(
            DepartureReason::CapacityReservationInterruption,
            "its capacity reservation is being taken back",
        ),
        // It is a failed launch, and only EC2's listing says why.
        NoticeKind::StateChange if !state_node.claim.is_initialized() => None,
        NoticeKind::StateChange => forced(
            DepartureReason::StateChange,
            &format!("the instance is {}", code.unwrap_or("going down")),
        ),
        NoticeKind::RebalanceRecommendation
            if on_rebalance(state_node, snapshot) == OnRebalance::Replace =>
        {
            planned(
                DepartureReason::RebalanceRecommendation,
                "EC2 expects to take the spot instance back".to_owned(),
            )
        }
        NoticeKind::RebalanceRecommendation => None,
        NoticeKind::ScheduledMaintenance
            if maintenance_starts(notice).is_some_and(|start| {
                start <= now && !is_confirmed(state_node.claim, start, snapshot, now)
            }) =>
        {
            None
        }
        NoticeKind::ScheduledMaintenance => {
            let is_near =
                notice.deadline.as_ref().is_none_or(|start| REBOOT_LEAD.after(now) >= start.0);
            let is_due = is_near || (is_degraded(notice) && has_early_turn(state_node, snapshot));
            planned(
                DepartureReason::ScheduledMaintenance,
                format!("AWS has scheduled {}", code.unwrap_or("maintenance")),
            )
            .filter(|_| is_due)
        }
    }
}

fn is_degraded(notice: &Notice) -> bool {
    matches!(notice.code.as_deref(), Some("instance-stop" | "instance-retirement"))
}

/// Claims take turns in order of name, so that one round cannot start more than the limit.
fn has_early_turn(state_node: &StateNode, snapshot: &Snapshot) -> bool {
    let claim = state_node.claim;
    let pool =
        || snapshot.claims.iter().filter(|other| other.spec.node_pool == claim.spec.node_pool);
    let ahead = pool().filter(|other| {
        other.is_leaving()
            || (other.name() < claim.name() && other.state().notices.iter().any(is_degraded))
    });
    ahead.count() < pool().count().div_ceil(EARLY_ONE_IN)
}

/// Those whose status a decision waits for: of a silent Node, or with maintenance at hand.
pub fn instances_in_doubt(snapshot: &Snapshot, now: Timestamp) -> Vec<String> {
    let cluster = ClusterState::new(snapshot);
    let in_doubt = snapshot.claims.iter().filter(|claim| {
        let is_silent =
            cluster.node_of_claim(claim).node.is_some_and(|it| it.silent_since().is_some());
        claim.state().phase != Phase::Terminating
            && (is_silent || has_maintenance_at_hand(claim, now))
    });
    in_doubt.filter_map(|it| it.state().instance_id.clone()).collect()
}
