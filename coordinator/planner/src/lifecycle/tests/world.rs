//! A world in which every action succeeds at once, on a clock that moves only when told to.

use std::sync::Arc;

use drover_api::condition::stored_time;
use drover_api::nodeclaim::{INITIALIZED, LAUNCHED, NodeClaimSpec, NodeClaimStatus, REGISTERED};
use drover_api::nodepool::NodePoolSpec;
use drover_api::{Condition, NodeClaim, NodePool, Taint, labels};
use jiff::{SignedDuration, Timestamp};

use crate::cluster::{Node, Owner, Pod};
use crate::disruption::DisruptionBudgets;
use crate::lifecycle::{LifecycleInputs, plan};
use crate::output::Action;
use crate::repair::UnhealthyNodes;
use crate::snapshot::{Instance, InstanceListing, InstanceState, InstanceStatus, Snapshot};
use crate::state::ClusterState;

/// A claim, its instance and its node all go by the same name.
pub struct World {
    pub snapshot: Snapshot,
    pub inputs: LifecycleInputs<'static>,
    pub now: Timestamp,
    pub refuses_pod_patches: bool,
}

impl World {
    pub fn new() -> Self {
        let now = Timestamp::from_second(1_800_000_000).unwrap();
        let mut snapshot = Snapshot::default();
        snapshot.pools.push(Arc::new(NodePool::new("pool", NodePoolSpec::default())));
        snapshot.instances =
            Some(Arc::new(InstanceListing { asked_at: now, ..Default::default() }));
        snapshot.observer.token_prefix = "ours-".into();
        Self { snapshot, inputs: LifecycleInputs::default(), now, refuses_pod_patches: false }
    }

    pub fn with_running(name: &str) -> Self {
        let mut world = Self::new();
        world.add_running(name);
        world
    }

    pub fn add_claim(&mut self, name: &str) {
        let spec = NodeClaimSpec {
            node_pool: "pool".into(),
            launch_token: "ours-1".into(),
            ..Default::default()
        };
        let mut claim = NodeClaim::new(name, spec);
        claim.metadata.creation_timestamp = Some(stored_time(self.now));
        self.snapshot.claims.push(Arc::new(claim));
    }

    pub fn add_booting(&mut self, name: &str) {
        self.add_claim(name);
        self.add_instance(name, "ours-1");
        self.status(name).instance_id = Some(name.into());
        self.reach(name, LAUNCHED);
    }

    pub fn add_running(&mut self, name: &str) {
        self.add_booting(name);
        self.join(name);
        self.node(name).ready = true;
        self.node(name).taints.clear();
        self.node(name).labels.insert(labels::NODE_CLAIM.into(), name.into());
        self.reach(name, REGISTERED);
        self.reach(name, INITIALIZED);
    }

    pub fn add_instance(&mut self, id: &str, token: &str) {
        let instance = Instance {
            state: InstanceState::Up,
            launch_token: token.into(),
            launched_at: self.now,
            state_reason: None,
        };
        self.listing().instances.insert(id.into(), instance);
    }

    pub fn join(&mut self, name: &str) {
        self.snapshot.cluster.nodes.push(Arc::new(Node {
            name: name.into(),
            provider_id: Some(format!("aws:///zone/{name}")),
            taints: vec![Taint::no_schedule(labels::STARTING_TAINT)],
            allocatable: [("cpu", 2000), ("pods", 10)].into_iter().collect(),
            ..Default::default()
        }));
    }

    pub fn bind(&mut self, node: &str, name: &str) -> &mut Pod {
        let owner = Some(Owner { kind: "ReplicaSet".into(), name: "app".into() });
        let pod = Pod {
            namespace: "ns".into(),
            name: name.into(),
            node: Some(node.into()),
            owner,
            uid: name.into(),
            ready: true,
            ..Default::default()
        };
        self.snapshot.cluster.pods.push(Arc::new(pod));
        Arc::make_mut(self.snapshot.cluster.pods.last_mut().unwrap())
    }

