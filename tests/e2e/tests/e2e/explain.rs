//! `drover status`, `explain`, `snapshot`, `dashboard` and `plan --live`, against a real API server.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use drover_e2e::{NODE_CLASS, deployment, pool};
use drover_sandbox::{
    ControlPlane, NAMESPACE, Process, Sandbox, Settings, drover_binary, http_client,
    isolated_command, wait_for,
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};

/// Returns stdout and stderr. The stand-ins run on this thread, so the wait is on another.
async fn run(mut command: Command, arguments: &str) -> Result<(String, String)> {
    command.args(arguments.split(' '));
    let output = tokio::task::spawn_blocking(move || command.output()).await??;
    let remarks = String::from_utf8(output.stderr)?;
    ensure!(output.status.success(), "{remarks}");
    Ok((String::from_utf8(output.stdout)?, remarks))
}

async fn json(command: Command, arguments: &str) -> Result<Value> {
    Ok(serde_json::from_str(&run(command, &format!("{arguments} -o json")).await?.0)?)
}

#[tokio::test]
async fn a_cluster_is_summed_up_explained_and_replayed_with_and_without_its_coordinator()
-> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let (folder, drover) = (sandbox.cluster.folder(), || sandbox.command("drover"));
    let class = format!("{NODE_CLASS}  node: {{files: [{{path: /etc/key, content: hunter2}}]}}\n");
    sandbox.apply_all(&[&class, &pool("default", true), &deployment("huge", 1, "64")]).await?;
    let mut watch =
        Process::spawn(drover()?.args(["status", "--watch", "-o", "json"]), &folder.join("watch"))?;
    let watched = async |nodes: u64| {
        let lines = fs::read_to_string(folder.join("watch"))?;
        let status: Value = serde_json::from_str(lines.lines().last().context("no line yet")?)?;
        ensure!(
            status["total"]["health"]["healthy"] == nodes && status["total"]["pods"] == nodes,
            "{status}"
        );
        Ok(status)
    };
    sandbox.wait_for("the watch to begin", async || watched(0).await).await?;
    sandbox.cluster.apply(&deployment("web", 2, "1")).await?;
    let status = sandbox.wait_for("the watch to show the nodes", async || watched(2).await).await?;
    watch.ensure_running()?;
    assert_eq!((&status["total"]["spotShare"], &status["pendingPods"]), (&json!(1.0), &json!(1)));

    let node = status["nodes"][0]["name"].as_str().context("no node")?;
    let huge =
        sandbox.cluster.pods("app=huge").await?.remove(0).metadata.name.context("no name")?;
    fs::write(folder.join("changed.yaml"), class.replace("hunter2", "other"))?;
    for has_coordinator in [true, false] {
        let (answer, remarks) = run(drover()?, &format!("explain pod {huge} -n default")).await?;
        assert!(answer.contains("default: the pod requests 64 of cpu"), "{answer}");
        assert_eq!(
            remarks.contains("Reading the API server instead"),
            !has_coordinator,
            "{remarks}"
        );
        let (answer, _) = run(drover()?, &format!("explain node {node}")).await?;
        assert!(
            answer.contains("launched for 1 pod of default/web")
                && answer.contains("Launched: launched i-"),
            "{answer}"
        );

        let (snapshot, _) = run(drover()?, "snapshot").await?;
        assert!(snapshot.contains("/etc/key") && !snapshot.contains("hunter2"));
        fs::write(folder.join("snapshot.json"), snapshot)?;
        let replayed = json(drover()?, "plan -f snapshot.json").await?;
        assert_eq!(
            (&replayed["nodes"], &replayed["unschedulable"][0]["workload"]),
            (&json!([]), &json!("default/huge"))
        );

        let rolls = json(drover()?, "plan --live -f changed.yaml").await?["rolls"].take();
        assert_eq!(
            (rolls.as_array().map(Vec::len), &rolls[0]["certain"]),
            (Some(2), &json!(true)),
            "{rolls}"
        );
        sandbox.kill_coordinator();
    }
    let missing = run(drover()?, "explain pod none").await.unwrap_err();
    assert!(missing.to_string().contains("no pod none in namespace default"), "{missing}");
    drop(watch);
    sandbox.finish()
}

