//! The coordinator's rounds around the real planner, and the effect of each action.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use drover_api::nodeclaim::{NodeClaimStatus, REGISTERED};
use drover_api::{Condition, Taint, TaintEffect, labels};
use drover_planner::cluster::{DeletionCost, Node};
use drover_planner::output::Action;
use drover_planner::snapshot::InstanceState;
use drover_planner::{Memory, search_for_savings};
use jiff::Timestamp;

use crate::cluster::{Cluster, Replica};
use crate::machines::SHUTDOWN;

#[derive(Default)]
pub struct Coordinator {
    memory: Memory,
    next_wakeup: Timestamp,
}

impl Cluster<'_> {
    pub fn run_coordinator(&mut self) -> Result<()> {
        let (now, it) = (self.now(), &mut self.coordinator);
        if !std::mem::take(&mut self.is_stirred) && now < it.next_wakeup {
            return Ok(());
        }
        let snapshot = &mut self.snapshot;
        let daemons = self.machines.values().flat_map(|it| &it.daemons);
        snapshot.cluster.pods =
            self.replicas.iter().map(|it| &it.pod).chain(daemons).cloned().collect();
        snapshot.pacing.last_pod_arrival = self.last_arrival;
        snapshot.pacing.last_unschedulable = self.last_unschedulable;
        let plan = it.memory.plan(snapshot, now);
        it.next_wakeup = plan.next_wakeup;
        if plan.wants_search {
            it.memory.found(search_for_savings(snapshot, now), Duration::ZERO, now);
            self.is_stirred = true;
        }
        snapshot.cluster.pods.clear();
        plan.actions.into_iter().try_for_each(|it| self.apply(it))?;
        plan.claims.into_iter().try_for_each(|it| self.launch(it))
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
                    // The search that ranked it is a round old.
                    if self.replicas.iter().any(|it| it.pod.uid == pod.uid) {
                        self.patch(&pod.uid)?.edit().deletion_cost =
                            cost.map_or(DeletionCost::Unset, DeletionCost::Drover);
                    }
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
