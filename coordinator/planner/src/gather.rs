//! Holds launches back while pods are still arriving: the more pods are planned together, the
//! better they pack.

use jiff::{SignedDuration, Timestamp};

use crate::provision::Launch;

/// Controllers create pods at 20 a second or faster, so a pause this long ends a burst.
const QUIET: SignedDuration = SignedDuration::from_millis(1000);
/// A steady trickle of pods must not keep the first of them waiting.
const LONGEST: SignedDuration = SignedDuration::from_secs(10);

#[derive(Debug, Default)]
pub struct Gathering {
    held_since: Option<Timestamp>,
}

impl Gathering {
    /// When to look again, or `None` if these launches may go ahead now.
    pub fn hold(
        &mut self,
        launches: &[Launch],
        last_arrival: Timestamp,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let mut pods = launches.iter().flat_map(|launch| &launch.pods).flat_map(|set| &set.pods);
        let replaces_a_node = pods.any(|pod| pod.node.is_some());
        let held_since = self.held_since.take().unwrap_or(now);
        let until =
            last_arrival.checked_add(QUIET).ok()?.min(held_since.checked_add(LONGEST).ok()?);
        if launches.is_empty() || replaces_a_node || now >= until {
            return None;
        }
        self.held_since = Some(held_since);
        Some(until)
    }
}
