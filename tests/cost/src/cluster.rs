//! What is true in the simulated cluster, second by second.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use drover_api::condition::READY;
use drover_api::{Condition, EC2NodeClass, NodePool};
use drover_planner::Snapshot;
use drover_planner::catalog::Catalog;
use drover_planner::cluster::{DaemonSet, Owner, Pod};
use fastrand::Rng;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use crate::coordinator::Coordinator;
use crate::judge::ZONES;
use crate::machines::Machine;
use crate::scenario::{DAEMONS, Scenario, Workload};
use crate::story::Story;

pub const ADD_ON_TAINT: &str = "cni.example.com/agent-not-ready";

pub struct Service<'a> {
    pub workload: &'a Workload,
    pub template: Pod,
    pub replicas: u32,
    pub revision: u32,
    /// Counts those that may have evened out its spread, and so could let a pending pod in.
    pub bindings: u64,
    /// For Jobs: the seconds that each pod that is yet to be made will run.
    pub queued: Option<Vec<u32>>,
}

pub struct Replica {
    pub pod: Arc<Pod>,
    pub service: usize,
    pub revision: u32,
    /// The second of its last change of state.
    pub since: u32,
    pub runs_for: Option<u32>,
    /// How many changes the cluster had had when the scheduler last tried it.
    pub tried_after: Option<u64>,
}

impl Replica {
    pub fn edit(&mut self) -> &mut Pod {
        Arc::make_mut(&mut self.pod)
    }
}

pub struct Cluster<'a> {
    pub story: &'a Story,
    /// Its pods are filled in for each round.
    pub snapshot: Snapshot,
    pub services: Vec<Service<'a>>,
    pub replicas: Vec<Replica>,
    /// By the name that a claim, its instance and its node share.
    pub machines: BTreeMap<String, Machine>,
    pub coordinator: Coordinator,
    pub random: Rng,
    pub second: u32,
    /// Counts the changes that could let a pending pod in.
    pub changes: u64,
    /// Whether anything has changed since the last round.
    pub is_stirred: bool,
    pub last_arrival: Timestamp,
    pub last_unschedulable: Timestamp,
    pub serial: u32,
    pub evictions: u32,
    pub launches: u32,
    pub pod_writes: u32,
}

fn template(workload: &Workload, kind: &str, name: &str) -> Result<Pod> {
    let mut template = workload.manifest(kind, name)["spec"]["template"].take();
    if kind == "DaemonSet" {
        template["spec"]["tolerations"] = json!([{"operator": "Exists"}]);
    }
    let owner = Owner { kind: kind.to_owned(), name: name.to_owned() };
    Ok(Pod::from_template("default", owner, &serde_json::from_value(template)?))
}

impl<'a> Cluster<'a> {
    pub fn new(
        scenario: &'a Scenario,
        catalog: &Catalog,
        story: &'a Story,
        seed: u64,
    ) -> Result<Self> {
        let mut snapshot = Snapshot {
            catalog: Arc::new(catalog.clone()),
            instances: Some(Arc::default()),
            ..Snapshot::default()
        };
        let start = "2027-01-04T00:00Z".parse()?;
        snapshot.observer.since = start;
        let mut pool = scenario.pool()["spec"].take();
        pool["template"]["spec"]["startupTaints"] =
            json!([{"key": ADD_ON_TAINT, "effect": "NoSchedule"}]);
        snapshot.pools.push(Arc::new(NodePool::new("default", serde_json::from_value(pool)?)));
        let class = json!({"amiSelectorTerms": [{"alias": "al2023@latest"}], "subnetSelectorTerms": [], "agent": {"enabled": false}});
        let mut class = EC2NodeClass::new("default", serde_json::from_value(class)?);
        let subnets = ZONES.map(|zone| json!({"id": zone, "zone": zone}));
        let status = json!({"subnets": subnets, "amis": [{"id": "ami"}], "conditions": [Condition::met(READY, start)]});
        class.status = serde_json::from_value(status)?;
        snapshot.classes.push(drover_ec2::resolve(class));
        for (index, request) in DAEMONS.into_iter().enumerate() {
            let daemon = Workload { request, ..Workload::default() };
            let template = template(&daemon, "DaemonSet", &format!("daemon-{index}"))?;
            snapshot.cluster.daemon_sets.push(Arc::new(DaemonSet { template }));
        }
        let service = |(index, workload)| {
            let template = template(workload, "ReplicaSet", &format!("app-{index}"))?;
            anyhow::Ok(Service {
                workload,
                template,
                replicas: 0,
                revision: 0,
                bindings: 0,
                queued: None,
            })
        };
        Ok(Self {
            story,
            snapshot,
            services: scenario.workloads.iter().enumerate().map(service).collect::<Result<_>>()?,
            replicas: Vec::new(),
            machines: BTreeMap::new(),
            coordinator: Coordinator::default(),
            random: Rng::with_seed(seed),
            second: 0,
            changes: 0,
            is_stirred: true,
            last_arrival: start,
            last_unschedulable: start,
            serial: 0,
            evictions: 0,
            launches: 0,
            pod_writes: 0,
        })
    }

    pub fn now(&self) -> Timestamp {
        self.snapshot.observer.since + SignedDuration::from_secs(self.second.into())
    }

    pub fn tick(&mut self) -> Result<()> {
        self.second += 1;
        self.run_machines()?;
        self.run_kubelets();
        self.run_controllers();
        self.schedule();
        self.run_coordinator()
    }

    pub fn stir(&mut self) {
        (self.changes, self.is_stirred) = (self.changes + 1, true);
    }

    /// The replicas that are wanted and not Ready.
    pub fn waiting(&self) -> u32 {
        let mut wanted: Vec<_> = self.services.iter().map(|it| it.replicas).collect();
        for it in self.replicas.iter().filter(|it| it.pod.ready && it.pod.deleting.is_none()) {
            wanted[it.service] = wanted[it.service].saturating_sub(1);
        }
        wanted.iter().sum()
    }

    /// Of the instances that have a Node, in dollars an hour.
    pub fn cost(&self) -> f64 {
        self.machines.values().filter(|it| it.has_node()).map(|it| it.price).sum()
    }
}
