//! A drain under `kill -9`, a torn journal, a bad disk and a bad network.
//!
//! The ignored tests mount file systems and drop packets, so they run only in the namespaces that
//! `make test-root` makes.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use drover_e2e::{NODE_CLASS, deployment, pool};
use drover_sandbox::{Via, holds_for, isolated_command};

use super::*;

const AMPLE: Duration = Duration::from_secs(3600);

fn journal(sandbox: &Rig, node: &Instance) -> Result<PathBuf> {
    Ok(sandbox.host_root(&node.id)?.join("var/lib/drover/journal.json"))
}

async fn reaches(sandbox: &Rig, node: &Instance, stage: &str) -> Result<()> {
    let check = async || {
        let stored: Value = serde_json::from_slice(&fs::read(journal(sandbox, node)?)?)?;
        ensure!(stored["state"]["response"]["stage"] == stage, "the journal is {stored}");
        Ok(())
    };
    sandbox.wait_for(&format!("the stage {stage}"), check).await
}

#[tokio::test]
async fn an_agent_killed_in_every_stage_finishes_its_drain_even_from_a_torn_journal() -> Result<()>
{
    let gates = tempfile::tempdir()?;
    let (pre, post) = (gates.path().join("pre"), gates.path().join("post"));
    let wait = r#"'/bin/sh', '-c', 'until [ -e "$0" ]; do /bin/sleep 0.1; done'"#;
    let config = format!(
        "drain = {{command_timeout = '10m', pre_command = [{wait}, {pre:?}], post_command = [{wait}, {post:?}]}}"
    );
    let sandbox = drover_e2e::start(no_coordinator(&config)).await?;
    let node = busy_node(&sandbox).await?;
    let budget = protect(&sandbox, &node.id).await?;
    let crash_in = async |stage| {
        reaches(&sandbox, &node, stage).await?;
        sandbox.start_agent(&node.id)
    };

    sandbox.cluster.freeze_api_server(true)?;
    sandbox.aws.spot_notice(&node.id, Via::Imds, AMPLE)?;
    crash_in("cordoning").await?;
    sandbox.cluster.freeze_api_server(false)?;
    crash_in("pre-drain").await?;
    fs::write(pre, "")?;
    crash_in("evicting").await?;

    sandbox.kill_agent(&node.id)?;
    let whole = fs::read(journal(&sandbox, &node)?)?;
    fs::write(journal(&sandbox, &node)?, &whole[..whole.len() / 2])?;
    sandbox.start_agent(&node.id)?;
    logs(&sandbox, &node, "journal.json.unreadable").await?;
    reaches(&sandbox, &node, "evicting").await?;
    is_untouched(&sandbox, &node.id).await?;

    sandbox.cluster.delete(&budget).await?;
    crash_in("post-drain").await?;
    fs::write(post, "")?;
    crash_in("done").await?;
    is_drained(&sandbox, &node).await?;
    sandbox.finish()
}

fn run(program: &str, arguments: &[&str]) -> Result<()> {
    ensure!(std::os::unix::process::parent_id() == 1, "run this test with `make test-root`");
    let output = isolated_command(Path::new(program), Path::new("/")).args(arguments).output()?;
    ensure!(output.status.success(), "{program} {arguments:?}: {output:?}");
    Ok(())
}

#[tokio::test]
#[ignore = "needs root: make test-root"]
async fn a_full_or_read_only_disk_delays_no_drain_and_loses_no_message() -> Result<()> {
    for (options, cause) in [("nr_inodes=1", "No space left"), ("ro", "Read-only file system")] {
        let sandbox = drover_e2e::start(no_coordinator("")).await?;
        let node = busy_node(&sandbox).await?;
        let folder = sandbox.host_root(&node.id)?.join("var/lib/drover").display().to_string();
        sandbox.kill_agent(&node.id)?;
        run("mount", &["-t", "tmpfs", "-o", options, "tmpfs", &folder])?;
        sandbox.start_agent(&node.id)?;
        sandbox.aws.spot_notice(&node.id, Via::Queue, AMPLE)?;
        is_drained(&sandbox, &node).await?;
        logs(&sandbox, &node, cause).await?;
        ensure!(sandbox.aws.queue_length() > 0, "the only lasting copy of the notice was deleted");

        run("umount", &["--lazy", &folder])?;
        reaches(&sandbox, &node, "done").await?;
        sandbox.finish()?;
    }
    Ok(())
}

/// Drops this share of the packets to and from the agents' port.
fn lose(sandbox: &Rig, percent: u32) -> Result<()> {
    let port = sandbox.agent_address().rsplit(':').next().unwrap_or_default();
    let rule = |end| format!("udp {end} {port} numgen random mod 101 < {percent} drop;");
    let chain = format!("type filter hook input priority 0; {} {}", rule("dport"), rule("sport"));
    run(
        "nft",
        &[&format!(
            "table ip loss; delete table ip loss; table ip loss {{ chain input {{ {chain} }}; }}"
        )],
    )
}

async fn has_agents(sandbox: &Rig, count: usize) -> Result<()> {
    let check = async || {
        let (metrics, line) = (
            sandbox.coordinator_get("/metrics").await?,
            format!(r#"drover_agents{{state="healthy"}} {count}"#),
        );
        ensure!(metrics.lines().any(|it| it == line), "{metrics}");
        Ok(())
    };
    sandbox.wait_for(&format!("{count} connected agents"), check).await
}

#[tokio::test]
#[ignore = "needs root: make test-root"]
async fn agents_enrol_through_packet_loss_and_a_partition_costs_no_node_and_no_deadline()
-> Result<()> {
    let sandbox = drover_e2e::start(Settings { queue: false, ..Settings::default() }).await?;
    lose(&sandbox, 25)?;
    sandbox.apply_all(&[&deployment("web", 2, "1"), NODE_CLASS, &pool("default", true)]).await?;
    let pods = sandbox.wait_for_pods("app=web", 2).await?;
    let (victim, bystander) = (sandbox.instance_of(&pods[0])?, sandbox.instance_of(&pods[1])?);

    lose(&sandbox, 100)?;
    has_agents(&sandbox, 0).await?;
    let stay = async || sandbox.wait_until_settled(2).await.map(drop);
    holds_for(Duration::from_secs(20), "silent nodes stay", stay).await?;
    sandbox.aws.spot_notice(&victim.id, Via::Imds, AMPLE)?;
    becomes(&sandbox, &victim, true, true).await?;
    sandbox.wait_for_pods("app=web", 1).await?;

    lose(&sandbox, 25)?;
    sandbox.wait_for_pods("app=web", 2).await?;
    let nodes = sandbox.wait_until_settled(2).await?;
    assert!(
        nodes.iter().any(|it| it.id == bystander.id) && nodes.iter().all(|it| it.id != victim.id)
    );
    has_agents(&sandbox, 2).await?;
    sandbox.finish()
}
