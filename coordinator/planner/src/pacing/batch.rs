//! Batches pending pods: the more are planned together, the better they pack.

use jiff::{SignedDuration, Timestamp};

use crate::output::Plan;
use crate::snapshot::{Pacing, Snapshot};

/// Controllers create pods at 20 a second or faster, so a pause this long ends a short burst.
const IDLE: SignedDuration = SignedDuration::from_millis(600);
/// A long burst loads the API server and comes unevenly, so the pause grows by this part of it.
const IDLE_PER_BURST: i32 = 5;
/// A steady trickle of pods must not keep the first of them waiting.
const LONGEST: SignedDuration = SignedDuration::from_secs(10);

/// When a batch closes unless more pods arrive, if it is still open.
pub(super) fn closes_at(
    since: Timestamp,
    last_arrival: Timestamp,
    now: Timestamp,
) -> Option<Timestamp> {
    let burst = last_arrival.duration_since(since).max(SignedDuration::ZERO);
    let idle_at = last_arrival.checked_add(IDLE + burst / IDLE_PER_BURST).ok()?;
    Some(idle_at.min(since.checked_add(LONGEST).ok()?)).filter(|until| now < *until)
}

/// Whether a batch stays open whatever this round finds, so that choosing new nodes would be in vain.
pub(crate) fn is_batching(snapshot: &Snapshot, now: Timestamp) -> bool {
    let pacing = &snapshot.pacing;
    pacing.batch_since.and_then(|since| closes_at(since, pacing.last_unschedulable, now)).is_some()
        && !snapshot.claims.iter().any(|claim| claim.is_leaving())
}

/// What the batch waits for a pause in, if these launches may wait. The pods of a leaving node do
/// not. Pods that need a node wait only for their like, as a busy cluster is never without a new pod.
pub(super) fn last_arrival(plan: &Plan, pacing: &Pacing) -> Option<Timestamp> {
    let launches = &plan.provisioning.launches;
    let mut pods = launches.iter().flat_map(|it| &it.pods).flat_map(|set| &set.pods).peekable();
    match pods.peek() {
        _ if plan.is_partial => Some(pacing.last_unschedulable),
        Some(_) => pods.all(|pod| pod.node.is_none()).then_some(pacing.last_unschedulable),
        None => {
            (!launches.is_empty()).then_some(pacing.last_pod_arrival.max(pacing.last_unschedulable))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_of_pods_is_held_for_ten_seconds() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!((0..60).find(|it| closes_at(at(0), at(*it), at(*it)).is_none()), Some(10));
    }
}
