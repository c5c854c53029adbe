//! Bounds on what peers that have proved nothing can cost.

use std::{collections::HashMap, net::IpAddr, sync::Mutex, time::Duration};

use tokio::time::Instant;

use crate::lock;

/// Handshakes and enrolments under way. One address gets enough for many nodes behind one NAT.
const STRANGERS_PER_ADDRESS: usize = 64;
const STRANGERS: usize = 512;
/// False proofs that one address may have sent to STS: a burst, then one for each interval.
const FAILURE_BURST: u32 = 10;
const FAILURE_INTERVAL: Duration = Duration::from_secs(2);
const ADDRESSES_REMEMBERED: usize = 10_000;

/// A token bucket, kept as the time at which it will be full again.
pub(crate) struct Rate {
    interval: Duration,
    burst: u32,
    full_at: Mutex<Instant>,
}

impl Rate {
    pub(crate) fn new(per_second: u32, burst: u32) -> Self {
        Self {
            interval: Duration::from_secs(1) / per_second,
            burst,
            full_at: Mutex::new(Instant::now()),
        }
    }

    pub(crate) fn take(&self) -> bool {
        let (mut full_at, now) = (lock(&self.full_at), Instant::now());
        let next = now.max(*full_at) + self.interval;
        let allowed = next <= now + self.interval * self.burst;
        if allowed {
            *full_at = next;
        }
        allowed
    }
}

#[derive(Default)]
pub(crate) struct Strangers {
    present: Mutex<HashMap<IpAddr, usize>>,
    /// When each address will have worked off its failures.
    forgiven_at: Mutex<HashMap<IpAddr, Instant>>,
}

/// A place among the strangers, given up when dropped.
pub(crate) struct Seat<'a>(&'a Strangers, IpAddr);

impl Strangers {
    pub(crate) fn seat(&self, address: IpAddr) -> Option<Seat<'_>> {
        let mut present = lock(&self.present);
        let crowded = present.values().sum::<usize>() >= STRANGERS
            || present.get(&address).is_some_and(|count| *count >= STRANGERS_PER_ADDRESS);
        if crowded {
            return None;
        }
        *present.entry(address).or_default() += 1;
        Some(Seat(self, address))
    }

    pub(crate) fn may_try(&self, address: IpAddr) -> bool {
        let limit = Instant::now() + FAILURE_INTERVAL * (FAILURE_BURST - 1);
        lock(&self.forgiven_at).get(&address).is_none_or(|at| *at <= limit)
    }

    pub(crate) fn failed(&self, address: IpAddr) {
        let (mut forgiven_at, now) = (lock(&self.forgiven_at), Instant::now());
        forgiven_at.retain(|_, at| *at > now);
        if forgiven_at.len() < ADDRESSES_REMEMBERED {
            *forgiven_at.entry(address).or_insert(now) += FAILURE_INTERVAL;
        }
    }
}

impl Drop for Seat<'_> {
    fn drop(&mut self) {
        let mut present = lock(&self.0.present);
        match present.get_mut(&self.1) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(present.remove(&self.1)),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOISY: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(127, 0, 0, 2));
    const QUIET: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(127, 0, 0, 3));

    #[tokio::test(start_paused = true)]
    async fn a_rate_allows_its_burst_and_then_refills() {
        let rate = Rate::new(2, 5);
        assert_eq!((0..9).filter(|_| rate.take()).count(), 5);
        tokio::time::advance(Duration::from_secs(1)).await;
        assert_eq!((0..9).filter(|_| rate.take()).count(), 2);
    }

    #[tokio::test(start_paused = true)]
    async fn one_address_cannot_crowd_out_another() {
        let strangers = Strangers::default();
        let seats: Vec<_> = (0..1000).filter_map(|_| strangers.seat(NOISY)).collect();
        (0..FAILURE_BURST).for_each(|_| strangers.failed(NOISY));
        assert_eq!(seats.len(), STRANGERS_PER_ADDRESS);
        assert!(!strangers.may_try(NOISY));
        assert!(strangers.seat(QUIET).is_some() && strangers.may_try(QUIET));

        drop(seats);
        tokio::time::advance(FAILURE_INTERVAL).await;
        assert!(strangers.seat(NOISY).is_some() && strangers.may_try(NOISY));
    }
}
