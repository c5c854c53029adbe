//! Spaces out the search for savings, which is too much work for every round.

use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

const GAP: Duration = Duration::from_secs(10);
/// So that it takes at most 4% of a core.
const REST_FACTOR: u32 = 25;
/// While nothing changes, each gap is twice the last, up to this many times the first.
const MOST_STRETCH: u32 = 8;

pub struct Searches {
    last: Instant,
    gap: Duration,
    /// How many have been made since anything changed.
    in_vain: u32,
    last_pod_change: Option<Timestamp>,
}

impl Searches {
    pub fn new() -> Self {
        Self { last: Instant::now(), gap: Duration::ZERO, in_vain: 0, last_pod_change: None }
    }

    pub fn is_due(&self) -> bool {
        let stretch = 2u32.saturating_pow(self.in_vain.saturating_sub(1)).min(MOST_STRETCH);
        self.last.elapsed() >= self.gap * stretch
    }

    pub fn made(&mut self, took: Duration) {
        (self.last, self.gap) = (Instant::now(), GAP.max(took * REST_FACTOR));
        self.in_vain = self.in_vain.saturating_add(1);
    }

    /// To be published of every round.
    pub fn info(&mut self, is_settled: bool, last_pod_change: Option<Timestamp>) {
        if !is_settled || last_pod_change != self.last_pod_change {
            (self.in_vain, self.last_pod_change) = (0, last_pod_change);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn seconds_until_due(searches: &mut Searches) -> u64 {
        let began = Instant::now();
        while !searches.is_due() {
            tokio::time::advance(Duration::from_secs(1)).await;
        }
        searches.made(Duration::ZERO);
        searches.info(true, searches.last_pod_change);
        began.elapsed().as_secs()
    }

    #[tokio::test(start_paused = true)]
    async fn searches_thin_out_until_something_changes() {
        let mut searches = Searches::new();
        for gap in [0, 10, 20, 40, 80, 80] {
            assert_eq!(seconds_until_due(&mut searches).await, gap);
        }
        searches.info(true, Some(Timestamp::UNIX_EPOCH));
        for gap in [10, 10, 20] {
            assert_eq!(seconds_until_due(&mut searches).await, gap);
        }
        searches.info(false, Some(Timestamp::UNIX_EPOCH));
        assert_eq!(seconds_until_due(&mut searches).await, 10);
    }
}
