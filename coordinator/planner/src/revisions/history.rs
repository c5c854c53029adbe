//! Which revision of its class a pool rolls to, and which one it serves new demand from.
//!
//! They differ while a changed class is unproven: the canary is built from the new one, and every
//! other node from the last that worked. What is proven or rejected is read off the pool's
//! rollouts.

use std::collections::HashSet;
use std::sync::Arc;

use drover_api::nodepool::NodePoolStatus;
use drover_api::rollout::{DesiredState, ProvenClass, RolloutPhase};
use drover_api::{Duration, NodeClaim, NodePool, NodeRollout};
use jiff::Timestamp;

use super::drift::{DesiredTemplate, Drift};
use super::template::with_template;
use crate::class::NodeClass;
use crate::outage::Scope;
use crate::reason::DepartureReason;
use crate::snapshot::Snapshot;
use crate::state::{StateNode, reason_of};

pub(crate) struct RevisionHistory<'a> {
    pub pool: &'a NodePool,
    pub name: &'a str,
    pub claims: Vec<&'a NodeClaim>,
    /// From the oldest.
    pub rollouts: Vec<&'a NodeRollout>,
    /// The class as written, and its revision, if it is ready.
    current: Option<(Arc<NodeClass>, String)>,
    /// The best class that is neither the current one nor rejected.
    fallback: Option<&'a ProvenClass>,
    /// What the pool's nodes should be built from.
    pub target: Option<Arc<NodeClass>>,
    /// The pool with the template that they should match.
    pub target_pool: Arc<NodePool>,
    /// The claims that differ from those, and are not leaving for some other reason.
    pub outdated: Vec<(&'a NodeClaim, Drift)>,
}

impl<'a> RevisionHistory<'a> {
    pub fn of_each_pool(snapshot: &'a Snapshot) -> Vec<Self> {
        let claims_of = |pool: &NodePool| {
            let claims = snapshot.claims.iter().map(Arc::as_ref);
            claims
                .filter(|claim| Some(&claim.spec.node_pool) == pool.metadata.name.as_ref())
                .collect()
        };
        snapshot.pools.iter().map(|pool| Self::new(pool, claims_of(pool), snapshot)).collect()
    }

    fn new(pool: &'a Arc<NodePool>, claims: Vec<&'a NodeClaim>, snapshot: &'a Snapshot) -> Self {
        let name = pool.metadata.name.as_deref().unwrap_or_default();
        let mut rollouts: Vec<_> = snapshot
            .rollouts
            .iter()
            .map(Arc::as_ref)
            .filter(|it| it.spec.node_pool == name)
            .collect();
        rollouts.sort_by_key(|rollout| rollout.order());
        let written = written_class(pool, snapshot);
        let ready = written.filter(|class| class.is_ready());
        let current = ready.map(|class| (Arc::clone(class), class.origin.class_revision.clone()));
        let mut this = Self {
            pool,
            name,
            claims,
            rollouts,
            current,
            fallback: None,
            target: None,
            target_pool: Arc::clone(pool),
            outdated: Vec::new(),
        };

        let proven = pool
            .status
            .iter()
            .flat_map(|status| [&status.last_good, &status.previous_good])
            .flatten();
        let mut usable = proven.filter(|it| {
            Some(it.revision.as_str()) != this.revision() && !this.is_rejected(&it.revision)
        });
        this.fallback = usable.next().filter(|_| written.is_some());
        this.target = match (&this.current, this.fallback) {
            (Some((class, revision)), Some(fallback)) if this.is_rejected(revision) => {
                Some(class.kind.restore(fallback, true))
            }
            (current, _) => current.as_ref().map(|(class, _)| Arc::clone(class)),
        };
        if let Some(good) = this.good_template().filter(|_| this.is_template_rejected()) {
            this.target_pool = with_template(pool, good);
        }
        if let Some(target) = &this.target {
            let desired = DesiredTemplate::new(&this.target_pool, target);
            let staying = this
                .claims
                .iter()
                .filter(|claim| !claim.is_leaving() || reason_of(claim).is_some());
            this.outdated = staying
                .filter_map(|claim| Some((*claim, desired.drift(claim, &snapshot.catalog)?)))
                .collect();
        }
        this
    }

    /// Of the class as written.
    pub fn revision(&self) -> Option<&str> {
        self.current.as_ref().map(|(_, revision)| revision.as_str())
    }

