//! `drover rollout`: starts and steers rolls. It writes only NodeRollouts; the coordinator acts.

mod report;
mod start;

use anyhow::{Context, Result, bail, ensure};
use clap::{Args, Subcommand};
use drover_api::rollout::{DesiredState, RolloutPhase};
use drover_api::{NodePool, NodeRollout};
use kube::api::{ListParams, PostParams};
use kube::{Api, Client};

use crate::connect::{Target, block_on, call};
use crate::terminal::{Format, print_json, print_verbatim};

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Replace a pool's outdated nodes, all of its nodes, or named ones
    Start(start::Options),
    /// Show how a pool's latest rollout is going
    Status(report::Status),
    /// Evict no more pods until the rollout is resumed
    Pause(Steering),
    /// Go on after a pause or a failure
    Resume(Steering),
    /// Stop for good, and leave the nodes as they are
    Abort(Steering),
    /// Return the pool to the class that it had before its last change
    Undo(Steering),
    /// List a pool's rollouts, or those of every pool
    History(report::History),
}

#[derive(Args)]
pub(crate) struct Steering {
    #[arg(add = crate::completion::pools())]
    pool: String,
    /// Say what would be done, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// With json, print the rollout as it is then stored
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

#[derive(Clone, Copy)]
enum Turn {
    Pause,
    Resume,
    Abort,
    Undo,
}

pub(crate) fn run(target: &Target, command: &Command) -> Result<()> {
    block_on(async {
        let client = target.connect().await?;
        match command {
            Command::Start(options) => start::run(&client, options).await,
            Command::Status(options) => report::status(&client, options).await,
            Command::History(options) => report::history(&client, options).await,
            Command::Pause(options) => steer(&client, options, Turn::Pause).await,
            Command::Resume(options) => steer(&client, options, Turn::Resume).await,
            Command::Abort(options) => steer(&client, options, Turn::Abort).await,
            Command::Undo(options) => steer(&client, options, Turn::Undo).await,
        }
    })
}

/// From the oldest. With no pool, those of every pool.
async fn rollouts(client: &Client, pool: Option<&str>) -> Result<Vec<NodeRollout>> {
    let listed = call(Api::<NodeRollout>::all(client.clone()).list(&ListParams::default())).await;
    let mut all =
        listed.context("cannot list NodeRollouts; is drover installed in this cluster?")?.items;
    all.retain(|rollout| pool.is_none_or(|pool| rollout.spec.node_pool == pool));
    all.sort_by(|a, b| a.order().cmp(&b.order()));
    if let Some(pool) = pool.filter(|_| all.is_empty()) {
        let found = call(Api::<NodePool>::all(client.clone()).get_opt(pool)).await?;
        ensure!(found.is_some(), "there is no NodePool {pool}; `drover status` lists the pools");
    }
    Ok(all)
}

async fn steer(client: &Client, options: &Steering, turn: Turn) -> Result<()> {
    let api = Api::<NodeRollout>::all(client.clone());
    // The coordinator may write the status in between, which is no reason to fail.
    for _ in 0..5 {
        let (changed, done) =
            turned(&rollouts(client, Some(&options.pool)).await?, &options.pool, turn)?;
        let params = PostParams { dry_run: options.dry_run, ..PostParams::default() };
        let write = async {
            match api.replace(changed.name(), &params, &changed).await {
                Err(kube::Error::Api(status)) if status.is_conflict() => Ok(false),
                reply => reply.map(|_| true),
            }
        };
        if call(write).await.with_context(|| format!("cannot change rollout {}", changed.name()))? {
            if matches!(options.output, Format::Json) {
                return print_json(&changed);
            }
            return print_verbatim(&format!(
                "rollout {} {done}{}",
                changed.name(),
                if options.dry_run { " (dry run)" } else { "" }
            ));
        }
    }
    bail!("the rollout keeps changing; try again")
}

/// The rollout as it is to be stored, and the word for what is done to it.
fn turned(history: &[NodeRollout], pool: &str, turn: Turn) -> Result<(NodeRollout, &'static str)> {
    let mut rollout = match turn {
        Turn::Undo => undoable(history, pool)?,
        _ => history.last().filter(|it| !it.state().phase.is_over()).with_context(|| {
            format!("pool {pool} has no rollout under way; see `drover rollout history {pool}`")
        })?,
    }
    .clone();
    let (state, done) = match turn {
        Turn::Pause => (DesiredState::Paused, "paused"),
        Turn::Resume => (DesiredState::Running, "resumed"),
        Turn::Abort => (DesiredState::Aborted, "aborted"),
        Turn::Undo => (DesiredState::Undone, "undone"),
    };
    if state == DesiredState::Running && rollout.state().failure.is_some() {
        rollout.spec.attempt = rollout.state().attempt.wrapping_add(1);
    }
    rollout.spec.state = state;
    Ok((rollout, done))
}

/// The last rollout that brought in a new class.
fn undoable<'a>(history: &'a [NodeRollout], pool: &str) -> Result<&'a NodeRollout> {
    let last = history.iter().rev().find(|it| it.state().changes_class);
    let last = last.with_context(|| format!("no rollout of pool {pool} has changed its class; to take back an edit of the pool itself, edit it again"))?;
    ensure!(
        !matches!(last.state().phase, RolloutPhase::Failed | RolloutPhase::Undone),
        "rollout {} has already been taken back",
        last.name()
    );
    Ok(last)
}
