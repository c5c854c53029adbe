//! The terms on which a node leaves: whether its pods wait for room, and by when it must be gone.
//!
//! Only a deadline that AWS confirms now, or one that the user has set, shortens a departure.

use drover_api::nodeclaim::Departure;
use drover_api::{Duration, NodeClaim};
use jiff::Timestamp;

use super::notices;
use crate::reason::DepartureReason;
use crate::snapshot::Snapshot;
use crate::state::teardown;

/// With a deadline this near, pods are evicted whether or not they have room elsewhere.
const FORCE_DRAIN_LEAD: Duration = Duration::from_secs(15 * 60);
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

/// How a departure stands to the pool's terminationGracePeriod.
#[derive(Clone, Copy)]
pub(super) enum Grace {
    /// It does not apply, as a departure that is held up is cancelled.
    Unused,
    /// It counts from the first eviction.
    FromDrain,
    /// The same, and it also bounds the wait for room, as nothing will cancel the departure.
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
        let of_aws = announced.filter(|at| match DepartureReason::of(departure) {
            Some(DepartureReason::ScheduledMaintenance) => {
                notices::is_confirmed(claim, *at, snapshot, now)
            }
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
            let wait = period.as_secs() - FORCE_DRAIN_LEAD.as_secs().min(period.as_secs() / 2);
            matches!(grace, Grace::FromDrainAndForRoom | Grace::FromDeparture)
                && now >= Duration::from_secs(wait).after(since)
        });
        let has_time = !has_waited && of_aws.is_none_or(|at| FORCE_DRAIN_LEAD.after(now) < at);
        let wants_room = departure.replace_first || (departure.agent_drains && !is_forced);
        Self {
            waits_for_room: wants_room && has_time,
            deadline: of_aws.into_iter().chain(of_user).min(),
            is_forced,
        }
    }
}
