//! Rolls and consolidation, with the real scheduler, eviction API and command line.

use std::cell::Cell;
use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use drover_api::nodeclaim::Phase;
use drover_api::rollout::RolloutPhase;
use drover_api::{EC2NodeClass, NodeClaim, NodePool, NodeRollout, labels};
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_sandbox::{GpuDefect, GpuFault, Settings, is_running};
use k8s_openapi::api::core::v1::Node;
use serde_json::{Value, json};

const POD_BUDGET: &str = "
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: web}}}
";

/// The pool "p" with this spec merged over it, and one pod of "web" to each of its nodes.
async fn start(nodes: u32, spec: Value, settings: Settings) -> Result<Rig> {
    let sandbox = drover_e2e::start(settings).await?;
    sandbox.apply_all(&[NODE_CLASS, &pool("p", false)]).await?;
    edit_pool(&sandbox, json!({"rollout": {"bakeTime": "2s"}, "disruption": {"budgets": null}}))
        .await?;
    edit_pool(&sandbox, spec).await?;
    sandbox.apply_all(&[&deployment("web", nodes, "1"), POD_BUDGET]).await?;
    sandbox.wait_for_pods("app=web", nodes as usize).await?;
    sandbox.wait_for_last_good("p").await?;
    Ok(sandbox)
}

async fn edit_pool(sandbox: &Rig, spec: Value) -> Result<()> {
    sandbox.cluster.patch::<NodePool>("p", json!({"spec": spec})).await.map(drop)
}

fn new_image(sandbox: &Rig, name: &str) -> String {
    sandbox.aws.add_image(name, "x86_64", Default::default())
}

async fn use_image(sandbox: &Rig, id: &str) -> Result<()> {
    let spec = json!({"amiFamily": "AL2023", "amiSelectorTerms": [{"id": id}]});
    sandbox.cluster.patch::<EC2NodeClass>("default", json!({"spec": spec})).await.map(drop)
}

async fn wait_for_phase(sandbox: &Rig, name: &str, phase: RolloutPhase) -> Result<NodeRollout> {
    let reached = async || {
        let rollout = sandbox.cluster.get::<NodeRollout>(name).await?;
        ensure!(
            rollout.state().phase == phase,
            "it is {}: {}",
            rollout.state().phase,
            rollout.state().message
        );
        Ok(rollout)
    };
    sandbox.wait_for(&format!("rollout {name} to be {phase}"), reached).await
}

fn instance_ids(sandbox: &Rig) -> BTreeSet<String> {
    sandbox.own_instances().into_iter().map(|it| it.id).collect()
}

async fn pod_ids(sandbox: &Rig) -> Result<BTreeSet<Option<String>>> {
    Ok(sandbox.cluster.pods("app=web").await?.into_iter().map(|pod| pod.metadata.uid).collect())
}

