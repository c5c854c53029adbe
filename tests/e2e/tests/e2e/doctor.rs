//! `drover doctor`, with each thing that it checks broken in turn. The agents' port needs the
//! chart, and is broken in the test of the installation.

use anyhow::{Context, Result, ensure};
use drover_api::{CapacityType, NodeClaim};
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_sandbox::{ALWAYS, Aws, Mistake, Settings, ZONES, isolated_command};
use serde_json::Value;

/// In place of the chart's. The sandbox's nodes have the agent in their machine image.
const AGENTS: &str = "
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: agents}
spec:
  selector: {matchLabels: {drover.dev/agent-revision: a}}
  template:
    metadata: {labels: {drover.dev/agent-revision: a}}
    spec: {containers: [{name: a, image: a}], nodeSelector: {drover.dev/agent: service}}
";

/// `VERDICT CHECK: MESSAGE; FIX` of each warning and failure.
async fn complaints(sandbox: &Rig) -> Result<Vec<String>> {
    let mut command = tokio::process::Command::from(sandbox.command("drover")?);
    let ran = command.args(["doctor", "-o", "json"]).output().await?;
    let checks: Vec<Value> = serde_json::from_slice(&ran.stdout)
        .with_context(|| String::from_utf8_lossy(&ran.stderr).into_owned())?;
    let mut complaints = Vec::new();
    for check in &checks {
        for finding in check["findings"].as_array().context("a check has no findings")? {
            let [verdict, name, message, fix] =
                [&finding["verdict"], &check["name"], &finding["message"], &finding["fix"]]
                    .map(|it| it.as_str().unwrap_or_default());
            if ["warning", "failed"].contains(&verdict) {
                complaints.push(format!("{verdict} {name}: {message}; {fix}"));
            }
        }
    }
    assert_eq!(ran.status.success(), !complaints.iter().any(|it| it.starts_with("failed")));
    Ok(complaints)
}

/// Waits until there is a complaint, and each starts with `start` and holds `words`.
async fn expect(sandbox: &Rig, start: &str, words: &str) -> Result<()> {
    let is_found = async || {
        let all = complaints(sandbox).await?;
        ensure!(
            !all.is_empty() && all.iter().all(|it| it.starts_with(start) && it.contains(words)),
            "{all:?}"
        );
        Ok(())
    };
    sandbox.wait_for(&format!("{start} with {words}"), is_found).await
}

#[tokio::test]
async fn each_fault_of_an_account_is_found_with_its_fix_before_a_node_is_bought() -> Result<()> {
    type Breakage = fn(&Aws);
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.apply_all(&[NODE_CLASS, &pool("default", true)]).await?;
    expect(&sandbox, "warning agents", "no DaemonSet brings the agent").await?;
    sandbox.cluster.apply(AGENTS).await?;
    let is_well = async || {
        let all = complaints(&sandbox).await?;
        ensure!(all.is_empty(), "{all:?}");
        Ok(())
    };
    sandbox.wait_for("no complaint", is_well).await?;
    let cases: [(Breakage, &str, &str); 13] = [
        (
            |aws| aws.fail_calls("CreateFleet", "UnauthorizedOperation", ALWAYS),
            "failed permissions",
            "ec2:CreateFleet",
        ),
        (
            |aws| aws.fail_calls("RunInstances", "UnauthorizedOperation", ALWAYS),
            "failed permissions",
            "ec2:RunInstances",
        ),
        (
            |aws| aws.misconfigure(Mistake::NoAccessEntry),
            "failed access entry",
            "create-access-entry --cluster-name sandbox",
        ),
        (|aws| aws.fill_subnet(ZONES[1]), "warning subnets", "0 free addresses in us-east-1b"),
        (|aws| ZONES.iter().for_each(|it| aws.fill_subnet(it)), "failed subnets", "add a subnet"),
        (
            |aws| aws.misconfigure(Mistake::ApiServerClosed),
            "failed security groups",
            "--protocol tcp --port 443",
        ),
        (
            |aws| aws.misconfigure(Mistake::NoSpotRole),
            "failed spot role",
            "create-service-linked-role",
        ),
        (|aws| aws.misconfigure(Mistake::DiskKeyDisabled), "failed disk key", "enable-key"),
        (
            |aws| {
                aws.misconfigure(Mistake::DiskKeyDisabled);
                aws.fail_calls("DescribeKey", "AccessDeniedException", ALWAYS)
            },
            "failed disk key",
            "KmsKeyArns",
        ),
        (
            |aws| aws.misconfigure(Mistake::RuleDisabled),
            "failed queue",
            "Spot Instance Interruption Warning",
        ),
        (|aws| aws.misconfigure(Mistake::NoQueuePolicy), "failed queue", "events.amazonaws.com"),
        (|aws| aws.set_quota(CapacityType::Spot, 1), "failed quotas", "--quota-code L-34B43A08"),
        (
            |aws| aws.fail_calls("GetRole", "AccessDenied", ALWAYS),
            "warning spot role",
            "not checked",
        ),
    ];
    for (break_it, start, words) in cases {
        break_it(&sandbox.aws);
        expect(&sandbox, start, words).await?;
        sandbox.aws.clear_faults();
    }
    let either = pool("default", true).replace("[spot]", "[spot, on-demand]");
    sandbox.cluster.apply(&either).await?;
    sandbox.aws.set_quota(CapacityType::Spot, 1);
    expect(&sandbox, "warning quotas", "fall back").await?;
    sandbox.aws.set_quota(CapacityType::OnDemand, 1);
    expect(&sandbox, "failed quotas", "no more can be launched").await?;
    assert!(sandbox.aws.instances().is_empty());
    sandbox.finish()
}