/// The sandbox has no kubelet to forward a port, and its coordinator is on this machine's loopback.
const KUBECTL: &str = r#"#!/bin/sh
echo "$$ $*" >> "$HOME/forwards"
for last; do :; done
echo "Forwarding from 127.0.0.1:${last#*:} -> ${last#*:}"
exec sleep 600
"#;

#[tokio::test]
async fn the_page_is_on_loopback_alone_and_is_reached_through_the_leaders_pod() -> Result<()> {
    let settings =
        Settings { coordinator_args: vec!["--identity=leader".to_owned()], ..Settings::default() };
    let sandbox = drover_e2e::start(settings).await?;
    let folder = sandbox.cluster.folder();
    let pod = json!({
        "apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": "leader", "namespace": NAMESPACE},
        "spec": {"containers": [{"name": "main", "image": "example.invalid/app"}]},
    });
    sandbox
        .wait_for("the pod to be admitted", async || sandbox.cluster.apply(&pod.to_string()).await)
        .await?;
    fs::write(folder.join("kubectl"), KUBECTL)?;
    fs::set_permissions(folder.join("kubectl"), fs::Permissions::from_mode(0o755))?;
    let mut command = sandbox.command("drover")?;
    command.env("PATH", format!("{}:/usr/bin:/bin", folder.display())).args([
        "dashboard",
        "--context",
        "sandbox",
    ]);
    let mut dashboard = Process::spawn(&mut command, &folder.join("dashboard"))?;

    let printed = async || {
        Ok(fs::read_to_string(folder.join("dashboard"))?
            .lines()
            .next()
            .context("no address yet")?
            .to_owned())
    };
    let url = sandbox.wait_for("the address", printed).await?;
    assert!(http_client()?.get(&url).send().await?.text().await?.contains("<title>drover"));
    // A listener on every address would answer here too.
    assert!(
        http_client()?
            .get(url.replace("127.0.0.1", "127.0.0.2"))
            .send()
            .await
            .is_err_and(|it| it.is_connect())
    );
    assert!(forwards(folder)?[0].1.starts_with(&format!(
        "port-forward --address=127.0.0.1 --namespace {NAMESPACE} --context=sandbox pod/leader 0:"
    )));

    sandbox.kill_coordinator();
    sandbox.start_coordinator().await?;
    let port = url.trim_end_matches('/').rsplit(':').next().context("no port")?;
    let again = async || {
        forwards(folder)?
            .into_iter()
            .find(|it| it.1.contains(&format!("pod/leader {port}:")))
            .context("not yet")
    };
    sandbox.wait_for("the same local port to lead to the new coordinator", again).await?;
    dashboard.signal(Signal::SIGTERM)?;
    wait_until_no_kubectl_is_left(&sandbox).await?;
    sandbox.finish()
}

/// The process id and the arguments of each run of kubectl.
fn forwards(folder: &Path) -> Result<Vec<(String, String)>> {
    let lines = fs::read_to_string(folder.join("forwards"))?;
    Ok(lines
        .lines()
        .filter_map(|it| it.split_once(' '))
        .map(|(id, rest)| (id.to_owned(), rest.to_owned()))
        .collect())
}

async fn wait_until_no_kubectl_is_left(sandbox: &Sandbox) -> Result<()> {
    let none_left = async || {
        for (id, _) in forwards(sandbox.cluster.folder())? {
            ensure!(fs::read_link(format!("/proc/{id}/exe")).is_err(), "{id} still runs");
        }
        Ok(())
    };
    sandbox.wait_for("kubectl to end", none_left).await
}

