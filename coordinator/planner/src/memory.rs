//! What one round hands to the next. Losing it costs only the minutes that it takes to see the same
//! again, so it is not stored. All of it goes into the snapshot, which can then be replayed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::feedback::History;
use crate::output::Plan;
use crate::snapshot::{Expectations, Refusal, Savings, Snapshot};

const SEARCH_GAP: Duration = Duration::from_secs(10);
/// So that searching takes at most 4% of a core.
const SEARCH_REST_FACTOR: u32 = 25;
/// While nothing changes, each gap is twice the last, this many times over.
const MOST_DOUBLINGS: u32 = 3;

#[derive(Debug, Default)]
pub struct Memory {
    history: History,
    refusals: BTreeMap<String, Refusal>,
    expectations: Arc<Expectations>,
    batch_since: Option<Timestamp>,
    savings: Option<Savings>,
    is_searching: bool,
    /// When the last search ended, and the least gap after it.
    last_search: (Timestamp, Duration),
    /// How many have been made since anything changed.
    searches_in_vain: u32,
    last_pod_change: Option<Timestamp>,
}

impl Memory {
    /// Adds itself to the snapshot, and plans.
    pub fn plan(&mut self, snapshot: &mut Snapshot, now: Timestamp) -> Plan {
        snapshot.trends = self.history.trends();
        snapshot.refusals = std::mem::take(&mut self.refusals);
        snapshot.expectations = Arc::clone(&self.expectations);
        snapshot.savings = self.savings.take();
        (snapshot.pacing.batch_since, snapshot.pacing.next_search) =
            (self.batch_since, self.next_search());
        let plan = crate::plan::plan(snapshot, now);
        self.history.observe(snapshot, &plan, now);
        (self.refusals, self.expectations) =
            (plan.refusals.clone(), Arc::clone(&plan.expectations));
        self.batch_since = plan.batch_since;
        self.is_searching |= plan.wants_search;
        let last_pod_change = snapshot.last_pod_change.values().max().copied();
        if !plan.is_settled || last_pod_change != self.last_pod_change {
            (self.searches_in_vain, self.last_pod_change) = (0, last_pod_change);
        }
        plan
    }

    /// Takes the result of the search that a plan wanted.
    pub fn found(&mut self, savings: Savings, took: Duration, now: Timestamp) {
        (self.savings, self.is_searching) = (Some(savings), false);
        self.last_search = (now, SEARCH_GAP.max(took * SEARCH_REST_FACTOR));
        self.searches_in_vain = self.searches_in_vain.saturating_add(1);
    }

    fn next_search(&self) -> Option<Timestamp> {
        let (ended, gap) = self.last_search;
        let stretch = 1 << self.searches_in_vain.saturating_sub(1).min(MOST_DOUBLINGS);
        ended.checked_add(gap * stretch).ok().filter(|_| !self.is_searching)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn searches_thin_out_until_something_changes() {
        let (mut memory, mut snapshot) = (Memory::default(), Snapshot::default());
        let mut searches = Vec::new();
        for second in 0..320 {
            let now = Timestamp::from_second(second).unwrap();
            if second == 280 {
                snapshot.last_pod_change.insert("node".to_owned(), now);
            }
            if memory.plan(&mut snapshot, now).wants_search {
                memory.found(Savings::default(), Duration::ZERO, now);
                searches.push(second);
            }
        }
        assert_eq!(searches, [0, 10, 30, 70, 150, 230, 281, 291, 311]);
    }
}
