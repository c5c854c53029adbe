//! A cluster on a fake clock: the real planner, with stand-ins for EC2, the controllers and the
//! scheduler.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use drover_api::condition::{READY, stored_time};
use drover_api::nodeclaim::{LAUNCHED, NodeClaimSpec, NodeClaimStatus, Phase, REGISTERED};
use drover_api::nodepool::NodePoolSpec;
use drover_api::rollout::{NodeRolloutSpec, RolloutPhase};
use drover_api::{
    Condition, Duration, EC2NodeClass, NodeClaim, NodePool, NodeRollout, Taint, TaintEffect, labels,
};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::Memory;
use crate::cluster::{self, DeletionCost, Node, Owner, Pod, Resources};
use crate::feedback::Backoff;
use crate::outage::Scope;
use crate::output::Action;
use crate::reason::DepartureReason;
use crate::revisions::class_to_launch;
use crate::snapshot::{Instance, InstanceState, Snapshot};
use crate::state::reason_of;

/// A Monday, at midnight UTC.
pub const START: &str = "2027-01-04T00:00Z";
/// An instance of this image never joins.
pub const NEVER_JOINS: &str = "ami-never-joins";
/// Pods on a node of this image never become ready.
pub const BREAKS_PODS: &str = "ami-breaks-pods";

/// An evicted pod of this workload takes 6 hours to stop.
pub const STOPS_SLOWLY: &str = "stops-slowly";

pub struct Sim {
    pub snapshot: Snapshot,
    pub now: Timestamp,
    pub sold_out: Vec<&'static str>,
    /// The workload of each pod that was evicted, and when.
    pub evictions: Vec<(String, Timestamp)>,
    /// Whether a pod that replaced an evicted one was evicted in its turn.
    pub moved_twice: bool,
    /// The type and image of each instance that was launched.
    pub launched: Vec<(String, String)>,
    pub most_leaving: usize,
    pub most_nodes: usize,
    backoff: Backoff,
    memory: Memory,
    serial: u32,
}

impl Sim {
    /// One pool, "pool", of these types, with `spec` merged over its spec.
    pub fn new(types: &[&str], spec: Value) -> Self {
        let mut catalog = drover_ec2::built_in_catalog();
        catalog.instance_types.retain(|it| types.contains(&it.name.as_str()));
        let on_demand =
            json!({"key": labels::CAPACITY_TYPE, "operator": "In", "values": ["on-demand"]});
        let mut pool = json!({"template": {"spec": {"nodeClassRef": {"name": "class"}, "requirements": [on_demand]}}});
        merge(&mut pool, spec);
        let mut snapshot = Snapshot {
            catalog: Arc::new(catalog),
            instances: Some(Arc::default()),
            ..Snapshot::default()
        };
        snapshot.pools.push(Arc::new(NodePool::new("pool", serde_json::from_value(pool).unwrap())));
        let class = json!({"amiSelectorTerms": [{"alias": "al2023@latest"}], "subnetSelectorTerms": [], "agent": {"enabled": false}});
        snapshot.classes.push(drover_ec2::resolve(EC2NodeClass::new(
            "class",
            serde_json::from_value(class).unwrap(),
        )));
        let now = START.parse().unwrap();
        (snapshot.observer.since, snapshot.observer.start_timeout) = (now, Duration::from_secs(60));
        let (sold_out, evictions, launched, backoff) = Default::default();
        let mut sim = Self {
            snapshot,
            now,
            sold_out,
            evictions,
            moved_twice: false,
            launched,
            most_leaving: 0,
            most_nodes: 0,
            backoff,
            memory: Memory::default(),
            serial: 0,
        };
        sim.release("ami-1");
        sim
    }

    pub fn release(&mut self, image: &str) {
        let subnets = json!([{"id": "subnet-a", "zone": "us-east-1a"}]);
        let status = json!({"subnets": subnets, "amis": [{"id": image}], "conditions": [Condition::met(READY, self.now)]});
        self.class().status = serde_json::from_value(status).unwrap();
    }

