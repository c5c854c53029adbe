//! Keeps a node that would otherwise be bought and dropped for each run of a short job.

use std::collections::BTreeMap;

use drover_api::nodeclaim::{INITIALIZED, Phase};
use drover_api::{Duration, NodeClaim};
use jiff::Timestamp;

use crate::output::Provisioning;
use crate::reason::DepartureReason;
use crate::scheduling::workload_in;
use crate::snapshot::Snapshot;

/// A node that is empty this soon after it opened was for a short job. If its like is launched this
/// soon again, the job recurs, and the new node waits this long for each next run.
const SOON: Duration = Duration::from_secs(5 * 60);

#[derive(Debug, Default)]
pub(super) struct Recurrence {
    /// By what they were launched for: when nodes were last removed after a short life.
    dropped: BTreeMap<Purpose, Timestamp>,
}

/// The pool, and the number of pods of each workload, without the number that names a Job's run.
type Purpose = (String, Vec<(String, u32)>);

fn purpose(claim: &NodeClaim) -> Purpose {
    let pods = claim.spec.planned_pods.iter().map(|(key, count)| {
        let workload = workload_in(key);
        (workload.trim_end_matches(|it: char| it.is_ascii_digit()).to_owned(), *count)
    });
    (claim.spec.node_pool.clone(), pods.collect())
}

impl Recurrence {
    /// `kept` has, by claim, until when it stays.
    pub fn observe(
        &mut self,
        snapshot: &Snapshot,
        plan: &Provisioning,
        now: Timestamp,
        kept: &mut BTreeMap<String, Timestamp>,
    ) {
        self.dropped.retain(|_, at| now < SOON.after(*at));
        let before = std::mem::take(kept);
        for claim in &snapshot.claims {
            let (state, name) = (claim.state(), claim.name());
            let opened = state.conditions.true_since(INITIALIZED);
            if let Some(departure) = &state.departure {
                let was_brief = opened.is_some_and(|it| departure.since.0 < SOON.after(it));
                if was_brief && DepartureReason::Empty.is_of(departure) {
                    self.dropped.insert(purpose(claim), departure.since.0);
                }
            } else if let Some(until) = before.get(name) {
                let is_idle = state.phase == Phase::Running
                    && state.empty_since.is_some()
                    && !plan.needed.contains_key(name);
                kept.insert(name.to_owned(), if is_idle { *until } else { SOON.after(now) });
            } else if opened.is_none() && self.dropped.contains_key(&purpose(claim)) {
                kept.insert(name.to_owned(), SOON.after(now));
            }
        }
    }
}
