//! When a node is too old.

use std::collections::BTreeSet;

use drover_api::disruption::Reason;
use drover_api::{Duration, DurationOrNever, NodeClaim, NodePool};
use jiff::Timestamp;

use crate::budget_schedule::BudgetSchedule;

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
