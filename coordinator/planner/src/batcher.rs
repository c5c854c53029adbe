//! Holds launches back while pods are still arriving: the more pods are planned together, the
//! better they pack.

use jiff::{SignedDuration, Timestamp};

use crate::output::Launch;

/// Controllers create pods at 20 a second or faster, so a pause this long ends a short burst.
const QUIET: SignedDuration = SignedDuration::from_millis(600);
/// A long burst loads the API server and comes unevenly, so the pause grows by this part of it.
const QUIET_PER_BURST: i32 = 5;
/// A steady trickle of pods must not keep the first of them waiting.
const LONGEST: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug, Default)]
pub struct Batcher {
    held_since: Option<Timestamp>,
}

impl Batcher {
    /// When to look again, or `None` if these launches may go ahead now.
    pub fn hold(
        &mut self,
        launches: &[Launch],
        last_arrival: Timestamp,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let mut pods = launches.iter().flat_map(|launch| &launch.pods).flat_map(|set| &set.pods);
        let may_wait = !launches.is_empty() && pods.all(|pod| pod.node.is_none());
        self.held_since = may_wait.then(|| self.held_since.unwrap_or(now));
        let until = self.held_until(last_arrival, now);
        self.held_since = until.and(self.held_since);
        until
    }

    /// When the hold that is under way ends, unless more pods arrive.
    pub fn held_until(&self, last_arrival: Timestamp, now: Timestamp) -> Option<Timestamp> {
        let since = self.held_since?;
        let burst = last_arrival.duration_since(since).max(SignedDuration::ZERO);
        let quiet_at = last_arrival.checked_add(QUIET + burst / QUIET_PER_BURST).ok()?;
        Some(quiet_at.min(since.checked_add(LONGEST).ok()?)).filter(|until| now < *until)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stream_of_pods_is_held_for_ten_seconds() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let batcher = Batcher { held_since: Some(at(0)) };
        assert_eq!((0..60).find(|it| batcher.held_until(at(*it), at(*it)).is_none()), Some(10));
    }
}
