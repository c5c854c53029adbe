//! The demo. It narrates only what it has seen happen, and fails when a step does not.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use drover_api::NodeClaim;
use drover_sandbox::{Instance, SPOT_NOTICE, Sandbox, Settings, State, Via};
use k8s_openapi::api::core::v1::{Node, Pod};
use kube::ResourceExt;

const POOL: &str = include_str!("../../../../../examples/demo/pool.yaml");
const APPLICATION: &str = include_str!("../../../../../examples/demo/app.yaml");
/// As in the application's manifest.
const SELECTOR: &str = "app=shop";
const REPLICAS: usize = 6;

struct Demo {
    sandbox: Sandbox,
    started: Instant,
}

pub async fn run() -> Result<()> {
    let started = Instant::now();
    println!(
        "1. Starting a real etcd, kube-apiserver, controller manager and scheduler, and drover's coordinator."
    );
    println!("   AWS and the kubelet are stand-ins on this machine, so nothing is billed.");
    let sandbox =
        Sandbox::start(Settings { boot_time: Duration::from_secs(2), ..Settings::default() })
            .await?;
    let demo = Demo { sandbox, started };
    demo.say("The coordinator is ready. The cluster has no nodes.");

    println!(
        "\n2. Applying examples/demo: a spot pool, and {REPLICAS} replicas with a PodDisruptionBudget."
    );
    let victim = demo.deploy().await?;
    println!("\n3. EC2 wants {} back. A two-minute spot warning arrives on the queue.", victim.id);
    demo.interrupt(&victim).await?;
    println!("\n4. Scaling the application to zero.");
    demo.scale_to_zero().await?;
    demo.sandbox.finish()?;
    println!("\nDone. To explore by hand, see docs/sandbox.md.");
    Ok(())
}

impl Demo {
    fn say(&self, text: &str) {
        println!("   {:5.1}s  {text}", self.started.elapsed().as_secs_f64());
    }

    /// Returns an instance that runs some of the pods.
    async fn deploy(&self) -> Result<Instance> {
        let sandbox = &self.sandbox;
        sandbox.cluster.apply(POOL).await?;
        sandbox.cluster.apply(APPLICATION).await?;
        let (mut launched, mut enrolled) = (BTreeSet::new(), BTreeSet::new());
        let running = async || {
            let pods = sandbox.cluster.running_pods(SELECTOR, REPLICAS).await;
            self.tell_of_launches(&mut launched).await?;
            // Enrolling is the only use that anyone has for an instance's signed identity.
            for id in
                sandbox.aws.calls("GetCallerIdentity").into_iter().filter_map(|call| call.instance)
            {
                if enrolled.insert(id.clone()) {
                    self.say(&format!(
                        "The agent on {id} proved its identity through STS and enrolled."
                    ));
                }
            }
            pods
        };
        let pods = sandbox.wait_for("the application to run", running).await?;
        for pod in &pods {
            ensure!(
                enrolled.contains(&sandbox.instance_of(pod)?.id),
                "a pod runs on a node whose agent has not enrolled"
            );
        }
        self.tell_of_placement(&pods)?;
        sandbox.instance_of(pods.first().context("there is no pod")?)
    }

    async fn interrupt(&self, victim: &Instance) -> Result<()> {
        let (sandbox, node) = (&self.sandbox, &victim.node_name);
        let mut launched =
            sandbox.aws.instances().into_iter().map(|instance| instance.id).collect();
        let mut told = BTreeSet::from_iter(sandbox.cluster.events(node).await?);
        let mut to_evict = sandbox.cluster.pods(SELECTOR).await?;
        to_evict.retain(|pod| sandbox.instance_of(pod).is_ok_and(|it| it.id == victim.id));
        let (warned, mut fewest) = (Instant::now(), REPLICAS);
        sandbox.aws.spot_notice(&victim.id, Via::Queue, SPOT_NOTICE)?;
        let moved = async || {
            let mut pods = sandbox.cluster.pods(SELECTOR).await?;
            pods.retain(drover_sandbox::is_running);
            fewest = fewest.min(pods.len());
            for event in sandbox.cluster.events_from("drover-agent", node).await? {
                if told.insert(event.clone()) {
                    self.say(&format!("Its agent reports {event}"));
                }
            }
            let log = sandbox.agent_log(&victim.id)?;
            for pod in to_evict
                .extract_if(.., |pod| log.contains(&format!("evicted default/{}", pod.name_any())))
            {
                self.say(&format!("Its agent evicted {}.", pod.name_any()));
            }
            self.tell_of_launches(&mut launched).await?;
            let elsewhere = pods
                .iter()
                .filter(|pod| sandbox.instance_of(pod).is_ok_and(|it| it.id != victim.id));
            ensure!(
                elsewhere.count() == REPLICAS,
                "{} pods are running, not all of them elsewhere",
                pods.len()
            );
            ensure!(
                to_evict.is_empty(),
                "{} of the pods were not evicted by its agent",
                to_evict.len()
            );
            Ok(pods)
        };
        let pods = sandbox
            .wait_for("the agent to drain the node and the pods to run elsewhere", moved)
            .await?;
        ensure!(
            fewest >= REPLICAS - 1,
            "the budget was broken: only {fewest} replicas were running"
        );
        let spare =
            SPOT_NOTICE.checked_sub(warned.elapsed()).context("the drain missed its deadline")?;
        self.say(&format!(
            "The pods have moved with {} s to spare, and at least {fewest} were always running.",
            spare.as_secs()
        ));
        self.tell_of_placement(&pods)
    }

    async fn scale_to_zero(&self) -> Result<()> {
        let sandbox = &self.sandbox;
        sandbox.cluster.scale("shop", 0).await?;
        let mut gone = BTreeSet::new();
        let all_gone = async || {
            let instances = sandbox.aws.instances();
            for instance in instances.iter().filter(|it| it.state == State::Terminated) {
                if gone.insert(instance.id.clone()) {
                    self.say(&format!("{} is terminated.", instance.id));
                }
            }
            let (claims, nodes) =
                (sandbox.cluster.list::<NodeClaim>().await?, sandbox.cluster.list::<Node>().await?);
            ensure!(
                gone.len() == instances.len() && claims.is_empty() && nodes.is_empty(),
                "some are left"
            );
            Ok(())
        };
        sandbox.wait_for("every instance, claim and node to go", all_gone).await?;
        self.say("No instance, claim or node is left.");
        Ok(())
    }

    async fn tell_of_launches(&self, told: &mut BTreeSet<String>) -> Result<()> {
        for claim in self.sandbox.cluster.list::<NodeClaim>().await? {
            let Some(id) =
                claim.state().instance_id.as_ref().filter(|id| told.insert(id.to_string()))
            else {
                continue;
            };
            let Instance { instance_type, capacity_type, zone, .. } =
                self.sandbox.aws.instance(id)?;
            let price =
                claim.state().price_per_hour.map(|price| format!(", at ${price:.4} an hour"));
            self.say(&format!(
                "Launched {id}: {instance_type}, {capacity_type}, in {zone}{}.",
                price.unwrap_or_default()
            ));
        }
        Ok(())
    }

    fn tell_of_placement(&self, pods: &[Pod]) -> Result<()> {
        self.say(&format!("All {} pods are running:", pods.len()));
        for pod in pods {
            let Instance { id, zone, .. } = self.sandbox.instance_of(pod)?;
            println!("{:13}{} on {id} in {zone}", "", pod.name_any());
        }
        Ok(())
    }
}
