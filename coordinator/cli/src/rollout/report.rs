//! `drover rollout status` and `history`.

use std::pin::pin;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use drover_api::NodeRollout;
use drover_api::rollout::RolloutPhase;
use futures::StreamExt;
use jiff::Timestamp;
use kube::runtime::WatchStreamExt;
use kube::runtime::watcher::watch_object;
use kube::{Api, Client};

use super::rollouts;
use crate::terminal::{Text, print_json, remark, span};

#[derive(Args)]
pub(crate) struct Status {
    #[arg(add = crate::completion::pools())]
    pool: String,
    /// Follow the rollout until it ends, and fail if it does not succeed
    #[arg(short, long, conflicts_with = "output")]
    watch: bool,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Args)]
pub(crate) struct History {
    #[arg(add = crate::completion::pools())]
    pool: Option<String>,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    Text,
    /// The NodeRollout objects
    Json,
}

pub(super) async fn status(client: &Client, options: &Status) -> Result<()> {
    let pool = &options.pool;
    let rollout = rollouts(client, Some(pool))
        .await?
        .pop()
        .with_context(|| format!("pool {pool} has had no rollout"))?;
    match options.output {
        _ if options.watch => follow(client, rollout.name()).await,
        Format::Json => print_json(&rollout),
        Format::Text => {
            let mut text = Text::default();
            text.line(progress(&rollout));
            if let Some(batch) = &rollout.state().batch {
                text.line(format_args!(
                    "  leaving: {}",
                    batch.old_claims().cloned().collect::<Vec<_>>().join(", ")
                ));
                text.line(format_args!(
                    "  new:     {}",
                    batch.replacements.keys().cloned().collect::<Vec<_>>().join(", ")
                ));
            }
            text.print()
        }
    }
}

/// Prints a line for each change. It ends with the rollout, or when a failure pauses it.
pub(super) async fn follow(client: &Client, name: &str) -> Result<()> {
    let mut changes =
        pin!(watch_object(Api::<NodeRollout>::all(client.clone()), name).default_backoff());
    let mut last = String::new();
    while let Some(change) = changes.next().await {
        let rollout = match change {
            Ok(rollout) => rollout.with_context(|| format!("rollout {name} was deleted"))?,
            Err(error) => {
                remark(format_args!("cannot watch the rollout, and will try again: {error}"));
                continue;
            }
        };
        let (line, status) = (progress(&rollout), rollout.state());
        if line != last {
            let mut text = Text::default();
            text.line(format_args!("{:.0}  {line}", Timestamp::now()));
            text.print()?;
            last = line;
        }
        let has_failed = status.failure.is_some() && status.attempt == rollout.spec.attempt;
        match status.phase {
            RolloutPhase::Succeeded => return Ok(()),
            phase if phase.is_over() || has_failed => break,
            _ => {}
        }
    }
    bail!("rollout {name} did not succeed")
}

fn progress(rollout: &NodeRollout) -> String {
    let status = rollout.state();
    let total = status.replaced.saturating_add(status.remaining);
    let message =
        if rollout.status.is_some() { &status.message } else { "waiting for the coordinator" };
    format!(
        "{} {}, {} of {total} replaced: {message}",
        rollout.name(),
        status.phase,
        status.replaced
    )
}

pub(super) async fn history(client: &Client, options: &History) -> Result<()> {
    let all = rollouts(client, options.pool.as_deref()).await?;
    let row = |rollout: &NodeRollout| {
        let (status, spec) = (rollout.state(), &rollout.spec);
        let age = rollout
            .metadata
            .creation_timestamp
            .as_ref()
            .map(|at| span(Timestamp::now().duration_since(at.0)));
        let comment = if spec.rollback {
            format!("rollback; {}", spec.comment)
        } else {
            spec.comment.clone()
        };
        let cells = [
            rollout.name().to_owned(),
            status.phase.to_string(),
            status.replaced.to_string(),
            age.unwrap_or_default(),
            comment,
        ];
        cells.into_iter().chain([status.failure.clone().unwrap_or_default()]).collect()
    };
    match options.output {
        Format::Json => print_json(&all),
        Format::Text if all.is_empty() => {
            remark("no rollouts");
            Ok(())
        }
        Format::Text => {
            let mut text = Text::default();
            text.table(
                &["NAME", "PHASE", ">REPLACED", "AGE", "COMMENT", "FAILURE"],
                all.iter().map(row),
            );
            text.print()
        }
    }
}