    pub fn reach(&mut self, name: &str, milestone: &str) {
        let condition = Condition::met(milestone, self.now);
        self.status(name).conditions.set(condition);
    }

    pub fn pool(&mut self) -> &mut NodePoolSpec {
        &mut Arc::make_mut(&mut self.snapshot.pools[0]).spec
    }

    pub fn claim(&mut self, name: &str) -> &mut NodeClaim {
        Arc::make_mut(self.snapshot.claims.iter_mut().find(|claim| claim.name() == name).unwrap())
    }

    pub fn status(&mut self, name: &str) -> &mut NodeClaimStatus {
        self.claim(name).status.get_or_insert_default()
    }

    pub fn node(&mut self, name: &str) -> &mut Node {
        Arc::make_mut(
            self.snapshot.cluster.nodes.iter_mut().find(|node| node.name == name).unwrap(),
        )
    }

    pub fn listing(&mut self) -> &mut InstanceListing {
        Arc::make_mut(self.snapshot.instances.as_mut().unwrap())
    }

    pub fn set_state(&mut self, id: &str, state: InstanceState) {
        self.listing().instances.get_mut(id).unwrap().state = state;
    }

    /// Has EC2 answer a question about the instance's status, now.
    pub fn report_status(
        &mut self,
        id: &str,
        is_impaired: bool,
        events: &[Timestamp],
    ) -> &mut Self {
        let status = InstanceStatus { asked_at: self.now, is_impaired, events: events.to_vec() };
        self.snapshot.statuses.insert(id.into(), status);
        self
    }

    pub fn delete_claim(&mut self, name: &str) {
        self.claim(name).metadata.deletion_timestamp = Some(stored_time(self.now));
    }

    pub fn waiting_on(&mut self, name: &str) -> String {
        self.status(name).waiting_on.clone().map(|it| it.reason).unwrap_or_default()
    }

    pub fn after(&mut self, seconds: i64) -> &mut Self {
        self.now += SignedDuration::from_secs(seconds);
        self.listing().asked_at = self.now;
        self
    }

    pub fn plan(&self) -> Vec<Action> {
        let cluster = ClusterState::new(&self.snapshot);
        let unhealthy = UnhealthyNodes::new(&self.snapshot, &cluster, self.now);
        let mut budgets = DisruptionBudgets::new(&self.snapshot, &cluster, self.now);
        plan(&cluster, &self.inputs, &unhealthy, &mut budgets, self.now)
    }

    /// Plans and acts until nothing new is planned. Returns what was done, status writes aside.
    pub fn settle(&mut self) -> Vec<String> {
        let (mut done, mut last) = (Vec::new(), Vec::new());
        for _ in 0..20 {
            let actions = self.plan();
            if actions == last {
                done.dedup();
                return done;
            }
            done.extend(actions.iter().filter_map(|action| self.apply(action.clone())));
            last = actions;
        }
        panic!("it does not settle: {done:?}");
    }

