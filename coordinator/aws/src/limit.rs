//! Our own copy of EC2's token buckets, so that calls wait here and are not refused there.
//!
//! A caller takes its tokens at once and sleeps off any debt, which serves callers in order.

use std::collections::HashMap;
use std::time::Duration;

use tokio::time::Instant;

/// Past this a caller is told to come back, as its work may no longer be wanted by then.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
/// The part of each request bucket that drover uses. The rest absorbs network jitter and the
/// SDK's retries, and leaves something for the account's other tools.
const SHARE: f64 = 0.8;

/// What a bucket counts for an action.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Meter {
    Requests(&'static str),
    Instances(&'static str),
}

impl Meter {
    pub(crate) fn action(self) -> &'static str {
        let (Self::Requests(action) | Self::Instances(action)) = self;
        action
    }

    /// Size and refill a second, from "Request throttling for the Amazon EC2 API".
    fn limits(self) -> (f64, f64) {
        let shared = |size: f64, refill: f64| (size * SHARE, refill * SHARE);
        match self {
            // A fleet is taken to draw on the bucket of RunInstances.
            Self::Instances("ec2:CreateFleet" | "ec2:StartInstances") => (1000.0, 2.0),
            Self::Instances(_) => (1000.0, 20.0),
            Self::Requests("ec2:StartInstances") => shared(5.0, 2.0),
            Self::Requests("ec2:TerminateInstances") => shared(100.0, 5.0),
            Self::Requests("ec2:CreateTags") => shared(100.0, 10.0),
            Self::Requests("ec2:DescribeInstanceStatus") => shared(50.0, 10.0),
            Self::Requests(action) if action.starts_with("ec2:Describe") => shared(100.0, 20.0),
            // EC2's other mutations. It is a modest pace for the other services too.
            Self::Requests(_) => shared(50.0, 5.0),
        }
    }
}

#[derive(Debug, Default)]
pub(crate) struct Buckets(HashMap<Meter, (f64, Instant)>);

impl Buckets {
    fn tokens(&mut self, meter: Meter, now: Instant) -> &mut f64 {
        let (size, refill) = meter.limits();
        let (tokens, counted) = self.0.entry(meter).or_insert((size, now));
        *tokens =
            size.min(*tokens + now.saturating_duration_since(*counted).as_secs_f64() * refill);
        *counted = now.max(*counted);
        tokens
    }

    /// Takes tokens and says how long to wait before using them. If that would be too long it
    /// takes none, and gives the wait as the error.
    pub(crate) fn take(
        &mut self,
        meter: Meter,
        count: u32,
        now: Instant,
    ) -> Result<Duration, Duration> {
        let tokens = self.tokens(meter, now);
        let left = *tokens - f64::from(count);
        let wait = Duration::from_secs_f64((-left).max(0.0) / meter.limits().1);
        if wait > LONGEST_WAIT {
            return Err(wait);
        }
        *tokens = left;
        Ok(wait)
    }

    pub(crate) fn refund(&mut self, meter: Meter, count: u32, now: Instant) {
        *self.tokens(meter, now) += f64::from(count);
    }

    /// AWS has throttled the action, so another tool has spent what we thought was there.
    pub(crate) fn drain(&mut self, meter: Meter, now: Instant) {
        let tokens = self.tokens(meter, now);
        *tokens = tokens.min(0.0);
    }

    pub(crate) fn available(&mut self, meter: Meter, now: Instant) -> u32 {
        *self.tokens(meter, now) as u32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FLEETS: Meter = Meter::Requests("ec2:CreateFleet");
    const LAUNCHES: Meter = Meter::Instances("ec2:CreateFleet");

    #[test]
    fn calls_sent_after_their_wait_never_overdraw_the_bucket_at_ec2() {
        let start = Instant::now();
        let mut buckets = Buckets::default();
        let mut random = fastrand::Rng::with_seed(7);
        let (mut now, mut sent) = (Duration::ZERO, Vec::new());
        for _ in 0..2000 {
            now +=
                Duration::from_millis(if random.u8(..) == 0 { 30_000 } else { random.u64(..100) });
            sent.extend(
                buckets.take(FLEETS, 1, start + now).map(|wait| (now + wait).as_secs_f64()),
            );
        }
        assert!(sent.len() > 500 && sent.len() < 2000, "{} calls were let through", sent.len());
        let (mut tokens, mut last) = (50.0_f64, 0.0);
        for at in sent {
            tokens = (tokens + (at - last) * 5.0).min(50.0) - 1.0;
            last = at;
            assert!(tokens >= 0.0, "EC2 would have throttled the call at {at} s");
        }
    }

    #[test]
    fn a_launch_that_would_wait_too_long_takes_nothing() {
        let (mut buckets, now) = (Buckets::default(), Instant::now());
        assert_eq!(buckets.take(LAUNCHES, 900, now), Ok(Duration::ZERO));
        assert_eq!(buckets.take(LAUNCHES, 500, now), Err(Duration::from_secs(200)));
        assert_eq!(buckets.available(LAUNCHES, now), 100);
        buckets.refund(LAUNCHES, 400, now);
        assert_eq!(buckets.take(LAUNCHES, 504, now), Ok(Duration::from_secs(2)));
    }

    #[test]
    fn a_throttled_action_slows_down_and_others_do_not() {
        let (mut buckets, now) = (Buckets::default(), Instant::now());
        buckets.drain(FLEETS, now);
        assert_eq!(buckets.take(FLEETS, 1, now), Ok(Duration::from_millis(250)));
        assert_eq!(
            buckets.take(Meter::Requests("ec2:TerminateInstances"), 1, now),
            Ok(Duration::ZERO)
        );
    }
}
