//! Small clusters, built by hand, and what is said of them.

mod answer;
mod comparison;
mod cost;
mod forecast;
mod incidents;
mod snapshot_file;
mod status;

use std::sync::Arc;

use drover_api::{EC2NodeClass, NodeClaim, NodePool};
use drover_planner::Snapshot;
use drover_planner::cluster::{Interner, Node};
use drover_planner::revisions::origin;
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

/// A Wednesday.
const NOW: &str = "2026-03-04T12:00:00Z";
const EARLIER: &str = "2026-03-03T12:00:00Z";

fn now() -> Timestamp {
    NOW.parse().unwrap()
}

/// `base`, with `changes` laid over it.
fn made<T: DeserializeOwned>(mut base: Value, changes: Value) -> T {
    fn merge(base: &mut Value, changes: Value) {
        match changes {
            Value::Object(fields) => {
                fields.into_iter().for_each(|(key, it)| merge(&mut base[key], it))
            }
            other => *base = other,
        }
    }
    merge(&mut base, changes);
    serde_json::from_value(base).unwrap()
}

fn met(kind: &str) -> Value {
    json!({"type": kind, "status": "True", "reason": kind, "lastTransitionTime": EARLIER})
}

fn pool(name: &str, changes: Value) -> NodePool {
    let requirements = json!([
        {"key": "karpenter.sh/capacity-type", "operator": "In", "values": ["on-demand"]},
        {"key": "karpenter.k8s.aws/instance-family", "operator": "In", "values": ["m5"]},
    ]);
    let spec = json!({"template": {"spec": {"nodeClassRef": {"name": "default"}, "requirements": requirements}}});
    made(
        json!({"metadata": {"name": name}, "spec": spec, "status": {"conditions": [met("Ready")]}}),
        changes,
    )
}

fn class(changes: Value) -> EC2NodeClass {
    let base = json!({
        "metadata": {"name": "default"},
        "spec": {"subnetSelectorTerms": [{"id": "subnet-1"}], "amiSelectorTerms": [{"alias": "al2023@latest"}]},
        "status": {
            "subnets": [{"id": "subnet-1", "zone": "us-east-1a"}],
            "amis": [{"id": "ami-1"}],
            "conditions": [met("Ready")],
        },
    });
    made(base, changes)
}

struct World(Snapshot);

impl World {
    fn without_drover() -> Self {
        Self(Snapshot { catalog: Arc::new(drover_ec2::built_in_catalog()), ..Snapshot::default() })
    }

    fn with(pools: impl IntoIterator<Item = NodePool>, class: EC2NodeClass) -> Self {
        let pools = pools.into_iter().map(Arc::new).collect();
        Self(Snapshot {
            pools,
            classes: vec![drover_ec2::resolve(class)],
            ..Self::without_drover().0
        })
    }

    fn new() -> Self {
        Self::with([pool("default", json!({}))], class(json!({})))
    }

    /// A Ready m5.xlarge, at $0.192 an hour.
    fn node(&mut self, name: &str, changes: Value) -> &mut Self {
        let labels = json!({
            "node.kubernetes.io/instance-type": "m5.xlarge",
            "topology.kubernetes.io/zone": "us-east-1a",
            "kubernetes.io/arch": "amd64",
            "kubernetes.io/os": "linux",
            "kubernetes.io/hostname": name,
        });
        let size = json!({"cpu": "4", "memory": "16Gi", "pods": "58"});
        let base = json!({
            "metadata": {"name": name, "labels": labels},
            "spec": {"providerID": format!("aws:///us-east-1a/i-{name}")},
            "status": {"capacity": size, "allocatable": size, "conditions": [met("Ready")]},
        });
        self.0.cluster.nodes.push(Arc::new(Node::from(&made(base, changes))));
        self
    }

    /// The claim `claim-NAME` for such a node, built from the first pool and class.
    fn claim(&mut self, name: &str, changes: Value) -> &mut Self {
        let offering =
            |it, price| json!({"instanceType": it, "zone": "us-east-1a", "pricePerHour": price});
        let base = json!({
            "metadata": {"name": format!("claim-{name}"), "creationTimestamp": EARLIER},
            "spec": {
                "nodePool": "default", "nodeClass": "default", "capacityType": "on-demand", "launchToken": "t",
                "offerings": [offering("m5a.xlarge", 0.172), offering("m5.xlarge", 0.192)],
                "builtFrom": origin(&self.0.pools[0], &self.0.classes[0]),
            },
            "status": {
                "phase": "Running", "nodeName": name, "instanceId": format!("i-{name}"), "imageId": "ami-1",
                "instanceType": "m5.xlarge", "zone": "us-east-1a", "pricePerHour": 0.192,
                "conditions": [met("Launched"), met("Registered"), met("Initialized")],
            },
        });
        self.0.claims.push(Arc::new(made::<NodeClaim>(base, changes)));
        self
    }

    fn running(&mut self, name: &str) -> &mut Self {
        self.node(name, json!({})).claim(name, json!({}))
    }

    /// A pod of the workload `web`, which the scheduler has given up on unless it has a node.
    fn pod(&mut self, name: &str, node: Option<&str>, cpu: &str, changes: Value) -> &mut Self {
        let unschedulable =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable"});
        let status = match node {
            Some(_) => json!({"phase": "Running"}),
            None => json!({"phase": "Pending", "conditions": [unschedulable]}),
        };
        let base = json!({
            "metadata": {"name": name, "namespace": "shop", "ownerReferences": owned_by("ReplicaSet", "web")},
            "spec": {"nodeName": node, "containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}]},
            "status": status,
        });
        self.0.cluster.pods.push(Arc::new(Interner::default().pod(&made(base, changes))));
        self
    }
}

fn owned_by(kind: &str, name: &str) -> Value {
    json!([{"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": "1", "controller": true}])
}
