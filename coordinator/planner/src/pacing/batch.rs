//! Batches pending pods: the more are planned together, the better they pack.

use jiff::{SignedDuration, Timestamp};

use crate::output::Launch;
use crate::snapshot::Snapshot;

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
    pacing.batch_since.and_then(|since| closes_at(since, pacing.last_pod_arrival, now)).is_some()
        && !snapshot.claims.iter().any(|claim| claim.is_leaving())
}

/// The pods of a node that is leaving do not wait for others.
pub(super) fn may_wait(launches: &[Launch]) -> bool {
    let mut pods = launches.iter().flat_map(|launch| &launch.pods).flat_map(|set| &set.pods);
    !launches.is_empty() && pods.all(|pod| pod.node.is_none())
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
