//! Deleted pools, dead machines, volumes, and the commands for someone who has been paged.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use drover_api::{NodeClaim, NodePool};
use drover_drain::Drainer;
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_sandbox::{AddOn, Settings, wait_within};
use kube::{Resource, ResourceExt};
use serde_json::json;

const DATABASE: &str = "
apiVersion: v1
kind: PersistentVolume
metadata: {name: data}
spec:
  capacity: {storage: 1Gi}
  accessModes: [ReadWriteOnce]
  csi: {driver: ebs.csi.aws.com, volumeHandle: vol-1}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec: {volumeName: data, accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: db}
spec:
  selector: {matchLabels: {app: db}}
  template:
    metadata: {labels: {app: db}}
    spec:
      containers: [{name: main, image: example.invalid/db, resources: {requests: {cpu: 1}}}]
      volumes: [{name: data, persistentVolumeClaim: {claimName: data}}]
";

async fn uids(sandbox: &Rig, selector: &str, count: usize) -> Result<BTreeSet<Option<String>>> {
    Ok(sandbox.wait_for_pods(selector, count).await?.iter().map(ResourceExt::uid).collect())
}

#[tokio::test]
async fn a_pruned_pool_stops_no_service_and_only_a_teardown_does() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let default = pool("default", false);
    sandbox.apply_all(&[NODE_CLASS, &default, &deployment("web", 2, "1")]).await?;
    let (before, nodes) =
        (uids(&sandbox, "app=web", 2).await?, sandbox.wait_until_settled(2).await?);

    // As version 0.1 stored them.
    let owner = sandbox.cluster.get::<NodePool>("default").await?.owner_ref(&());
    for claim in sandbox.cluster.list::<NodeClaim>().await? {
        let owned = json!({"metadata": {"ownerReferences": [owner]}});
        sandbox.cluster.patch::<NodeClaim>(claim.name(), owned).await?;
    }
    let are_disowned = async || {
        ensure!(
            sandbox
                .cluster
                .list::<NodeClaim>()
                .await?
                .iter()
                .all(|it| it.owner_references().is_empty())
        );
        Ok(())
    };
    sandbox.wait_for("the claims to be migrated", are_disowned).await?;

    std::fs::write(sandbox.cluster.folder().join("rest.yaml"), NODE_CLASS)?;
    let forecast = sandbox.drover(&["plan", "--live", "--prune", "-f", "rest.yaml"]).await?;
    assert!(forecast.contains("2 nodes of the deleted pool default would stay"), "{forecast}");

    sandbox.cluster.delete(&default).await?;
    let message = sandbox.wait_for_a_claim_to_wait_on("PoolDeleted").await?;
    assert!(message.contains("default/web has nowhere else to go"), "{message}");
    assert!(sandbox.drover(&["status"]).await?.contains("has nowhere else to go"));
    sandbox.apply_all(&[&default, &deployment("web", 3, "1")]).await?;
    assert!(uids(&sandbox, "app=web", 3).await?.is_superset(&before));
    assert!(nodes.iter().all(|it| sandbox.aws.instance(&it.id).is_ok_and(|it| it.is_live())));

    let refusal = sandbox.drover(&["teardown"]).await.unwrap_err().to_string();
    assert!(refusal.contains("1 pool and 3 nodes") && refusal.contains("--yes"), "{refusal}");
    sandbox.drover(&["teardown", "--yes"]).await?;
    sandbox.wait_until_settled(0).await?;
    sandbox.finish()
}

