//! Follows docs/commitments.md: a Savings Plan stays in use through a roll, a spot storm and a
//! scale-down.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drover_api::commitment::Commitment;
use drover_api::nodeclaim::CapacityType;
use drover_e2e::{NODE_CLASS, Rig, deployment};
use drover_sandbox::Settings;
use drover_sandbox::Via;
use serde_json::{Value, json};

const PAGE: &str = include_str!("../../../../docs/commitments.md");

async fn wait_for_full_use(sandbox: &Rig, pods: usize) -> Result<()> {
    sandbox.wait_for_pods("app=web", pods).await?;
    let is_full = async || {
        let (all, nodes) = (sandbox.cluster.list::<Commitment>().await?, sandbox.own_instances());
        let used = all.first().and_then(|it| it.status.as_ref()?.used_percentage);
        let on_demand =
            nodes.iter().filter(|it| it.capacity_type == CapacityType::OnDemand).count();
        ensure!(
            (used, on_demand, nodes.len()) == (Some(100), 2, pods),
            "{used:?}% by {on_demand} of {} nodes",
            nodes.len()
        );
        Ok(())
    };
    sandbox.wait_for("the plan to be in full use, and the rest spot", is_full).await
}

#[tokio::test]
async fn a_savings_plan_is_in_full_use_after_a_roll_a_spot_storm_and_a_scale_down() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.aws.buy_savings_plan(5.0, 0.25);
    let printed = tokio::process::Command::from(sandbox.command("drover-coordinator")?)
        .arg("commitments")
        .output()
        .await?;
    ensure!(printed.status.success(), "{}", String::from_utf8_lossy(&printed.stderr));
    let printed = String::from_utf8(printed.stdout)?;
    assert!(printed.contains("discountPercentage: 25"), "{printed}");
    // Two m5.large at the plan's true rate, which the coordinator has to read for itself.
    let trimmed = printed
        .replace("dollarsPerHour: 5.0", "dollarsPerHour: 0.144")
        .replace("discountPercentage: 25", "discountPercentage: 1");
    sandbox.cluster.apply(&trimmed).await?;
    let has_rates = async || {
        let it = sandbox.cluster.list::<Commitment>().await?.pop().context("no Commitment")?;
        it.status.and_then(|it| it.rates.get("m5.large").copied()).context("no rates")
    };
    assert_eq!(sandbox.wait_for("the plan's rates", has_rates).await?, 0.072);

    let pool = PAGE
        .split("```yaml\n")
        .filter_map(|it| it.split("```").next())
        .find(|it| it.contains("kind: NodePool"));
    let pool = pool.context("the page has no pool")?.trim_end().replace("\n   ", "\n")[3..]
        .to_owned()
        + "\n"
        + "        - {key: node.kubernetes.io/instance-type, operator: In, values: [m5.large]}\n  rollout: {bakeTime: 1s, maxSurge: 4}\n  disruption: {budgets: []}\n";
    sandbox.apply_all(&[NODE_CLASS, &pool, &deployment("web", 4, "1")]).await?;
    wait_for_full_use(&sandbox, 4).await?;

    let before = sandbox.own_instances();
    let change = json!({"spec": {"template": {"metadata": {"labels": {"a": "b"}}}}});
    sandbox.cluster.patch::<drover_api::NodePool>("default", change).await?;
    for old in &before {
        let is_gone = async || {
            ensure!(sandbox.own_instances().iter().all(|it| it.id != old.id));
            Ok(())
        };
        sandbox.wait_for("a node to be rolled", is_gone).await?;
    }
    wait_for_full_use(&sandbox, 4).await?;

    let mut spot = sandbox.own_instances();
    spot.retain(|it| it.capacity_type == CapacityType::Spot);
    spot.iter()
        .try_for_each(|it| sandbox.aws.spot_notice(&it.id, Via::Both, Duration::from_secs(30)))?;
    let has_passed = async || {
        ensure!(sandbox.own_instances().iter().all(|it| spot.iter().all(|old| old.id != it.id)));
        Ok(())
    };
    sandbox.wait_for("the storm to pass", has_passed).await?;
    wait_for_full_use(&sandbox, 4).await?;

    sandbox.cluster.scale("web", 2).await?;
    wait_for_full_use(&sandbox, 2).await?;
    sandbox.wait_until_settled(2).await?;

    let costs: Value =
        serde_json::from_str(&sandbox.drover(&["cost", "--by", "namespace", "-o", "json"]).await?)?;
    let rows = costs["rows"].as_array().context("no rows")?;
    let spent: f64 = rows
        .iter()
        .chain([&json!({"perHour": costs["idlePerHour"]})])
        .filter_map(|it| it["perHour"].as_f64())
        .sum();
    let bill = costs["billPerHour"].as_f64().context("no bill")?;
    assert!(
        rows[0]["name"] == "default"
            && (spent - bill).abs() < 1e-9
            && (0.144..0.155).contains(&bill),
        "{costs}"
    );
    let is_measured = async || {
        let metrics = sandbox.coordinator_get("/metrics").await?;
        ensure!(
            metrics
                .lines()
                .any(|it| it.starts_with("drover_commitment_used_ratio") && it.ends_with(" 1.0"))
        );
        Ok(())
    };
    sandbox.wait_for("the metrics to agree", is_measured).await?;
    sandbox.finish()
}
