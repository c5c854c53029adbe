//! The ways to ask the command line about a live cluster.

use anyhow::{Context, Result, ensure};
use drover_e2e::{NODE_CLASS, Rig, deployment, pool};
use drover_sandbox::{Settings, drover_binary, isolated_command};
use serde_json::Value;

async fn json(sandbox: &Rig, line: &str) -> Result<Value> {
    let words: Vec<_> = line.split(' ').chain(["-o", "json"]).collect();
    Ok(serde_json::from_str(&sandbox.drover(&words).await?)?)
}

/// What bash offers after these words.
fn completed(sandbox: &Rig, line: &str) -> Result<String> {
    let script = format!(
        "source <(drover completions bash); COMP_WORDS=({line} ''); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        $(complete -p drover | grep -o '_[a-z_]*') drover ''; echo \"${{COMPREPLY[0]}}\""
    );
    let mut bash = isolated_command("/bin/bash".as_ref(), sandbox.cluster.folder());
    bash.env(
        "PATH",
        format!("{}:/usr/bin:/bin", drover_binary("drover")?.with_file_name("").display()),
    );
    let ran =
        bash.env("KUBECONFIG", sandbox.cluster.kubeconfig()).args(["-c", &script]).output()?;
    Ok(String::from_utf8(ran.stdout)?.trim().to_owned())
}

#[tokio::test]
async fn pools_and_deployments_are_explained_named_and_previewed() -> Result<()> {
    let sandbox = drover_e2e::start(Settings::default()).await?;
    let (web, huge) = (deployment("web", 1, "1"), deployment("huge", 2, "900"));
    sandbox.apply_all(&[NODE_CLASS, &pool("default", false), &web, &huge]).await?;
    let node = sandbox.wait_until_settled(1).await?.remove(0).node_name;
    let pod =
        sandbox.wait_for_pods("app=web", 1).await?.remove(0).metadata.name.context("no name")?;
    for (line, reason) in [
        (format!("explain pod/{pod}").as_str(), "Bound"),
        (&format!("explain node/{node}"), "Running"),
        ("explain nodepool.drover.dev/default", "Ready"),
        ("explain deployment.apps/web", "Bound"),
        ("explain deploy default/huge", "NoPoolFits"),
    ] {
        let agrees = async || {
            let answer = json(&sandbox, line).await?;
            ensure!(answer["reason"] == reason, "{answer}");
            Ok(())
        };
        sandbox.wait_for(line, agrees).await?;
    }
    assert_eq!(json(&sandbox, "windows").await?["allowed"]["Drifted"], 1);
    assert_eq!(
        json(&sandbox, "rollout start default --all --dry-run").await?[0]["why"],
        "asked for"
    );
    assert_eq!(completed(&sandbox, "drover rollout status")?, "default");
    assert_eq!(completed(&sandbox, "drover explain node")?, node);
    assert_eq!(completed(&sandbox, "drover explain deployment")?, "huge");
    assert!(completed(&sandbox, "drover --context none replace")?.starts_with('-'));

    // With no room to be had, the node stays closed and keeps its pod.
    sandbox.aws.break_image("*");
    sandbox.drover(&["rollout", "start", "default", "--all"]).await?;
    let is_waiting = async || {
        let status = json(&sandbox, "status").await?;
        let old = status["nodes"]
            .as_array()
            .and_then(|all| all.iter().find(|it| it["name"] == node))
            .context("it is gone")?;
        ensure!(old["state"] == "Leaving" && old["departure"]["reason"] == "Requested", "{old}");
        let metrics = sandbox.coordinator_get("/metrics").await?;
        ensure!(metrics.contains(r#"drover_rollout_nodes{pool="default",state="remaining"} 1"#));
        Ok(())
    };
    sandbox.wait_for("the node to wait for its replacement", is_waiting).await?;

    std::fs::write(sandbox.cluster.folder().join("a.yaml"), pool("a", false) + "  wieght: 1\n")?;
    let ran =
        sandbox.command("drover")?.args(["validate", "-f", "a.yaml", "-o", "json"]).output()?;
    let verdict: Value = serde_json::from_slice(&ran.stdout)?;
    assert_eq!(
        (ran.status.code(), &verdict["faults"][0]["field"]),
        (Some(1), &"spec.wieght".into())
    );
    sandbox.finish()
}
