//! One round of deciding. This is the only file that knows the order of the steps.

use jiff::Timestamp;

use crate::agent_upgrade;
use crate::disruption::{self, Context};
use crate::lifecycle::{self, LifecycleInputs};
use crate::output::Plan;
use crate::provisioning::{self, Provisioned};
use crate::repair::UnhealthyNodes;
use crate::revisions::RevisionHistory;
use crate::snapshot::{Savings, Snapshot};
use crate::state::ClusterState;
use crate::{consolidation, feedback, object_status, pacing, pool_status, warm};

pub fn plan(snapshot: &Snapshot, now: Timestamp) -> Plan {
    let cluster = ClusterState::new(snapshot);
    let histories = RevisionHistory::of_each_pool(snapshot);
    let unhealthy = UnhealthyNodes::new(snapshot, &cluster, now);
    let mut context = Context::new(&cluster, now);
    let is_partial = pacing::is_batching(snapshot, now);

    let mut decisions = disruption::plan(&histories, &mut context);
    consolidation::reconcile_in_flight(&context, &mut decisions);
    let provisioned = provisioning::provision(&context, !is_partial, &histories, &mut decisions);
    let search = || consolidation::search(&histories, &context, &provisioned, &decisions);
    if let Some(savings) =
        snapshot.observer.seeks_savings.then(search).as_ref().or(snapshot.savings.as_ref())
    {
        consolidation::apply(savings, &histories, &mut context, &provisioned, &mut decisions);
    }

    let inputs = LifecycleInputs::new(&provisioned, &context, &decisions);
    let mut actions = lifecycle::plan(&cluster, &inputs, &unhealthy, &mut context.budgets, now);
    actions.extend(agent_upgrade::plan(&cluster, now));
    actions.extend(warm::plan(&provisioned.view));
    actions.extend(pool_status::plan(&histories, &unhealthy, &context));
    if !is_partial {
        actions.extend(object_status::plan(&cluster, &provisioned.provisioning, now));
    }
    actions.extend(decisions.into_actions(&cluster));

    let Provisioned { provisioning, claims, .. } = provisioned;
    let mut plan = Plan { provisioning, claims, actions, is_partial, ..Plan::default() };
    feedback::compare_with_scheduler(&cluster, &mut plan, now);
    pacing::limit(&mut plan, snapshot, now);
    plan
}

/// The slow part of consolidation, which runs beside the rounds so that no pod waits for it.
pub fn search_for_savings(snapshot: &Snapshot, now: Timestamp) -> Savings {
    let cluster = ClusterState::new(snapshot);
    let histories = RevisionHistory::of_each_pool(snapshot);
    let mut context = Context::new(&cluster, now);
    let mut decisions = disruption::plan(&histories, &mut context);
    consolidation::reconcile_in_flight(&context, &mut decisions);
    let provisioned = provisioning::provision(&context, true, &histories, &mut decisions);
    consolidation::search(&histories, &context, &provisioned, &decisions)
}
