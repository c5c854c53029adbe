//! `drover-sandbox` as a user runs it.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Result, ensure};
use drover_sandbox::{PATIENCE, Process, drover_binary, wait_for, wait_within};
use nix::sys::signal::Signal;

/// All that the command makes, and the working folder of all that it starts, is under `folder`.
fn sandbox(folder: &Path, arguments: &[&str]) -> Result<Command> {
    let mut command = Command::new(drover_binary("drover-sandbox")?);
    command
        .current_dir(folder)
        .env("TMPDIR", folder)
        .env("DROVER_SANDBOX_DIR", folder)
        .args(arguments);
    Ok(command)
}

fn run(folder: &Path, arguments: &[&str]) -> Result<String> {
    let output = sandbox(folder, arguments)?.output()?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

/// The names of the processes whose working folder is under `folder`.
fn processes_in(folder: &Path) -> Result<Vec<String>> {
    let processes = fs::read_dir("/proc")?.flatten().map(|entry| entry.path());
    let inside = processes
        .filter(|it| fs::read_link(it.join("cwd")).is_ok_and(|cwd| cwd.starts_with(folder)));
    Ok(inside
        .filter_map(|it| Some(fs::read_to_string(it.join("comm")).ok()?.trim().to_owned()))
        .collect())
}

async fn wait_until_no_process_is_in(folder: &Path) -> Result<()> {
    wait_for("every process to end", async || {
        let left = processes_in(folder)?;
        ensure!(left.is_empty(), "{left:?}");
        Ok(())
    })
    .await
}

/// Stops a detached sandbox when a test fails before it has.
struct Down<'a>(&'a Path);

impl Drop for Down<'_> {
    fn drop(&mut self) {
        let _ = run(self.0, &["down"]);
    }
}

#[tokio::test]
async fn the_demo_tells_its_whole_story_and_leaves_nothing_behind() -> Result<()> {
    let (_slot, folder) = (drover_e2e::slot().await?, tempfile::tempdir()?);
    let log = folder.path().join("demo.log");
    let mut demo = Process::spawn(&mut sandbox(folder.path(), &["demo"])?, &log)?;
    let ended = async || demo.exit_status().ok_or_else(|| anyhow::anyhow!("it runs"));
    let status = wait_within(5 * PATIENCE, "the demo to end", ended).await?;
    let story = fs::read_to_string(&log)?;
    if !status.success() {
        panic!("{story}\nIts files are in {}", folder.keep().display());
    }
    for step in [
        "Launched i-",
        "enrolled",
        "Its agent evicted",
        "The pods have moved",
        "No instance, claim or node is left",
    ] {
        assert!(story.contains(step), "{story}");
    }
    wait_until_no_process_is_in(folder.path()).await?;
    assert_eq!(fs::read_dir(folder.path())?.count(), 1, "more than the log is left");
    Ok(())
}

#[tokio::test]
async fn a_sandbox_stays_up_takes_faults_and_goes_down() -> Result<()> {
    let (_slot, folder) = (drover_e2e::slot().await?, tempfile::tempdir()?);
    let folder = folder.path();
    let error = |arguments: &[&str]| run(folder, arguments).unwrap_err().to_string();
    assert!(error(&["inject", "spot"]).contains("drover-sandbox up"));

    let _down = Down(folder);
    let kubeconfig = fs::read_to_string(run(folder, &["up"])?.trim())?;
    assert!(kubeconfig.contains("https://127.0.0.1:"));
    assert!(error(&["up"]).contains("already up"));
    assert!(error(&["inject", "spot", "i-0"]).contains("no instance or node called i-0"));
    run(folder, &["inject", "throttle", "DescribeInstanceTypes", "--calls", "1"])?;
    run(folder, &["inject", "start-coordinator"])?;
    let shown = run(folder, &["show"])?;
    assert!(shown.contains("DescribeInstanceTypes: RequestLimitExceeded x1"), "{shown}");

    assert!(processes_in(folder)?.contains(&"etcd".to_owned()));
    run(folder, &["down"])?;
    wait_until_no_process_is_in(folder).await
}

#[tokio::test]
async fn no_process_survives_ctrl_c_or_a_kill() -> Result<()> {
    let _slot = drover_e2e::slot().await?;
    for (arguments, signal) in
        [(&["up"][..], Signal::SIGINT), (&["demo"], Signal::SIGINT), (&["demo"], Signal::SIGKILL)]
    {
        let folder = tempfile::tempdir()?;
        let mut command =
            Process::spawn(&mut sandbox(folder.path(), arguments)?, &folder.path().join("log"))?;
        wait_for("the API server to start", async || {
            ensure!(
                processes_in(folder.path())?.contains(&"kube-apiserver".to_owned()),
                "it has not"
            );
            Ok(())
        })
        .await?;
        command.signal(signal)?;
        wait_until_no_process_is_in(folder.path()).await?;
    }
    Ok(())
}
