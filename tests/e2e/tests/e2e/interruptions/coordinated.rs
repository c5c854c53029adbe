//! Notices under the real coordinator.

use std::time::Duration;

use drover_api::NodeClaim;
use drover_e2e::{NODE_CLASS, deployment, pool};
use drover_sandbox::Via;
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