    pub fn class(&mut self) -> drover_ec2::Edit<'_> {
        drover_ec2::edit(&mut self.snapshot.classes[0]).unwrap()
    }

    pub fn pool(&mut self) -> &mut NodePoolSpec {
        &mut Arc::make_mut(&mut self.snapshot.pools[0]).spec
    }

    /// Another pool, of a lower weight, that is otherwise as the first.
    pub fn add_spare_pool(&mut self) {
        let spec = NodePoolSpec { weight: None, limits: Default::default(), ..self.pool().clone() };
        self.snapshot.pools.push(Arc::new(NodePool::new("spare", spec)));
    }

    /// The pool of each claim, in order.
    pub fn pools(&self) -> Vec<&str> {
        sorted(self.snapshot.claims.iter().map(|it| it.spec.node_pool.as_str()))
    }

    pub fn edit_pool(&mut self, change: Value) {
        let mut spec = json!(self.pool());
        merge(&mut spec, change);
        *self.pool() = serde_json::from_value(spec).unwrap();
        *Arc::make_mut(&mut self.snapshot.pools[0]).metadata.generation.get_or_insert(1) += 1;
    }

    pub fn add_pods(&mut self, workload: &str, count: usize, cpu: &str) {
        self.add_pods_with(workload, count, cpu, json!({}));
    }

    pub fn add_pods_with(&mut self, workload: &str, count: usize, cpu: &str, mut spec: Value) {
        spec["containers"] = json!([{"name": "main", "resources": {"requests": {"cpu": cpu}}}]);
        let template = json!({"metadata": {"labels": {"app": workload}}, "spec": spec});
        let owner = Owner { kind: "ReplicaSet".into(), name: workload.into() };
        let pod = Pod::from_template("default", owner, &serde_json::from_value(template).unwrap());
        (0..count).for_each(|_| self.create(&pod, "first"));
    }

    fn create(&mut self, like: &Pod, generation: &str) {
        self.serial += 1;
        let name = format!("{}-{}-{generation}", like.workload, self.serial);
        let fresh = Pod {
            uid: name.clone(),
            name,
            node: None,
            reservations: Vec::new(),
            deletion_cost: DeletionCost::Unset,
            ready: false,
            unready_since: None,
            unschedulable: true,
            created: Some(self.now),
            ..like.clone()
        };
        self.snapshot.cluster.pods.push(Arc::new(Pod { phase: cluster::Phase::Pending, ..fresh }));
    }

    pub fn edit_pods(&mut self, workload: &str, change: impl Fn(&mut Pod)) {
        self.snapshot
            .cluster
            .pods
            .iter_mut()
            .filter(|pod| pod.workload == workload)
            .for_each(|pod| change(Arc::make_mut(pod)));
    }

    pub fn start_rollout(&mut self, spec: NodeRolloutSpec) {
        let name = NodeRollout::next_name("pool", self.snapshot.rollouts.iter().map(Arc::as_ref));
        self.apply(Action::CreateRollout {
            name,
            spec: NodeRolloutSpec { node_pool: "pool".into(), ..spec },
        });
    }

    pub fn rollout(&mut self) -> &mut NodeRollout {
        Arc::make_mut(self.snapshot.rollouts.last_mut().unwrap())
    }

    pub fn phases(&self) -> Vec<RolloutPhase> {
        self.snapshot.rollouts.iter().map(|rollout| rollout.state().phase).collect()
    }

    fn staying(&self) -> impl Iterator<Item = &NodeClaimStatus> {
        self.snapshot.claims.iter().filter(|claim| !claim.is_leaving()).map(|claim| claim.state())
    }

    /// Of the nodes that are not leaving, in order.
    pub fn images(&self) -> Vec<&str> {
        sorted(self.staying().filter_map(|it| it.image_id.as_deref()))
    }

    pub fn types(&self) -> Vec<&str> {
        sorted(self.staying().filter_map(|it| it.instance_type.as_deref()))
    }

    pub fn names(&self) -> BTreeSet<String> {
        self.snapshot.claims.iter().map(|claim| claim.name().to_owned()).collect()
    }

    pub fn run(&mut self, seconds: u32) {
        (0..seconds).for_each(|_| self.tick());
    }

    pub fn run_until(&mut self, what: &str, done: impl Fn(&Self) -> bool) {
        for _ in 0..3000 {
            if done(self) {
                return;
            }
            self.tick();
        }
        let claims: Vec<_> = self
            .snapshot
            .claims
            .iter()
            .map(|it| (it.name(), it.state().phase, &it.state().waiting_on))
            .collect();
        panic!(
            "never {what}: {claims:#?} {:#?}",
            self.snapshot.rollouts.last().map(|it| it.state())
        );
    }

    /// Runs until a minute passes in which nothing is planned.
    pub fn settle(&mut self) {
        let mut quiet = 0;
        for _ in 0..3000 {
            quiet = if self.step() { 0 } else { quiet + 1 };
            if quiet > 60 && self.snapshot.rollouts.iter().all(|it| it.state().batch.is_none()) {
                return;
            }
        }
        self.run_until("settles", |_| false);
    }

    /// Settles, and again once the load has been steady for an hour.
    pub fn settle_for_good(&mut self) {
        self.settle();
        self.now += SignedDuration::from_hours(1);
        self.settle();
    }

    pub fn jump_to(&mut self, time: &str) {
        self.now = time.parse().unwrap();
    }

    fn tick(&mut self) {
        self.step();
    }

    /// Returns whether anything was planned.
    fn step(&mut self) -> bool {
        self.now += SignedDuration::from_secs(1);
        self.snapshot.observer.seeks_savings = self.now.as_second() % 10 == 0;
        self.snapshot.outages.retain(|it| matches!(it.scope, Scope::ZonalShift(_)));
        self.snapshot.outages.extend(self.backoff.outages(self.now));
        let plan = self.memory.plan(&mut self.snapshot, self.now);
        let is_busy = !plan.actions.is_empty() || !plan.claims.is_empty();
        plan.actions.into_iter().for_each(|action| self.apply(action));
        plan.claims.into_iter().for_each(|spec| self.launch(spec));
        self.boot();
        self.schedule();
        let leaving = self
            .snapshot
            .claims
            .iter()
            .filter(|it| reason_of(it).is_some() && it.state().phase != Phase::Terminating);
        self.most_leaving = self.most_leaving.max(leaving.count());
        self.most_nodes = self.most_nodes.max(self.snapshot.claims.len());
        is_busy
    }

    fn launch(&mut self, spec: NodeClaimSpec) {
        self.serial += 1;
        let name = format!("n{:04}", self.serial);
        let mut claim = NodeClaim::new(&name, spec);
        claim.metadata.creation_timestamp = Some(stored_time(self.now));
        let class = class_to_launch(
            &claim,
            self.snapshot.pool(&claim.spec.node_pool).unwrap(),
            &self.snapshot.classes[0],
        )
        .unwrap();
        let image =
            drover_ec2::resource(&class).unwrap().status.as_ref().unwrap().amis[0].id.clone();
        let (sold_out, available): (Vec<_>, Vec<_>) = claim
            .spec
            .offerings
            .iter()
            .cloned()
            .partition(|it| self.sold_out.contains(&it.instance_type.as_str()));
        for it in sold_out {
            let scope = Scope::Offering {
                instance_type: it.instance_type,
                zone: it.zone,
                capacity_type: claim.spec.capacity_type,
            };
            self.backoff.fail(scope, "sold out".into(), Duration::from_secs(30), self.now);
        }
        let status = claim.status.insert(NodeClaimStatus::default());
        if let Some(offering) = available.into_iter().next() {
            self.launched.push((offering.instance_type.clone(), image.clone()));
            (status.instance_id, status.image_id) = (Some(name.clone()), Some(image));
            (status.instance_type, status.zone) =
                (Some(offering.instance_type), Some(offering.zone));
            status.conditions.set(Condition::met(LAUNCHED, self.now));
            let instance = Instance {
                state: InstanceState::Up,
                launch_token: String::new(),
                launched_at: self.now,
                state_reason: None,
            };
            self.instances().insert(name, instance);
        } else {
            status.departure = Some(DepartureReason::LaunchFailed.departure("sold out", self.now));
        }
        self.snapshot.claims.push(Arc::new(claim));
    }

    fn boot(&mut self) {
        for claim in &self.snapshot.claims {
            let state = claim.state();
            let is_up = state
                .conditions
                .true_since(LAUNCHED)
                .is_some_and(|at| self.now == Duration::from_secs(5).after(at));
            if is_up && state.image_id.as_deref() != Some(NEVER_JOINS) {
                let kind =
                    self.snapshot.catalog.get(state.instance_type.as_ref().unwrap()).unwrap();
                let size = self.snapshot.classes[0].kind.size(kind);
                self.snapshot.cluster.nodes.push(Arc::new(Node {
                    name: claim.name().into(),
                    provider_id: Some(format!("aws:///zone/{}", claim.name())),
                    taints: vec![Taint::no_schedule(labels::STARTING_TAINT)],
                    capacity: size.capacity,
                    allocatable: size.allocatable,
                    ready: true,
                    ..Node::default()
                }));
            }
        }
    }

    /// As kube-scheduler: the emptiest of the nodes with no soft taint.
    fn schedule(&mut self) {
        let cluster = &mut self.snapshot.cluster;
        for index in 0..cluster.pods.len() {
            let pod = cluster.pods[index].clone();
            let free = |node: &Node| {
                let bound = cluster.pods.iter().filter(|it| it.node.as_ref() == Some(&node.name));
                node.allocatable.get(Resources::CPU)
                    - bound.map(|it| it.needs.requests.get(Resources::CPU)).sum::<i64>()
            };
            let open = cluster.nodes.iter().filter(|node| {
                pod.node.is_none()
                    && pod.needs.barred_by(&node.taints).is_none_or(|it| {
                        pod.reservations.iter().any(|claim| Taint::reserved(claim) == *it)
                    })
                    && pod.needs.node_selector.matches(&node.labels)
            });
            let fitting = open.filter(|node| free(node) >= pod.needs.requests.get(Resources::CPU));
            let best = fitting.max_by_key(|node| {
                (
                    node.taints.iter().all(|it| {
                        it.effect != TaintEffect::PreferNoSchedule || pod.needs.tolerates(it)
                    }),
                    free(node),
                )
            });
            if let Some(node) = best.map(|node| node.name.clone()) {
                let claim = self.snapshot.claims.iter().find(|claim| claim.name() == node).unwrap();
                let ready = claim.state().image_id.as_deref() != Some(BREAKS_PODS);
                self.snapshot.last_pod_change.insert(node.clone(), self.now);
                cluster.pods[index] = Arc::new(Pod {
                    node: Some(node),
                    ready,
                    unschedulable: false,
                    phase: cluster::Phase::Running,
                    ..Pod::clone(&pod)
                });
            }
        }
    }

    fn instances(&mut self) -> &mut BTreeMap<String, Instance> {
        &mut Arc::make_mut(self.snapshot.instances.as_mut().unwrap()).instances
    }

    fn status(&mut self, name: &str) -> &mut NodeClaimStatus {
        Arc::make_mut(self.snapshot.claims.iter_mut().find(|claim| claim.name() == name).unwrap())
            .status
            .get_or_insert_default()
    }

    fn node(&mut self, name: &str) -> &mut Node {
        Arc::make_mut(
            self.snapshot.cluster.nodes.iter_mut().find(|node| node.name == name).unwrap(),
        )
    }

    fn pod(&mut self, uid: &str) -> &mut Pod {
        Arc::make_mut(self.snapshot.cluster.pods.iter_mut().find(|pod| pod.uid == uid).unwrap())
    }

    fn set_taint(&mut self, node: &str, key: &str, taint: Option<Taint>) {
        self.node(node).taints.retain(|it| it.key != key);
        self.node(node).taints.extend(taint);
    }

    fn evict(&mut self, is_evicted: impl Fn(&Pod) -> bool) {
        let stops_slowly = |pod: &Pod| pod.workload == STOPS_SLOWLY;
        let pods = &mut self.snapshot.cluster.pods;
        let evicted: Vec<_> =
            pods.extract_if(.., |pod| pod.deleting.is_none() && is_evicted(pod)).collect();
        for pod in evicted {
            if stops_slowly(&pod) {
                let deleting = Some(Duration::from_secs(6 * 3600).after(self.now));
                self.snapshot.cluster.pods.push(Arc::new(Pod { deleting, ..Pod::clone(&pod) }));
            }
            self.moved_twice |= pod.name.ends_with("moved");
            self.evictions.push((pod.workload.clone(), self.now));
            self.create(&pod, "moved");
        }
    }

    fn apply(&mut self, action: Action) {
        match action {
            Action::SetClaimStatus { claim, progress } => progress.apply(self.status(&claim)),
            Action::Register { claim, node, labels, taints, .. } => {
                self.node(&node).taints.extend(taints);
                self.node(&node).labels = labels;
                let registered = Condition::met(REGISTERED, self.now);
                self.status(&claim).conditions.set(registered);
                self.status(&claim).node_name = Some(node);
            }
            Action::AddTolerations { claim, pods } => {
                pods.iter().for_each(|it| self.pod(&it.uid).reservations.push(claim.clone()));
            }
            Action::SetDeletionCosts { costs } => {
                for (pod, cost) in costs {
                    self.pod(&pod.uid).deletion_cost =
                        cost.map_or(DeletionCost::Unset, DeletionCost::Drover);
                }
            }
            Action::Reserve { node, claim } => {
                self.node(&node).reserved_since = Some(self.now);
                self.set_taint(&node, labels::STARTING_TAINT, Some(Taint::reserved(&claim)));
            }
            Action::RemoveStartupTaints { node } => {
                self.set_taint(&node, labels::STARTING_TAINT, None);
                self.set_taint(&node, labels::RESERVED_TAINT, None);
            }
            Action::Disrupt { claim, departure, .. } => {
                self.status(&claim).departure = Some(departure);
                self.backoff
                    .depart(self.snapshot.claims.iter().find(|it| it.name() == claim).unwrap());
            }
            Action::CancelDisruption { claim, .. } => {
                let status = self.status(&claim);
                (status.departure, status.draining_since) = (None, None);
            }
            Action::TaintLeaving { node, leaves_load_balancers } => {
                let label = (labels::EXCLUDE_FROM_LOAD_BALANCERS.to_owned(), String::new());
                self.node(&node).labels.extend(leaves_load_balancers.then_some(label));
                self.node(&node).closed_since = Some(self.now);
                let taint = Taint::no_schedule(labels::LEAVING_TAINT);
                self.set_taint(&node, labels::LEAVING_TAINT, Some(taint));
            }
            Action::UntaintLeaving { node } => {
                self.node(&node).labels.remove(labels::EXCLUDE_FROM_LOAD_BALANCERS);
                self.set_taint(&node, labels::LEAVING_TAINT, None);
            }
            Action::MarkNext { node, reason } => {
                let taint = reason.map(|it| Taint {
                    key: labels::NEXT_TAINT.into(),
                    value: it.to_string(),
                    effect: TaintEffect::PreferNoSchedule,
                });
                self.set_taint(&node, labels::NEXT_TAINT, taint);
            }
            Action::Drain { node, spared, overrides, .. } => {
                let now = self.now;
                self.evict(|pod| {
                    pod.node.as_ref() == Some(&node)
                        && !spared.contains(&pod.uid)
                        && (overrides.do_not_disrupt || !pod.is_protected(now))
                })
            }
            Action::Surge { deployment, .. } => {
                self.evictions.push((format!("restart {deployment}"), self.now))
            }
            Action::Terminate { instance, .. } => {
                self.instances().get_mut(&instance).unwrap().state = InstanceState::Terminated
            }
            Action::DeleteNode { node } => self.snapshot.cluster.nodes.retain(|it| it.name != node),
            Action::DeleteClaim { claim } => self.snapshot.claims.retain(|it| it.name() != claim),
            Action::SetPoolStatus { pool, status } => {
                let mut pools = self.snapshot.pools.iter_mut();
                let pool = pools.find(|it| it.metadata.name.as_ref() == Some(&pool)).unwrap();
                Arc::make_mut(pool).status = Some(*status)
            }
            Action::CreateRollout { name, spec } => {
                let mut rollout = NodeRollout::new(&name, spec);
                rollout.metadata.creation_timestamp = Some(stored_time(self.now));
                self.snapshot.rollouts.push(Arc::new(rollout));
            }
            Action::SetRolloutStatus { rollout } => {
                let stored = self
                    .snapshot
                    .rollouts
                    .iter_mut()
                    .find(|it| it.name() == rollout.name())
                    .unwrap();
                *stored = Arc::from(rollout);
            }
            Action::DeleteRollout { name } => self.snapshot.rollouts.retain(|it| it.name() != name),
            Action::PatchStatus(patch) => {
                let mut all = self.snapshot.commitments.iter_mut();
                let stored = all.find(|it| it.metadata.name.as_ref() == Some(&patch.name)).unwrap();
                let mut status = json!(stored.status);
                merge(&mut status, patch.status);
                Arc::make_mut(stored).status = serde_json::from_value(status).unwrap();
            }
            other => panic!("nothing in these tests calls for {other:?}"),
        }
    }
}

fn sorted<'a>(items: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    let mut items: Vec<_> = items.collect();
    items.sort_unstable();
    items
}

fn merge(into: &mut Value, change: Value) {
    match (into, change) {
        (Value::Object(into), Value::Object(change)) => change
            .into_iter()
            .for_each(|(key, value)| merge(into.entry(key).or_insert(Value::Null), value)),
        (into, change) => *into = change,
    }
}
