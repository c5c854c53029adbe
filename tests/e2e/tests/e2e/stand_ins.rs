//! The kubelet stand-in, which the other tests take on trust.

use anyhow::{Result, ensure};
use drover_e2e::deployment;
use drover_sandbox::{Settings, has_condition};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kube::api::Patch;
use serde_json::json;

#[tokio::test]
async fn an_instance_joins_with_only_a_nodes_rights_and_runs_pods_across_a_reboot() -> Result<()> {
    let sandbox =
        drover_e2e::start(Settings { coordinator: false, agents: false, ..Settings::default() })
            .await?;
    let name = sandbox.launch_standalone("m5.large").await?.node_name;
    sandbox.cluster.apply(&deployment("web", 3, "100m")).await?;
    sandbox.wait_for_pods("app=web", 3).await?;

    let leases = Api::<Lease>::namespaced(sandbox.cluster.client(), "kube-node-lease");
    sandbox.wait_for("the node's heartbeat", async || Ok(leases.get(&name).await?)).await?;

    let as_node = Api::<Node>::all(sandbox.cluster.node_client(&name).await?);
    let patch = async |spec| {
        as_node.patch(&name, &Default::default(), &Patch::Merge(json!({"spec": spec}))).await
    };
    let refusal =
        patch(json!({"taints": [{"key": "own", "effect": "NoSchedule"}]})).await.unwrap_err();
    assert!(refusal.to_string().contains("not allowed to modify taints"), "{refusal}");
    patch(json!({"unschedulable": true})).await?;

    let boot_id = |node: &Node| Some(node.status.as_ref()?.node_info.as_ref()?.boot_id.clone());
    let first_boot = boot_id(&sandbox.cluster.node(&name).await?);
    sandbox.aws.reboot(&name)?;
    let rebooted = async || {
        let node = sandbox.cluster.node(&name).await?;
        ensure!(boot_id(&node) != first_boot, "it is on its first boot");
        has_condition(&node, "Ready", "True")
    };
    sandbox.wait_for("the node to come back", rebooted).await?;
    sandbox.wait_for_pods("app=web", 3).await?;

    sandbox.cluster.scale("web", 0).await?;
    let none_left = async || {
        ensure!(sandbox.cluster.pods("").await?.is_empty(), "some are left");
        Ok(())
    };
    sandbox.wait_for("the pods to go", none_left).await?;
    sandbox.finish()
}
