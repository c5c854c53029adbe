//! Nodes whose add-ons are late or never come, and pods that the scheduler will not place.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drover_api::{NodeClaim, NodePool};
use drover_e2e::{NODE_CLASS, deployment, pool};
use drover_sandbox::{AddOn, Settings, has_condition, holds_for};
use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;

const GPU_TYPES: &str = "g4dn.xlarge, g5.xlarge";
const USUAL_TYPES: &str = "c5.large, m5.large, r5.large";

#[tokio::test]
async fn a_gpu_pod_is_moved_only_once_its_new_node_offers_a_gpu() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let gpus = pool("default", false).replace(USUAL_TYPES, GPU_TYPES);
    let trainer = deployment("trainer", 1, "1")
        .replace("requests: {cpu: '1'}", "limits: {nvidia.com/gpu: 1}");
    sandbox.apply_all(&[NODE_CLASS, &gpus, &trainer]).await?;
    let first = sandbox.wait_for_pods("app=trainer", 1).await?.remove(0);

    sandbox.delay_add_on(AddOn::Devices, None);
    let relabelled = gpus.replace("  template:\n", "  template:\n    metadata: {labels: {a: b}}\n");
    sandbox.cluster.apply(&(relabelled + "  rollout: {bakeTime: 1s}\n")).await?;
    sandbox.wait_for_a_claim_to_wait_on("Device").await?;
    let stays = async || {
        let pods = sandbox.cluster.running_pods("app=trainer", 1).await?;
        ensure!(pods[0].uid() == first.uid() && pods[0].metadata.deletion_timestamp.is_none());
        Ok(())
    };
    holds_for(Duration::from_secs(6), "the pod stays where it is", stays).await?;

    sandbox.restore_add_ons();
    let has_moved = async || {
        ensure!(sandbox.cluster.running_pods("app=trainer", 1).await?[0].uid() != first.uid());
        Ok(())
    };
    sandbox.wait_for("the pod to move", has_moved).await?;
    sandbox.wait_until_settled(1).await?;
    assert_eq!(sandbox.aws.instances().len(), 2);
    sandbox.finish()
}

#[tokio::test]
async fn a_node_turns_ready_though_its_network_plugin_tolerates_only_kubernetes_own_taints()
-> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let own = [
        "node.kubernetes.io/not-ready",
        "node.cloudprovider.kubernetes.io/uninitialized",
        "ebs.csi.aws.com/agent-not-ready",
    ];
    let tolerations = own.map(|key| serde_json::json!({"key": key, "operator": "Exists"}));
    let patch = serde_json::json!({"spec": {"template": {"spec": {"tolerations": tolerations}}}});
    let mut kubectl = sandbox.cluster.kubectl()?;
    kubectl.args(["-n", "kube-system", "patch", "daemonset", "aws-node", "--type=merge", "-p"]);
    ensure!(kubectl.arg(patch.to_string()).output()?.status.success());
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), &deployment("web", 1, "1")]).await?;
    sandbox.wait_for_pods("app=web", 1).await?;
    assert_eq!(sandbox.aws.instances().len(), 1);
    sandbox.finish()
}

#[tokio::test]
async fn an_instance_that_ends_in_its_launch_shows_why_and_another_type_is_tried() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.aws.end_launches("c5.large", "Client.InvalidKMSKey.InvalidState: the key is disabled");
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), &deployment("web", 1, "1")]).await?;
    let is_shown = async || {
        let pool = sandbox.cluster.get::<NodePool>("default").await?;
        let message = has_condition(&pool, "LaunchesSucceeding", "False")?;
        ensure!(
            message.contains("the key is disabled") && message.contains("KmsKeyArns"),
            "{message}"
        );
        Ok(())
    };
    sandbox.wait_for("the pool to show EC2's reason", is_shown).await?;
    sandbox.wait_for_pods("app=web", 1).await?;
    let launched: Vec<_> = sandbox.aws.instances().into_iter().map(|it| it.instance_type).collect();
    assert_eq!(launched, ["c5.large", "m5.large"]);
    sandbox.finish()
}

#[tokio::test]
async fn a_pod_with_its_own_security_groups_gets_the_first_node() -> Result<()> {
    const POLICY: &str = "
apiVersion: vpcresources.k8s.aws/v1beta1
kind: SecurityGroupPolicy
metadata: {name: web}
spec: {podSelector: {matchLabels: {app: web}}, securityGroups: {groupIds: [sg-1]}}
";
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.apply_all(&[POLICY, NODE_CLASS, &pool("default", false)]).await?;
    sandbox.cluster.apply(&deployment("web", 1, "1")).await?;
    let pod = sandbox.wait_for_pods("app=web", 1).await?.remove(0);
    assert!(serde_json::to_string(&pod.spec)?.contains("vpc.amazonaws.com/pod-eni"));
    sandbox.finish()
}

/// The taint is one that no pool declares, put on the new node by someone else.
#[tokio::test]
async fn a_pod_that_its_new_node_refuses_is_told_the_schedulers_reason() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.delay_add_on(AddOn::Network, None);
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), &deployment("web", 1, "1")]).await?;
    let taint_new_nodes = async || {
        for claim in sandbox.cluster.list::<NodeClaim>().await? {
            let Some(node) = &claim.state().node_name else { continue };
            let mut kubectl = sandbox.cluster.kubectl()?;
            kubectl.args([
                "taint",
                "node",
                node,
                "example.com/quarantine:NoSchedule",
                "--overwrite",
            ]);
            ensure!(kubectl.output()?.status.success());
            // The next node would take the pod before it has been asked about.
            sandbox.aws.hold_fleet_replies();
            sandbox.restore_add_ons();
        }
        let events = sandbox.cluster.events("web").await?;
        events.into_iter().find(|it| it.starts_with("RefusedByScheduler")).context("no Event yet")
    };
    let event = sandbox.wait_for("the pod to be told", taint_new_nodes).await?;
    assert!(event.contains("untolerated taint"), "{event}");
    let pod: Pod = sandbox.cluster.pods("app=web").await?.remove(0);
    for arguments in [&["status"][..], &["explain", "pod", &pod.name_any()]] {
        let answer = sandbox.drover(arguments).await?;
        assert!(answer.contains("untolerated taint"), "{answer}");
    }
    sandbox.aws.clear_faults();
    sandbox.wait_for_pods("app=web", 1).await?;
    sandbox.wait_until_settled(1).await?;
    sandbox.finish()
}
