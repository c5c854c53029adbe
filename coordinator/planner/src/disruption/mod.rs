//! Replacing and removing nodes that still work: rollouts, expiry and consolidation.
//!
//! All three only decide *which* nodes leave, within [`budgets`]. A leaving node's pods are
//! then demand like any other, so replacements are sized to the pods, and the lifecycle evicts
//! nothing until their room is ready. Until a node is terminated the decision can be taken back.

mod budgets;
mod deleted_pools;
mod expiration;
mod limits;
mod rollout;

use std::collections::{BTreeMap, BTreeSet};

use drover_api::disruption::Reason;
use drover_api::nodeclaim::Departure;
use drover_api::nodepool::NodePoolStatus;
use drover_api::{Duration, NodeClaim};
use jiff::Timestamp;

use crate::consolidation;
use crate::output::{Action, Blocker, Command, DrainOverrides, WaitingOn};
use crate::provisioning::Provisioned;
use crate::revisions::RevisionHistory;
use crate::snapshot::Snapshot;
use crate::state::{
    ClusterState, StateNode, has_pods_to_evict, is_going_for_good, mark_of, reason_of,
};

pub(crate) use budgets::{DisruptionBudgets, pool_blocker};
pub(crate) use deleted_pools::Removal;
pub use expiration::BATCH_TIME;
pub(crate) use expiration::soft_limit;

/// A voluntary drain that PodDisruptionBudgets have held up for this long gives its place in the
/// pool's budget to another node.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub(crate) struct Context<'a> {
    pub snapshot: &'a Snapshot,
    pub cluster: &'a ClusterState<'a>,
    pub budgets: DisruptionBudgets<'a>,
    /// The claims that have to start leaving now to be gone before they expire.
    pub expiring: BTreeSet<&'a str>,
    pub now: Timestamp,
}

#[derive(Default)]
pub(crate) struct Decisions<'a> {
    pub actions: Vec<Action>,
    pub commands: BTreeMap<&'a str, Command>,
    /// The claims that new pods are to pass by.
    pub queued: BTreeMap<&'a str, Reason>,
    /// The claims that a rollout will get to.
    pub rolled: BTreeSet<&'a str>,
    /// The new claims that a batch is being judged by.
    pub under_test: BTreeSet<&'a str>,
    /// The pools that have a batch under way.
    pub batching: BTreeSet<&'a str>,
}

/// One round's voluntary disruptions.
pub(crate) struct Disruptions<'a> {
    context: Context<'a>,
    decisions: Decisions<'a>,
    histories: Vec<RevisionHistory<'a>>,
}

impl Context<'_> {
    /// Whether a departure that is under way has to stop evicting.
    pub fn should_stop(&self, state_node: &StateNode, reason: Reason) -> bool {
        let began = state_node.claim.state().draining_since.as_ref();
        let is_stuck = began.is_some_and(|began| self.now >= DRAIN_TIMEOUT.after(began.0));
        self.budgets.may_continue(state_node, reason).is_err()
            || (is_stuck && !self.budgets.overrides(state_node.claim, reason).after_grace)
    }
}

