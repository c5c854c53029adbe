//! One round of deciding. This is the only file that knows the order of the steps.

use jiff::Timestamp;

use crate::disruption::{self, Context};
use crate::lifecycle::{self, LifecycleInputs};
use crate::output::Plan;
use crate::repair::UnhealthyNodes;
use crate::revisions::RevisionHistory;
use crate::snapshot::Snapshot;
use crate::state::ClusterState;
use crate::{consolidation, pool_status, provisioning, warm};

pub fn plan(snapshot: &Snapshot, now: Timestamp) -> Plan {
    let cluster = ClusterState::new(snapshot);
    let histories = RevisionHistory::of_each_pool(snapshot);
    let unhealthy = UnhealthyNodes::new(snapshot, &cluster, now);
    let mut context = Context::new(&cluster, now);

    let mut decisions = disruption::plan(&histories, &mut context);
    consolidation::reconcile_in_flight(&context, &mut decisions);
    let provisioned = provisioning::provision(&context, &histories, &mut decisions);
    if snapshot.observer.seeks_savings && !snapshot.is_batching {
        consolidation::rank(&histories, &context, &mut decisions);
        if provisioned.claims.is_empty() {
            consolidation::search(&histories, &mut context, &provisioned, &mut decisions);
        }
    }

    let inputs = LifecycleInputs::new(&provisioned, &context, &decisions);
    let mut actions = lifecycle::plan(&cluster, &inputs, &unhealthy, &mut context.budgets, now);
    actions.extend(warm::plan(&provisioned.view));
    actions.extend(pool_status::plan(&histories, &unhealthy, &context));
    actions.extend(decisions.into_actions(&cluster));
    Plan { provisioning: provisioned.provisioning, claims: provisioned.claims, actions }
}
