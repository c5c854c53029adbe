//! Runs web-1k live, with the real scheduler placing the pods. Then it cuts every Deployment by
//! 40%, and follows the consolidation until the cluster has settled.
//!
//! `fleet-bench [SEED]`. With DROVER_REFERENCE_DIR set and no seed, it takes that folder's web-1k.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use drover_api::NodeClaim;
use drover_api::nodeclaim::Phase;
use drover_bench::usage::Usage;
use drover_cost::judge;
use drover_cost::scenario::Scenario;
use drover_sandbox::{NODE_CLASS, Sandbox, Settings};
use futures::StreamExt;
use k8s_openapi::api::apps::v1::{DaemonSet, Deployment};
use k8s_openapi::api::core::v1::Pod;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, ResourceExt};
use serde_json::Value;

const LIMIT: Duration = Duration::from_secs(600);
/// Longer than a node's quiet time and the gap between two searches together.
const QUIET: Duration = Duration::from_secs(90);
/// Long enough for the saving that a step needs to have fallen as far as it does within the hour.
const AFTERWARDS: Duration = Duration::from_secs(17 * 60);
const MOST_MOVES: usize = 250;
const LOOK_EVERY: Duration = Duration::from_secs(3);

/// The manifests, and the least that nodes for them can cost.
fn scenario() -> Result<(String, f64)> {
    let seed = std::env::args()
        .nth(1)
        .map(|it| it.parse())
        .transpose()
        .context("a seed is a whole number")?;
    if let Some(folder) = std::env::var_os("DROVER_REFERENCE_DIR")
        .filter(|_| seed.is_none())
        .map(|it| PathBuf::from(it).join("bench"))
    {
        let figures: Value =
            serde_json::from_slice(&std::fs::read(folder.join("reference.json"))?)?;
        let text = std::fs::read_to_string(folder.join("scenarios/web-1k.yaml"))?;
        let text = text
            .replace("karpenter.sh/v1", "drover.dev/v1")
            .replace("karpenter.k8s.aws/v1", "drover.dev/v1");
        let bound = figures["web-1k"]["lowerBound"]
            .as_f64()
            .context("reference.json has no lower bound for web-1k")?;
        return Ok((text.replace("group: karpenter.k8s.aws", "group: drover.dev"), bound));
    }
    let scenario = Scenario::all(seed.unwrap_or(1))
        .into_iter()
        .find(|it| it.name == "web-1k")
        .context("no scenario is web-1k")?;
    let bound =
        judge::lower_bound(&scenario, &judge::shapes(&scenario, &drover_ec2::built_in_catalog())?)?;
    Ok((format!("{NODE_CLASS}{}", scenario.manifests()), bound))
}

#[derive(Clone, Copy, PartialEq)]
struct Look {
    nodes: usize,
    cost: f64,
    pods_missing: i32,
    /// Whether any node is starting or leaving.
    is_changing: bool,
}

async fn look(sandbox: &Sandbox) -> Result<Look> {
    tokio::time::sleep(LOOK_EVERY).await;
    let deployments = sandbox.cluster.list::<Deployment>().await?;
    let missing =
        |it: &Deployment| Some(it.spec.replicas? - it.status.as_ref()?.ready_replicas.unwrap_or(0));
    let daemon_sets = sandbox.cluster.list::<DaemonSet>().await?;
    let daemons_missing =
        |it: &DaemonSet| it.status.as_ref().map(|it| it.desired_number_scheduled - it.number_ready);
    let claims = sandbox.cluster.list::<NodeClaim>().await?;
    Ok(Look {
        nodes: claims.len(),
        cost: claims.iter().filter_map(|claim| claim.state().price_per_hour).sum(),
        pods_missing: deployments
            .iter()
            .map(missing)
            .chain(daemon_sets.iter().map(daemons_missing))
            .map(|it| it.unwrap_or(1).abs())
            .sum(),
        is_changing: claims.iter().any(|it| it.is_leaving() || it.state().phase != Phase::Running),
    })
}

/// The pods that were made since the last reset, and how many of them have been deleted.
#[derive(Default)]
struct Churn {
    known: BTreeSet<String>,
    made: BTreeSet<String>,
    deleted_again: usize,
}

async fn follow_pods(sandbox: &Sandbox, churn: &RefCell<Churn>) {
    let pods = Api::<Pod>::all(sandbox.cluster.client());
    let mut events = pin!(watcher(pods, watcher::Config::default()).default_backoff());
    while let Some(event) = events.next().await {
        let is_workload =
            |pod: &Pod| pod.owner_references().iter().any(|it| it.kind == "ReplicaSet");
        let mut churn = churn.borrow_mut();
        match event {
            Ok(watcher::Event::Apply(pod) | watcher::Event::InitApply(pod))
                if is_workload(&pod) && churn.known.insert(pod.name_any()) =>
            {
                churn.made.insert(pod.name_any());
            }
            Ok(watcher::Event::Delete(pod)) => {
                churn.deleted_again += usize::from(churn.made.contains(&pod.name_any()))
            }
            _ => {}
        }
    }
}

