//! The coordinator's rounds around the real planner, and the effect of each action.

use std::sync::Arc;

use anyhow::{Context, Result, bail};
use drover_api::nodeclaim::{NodeClaimStatus, Phase, REGISTERED};
use drover_api::{Condition, Taint, TaintEffect, labels};
use drover_planner::batcher::Batcher;
use drover_planner::cluster::{DeletionCost, Node};
use drover_planner::feedback::{History, Refusals};
use drover_planner::output::Action;
use drover_planner::plan;
use drover_planner::snapshot::InstanceState;

use crate::cluster::{Cluster, Replica};
use crate::machines::SHUTDOWN;

const SEARCH_GAP: u32 = 10;
/// While nothing changes, the gap between searches doubles this many times.
const MOST_DOUBLINGS: u32 = 3;

#[derive(Default)]
pub struct Coordinator {
    batcher: Batcher,
    refusals: Refusals,
    history: History,
    last_search: u32,
    searches_in_vain: u32,
    is_busy: bool,
}

impl Cluster<'_> {
    pub fn run_coordinator(&mut self) -> Result<()> {
        let (now, it) = (self.now(), &mut self.coordinator);
        if self.is_stirred || it.is_busy {
            it.searches_in_vain = 0;
        }
        let gap = SEARCH_GAP << it.searches_in_vain.saturating_sub(1).min(MOST_DOUBLINGS);
        let is_due = self.second >= it.last_search + gap;
        if !(std::mem::take(&mut self.is_stirred) || it.is_busy || is_due) {
            return Ok(());
        }
        let snapshot = &mut self.snapshot;
        let daemons = self.machines.values().flat_map(|it| &it.daemons);
        snapshot.cluster.pods =
            self.replicas.iter().map(|it| &it.pod).chain(daemons).cloned().collect();
        snapshot.refusals = it.refusals.all();
        snapshot.observer.seeks_savings = is_due;
        snapshot.trends = it.history.trends();
        if snapshot.observer.seeks_savings {
            (it.last_search, it.searches_in_vain) = (self.second, it.searches_in_vain + 1);
        }
        let mut plan = plan(snapshot, now);
        it.refusals.observe(snapshot, &mut plan, now);
        it.history.observe(snapshot, &plan, now);
        let is_held =
            it.batcher.hold(&plan.provisioning.launches, self.last_arrival, now).is_some();
        let is_at_rest =
            |it: &NodeClaimStatus| it.phase == Phase::Running && it.waiting_on.is_none();
        it.is_busy = is_held
            || !plan.actions.is_empty()
            || !snapshot.claims.iter().all(|it| is_at_rest(it.state()));
        snapshot.cluster.pods.clear();
        plan.actions.into_iter().try_for_each(|it| self.apply(it))?;
        plan.claims.into_iter().filter(|_| !is_held).try_for_each(|it| self.launch(it))
    }

    pub fn status(&mut self, claim: &str) -> Result<&mut NodeClaimStatus> {
        let claim = self.snapshot.claims.iter_mut().find(|it| it.name() == claim);
        Ok(Arc::make_mut(claim.context("no such claim")?).status.get_or_insert_default())
    }

    fn patch(&mut self, uid: &str) -> Result<&mut Replica> {
        self.pod_writes += 1;
        self.replicas.iter_mut().find(|it| it.pod.uid == uid).context("no such pod")
    }

    fn node(&mut self, name: &str) -> Result<&mut Node> {
        self.stir();
        let node = self.snapshot.cluster.nodes.iter_mut().find(|it| it.name == name);
        Ok(Arc::make_mut(node.context("no such node")?))
    }

    pub fn set_taint(&mut self, node: &str, key: &str, taint: Option<Taint>) -> Result<()> {
        let taints = &mut self.node(node)?.taints;
        taints.retain(|it| it.key != key);
        taints.extend(taint);
        Ok(())
    }

    fn apply(&mut self, action: Action) -> Result<()> {
        let now = self.now();
        match action {
            Action::SetClaimStatus { claim, progress } => progress.apply(self.status(&claim)?),
            Action::Register { claim, node, labels, .. } => {
                self.node(&node)?.labels = labels;
                let status = self.status(&claim)?;
                status.conditions.set(Condition::met(REGISTERED, now));
                status.node_name = Some(node);
            }
            Action::AddTolerations { claim, pods } => {
                for pod in pods {
                    // The scheduler tries a pod again when its spec changes.
                    let replica = self.patch(&pod.uid)?;
                    replica.edit().reservations.push(claim.clone());
                    replica.tried_after = None;
                }
            }
            Action::SetDeletionCosts { costs } => {
                for (pod, cost) in costs {
                    self.patch(&pod.uid)?.edit().deletion_cost =
                        cost.map_or(DeletionCost::Unset, DeletionCost::Drover);
                }
            }
            Action::Reserve { node, claim } => {
                self.node(&node)?.reserved_since = Some(now);
                self.set_taint(&node, labels::STARTING_TAINT, Some(Taint::reserved(&claim)))?;
            }
            Action::RemoveStartupTaints { node } => {
                self.node(&node)?.reserved_since = None;
                self.set_taint(&node, labels::STARTING_TAINT, None)?;
                self.set_taint(&node, labels::RESERVED_TAINT, None)?;
            }
            Action::Disrupt { claim, departure, .. } => {
                self.status(&claim)?.departure = Some(departure)
            }
            Action::CancelDisruption { claim, .. } => {
                let status = self.status(&claim)?;
                (status.departure, status.draining_since) = (None, None);
            }
            Action::TaintLeaving { node, leaves_load_balancers } => {
                let label = (labels::EXCLUDE_FROM_LOAD_BALANCERS.to_owned(), String::new());
                self.node(&node)?.labels.extend(leaves_load_balancers.then_some(label));
                self.node(&node)?.closed_since = Some(now);
                let taint = Taint::no_schedule(labels::LEAVING_TAINT);
                self.set_taint(&node, labels::LEAVING_TAINT, Some(taint))?;
            }
            Action::UntaintLeaving { node } => {
                self.node(&node)?.labels.remove(labels::EXCLUDE_FROM_LOAD_BALANCERS);
                self.node(&node)?.closed_since = None;
                self.set_taint(&node, labels::LEAVING_TAINT, None)?;
            }
            Action::MarkNext { node, reason } => {
                let taint = reason.map(|it| Taint {
                    key: labels::NEXT_TAINT.into(),
                    value: it.to_string(),
                    effect: TaintEffect::PreferNoSchedule,
                });
                self.set_taint(&node, labels::NEXT_TAINT, taint)?;
            }
            Action::Drain { node, spared, .. } => {
                let mut pods = self.pods_on(&node);
                pods.retain(|it| !spared.contains(&self.replicas[*it].pod.uid));
                self.evictions += pods.len() as u32;
                pods.into_iter().for_each(|it| self.disrupt(it));
            }
            Action::Terminate { instance, .. } => {
                let ends = &mut self.machines.get_mut(&instance).context("no machine")?.ends;
                *ends = Some(ends.unwrap_or(u32::MAX).min(self.second + SHUTDOWN));
                self.instances()
                    .entry(instance)
                    .and_modify(|it| it.state = InstanceState::ShuttingDown);
            }
            Action::DeleteNode { node } => {
                self.snapshot.cluster.nodes.retain(|it| it.name != node);
                self.snapshot.last_pod_change.remove(&node);
                self.machines.remove(&node);
                self.stir();
            }
            Action::DeleteClaim { claim } => {
                self.snapshot.claims.retain(|it| it.name() != claim);
                self.machines.remove(&claim);
                self.instances().remove(&claim);
            }
            Action::SetPoolStatus { status, .. } => {
                Arc::make_mut(&mut self.snapshot.pools[0]).status = Some(*status);
            }
            other => bail!("no story calls for {other:?}"),
        }
        Ok(())
    }
}
