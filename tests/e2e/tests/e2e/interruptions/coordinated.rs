//! Notices under the real coordinator.

use std::time::Duration;

use drover_api::NodeClaim;
use drover_e2e::{NODE_CLASS, deployment, pool};
use drover_sandbox::{Via, holds_for};
use jiff::Timestamp;

use super::*;

async fn claim_holds_notices(sandbox: &Rig, wanted: bool) -> Result<()> {
    let check = async || {
        let claims = sandbox.cluster.list::<NodeClaim>().await?;
        let holds = claims.iter().any(|claim| !claim.state().notices.is_empty());
        ensure!(holds == wanted, "the claims are {claims:?}");
        Ok(())
    };
    sandbox.wait_for("the claim's notices to follow", check).await
}

#[tokio::test]
async fn notices_reach_a_restarted_coordinator_and_foreign_messages_are_dropped() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.apply_all(&[NODE_CLASS, &pool("main", false), &deployment("web", 1, "1")]).await?;
    sandbox.wait_for_pods("app=web", 1).await?;
    let node = sandbox.wait_until_settled(1).await?.remove(0);
    sandbox.aws.send_message(&ec2_event(
        "EC2 Spot Instance Interruption Warning",
        "i-0another0cluster",
        Timestamp::now(),
    ));
    sandbox.aws.state_change("i-0long0gone", "terminated");

    sandbox.aws.maintenance(
        &node.id,
        Via::Imds,
        "system-reboot",
        Duration::from_secs(14 * 24 * 3600),
    )?;
    claim_holds_notices(&sandbox, true).await?;
    sandbox.kill_coordinator();
    sandbox.aws.cancel_maintenance(&node.id, Via::Imds)?;
    sandbox.start_coordinator().await?;
    logs(&sandbox, &node, "no link to the coordinator").await?;
    claim_holds_notices(&sandbox, false).await?;
    becomes(&sandbox, &node, false, false).await?;

    let warning = "EC2 Capacity Reservation Instance Interruption Warning";
    sandbox.aws.send_message(&ec2_event(warning, &node.id, Timestamp::now()));
    let moved = async || {
        let pods = sandbox.cluster.running_pods("app=web", 1).await?;
        ensure!(sandbox.instance_of(&pods[0])?.id != node.id, "it is still on the old node");
        Ok(())
    };
    sandbox.wait_for("the pod to run on a replacement", moved).await?;
    queue_empties(&sandbox).await?;
    sandbox.finish()
}

/// A pod on a spot node that has had its notice, under an agent with this config.
async fn warned_pod(agent_config: &str) -> Result<(Rig, Instance)> {
    let settings = Settings { agent_config: agent_config.to_owned(), ..Settings::default() };
    let sandbox = drover_e2e::start(settings).await?;
    sandbox.apply_all(&[NODE_CLASS, &pool("main", true), &deployment("web", 1, "1")]).await?;
    sandbox.wait_for_pods("app=web", 1).await?;
    let node = sandbox.wait_until_settled(1).await?.remove(0);
    // Longer than EC2 gives, so that the deadline plays no part.
    sandbox.aws.spot_notice(&node.id, Via::Imds, Duration::from_secs(600))?;
    claim_holds_notices(&sandbox, true).await?;
    Ok((sandbox, node))
}

async fn web_runs_on(sandbox: &Rig, node: &Instance, wanted: bool) -> Result<()> {
    let pods = sandbox.cluster.running_pods("app=web", 1).await?;
    let host = sandbox.instance_of(&pods[0])?.id;
    ensure!((host == node.id) == wanted, "it runs on {host}");
    Ok(())
}

#[tokio::test]
async fn the_coordinator_drains_for_a_connected_agent_that_does_not_begin() -> Result<()> {
    let (sandbox, node) = warned_pod("dry_run = true").await?;
    let moved = async || web_runs_on(&sandbox, &node, false).await;
    sandbox.wait_for("the pod to run on a replacement", moved).await?;
    sandbox.finish()
}

#[tokio::test]
async fn the_coordinator_evicts_nothing_for_a_notice_that_the_agent_is_set_to_ignore() -> Result<()>
{
    let (sandbox, node) = warned_pod("notices.ignore = ['spot-interruption']").await?;
    let stays = async || web_runs_on(&sandbox, &node, true).await;
    holds_for(Duration::from_secs(15), "the pod outlasts the agent's time to begin", stays).await?;
    sandbox.finish()
}
