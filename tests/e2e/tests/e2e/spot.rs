//! A spot notice with no coordinator. The demo, in `commands`, covers one with a coordinator.

use std::time::Duration;

use anyhow::{Result, ensure};
use drover_e2e::{NODE_CLASS, deployment, pool};
use drover_sandbox::{Settings, Via, holds_for};

const BUDGET: &str = "
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}
";

#[tokio::test]
async fn an_agent_drains_its_node_within_the_budget_while_the_coordinator_is_dead() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox
        .apply_all(&[&deployment("web", 3, "300m"), BUDGET, NODE_CLASS, &pool("default", true)])
        .await?;
    sandbox.wait_for_pods("app=web", 3).await?;
    let victim = sandbox.wait_until_settled(1).await?.remove(0);

    sandbox.kill_coordinator();
    // Longer than EC2 gives, so that a slow machine does not reach the last-moment delete.
    sandbox.aws.spot_notice(&victim.id, Via::Imds, Duration::from_secs(600))?;
    sandbox.wait_for_pods("app=web", 2).await?;
    assert_eq!(
        sandbox.cluster.node(&victim.node_name).await?.spec.unwrap().unschedulable,
        Some(true)
    );
    let two_run = async || sandbox.cluster.running_pods("app=web", 2).await.map(drop);
    holds_for(
        Duration::from_secs(3),
        "the budget keeps two pods, which have nowhere to go",
        two_run,
    )
    .await?;

    let spare = sandbox.launch_standalone("m5.large").await?;
    let moved = async || {
        for pod in sandbox.cluster.running_pods("app=web", 3).await? {
            ensure!(sandbox.instance_of(&pod)?.id == spare.id, "one is still on the old node");
        }
        Ok(())
    };
    sandbox.wait_for("the pods to move to the spare node", moved).await?;

    sandbox.start_coordinator().await?;
    let only_the_spare = async || {
        let live = sandbox.aws.live_instances();
        ensure!(matches!(&live[..], [only] if only.id == spare.id), "{live:?}");
        Ok(())
    };
    sandbox.wait_for("the coordinator to terminate the drained instance", only_the_spare).await?;
    sandbox.finish()
}
