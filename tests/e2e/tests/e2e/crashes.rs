//! `kill -9` of the coordinator in every phase of a node's life, and minutes without a server.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drover_api::NodeClaim;
use drover_api::nodeclaim::Phase;
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_sandbox::{ALWAYS, Instance, Settings, Via, holds_for};
use k8s_openapi::api::core::v1::Node;
use kube::ResourceExt;
use serde_json::json;

/// Longer than the Lease, the start time-out below, and the time that a node may be silent.
const OUTAGE: Duration = Duration::from_secs(120);
const STARTUP_TAINT: &str = "example.com/preparing";
const BUDGET: &str = "
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {minAvailable: 1, selector: {matchLabels: {app: web}}}
";

/// Kills the coordinator once a claim is in that phase, and starts another.
async fn crash_in(sandbox: &Rig, phase: Phase) -> Result<NodeClaim> {
    let reached = async || {
        let claims = sandbox.cluster.list::<NodeClaim>().await?;
        claims.into_iter().find(|it| it.state().phase == phase).context("no claim is")
    };
    let claim = sandbox.wait_for(&format!("a claim to be {phase}"), reached).await?;
    sandbox.start_coordinator().await?;
    Ok(claim)
}

#[tokio::test]
async fn a_coordinator_killed_in_every_phase_launches_one_instance_and_terminates_it() -> Result<()>
{
    let settings = Settings { boot_time: Duration::from_secs(8), ..Settings::default() };
    let sandbox = drover_e2e::start(settings).await?;
    let pool = pool("default", false)
        + &format!("      startupTaints: [{{key: {STARTUP_TAINT}, effect: NoSchedule}}]");
    sandbox.aws.fail_calls("CreateFleet", "InternalError", ALWAYS);
    sandbox.apply_all(&[&deployment("web", 1, "1"), BUDGET, NODE_CLASS, &pool]).await?;
    crash_in(&sandbox, Phase::Launching).await?;
    sandbox.aws.clear_faults();
    crash_in(&sandbox, Phase::Booting).await?;

    let claim = crash_in(&sandbox, Phase::Starting).await?;
    let node = sandbox.own_instances().remove(0).node_name;
    let lift = async || {
        let current = sandbox.cluster.node(&node).await?;
        let mut taints = current.spec.clone().and_then(|spec| spec.taints).unwrap_or_default();
        taints.retain(|taint| taint.key != STARTUP_TAINT);
        let patch = json!({"metadata": {"resourceVersion": current.resource_version()}, "spec": {"taints": taints}});
        sandbox.cluster.patch::<Node>(&node, patch).await
    };
    sandbox.wait_for("the start-up taint to be lifted", lift).await?;
    crash_in(&sandbox, Phase::Running).await?;
    sandbox.wait_for_pods("app=web", 1).await?;

    // With its pool at its limit, nothing takes the node's place, and it waits for a teardown.
    sandbox
        .cluster
        .patch::<drover_api::NodePool>("default", json!({"spec": {"limits": {"cpu": "1"}}}))
        .await?;
    let claims = kube::Api::<NodeClaim>::all(sandbox.cluster.client());
    claims.delete(claim.name(), &Default::default()).await?;
    crash_in(&sandbox, Phase::Draining).await?;
    sandbox.cluster.running_pods("app=web", 1).await?;
    let teardown = json!({"metadata": {"annotations": {drover_api::labels::TEARDOWN: jiff::Timestamp::now()}}});
    sandbox.cluster.patch::<NodeClaim>(claim.name(), teardown).await?;
    sandbox.aws.fail_calls("TerminateInstances", "InternalError", ALWAYS);
    sandbox.cluster.delete(BUDGET).await?;
    crash_in(&sandbox, Phase::Terminating).await?;
    sandbox.aws.clear_faults();
    sandbox.wait_until_settled(0).await?;
    assert_eq!(sandbox.aws.instances().len(), 1);
    sandbox.finish()
}

async fn two_busy_nodes() -> Result<(Rig, Vec<Instance>)> {
    let coordinator_args = vec!["--start-timeout=90s".to_owned()];
    let sandbox = drover_e2e::start(Settings { coordinator_args, ..Settings::default() }).await?;
    sandbox.apply_all(&[&deployment("web", 2, "1"), NODE_CLASS, &pool("default", true)]).await?;
    sandbox.wait_for_pods("app=web", 2).await?;
    let nodes = sandbox.wait_until_settled(2).await?;
    Ok((sandbox, nodes))
}

fn is_unchanged(sandbox: &Rig) -> Result<()> {
    let counts = (sandbox.aws.instances().len(), sandbox.aws.live_instances().len());
    ensure!(counts == (2, 2), "the instances ever launched and those left number {counts:?}");
    Ok(())
}

#[tokio::test]
async fn minutes_without_the_api_server_cost_no_node_and_a_notice_from_then_is_acted_on()
-> Result<()> {
    let (sandbox, nodes) = two_busy_nodes().await?;
    sandbox.cluster.freeze_api_server(true)?;
    sandbox.aws.spot_notice(&nodes[0].id, Via::Queue, Duration::from_secs(3600))?;
    holds_for(OUTAGE, "no instance is launched or ended", async || is_unchanged(&sandbox)).await?;
    sandbox.cluster.freeze_api_server(false)?;
    ensure!(sandbox.coordinator_log().contains("cannot renew the Lease"), "it went on leading");
    // As its kubelet would.
    sandbox.start_coordinator().await?;

    let replaced = async || {
        ensure!(!sandbox.aws.instance(&nodes[0].id)?.is_live(), "it is still there");
        Ok(())
    };
    sandbox.wait_for("the interrupted node to go", replaced).await?;
    sandbox.wait_for_pods("app=web", 2).await?;
    assert!(sandbox.wait_until_settled(2).await?.iter().any(|it| it.id == nodes[1].id));
    sandbox.finish()
}

#[tokio::test]
async fn minutes_without_aws_cost_no_node_and_the_launch_from_then_is_made_once() -> Result<()> {
    let (sandbox, _) = two_busy_nodes().await?;
    sandbox.aws.stop_answering();
    sandbox.cluster.scale("web", 3).await?;
    let carries_on = async || {
        sandbox.coordinator_get("/readyz").await?;
        sandbox.cluster.running_pods("app=web", 2).await?;
        is_unchanged(&sandbox)
    };
    holds_for(OUTAGE, "the coordinator and the pods carry on", carries_on).await?;
    sandbox.aws.clear_faults();
    sandbox.wait_for_pods("app=web", 3).await?;
    sandbox.wait_until_settled(3).await?;
    assert_eq!(sandbox.aws.instances().len(), 3);
    sandbox.finish()
}
