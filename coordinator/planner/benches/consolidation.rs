//! Times one round, with and without a search for savings, on 5,000 nodes with 100,000 pods.
//!
//! The nodes are 60% used in one case. In the other they are nearly full, so that only cheaper
//! types can save anything.

use std::error::Error;
use std::sync::Arc;
use std::time::Instant;

use drover_api::nodeclaim::{
    INITIALIZED, LAUNCHED, NodeClaimSpec, NodeClaimStatus, Offering, Phase, REGISTERED,
};
use drover_api::{CapacityType, Condition, EC2NodeClass, NodeClaim, NodePool, labels};
use drover_ec2::Sizing;
use drover_planner::cluster::{self, Node, Owner, Pod};
use drover_planner::output::Action;
use drover_planner::scheduling::offering_labels;
use drover_planner::{Snapshot, plan};
use jiff::Timestamp;
use serde_json::{from_value, json};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const NODES: usize = 5_000;
const PODS_PER_NODE: usize = 20;
const WORKLOADS: usize = 1_500;
const LIMIT_SECONDS: f64 = 5.0;

/// Three in ten are spread by zone.
fn workload(index: usize, mean_millicores: usize) -> Result<Pod> {
    let (name, cpu) = (format!("app-{index}"), mean_millicores * (1 + index % 5) / 3);
    let requests =
        json!({"cpu": format!("{cpu}m"), "memory": format!("{}Mi", cpu * (2 + index % 3))});
    let mut spec = json!({"containers": [{"name": "main", "resources": {"requests": requests}}]});
    if index % 10 < 3 {
        let selector = json!({"matchLabels": {"app": name}});
        spec["topologySpreadConstraints"] = json!([{"maxSkew": 1, "topologyKey": labels::ZONE, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector}]);
    }
    let template = from_value(json!({"metadata": {"labels": {"app": name}}, "spec": spec}))?;
    Ok(Pod::from_template("default", Owner { kind: "ReplicaSet".into(), name }, &template))
}

fn cluster(mean_millicores: usize, now: Timestamp) -> Result<Snapshot> {
    let requirements = json!([
        {"key": labels::CAPACITY_TYPE, "operator": "In", "values": ["on-demand"]},
        {"key": labels::ARCH, "operator": "In", "values": ["amd64"]},
        {"key": "karpenter.k8s.aws/instance-category", "operator": "In", "values": ["c", "m", "r"]},
    ]);
    let pool = NodePool::new(
        "pool",
        from_value(
            json!({"template": {"spec": {"nodeClassRef": {"name": "class"}, "requirements": requirements}}}),
        )?,
    );
    let class = EC2NodeClass::new(
        "class",
        from_value(
            json!({"amiSelectorTerms": [{"alias": "al2023@latest"}], "subnetSelectorTerms": []}),
        )?,
    );
    let catalog = drover_ec2::built_in_catalog();
    let kind = catalog.get("m6a.4xlarge").ok_or("the catalog has no m6a.4xlarge")?;
    let size = Sizing::new(&class.spec).of(kind);
    let workloads =
        (0..WORKLOADS).map(|index| workload(index, mean_millicores)).collect::<Result<Vec<_>>>()?;
    let mut snapshot = Snapshot::default();
    for index in 0..NODES {
        // A workload's pods are WORKLOADS / PODS_PER_NODE nodes apart, and go round the zones.
        let (name, zone) =
            (format!("i-{index}"), kind.zones[index / (WORKLOADS / PODS_PER_NODE) % 3].clone());
        let offering =
            Offering { instance_type: kind.name.clone(), zone, price_per_hour: kind.on_demand };
        let mut status = NodeClaimStatus {
            phase: Phase::Running,
            instance_id: Some(name.clone()),
            node_name: Some(name.clone()),
            instance_type: Some(offering.instance_type.clone()),
            zone: Some(offering.zone.clone()),
            capacity: size.capacity.to_quantities(),
            allocatable: size.allocatable.to_quantities(),
            ..Default::default()
        };
        [LAUNCHED, REGISTERED, INITIALIZED]
            .into_iter()
            .for_each(|it| status.conditions.set(Condition::met(it, now)));
        let spec = NodeClaimSpec {
            node_pool: "pool".into(),
            node_class: "class".into(),
            ..Default::default()
        };
        snapshot
            .claims
            .push(Arc::new(NodeClaim { status: Some(status), ..NodeClaim::new(&name, spec) }));
        for slot in index * PODS_PER_NODE..(index + 1) * PODS_PER_NODE {
            let (uid, node) = (format!("pod-{slot}"), Some(name.clone()));
            let pod = Pod {
                name: uid.clone(),
                uid,
                node,
                ready: true,
                phase: cluster::Phase::Running,
                ..workloads[slot % WORKLOADS].clone()
            };
            snapshot.cluster.pods.push(Arc::new(pod));
        }
        snapshot.cluster.nodes.push(Arc::new(Node {
            provider_id: Some(format!("aws:///{}/{name}", offering.zone)),
            labels: offering_labels(
                &catalog,
                Some(&drover_ec2::resolve(class.clone())),
                &offering,
                CapacityType::OnDemand,
            ),
            capacity: size.capacity.clone(),
            allocatable: size.allocatable.clone(),
            ready: true,
            name,
            ..Node::default()
        }));
    }
    Ok(Snapshot {
        catalog: Arc::new(catalog),
        pools: vec![Arc::new(pool)],
        classes: vec![drover_ec2::resolve(class)],
        ..snapshot
    })
}

/// The planner uses one thread, so on an idle machine the time that passes is CPU time.
fn main() -> Result<()> {
    let now = Timestamp::now();
    let mut slowest = 0.0f64;
    for (used, mean_millicores) in [("60%", 480), ("97%", 770)] {
        let mut snapshot = cluster(mean_millicores, now)?;
        for seeks_savings in [false, true] {
            snapshot.observer.seeks_savings = seeks_savings;
            let began = Instant::now();
            let actions = plan(&snapshot, now).actions;
            let seconds = began.elapsed().as_secs_f64();
            let retired =
                actions.iter().filter(|action| matches!(action, Action::Disrupt { .. })).count();
            println!(
                "{used} used, {}: {seconds:.2} s, {retired} nodes retired",
                if seeks_savings { "with a search" } else { "no search" }
            );
            slowest = slowest.max(seconds);
        }
    }
    if slowest < LIMIT_SECONDS {
        Ok(())
    } else {
        Err(format!("a pass took over {LIMIT_SECONDS} s").into())
    }
}