impl<'a> Disruptions<'a> {
    /// Decides on rollouts and expiry, which do not depend on provisioning.
    pub fn new(snapshot: &'a Snapshot, cluster: &'a ClusterState<'a>, now: Timestamp) -> Self {
        let histories = RevisionHistory::of_each_pool(snapshot);
        let budgets = DisruptionBudgets::new(snapshot, cluster, now);
        let due = |history: &RevisionHistory<'a>| {
            let at_once = budgets.allowed(history.name, Reason::Expired).ok()?;
            Some(expiration::due(history.pool, &history.claims, at_once, now))
        };
        let expiring = histories.iter().filter_map(due).flatten().collect();
        let mut context = Context { snapshot, cluster, budgets, expiring, now };
        let mut decisions = Decisions::default();
        for history in &histories {
            rollout::plan(history, &mut context, &mut decisions);
            for claim in &history.claims {
                if let Some(command) = by_age(claim, history, &mut context, &decisions) {
                    decisions.commands.insert(claim.name(), command);
                }
            }
        }
        consolidation::reconcile_in_flight(&context, &mut decisions);
        deleted_pools::plan(&mut context, &mut decisions);
        Self { context, decisions, histories }
    }

    /// Finds room for all pods, then looks for savings if there is nothing more pressing.
    pub fn provision(&mut self) -> Provisioned {
        let provisioned =
            crate::provisioning::provision(&self.context, &self.histories, &mut self.decisions);
        let Snapshot { observer, is_batching, .. } = self.context.snapshot;
        if observer.seeks_savings && !is_batching {
            consolidation::rank(&self.histories, &self.context, &mut self.decisions);
            if provisioned.claims.is_empty() {
                consolidation::search(
                    &self.histories,
                    &mut self.context,
                    &provisioned,
                    &mut self.decisions,
                );
            }
        }
        provisioned
    }

    pub fn command(&self, claim: &NodeClaim) -> Option<&Command> {
        let unwanted = reason_of(claim).is_some() && !is_going_for_good(claim);
        self.decisions.commands.get(claim.name()).or(unwanted.then_some(&Command::Cancel))
    }

    pub fn overrides(&self, claim: &NodeClaim) -> DrainOverrides {
        reason_of(claim)
            .map(|reason| self.context.budgets.overrides(claim, reason))
            .unwrap_or_default()
    }

    pub fn first_to_go(&self) -> BTreeMap<&'a str, BTreeSet<String>> {
        consolidation::first_to_go(&self.context)
    }

    pub fn is_under_test(&self, claim: &NodeClaim) -> bool {
        self.decisions.under_test.contains(claim.name())
    }

    pub fn admit_empty(&mut self, state_node: &StateNode) -> Result<(), Blocker> {
        self.context.budgets.admit(state_node, Reason::Empty)
    }

    /// Brings the part of a pool's status that is about disruption up to date.
    pub fn record(&self, pool: &str, status: &mut NodePoolStatus) {
        if let Some(history) = self.histories.iter().find(|history| history.name == pool) {
            history.record(status, self.context.snapshot);
            consolidation::record(history, status, &self.context);
        }
    }

    pub fn into_actions(self) -> Vec<Action> {
        let Self { context, decisions, .. } = self;
        let marks = context.snapshot.claims.iter().filter(|claim| !claim.is_leaving()).filter_map(
            |claim| {
                let state_node = context.cluster.node_of_claim(claim);
                let wanted = decisions.queued.get(claim.name()).copied();
                (mark_of(&state_node) != wanted).then_some(Action::MarkNext {
                    node: state_node.node?.name.clone(),
                    reason: wanted,
                })
            },
        );
        marks.chain(decisions.actions.iter().cloned()).collect()
    }
}

/// What a claim's age calls for, where no rollout has a say.
fn by_age(
    claim: &NodeClaim,
    history: &RevisionHistory,
    context: &mut Context,
    decisions: &Decisions,
) -> Option<Command> {
    let (name, now) = (claim.name(), context.now);
    let is_due = |limit: &Timestamp| {
        now >= *limit && pool_blocker(history.name, context.snapshot, now).is_none()
    };
    let overdue_since = expiration::hard_limit(claim, history.pool).filter(is_due);
    let reason = reason_of(claim);
    if overdue_since.is_none()
        && reason != Some(Reason::Expired)
        && !context.expiring.contains(name)
    {
        return None;
    }
    let is_in_batch = matches!(
        decisions.commands.get(name),
        Some(Command::Bake | Command::Continue | Command::Force | Command::Disrupt(_))
    );
    if is_in_batch || !claim.is_initialized() || is_going_for_good(claim) {
        return None;
    }
    let disrupt = |message: String| {
        Command::Disrupt(Departure {
            replace_first: true,
            ..Departure::new(Reason::Expired.as_str(), message, now)
        })
    };
    let state_node = context.cluster.node_of_claim(claim);
    match (overdue_since, reason) {
        (Some(_), Some(Reason::Expired)) => Some(Command::Force),
        (Some(limit), _) => Some(disrupt(format!("it passed its expireAfter at {limit:.0}"))),
        _ if decisions.rolled.contains(name) => None,
        (None, Some(_)) => (!has_pods_to_evict(&state_node)
            || !context.should_stop(&state_node, Reason::Expired))
        .then_some(Command::Continue),
        (None, None) => Some(match context.budgets.admit(&state_node, Reason::Expired) {
            Ok(()) => disrupt(format!(
                "it reaches its expireAfter at {:.0}",
                expiration::soft_limit(claim, history.pool)?
            )),
            Err(blocker) => Command::Wait(WaitingOn::Disruption(Reason::Expired, blocker)),
        }),
    }
}
