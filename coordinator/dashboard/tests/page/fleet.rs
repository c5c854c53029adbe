//! A made-up fleet that puts something in every part of the page.

use std::sync::Arc;

use anyhow::Result;
use drover_dashboard::Dashboard;
use drover_explain::Decision;
use drover_planner::Snapshot;
use drover_planner::cluster::{Pod, PodRequirements};
use drover_planner::output::{PodSet, Provisioning, Unschedulable, UnschedulableReason};
use jiff::Timestamp;
use serde_json::{Value, from_value, json};

const POOLS: usize = 5;
const PODS_PER_NODE: usize = 20;

/// Every name and message ends in `tail`. The first node has a broken GPU and a spot notice.
pub fn show(dashboard: &Dashboard, nodes: usize, tail: &str, at: Timestamp) -> Result<()> {
    let text = |start: &str| format!("{start}{tail}");
    let pool = |number| json!({"metadata": {"name": text(&format!("pool-{number}"))}, "spec": {"template": {"spec": {"nodeClassRef": {"name": "default"}}}}});
    let rollout = json!({
        "metadata": {"name": text("roll")},
        "spec": {"nodePool": text("pool-0")},
        "status": {"phase": "Rolling", "replaced": 1, "remaining": 2, "message": text("baking")},
    });
    let mut snapshot: Snapshot = from_value(json!({
        "pools": (0..POOLS).map(pool).collect::<Vec<_>>(),
        "rollouts": [rollout],
        "agents": {"i-0": {"faults": [{"reason": text("GpuLost"), "message": text("it fell off the bus"), "inDevice": true}]}},
    }))?;
    let needs: Arc<PodRequirements> =
        from_value(json!({"requests": {"cpu": 300, "memory": 1 << 30}}))?;
    for number in 0..nodes {
        let name = text(&format!("node-{number}"));
        snapshot.claims.push(from_value(claim(number, &name, tail))?);
        snapshot.cluster.nodes.push(from_value(node(number, &name))?);
        let pod = Pod {
            namespace: "shop".to_owned(),
            workload: text("web"),
            node: Some(name),
            needs: Arc::clone(&needs),
            ..Pod::default()
        };
        snapshot.cluster.pods.extend(std::iter::repeat_n(Arc::new(pod), PODS_PER_NODE));
    }
    let pods = PodSet { workload: text("shop/huge"), count: 2, pods: Vec::new(), gang: None };
    let unschedulable = vec![Unschedulable {
        pods,
        reason: UnschedulableReason::Topology(text("it fits nowhere")),
    }];
    for (reason, name) in
        [(text("Launched"), text("claim-0")), (Decision::NOTICE.to_owned(), text("gone"))]
    {
        dashboard.record(Decision {
            at,
            warning: true,
            reason,
            kind: "NodeClaim".to_owned(),
            name,
            message: text("it happened"),
        });
    }
    dashboard.show(snapshot, Provisioning { unschedulable, ..Provisioning::default() }, at);
    Ok(())
}

fn claim(number: usize, node: &str, tail: &str) -> Value {
    let notices = if number == 0 { json!([{"kind": "SpotInterruption"}]) } else { json!([]) };
    json!({
        "metadata": {"name": format!("claim-{number}{tail}")},
        "spec": {"nodePool": format!("pool-{}{tail}", number % POOLS), "nodeClass": "default", "capacityType": "spot", "offerings": [], "launchToken": "t"},
        "status": {
            "phase": "Running", "nodeName": node, "instanceId": format!("i-{number}"), "notices": notices,
            "instanceType": format!("m5.2xlarge{tail}"), "zone": format!("zone-{}{tail}", number % 3), "pricePerHour": 0.15,
        },
    })
}

fn node(number: usize, name: &str) -> Value {
    let size = json!({"cpu": 8000, "memory": 32_u64 << 30, "nvidia.com/gpu": usize::from(number.is_multiple_of(POOLS))});
    let conditions = json!({"Ready": {"status": "True"}, "GpuProblem": {"status": if number == 0 { "True" } else { "False" }}});
    json!({"name": name, "providerId": format!("aws:///zone/i-{number}"), "ready": true, "capacity": size, "allocatable": size, "conditions": conditions})
}
