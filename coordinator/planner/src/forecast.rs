//! What is in store for each node, for people to read. It decides nothing.

use drover_api::consolidation::ConsolidationResult;
use drover_api::disruption::Reason;
use drover_api::rollout::Trigger;
use jiff::Timestamp;

use crate::budget_schedule::Timetable;
use crate::consolidation::{obstacle, shortfall};
use crate::disruption::Gate;
use crate::disruption::{Context, Removal, soft_limit};
use crate::output::Blocker;
use crate::revisions::{Drift, Lineage};
use crate::snapshot::Snapshot;
use crate::state::{Fleet, has_pods_to_evict};

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Outlook {
    pub claim: String,
    pub pool: String,
    /// How it differs from what its pool would launch.
    pub drift: Option<Drift>,
    /// The earliest that a roll could replace it, by the pool's trigger, windows and budgets.
    /// `None` if not without someone's doing.
    pub rolls_from: Option<Timestamp>,
    /// What would keep a roll from replacing it now.
    pub roll_blocker: Option<Blocker>,
    /// What keeps it from being considered for consolidation, in words.
    pub consolidation_obstacle: Option<String>,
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

fn context<'a>(snapshot: &'a Snapshot, fleet: &'a Fleet<'a>, now: Timestamp) -> Context<'a> {
    let gate = Gate::new(snapshot, fleet, now);
    Context { snapshot, fleet, gate, expiring: Default::default(), now }
}

pub fn pool_removals(snapshot: &Snapshot, now: Timestamp) -> Vec<PoolRemoval> {
    let fleet = Fleet::new(snapshot);
    let context = context(snapshot, &fleet, now);
    let removal = Removal::new(&context);
    let removals = removal.claims.iter().map(|claim| {
        let machine = fleet.machine(claim);
        let reason = if has_pods_to_evict(&machine) { Reason::Drifted } else { Reason::Empty };
        let verdict =
            removal.has_room(&machine).and_then(|()| context.gate.check(&machine, reason));
        PoolRemoval {
            claim: claim.name().to_owned(),
            pool: claim.spec.node_pool.clone(),
            blocker: verdict.err().filter(|it| !matches!(it, Blocker::BudgetSpent(_))),
        }
    });
    removals.collect()
}

/// For every claim that has a pool and is not leaving.
pub fn outlook(snapshot: &Snapshot, now: Timestamp) -> Vec<Outlook> {
    let fleet = Fleet::new(snapshot);
    let context = context(snapshot, &fleet, now);
    let mut all = Vec::new();
    for lineage in Lineage::of_each_pool(snapshot) {
        let spec = &lineage.pool.spec;
        let is_automatic = spec.rollout.as_ref().and_then(|it| it.trigger).unwrap_or_default()
            == Trigger::Automatic;
        let opening = Timetable::new(&spec.disruption).next_opening(
            Reason::Drifted,
            context.gate.size(lineage.name),
            now,
        );
        let shortfall = shortfall(&lineage, &context);
        all.extend(lineage.claims.iter().filter(|claim| !claim.is_leaving()).map(|claim| {
            let machine = fleet.machine(claim);
            Outlook {
                claim: claim.name().to_owned(),
                pool: lineage.name.to_owned(),
                drift: lineage
                    .outdated
                    .iter()
                    .find(|(it, _)| it.name() == claim.name())
                    .map(|(_, drift)| drift.clone()),
                rolls_from: opening.filter(|_| is_automatic),
                roll_blocker: context.gate.check(&machine, Reason::Drifted).err(),
                consolidation_obstacle: obstacle(&context, &machine, lineage.pool)
                    .err()
                    .map(|it| it.to_string()),
                shortfall: shortfall.cloned(),
                expires: soft_limit(claim, lineage.pool),
            }
        }));
    }
    all
}
