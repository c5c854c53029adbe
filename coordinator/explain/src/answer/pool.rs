//! How one pool is, and what its nodes wait for.

use drover_planner::Snapshot;
use jiff::Timestamp;

use super::{Answer, MOST_NODES};
use crate::status::Status;
use crate::{at_most, counted};

impl Answer {
    /// `None` if there is no such pool, and no node of one.
    pub fn for_pool(name: &str, snapshot: &Snapshot, now: Timestamp) -> Option<Self> {
        let status = Status::of(snapshot, [], now);
        let pool = status.pools.iter().find(|it| it.name == name)?;
        let (reason, verb) = if pool.ready { ("Ready", "can") } else { ("NotReady", "cannot") };
        let summary = format!(
            "It {verb} launch nodes. It has {} and {}, for ${:.3} an hour.",
            counted(pool.totals.nodes, "node"),
            counted(pool.totals.pods, "pod"),
            pool.totals.cost_per_hour
        );
        let pauses = status.pauses.iter().filter(|it| it.pool.as_ref().is_none_or(|it| it == name));
        let rollouts = status.rollouts.iter().filter(|it| it.pool == name);
        let nodes = status.nodes.iter().filter(|it| it.pool == name);
        let waits = nodes.filter_map(|it| {
            Some(format!("{}: {}: {}", it.name, it.state, it.waiting_on.as_ref()?.message))
        });
        let answer = Self::new(reason, summary)
            .with(
                "Problems",
                pool.problems.iter().map(|it| format!("{}: {}", it.reason, it.message)),
            )
            .with("What it is held to", pool.targets.clone())
            .with("Pauses", pauses.map(|it| format!("disruption is paused: {}", it.reason)))
            .with(
                "Rollouts",
                rollouts.map(|it| format!("{}: {}; {}", it.name, it.phase, it.message)),
            )
            .with("What its nodes wait for", at_most(MOST_NODES, waits));
        Some(Self { name: name.to_owned(), ..answer })
    }
}