    fn last_good(&self) -> Option<&'a ProvenClass> {
        self.pool.status.as_ref()?.last_good.as_ref()
    }

    /// Whether the class as written is other than the last that worked.
    pub fn has_changed(&self) -> bool {
        self.last_good()
            .zip(self.revision())
            .is_some_and(|(good, revision)| good.revision != revision)
    }

    pub fn is_rolling_back(&self) -> bool {
        let is_class_rejected = self.revision().is_some_and(|revision| self.is_rejected(revision));
        (self.fallback.is_some() && is_class_rejected) || self.is_template_rejected()
    }

    /// A rollout of the whole pool that a user has just created tries again what was rejected.
    pub(crate) fn is_retry(&self, rollout: &NodeRollout) -> bool {
        rollout.state().class_revision.is_empty() && rollout.spec.nodes.is_empty()
    }

    fn is_rejected(&self, revision: &str) -> bool {
        let is_written = Some(revision) == self.revision();
        let mut forward = self.rollouts.iter().rev().filter(|it| !it.spec.rollback);
        let last = forward
            .find(|it| it.state().class_revision == revision || (is_written && self.is_retry(it)));
        // If it failed together with a template that has since been changed, that may have been
        // why.
        let is_as_tried = |tried: &String| {
            tried.is_empty() || !is_written || Some(tried) == self.changed_template().as_ref()
        };
        last.is_some_and(|last| rejects(last) && is_as_tried(&last.state().changes_template))
    }

    /// The pods of a node that is drained without a surge come back as demand, and are the trial.
    pub(crate) fn is_on_trial(&self) -> bool {
        let batch = self.rollouts.last().and_then(|it| it.state().batch.as_ref());
        batch.is_some_and(|batch| !batch.unsurged.is_empty())
    }

    pub(crate) fn is_rolling(&self) -> bool {
        let mut statuses = self.rollouts.iter().map(|it| it.state());
        statuses.any(|it| it.batch.is_some() || (!it.phase.is_over() && it.failure.is_some()))
    }

    /// What nodes are built from, apart from the replacements in a batch.
    pub fn for_demand(
        &self,
        snapshot: &Snapshot,
        is_last_good_broken: bool,
    ) -> Option<Arc<NodeClass>> {
        let Some((class, revision)) = &self.current else {
            let good =
                self.last_good().filter(|good| !self.is_rejected(&good.revision)).or(self.fallback);
            return Some(written_class(self.pool, snapshot)?.kind.restore(good?, false));
        };
        let tested = self
            .rollouts
            .iter()
            .rev()
            .map(|it| it.state())
            .filter(|it| it.class_revision == *revision);
        let verdict = tested
            .filter(|it| it.canary_passed || it.failure.is_some())
            .map(|it| it.failure.is_none())
            .next();
        // With no node to replace, the next node that the pool needs is the canary.
        let is_trusted =
            verdict.unwrap_or_else(|| !self.outdated.iter().any(|(_, drift)| drift.is_of_class()));
        let is_trusted = is_trusted || (is_last_good_broken && verdict.is_none());
        match self.fallback {
            Some(fallback) if self.has_changed() && !is_trusted && !self.is_on_trial() => {
                Some(class.kind.restore(fallback, true))
            }
            _ => self.target.clone(),
        }
    }

    /// Brings the pool's record of good classes up to date.
    pub fn record(&self, status: &mut NodePoolStatus, snapshot: &Snapshot) {
        self.record_template(status);
        if self.fallback.is_some()
            && self.last_good().is_some_and(|it| self.is_rejected(&it.revision))
        {
            (status.last_good, status.previous_good) = (self.fallback.cloned(), None);
        }
        let Some((class, revision)) = self.current.as_ref().filter(|_| !self.is_rolling_back())
        else {
            return;
        };
        let is_rolling = self.is_rolling();
        if self.last_good().is_some_and(|good| good.revision == *revision) {
            status.last_good = Some(class.kind.copy());
        } else if self.has_started(revision)
            && !is_rolling
            && !self.outdated.iter().any(|(_, drift)| drift.is_of_class())
            && (self.last_good().is_none() || self.has_been_tried(revision, snapshot))
        {
            (status.last_good, status.previous_good) =
                (Some(class.kind.copy()), self.fallback.cloned());
        } else if self.has_changed() && !is_rolling && self.cannot_launch_last_good(snapshot) {
            status.last_good = None;
            status.previous_good = None;
        }
    }

    /// A node that has merely started is no proof. Were its image to break pods, the pool would go
    /// on launching it until the mended one had passed a canary, which those pods can block.
    fn has_been_tried(&self, revision: &str, snapshot: &Snapshot) -> bool {
        let nodes: HashSet<_> =
            self.built_from(revision).filter_map(|it| it.state().node_name.as_ref()).collect();
        let pods = snapshot.cluster.pods.iter().filter(|pod| {
            pod.is_workload() && pod.node.as_ref().is_some_and(|node| nodes.contains(node))
        });
        let mut rollouts = self.rollouts.iter().map(|it| it.state());
        // With no pods to go by, the canary's word must do.
        (pods.map(|pod| pod.ready).max())
            .unwrap_or_else(|| rollouts.any(|it| it.class_revision == revision && it.canary_passed))
    }

    pub fn has_started(&self, revision: &str) -> bool {
        self.built_from(revision).any(|claim| claim.is_initialized() && !claim.is_leaving())
    }

    pub fn built_from(&self, revision: &str) -> impl Iterator<Item = &'a NodeClaim> {
        let is_built = move |claim: &&NodeClaim| {
            claim.spec.built_from.as_ref().is_some_and(|it| it.class_revision == revision)
        };
        self.claims.iter().copied().filter(is_built)
    }

    /// Its image may have been deregistered, and an untested class is better than none.
    fn cannot_launch_last_good(&self, snapshot: &Snapshot) -> bool {
        self.last_good().is_some_and(|good| {
            let failed =
                |claim| DepartureReason::of_claim(claim) == Some(DepartureReason::LaunchFailed);
            self.built_from(&good.revision).any(failed)
                && snapshot.outages.iter().any(|it| it.scope == Scope::Class(good.name.clone()))
        })
    }
}

