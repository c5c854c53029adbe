//! A cluster that an earlier release made, with that release's chart, coordinator and agents.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use drover_api::{NodeClaim, NodePool};
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_sandbox::{CLUSTER, Settings, drover_binary, has_condition, holds_for};
use nix::sys::signal::Signal;
use serde_json::Value;

use crate::coordinator_pod::lead;
use crate::{bare_cluster, command_in, helm, kubectl, output};

const POOLS: [&str; 3] = ["al2023", "bottlerocket", "no-agent"];

/// The uid and the spec or data of all that drover stores.
fn stored(sandbox: &Rig) -> Result<Vec<[Value; 3]>> {
    let kinds = "nodepools.drover.dev,ec2nodeclasses.drover.dev,nodeclaims.drover.dev,noderollouts.drover.dev";
    let mut list: Value =
        serde_json::from_str(&kubectl(sandbox, &format!("get {kinds} -o json"))?)?;
    let ca = serde_json::from_str(&kubectl(sandbox, "get secret drover-ca -o json")?)?;
    let objects = list["items"].as_array_mut().context("there is no list")?;
    objects.push(ca);
    Ok(objects
        .iter_mut()
        .map(|it| [it["metadata"]["uid"].take(), it["spec"].take(), it["data"].take()])
        .collect())
}

fn instance_ids(sandbox: &Rig) -> Vec<String> {
    sandbox.own_instances().into_iter().map(|it| it.id).collect()
}

#[tokio::test]
#[ignore = "needs make test-upgrade"]
async fn an_earlier_release_is_upgraded_with_no_node_replaced_and_no_object_lost() -> Result<()> {
    let release = PathBuf::from(std::env::var("DROVER_RELEASE")?);
    let agent_binary = Some(release.join("drover-agent"));
    let sandbox = bare_cluster(Settings { agent_binary, ..Settings::default() }).await?;
    let values = format!(
        "clusterName={CLUSTER},image.repository=registry.test/drover,queueUrl={}",
        sandbox.aws.queue_url()
    );
    helm(
        &sandbox,
        &format!(
            "install drover {}/source/packaging/helm/drover --set {values}",
            release.display()
        ),
    )?;
    let mut old = lead(&sandbox, &release.join("drover-coordinator")).await?;
    let classes = [
        NODE_CLASS.to_owned(),
        NODE_CLASS.replace("al2023", "bottlerocket"),
        format!("{NODE_CLASS}  agent: {{enabled: false}}\n"),
    ];
    for (name, class) in POOLS.into_iter().zip(classes) {
        let app = deployment(name, 2, "1")
            + &format!("      nodeSelector: {{drover.dev/nodepool: {name}}}\n");
        let objects = [class, pool(name, name == "al2023"), app].join("\n---\n");
        sandbox.cluster.apply(&objects.replace("name: default", &format!("name: {name}"))).await?;
    }
    for name in POOLS {
        sandbox.wait_for_pods(&format!("app={name}"), 2).await?;
    }
    // A release that opens nodes before their add-ons are in buys too many, and then removes them.
    let has_no_spare_node = async || {
        let counts =
            (sandbox.cluster.list::<NodeClaim>().await?.len(), instance_ids(&sandbox).len());
        ensure!(counts == (6, 6), "the claims and instances number {counts:?}");
        Ok(())
    };
    sandbox.wait_for("one node for each pod", has_no_spare_node).await?;
    // The rollout is over once it is aborted, and stays as history.
    let old_cli = || command_in(&sandbox, &release.join("drover"));
    kubectl(
        &sandbox,
        r#"patch nodepools.drover.dev al2023 --type merge -p {"spec":{"disruption":{"budgets":[{"nodes":"0"}]}}}"#,
    )?;
    output(old_cli()?.args(["rollout", "start", "al2023", "--all"]))?;
    output(old_cli()?.args(["rollout", "abort", "al2023"]))?;
    kubectl(
        &sandbox,
        r#"patch nodepools.drover.dev al2023 --type merge -p {"spec":{"disruption":{"budgets":[]}}}"#,
    )?;
    let (objects, instances) = (stored(&sandbox)?, instance_ids(&sandbox));
    assert_eq!((objects.len(), instances.len()), (14, 6));

    helm(
        &sandbox,
        "upgrade drover packaging/helm/drover --reset-then-reuse-values --set image.tag=next",
    )?;
    old.signal(Signal::SIGTERM)?;
    let _new = lead(&sandbox, &drover_binary("drover-coordinator")?).await?;
    let is_well = async || {
        let report = sandbox.drover(&["doctor"]).await?;
        ensure!(report.contains("2 agents connected, and none missing"), "{report}");
        for name in POOLS {
            has_condition(&sandbox.cluster.get::<NodePool>(name).await?, "RolledOut", "True")?;
        }
        Ok(())
    };
    sandbox.wait_for("the old agents to connect, and every node to be current", is_well).await?;
    let is_untouched = async || {
        ensure!(!sandbox.cluster.list::<NodeClaim>().await?.iter().any(NodeClaim::is_leaving));
        ensure!(stored(&sandbox)? == objects && instance_ids(&sandbox) == instances);
        Ok(())
    };
    holds_for(Duration::from_secs(90), "all is as it was", is_untouched).await?;
    sandbox.cluster.scale("al2023", 3).await?;
    sandbox.wait_for_pods("app=al2023", 3).await?;
    assert_eq!(instance_ids(&sandbox).len(), 7);
    sandbox.finish()
}
