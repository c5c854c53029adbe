//! Measures the real coordinator with thousands of nodes and agents while things change, and then
//! with a tenth as many. See docs/performance.md.
//!
//! `scale-bench [NODES...]`. It fails if a target is missed.

mod copies;
mod crowd;
mod front;
mod objects;

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use drover_bench::usage::Usage;
use drover_sandbox::{
    NODE_CLASS, Process, Sandbox, Settings, deployment, free_port, http_client, wait_within,
};
use tokio::time::sleep;

use copies::{Copies, POD_CPU, PODS_PER_NODE, Scheduler};
use crowd::Crowd;
use front::Front;
use objects::Kind;

const LIMIT: Duration = Duration::from_secs(300);
/// Covers two of the coordinator's slowest polls.
const WATCHED_FOR: Duration = Duration::from_secs(60);
const LONE_PODS: usize = 100;

fn pool(name: &str, weight: u32, cpus: u32) -> String {
    format!(
        "
apiVersion: drover.dev/v1
kind: NodePool
metadata: {{name: {name}}}
spec:
  weight: {weight}
  template:
    spec:
      nodeClassRef: {{name: default}}
      requirements:
        - {{key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}}
        - {{key: karpenter.k8s.aws/instance-category, operator: In, values: [c, m, r]}}
        - {{key: karpenter.k8s.aws/instance-cpu, operator: In, values: ['{cpus}']}}
"
    )
}

#[tokio::main]
async fn main() -> Result<()> {
    let sizes = std::env::args().skip(1).map(|it| it.parse()).collect::<Result<Vec<usize>, _>>();
    let sizes = sizes.context("usage: scale-bench [NODES...]")?;
    let (mut missed, mut shares) = (Vec::new(), Vec::<(usize, f64)>::new());
    for nodes in if sizes.is_empty() { vec![5000, 500] } else { sizes } {
        println!("{nodes} nodes and agents, {} pods:", nodes * PODS_PER_NODE);
        let mut report = |met: bool, figure: String| {
            println!("  {figure}");
            missed.extend((!met).then_some(figure));
        };
        let share = measure(nodes, &mut report).await?;
        if let Some((_, of_ten_times)) = shares.iter().find(|(size, _)| *size == 10 * nodes) {
            report(
                share >= of_ten_times / 12.0,
                format!("{:.2} of the CPU at ten times the size", share / of_ten_times),
            );
        }
        shares.push((nodes, share));
    }
    ensure!(missed.is_empty(), "targets missed:\n{}", missed.join("\n"));
    Ok(())
}

/// Returns the coordinator's share of a core, in percent.
async fn measure(nodes: usize, report: &mut impl FnMut(bool, String)) -> Result<f64> {
    // With one identity, each run takes the Lease back at once, as a restarted container does.
    let coordinator_args = vec!["--identity=bench".to_owned()];
    let sandbox = Sandbox::start(Settings { coordinator_args, ..Settings::default() }).await?;
    sandbox.cluster.apply(&deployment("web", 1, POD_CPU)).await?;
    // The lone pods fit only the second pool, so that each needs a launch of its own.
    let (default, large) = (pool("default", 2, 8), pool("large", 1, 16));
    sandbox.cluster.apply(&[NODE_CLASS, &default, &large].join("---")).await?;
    let pods = sandbox.wait_for_pods("app=web", 1).await?;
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
    // With the pods of the draining nodes, this leaves less room than one node has.
    let headroom = format!(
        "  headroom: [{{percentage: 2}}, {{units: {}, requests: {{cpu: {POD_CPU}}}}}]",
        (nodes * 9 / 100).saturating_sub(PODS_PER_NODE / 2)
    );
    sandbox.cluster.apply(&format!("{default}{headroom}")).await?;
    // The nodes that are launched from here on have no part to play.
    sandbox.aws.break_image(&original.image_id);
    let ids = sandbox.aws.copy_instance(&original.id, nodes)?;
    let copies = Copies::of(&sandbox, original, &pods[0]).await?;
    let front = Front::start(&sandbox, copies.running(&ids)?).await?;
    let run = Run {
        sandbox: &sandbox,
        front: &front,
        copies: &copies,
        address: format!("127.0.0.1:{}", free_port()?),
    };
    let phases = async {
        let mut coordinator = run.start_coordinator().await?;
        let crowd = Crowd::start(&sandbox, &ids).await?;
        crowd.wait_until_all_acknowledged(LIMIT).await?;
        sleep(Duration::from_secs(15)).await;
        let share = run.steady(&coordinator, &crowd, report).await?;
        run.lone_pods(report).await?;
        let booting = sandbox.aws.copy_instance(&ids[nodes - 1], nodes / 5)?;
        run.open(&booting, report).await?;
        let peak = Usage::of(coordinator.id())?.peak_mb;
        report(peak < 800.0, format!("{peak:.0} MB at its peak"));

        drop(coordinator);
        let killed = Instant::now();
        coordinator = run.start_coordinator().await?;
        let planning = killed.elapsed();
        crowd.wait_until_all_acknowledged(LIMIT).await?;
        let back = killed.elapsed();
        report(
            back.as_secs() < 60,
            format!(
                "after kill -9: planning in {planning:.1?}, every agent acknowledged in {back:.1?}"
            ),
        );
        drop(coordinator);
        anyhow::Ok(share)
    };
    let share = tokio::select! { share = phases => share?, () = copies.churn(&front, &ids) => bail!("there are no nodes") };
    sandbox.finish().map(|()| share)
}

