//! The terms on which a node leaves: whether its pods wait for room, and by when it must be gone.
//!
//! Only a deadline that AWS confirms now, or one that the user has set, shortens a departure.

use drover_api::nodeclaim::Departure;
use drover_api::{Duration, NodeClaim, labels};
use jiff::Timestamp;

use super::notices;
use crate::reason;
use crate::snapshot::Snapshot;

/// With a deadline this near, pods are evicted whether or not they have room elsewhere.
const LAST_CHANCE: Duration = Duration::from_secs(15 * 60);
/// What AWS gives for a spot instance, and what a teardown gives.
const SHORT_NOTICE: Duration = Duration::from_secs(2 * 60);
/// An instance that still runs this long after AWS was to take it shows that the notice was stale.
const NOTICE_LAPSES: Duration = Duration::from_secs(30);

pub(super) struct Terms {
    /// Whether pods stay until they have room on open nodes.
    pub waits_for_room: bool,
    /// Pods that nothing else has moved are deleted in time for this.
    pub deadline: Option<Timestamp>,
    /// Whether AWS is about to take the instance, so that its agent drains it.
    pub is_forced: bool,
}

/// Why the claim is leaving. A deletion replaces any reason but a notice from AWS.
pub(crate) fn departure_of(claim: &NodeClaim) -> Option<Departure> {
    let stored = claim.state().departure.as_ref();
    let Some(deleted) = &claim.metadata.deletion_timestamp else { return stored.cloned() };
    if let Some(since) = teardown(claim) {
        return Some(Departure::new("Teardown", "a teardown was asked for", since));
    }
    let of_aws = stored.filter(|it| it.agent_drains || it.deadline.is_some());
    let deleted = Departure::new("Deleted", "the claim was deleted", deleted.0);
    Some(of_aws.cloned().unwrap_or(Departure { replace_first: true, ..deleted }))
}

fn teardown(claim: &NodeClaim) -> Option<Timestamp> {
    claim.metadata.deletion_timestamp.as_ref()?;
    claim.metadata.annotations.as_ref()?.get(labels::TEARDOWN)?.parse().ok()
}

/// Whether some deadline or setting will, in the end, override a pod's protection.
pub(crate) fn overrides_protection(claim: &NodeClaim, snapshot: &Snapshot) -> bool {
    let rollout = snapshot.pool(&claim.spec.node_pool).and_then(|it| it.spec.rollout.as_ref());
    claim.spec.termination_grace_period.is_some()
        || rollout.is_some_and(|it| it.respect_do_not_disrupt == Some(false))
        || claim
            .state()
            .departure
            .as_ref()
            .is_some_and(|it| it.agent_drains || it.deadline.is_some())
}

/// How a departure stands to the pool's terminationGracePeriod.
#[derive(Clone, Copy)]
pub(super) enum Grace {
    /// It does not apply, as a departure that is held up is called off.
    Unused,
    /// It counts from the first eviction.
    FromDrain,
    /// The same, and it also bounds the wait for room, as nothing will call the departure off.
    FromDrainAndForRoom,
    FromDeparture,
}

impl Terms {
    pub fn of(
        claim: &NodeClaim,
        departure: &Departure,
        grace: Grace,
        snapshot: &Snapshot,
        now: Timestamp,
    ) -> Self {
        let (since, announced) = (departure.since.0, departure.deadline.as_ref().map(|it| it.0));
        let is_forced = departure.agent_drains
            && now < NOTICE_LAPSES.after(announced.unwrap_or(SHORT_NOTICE.after(since)));
        let of_aws = announced.filter(|at| match departure.cause.reason.as_str() {
            reason::MAINTENANCE => notices::is_confirmed(claim, *at, snapshot, now),
            _ => is_forced,
        });
        let period =
            (teardown(claim).map(|_| SHORT_NOTICE)).or(claim.spec.termination_grace_period);
        let began = claim.state().draining_since.as_ref().map_or(now, |time| time.0);
        let of_user = period.and_then(|period| match grace {
            Grace::Unused => None,
            Grace::FromDrain | Grace::FromDrainAndForRoom => Some(period.after(began)),
            Grace::FromDeparture => Some(period.after(since)),
        });
        // The budgets get at least the second half of the period, or its last chance.
        let has_waited = period.is_some_and(|period| {
            let wait = period.as_secs() - LAST_CHANCE.as_secs().min(period.as_secs() / 2);
            matches!(grace, Grace::FromDrainAndForRoom | Grace::FromDeparture)
                && now >= Duration::from_secs(wait).after(since)
        });
        let has_time = !has_waited && of_aws.is_none_or(|at| LAST_CHANCE.after(now) < at);
        let wants_room = departure.replace_first || (departure.agent_drains && !is_forced);
        Self {
            waits_for_room: wants_room && has_time,
            deadline: of_aws.into_iter().chain(of_user).min(),
            is_forced,
        }
    }
}
