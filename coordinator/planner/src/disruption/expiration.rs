//! When a node is too old.

use std::collections::BTreeSet;

use drover_api::disruption::Reason;
use drover_api::{Duration, DurationOrNever, NodeClaim, NodePool};
use jiff::Timestamp;

use super::{Context, Decisions, pool_blocker};
use crate::budget_schedule::BudgetSchedule;
use crate::output::{Command, WaitingOn};
use crate::reason::DepartureReason;
use crate::revisions::RevisionHistory;
use crate::state::{has_pods_to_evict, is_going_for_good, reason_of};

const USUAL_AGE: DurationOrNever = DurationOrNever::After(Duration::from_secs(30 * 86_400));
/// What one batch is reckoned to take, from its launch to the end of its drain and bake.
pub const BATCH_TIME: Duration = Duration::from_secs(10 * 60);
/// With this many windows still ahead of it, no node is due.
const WINDOWS_AHEAD: usize = 64;

fn limit(claim: &NodeClaim, age: Option<DurationOrNever>) -> Option<Timestamp> {
    match age.unwrap_or(USUAL_AGE) {
        DurationOrNever::After(age) => {
            Some(age.after(claim.metadata.creation_timestamp.as_ref()?.0))
        }
        DurationOrNever::Never => None,
    }
}

/// When the node should be gone by, as its pool has it now.
pub(crate) fn soft_limit(claim: &NodeClaim, pool: &NodePool) -> Option<Timestamp> {
    limit(claim, pool.spec.template.spec.expire_after)
}

/// When it goes whatever the budgets. Shortening expireAfter does not bring this forward, so that
/// one edit cannot drain a whole pool at once.
pub(crate) fn hard_limit(claim: &NodeClaim, pool: &NodePool) -> Option<Timestamp> {
    Some(soft_limit(claim, pool)?.max(limit(claim, claim.spec.expire_after)?))
}

/// The claims to start on now, for every node to be replaced within the budgets before its limit.
pub(super) fn due<'a>(
    pool: &NodePool,
    claims: &[&'a NodeClaim],
    at_once: usize,
    now: Timestamp,
) -> BTreeSet<&'a str> {
    let staying = claims.iter().filter(|claim| claim.is_initialized() && !claim.is_leaving());
    let mut limits: Vec<_> =
        staying.filter_map(|claim| Some((soft_limit(claim, pool)?, *claim))).collect();
    limits.sort_by_key(|(limit, claim)| (*limit, claim.name()));
    let budget_schedule = BudgetSchedule::new(&pool.spec.disruption);
    let has_windows = budget_schedule.windows(Reason::Expired).next().is_some();
    let windows = if has_windows && !limits.is_empty() {
        later_windows(&budget_schedule, now)
    } else {
        Vec::new()
    };
    // How many nodes could still be replaced in time if none were started now.
    let room_before = |limit: Timestamp| match windows.last() {
        Some((last_end, _)) if windows.len() >= WINDOWS_AHEAD && *last_end <= limit => usize::MAX,
        _ if has_windows => windows
            .iter()
            .filter(|(end, _)| *end <= limit)
            .map(|(_, batches)| batches * at_once)
            .sum(),
        _ => (batches_in(limit.duration_since(now).as_secs()).saturating_sub(1))
            .saturating_mul(at_once),
    };
    let short = limits
        .iter()
        .zip(1usize..)
        .map(|((limit, _), count)| count.saturating_sub(room_before(*limit)))
        .max()
        .unwrap_or(0);
    // A node is used for most of its life, or a short expireAfter would replace nodes without end.
    let is_old = |(limit, claim): &&(Timestamp, &NodeClaim)| {
        let created = claim.metadata.creation_timestamp.as_ref().map_or(now, |time| time.0);
        let age = now.duration_since(created);
        if has_windows {
            budget_schedule.windows(Reason::Expired).all(|it| it.duration().after(created) < now)
        } else {
            age >= limit.duration_since(now) * 3
        }
    };
    limits.iter().take(short).filter(is_old).map(|(_, claim)| claim.name()).collect()
}

fn batches_in(seconds: i64) -> usize {
    usize::try_from(seconds / i64::from(BATCH_TIME.as_secs())).unwrap_or(0)
}

/// The end of each window that has yet to open, and how many batches it holds.
fn later_windows(budget_schedule: &BudgetSchedule, now: Timestamp) -> Vec<(Timestamp, usize)> {
    let each = budget_schedule.windows(Reason::Expired).flat_map(|window| {
        let starts =
            std::iter::successors(window.next_start(now), |start| window.next_start(*start));
        let batches = batches_in(window.duration().as_secs().into()).max(1);
        starts.take(WINDOWS_AHEAD).map(move |start| (window.duration().after(start), batches))
    });
    let mut windows: Vec<_> = each.collect();
    windows.sort();
    windows.truncate(WINDOWS_AHEAD);
    windows
}

/// What a claim's age calls for, where no rollout has a say.
pub(super) fn command(
    claim: &NodeClaim,
    history: &RevisionHistory,
    context: &mut Context,
    decisions: &Decisions,
) -> Option<Command> {
    let (name, now) = (claim.name(), context.now);
    let is_due = |limit: &Timestamp| {
        now >= *limit && pool_blocker(history.name, context.snapshot, now).is_none()
    };
    let overdue_since = hard_limit(claim, history.pool).filter(is_due);
    let reason = reason_of(claim);
    if overdue_since.is_none()
        && reason != Some(Reason::Expired)
        && !context.expiring.contains(name)
    {
        return None;
    }
    let is_in_batch = matches!(
        decisions.commands.get(name),
        Some(Command::Bake | Command::Continue | Command::Force | Command::Disrupt(_))
    );
    if is_in_batch || !claim.is_initialized() || is_going_for_good(claim) {
        return None;
    }
    let disrupt =
        |message: String| Command::Disrupt(DepartureReason::Expired.replacing_first(message, now));
    let state_node = context.cluster.node_of_claim(claim);
    match (overdue_since, reason) {
        (Some(_), Some(Reason::Expired)) => Some(Command::Force),
        (Some(limit), _) => Some(disrupt(format!("it passed its expireAfter at {limit:.0}"))),
        _ if decisions.rolled.contains(name) => None,
        (None, Some(_)) => (!has_pods_to_evict(&state_node)
            || !context.should_stop(&state_node, Reason::Expired))
        .then_some(Command::Continue),
        (None, None) => Some(match context.budgets.admit(&state_node, Reason::Expired) {
            Ok(()) => disrupt(format!(
                "it reaches its expireAfter at {:.0}",
                soft_limit(claim, history.pool)?
            )),
            Err(blocker) => Command::Wait(WaitingOn::Disruption(Reason::Expired, blocker)),
        }),
    }
}