async fn scale_up(
    sandbox: &Sandbox,
    manifests: &str,
    bound: f64,
    churn: &RefCell<Churn>,
) -> Result<bool> {
    let began = Instant::now();
    sandbox.cluster.apply(manifests).await?;
    let placed = loop {
        let now = look(sandbox).await?;
        if now.pods_missing == 0 {
            break now;
        }
        ensure!(began.elapsed() < LIMIT, "{} pods are still not running", now.pods_missing);
    };
    let Churn { made, deleted_again, .. } = &*churn.borrow();
    let ratio = placed.cost / bound;
    println!(
        "Scale-up: {} pods run after {:.0?} on {} nodes for ${:.2}/h, {ratio:.3} x the lower bound; {deleted_again} evicted.",
        made.len(),
        began.elapsed(),
        placed.nodes,
        placed.cost
    );
    print_usage(sandbox)?;
    Ok(ratio <= 1.03 && *deleted_again == 0)
}

/// Waits until nothing changes any more. Returns the cluster as it is then, and when it last changed.
async fn settled(sandbox: &Sandbox) -> Result<(Look, Instant)> {
    let began = Instant::now();
    let (mut last, mut changed) = (look(sandbox).await?, Instant::now());
    while changed.elapsed() < QUIET {
        let now = look(sandbox).await?;
        if now != last || now.is_changing || now.pods_missing > 0 {
            (last, changed) = (now, Instant::now());
        }
        ensure!(changed - began < 2 * LIMIT, "the cluster does not settle");
    }
    Ok((last, changed))
}

async fn scale_down(sandbox: &Sandbox, manifests: &str, churn: &RefCell<Churn>) -> Result<bool> {
    let mut documents: Vec<Value> = serde_saphyr::from_multiple(manifests)?;
    churn.replace_with(|old| Churn { known: std::mem::take(&mut old.known), ..Churn::default() });
    let began = Instant::now();
    for deployment in documents.iter_mut().filter(|it| it["kind"] == "Deployment") {
        let replicas =
            (deployment["spec"]["replicas"].as_f64().unwrap_or(1.0) * 0.6).round() as u32;
        deployment["spec"]["replicas"] = replicas.into();
        sandbox
            .cluster
            .scale(deployment["metadata"]["name"].as_str().unwrap_or_default(), replicas)
            .await?;
    }
    let (last, changed) = settled(sandbox).await?;
    let (took, ratio) = (changed - began, last.cost / fresh_cost(sandbox, &documents)?);
    let moves = || {
        let Churn { made, deleted_again, .. } = &*churn.borrow();
        (made.len(), *deleted_again)
    };
    let (moved, twice) = moves();
    println!(
        "Scale-down: settled after {took:.0?} on {} nodes for ${:.2}/h, {ratio:.3} x a fresh plan; {moved} pods moved, {twice} of them twice.",
        last.nodes, last.cost,
    );
    print_usage(sandbox)?;
    tokio::time::sleep(AFTERWARDS).await;
    // During a move both old and new nodes are paid for, so the cost is read once it has ended.
    let cost = settled(sandbox).await?.0.cost;
    let later = moves().0 - moved;
    println!("Afterwards: {later} pods moved, which left ${cost:.2}/h.");
    Ok(took <= LIMIT && ratio <= 1.15 && moved < MOST_MOVES && later == 0)
}

fn print_usage(sandbox: &Sandbox) -> Result<()> {
    let Usage { cpu, peak_mb, .. } =
        Usage::of(sandbox.coordinator_pid().context("no coordinator")?)?;
    println!("The coordinator so far: {cpu:.1?} of CPU time, {peak_mb:.0} MB at its peak.");
    Ok(())
}

fn fresh_cost(sandbox: &Sandbox, documents: &[Value]) -> Result<f64> {
    let file = tempfile::NamedTempFile::new()?;
    std::fs::write(&file, documents.iter().map(|it| format!("---\n{it}\n")).collect::<String>())?;
    let output =
        sandbox.command("drover")?.args(["plan", "-o", "json", "-f"]).arg(file.path()).output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    serde_json::from_slice::<Value>(&output.stdout)?["costPerHour"]
        .as_f64()
        .context("the plan has no cost")
}

#[tokio::main]
async fn main() -> Result<()> {
    let (manifests, bound) = scenario()?;
    let sandbox =
        Sandbox::start(Settings { boot_time: Duration::from_secs(5), ..Settings::default() })
            .await?;
    let churn = RefCell::default();
    let measure = async {
        anyhow::Ok([
            scale_up(&sandbox, &manifests, bound, &churn).await?,
            scale_down(&sandbox, &manifests, &churn).await?,
        ])
    };
    let met = tokio::select! {
        met = measure => met?,
        () = follow_pods(&sandbox, &churn) => anyhow::bail!("the watch on pods ended"),
    };
    ensure!(met == [true; 2], "a target was missed");
    sandbox.finish()
}
