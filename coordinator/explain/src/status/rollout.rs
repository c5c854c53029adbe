//! The rolls that are worth a look.

use std::collections::BTreeMap;

use drover_api::NodeRollout;
use drover_api::rollout::RolloutPhase;
use drover_planner::Snapshot;
use jiff::{SignedDuration, Timestamp};
use serde::Serialize;

/// Long enough to see in the morning how the night's roll went.
const REMEMBERED_FOR: SignedDuration = SignedDuration::from_hours(24);

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Rollout {
    pub name: String,
    pub pool: String,
    pub phase: RolloutPhase,
    pub replaced: u32,
    pub remaining: u32,
    pub message: String,
    pub finished_at: Option<Timestamp>,
}

/// Those under way, and of each pool the last to have lately succeeded and the last to have not.
pub(super) fn rollouts(snapshot: &Snapshot, now: Timestamp) -> Vec<Rollout> {
    let mut all: Vec<&NodeRollout> = snapshot.rollouts.iter().map(AsRef::as_ref).collect();
    all.sort_by_key(|it| it.order());
    let (over, mut shown): (Vec<_>, Vec<_>) =
        all.into_iter().partition(|it| it.state().phase.is_over());
    let is_recent = |it: &&NodeRollout| {
        it.state()
            .finished_at
            .as_ref()
            .is_some_and(|end| now.duration_since(end.0) < REMEMBERED_FOR)
    };
    let succeeded = |it: &NodeRollout| it.state().phase == RolloutPhase::Succeeded;
    let last: BTreeMap<_, _> = over
        .into_iter()
        .filter(is_recent)
        .map(|it| ((&it.spec.node_pool, succeeded(it)), it))
        .collect();
    shown.extend(last.into_values());
    shown.into_iter().map(Rollout::of).collect()
}

impl Rollout {
    fn of(rollout: &NodeRollout) -> Self {
        let state = rollout.state();
        Self {
            name: rollout.name().to_owned(),
            pool: rollout.spec.node_pool.clone(),
            phase: state.phase,
            replaced: state.replaced,
            remaining: state.remaining,
            message: state.message.clone(),
            finished_at: state.finished_at.as_ref().map(|it| it.0),
        }
    }
}
