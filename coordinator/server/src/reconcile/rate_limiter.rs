//! Spaces out rounds. A few changes are answered at once; a flood of them is answered in batches.

use std::time::Duration;

use tokio::time::Instant;

/// Changes that come closer together than this share a round.
pub const LEAST_GAP: Duration = Duration::from_millis(100);
/// The gap while changes keep coming.
const STEADY_GAP: Duration = Duration::from_millis(350);
/// How far ahead of that rate rounds may get: enough for a node to be taken through a few steps.
const CREDIT: Duration = Duration::from_secs(2);

pub struct RateLimiter {
    /// When the rounds so far would have ended, at the steady rate.
    paid_until: Instant,
}

impl RateLimiter {
    pub fn new() -> Self {
        Self { paid_until: Instant::now() }
    }

    /// The earliest time for the round after the one that has just been planned.
    pub fn next(&mut self) -> Instant {
        let now = Instant::now();
        self.paid_until = self.paid_until.max(now) + STEADY_GAP;
        now + (self.paid_until - now).saturating_sub(CREDIT).max(LEAST_GAP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn gaps(rate_limiter: &mut RateLimiter) -> Vec<Duration> {
        let mut gaps = Vec::new();
        for _ in 0..12 {
            let gap = rate_limiter.next() - Instant::now();
            tokio::time::advance(gap).await;
            gaps.push(gap);
        }
        gaps
    }

    #[tokio::test(start_paused = true)]
    async fn rounds_slow_down_in_a_flood_and_are_quick_again_after_it() {
        let mut rate_limiter = RateLimiter::new();
        for _ in 0..2 {
            let gaps = gaps(&mut rate_limiter).await;
            assert_eq!((&gaps[..8], &gaps[9..]), (&[LEAST_GAP; 8][..], &[STEADY_GAP; 3][..]));
            tokio::time::advance(CREDIT).await;
        }
    }
}
