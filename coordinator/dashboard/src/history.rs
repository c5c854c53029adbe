//! What the page remembers, and the text in which that outlives the coordinator.

use std::collections::{HashSet, VecDeque};
use std::sync::Arc;

use drover_api::NodeClaim;
use drover_explain::{Answer, Decision, why_removed};
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use crate::costs::Sample;

const VERSION: u32 = 1;
const MOST_DECISIONS: usize = 2000;
/// They are kept apart, so that a busy hour does not push them out.
const MOST_INTERRUPTIONS: usize = 200;
const MOST_REMOVED: usize = 200;
/// Half of what a ConfigMap can hold.
const MOST_STORED_BYTES: usize = 512 << 10;
/// What could not be written as an Event is told again in the next rounds.
const REPEAT_WITHIN: SignedDuration = SignedDuration::from_mins(1);

/// All but the costs are from the latest.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct History {
    version: u32,
    pub costs: Vec<Sample>,
    pub decisions: VecDeque<Decision>,
    pub interruptions: VecDeque<Decision>,
    pub removed: VecDeque<Arc<Removed>>,
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Removed {
    pub claim: String,
    pub instance: Option<String>,
    pub answer: Answer,
}

impl History {
    pub fn record(&mut self, new: Decision) {
        let mut recent =
            self.decisions.iter().take_while(|it| new.at.duration_since(it.at) < REPEAT_WITHIN);
        if recent.any(|it| it.name == new.name && it.message == new.message) {
            return;
        }
        if new.is_interruption() {
            self.interruptions.push_front(new.clone());
        }
        self.decisions.push_front(new);
        self.trim();
    }

    /// Keeps the story of each claim that was there `before`, and no longer is.
    pub fn record_removals(
        &mut self,
        before: &[Arc<NodeClaim>],
        after: &[Arc<NodeClaim>],
        at: Timestamp,
    ) {
        if before.iter().map(|it| it.name()).eq(after.iter().map(|it| it.name())) {
            return;
        }
        let left: HashSet<_> = after.iter().map(|it| it.name()).collect();
        // A launch that EC2 refused is told of on its pool.
        for claim in
            before.iter().filter(|it| !left.contains(it.name()) && it.state().instance_id.is_some())
        {
            let (name, answer) =
                (claim.name().to_owned(), Answer::for_removed(claim, &self.decisions, at));
            self.removed.push_front(Arc::new(Removed {
                claim: name.clone(),
                instance: claim.state().instance_id.clone(),
                answer,
            }));
            self.record(Decision {
                at,
                warning: false,
                reason: "Removed".to_owned(),
                kind: "NodeClaim".to_owned(),
                name,
                message: why_removed(claim),
            });
        }
    }

    /// By any of its names.
    pub fn removed(&self, name: &str) -> Option<&Answer> {
        let found = self.removed.iter().find(|it| {
            it.claim == name || it.answer.name == name || it.instance.as_deref() == Some(name)
        });
        found.map(|it| &it.answer)
    }

    /// Puts what an earlier leader stored behind what this one has seen.
    pub fn restore(&mut self, text: &str) -> Result<(), String> {
        let mut stored: Self = serde_json::from_str(text).map_err(|it| it.to_string())?;
        if stored.version != VERSION {
            return Err(format!(
                "it is of version {}, and this drover reads {VERSION}",
                stored.version
            ));
        }
        stored.costs.retain(|old| self.costs.first().is_none_or(|it| old.at < it.at));
        self.costs.splice(..0, stored.costs);
        self.decisions.extend(stored.decisions);
        self.interruptions.extend(stored.interruptions);
        self.removed.extend(stored.removed);
        self.trim();
        Ok(())
    }

    /// The oldest entries are left out until it fits.
    pub fn into_text(mut self) -> serde_json::Result<String> {
        self.version = VERSION;
        loop {
            let text = serde_json::to_string(&self)?;
            let entries = self.decisions.len() + self.interruptions.len() + self.removed.len();
            if text.len() <= MOST_STORED_BYTES || entries == 0 {
                return Ok(text);
            }
            self.decisions.truncate(self.decisions.len() * 3 / 4);
            self.interruptions.truncate(self.interruptions.len() * 7 / 8);
            self.removed.truncate(self.removed.len() * 7 / 8);
        }
    }

    fn trim(&mut self) {
        self.decisions.truncate(MOST_DECISIONS);
        self.interruptions.truncate(MOST_INTERRUPTIONS);
        self.removed.truncate(MOST_REMOVED);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_busy_fortnight_keeps_a_week_of_cost_within_the_bound_and_opens_again() {
        let (mut history, mut now) = (History::default(), Timestamp::UNIX_EPOCH);
        for minute in 0..14 * 24 * 60 {
            now += SignedDuration::from_mins(1);
            crate::costs::add(&mut history.costs, &[], now);
            let (reason, kind) = (Decision::NOTICE.to_owned(), "NodeClaim".to_owned());
            history.record(Decision {
                at: now,
                warning: true,
                reason,
                kind,
                name: minute.to_string(),
                message: "x".repeat(900),
            });
        }
        let text = history.clone().into_text().unwrap();
        let mut next = History::default();
        next.restore(&text).unwrap();
        assert!(text.len() <= MOST_STORED_BYTES && next.costs.len() < 1000);
        assert!(now.duration_since(next.costs[0].at) > SignedDuration::from_hours(7 * 24));
        assert_eq!((&next.costs, &next.decisions[0]), (&history.costs, &history.decisions[0]));
        assert!(next.restore(r#"{"version": 2}"#).is_err() && next.restore("{").is_err());
    }
}
