//! The alerts and the dashboard, against promtool and against what a coordinator really serves.

use anyhow::{Result, ensure};
use drover_e2e::{NODE_CLASS, deployment, pool};
use drover_sandbox::Settings;
use regex::Regex;
use serde_json::{Value, json};

use crate::{kubectl, output, read, tool};

const ALERTS: &str = "packaging/helm/drover/files/alerts.yaml";
const DASHBOARD: &str = "packaging/helm/drover/files/dashboard.json";

#[test]
#[ignore = "needs make test-root, which fetches promtool"]
fn each_alert_fires_when_it_should_and_a_healthy_cluster_is_quiet() -> Result<()> {
    output(tool("promtool", "promtool")?.args(["check", "rules", ALERTS]))?;
    output(tool("promtool", "promtool")?.args(["test", "rules", "tests/packaging/alerts.yaml"]))?;
    let cases = read("tests/packaging/alerts.yaml")?;
    for alert in Regex::new(r"alert: (\w+)")?.captures_iter(&read(ALERTS)?) {
        assert!(cases.contains(&alert[1]), "{} has no test", &alert[1]);
    }
    Ok(())
}

#[test]
#[ignore = "needs make test-root, which fetches promtool"]
fn every_query_of_the_dashboard_is_promql() -> Result<()> {
    let dashboard: Value = serde_json::from_str(&read(DASHBOARD)?)?;
    let panels = dashboard["panels"].as_array().into_iter().flatten();
    let targets = panels.flat_map(|panel| panel["targets"].as_array().into_iter().flatten());
    let rules: Vec<_> = targets
        .enumerate()
        .map(|(index, it)| json!({"record": format!("q{index}"), "expr": it["expr"]}))
        .collect();
    assert!(!rules.is_empty());
    let file = tempfile::NamedTempFile::new()?;
    serde_json::to_writer(&file, &json!({"groups": [{"name": "dashboard", "rules": rules}]}))?;
    output(tool("promtool", "promtool")?.args(["check", "rules"]).arg(file.path())).map(drop)
}

#[tokio::test]
async fn a_coordinator_serves_every_metric_that_is_documented_or_queried() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let budget = "{apiVersion: policy/v1, kind: PodDisruptionBudget, metadata: {name: web}, spec: {maxUnavailable: 0, selector: {matchLabels: {app: web}}}}";
    sandbox
        .apply_all(&[
            &deployment("web", 1, "1"),
            &deployment("huge", 3, "64"),
            budget,
"{apiVersion: drover.dev/v1, kind: Commitment, metadata: {name: plan}, spec: {type: ComputeSavingsPlan, dollarsPerHour: 0.01}}",
            NODE_CLASS,
            &pool("default", false),
        ])
        .await?;
    sandbox.wait_for_pods("app=web", 1).await?;
    sandbox.wait_until_settled(1).await?;
    let serves = async |lines: &[&str]| {
        let all_are_there = async || {
            let text = format!("\n{}", sandbox.coordinator_get("/metrics").await?);
            let missing: Vec<_> =
                lines.iter().filter(|line| !text.contains(&format!("\n{line}"))).collect();
            ensure!(missing.is_empty(), "{missing:?} are not in {text}");
            Ok(())
        };
        sandbox.wait_for("the metrics", all_are_there).await
    };
    serves(&[
        "drover_leader 1\n",
        "drover_nodes{pool=\"default\",capacity_type=\"on-demand\",phase=\"Running\"} 1\n",
        "drover_launches_total{capacity_type=\"on-demand\"} 1\n",
        "drover_node_start_duration_seconds_count 1\n",
        "drover_pods{state=\"unschedulable\"} 3\n",
        "drover_agents{state=\"healthy\"} 1\n",
    ])
    .await?;

    sandbox.aws.set_quota(drover_api::CapacityType::OnDemand, 2);
    kubectl(&sandbox, "delete nodeclaims.drover.dev --all --wait=false")?;
    serves(&["drover_departures_total{reason=\"Deleted\"} 1\n"]).await?;
    let texts = [read(ALERTS)?, read(DASHBOARD)?, read("docs/monitoring.md")?].concat();
    let names = Regex::new(r"\bdrover_[a-z_]+")?;
    let names = names.find_iter(&texts).map(|name| name.as_str());
    serves(&names.filter(|name| !name.starts_with("drover_agent_")).collect::<Vec<_>>()).await?;
    sandbox.finish()
}
