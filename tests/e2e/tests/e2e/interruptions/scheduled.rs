//! Maintenance and lifecycle hooks, with no coordinator.

use std::time::Duration;

use drover_sandbox::{LAUNCH_HOOK, TERMINATE_HOOK, Via, holds_for};
use k8s_openapi::api::core::v1::Node;
use kube::api::Patch;

use super::*;

const SOON: Duration = Duration::from_secs(600);
const FORTNIGHT: Duration = Duration::from_secs(14 * 24 * 3600);

async fn completes(sandbox: &Rig, node: &Instance) -> Result<()> {
    let check = async || {
        let hook = sandbox.aws.hook(&node.id)?;
        ensure!(hook.result.as_deref() == Some("CONTINUE"), "{hook:?}");
        Ok(())
    };
    sandbox.wait_for("the hook to be completed", check).await
}

#[tokio::test]
async fn maintenance_drains_by_its_lead_time_and_a_cancellation_undoes_only_the_agents_own_cordon()
-> Result<()> {
    let sandbox = drover_e2e::start(no_coordinator("maintenance.spread = '1s'")).await?;
    let busy = || busy_node(&sandbox);
    let (routine, degraded, cordoned) = tokio::try_join!(busy(), busy(), busy())?;
    sandbox
        .cluster
        .patch::<Node>(&cordoned.node_name, json!({"spec": {"unschedulable": true}}))
        .await?;

    sandbox.aws.maintenance(&routine.id, Via::Both, "system-reboot", FORTNIGHT)?;
    sandbox.aws.maintenance(&degraded.id, Via::Both, "instance-stop", FORTNIGHT)?;
    sandbox.aws.maintenance(&cordoned.id, Via::Imds, "system-reboot", SOON)?;
    has_event(&sandbox, &routine, "ScheduledEvent:").await?;
    is_drained(&sandbox, &degraded).await?;
    is_drained(&sandbox, &cordoned).await?;

    sandbox.aws.cancel_maintenance(&degraded.id, Via::Both)?;
    sandbox.aws.cancel_maintenance(&cordoned.id, Via::Imds)?;
    becomes(&sandbox, &degraded, false, false).await?;
    becomes(&sandbox, &cordoned, true, false).await?;
    is_untouched(&sandbox, &routine.id).await?;
    sandbox.finish()
}

#[tokio::test]
async fn a_node_is_uncordoned_after_its_maintenance_reboot_though_the_event_stays_listed()
-> Result<()> {
    let sandbox = drover_e2e::start(no_coordinator("")).await?;
    let node = busy_node(&sandbox).await?;
    sandbox.aws.maintenance(&node.id, Via::Imds, "system-reboot", Duration::ZERO)?;
    is_drained(&sandbox, &node).await?;
    has_event(&sandbox, &node, "CordonAndDrain:").await?;
    sandbox.aws.reboot(&node.id)?;
    becomes(&sandbox, &node, false, false).await?;
    sandbox.finish()
}

#[tokio::test]
async fn a_hook_gets_heartbeats_until_pods_and_volumes_have_left() -> Result<()> {
    let sandbox = drover_e2e::start(no_coordinator("lifecycle.heartbeat_interval = '1s'")).await?;
    let node = busy_node(&sandbox).await?;
    sandbox.aws.launch_hook(&node.id)?;
    completes(&sandbox, &node).await?;
    is_untouched(&sandbox, &node.id).await?;

    let nodes = kube::Api::<Node>::all(sandbox.cluster.client());
    let attach = async |volumes: Value| {
        let patch = Patch::Merge(json!({"status": {"volumesAttached": volumes}}));
        nodes.patch_status(&node.node_name, &Default::default(), &patch).await
    };
    attach(json!([{"name": "kubernetes.io/csi/ebs^vol-1", "devicePath": ""}])).await?;
    let budget = protect(&sandbox, &node.id).await?;
    sandbox.aws.lifecycle_hook(&node.id, Via::Queue)?;
    let beats = async || {
        ensure!(sandbox.aws.hook(&node.id)?.heartbeats >= 2, "there have been too few");
        Ok(())
    };
    sandbox.wait_for("heartbeats", beats).await?;
    sandbox.cluster.delete(&budget).await?;
    is_drained(&sandbox, &node).await?;
    let waits = async || {
        ensure!(sandbox.aws.hook(&node.id)?.result.is_none(), "it was completed");
        Ok(())
    };
    holds_for(Duration::from_secs(3), "the hook waits for the volume", waits).await?;
    attach(Value::Null).await?;
    completes(&sandbox, &node).await?;
    sandbox.finish()
}

#[tokio::test]
async fn with_no_queue_a_named_hook_is_completed_from_the_metadata_service_alone() -> Result<()> {
    let config = format!("lifecycle.hook_names = [{LAUNCH_HOOK:?}, {TERMINATE_HOOK:?}]");
    let sandbox = drover_e2e::start(Settings { queue: false, ..no_coordinator(&config) }).await?;
    let node = busy_node(&sandbox).await?;
    sandbox.aws.fail_calls("CompleteLifecycleAction", "AccessDenied", 2);
    sandbox.aws.lifecycle_hook(&node.id, Via::Imds)?;
    completes(&sandbox, &node).await?;
    ensure!(pod(&sandbox, &node.id).await?.is_none(), "the hook was completed before the pod left");
    sandbox.finish()
}
