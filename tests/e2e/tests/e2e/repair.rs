//! The hardware check, and each repair, from a fault in a GPU to the call to EC2.

use anyhow::{Result, ensure};
use drover_api::{NodeClaim, NodePool};
use drover_e2e::{NODE_CLASS, Rig};
use drover_machine::GpuFault;
use drover_sandbox::{GpuDefect, Instance, Settings, has_condition};
use k8s_openapi::api::core::v1::Node;
use serde_json::json;

/// Each node has one GPU, and is kept when it is empty.
const POOL: &str = "
apiVersion: drover.dev/v1
kind: NodePool
metadata: {name: gpu}
spec:
  disruption: {consolidateAfter: Never}
  template:
    spec:
      nodeClassRef: {group: drover.dev, kind: EC2NodeClass, name: default}
      requirements:
        - {key: karpenter.sh/capacity-type, operator: In, values: [on-demand]}
        - {key: node.kubernetes.io/instance-type, operator: In, values: [g4dn.xlarge, g5.xlarge]}
";

const TRAINER: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: trainer}
spec:
  replicas: 0
  selector: {matchLabels: {app: trainer}}
  template:
    metadata: {labels: {app: trainer}}
    spec:
      containers: [{name: main, image: example.invalid/app, resources: {limits: {nvidia.com/gpu: 1}}}]
";

async fn start() -> Result<Rig> {
    let agent_config = "[health]\ninterval = \"1s\"".to_owned();
    let sandbox = drover_e2e::start(Settings { agent_config, ..Settings::default() }).await?;
    sandbox.apply_all(&[NODE_CLASS, POOL, TRAINER]).await?;
    Ok(sandbox)
}

async fn run_trainers(sandbox: &Rig, count: usize) -> Result<Vec<Instance>> {
    sandbox.cluster.scale("trainer", count.try_into()?).await?;
    sandbox.wait_for_pods("app=trainer", count).await?;
    sandbox.wait_until_settled(count).await
}

async fn wait_for_condition(sandbox: &Rig, node: &str, kind: &str, status: &str) -> Result<String> {
    let holds = async || has_condition(&sandbox.cluster.node(node).await?, kind, status);
    sandbox.wait_for(&format!("{kind}={status} on {node}"), holds).await
}

async fn wait_until_terminated(sandbox: &Rig, id: &str) -> Result<()> {
    let is_gone = async || {
        ensure!(sandbox.own_instances().iter().all(|it| it.id != id), "it still runs");
        Ok(())
    };
    sandbox.wait_for(&format!("{id} to be terminated"), is_gone).await
}

#[tokio::test]
async fn new_nodes_with_a_missing_or_a_broken_gpu_never_get_a_pod() -> Result<()> {
    let sandbox = start().await?;
    sandbox.break_next_gpu_instance(GpuDefect::Missing);
    sandbox.break_next_gpu_instance(GpuDefect::Faulty(GpuFault::Ecc));
    let good = run_trainers(&sandbox, 1).await?.remove(0);

    let launched = sandbox.aws.instances();
    assert_eq!((launched.len(), sandbox.aws.calls("RebootInstances").len()), (3, 0));
    let log = sandbox.coordinator_log();
    assert!(
        log.contains("shows 0 of the 1 GPUs") && log.contains("uncorrectable memory error"),
        "{log}"
    );
    // Had the pod been bound to a bad node, its eviction would have made another.
    let pods = sandbox.cluster.pods("app=trainer").await?;
    let created = pods[0].metadata.creation_timestamp.clone();
    let claims = sandbox.cluster.list::<NodeClaim>().await?;
    assert!(created < claims[0].metadata.creation_timestamp);
    wait_for_condition(&sandbox, &good.node_name, "GpuProblem", "False").await?;
    sandbox.finish()
}

#[tokio::test]
async fn a_memory_error_is_mended_by_a_reboot_and_its_return_gets_the_node_replaced() -> Result<()>
{
    let sandbox = start().await?;
    let sick = run_trainers(&sandbox, 1).await?.remove(0);
    sandbox.fail_gpu(&sick.id, GpuFault::Ecc)?;
    let is_back = async || {
        let node = sandbox.cluster.node(&sick.node_name).await?;
        ensure!(sandbox.aws.instance(&sick.id)?.boots == 2, "it has not rebooted");
        ensure!(
            node.spec.iter().flat_map(|spec| spec.taints.iter().flatten()).count() == 0,
            "it is closed"
        );
        has_condition(&node, "GpuProblem", "False")
    };
    sandbox.wait_for("the node to be back in service", is_back).await?;
    let pods = sandbox.wait_for_pods("app=trainer", 1).await?;
    assert_ne!(sandbox.instance_of(&pods[0])?.id, sick.id);

    sandbox.fail_gpu(&sick.id, GpuFault::Xid(119))?;
    wait_until_terminated(&sandbox, &sick.id).await?;
    assert_eq!(sandbox.aws.calls("RebootInstances").len(), 1);
    sandbox.wait_until_settled(1).await?;
    sandbox.finish()
}

