//! One batch of a rollout: chosen and stored, replaced, drained, baked, and only then terminated.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_api::condition::stored_time;
use drover_api::disruption::Reason;
use drover_api::nodeclaim::{Departure, INITIALIZED, Phase};
use drover_api::repair::NodeCount;
use drover_api::rollout::Batch;
use drover_api::{Duration, NodeClaim};

use super::Roll;
use super::verdict::Verdict;
use crate::cluster::Pod;
use crate::disruption::Context;
use crate::output::{Blocker, Command, WaitingOn};
use crate::reason::DepartureReason;
use crate::revisions::with_template;
use crate::scheduling::{View, is_key_of};
use crate::state::{has_pods_to_evict, is_going_for_good, reason_of};

const USUAL_SURGE: NodeCount = NodeCount::Percent(25);
/// Well past the scheduler's longest back-off, which is 10 s.
const TIME_TO_FILL: Duration = Duration::from_secs(30);

impl<'a> Roll<'_, 'a> {
    fn claim(&self, name: &str) -> Option<&'a NodeClaim> {
        self.history.claims.iter().copied().find(|claim| claim.name() == name)
    }

    /// How many nodes of a batch are replaced first, and how many more are drained at once.
    fn batch_size(&self) -> (usize, usize) {
        let nodes = self.context.budgets.size(self.history.name);
        let surge = self.policy.max_surge.unwrap_or(USUAL_SURGE).of(nodes);
        let unavailable = self.policy.max_unavailable.map_or(0, |it| it.at_most_of(nodes));
        match (self.status.canary_passed, surge) {
            (false, 0) => (0, 1),
            (false, _) => (1, 0),
            (true, 0) => (0, unavailable.max(1)),
            (true, _) => (surge, unavailable),
        }
    }

    /// A node that is near its expiry may go as expired when it may not as drifted.
    fn admit(&mut self, claim: &'a NodeClaim) -> Result<DepartureReason, Blocker> {
        let state_node = self.context.cluster.node_of_claim(claim);
        let as_drifted = self
            .context
            .budgets
            .admit(&state_node, Reason::Drifted)
            .map(|()| DepartureReason::Drifted);
        if as_drifted.is_err()
            && self.context.expiring.contains(claim.name())
            && self.context.budgets.admit(&state_node, Reason::Expired).is_ok()
        {
            return Ok(DepartureReason::Expired);
        }
        as_drifted
    }

    /// A node is empty because its pods are on their way if it has only just opened, or was
    /// launched for one that is still leaving. Were it taken, they would get another like it, for
    /// ever.
    fn has_had_its_pods(&self, claim: &NodeClaim) -> bool {
        let Context { snapshot, cluster, now, .. } = &*self.context;
        let is_awaited = |old: &Arc<NodeClaim>| {
            let is_planned =
                |pod: &Arc<Pod>| claim.spec.planned_pods.keys().any(|key| is_key_of(key, pod));
            old.is_leaving()
                && (claim.spec.replaces.iter().any(|it| it == old.name())
                    || cluster.node_of_claim(old).pods.iter().any(is_planned))
        };
        claim.state().conditions.true_since(INITIALIZED).is_some_and(|opened| {
            has_pods_to_evict(&cluster.node_of_claim(claim))
                || (*now >= TIME_TO_FILL.after(opened) && !snapshot.claims.iter().any(is_awaited))
        })
    }

    /// The other of an old node and its replacement, if a batch was stopped with both still there.
    fn partner(&self, claim: &NodeClaim) -> Option<&'a NodeClaim> {
        let replaces =
            |new: &NodeClaim, old: &NodeClaim| new.spec.replaces.iter().any(|it| it == old.name());
        let mut others = self.history.claims.iter().copied().filter(|it| !is_going_for_good(it));
        others.find(|other| replaces(claim, other) || replaces(other, claim))
    }

    pub(super) fn start_batch(&mut self, targets: &[&'a NodeClaim]) {
        let (surge, unavailable) = self.batch_size();
        // The empty one of such a pair is surge already, so it goes before any more is launched.
        let is_empty =
            |claim: &NodeClaim| !has_pods_to_evict(&self.context.cluster.node_of_claim(claim));
        let leftovers: Vec<_> = (targets.iter().copied().filter(|it| is_empty(it)))
            .filter_map(|claim| Some((claim, self.partner(claim)?)))
            .filter(|(claim, _)| {
                !self.context.cluster.node_of_claim(claim).node.is_some_and(|it| it.do_not_disrupt)
            })
            .collect();
        let mut ready: Vec<_> = if leftovers.is_empty() {
            targets.iter().copied().filter(|claim| self.has_had_its_pods(claim)).collect()
        } else {
            let idle = leftovers
                .iter()
                .filter(|(it, partner)| it.is_initialized() && !partner.is_leaving());
            idle.map(|(claim, _)| *claim).collect()
        };
        ready.retain(|claim| !claim.is_leaving());
        // An empty node needs no replacement, and so would test nothing as the canary.
        ready.sort_by_key(|claim| !has_pods_to_evict(&self.context.cluster.node_of_claim(claim)));
        let (mut chosen, mut first_refusal) = (Vec::new(), None);
        for claim in ready {
            if chosen.len() == surge + unavailable {
                break;
            }
            match self.admit(claim) {
                Ok(_) => chosen.push(claim),
                Err(blocker) => {
                    first_refusal
                        .get_or_insert_with(|| format!("{} has to wait: {blocker}", claim.name()));
                    self.decisions.commands.insert(
                        claim.name(),
                        Command::Wait(WaitingOn::Disruption(Reason::Drifted, blocker)),
                    );
                }
            }
        }
        if chosen.is_empty() {
            self.status.message = first_refusal.unwrap_or_else(|| {
                "waiting for the remaining nodes to start or to stop leaving".to_owned()
            });
            return;
        }
        let mut surged: Vec<_> = chosen.iter().map(|claim| claim.name().to_owned()).collect();
        let unsurged = surged.split_off(surge.min(surged.len()));
        self.status.batches = self.status.batches.saturating_add(1);
        self.status.message = format!("starting on {} of the nodes", chosen.len());
        let started_at = stored_time(self.context.now);
        let mut batch = Batch {
            started_at,
            surged,
            unsurged,
            replacements: BTreeMap::new(),
            workloads: BTreeMap::new(),
            fully_ready: Vec::new(),
            drained_at: None,
            healthy_since: None,
            passed: false,
        };
        self.note_workloads(&mut batch);
        self.status.batch = Some(batch);
    }

    pub(super) fn reconcile_batch(&mut self, mut batch: Batch, is_paused: bool) {
        if let Some(failure) = self.refusal_of_the_template(&batch) {
            return self.fail(failure);
        }
        let mut commands = Vec::new();
        for (names, replace_first) in [(&mut batch.surged, true), (&mut batch.unsurged, false)] {
            names.retain(|name| {
                let Some(claim) = self
                    .claim(name)
                    .filter(|claim| replace_first || claim.state().phase != Phase::Terminating)
                else {
                    return !replace_first;
                };
                let command = self.command_for(claim, replace_first, is_paused);
                commands.extend(command.clone().map(|command| (claim.name(), command)));
                command.is_some()
            });
        }
        let count = u32::try_from(batch.old_claims().count()).unwrap_or(u32::MAX);
        if count == 0 {
            return self.finish_cancelled(batch);
        }
        match self.evaluate(&mut batch) {
            Verdict::Failed(failure) => return self.fail(failure),
            Verdict::Pending(message) if is_paused => {
                self.status.message =
                    format!("paused on request, once the batch that has begun is over: {message}")
            }
            Verdict::Pending(message) => self.status.message = message,
            Verdict::Passed => {
                batch.passed = true;
                self.status.canary_passed |= !batch.replacements.is_empty();

                self.status.replaced = self.status.replaced.saturating_add(count);
                self.status.remaining = self
                    .status
                    .remaining
                    .saturating_sub(commands.len().try_into().unwrap_or(count));
                self.status.message =
                    "the batch has passed, and its old nodes are being terminated".to_owned();
            }
        }
        self.decisions.commands.extend(commands);
        self.decisions.under_test.extend(
            batch
                .replacements
                .keys()
                .filter_map(|name| self.history.claims.iter().find(|it| it.name() == name))
                .map(|it| it.name()),
        );
        self.decisions.batching.insert(self.history.name);
        self.status.batch = Some(batch);
    }

    /// A canary whose pods have nowhere to go under a changed template has shown what it would do.
    fn refusal_of_the_template(&self, batch: &Batch) -> Option<String> {
        let is_canary = !self.status.changes_template.is_empty() && !self.status.canary_passed;
        let claim = self.claim(batch.surged.first().filter(|_| is_canary)?)?;
        let Err(Blocker::CalledOff { why, .. }) = self.context.budgets.last_try(claim) else {
            return None;
        };
        claim.state().stranded_since.as_ref()?;
        // A pod that is pinned to its node has nowhere to go under any template.
        let mut before = View::new(self.context.cluster, self.context.now);
        let pool = before
            .pools
            .iter_mut()
            .find(|it| it.metadata.name == self.history.pool.metadata.name)?;
        *pool = with_template(pool, self.history.good_template()?);
        let had_room =
            !before.schedule().stranded().contains_key(claim.state().node_name.as_ref()?);
        had_room.then(|| format!("with the changed template, {why}"))
    }

    /// For a batch whose old nodes have all been taken out. Pods that did move are still judged.
    fn finish_cancelled(&mut self, batch: Batch) {
        match self.of_moved_pods(&batch) {
            Some(Verdict::Failed(failure)) => self.fail(failure),
            Some(Verdict::Pending(message)) => {
                (self.status.message, self.status.batch) = (message, Some(batch))
            }
            _ => {
                self.status.message =
                    "the batch was called off before any node was replaced".to_owned()
            }
        }
    }

    /// `None` takes the node out of the batch, which reopens it.
    fn command_for(
        &mut self,
        claim: &'a NodeClaim,
        replace_first: bool,
        is_paused: bool,
    ) -> Option<Command> {
        let state_node = self.context.cluster.node_of_claim(claim);
        if !claim.is_leaving() {
            let reason = self.admit(claim).ok().filter(|_| !is_paused)?;
            let drift =
                self.history.outdated.iter().find(|(outdated, _)| outdated.name() == claim.name());
            let why =
                drift.map_or("a roll was asked for".to_owned(), |(_, drift)| drift.to_string());
            let reason = match (reason, drift) {
                (DepartureReason::Drifted, None) => DepartureReason::Requested,
                _ => reason,
            };
            let departure = reason
                .departure(format!("{why} (rollout {})", self.rollout.name()), self.context.now);
            return Some(Command::Disrupt(Departure { replace_first, ..departure }));
        }
        let reason = reason_of(claim)?;
        let has_begun = claim.state().draining_since.is_some();
        let may_no_longer_surge = replace_first && !has_begun && self.batch_size().0 == 0;
        let must_stop =
            is_paused || may_no_longer_surge || self.context.should_stop(&state_node, reason);
        // A node that gets no surge is not kept for the bake, as its pool may have no room for
        // both.
        let command = if replace_first { Command::Bake } else { Command::Continue };
        (!must_stop || (has_begun && !has_pods_to_evict(&state_node))).then_some(command)
    }

    /// Returns whether there is a batch that has passed and whose old nodes are still up. Nothing,
    /// not even an abort, takes such a batch back.
    pub(super) fn finish_passed_batch(&mut self) -> bool {
        let Some(batch) = self.status.batch.clone().filter(|batch| batch.passed) else {
            return false;
        };
        let old = batch.old_claims().filter_map(|name| self.claim(name));
        let up: Vec<_> = old
            .filter(|claim| claim.is_leaving() && claim.state().phase != Phase::Terminating)
            .collect();
        if up.is_empty() {
            self.status.batch = None;
            return false;
        }
        self.decisions.commands.extend(up.iter().map(|claim| (claim.name(), Command::Force)));
        let targets = self.targets();
        self.decisions.rolled.extend(targets.iter().map(|claim| claim.name()));
        self.queue(&targets);
        true
    }

    pub(super) fn queue(&mut self, targets: &[&'a NodeClaim]) {
        self.decisions.queued.extend(targets.iter().map(|claim| (claim.name(), Reason::Drifted)));
    }
}
