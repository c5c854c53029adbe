//! The sandbox's kubelets start no container, so the tests run the chart's coordinator themselves.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use drover_api::labels::LEADER;
use drover_e2e::Rig;
use drover_sandbox::{Process, drover_binary, free_port};
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};

use crate::{command_in, kubectl};

pub const PODS: &str = "app.kubernetes.io/name=drover-coordinator";

/// Runs the real coordinator as a kubelet would run this pod: with its arguments, its variables and
/// its account's token. It listens on the Service's own address, which here is on loopback.
pub fn run_pod(sandbox: &Rig, pod: &Pod) -> Result<Process> {
    run_pod_with(sandbox, pod, &drover_binary("drover-coordinator")?)
}

pub fn run_pod_with(sandbox: &Rig, pod: &Pod, program: &Path) -> Result<Process> {
    let name = pod.metadata.name.as_deref().context("the pod has no name")?;
    let spec = serde_json::to_value(&pod.spec)?;
    let account = spec["serviceAccountName"].as_str().unwrap_or_default();
    let token = kubectl(
        sandbox,
        &format!("create token {account} --bound-object-kind=Pod --bound-object-name={name}"),
    )?;
    let mut identity: Value =
        serde_json::from_slice(&std::fs::read(sandbox.cluster.kubeconfig())?)?;
    identity["users"][0]["user"] = json!({"token": token});
    let kubeconfig = sandbox.cluster.folder().join(name);
    std::fs::write(&kubeconfig, identity.to_string())?;

    let container =
        pod.spec.iter().flat_map(|spec| &spec.containers).next().context("no container")?;
    let mut command = command_in(sandbox, program)?;
    for variable in container.env.iter().flatten() {
        command.env(&variable.name, variable.value.as_deref().unwrap_or(name));
    }
    command
        .args(container.args.iter().flatten())
        // No pod has such a name, so the command line dials it and does not forward a port.
        .env("DROVER_IDENTITY", format!("{name}/here"))
        .env("KUBECONFIG", kubeconfig)
        .env("DROVER_AGENT_LISTEN", agent_address(sandbox)?)
        .env("DROVER_HTTP_LISTEN", format!("127.0.0.1:{}", free_port()?));
    Process::spawn(&mut command, &sandbox.logs().join(format!("{name}.log")))
}

pub fn agent_address(sandbox: &Rig) -> Result<String> {
    kubectl(
        sandbox,
        "get service drover-agents -o jsonpath={.spec.clusterIP}:{.spec.ports[0].port}",
    )
}

pub async fn wait_until_selected(sandbox: &Rig, pod: &Pod) -> Result<()> {
    let selector = kubectl(sandbox, "get service drover-agents -o jsonpath={.spec.selector}")?;
    let selector = selector.replace(['{', '}', '"'], "").replace(':', "=");
    ensure!(selector.contains(LEADER));
    let only_that_pod = async || {
        let selected = sandbox.cluster.running_pods(&selector, 1).await?;
        ensure!(selected[0].metadata.name == pod.metadata.name, "it selects the other");
        Ok(())
    };
    sandbox.wait_for("the Service to select the leader's pod alone", only_that_pod).await
}

/// Runs one of the pods, and waits until it leads.
pub async fn lead(sandbox: &Rig, program: &Path) -> Result<Process> {
    kubectl(sandbox, "rollout status deployment/drover-coordinator --timeout=2m")?;
    let pod = sandbox.wait_for_pods(PODS, 2).await?.remove(0);
    let process = run_pod_with(sandbox, &pod, program)?;
    wait_until_selected(sandbox, &pod).await?;
    Ok(process)
}
