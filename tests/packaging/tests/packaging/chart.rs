//! The coordinator's chart, from its installation to its removal.

use anyhow::{Context, Result, ensure};
use drover_api::NodeClaim;
use drover_api::labels::LEADER;
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_sandbox::{CLUSTER, Process, Settings, free_port};
use k8s_openapi::api::core::v1::Pod;
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::{as_before_installing, helm, kubectl, output, read, tool};

const CHART: &str = "packaging/helm/drover";

fn render(settings: &str) -> Result<Vec<Value>> {
    let required = "--set=clusterName=prod,image.repository=registry.test/drover";
    let text =
        output(tool("chart", "helm")?.args(["template", CHART, required, "--set", settings]))?;
    Ok(serde_saphyr::from_multiple(&text)?)
}

#[test]
fn the_chart_installs_the_crds_that_the_types_define() -> Result<()> {
    let mut shipped = render("crds.install=true")?;
    shipped.retain(|object| object["kind"] == "CustomResourceDefinition");
    let mut defined = Vec::new();
    for mut crd in drover_api::crds() {
        crd.metadata.annotations = Some([("helm.sh/resource-policy".into(), "keep".into())].into());
        defined.push(crd);
    }
    let shipped: Vec<_> = serde_json::from_value(shipped.into())?;
    ensure!(defined == shipped, "{CHART}/files/crds.yaml is stale; run `make crds`");
    Ok(())
}

#[test]
fn the_charts_pass_lint_and_have_the_version_of_the_programs() -> Result<()> {
    for (chart, required) in [
        (CHART, "image.repository=r,clusterName=c"),
        ("packaging/helm/drover-agent", "image.repository=r"),
    ] {
        output(tool("chart", "helm")?.args(["lint", "--strict", chart, "--set", required]))?;
        let described: Value = serde_saphyr::from_str(&read(&format!("{chart}/Chart.yaml"))?)?;
        assert_eq!(
            [&described["version"], &described["appVersion"]],
            [env!("CARGO_PKG_VERSION"); 2]
        );
    }
    Ok(())
}

#[test]
fn a_missing_misspelt_or_impossible_value_is_refused_by_name() {
    for (setting, named) in [
        ("clusterName=", "clusterName"),
        ("replica=3", "replica"),
        ("agents.port=70000", "port"),
        ("queueUrl=my-queue", "queueUrl"),
    ] {
        let error = format!("{:#}", render(setting).unwrap_err());
        assert!(
            error.split_once("schema").is_some_and(|(_, faults)| faults.contains(named)),
            "{error}"
        );
    }
}

#[test]
fn the_monitoring_objects_hold_the_checked_files() -> Result<()> {
    let objects = render(
        "monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true,monitoring.labels.release=kps",
    )?;
    let find = |kind: &str| {
        objects
            .iter()
            .find(|it| it["kind"] == kind && it["metadata"]["labels"]["release"] == "kps")
            .context(kind.to_owned())
    };
    let alerts: Value = serde_saphyr::from_str(&read(&format!("{CHART}/files/alerts.yaml"))?)?;
    assert_eq!(find("PrometheusRule")?["spec"], alerts);
    assert_eq!(
        find("ConfigMap")?["data"]["drover.json"],
        read(&format!("{CHART}/files/dashboard.json"))?
    );
    assert_eq!(
        find("ServiceMonitor")?["spec"]["endpoints"],
        json!([{"port": "http", "path": "/metrics"}])
    );
    Ok(())
}

/// Runs the real coordinator as a kubelet would run this pod: with its arguments, its variables and
/// its account's token. It listens on the Service's own address, which here is on loopback.
fn run_pod(sandbox: &Rig, pod: &Pod) -> Result<Process> {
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
    let mut command = sandbox.command("drover-coordinator")?;
    for variable in container.env.iter().flatten() {
        command.env(&variable.name, variable.value.as_deref().unwrap_or(name));
    }
    command
        .args(container.args.iter().flatten())
        .env("KUBECONFIG", kubeconfig)
        .env("DROVER_AGENT_LISTEN", agent_address(sandbox)?)
        .env("DROVER_HTTP_LISTEN", format!("127.0.0.1:{}", free_port()?));
    Process::spawn(&mut command, &sandbox.logs().join(format!("{name}.log")))
}

fn agent_address(sandbox: &Rig) -> Result<String> {
    kubectl(
        sandbox,
        "get service drover-agents -o jsonpath={.spec.clusterIP}:{.spec.ports[0].port}",
    )
}