/// Whether this rollout is the reason not to use the class that it rolled to.
pub(crate) fn rejects(rollout: &NodeRollout) -> bool {
    rollout.state().changes_class && has_failed(rollout)
}

pub(crate) fn has_failed(rollout: &NodeRollout) -> bool {
    rollout.spec.state == DesiredState::Undone || rollout.state().phase == RolloutPhase::Failed
}

/// Whether nodes of this revision run pods, none of which is ready, and not for want of time.
pub(crate) fn is_last_good_broken(
    revision: &str,
    state_nodes: &[StateNode],
    now: Timestamp,
) -> bool {
    const TIME_TO_GET_READY: Duration = Duration::from_secs(10 * 60);
    let built = state_nodes.iter().filter(|it| {
        it.claim.spec.built_from.as_ref().is_some_and(|it| it.class_revision == revision)
    });
    let pods = built.clone().flat_map(|it| it.pods);
    let mut pods = pods.filter(|pod| pod.is_live_workload()).peekable();
    let has_had_time = |since| now >= TIME_TO_GET_READY.after(since);
    // The pods of a node that is not Ready only look unready.
    pods.peek().is_some()
        && pods.all(|pod| pod.unready_since.is_some_and(has_had_time))
        && built.filter_map(|it| it.node).all(|node| node.ready)
}

fn written_class<'a>(pool: &NodePool, snapshot: &'a Snapshot) -> Option<&'a Arc<NodeClass>> {
    snapshot.class(&pool.spec.template.spec.node_class_ref.name)
}

/// The class that a claim was planned with: the one that is `written`, or one that its pool has a
/// copy of. `None` if it is no longer to be had.
pub fn class_to_launch(
    claim: &NodeClaim,
    pool: &NodePool,
    written: &Arc<NodeClass>,
) -> Option<Arc<NodeClass>> {
    let revision = claim.spec.built_from.as_ref().map(|it| &it.class_revision);
    if written.ready.is_some() && revision.is_none_or(|it| *it == written.origin.class_revision) {
        return Some(Arc::clone(written));
    }
    let copies = pool.status.iter().flat_map(|status| [&status.last_good, &status.previous_good]);
    let copy = copies.flatten().find(|copy| Some(&copy.revision) == revision)?;
    Some(written.kind.restore(copy, true))
}
