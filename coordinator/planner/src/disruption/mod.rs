//! Replaces nodes that still work, for drift and expiry, and holds the budgets of every voluntary
//! disruption.
//!
//! A method only decides *which* nodes leave. Their pods are then demand like any other, so
//! replacements are sized to the pods, and the lifecycle evicts nothing until that capacity is
//! Ready. Until a node is terminated the decision can be cancelled.

mod budgets;
mod deleted_pools;
mod expiration;
mod limits;
mod rollout;

use std::collections::{BTreeMap, BTreeSet};

use drover_api::disruption::Reason;
use drover_api::{Duration, NodeClaim};
use jiff::Timestamp;

use crate::output::{Action, Command};
use crate::pricing::{PricedNode, Prices};
use crate::revisions::RevisionHistory;
use crate::snapshot::Snapshot;
use crate::state::{ClusterState, StateNode, is_going_for_good, mark_of, reason_of};

pub(crate) use budgets::{DisruptionBudgets, pool_blocker, zonal_shift};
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
    pub prices: Prices<'a>,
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

impl<'a> Context<'a> {
    pub fn new(cluster: &'a ClusterState<'a>, now: Timestamp) -> Self {
        let (snapshot, expiring) = (cluster.snapshot, BTreeSet::new());
        Self {
            snapshot,
            cluster,
            budgets: DisruptionBudgets::new(snapshot, cluster, now),
            prices: Prices::new(snapshot, now),
            expiring,
            now,
        }
    }

    pub fn priced(&self, claim: &'a NodeClaim) -> PricedNode<'a> {
        self.prices.of_claim(&self.cluster.node_of_claim(claim))
    }

    /// The claims that stay and that commitments cover in full.
    pub fn covered_claims(&self) -> std::collections::HashSet<&'a str> {
        let commitments = &self.prices.commitments;
        let (claims, priced) =
            self.prices.of_claims(self.cluster, |it| !commitments.is_empty() && !it.is_leaving());
        let covered = claims.into_iter().zip(commitments.bill(&priced).covered);
        covered.filter(|it| it.1 > 0.999).map(|it| it.0.name()).collect()
    }

    /// What some claims add to the bill of the others that stay.
    pub fn marginal_price(&self, claims: &[&'a NodeClaim]) -> f64 {
        let own: Vec<_> = claims.iter().map(|it| self.priced(it)).collect();
        let is_other = |it: &NodeClaim| {
            !self.prices.commitments.is_empty()
                && !it.is_leaving()
                && claims.iter().all(|own| own.name() != it.name())
        };
        self.prices.marginal(&own, &self.prices.of_claims(self.cluster, is_other).1)
    }

    /// Whether a departure that is under way has to stop evicting.
    pub fn should_stop(&self, state_node: &StateNode, reason: Reason) -> bool {
        let began = state_node.claim.state().draining_since.as_ref();
        let is_stuck = began.is_some_and(|began| self.now >= DRAIN_TIMEOUT.after(began.0));
        self.budgets.may_continue(state_node, reason).is_err()
            || (is_stuck && !self.budgets.overrides(state_node.claim, reason).after_grace)
    }
}

/// Decides on rollouts, expiry and the nodes of deleted pools.
pub(crate) fn plan<'a>(
    histories: &[RevisionHistory<'a>],
    context: &mut Context<'a>,
) -> Decisions<'a> {
    let mut decisions = Decisions::default();
    for history in histories {
        if let Ok(at_once) = context.budgets.allowed(history.name, Reason::Expired) {
            context.expiring.extend(expiration::due(
                history.pool,
                &history.claims,
                at_once,
                context.now,
            ));
        }
        rollout::plan(history, context, &mut decisions);
        for claim in &history.claims {
            let command = expiration::command(claim, history, context, &decisions);
            decisions.commands.extend(command.map(|it| (claim.name(), it)));
        }
    }
    deleted_pools::plan(context, &mut decisions);
    decisions
}

impl Decisions<'_> {
    /// A voluntary departure that no method still asks for is cancelled.
    pub fn command(&self, claim: &NodeClaim) -> Option<&Command> {
        let unwanted = reason_of(claim).is_some() && !is_going_for_good(claim);
        self.commands.get(claim.name()).or(unwanted.then_some(&Command::Cancel))
    }

    pub fn into_actions(self, cluster: &ClusterState) -> Vec<Action> {
        let staying = cluster.snapshot.claims.iter().filter(|claim| !claim.is_leaving());
        let marks = staying.filter_map(|claim| {
            let (state_node, reason) =
                (cluster.node_of_claim(claim), self.queued.get(claim.name()).copied());
            let node = state_node.node.filter(|_| mark_of(&state_node) != reason)?;
            Some(Action::MarkNext { node: node.name.clone(), reason })
        });
        marks.chain(self.actions).collect()
    }
}