struct Run<'a> {
    sandbox: &'a Sandbox,
    front: &'a Front,
    copies: &'a Copies,
    address: String,
}

impl Run<'_> {
    async fn start_coordinator(&self) -> Result<Process> {
        let mut command = self.sandbox.coordinator_command(&self.address)?;
        command.env("KUBECONFIG", &self.front.kubeconfig);
        // The log then tells how long each round took.
        command.env("RUST_LOG", "warn,drover=info,drover_coordinator::reconcile=debug");
        let process = Process::spawn(&mut command, &self.sandbox.logs().join("measured.log"))?;
        let ready = async || {
            Ok(http_client()?
                .get(format!("http://{}/readyz", self.address))
                .send()
                .await?
                .error_for_status()?)
        };
        wait_within(LIMIT, "the coordinator to plan", ready).await.map(|_| process)
    }

    async fn steady(
        &self,
        coordinator: &Process,
        crowd: &Crowd,
        report: &mut impl FnMut(bool, String),
    ) -> Result<f64> {
        self.front.lists_by_node.store(0, Relaxed);
        let (began, before, (sent, lost)) =
            (Instant::now(), Usage::of(coordinator.id())?, crowd.reports());
        sleep(WATCHED_FOR).await;
        let share = Usage::of(coordinator.id())?.percent_since(before, began.elapsed());
        let (sent, lost) = (crowd.reports().0 - sent, crowd.reports().1 - lost);
        report(
            lost == 0 && share < 50.0,
            format!("{sent} reports in {WATCHED_FOR:?}, {lost} lost; {share:.1}% of a core"),
        );
        let draining = self
            .front
            .objects()
            .all(Kind::Claim)
            .values()
            .filter(|it| it.contains("\"Draining\""))
            .count();
        let lists = self.front.lists_by_node.load(Relaxed);
        report(
            draining > 0 && lists > 0,
            format!("{draining} nodes draining, with {lists} lists of their pods"),
        );
        Ok(share)
    }

    /// Searches for savings go on meanwhile, and halfway the pods have to be listed again.
    async fn lone_pods(&self, report: &mut impl FnMut(bool, String)) -> Result<()> {
        let (mut delays, mut relisting) = (Vec::new(), Vec::new());
        for index in 0..LONE_PODS {
            if index == LONE_PODS / 2 {
                self.front.objects().expire_watches(Kind::Pod);
            }
            sleep(Duration::from_millis(fastrand::u64(..1000))).await;
            let (name, began) = (format!("lone-{index}"), jiff::Timestamp::now());
            self.front.objects().put(Kind::Pod, self.copies.unschedulable_job(&name, "15500m"));
            let call = async || {
                let (objects, key) = (self.front.objects(), format!("/{name}/"));
                let mut claims = objects.all(Kind::Claim).values();
                let claim = claims.find(|it| it.contains(&key)).context("it has no claim")?;
                let mut calls = self.sandbox.aws.calls("CreateFleet").into_iter();
                let call = calls.find(|it| {
                    it.params["ClientToken"].as_str().is_some_and(|it| claim.contains(it))
                });
                Ok(call.context("its claim has no call")?.time)
            };
            let delay =
                wait_within(LIMIT, "a launch", call).await?.duration_since(began).unsigned_abs();
            relisting.extend((LONE_PODS / 2..LONE_PODS / 2 + 10).contains(&index).then_some(delay));
            delays.push(delay);
        }
        delays.sort();
        let [median, p99, most] = [50, 99, 100].map(|it| delays[LONE_PODS * it / 100 - 1]);
        let after_relist = relisting.into_iter().max().unwrap_or_default();
        report(
            p99.max(after_relist).as_secs() < 2,
            format!(
                "one pod to its CreateFleet: median {median:.2?}, p99 {p99:.2?}, at most {most:.2?}, and {after_relist:.2?} as a relist begins"
            ),
        );
        Ok(())
    }

    async fn open(&self, ids: &[String], report: &mut impl FnMut(bool, String)) -> Result<()> {
        self.copies.add_booting(&mut self.front.objects(), ids)?;
        sleep(Duration::from_secs(30)).await;
        self.copies.join(&mut self.front.objects(), ids)?;
        let (began, mut scheduler) =
            (Instant::now(), Scheduler { closed: ids.iter().cloned().collect() });
        while copies::initialized(&self.front.objects(), ids) < ids.len() && began.elapsed() < LIMIT
        {
            sleep(Duration::from_millis(500)).await;
            scheduler.bind(&mut self.front.objects());
        }
        let (took, opened) = (began.elapsed(), copies::initialized(&self.front.objects(), ids));
        let jobs = ids.len() * copies::JOBS_PER_NEW_NODE;
        report(
            took.as_secs() < 60,
            format!(
                "{opened} of {} nodes, for {jobs} pending Jobs, opened in {took:.1?}",
                ids.len()
            ),
        );
        Ok(())
    }
}
