//! Each kind of interruption, from the notice to the drained node, with the real agent.

mod coordinated;
mod damage;
mod link;
mod scheduled;
mod standalone;

use anyhow::{Result, ensure};
use drover_e2e::Rig;
use drover_sandbox::{Instance, Settings};
use k8s_openapi::api::{core::v1::Pod, policy::v1::PodDisruptionBudget};
use kube::ResourceExt;
use serde_json::{Value, json};

const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

fn no_coordinator(agent_config: &str) -> Settings {
    Settings { coordinator: false, agent_config: agent_config.to_owned(), ..Settings::default() }
}

/// A node whose agent has found it, and that runs one pod named after the instance.
async fn busy_node(sandbox: &Rig) -> Result<Instance> {
    let node = sandbox.launch_standalone("m5.large").await?;
    run_pod(sandbox, &node, &node.id, |_| {}).await?;
    logs(sandbox, &node, "this instance is the node").await?;
    Ok(node)
}

/// The pod has no controller, so it does not come back.
async fn run_pod(
    sandbox: &Rig,
    node: &Instance,
    name: &str,
    change: impl FnOnce(&mut Value),
) -> Result<()> {
    let mut pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": name, "labels": {"name": name}},
        "spec": {"nodeName": node.node_name, "containers": [{"name": "main", "image": "example.invalid/app"}]},
    });
    change(&mut pod);
    sandbox.cluster.apply(&pod.to_string()).await?;
    sandbox.wait_for_pods(&format!("name={name}"), 1).await.map(drop)
}

/// Puts the pod under a budget that allows no eviction, and gives back that budget's manifest.
async fn protect(sandbox: &Rig, pod: &str) -> Result<String> {
    let budget = json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": {"name": pod},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"name": pod}}},
    })
    .to_string();
    sandbox.cluster.apply(&budget).await?;
    let counted = async || {
        let budget = kube::Api::<PodDisruptionBudget>::default_namespaced(sandbox.cluster.client())
            .get(pod)
            .await?;
        ensure!(json!(budget.status)["currentHealthy"] == 1, "{:?}", budget.status);
        Ok(())
    };
    sandbox.wait_for("the budget to count its pod", counted).await?;
    Ok(budget)
}

async fn pod(sandbox: &Rig, name: &str) -> Result<Option<Pod>> {
    Ok(sandbox.cluster.pods(&format!("name={name}")).await?.pop())
}

async fn is_untouched(sandbox: &Rig, name: &str) -> Result<()> {
    let stays =
        pod(sandbox, name).await?.is_some_and(|pod| pod.metadata.deletion_timestamp.is_none());
    ensure!(stays, "the pod {name} was evicted");
    Ok(())
}

async fn leaves(sandbox: &Rig, name: &str) -> Result<()> {
    let gone = async || {
        ensure!(pod(sandbox, name).await?.is_none(), "it is still there");
        Ok(())
    };
    sandbox.wait_for(&format!("the pod {name} to leave"), gone).await
}

/// Waits until the node is, or is not, cordoned and excluded from load balancers.
async fn becomes(sandbox: &Rig, node: &Instance, cordoned: bool, excluded: bool) -> Result<()> {
    let check = async || {
        let node = sandbox.cluster.node(&node.node_name).await?;
        let seen =
            (json!(node.spec)["unschedulable"] == true, node.labels().contains_key(EXCLUDED));
        ensure!(seen == (cordoned, excluded), "(cordoned, excluded) is {seen:?}");
        Ok(())
    };
    sandbox.wait_for(&format!("{} to be ({cordoned}, {excluded})", node.node_name), check).await
}

async fn is_drained(sandbox: &Rig, node: &Instance) -> Result<()> {
    leaves(sandbox, &node.id).await?;
    becomes(sandbox, node, true, true).await
}

async fn logs(sandbox: &Rig, node: &Instance, text: &str) -> Result<String> {
    let check = async || {
        let log = sandbox.agent_log(&node.id)?;
        ensure!(log.contains(text), "it has logged:\n{log}");
        Ok(log)
    };
    sandbox.wait_for(&format!("the agent of {} to log {text:?}", node.id), check).await
}

async fn has_event(sandbox: &Rig, node: &Instance, start: &str) -> Result<()> {
    let check = async || {
        let events = sandbox.cluster.events_from("drover-agent", &node.node_name).await?;
        ensure!(events.iter().any(|event| event.starts_with(start)), "there are {events:?}");
        Ok(())
    };
    sandbox.wait_for(&format!("the Event {start}"), check).await
}

async fn queue_empties(sandbox: &Rig) -> Result<()> {
    let check = async || {
        ensure!(sandbox.aws.queue_length() == 0, "it holds {}", sandbox.aws.queue_length());
        Ok(())
    };
    sandbox.wait_for("the queue to empty", check).await
}

fn ec2_event(detail_type: &str, instance: &str, time: jiff::Timestamp) -> String {
    json!({"source": "aws.ec2", "detail-type": detail_type, "time": time, "detail": {"instance-id": instance}}).to_string()
}
