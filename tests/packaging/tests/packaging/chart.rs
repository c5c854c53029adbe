//! The coordinator's chart, from its installation to its removal.

use anyhow::{Context, Result, ensure};
use drover_api::NodeClaim;
use drover_e2e::{NODE_CLASS, deployment, pool};
use drover_sandbox::{CLUSTER, Settings};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::coordinator_pod::{PODS, agent_address, run_pod, wait_until_selected};
use crate::{CHART, bare_cluster, helm, kubectl, output, read, tool};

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

#[tokio::test]
async fn the_chart_runs_a_cluster_and_can_be_removed_and_put_back_with_no_node_lost() -> Result<()>
{
    let sandbox = bare_cluster(Settings::default()).await?;
    kubectl(&sandbox, "label namespace drover pod-security.kubernetes.io/enforce=restricted")?;
    let values = format!(
        "--set clusterName={CLUSTER},image.repository=registry.test/drover,queueUrl={}",
        sandbox.aws.queue_url()
    );
    helm(&sandbox, &format!("install drover {CHART} {values}"))?;
    let pods = sandbox.wait_for_pods(PODS, 2).await?;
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
    sandbox.wait_for_pods(PODS, 0).await?;
    helm(&sandbox, &format!("install drover {CHART} {values}"))?;
    let pod = sandbox.wait_for_pods(PODS, 2).await?.remove(0);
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
