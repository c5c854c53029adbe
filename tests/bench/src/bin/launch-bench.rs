//! Launches hundreds of nodes in the sandbox, whose EC2 enforces the documented token buckets,
//! removes them again, and counts the coordinator's calls.
//!
//! `launch-bench [NODES]`. It fails if EC2 throttled a call or an instance was launched in vain.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use drover_api::EC2NodeClass;
use drover_sandbox::{NODE_CLASS, Sandbox, Settings, has_condition, wait_within};

const NODES: usize = 500;
/// Workloads of different sizes, so that the nodes are not all one launch.
const SHAPES: [(&str, &str); 5] =
    [("1", "2Gi"), ("3", "4Gi"), ("3", "12Gi"), ("7", "24Gi"), ("1", "12Gi")];
/// Karpenter's own limit for 500 nodes on EC2.
const LIMIT: Duration = Duration::from_secs(30 * 60);

const POOL: &str = "
apiVersion: drover.dev/v1
kind: NodePool
metadata: {name: default}
spec:
  disruption: {budgets: [{nodes: '100%'}]}
  template:
    spec:
      nodeClassRef: {group: drover.dev, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-generation, operator: Gt, values: ['4']}
";

/// Every pod takes the same host port, and so a node of its own.
fn workloads(pods: usize) -> String {
    let deployment = |(index, (cpu, memory)): (usize, &(&str, &str))| {
        let replicas = (pods + index) / SHAPES.len();
        format!(
            "
apiVersion: apps/v1
kind: Deployment
metadata: {{name: app-{index}}}
spec:
  replicas: {replicas}
  selector: {{matchLabels: {{app: app-{index}}}}}
  template:
    metadata: {{labels: {{app: app-{index}, bench: launch}}}}
    spec:
      containers:
        - name: main
          image: example.invalid/app
          ports: [{{containerPort: 80, hostPort: 80}}]
          resources: {{requests: {{cpu: '{cpu}', memory: {memory}}}}}
"
        )
    };
    SHAPES.iter().enumerate().map(deployment).collect::<Vec<_>>().join("---")
}

#[tokio::main]
async fn main() -> Result<()> {
    let nodes = std::env::args()
        .nth(1)
        .map_or(Ok(NODES), |text| text.parse())
        .context("usage: launch-bench [NODES]")?;
    let sandbox =
        Sandbox::start(Settings { agents: false, queue: false, ..Settings::default() }).await?;
    // 500 agents would measure the machine, and make no calls that count here.
    sandbox.cluster.apply(&format!("{NODE_CLASS}  agent: {{enabled: false}}\n---{POOL}")).await?;
    let ready = async || {
        has_condition(&sandbox.cluster.get::<EC2NodeClass>("default").await?, "Ready", "True")
    };
    sandbox.wait_for("the class to be Ready", ready).await?;
    sandbox
        .wait_for("the catalog to be read", async || sandbox.coordinator_get("/readyz").await)
        .await?;

    let phase = Phase::begin(&sandbox);
    sandbox.cluster.apply(&workloads(nodes)).await?;
    wait_for_instances(&sandbox, nodes).await?;
    println!("{nodes} instances launched after {:.1} s", phase.began.elapsed().as_secs_f64());
    let running = async || {
        // Listing hundreds of pods more often would slow what is being waited for.
        tokio::time::sleep(Duration::from_secs(2)).await;
        sandbox.cluster.running_pods("bench=launch", nodes).await
    };
    wait_within(LIMIT, "every pod to run", running).await?;
    phase.report(&sandbox, "every pod running")?;

    let phase = Phase::begin(&sandbox);
    sandbox.cluster.apply(&workloads(0)).await?;
    wait_for_instances(&sandbox, 0).await?;
    phase.report(&sandbox, "every instance terminated")?;
    let launched = sandbox.aws.instances().len();
    println!("{launched} instances were launched for {nodes} pods");
    ensure!(launched == nodes, "some were launched in vain");
    sandbox.finish()
}

async fn wait_for_instances(sandbox: &Sandbox, count: usize) -> Result<()> {
    let reached = async || {
        let live = sandbox.aws.live_instances().len();
        ensure!(live == count || (count > 0 && live > count), "there are {live}");
        Ok(())
    };
    wait_within(LIMIT, &format!("{count} instances"), reached).await
}

struct Phase {
    began: Instant,
    earlier_calls: usize,
}

impl Phase {
    fn begin(sandbox: &Sandbox) -> Self {
        Self { began: Instant::now(), earlier_calls: sandbox.aws.calls("*").len() }
    }

    fn report(self, sandbox: &Sandbox, end: &str) -> Result<()> {
        let calls = sandbox.aws.calls("*").split_off(self.earlier_calls);
        let throttled = calls
            .iter()
            .filter(|call| call.error.as_deref() == Some("RequestLimitExceeded"))
            .count();
        println!(
            "{end} after {:.1} s: {} calls, {throttled} throttled",
            self.began.elapsed().as_secs_f64(),
            calls.len()
        );
        let mut counts = BTreeMap::<&str, usize>::new();
        calls.iter().for_each(|call| *counts.entry(&call.action).or_default() += 1);
        counts.iter().for_each(|(action, count)| println!("{count:>7} {action}"));
        ensure!(throttled == 0, "the coordinator overran EC2's token buckets");
        Ok(())
    }
}