async fn drover(sandbox: &Rig, arguments: &str) -> Result<String> {
    let mut command = tokio::process::Command::from(sandbox.command("drover")?);
    let output = tokio::time::timeout(
        drover_sandbox::PATIENCE,
        command.args(arguments.split(' ')).kill_on_drop(true).output(),
    )
    .await??;
    ensure!(
        output.status.success(),
        "drover {arguments}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    Ok(String::from_utf8(output.stdout)?)
}

#[tokio::test]
async fn a_roll_keeps_every_budget_and_outlives_a_killed_coordinator() -> Result<()> {
    let sandbox = start(
        4,
        json!({"disruption": {"budgets": [{"nodes": 2}]}, "rollout": {"maxSurge": "100%"}}),
        Settings::default(),
    )
    .await?;
    let image = new_image(&sandbox, "good");
    let (most_leaving, fewest_pods, killed) = (Cell::new(0), Cell::new(4), Cell::new(false));
    use_image(&sandbox, &image).await?;
    let watch_over = async || {
        let claims = sandbox.cluster.list::<NodeClaim>().await?;
        let leaving = claims
            .iter()
            .filter(|it| it.is_leaving() && it.state().phase != Phase::Terminating)
            .count();
        most_leaving.set(most_leaving.get().max(leaving));
        let pods = sandbox.cluster.pods("app=web").await?;
        fewest_pods.set(fewest_pods.get().min(pods.iter().filter(|pod| is_running(pod)).count()));
        if leaving == 2 && !killed.replace(true) {
            sandbox.kill_coordinator();
            sandbox.start_coordinator().await?;
        }
        let rollout = sandbox.cluster.get::<NodeRollout>("p-1").await?;
        ensure!(rollout.state().phase == RolloutPhase::Succeeded, "{}", rollout.state().message);
        Ok(rollout)
    };
    let rollout = sandbox.wait_for("the roll to succeed", watch_over).await?;
    assert_eq!((most_leaving.get(), killed.get(), rollout.state().replaced), (2, true, 4));
    assert!(fewest_pods.get() >= 3);
    assert!(sandbox.wait_until_settled(4).await?.iter().all(|it| it.image_id == image));
    assert_eq!(sandbox.aws.instances().len(), 8, "each node is replaced once");
    sandbox.finish()
}

#[tokio::test]
async fn an_image_that_never_joins_stops_at_the_canary() -> Result<()> {
    let sandbox = start(2, json!({}), Settings::default()).await?;
    let (old, pods, good) = (
        instance_ids(&sandbox),
        pod_ids(&sandbox).await?,
        sandbox.own_instances().remove(0).image_id,
    );
    sandbox.start_coordinator_with(&["--start-timeout=30s"]).await?;
    let bad = new_image(&sandbox, "bad");
    sandbox.aws.break_image(&bad);
    use_image(&sandbox, &bad).await?;
    let rollout = wait_for_phase(&sandbox, "p-1", RolloutPhase::Failed).await?;
    assert!(rollout.state().message.contains("has not joined"), "{}", rollout.state().message);
    sandbox.wait_until_settled(2).await?;
    assert_eq!((instance_ids(&sandbox), pod_ids(&sandbox).await?), (old, pods));

    sandbox.cluster.scale("web", 3).await?;
    assert!(sandbox.wait_until_settled(3).await?.iter().all(|it| it.image_id == good));
    assert_eq!(sandbox.aws.instances().iter().filter(|it| it.image_id == bad).count(), 1);
    sandbox.finish()
}

#[tokio::test]
async fn an_image_with_a_broken_gpu_stops_at_the_canary() -> Result<()> {
    let gpus = json!([
        {"key": labels::INSTANCE_TYPE, "operator": "In", "values": ["g4dn.xlarge"]},
        {"key": labels::CAPACITY_TYPE, "operator": "In", "values": ["on-demand"]},
    ]);
    let settings =
        Settings { agent_config: "[health]\ninterval = \"1s\"".to_owned(), ..Settings::default() };
    let sandbox = start(2, json!({"template": {"spec": {"requirements": gpus}}}), settings).await?;
    let (old, pods) = (instance_ids(&sandbox), pod_ids(&sandbox).await?);
    sandbox.break_next_gpu_instance(GpuDefect::Faulty(GpuFault::Ecc));
    use_image(&sandbox, &new_image(&sandbox, "bad")).await?;
    let rollout = wait_for_phase(&sandbox, "p-1", RolloutPhase::Failed).await?;
    assert!(rollout.state().message.contains("Xid 48"), "{}", rollout.state().message);
    sandbox.wait_until_settled(old.len()).await?;
    assert_eq!((instance_ids(&sandbox), pod_ids(&sandbox).await?), (old, pods));
    sandbox.finish()
}

#[tokio::test]
async fn a_window_that_closes_in_the_middle_of_a_roll_gives_its_nodes_back() -> Result<()> {
    let window = |schedule: &str| json!({"disruption": {"windows": [{"schedule": schedule, "duration": "2m"}]}});
    let sandbox = start(2, window("* * * * *"), Settings::default()).await?;
    let (old, pods) = (instance_ids(&sandbox), pod_ids(&sandbox).await?);
    sandbox.aws.hold_fleet_replies();
    use_image(&sandbox, &new_image(&sandbox, "good")).await?;
    let has_begun = async || {
        sandbox
            .cluster
            .list::<NodeClaim>()
            .await?
            .into_iter()
            .find(|it| !it.spec.replaces.is_empty())
            .context("there is none")
    };
    sandbox.wait_for("the canary's claim", has_begun).await?;

    // The planner's own tests close a window by the clock. Here that would take minutes.
    edit_pool(&sandbox, window("0 0 29 2 *")).await?;
    let is_reopened = async || {
        let nodes = sandbox.cluster.list::<Node>().await?;
        let taints = nodes.iter().filter_map(|node| node.spec.as_ref()?.taints.as_ref()).flatten();
        ensure!(
            !taints
                .into_iter()
                .any(|it| [labels::LEAVING_TAINT, labels::NEXT_TAINT].contains(&it.key.as_str())),
            "one is tainted"
        );
        let status = drover(&sandbox, "rollout status p").await?;
        ensure!(status.contains("allow no Drifted node to go until"), "{status}");
        Ok(())
    };
    sandbox.wait_for("the nodes to be reopened", is_reopened).await?;
    sandbox.aws.clear_faults();
    assert!(instance_ids(&sandbox).is_superset(&old));
    assert_eq!(pod_ids(&sandbox).await?, pods);

    edit_pool(&sandbox, window("* * * * *")).await?;
    wait_for_phase(&sandbox, "p-1", RolloutPhase::Succeeded).await?;
    sandbox.wait_until_settled(2).await?;
    assert!(instance_ids(&sandbox).is_disjoint(&old));
    sandbox.finish()
}

#[tokio::test]
async fn the_command_line_previews_starts_steers_and_undoes_a_roll() -> Result<()> {
    let sandbox = start(1, json!({"rollout": {"trigger": "Manual"}}), Settings::default()).await?;
    let first = sandbox.own_instances().remove(0).image_id;
    let refusal = drover(&sandbox, "rollout start p").await.unwrap_err().to_string();
    assert!(refusal.contains("no outdated node"), "{refusal}");
    let image = new_image(&sandbox, "good");
    use_image(&sandbox, &image).await?;
    let previews_it = async || {
        let preview = drover(&sandbox, "rollout start p --dry-run").await?;
        ensure!(preview.contains(&format!("its class now has {image}")), "{preview}");
        Ok(())
    };
    sandbox.wait_for("the dry run to list the node", previews_it).await?;
    assert_eq!(sandbox.cluster.list::<NodeRollout>().await?, []);

    sandbox.kill_coordinator();
    drover(&sandbox, "rollout start p --comment CVE").await?;
    assert_eq!(drover(&sandbox, "rollout pause p").await?, "rollout p-1 paused\n");
    sandbox.start_coordinator().await?;
    wait_for_phase(&sandbox, "p-1", RolloutPhase::Paused).await?;
    assert_eq!(sandbox.aws.instances().len(), 1);
    drover(&sandbox, "rollout resume p").await?;
    assert!(
        drover(&sandbox, "rollout status p --watch")
            .await?
            .contains("p-1 Succeeded, 1 of 1 replaced")
    );

    drover(&sandbox, "rollout undo p").await?;
    wait_for_phase(&sandbox, "p-2", RolloutPhase::Succeeded).await?;
    assert_eq!(sandbox.wait_until_settled(1).await?[0].image_id, first);
    let history = drover(&sandbox, "rollout history").await?;
    assert!(
        history.contains("Undone") && history.contains("CVE") && history.contains("rollback"),
        "{history}"
    );
    sandbox.finish()
}

#[tokio::test]
async fn a_dear_node_gives_way_to_a_cheap_one_and_a_lone_pod_that_asks_is_never_down() -> Result<()>
{
    let only = |types: &[&str]| {
        let on_demand =
            json!({"key": labels::CAPACITY_TYPE, "operator": "In", "values": ["on-demand"]});
        let requirements =
            json!([{"key": labels::INSTANCE_TYPE, "operator": "In", "values": types}, on_demand]);
        json!({"template": {"spec": {"requirements": requirements}}, "disruption": {"consolidationPolicy": null}})
    };
    let sandbox = start(1, only(&["m5.4xlarge"]), Settings::default()).await?;
    let solo = deployment("solo", 1, "100m").replace(
        "labels: {app: solo}}\n    spec",
        "labels: {app: solo}, annotations: {drover.dev/surge: 'true'}}\n    spec",
    );
    sandbox.apply_all(&[&solo]).await?;
    sandbox.wait_for_pods("app=solo", 1).await?;
    edit_pool(&sandbox, only(&["m5.4xlarge", "m5.large"])).await?;
    let has_moved = async || {
        let types: Vec<_> =
            sandbox.own_instances().into_iter().map(|it| it.instance_type).collect();
        assert!(
            sandbox.cluster.pods("app=solo").await?.iter().any(is_running),
            "the lone pod is down"
        );
        ensure!(types == ["m5.large"], "the instances are {types:?}");
        Ok(())
    };
    sandbox.wait_for("the cheap node alone", has_moved).await?;
    let pod = sandbox.wait_for_pods("app=solo", 1).await?.remove(0);
    assert!(pod.metadata.annotations.unwrap_or_default().contains_key("drover.dev/moved-from"));
    sandbox.finish()
}