async fn wait_until_selected(sandbox: &Rig, pod: &Pod) -> Result<()> {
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

#[tokio::test]
async fn the_chart_runs_a_cluster_and_can_be_removed_and_put_back_with_no_node_lost() -> Result<()>
{
    let sandbox = drover_e2e::start(Settings { coordinator: false, ..Settings::default() }).await?;
    as_before_installing(&sandbox)?;
    for _ in 0..2 {
        sandbox.launch_standalone("m5.large").await?;
    }
    kubectl(&sandbox, "label namespace drover pod-security.kubernetes.io/enforce=restricted")?;
    let values = format!(
        "--set clusterName={CLUSTER},image.repository=registry.test/drover,queueUrl={}",
        sandbox.aws.queue_url()
    );
    helm(&sandbox, &format!("install drover {CHART} {values}"))?;
    let ours = "app.kubernetes.io/name=drover-coordinator";
    let pods = sandbox.wait_for_pods(ours, 2).await?;
    assert_ne!(sandbox.instance_of(&pods[0])?.id, sandbox.instance_of(&pods[1])?.id);

    let mut first = run_pod(&sandbox, &pods[0])?;
    wait_until_selected(&sandbox, &pods[0]).await?;
    let second = run_pod(&sandbox, &pods[1])?;
    // A new node is opened only once its agent has reported, through the Service's address.
    let web = deployment("web", 1, "1") + "      nodeSelector: {drover.dev/nodepool: default}\n";
    sandbox.apply_all(&[&web, NODE_CLASS, &pool("default", false)]).await?;
    sandbox.wait_for_pods("app=web", 1).await?;

    first.signal(Signal::SIGTERM)?;
    wait_until_selected(&sandbox, &pods[1]).await?;
    let log =
        sandbox.logs().join(format!("{}.log", pods[0].metadata.name.clone().unwrap_or_default()));
    for line in std::fs::read_to_string(log)?.lines() {
        let entry: Value = serde_json::from_str(line).context(line.to_owned())?;
        assert!(
            entry["message"].as_str().is_some_and(|text| !text.contains("forbidden")),
            "{line}"
        );
    }

    let (address, instances) = (agent_address(&sandbox)?, sandbox.own_instances());
    drop(second);
    helm(&sandbox, "uninstall drover")?;
    sandbox.wait_for_pods(ours, 0).await?;
    helm(&sandbox, &format!("install drover {CHART} {values}"))?;
    let pod = sandbox.wait_for_pods(ours, 2).await?.remove(0);
    let _third = run_pod(&sandbox, &pod)?;
    wait_until_selected(&sandbox, &pod).await?;
    sandbox.cluster.scale("web", 2).await?;
    sandbox.wait_for_pods("app=web", 2).await?;
    assert_eq!(agent_address(&sandbox)?, address);
    assert!(sandbox.aws.instance(&instances[0].id)?.is_live());
    assert!(!sandbox.cluster.list::<NodeClaim>().await?.iter().any(NodeClaim::is_leaving));

    helm(
        &sandbox,
        &format!(
            "upgrade drover {CHART} {values},agents.loadBalancer.enabled=true,monitoring.dashboard=true"
        ),
    )?;
    assert_eq!(
        kubectl(&sandbox, "get service drover-agents -o jsonpath={.spec.type}")?,
        "LoadBalancer"
    );
    sandbox.finish()
}

/// The steps under "Remove drover and keep its nodes" in the manual.
#[tokio::test]
async fn the_documented_removal_leaves_nodes_running_and_nothing_stuck() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.apply_all(&[&deployment("web", 1, "1"), NODE_CLASS, &pool("default", false)]).await?;
    let node = sandbox.wait_until_settled(1).await?.remove(0).node_name;
    sandbox.wait_for_pods("app=web", 1).await?;
    sandbox.kill_coordinator();

    let manual = read("docs/upgrade.md")?;
    let (_, steps) = manual.split_once("# Let go of the nodes").context("the steps are gone")?;
    let kubectl_folder = drover_sandbox::third_party("kubernetes", "kubectl")?.with_file_name("");
    let mut shell =
        drover_sandbox::isolated_command("/bin/bash".as_ref(), sandbox.cluster.folder());
    shell
        .env("KUBECONFIG", sandbox.cluster.kubeconfig())
        .env("PATH", format!("{}:/usr/bin:/bin", kubectl_folder.display()));
    output(shell.args([
        "-euo",
        "pipefail",
        "-c",
        &format!("#{}", steps.split("```").next().unwrap_or_default()),
    ]))?;

    assert!(!kubectl(&sandbox, "get crd -o name")?.contains("drover"));
    let node = sandbox.cluster.node(&node).await?.metadata;
    assert_eq!(
        (node.finalizers, node.owner_references, node.deletion_timestamp),
        (None, None, None)
    );
    sandbox.cluster.running_pods("app=web", 1).await?;
    sandbox.finish()
}
