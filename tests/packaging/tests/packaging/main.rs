//! Tests of what is shipped. Those that need root or Debian's tools run only in `make test-root`.

mod agent_upgrade;
mod chart;
mod coordinator_pod;
mod gitops;
mod manual;
mod monitoring;
mod policy;
mod root;
mod terraform;
mod upgrade;

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use drover_e2e::Rig;
use drover_sandbox::{Sandbox, Settings, isolated_command, third_party};

const CHART: &str = "packaging/helm/drover";

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}

fn read(path: &str) -> Result<String> {
    std::fs::read_to_string(in_repository(path)).with_context(|| format!("cannot read {path}"))
}

/// What a command prints. Fails, with all of its output, unless it succeeds.
fn output(command: &mut Command) -> Result<String> {
    let ran = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let (out, errors) =
        (String::from_utf8_lossy(&ran.stdout), String::from_utf8_lossy(&ran.stderr));
    let arguments: Vec<_> = command.get_args().collect();
    ensure!(
        ran.status.success(),
        "{:?} {arguments:?} ended with {}:\n{out}{errors}",
        command.get_program(),
        ran.status
    );
    Ok(out.trim().to_owned())
}

/// A program that `install.py` installs, to be run in the repository's root.
fn tool(set: &str, program: &str) -> Result<Command> {
    let mut command = isolated_command(&third_party(set, program)?, &std::env::temp_dir());
    command.current_dir(in_repository(""));
    Ok(command)
}

/// Any program, with the environment that points drover's own at the sandbox.
fn command_in(sandbox: &Sandbox, program: &Path) -> Result<Command> {
    let (own, mut command) =
        (sandbox.command("drover")?, isolated_command(program, sandbox.cluster.folder()));
    command.envs(own.get_envs().filter_map(|(name, value)| Some((name, value?))));
    Ok(command)
}

/// Runs Helm in the namespace "drover". No argument may hold a space, here or for [`kubectl`].
fn helm(sandbox: &Sandbox, arguments: &str) -> Result<String> {
    let mut command = tool("chart", "helm")?;
    command.env("HOME", sandbox.cluster.folder()).env("KUBECONFIG", sandbox.cluster.kubeconfig());
    output(command.arg("--namespace=drover").args(arguments.split_whitespace()))
}

fn kubectl(sandbox: &Sandbox, arguments: &str) -> Result<String> {
    output(sandbox.cluster.kubectl()?.arg("--namespace=drover").args(arguments.split_whitespace()))
}

/// Takes away what the sandbox installs by itself, so that the chart has to bring it.
fn as_before_installing(sandbox: &Sandbox) -> Result<()> {
    kubectl(sandbox, "delete crd --all")?;
    kubectl(sandbox, "delete role,rolebinding,clusterrole,clusterrolebinding drover-coordinator")?;
    let policy = "validatingadmissionpolicy,validatingadmissionpolicybinding";
    kubectl(sandbox, &format!("delete {policy} drover-coordinator"))?;
    Ok(())
}

/// A cluster without drover, with two nodes for the coordinator.
async fn bare_cluster(settings: Settings) -> Result<Rig> {
    let sandbox = drover_e2e::start(Settings { coordinator: false, ..settings }).await?;
    as_before_installing(&sandbox)?;
    for _ in 0..2 {
        sandbox.launch_standalone("m5.large").await?;
    }
    Ok(sandbox)
}
