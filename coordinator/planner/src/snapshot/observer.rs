//! The settings of whoever took a snapshot, and the periods in which it was watching.

use drover_api::Duration;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Who took the snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Observer {
    /// When it began to watch. No time-out counts from earlier than this, because what nobody was
    /// there to see cannot be held against a node.
    pub since: Timestamp,
    /// The periods since then in which it could not watch, in order. Time-outs pause for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<(Timestamp, Timestamp)>,
    /// What this cluster's launch tokens start with. It comes from the cluster's own identity, so
    /// two clusters that were given the same name do not take each other's instances for orphans.
    pub token_prefix: String,
    /// How long an instance has from its launch until it is fit for pods.
    pub start_timeout: Duration,
    /// Whether this round searches for savings itself. A coordinator does that beside its rounds.
    pub seeks_savings: bool,
}

impl Default for Observer {
    fn default() -> Self {
        Self {
            since: Timestamp::UNIX_EPOCH,
            gaps: Vec::new(),
            token_prefix: String::new(),
            // Long enough for bare metal and for Windows.
            start_timeout: Duration::from_secs(15 * 60),
            seeks_savings: false,
        }
    }
}

impl Observer {
    /// With a gap every half hour, these cover five days.
    const MOST_GAPS: usize = 256;

    /// When a wait that began at `start` will have been watched in full.
    pub fn after(&self, wait: Duration, start: Timestamp) -> Timestamp {
        let start = start.max(self.since);
        self.gaps.iter().fold(wait.after(start), |end, (from, until)| {
            let missed = until.duration_since(start.max(*from));
            let is_within = *from < end && missed.is_positive();
            if is_within { end.saturating_add(missed).unwrap_or(end) } else { end }
        })
    }

    pub fn note_gap(&mut self, from: Timestamp, until: Timestamp) {
        match self.gaps.last_mut() {
            Some((_, end)) if from <= *end => *end = until.max(*end),
            _ => self.gaps.push((from, until)),
        }
        if self.gaps.len() > Self::MOST_GAPS {
            self.since = self.since.max(self.gaps.remove(0).1);
        }
    }
}