#[tokio::test]
async fn a_rival_a_class_that_is_not_ready_and_a_dead_coordinator_are_found() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let nowhere = "      nodeSelector: {nowhere: 'true'}\n";
    let rival = deployment("rival", 1, "1").replace("/app", "/cluster-autoscaler:v1") + nowhere;
    sandbox.apply_all(&[AGENTS, NODE_CLASS, &pool("default", false), &rival]).await?;
    expect(&sandbox, "warning rivals", "scale deployment rival --replicas 0").await?;
    sandbox.cluster.delete(&rival).await?;

    let reader = |name, variable| {
        let env =
            format!("env: [{{name: {variable}, value: https://sqs.test/1/drover}}], resources");
        deployment(name, 1, "1").replace("resources", &env) + nowhere
    };
    let readers = [reader("own", "DROVER_QUEUE_URL"), reader("handler", "QUEUE_URL")].join("---");
    sandbox.cluster.apply(&readers).await?;
    expect(&sandbox, "failed rivals", "default/handler reads drover's queue").await?;
    sandbox.cluster.delete(&readers).await?;

    let lost = NODE_CLASS.replace("default", "lost").replace("sandbox", "other");
    sandbox.cluster.apply(&lost).await?;
    expect(&sandbox, "failed pools", "EC2NodeClass lost").await?;
    sandbox.cluster.delete(&lost).await?;

    sandbox.kill_coordinator();
    expect(&sandbox, "failed coordinator", "logs deployment/drover-coordinator").await?;
    sandbox.finish()
}

#[tokio::test]
async fn a_node_that_never_joins_shows_its_console_and_the_bundle_holds_no_secret() -> Result<()> {
    const SECRET: &str = "hunter2";
    let coordinator_args = vec!["--start-timeout=40s".to_owned()];
    let sandbox = drover_e2e::start(Settings { coordinator_args, ..Settings::default() }).await?;
    sandbox.aws.break_image("*");
    let class = format!("{NODE_CLASS}  userData: \"#!/bin/sh\\necho {SECRET}\"\n");
    let unusable = format!(
        "{}  userData: 'token = {SECRET}'\n",
        NODE_CLASS.replace("default", "bad").replace("al2023", "bottlerocket")
    );
    let web = deployment("web", 1, "1")
        .replace("resources", &format!("env: [{{name: A, value: {SECRET}}}], resources"));
    sandbox.apply_all(&[&class, &unusable, &pool("default", false), &web]).await?;
    let console = async || {
        let claims = sandbox.cluster.list::<NodeClaim>().await?;
        claims.iter().find_map(|it| it.state().console_output.clone()).context("none has it")
    };
    let console = sandbox.wait_for("a claim to get its console output", console).await?;
    assert!(console.ends_with("[FAILED] Failed to start kubelet.service."), "{console}");
    assert!(complaints(&sandbox).await?.iter().any(|it| it.contains(".status.consoleOutput")));
    let is_kept = async || {
        let events = sandbox.cluster.events("default-").await?;
        ensure!(events.contains(&format!("ConsoleOutput: {console}")), "{events:?}");
        Ok(())
    };
    sandbox.wait_for("an Event to quote it", is_kept).await?;

    // It fails for the unusable class, and writes the bundle all the same.
    assert!(sandbox.drover(&["doctor", "--bundle"]).await.is_err());
    let mut tar = isolated_command("tar".as_ref(), sandbox.cluster.folder());
    let ran = tar.args(["-xvzOf", "drover-bundle.tar.gz"]).output()?;
    let (names, text) = (String::from_utf8(ran.stderr)?, String::from_utf8(ran.stdout)?);
    let expected =
        ["about", "doctor", "snapshot", "events"].map(|it| format!("drover-bundle/{it}.json"));
    assert_eq!(names.lines().collect::<Vec<_>>(), expected);
    for secret in [SECRET, "PRIVATE KEY", "kubelet.service", &sandbox.aws.secret_key()] {
        assert!(!text.contains(secret), "it holds {secret}");
    }
    sandbox.finish()
}
