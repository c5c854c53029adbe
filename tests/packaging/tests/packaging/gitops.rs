//! The health checks for Argo CD and Flux, on the objects that a coordinator really writes.

use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use drover_api::expression::{self, Expression};
use drover_api::{EC2NodeClass, NodePool};
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_sandbox::Settings;
use serde_json::{Value, json};

use crate::{kubectl, output, read};

const OTHER_KINDS: &str = "
apiVersion: drover.dev/v1
kind: NodeOverlay
metadata: {name: default}
spec: {requirements: [], priceAdjustment: '-10%'}
---
apiVersion: drover.dev/v1
kind: DisruptionPause
metadata: {name: default}
spec: {reason: a freeze}
---
apiVersion: drover.dev/v1
kind: Commitment
metadata: {name: default}
spec: {type: ComputeSavingsPlan, dollarsPerHour: 1}
";

fn by_argo_cd(object: &Value) -> Result<String> {
    let config: Value = serde_saphyr::from_str(&read("examples/argocd-cm.yaml")?)?;
    let text = config["data"]["resource.customizations"].as_str().context("it is not text")?;
    let checks: Value = serde_saphyr::from_str(text)?;
    let check = checks["drover.dev/*"]["health.lua"].as_str().context("there is no check")?;
    // Argo CD leaves out most of Lua's library.
    let script = "local check = assert(loadstring(os.getenv('CHECK')))
        setfenv(check, {ipairs = ipairs, obj = require('cjson').decode(os.getenv('OBJECT'))})
        print(check().status)";
    let mut lua = Command::new("lua5.1");
    output(lua.args(["-e", script]).env("CHECK", check).env("OBJECT", object.to_string()))
}

/// In Argo CD's words. Flux takes the first expression that holds.
fn by_flux(object: &Value) -> Result<&'static str> {
    let page = read("docs/gitops.md")?;
    let block = page.split("```").find_map(|it| it.strip_prefix("yaml\n")).context("no YAML")?;
    let check = &serde_saphyr::from_str::<Value>(block)?["healthCheckExprs"][0];
    for (key, health) in
        [("inProgress", "Progressing"), ("failed", "Degraded"), ("current", "Healthy")]
    {
        let text = check[key].as_str().with_context(|| format!("{key} is missing"))?;
        let fields = object.as_object().into_iter().flatten();
        let variables = fields.map(|(name, it)| Ok((name.as_str(), kube_cel::cel::to_value(it)?)));
        let expression = Expression::compile(text).map_err(|error| anyhow!("{key}: {error}"))?;
        let value = expression.evaluate(variables.collect::<Result<Vec<_>>>()?);
        if value.map_err(|error| anyhow!("{key}: {error}"))? == expression::Value::Bool(true) {
            return Ok(health);
        }
    }
    Ok("Progressing")
}

fn get(sandbox: &Rig, kind: &str) -> Result<Value> {
    Ok(serde_json::from_str(&kubectl(sandbox, &format!("get {kind}.drover.dev/default -o json"))?)?)
}

async fn expect(sandbox: &Rig, kind: &str, health: &str) -> Result<()> {
    let both_agree = async || {
        let object = get(sandbox, kind)?;
        let argo_cd = by_argo_cd(&object)?;
        ensure!(argo_cd == health, "Argo CD says {argo_cd} of {}", object["status"]);
        if kind == "nodepool" {
            let flux = by_flux(&object)?;
            ensure!(flux == health, "Flux says {flux} of {}", object["status"]);
        }
        Ok(())
    };
    sandbox.wait_for(&format!("the {kind} to be {health}"), both_agree).await
}

#[tokio::test]
#[ignore = "needs make test-root, which installs Lua"]
async fn both_checks_follow_a_pool_through_a_roll_that_fails_and_is_reverted() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.cluster.apply(&pool("default", false)).await?;
    expect(&sandbox, "nodepool", "Degraded").await?;

    sandbox.apply_all(&[NODE_CLASS, &deployment("web", 1, "1")]).await?;
    sandbox.wait_for_pods("app=web", 1).await?;
    sandbox.wait_for_last_good("default").await?;
    expect(&sandbox, "nodepool", "Healthy").await?;
    expect(&sandbox, "ec2nodeclass", "Healthy").await?;

    // What the coordinator said of an earlier version must not count.
    sandbox.kill_coordinator();
    let edit = json!({"spec": {"rollout": {"bakeTime": "2s"}}});
    sandbox.cluster.patch::<NodePool>("default", edit).await?;
    expect(&sandbox, "nodepool", "Progressing").await?;
    sandbox.start_coordinator_with(&["--start-timeout=30s"]).await?;
    expect(&sandbox, "nodepool", "Healthy").await?;

    let bad = sandbox.aws.add_image("bad", "x86_64", Default::default());
    sandbox.aws.break_image(&bad);
    let edit = json!({"spec": {"amiFamily": "AL2023", "amiSelectorTerms": [{"id": bad}]}});
    sandbox.cluster.patch::<EC2NodeClass>("default", edit).await?;
    expect(&sandbox, "nodepool", "Progressing").await?;
    expect(&sandbox, "nodepool", "Degraded").await?;

    sandbox.cluster.apply(NODE_CLASS).await?;
    expect(&sandbox, "nodepool", "Healthy").await?;
    sandbox.cluster.apply(OTHER_KINDS).await?;
    for kind in ["nodeoverlay", "commitment", "disruptionpause"] {
        expect(&sandbox, kind, "Healthy").await?;
    }
    sandbox.finish()
}