    fn apply(&mut self, action: Action) -> Option<String> {
        Some(match action {
            Action::SetClaimStatus { claim, progress } => {
                progress.apply(self.status(&claim));
                return None;
            }
            Action::Launch { token, .. } => format!("call fleet {token}"),
            Action::Register { claim, node, labels, .. } => {
                self.node(&node).labels = labels;
                self.reach(&claim, REGISTERED);
                format!("register {node}")
            }
            Action::AdmitDaemons { node } => {
                let taints = self.node(&node).taints.iter_mut();
                taints.for_each(|taint| taint.effect = drover_api::TaintEffect::PreferNoSchedule);
                format!("admit daemons to {node}")
            }
            Action::RestoreStartingTaint { node } => {
                let taints = self.node(&node).taints.iter_mut();
                taints.for_each(|taint| taint.effect = drover_api::TaintEffect::NoSchedule);
                format!("shut daemons out of {node}")
            }
            Action::AddTolerations { claim, pods } => {
                if !self.refuses_pod_patches {
                    let awaited = self.inputs.awaited.get_mut(claim.as_str()).unwrap();
                    awaited
                        .iter_mut()
                        .for_each(|it| Arc::make_mut(it).reservations.push(claim.clone()));
                } else {
                    let (verb, claim) =
                        Action::AddTolerations { claim: claim.clone(), pods: Vec::new() }.key();
                    let failed = [(claim, crate::snapshot::ActionState::Failed)];
                    self.snapshot.pacing.in_progress.insert(verb.to_owned(), failed.into());
                }
                format!("admit {} to {claim}", pods.len())
            }
            Action::Reserve { node, claim } => {
                self.node(&node).taints = vec![Taint::reserved(&claim)];
                self.node(&node).reserved_since = Some(self.now);
                format!("reserve {node}")
            }
            Action::RemoveStartupTaints { node } => {
                let own = [labels::STARTING_TAINT, labels::RESERVED_TAINT];
                self.node(&node).taints.retain(|taint| !own.contains(&taint.key.as_str()));
                format!("open {node}")
            }
            Action::Disrupt { claim, departure, .. } => {
                let reason = departure.cause.reason.clone();
                self.status(&claim).departure = Some(departure);
                format!("retire {claim}: {reason}")
            }
            Action::CancelDisruption { claim, .. } => {
                self.status(&claim).departure = None;
                format!("keep {claim}")
            }
            Action::TaintLeaving { node, leaves_load_balancers } => {
                let (now, it) = (self.now, self.node(&node));
                it.closed_since = Some(now);
                it.labels.extend(
                    leaves_load_balancers
                        .then(|| (labels::EXCLUDE_FROM_LOAD_BALANCERS.into(), "drover".into())),
                );
                if it.has_taint(labels::LEAVING_TAINT) {
                    return None;
                }
                it.taints.push(Taint::no_schedule(labels::LEAVING_TAINT));
                format!("close {node}")
            }
            Action::UntaintLeaving { node } => {
                self.node(&node).taints.retain(|taint| taint.key != labels::LEAVING_TAINT);
                self.node(&node).labels.remove(labels::EXCLUDE_FROM_LOAD_BALANCERS);
                format!("reopen {node}")
            }
            Action::MarkDeviceFault { node, is_faulty } => {
                let taints = &mut self.node(&node).taints;
                taints.retain(|taint| taint.key != labels::DEVICE_FAULT_TAINT);
                taints.extend(is_faulty.then(|| Taint::no_schedule(labels::DEVICE_FAULT_TAINT)));
                return None;
            }
            Action::ForgetNotice { claim, notice } => {
                self.status(&claim).notices.retain(|it| *it != notice);
                format!("forget the notice of {claim}")
            }
            Action::Drain { node, spared, .. } if !spared.is_empty() => {
                format!("drain {node} but for {spared:?}")
            }
            Action::Drain { node, deadline, .. } => match deadline {
                Some(deadline) => {
                    format!("drain {node} within {:#}", deadline.duration_since(self.now))
                }
                None => format!("drain {node}"),
            },
            Action::Terminate { instance, expect_empty, .. }
            | Action::TerminateOrphan { instance, expect_empty, .. } => {
                self.listing()
                    .instances
                    .entry(instance.clone())
                    .and_modify(|it| it.state = InstanceState::ShuttingDown);
                format!(
                    "terminate {instance}{}",
                    if expect_empty.is_some() { " if vacant" } else { "" }
                )
            }
            Action::Reboot { claim, boot_id, .. } => {
                let at = stored_time(self.now);
                self.status(&claim).last_reboot = Some(drover_api::repair::Reboot { at, boot_id });
                format!("reboot {claim}")
            }
            Action::DeleteNode { node } => {
                self.snapshot.cluster.nodes.retain(|it| it.name != node);
                format!("remove node {node}")
            }
            Action::DeleteClaim { claim } => {
                self.snapshot.claims.retain(|it| it.name() != claim);
                format!("release {claim}")
            }
            other => format!("{other:?}"),
        })
    }
}