const KARPENTER_CRD: &str = "
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: nodepools.karpenter.sh}
spec:
  group: karpenter.sh
  scope: Cluster
  names: {kind: NodePool, plural: nodepools}
  versions: [{name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]
";

#[tokio::test]
async fn a_cluster_without_drover_is_priced_with_the_right_to_list_or_from_a_dump() -> Result<()> {
    let _slot = drover_e2e::slot().await?;
    let cluster = ControlPlane::start().await?;
    let folder = cluster.folder();
    for name in ["a", "b", "c"] {
        let labels = json!({
            "node.kubernetes.io/instance-type": "m5.2xlarge", "topology.kubernetes.io/zone": "us-east-1a",
            "kubernetes.io/arch": "amd64", "karpenter.sh/nodepool": "default",
        });
        cluster.apply(&json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}).to_string()).await?;
        let container = json!({"name": "main", "image": "example.invalid/app", "resources": {"requests": {"cpu": "500m"}}});
        let pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"nodeName": name, "containers": [container]}});
        wait_for("the pod to be admitted", async || cluster.apply(&pod.to_string()).await).await?;
    }
    // Nobody has rights to the kinds of a program that was never installed.
    let role = include_str!("../../../../examples/viewer.yaml");
    cluster.apply(&role.replace("[drover.dev]", "[example.invalid]")).await?;
    let kubectl = async |arguments: &str| run(cluster.kubectl()?, arguments).await;
    kubectl("delete customresourcedefinitions --all").await?;
    kubectl("create clusterrolebinding viewer --clusterrole=drover-viewer --user=viewer").await?;
    let mut config: Value = serde_json::from_str(&kubectl("config view --raw -o json").await?.0)?;
    config["users"][0]["user"]["as"] = "viewer".into();
    fs::write(folder.join("viewer"), config.to_string())?;
    let drover = || anyhow::Ok(isolated_command(&drover_binary("drover")?, folder));

    let live = wait_for("the rights to take effect", async || {
        json(drover()?, "--kubeconfig viewer plan --live").await
    })
    .await?;
    let comparison = &live["comparison"];
    assert_eq!(
        (&comparison["current"]["costPerHour"], &comparison["poolsAssumed"]),
        (&json!(1.152), &json!(true))
    );
    assert_eq!(
        (&comparison["proposed"]["vcpus"], &live["nodes"][0]["capacityType"]),
        (&json!(2), &json!("on-demand"))
    );
    fs::write(folder.join("dump.yaml"), kubectl("get nodes,pods,daemonsets -A -o yaml").await?.0)?;
    assert_eq!(json(drover()?, "plan --live -f dump.yaml").await?, live);
    let absent = run(drover()?, "status --kubeconfig viewer").await.unwrap_err();
    assert!(absent.to_string().contains("drover is not installed"), "{absent}");

    cluster.apply(KARPENTER_CRD).await?;
    let karpenters = pool("default", false)
        .replace("drover.dev/v1", "karpenter.sh/v1")
        .replace("drover.dev", "karpenter.k8s.aws");
    fs::write(folder.join("pool.yaml"), karpenters)?;
    let apply = format!("apply -f {}", folder.join("pool.yaml").display());
    wait_for("the kind to be served", async || kubectl(&apply).await).await?;
    let live = json(drover()?, "plan --live --kubeconfig viewer").await?;
    assert_eq!(
        (&live["nodes"][0]["instanceType"], &live["comparison"]["poolsAssumed"]),
        (&json!("c5.large"), &json!(false))
    );
    Ok(())
}

#[tokio::test]
async fn a_removed_node_keeps_its_story_through_a_crash_of_the_coordinator() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), &deployment("web", 1, "1")]).await?;
    let node = sandbox.wait_until_settled(1).await?.remove(0).node_name;
    sandbox.cluster.scale("web", 0).await?;
    let is_stored = async || {
        let stored = sandbox.cluster.list::<k8s_openapi::api::core::v1::ConfigMap>().await?;
        ensure!(serde_json::to_string(&stored)?.contains("Why it was removed"));
        Ok(())
    };
    sandbox.wait_for("the story to be stored", is_stored).await?;
    sandbox.kill_coordinator();
    sandbox.start_coordinator().await?;
    let story = sandbox
        .wait_for("the story", async || sandbox.drover(&["explain", "node", &node]).await)
        .await?;
    assert!(
        ["Empty: ", "1 pod of default/web", "Launched: "].iter().all(|it| story.contains(it)),
        "{story}"
    );
    sandbox.finish()
}
