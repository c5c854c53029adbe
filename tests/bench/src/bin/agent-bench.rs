//! Measures the agent in the sandbox, under a real coordinator: what it costs at rest, how soon a
//! spot notice becomes an eviction, and how a whole fleet's notices at once are met.
//!
//! `agent-bench AGENT [NODES [SOAK_SECONDS]]`, where AGENT is a release build of `drover-agent`.
//! It prints each figure beside its target, and fails only if a notice is lost.

use std::collections::HashMap;
use std::fmt::Debug;
use std::fs;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use drover_api::NodePool;
use drover_bench::usage::Usage;
use drover_sandbox::{Instance, NODE_CLASS, Sandbox, Settings, Via, deployment, wait_within};
use futures::StreamExt;
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::json;
use tokio::time::sleep;

const USAGE: &str = "usage: agent-bench AGENT [NODES [SOAK_SECONDS]]";
const LIMIT: Duration = Duration::from_secs(15 * 60);
/// Keeps instances from being reclaimed during the run. The agent is as quick with two minutes.
const NOTICE: Duration = Duration::from_secs(3600);
/// Between single notices. It is no multiple of the agent's poll period.
const PACE: Duration = Duration::from_millis(337);

const POOL: &str = "
apiVersion: drover.dev/v1
kind: NodePool
metadata: {name: spot}
spec:
  disruption: {consolidateAfter: Never}
  template:
    spec:
      nodeClassRef: {group: drover.dev, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [spot]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}
";

#[tokio::main]
async fn main() -> Result<()> {
    let argument = |index| std::env::args().nth(index);
    let agent = argument(1).context(USAGE)?;
    let nodes = argument(2).map_or(Ok(200), |text| text.parse()).context(USAGE)?;
    let soak =
        Duration::from_secs(argument(3).map_or(Ok(180), |text| text.parse()).context(USAGE)?);
    ensure!(nodes >= 2, USAGE);
    let start = async || {
        let sandbox = Sandbox::start(Settings {
            agent_binary: Some(agent.clone().into()),
            ..Settings::default()
        })
        .await?;
        sandbox.cluster.apply(&[NODE_CLASS, POOL, &deployment("web", 0, "1")].join("---")).await?;
        anyhow::Ok(sandbox)
    };

    let sandbox = start().await?;
    let first = grow(&sandbox, 1).await?.remove(0);
    at_rest(sandbox.agent_pid(&first.id)?, soak).await?;
    let fleet = grow_and_freeze(&sandbox, nodes).await?;
    let (by_queue, by_imds) = fleet.split_at(nodes / 2);
    one_by_one(&sandbox, by_queue, Via::Queue, "SQS (target: p99 under 250 ms)").await?;
    one_by_one(&sandbox, by_imds, Via::Imds, "IMDS (target: p99 under 1000 ms)").await?;
    sandbox.finish()?;

    let sandbox = start().await?;
    all_at_once(&sandbox, &grow_and_freeze(&sandbox, nodes).await?).await?;
    sandbox.finish()
}

/// Gives each pod a node of its own.
async fn grow(sandbox: &Sandbox, nodes: usize) -> Result<Vec<Instance>> {
    sandbox.cluster.scale("web", nodes.try_into()?).await?;
    let running = async || {
        // Listing hundreds of pods more often would slow what is being waited for.
        sleep(Duration::from_secs(2)).await;
        sandbox.cluster.running_pods("app=web", nodes).await
    };
    let pods = wait_within(LIMIT, "every pod to run", running).await?;
    pods.iter().map(|pod| sandbox.instance_of(pod)).collect()
}

/// Booting replacements on this one machine would measure the sandbox, so the pool is capped.
async fn grow_and_freeze(sandbox: &Sandbox, nodes: usize) -> Result<Vec<Instance>> {
    let fleet = grow(sandbox, nodes).await?;
    sandbox.cluster.patch::<NodePool>("spot", json!({"spec": {"limits": {"cpu": "1"}}})).await?;
    sleep(Duration::from_secs(10)).await;
    Ok(fleet)
}

