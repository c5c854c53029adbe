//! What is in store for each node, for people to read. It decides nothing.

use drover_api::consolidation::ConsolidationResult;
use drover_api::disruption::Reason;
use drover_api::rollout::Trigger;
use jiff::Timestamp;

use crate::budget_schedule::BudgetSchedule;
use crate::consolidation::{check_consolidatable, shortfall};
use crate::disruption::{Context, Removal, soft_limit};
use crate::output::Blocker;
use crate::revisions::{Drift, RevisionHistory};
use crate::snapshot::Snapshot;
use crate::state::{ClusterState, has_pods_to_evict};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct NodeForecast {
    pub claim: String,
    pub pool: String,
    /// How it differs from what its pool would launch.
    pub drift: Option<Drift>,
    /// The earliest that a rollout could replace it, by the pool's trigger, windows and budgets.
    /// `None` if not without someone's doing.
    pub rolls_from: Option<Timestamp>,
    /// What would keep a rollout from replacing it now.
    pub roll_blocker: Option<Blocker>,
    /// What keeps it from being considered for consolidation, in words.
    pub consolidation_obstacle: Option<String>,
    /// The part of that which its pool's budgets or its pods' protection put in the way.
    pub consolidation_blocker: Option<Blocker>,
    /// The pool's last consolidation step, if it is backing off because that one fell short.
    pub shortfall: Option<ConsolidationResult>,
    pub expires: Option<Timestamp>,
}

/// What becomes of a node whose pool has been deleted.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PoolRemoval {
    pub claim: String,
    pub pool: String,
    /// What keeps it, other than its turn in the budget.
    pub blocker: Option<Blocker>,
}

pub fn pool_removals(snapshot: &Snapshot, now: Timestamp) -> Vec<PoolRemoval> {
    let cluster = ClusterState::new(snapshot);
    let context = Context::new(&cluster, now);
    let removal = Removal::new(&context);
    let removals = removal.claims.iter().map(|claim| {
        let state_node = cluster.node_of_claim(claim);
        let reason = if has_pods_to_evict(&state_node) { Reason::Drifted } else { Reason::Empty };
        let verdict =
            removal.has_room(&state_node).and_then(|()| context.budgets.check(&state_node, reason));
        PoolRemoval {
            claim: claim.name().to_owned(),
            pool: claim.spec.node_pool.clone(),
            blocker: verdict.err().filter(|it| !matches!(it, Blocker::BudgetSpent(_))),
        }
    });
    removals.collect()
}

/// For every claim that has a pool and is not leaving.
pub fn forecast(snapshot: &Snapshot, now: Timestamp) -> Vec<NodeForecast> {
    let cluster = ClusterState::new(snapshot);
    let context = Context::new(&cluster, now);
    let mut all = Vec::new();
    for history in RevisionHistory::of_each_pool(snapshot) {
        let spec = &history.pool.spec;
        let is_automatic = spec.rollout.as_ref().and_then(|it| it.trigger).unwrap_or_default()
            == Trigger::Automatic;
        let opening = BudgetSchedule::new(&spec.disruption).next_opening(
            Reason::Drifted,
            context.budgets.size(history.name),
            now,
        );
        let shortfall = shortfall(&history, &context);
        all.extend(history.claims.iter().filter(|claim| !claim.is_leaving()).map(|claim| {
            let state_node = cluster.node_of_claim(claim);
            NodeForecast {
                claim: claim.name().to_owned(),
                pool: history.name.to_owned(),
                drift: history
                    .outdated
                    .iter()
                    .find(|(it, _)| it.name() == claim.name())
                    .map(|(_, drift)| drift.clone()),
                rolls_from: opening.filter(|_| is_automatic),
                roll_blocker: context.budgets.check(&state_node, Reason::Drifted).err(),
                consolidation_obstacle: check_consolidatable(&context, &state_node, history.pool)
                    .err()
                    .map(|it| it.to_string()),
                consolidation_blocker: context
                    .budgets
                    .check(&state_node, Reason::Underutilized)
                    .err(),
                shortfall: shortfall.cloned(),
                expires: soft_limit(claim, history.pool),
            }
        }));
    }
    all
}
