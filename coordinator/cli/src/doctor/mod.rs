//! `drover doctor`. It checks the cluster with the user's credentials, and has the coordinator
//! check AWS with its own.

mod bundle;
mod cluster;
mod rivals;

use std::path::PathBuf;
use std::time::Duration;

use anstyle::Style;
use anyhow::{Result, ensure};
use clap::Args;
use drover_cloud::doctor::{Check, Finding, Verdict};
use drover_explain::SnapshotFile;
use jiff::{SignedDuration, Timestamp};
use kube::{Client, ResourceExt};
use tokio::time::sleep;

use crate::connect::{Target, block_on};
use crate::coordinator::{Coordinator, USUAL_NAMESPACE, find_lease};
use crate::terminal::{BAD, Format, NOTABLE, Text, counted, print_json, remark};

/// How long the coordinator is given to catch up with what is new.
const LOOK_UP_TIME: SignedDuration = SignedDuration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(500);

#[derive(Args)]
pub(crate) struct Options {
    /// Also write an archive for whoever helps you: the findings, a snapshot, Events and logs, with no secrets
    #[arg(long, value_name = "FILE", num_args = 0..=1, default_missing_value = "drover-bundle.tar.gz")]
    bundle: Option<PathBuf>,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub(crate) fn run(target: &Target, options: &Options) -> Result<()> {
    let checks = block_on(async {
        let client = target.connect().await?;
        // First, as the other checks need the classes looked up.
        let pools = check("pools", cluster::pools(&client).await);
        let lease = find_lease(&client, target.namespace.as_deref()).await.unwrap_or_default();
        let namespace = target
            .namespace
            .clone()
            .or(lease.and_then(|it| it.namespace()))
            .unwrap_or(USUAL_NAMESPACE.to_owned());
        let asked = ask_coordinator(target, &client).await;
        let mut checks = vec![
            check(
                "coordinator",
                cluster::coordinator(&client, &namespace, asked.as_ref().err()).await,
            ),
            pools,
            check("rivals", rivals::find(&client).await),
        ];
        let (in_aws, snapshot) = asked.ok().unzip();
        if let Some(file) = &snapshot {
            checks.push(check("agents", cluster::agents(&client, file).await));
            checks.push(check("new nodes", Ok(cluster::new_nodes(file))));
        }
        checks.extend(in_aws.unwrap_or_else(|| {
            vec![Check::new("AWS", [Finding::skipped("only the coordinator can check it")])]
        }));
        match options.output {
            Format::Text => render(&checks).print()?,
            Format::Json => print_json(&checks)?,
        }
        if let Some(path) = &options.bundle {
            bundle::write(path, &client, &namespace, &checks, snapshot).await?;
            remark(format_args!("wrote {}", path.display()));
        }
        Ok(checks)
    })?;
    let failed = checks
        .iter()
        .filter(|check| check.findings.iter().any(|it| it.verdict == Verdict::Failed))
        .count();
    ensure!(failed == 0, "{} failed", counted(failed, "check"));
    Ok(())
}

async fn ask_coordinator(target: &Target, client: &Client) -> Result<(Vec<Check>, SnapshotFile)> {
    let coordinator = Coordinator::reach(target, client, target.namespace.as_deref(), 0).await?;
    // One that was installed a moment ago leads before it has read the cluster.
    let start = Timestamp::now();
    let snapshot = loop {
        match coordinator.ask_text(&["snapshot"]).await {
            Err(_) if Timestamp::now().duration_since(start) < LOOK_UP_TIME => {
                sleep(LOOK_EVERY).await
            }
            reply => break SnapshotFile::read(&reply?)?,
        }
    };
    Ok((coordinator.ask(&["doctor"]).await?, snapshot))
}

fn check(name: &str, findings: Result<Vec<Finding>>) -> Check {
    let unchecked = |error| {
        vec![Finding::warning(
            format!("not checked: {error:#}"),
            "run this with the right to read that",
        )]
    };
    Check::new(name, findings.unwrap_or_else(unchecked))
}

fn render(checks: &[Check]) -> Text {
    let mut text = Text::default();
    for (name, finding) in
        checks.iter().flat_map(|check| check.findings.iter().map(|it| (&check.name, it)))
    {
        let (style, word) = match finding.verdict {
            Verdict::Passed => (Style::new(), "ok"),
            Verdict::Skipped => (Style::new().dimmed(), "skipped"),
            Verdict::Warning => (NOTABLE, "WARNING"),
            Verdict::Failed => (BAD, "FAILED"),
        };
        text.styled(style, format_args!("{word:8} {name:16} {}", finding.message));
        finding.fix.iter().for_each(|fix| text.line(format_args!("{:25} Fix: {fix}", "")));
    }
    text
}