/// The only agent, so it also reads the queue.
async fn at_rest(pid: u32, soak: Duration) -> Result<()> {
    sleep(soak / 6).await;
    let (began, before) = (Instant::now(), Usage::of(pid)?);
    sleep(soak).await;
    let after = Usage::of(pid)?;
    let (share, memory_before, memory) =
        (after.percent_since(before, began.elapsed()), before.resident_mb, after.resident_mb);
    println!(
        "at rest for {soak:?} (targets: 0.2% of a core, 25 MB): {share:.3}% of a core; \
         {memory_before:.1} MB resident, then {memory:.1} MB; load {}",
        load()?
    );
    Ok(())
}

fn load() -> Result<String> {
    Ok(fs::read_to_string("/proc/loadavg")?.split(' ').next().unwrap_or_default().to_owned())
}

async fn one_by_one(sandbox: &Sandbox, nodes: &[Instance], via: Via, title: &str) -> Result<()> {
    let evictions = Sightings::watch(sandbox, evicted_from).await;
    let mut sent = Vec::new();
    for node in nodes {
        sent.push((node, Instant::now()));
        sandbox.aws.spot_notice(&node.id, via, NOTICE)?;
        sleep(PACE).await;
    }
    println!("notice to first eviction, {title}: {}", evictions.delays(&sent).await?);
    Ok(())
}

async fn all_at_once(sandbox: &Sandbox, nodes: &[Instance]) -> Result<()> {
    let cordoned = |node: Node| node.spec?.unschedulable?.then_some(node.metadata.name?);
    let (cordons, evictions) =
        tokio::join!(Sightings::watch(sandbox, cordoned), Sightings::watch(sandbox, evicted_from));
    let began = Instant::now();
    for node in nodes {
        sandbox.aws.spot_notice(&node.id, Via::Both, NOTICE)?;
    }
    let sent: Vec<_> = nodes.iter().map(|node| (node, began)).collect();
    println!(
        "all at once, to the cordon (target: all within 5000 ms): {}",
        cordons.delays(&sent).await?
    );
    println!("all at once, to the eviction: {}", evictions.delays(&sent).await?);
    Ok(())
}

fn evicted_from(pod: Pod) -> Option<String> {
    pod.metadata.deletion_timestamp.and(pod.spec?.node_name)
}

/// When a watch on the API server first showed something about each node.
struct Sightings(Arc<Mutex<HashMap<String, Instant>>>, tokio::task::AbortHandle);

impl Sightings {
    async fn watch<K>(sandbox: &Sandbox, node_of: fn(K) -> Option<String>) -> Self
    where
        K: kube::Resource<DynamicType = ()>
            + k8s_openapi::serde::de::DeserializeOwned
            + Clone
            + Debug
            + Send
            + 'static,
    {
        let seen = Arc::new(Mutex::new(HashMap::new()));
        let objects = watcher(kube::Api::<K>::all(sandbox.cluster.client()), Default::default());
        let record = seen.clone();
        let task =
            tokio::spawn(objects.default_backoff().touched_objects().for_each(move |object| {
                if let (Some(node), Ok(mut seen)) = (object.ok().and_then(node_of), record.lock()) {
                    seen.entry(node).or_insert_with(Instant::now);
                }
                async {}
            }));
        // The first list must not be counted against the first notice.
        sleep(Duration::from_secs(3)).await;
        Self(seen, task.abort_handle())
    }

    async fn delays(self, sent: &[(&Instance, Instant)]) -> Result<String> {
        let all = async || {
            let seen = self.0.lock().map(|seen| seen.clone()).unwrap_or_default();
            let delay = |(node, at): &(&Instance, Instant)| {
                Ok(seen
                    .get(&node.node_name)
                    .with_context(|| format!("the notice of {} was lost", node.id))?
                    .duration_since(*at))
            };
            sent.iter().map(delay).collect::<Result<Vec<_>>>()
        };
        let mut delays = drover_sandbox::wait_for("every notice to be acted on", all).await?;
        self.1.abort();
        delays.sort();
        let [median, p99, most] =
            [50, 99, 100].map(|rank| delays[(delays.len() * rank).div_ceil(100) - 1].as_millis());
        Ok(format!(
            "median {median} ms, p99 {p99} ms, most {most} ms, of {}; load {}",
            delays.len(),
            load()?
        ))
    }
}
