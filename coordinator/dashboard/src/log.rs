//! The latest decisions. Interruptions are kept apart, so that a busy hour does not push them out.

use std::collections::VecDeque;

use drover_explain::Decision;
use jiff::SignedDuration;

const MOST_DECISIONS: usize = 2000;
const MOST_INTERRUPTIONS: usize = 200;
/// What could not be written as an Event is told again in the next rounds.
const REPEAT_WITHIN: SignedDuration = SignedDuration::from_mins(1);

/// Latest first.
#[derive(Clone, Default)]
pub(crate) struct Log {
    pub decisions: VecDeque<Decision>,
    pub interruptions: VecDeque<Decision>,
}

impl Log {
    pub fn record(&mut self, new: Decision) {
        let mut recent =
            self.decisions.iter().take_while(|it| new.at.duration_since(it.at) < REPEAT_WITHIN);
        if recent.any(|it| it.name == new.name && it.message == new.message) {
            return;
        }
        if new.is_interruption() {
            self.interruptions.truncate(MOST_INTERRUPTIONS - 1);
            self.interruptions.push_front(new.clone());
        }
        self.decisions.truncate(MOST_DECISIONS - 1);
        self.decisions.push_front(new);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_bounded_drops_repeats_and_spares_the_interruptions() {
        let decision = |reason: &str, number: usize| Decision {
            at: jiff::Timestamp::UNIX_EPOCH,
            warning: false,
            reason: reason.to_owned(),
            kind: "NodeClaim".to_owned(),
            name: number.to_string(),
            message: reason.to_owned(),
        };
        let mut log = Log::default();
        log.record(decision(Decision::NOTICE, 0));
        log.record(decision(Decision::NOTICE, 0));
        (0..=MOST_DECISIONS).for_each(|number| log.record(decision("Launched", number)));
        assert_eq!((log.decisions.len(), log.interruptions.len()), (MOST_DECISIONS, 1));
        assert_eq!(log.decisions[0].name, MOST_DECISIONS.to_string());
    }
}