#[tokio::test]
async fn a_pause_holds_scale_down_and_a_node_is_replaced_on_request_room_and_volumes_first()
-> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let limited = pool("default", false) + "  limits: {nodes: 2}\n";
    sandbox.apply_all(&[NODE_CLASS, &limited, DATABASE, &deployment("web", 1, "1")]).await?;
    let old = sandbox.instance_of(&sandbox.wait_for_pods("app=db", 1).await?[0])?;
    sandbox.wait_for_pods("app=web", 1).await?;

    let typo = sandbox.drover(&["pause", "defualt", "-m", "x"]).await.unwrap_err().to_string();
    assert!(typo.contains("no NodePool defualt"), "{typo}");
    sandbox.drover(&["pause", "--for", "2h", "-m", "an incident"]).await?;
    assert!(sandbox.drover(&["status"]).await?.contains("paused in every pool"));
    let still = sandbox.drover(&["resume", "default"]).await.unwrap_err().to_string();
    assert!(still.contains("an incident"), "{still}");

    // The node's own identity sees the attachment, which the agent waits for at a lifecycle hook.
    let as_node = Drainer::with_client(sandbox.cluster.node_client(&old.node_name).await?);
    let mut seen = BTreeSet::new();
    let is_attached = async || {
        ensure!(as_node.attached_volumes(&old.node_name, &mut seen).await? == 1);
        Ok(())
    };
    sandbox.wait_for("the volume to be attached", is_attached).await?;

    sandbox.delay_add_on(AddOn::Volumes, None);
    sandbox.aws.hold_fleet_replies();
    sandbox.drover(&["replace", &old.node_name]).await?;
    sandbox.wait_for_a_claim_to_wait_on("Replacement").await?;
    assert_eq!(sandbox.instance_of(&sandbox.wait_for_pods("app=db", 1).await?[0])?.id, old.id);
    sandbox.aws.clear_faults();
    sandbox.wait_for_a_claim_to_wait_on("Volumes").await?;
    let detaches = async || {
        let status = sandbox.cluster.node(&old.node_name).await?.status;
        ensure!(status.and_then(|it| it.volumes_attached).is_none_or(|it| it.is_empty()));
        Ok(())
    };
    sandbox.wait_for("the detach to begin", detaches).await?;
    assert_eq!(as_node.attached_volumes(&old.node_name, &mut seen).await?, 1);
    assert!(sandbox.aws.instance(&old.id)?.is_live());
    sandbox.restore_add_ons();
    assert!(sandbox.wait_until_settled(2).await?.iter().all(|it| it.id != old.id));

    sandbox.cluster.scale("web", 0).await?;
    assert!(sandbox.wait_for_a_claim_to_wait_on("Standstill").await?.contains("an incident"));
    let metrics = sandbox.coordinator_get("/metrics").await?;
    assert!(metrics.contains(r#"drover_disruption_paused{pool="default"} 1"#), "{metrics}");
    sandbox.drover(&["resume"]).await?;
    sandbox.wait_until_settled(1).await?;
    sandbox.finish()
}

#[tokio::test]
async fn a_hung_machine_is_replaced_and_its_stateful_pod_comes_back() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let stateless = DATABASE.replace("      volumes:", "      # volumes:");
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), &stateless]).await?;
    let hung = sandbox.instance_of(&sandbox.wait_for_pods("app=db", 1).await?[0])?;
    sandbox.aws.hang(&hung.id)?;
    let is_back = async || {
        let pod = sandbox.cluster.running_pods("app=db", 1).await?.remove(0);
        ensure!(sandbox.instance_of(&pod)?.id != hung.id, "it is on the hung node");
        Ok(())
    };
    wait_within(Duration::from_secs(8 * 60), "the pod to run elsewhere", is_back).await?;
    assert!(sandbox.coordinator_log().contains("fails EC2's status checks"));
    sandbox.wait_until_settled(1).await?;
    sandbox.finish()
}

#[tokio::test]
async fn a_claim_that_cannot_be_read_is_reported_and_its_node_is_left_alone() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), &deployment("web", 1, "1")]).await?;
    let (before, kept) =
        (uids(&sandbox, "app=web", 1).await?, sandbox.wait_until_settled(1).await?.remove(0));
    let claim = sandbox.cluster.list::<NodeClaim>().await?.remove(0).name_any();
    let patch = json!({"status": {"lastReboot": {"at": "9999-12-31T23:59:59Z", "bootId": "x"}}});
    let mut kubectl = sandbox.cluster.kubectl()?;
    kubectl.args([
        "patch",
        "nodeclaims.drover.dev",
        &claim,
        "--subresource=status",
        "--type=merge",
        "-p",
    ]);
    ensure!(kubectl.arg(patch.to_string()).output()?.status.success());

    // A true orphan of the same age shows when the coordinator has looked for them.
    sandbox.kill_coordinator();
    let mut tags = kept.tags.clone();
    tags.entry(drover_api::labels::tags::LAUNCH.to_owned()).and_modify(|token| token.push('0'));
    let orphan = sandbox.aws.launch(&drover_sandbox::Launch { tags, ..Default::default() })?;
    sandbox.start_coordinator().await?;
    let is_swept = async || {
        ensure!(!sandbox.aws.instance(&orphan.id)?.is_live());
        Ok(())
    };
    sandbox.wait_for("the orphan to go", is_swept).await?;
    let taints = sandbox.cluster.node(&kept.node_name).await?.spec.and_then(|it| it.taints);
    assert_eq!(
        (taints.unwrap_or_default(), uids(&sandbox, "app=web", 1).await?),
        (Vec::new(), before)
    );
    assert!(
        sandbox.drover(&["status"]).await?.contains(&format!("NodeClaim {claim} cannot be read"))
    );
    sandbox.finish()
}
