//! What each pool's status should say.

use drover_api::condition::READY;
use drover_api::nodepool::{LAUNCHES_SUCCEEDING, NODE_CLASS_READY, VALIDATION_SUCCEEDED};
use drover_api::nodepool::{OUTDATED, ROLLED_OUT, ROLLING};
use drover_api::rollout::RolloutPhase;
use drover_api::warm_pool::WARM_POOL_READY;
use drover_api::{Condition, ConditionStatus, NodePool};
use jiff::Timestamp;

use crate::cluster::Resources;
use crate::consolidation;
use crate::disruption::Context;
use crate::outage::Scope;
use crate::output::Action;
use crate::repair::UnhealthyNodes;
use crate::revisions::RevisionHistory;
use crate::scheduling::View;
use crate::snapshot::Snapshot;

pub(crate) fn plan(
    histories: &[RevisionHistory],
    unhealthy: &UnhealthyNodes,
    context: &Context,
) -> Vec<Action> {
    let Context { snapshot, now, .. } = *context;
    let view = View::new(context.cluster, now);
    let update = |history: &RevisionHistory| {
        let RevisionHistory { pool, name, .. } = *history;
        let mut status = pool.status.clone().unwrap_or_default();
        let mut resources = Resources::default();
        history.claims.iter().for_each(|it| resources.add_list(&it.state().capacity));
        status.nodes = history.claims.len().try_into().unwrap_or(u32::MAX);
        status.resources = resources.to_quantities();
        history.record(&mut status, snapshot);
        crate::pricing::record_interruptions(&mut status.spot_interruptions, &history.claims, now);
        consolidation::record(history, &mut status, context);
        let parts = [
            validation(pool, now),
            class_ready(pool, snapshot, now),
            launches_succeeding(name, pool, snapshot, now),
        ];
        let ready = match parts.iter().find(|part| part.status != ConditionStatus::True) {
            Some(fault) => Condition { kind: READY.to_owned(), ..fault.clone() },
            None => Condition::met(READY, now),
        };
        let warm = crate::warm::condition(pool, &view);
        if warm.is_none() {
            status.conditions.remove(WARM_POOL_READY);
        }
        for condition in parts
            .into_iter()
            .chain([ready, unhealthy.condition(name, now), rolled_out(history, now)])
            .chain(warm)
        {
            status.conditions.set(condition.for_generation(pool.metadata.generation));
        }
        (pool.status.as_ref() != Some(&status))
            .then(|| Action::SetPoolStatus { pool: name.to_owned(), status: Box::new(status) })
    };
    histories.iter().filter_map(update).collect()
}

/// Apart from `Ready`, since a pool whose roll has failed still launches nodes.
fn rolled_out(history: &RevisionHistory, now: Timestamp) -> Condition {
    let last = history.rollouts.iter().rev().find(|it| !it.spec.rollback);
    let name = last.map_or("", |it| it.name());
    let (reason, message) = match last.map(|it| it.state().phase) {
        _ if history.is_rolling_back() => (
            "RolloutFailed",
            format!(
                "the pool runs its last good settings, as its own have failed or were undone; correct them, or see `drover rollout status` for {name}"
            ),
        ),
        _ if history.outdated.is_empty() && !history.is_rolling() => {
            return Condition::met(ROLLED_OUT, now);
        }
        Some(RolloutPhase::Failed) => {
            ("RolloutFailed", format!("rollout {name} has failed; see `drover rollout status`"))
        }
        Some(RolloutPhase::Pending | RolloutPhase::Canary | RolloutPhase::Rolling) => {
            (ROLLING, format!("rollout {name} is under way"))
        }
        _ => (OUTDATED, "some nodes are outdated, and no rollout is replacing them".to_owned()),
    };
    Condition::unmet(ROLLED_OUT, reason, message, now)
}

fn validation(pool: &NodePool, now: Timestamp) -> Condition {
    let launching = crate::scheduling::pool_faults(&pool.spec)
        .into_iter()
        .map(|fault| format!("{}: {}", fault.field, fault.message));
    let schedules = pool.spec.disruption.faults().into_iter();
    let schedules = schedules.map(|(field, error)| {
        format!("spec.disruption.{field}: {error}. Until then no node is removed voluntarily")
    });
    match launching.chain(schedules).next() {
        Some(fault) => Condition::unmet(VALIDATION_SUCCEEDED, "InvalidSpec", fault, now),
        None => Condition::met(VALIDATION_SUCCEEDED, now),
    }
}

fn class_ready(pool: &NodePool, snapshot: &Snapshot, now: Timestamp) -> Condition {
    let name = &pool.spec.template.spec.node_class_ref.name;
    if let Some(unreadable) = snapshot.unreadable("EC2NodeClass", name) {
        return Condition::unmet(
            NODE_CLASS_READY,
            "NodeClassUnreadable",
            unreadable.to_string(),
            now,
        );
    }
    let Some(class) = snapshot.class(name) else {
        let message = format!(
            "there is no EC2NodeClass {name} in drover.dev; unless it is just being applied, create it or correct spec.template.spec.nodeClassRef.name"
        );
        return Condition::unmet(NODE_CLASS_READY, "NodeClassNotFound", message, now);
    };
    match &class.ready {
        Some(ready) if ready.status == ConditionStatus::True => {
            Condition::met(NODE_CLASS_READY, now)
        }
        Some(ready) => {
            let message = format!("EC2NodeClass {name} is not ready: {}", ready.message);
            Condition::new(NODE_CLASS_READY, ready.status, "NodeClassNotReady", message, now)
        }
        None => {
            let message = format!("EC2NodeClass {name} has not been looked up in AWS yet");
            Condition::new(
                NODE_CLASS_READY,
                ConditionStatus::Unknown,
                "NodeClassUnresolved",
                message,
                now,
            )
        }
    }
}

/// Only outages that leave the pool nothing to launch count. The others are routine.
fn launches_succeeding(
    name: &str,
    pool: &NodePool,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Condition {
    let stops_pool = |scope: &Scope| match scope {
        Scope::Pool(pool) => pool == name,
        Scope::Class(class) => *class == pool.spec.template.spec.node_class_ref.name,
        Scope::Everything => true,
        Scope::Offering { .. }
        | Scope::InstanceType { .. }
        | Scope::Zone { .. }
        | Scope::ZonalShift(_)
        | Scope::Quota { .. } => false,
    };
    match snapshot.outages.iter().find(|outage| now < outage.until && stops_pool(&outage.scope)) {
        Some(outage) => {
            let message = format!("{} (next try at {:.0})", outage.cause, outage.until);
            Condition::unmet(LAUNCHES_SUCCEEDING, "LaunchFailed", message, now)
        }
        None => Condition::met(LAUNCHES_SUCCEEDING, now),
    }
}
