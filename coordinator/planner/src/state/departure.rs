//! What a claim's stored departure says.

use drover_api::disruption::Reason;
use drover_api::nodeclaim::{Departure, LAUNCHED, Phase};
use drover_api::{NodeClaim, labels};
use jiff::Timestamp;

use crate::reason::DepartureReason;
use crate::snapshot::Snapshot;

/// Why the claim is leaving. A deletion replaces any reason but a notice from AWS.
pub(crate) fn departure_of(claim: &NodeClaim) -> Option<Departure> {
    let stored = claim.state().departure.as_ref();
    let Some(deleted) = &claim.metadata.deletion_timestamp else { return stored.cloned() };
    if let Some(since) = teardown(claim) {
        return Some(DepartureReason::Teardown.departure("a teardown was asked for", since));
    }
    let of_aws = stored.filter(|it| it.agent_drains || it.deadline.is_some());
    let deleted = DepartureReason::Deleted.replacing_first("the claim was deleted", deleted.0);
    Some(of_aws.cloned().unwrap_or(deleted))
}

pub(crate) fn teardown(claim: &NodeClaim) -> Option<Timestamp> {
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

/// The reason that the claim is leaving for, if it is one that moves pods and can be taken back.
pub(crate) fn reason_of(claim: &NodeClaim) -> Option<Reason> {
    let departure =
        claim.state().departure.as_ref().filter(|_| claim.metadata.deletion_timestamp.is_none())?;
    DepartureReason::of(departure)?.in_budgets().filter(|it| *it != Reason::Empty)
}

pub(crate) fn is_going_for_good(claim: &NodeClaim) -> bool {
    claim.is_leaving() && (reason_of(claim).is_none() || claim.state().phase == Phase::Terminating)
}

/// If the claim is being consolidated: when that was decided, which names its step within its pool.
pub(crate) fn step_of(claim: &NodeClaim) -> Option<jiff::Timestamp> {
    let departure = claim.state().departure.as_ref()?;
    (reason_of(claim) == Some(Reason::Underutilized)).then_some(departure.since.0)
}

/// Whether `new` was launched for this departure of `old`, and not for one that was cancelled.
pub(crate) fn is_replacement_for(new: &NodeClaim, old: &NodeClaim) -> bool {
    let launched = new.state().conditions.true_since(LAUNCHED);
    let since = old.state().departure.as_ref().map(|it| it.since.0);
    new.spec.replaces.iter().any(|name| name == old.name())
        && (launched.is_none() || launched >= since)
}
