//! Holds launches back while pods are still arriving: the more pods are planned together, the
//! better they pack.

use jiff::{SignedDuration, Timestamp};

use crate::provision::{Launch, Provisioning};

/// Controllers create pods at 20 a second or faster, so a pause this long ends a short burst.
const QUIET: SignedDuration = SignedDuration::from_millis(600);
/// A long burst loads the API server and comes unevenly, so the pause grows by this part of it.
const QUIET_PER_BURST: i32 = 5;
/// A steady trickle of pods must not keep the first of them waiting.
const LONGEST: SignedDuration = SignedDuration::from_secs(10);

/// Until the scheduler has got to the pods that were steered to new nodes, it is not known which
/// will be left over, and nodes bought piecemeal for them would go partly unused.
const LONGEST_WHILE_STEERING: SignedDuration = SignedDuration::from_secs(30);

#[derive(Debug, Default)]
pub struct Gathering {
    held_since: Option<Timestamp>,
    is_steering: bool,
}

impl Gathering {
    /// To be told of every plan.
    pub fn note(&mut self, provisioning: &Provisioning) {
        let open = provisioning.placements.iter().filter(|it| it.open);
        let mut pods = open.flat_map(|it| &it.pods).flat_map(|set| &set.pods);
        self.is_steering = pods.any(|pod| pod.node.is_none() && pod.nominated_node.is_some());
    }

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
        let longest = if self.is_steering { LONGEST_WHILE_STEERING } else { LONGEST };
        Some(quiet_at.min(since.checked_add(longest).ok()?)).filter(|until| now < *until)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::cluster::Pod;
    use crate::provision::{Placement, PodSet};

    #[test]
    fn a_stream_of_pods_is_held_for_longer_only_while_steered_pods_await_the_scheduler() {
        let at = |second| Timestamp::from_second(second).unwrap();
        for (open, nominated, longest) in [(true, true, 30), (false, true, 10), (true, false, 10)] {
            let pod = Pod { nominated_node: nominated.then(|| "a".to_owned()), ..Pod::default() };
            let pods =
                vec![PodSet { workload: String::new(), count: 1, pods: vec![Arc::new(pod)] }];
            let placements = vec![Placement { claim: None, node: None, open, pods }];
            let mut gathering = Gathering { held_since: Some(at(0)), ..Gathering::default() };
            gathering.note(&Provisioning { placements, ..Provisioning::default() });
            let goes_at = (0..60).find(|it| gathering.held_until(at(*it), at(*it)).is_none());
            assert_eq!(goes_at, Some(longest));
        }
    }
}
