//! `drover import` and `drover validate` against the real API server.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Output;

use anyhow::{Context, Result, ensure};
use drover_sandbox::{ControlPlane, drover_binary, isolated_command};
use serde_json::Value;

const EXAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/import");

async fn drover(cluster: &ControlPlane, command: &str, file: &Path) -> Result<Output> {
    let mut drover = tokio::process::Command::from(isolated_command(
        &drover_binary("drover")?,
        cluster.folder(),
    ));
    Ok(drover.args([command, "-f"]).arg(file).output().await?)
}

async fn validates(cluster: &ControlPlane, yaml: &str) -> Result<()> {
    let file = cluster.folder().join("validate.yaml");
    fs::write(&file, yaml)?;
    let output = drover(cluster, "validate", &file).await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(())
}

/// Imports a file, and applies the result with its placeholders filled in. Returns the names of its pools.
async fn import_and_apply(cluster: &ControlPlane, file: &Path) -> Result<Vec<String>> {
    let output = drover(cluster, "import", file).await?;
    let (mut yaml, remarks) =
        (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
    ensure!(output.status.success(), "{remarks}");
    validates(cluster, &yaml).await?;
    let listed = remarks.lines().find_map(|line| line.strip_prefix("fill in before applying: "));
    // The word is base64 too, as a script in user data has to be.
    for placeholder in listed.unwrap_or_default().split_whitespace() {
        yaml = yaml.replace(placeholder, "examples");
    }
    validates(cluster, &yaml).await?;
    cluster.apply(&yaml).await?;
    let pools = yaml.split("kind: NodePool\n").skip(1);
    Ok(pools
        .filter_map(|it| it.lines().find_map(|line| line.strip_prefix("  name: ")))
        .map(str::to_owned)
        .collect())
}

#[tokio::test]
async fn the_api_server_accepts_every_imported_file() -> Result<()> {
    let _slot = drover_e2e::slot().await?;
    let cluster = ControlPlane::start().await?;
    for folder in fs::read_dir(EXAMPLES)? {
        let folder = folder?.path();
        let pools = import_and_apply(&cluster, &folder)
            .await
            .with_context(|| folder.display().to_string())?;
        ensure!(!pools.is_empty(), "{} gave no pool", folder.display());
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs DROVER_REFERENCE_DIR: make test-reference"]
async fn the_api_server_accepts_the_reference_files_once_imported() -> Result<()> {
    let _slot = drover_e2e::slot().await?;
    let cluster = ControlPlane::start().await?;
    let corpus = PathBuf::from(std::env::var("DROVER_REFERENCE_DIR")?).join("corpus");
    let corpus = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(corpus);
    let expected: Value = serde_json::from_slice(&fs::read(corpus.join("expected.json"))?)?;
    for (name, objects) in expected.as_object().context("expected.json holds no object")? {
        let pools = import_and_apply(&cluster, &corpus.join(name)).await.context(name.clone())?;
        assert_eq!(Value::from(pools), objects["pools"], "{name}");
    }
    Ok(())
}

#[tokio::test]
async fn validate_and_the_api_server_give_the_same_verdicts() -> Result<()> {
    const POOL: &str = "apiVersion: drover.dev/v1\nkind: NodePool\nmetadata: {name: a}\nspec:\n  template:\n    spec:\n      nodeClassRef: {name: a}\n";
    let _slot = drover_e2e::slot().await?;
    let cluster = ControlPlane::start().await?;
    let class = drover_e2e::NODE_CLASS;
    for (base, added, valid) in [
        (POOL, "  limits: {cpu: 1k, memory: 100, nodes: '3'}", true),
        (
            POOL,
            "  disruption: {budgets: [{nodes: 0}, {nodes: 5%, schedule: '@daily', duration: 1d}]}",
            true,
        ),
        (POOL, "      requirements: [{key: a, operator: Gt, values: ['4']}]", true),
        (POOL, "      requirements: [{key: a, operator: Gt, values: [4]}]", false),
        (POOL, "      requirements: [{key: a, operator: Gt, values: [x]}]", false),
        (POOL, "      taints: [{key: a b, effect: NoSchedule}]", false),
        (POOL, "      expireAfter: 1w", false),
        (POOL, "  limits: {cpu: 0.5}", false),
        (POOL, "  weight: '5'", false),
        (POOL, "  weight: 0", false),
        (POOL, "  wieght: 5", false),
        (POOL, "  replicas: 2\n  minNodes: 1", false),
        (POOL, "  headroom: [{units: 1}]", false),
        (POOL, "  warmPool: {minSize: 3, maxSize: 1}", false),
        (POOL, "  disruption: {budgets: [{nodes: 101%}]}", false),
        (class, "  kubelet: {maxPods: 20, kubeReserved: {cpu: 100m}}", true),
        (class, "  instanceProfile: node", false),
        (class, "  tags: {a: 1}", false),
        (class, "  metadataOptions: {httpTokens: Required}", false),
        (class, "  blockDeviceMappings: [{deviceName: /dev/xvda, ebs: {iops: 3000}}]", false),
    ] {
        let yaml = format!("{base}{added}\n");
        let (ours, theirs) = (validates(&cluster, &yaml).await, cluster.apply(&yaml).await);
        assert_eq!((ours.is_ok(), theirs.is_ok()), (valid, valid), "{added}: {ours:?}, {theirs:?}");
    }
    Ok(())
}
