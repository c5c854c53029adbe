//! Measures the real coordinator with thousands of nodes and agents, and then with a tenth as many.
//!
//! `scale-bench [NODES...]`. One node is launched in the sandbox, and the fleet is made of copies of
//! its instance, claim, Node and pods. It fails if a target is missed.

mod crowd;
mod front;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use drover_bench::usage::Usage;
use drover_sandbox::{
    NODE_CLASS, Process, Sandbox, Settings, deployment, free_port, http_client, wait_within,
};
use tokio::time::sleep;

use crowd::Crowd;
use front::Front;

const PODS_PER_NODE: usize = 20;
const LIMIT: Duration = Duration::from_secs(120);
/// Covers two of the coordinator's slowest polls.
const WATCHED_FOR: Duration = Duration::from_secs(60);
const LONE_PODS: usize = 5;

/// The pods fill their node, so that the search for savings runs and finds none.
const POOL: &str = "
apiVersion: drover.dev/v1
kind: NodePool
metadata: {name: default}
spec:
  template:
    spec:
      nodeClassRef: {name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}
        - {key: karpenter.k8s.aws/instance-cpu, operator: In, values: ['8']}
";

#[tokio::main]
async fn main() -> Result<()> {
    let sizes = std::env::args().skip(1).map(|it| it.parse()).collect::<Result<Vec<usize>, _>>();
    let sizes = sizes.context("usage: scale-bench [NODES...]")?;
    let mut missed = Vec::new();
    for nodes in if sizes.is_empty() { vec![5000, 500] } else { sizes } {
        println!("{nodes} nodes and agents, {} pods:", nodes * PODS_PER_NODE);
        let mut report = |met: bool, figure: String| {
            println!("  {figure}");
            missed.extend((!met).then_some(figure));
        };
        measure(nodes, &mut report).await?;
    }
    ensure!(missed.is_empty(), "targets missed:\n{}", missed.join("\n"));
    Ok(())
}

async fn measure(nodes: usize, report: &mut impl FnMut(bool, String)) -> Result<()> {
    // With one identity, each run takes the Lease back at once, as a restarted container does.
    let coordinator_args = vec!["--identity=bench".to_owned()];
    let sandbox = Sandbox::start(Settings { coordinator_args, ..Settings::default() }).await?;
    sandbox.cluster.apply(&deployment("web", PODS_PER_NODE.try_into()?, "390m")).await?;
    sandbox.cluster.apply(&[NODE_CLASS, POOL].join("---")).await?;
    let pods = sandbox.wait_for_pods("app=web", PODS_PER_NODE).await?;
    let original = sandbox.instance_of(&pods[0])?;
    let is_running = async || {
        let claims = sandbox.cluster.list::<drover_api::NodeClaim>().await?;
        ensure!(
            matches!(&claims[..], [only] if only.is_initialized() && only.state().empty_since.is_none()),
            "{claims:?}"
        );
        Ok(())
    };
    sandbox.wait_for("the one claim to be at rest", is_running).await?;
    sandbox.kill_coordinator();
    let copies = sandbox.aws.copy_instance(&original.id, nodes)?;
    let front = Front::start(&sandbox, &original, &pods[0], &copies).await?;
    let address = format!("127.0.0.1:{}", free_port()?);
    let start = || {
        let mut command = sandbox.coordinator_command(&address)?;
        command.env("KUBECONFIG", &front.kubeconfig);
        // The log then tells how long each round took.
        command.env("RUST_LOG", "warn,drover=info,drover_coordinator::reconcile=debug");
        Process::spawn(&mut command, &sandbox.logs().join("measured.log"))
    };
    let ready = async || {
        Ok(http_client()?
            .get(format!("http://{address}/readyz"))
            .send()
            .await?
            .error_for_status()?)
    };

    let coordinator = start()?;
    wait_within(LIMIT, "the coordinator to plan", ready).await?;
    let crowd = Crowd::start(&sandbox, &copies).await?;
    crowd.wait_until_all_acknowledged(LIMIT).await?;
    sleep(Duration::from_secs(15)).await;

    front.take_writes();
    let (began, before, (sent, lost)) =
        (Instant::now(), Usage::of(coordinator.id())?, crowd.reports());
    sleep(WATCHED_FOR).await;
    let (after, writes) = (Usage::of(coordinator.id())?, front.take_writes());
    let (sent, lost) = (crowd.reports().0 - sent, crowd.reports().1 - lost);
    let share = after.percent_since(before, began.elapsed());
    report(
        lost == 0 && share < 20.0,
        format!("{sent} reports in {WATCHED_FOR:?}, {lost} lost; {share:.1}% of a core"),
    );
    report(
        after.peak_mb < 600.0,
        format!("{:.0} MB resident, {:.0} MB at its peak", after.resident_mb, after.peak_mb),
    );
    report(
        writes.is_empty(),
        format!("writes but the Lease: {} {:?}", writes.len(), writes.first()),
    );

    drop(coordinator);
    let (killed, coordinator) = (Instant::now(), start()?);
    let planning = async {
        wait_within(LIMIT, "the coordinator to plan", ready).await.map(|_| killed.elapsed())
    };
    let back = async { crowd.wait_until_all_acknowledged(LIMIT).await.map(|()| killed.elapsed()) };
    let (planning, back) = tokio::try_join!(planning, back)?;
    report(
        back.as_secs() < 60,
        format!(
            "after kill -9: planning in {planning:.1?}, every agent acknowledged in {back:.1?}"
        ),
    );

    let mut delays = Vec::new();
    for index in 0..LONE_PODS {
        sleep(Duration::from_millis(4300)).await;
        delays.push(pod_to_launch(&sandbox, index).await?);
    }
    delays.sort();
    report(
        delays[LONE_PODS / 2].as_millis() < 1500,
        format!("one pod to its CreateFleet: {delays:.2?}"),
    );
    println!("  {:.0} MB at the new process's peak", Usage::of(coordinator.id())?.peak_mb);
    sandbox.finish()
}

/// From before the pod's Deployment is applied.
async fn pod_to_launch(sandbox: &Sandbox, index: usize) -> Result<Duration> {
    let (earlier, began) = (sandbox.aws.calls("CreateFleet").len(), jiff::Timestamp::now());
    sandbox.cluster.apply(&deployment(&format!("lone-{index}"), 1, "7")).await?;
    let call = async || {
        sandbox.aws.calls("CreateFleet").get(earlier).map(|it| it.time).context("none yet")
    };
    let called = wait_within(LIMIT, "a launch", call).await?;
    sandbox.wait_for_pods(&format!("app=lone-{index}"), 1).await?;
    Ok(called.duration_since(began).unsigned_abs())
}
