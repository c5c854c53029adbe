//! Tells whether something has happened often of late.

use std::{collections::VecDeque, time::Duration};

use tokio::time::Instant;

/// As in node-problem-detector's rules of the same names.
const WINDOW: Duration = Duration::from_mins(20);

#[derive(Debug)]
pub(crate) struct Recent {
    often: usize,
    times: VecDeque<Instant>,
}

impl Recent {
    pub(crate) fn new(often: usize) -> Self {
        Self { often, times: VecDeque::new() }
    }

    pub(crate) fn note(&mut self, now: Instant) {
        self.times.push_front(now);
        self.times.truncate(self.often);
    }

    pub(crate) fn is_frequent(&self, now: Instant) -> bool {
        self.times.len() == self.often
            && self.times.iter().all(|time| now.duration_since(*time) < WINDOW)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_enough_times_within_the_window_are_frequent() {
        let start = Instant::now();
        let minute = |n| start + Duration::from_mins(n);
        let mut recent = Recent::new(3);
        for (at, frequent) in [(0, false), (15, false), (21, false), (22, true)] {
            recent.note(minute(at));
            assert_eq!(recent.is_frequent(minute(at)), frequent, "minute {at}");
        }
        assert!(!recent.is_frequent(minute(35)));
    }
}
