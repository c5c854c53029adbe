//! The agents from the image follow the chart. No container starts here, so an agent that does not
//! come back is played by killing that node's process.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drover_api::NodeClaim;
use drover_api::labels::AGENT_REVISION;
use drover_e2e::{NODE_CLASS, deployment, pool};
use drover_sandbox::{CLUSTER, Settings, drover_binary, holds_for};

use crate::coordinator_pod::lead;
use crate::{CHART, bare_cluster, helm};

/// Longer than the coordinator waits before it updates the next agent.
const PAST_SETTLING: Duration = Duration::from_secs(40);

#[tokio::test]
async fn an_upgrade_stops_at_a_silent_agent_and_ends_once_that_is_back() -> Result<()> {
    let sandbox = bare_cluster(Settings::default()).await?;
    let values = format!("--set clusterName={CLUSTER},image.repository=registry.test/drover");
    helm(&sandbox, &format!("install drover {CHART} {values}"))?;
    let coordinator = lead(&sandbox, &drover_binary("drover-coordinator")?).await?;
    let web = deployment("web", 3, "1") + "      nodeSelector: {drover.dev/nodepool: default}\n";
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), &web]).await?;
    sandbox.wait_for_pods("app=web", 3).await?;
    let labels = sandbox.wait_for_pods(AGENT_REVISION, 3).await?.remove(0).metadata.labels;
    let old = labels.and_then(|mut it| it.remove(AGENT_REVISION)).context("it has no revision")?;
    let updated = format!("{AGENT_REVISION},{AGENT_REVISION}!={old}");

    drop(coordinator);
    helm(&sandbox, &format!("upgrade drover {CHART} {values},image.tag=next"))?;
    let _coordinator = lead(&sandbox, &drover_binary("drover-coordinator")?).await?;
    let first = sandbox.instance_of(&sandbox.wait_for_pods(&updated, 1).await?[0])?;
    sandbox.kill_agent(&first.id)?;
    let outdated = format!("{AGENT_REVISION}={old}");
    let others_wait = async || sandbox.cluster.running_pods(&outdated, 2).await.map(drop);
    holds_for(PAST_SETTLING, "the other two agents are left alone", others_wait).await?;
    let doctor = sandbox.command("drover")?.arg("doctor").output()?;
    let report = String::from_utf8(doctor.stdout)?;
    ensure!(report.contains(&format!("waits for that of {}", first.node_name)), "{report}");

    sandbox.start_agent(&first.id)?;
    sandbox.wait_for_pods(&updated, 2).await?;
    sandbox.wait_for_pods(&updated, 3).await?;
    assert!(!sandbox.cluster.list::<NodeClaim>().await?.iter().any(NodeClaim::is_leaving));
    assert_eq!(sandbox.aws.instances().len(), 5, "the coordinator's two nodes, and the pool's");
    sandbox.finish()
}