#[tokio::test]
async fn a_lost_gpu_gets_its_node_replaced_and_the_pod_stays_until_the_new_node_is_open()
-> Result<()> {
    let sandbox = start().await?;
    let sick = run_trainers(&sandbox, 1).await?.remove(0);
    sandbox.aws.hold_fleet_replies();
    sandbox.fail_gpu(&sick.id, GpuFault::Lost)?;
    wait_for_condition(&sandbox, &sick.node_name, "GpuProblem", "True").await?;
    let is_waiting = async || {
        let claims = sandbox.cluster.list::<NodeClaim>().await?;
        let mut waits = claims.iter().filter_map(|claim| claim.state().waiting_on.as_ref());
        ensure!(
            claims.len() == 2 && waits.any(|it| it.reason == "Replacement"),
            "none waits for a replacement"
        );
        Ok(())
    };
    sandbox.wait_for("the replacement to be launched", is_waiting).await?;
    let pods = sandbox.wait_for_pods("app=trainer", 1).await?;
    assert_eq!(sandbox.instance_of(&pods[0])?.id, sick.id);

    sandbox.aws.clear_faults();
    wait_until_terminated(&sandbox, &sick.id).await?;
    sandbox.wait_until_settled(1).await?;
    sandbox.wait_for_pods("app=trainer", 1).await?;
    assert_eq!(sandbox.aws.calls("RebootInstances").len(), 0);
    let events = sandbox.cluster.events_from("drover-agent", &sick.node_name).await?;
    assert!(format!("{events:?}").contains("Xid79"), "{events:?}");
    sandbox.finish()
}

#[tokio::test]
async fn repair_stops_and_says_so_when_too_much_of_the_pool_looks_bad() -> Result<()> {
    let sandbox = start().await?;
    let set = async |repair| {
        sandbox.cluster.patch::<NodePool>("gpu", json!({"spec": {"repair": repair}})).await
    };
    set(json!({"enabled": false})).await?;
    let sick = run_trainers(&sandbox, 2).await?;
    for instance in &sick {
        sandbox.fail_gpu(&instance.id, GpuFault::RemapFailed)?;
    }
    let all_say = async |why: &str| {
        let says = async || {
            for claim in sandbox.cluster.list::<NodeClaim>().await? {
                let message = claim
                    .state()
                    .waiting_on
                    .as_ref()
                    .map(|it| it.message.clone())
                    .unwrap_or_default();
                ensure!(
                    !claim.is_leaving() && message.contains(why),
                    "{} says {message:?}",
                    claim.name()
                );
            }
            has_condition(&sandbox.cluster.get::<NodePool>("gpu").await?, "RepairAllowed", "False")
        };
        sandbox.wait_for(&format!("every claim to name {why}"), says).await
    };
    all_say("repair.enabled").await?;
    set(json!({"enabled": true})).await?;
    all_say("repair.maxUnhealthy").await?;
    assert_eq!(sandbox.aws.instances().len(), 2);

    set(json!({"maxUnhealthy": 2})).await?;
    for instance in &sick {
        wait_until_terminated(&sandbox, &instance.id).await?;
    }
    sandbox.wait_until_settled(2).await?;
    sandbox.finish()
}

#[tokio::test]
async fn conditions_outlive_the_agent_unchanged_and_go_when_their_finding_does() -> Result<()> {
    let agent_config = "[health]\ninterval = \"1s\"".to_owned();
    let sandbox =
        drover_e2e::start(Settings { coordinator: false, agent_config, ..Settings::default() })
            .await?;
    let Instance { id, node_name, .. } = sandbox.launch_standalone("m5.large").await?;
    wait_for_condition(&sandbox, &node_name, "ReadonlyFilesystem", "False").await?;
    let machine = sandbox.machine(&id)?;
    machine.log("EXT4-fs (nvme1n1): Remounting filesystem read-only")?;
    wait_for_condition(&sandbox, &node_name, "ReadonlyFilesystem", "True").await?;
    let find =
        |node: Node, kind: &str| node.status?.conditions?.into_iter().find(|it| it.type_ == kind);
    let before = find(sandbox.cluster.node(&node_name).await?, "StorageProblem");
    assert_eq!(before.as_ref().and_then(|it| it.reason.as_deref()), Some("FilesystemIsReadOnly"));

    sandbox.kill_agent(&id)?;
    machine.log("INFO: task docker:20744 blocked for more than 120 seconds.")?;
    sandbox.start_agent(&id)?;
    wait_for_condition(&sandbox, &node_name, "KernelDeadlock", "True").await?;
    assert_eq!(find(sandbox.cluster.node(&node_name).await?, "StorageProblem"), before);

    sandbox.aws.reboot(&id)?;
    wait_for_condition(&sandbox, &node_name, "ReadonlyFilesystem", "False").await?;
    let after = find(sandbox.cluster.node(&node_name).await?, "StorageProblem");
    assert!(after.is_none_or(|it| it.status == "False"));
    sandbox.finish()
}
