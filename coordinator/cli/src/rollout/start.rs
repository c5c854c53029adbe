//! `drover rollout start`.

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use drover_api::NodeRollout;
use drover_api::rollout::{NodeRolloutSpec, RolloutPhase};
use drover_planner::Snapshot;
use drover_planner::forecast::{NodeForecast, forecast};
use jiff::Timestamp;
use kube::api::PostParams;
use kube::{Api, Client, Resource};

use super::{call, report, rollouts};
use crate::mirror::Mirror;
use crate::terminal::{Format, Text, counted, print_json, print_verbatim};

#[derive(Args)]
pub(crate) struct Options {
    /// The pool [default: that of the named nodes]
    #[arg(required_unless_present = "nodes", add = crate::completion::pools())]
    pool: Option<String>,
    /// Replace this node, outdated or not. May be repeated
    #[arg(long = "node", value_name = "NAME", value_delimiter = ',', conflicts_with = "all", add = crate::completion::nodes())]
    nodes: Vec<String>,
    /// Replace every node, outdated or not
    #[arg(long)]
    all: bool,
    /// Why, for the history
    #[arg(short = 'm', long, value_name = "TEXT")]
    comment: Option<String>,
    /// List the nodes that would be replaced, and what would hold each up
    #[arg(long)]
    dry_run: bool,
    /// Follow the rollout until it ends, and fail if it does not succeed
    #[arg(short, long, conflicts_with = "dry_run")]
    watch: bool,
    /// The format of a dry run's output
    #[arg(short, long, value_name = "FORMAT", requires = "dry_run")]
    output: Option<Format>,
}

pub(super) async fn run(client: &Client, options: &Options) -> Result<()> {
    let mut snapshot =
        Mirror::new(client, false).with_fleet().with_planning().read().await?.snapshot;
    snapshot.catalog =
        drover_explain::comparison::for_cluster(drover_ec2::built_in_catalog(), &snapshot).into();
    let named = named_claims(&snapshot, &options.nodes)?;
    let pool =
        options.pool.clone().or(named.first().map(|(_, pool)| pool.clone())).unwrap_or_default();
    if let Some((claim, other)) = named.iter().find(|(_, other)| *other != pool) {
        bail!("{claim} is in pool {other}, not {pool}; roll one pool at a time");
    }
    let history = rollouts(client, Some(&pool)).await?;
    let nodes = named.into_iter().map(|(claim, _)| claim).collect();
    let spec = NodeRolloutSpec {
        node_pool: pool.clone(),
        nodes,
        all: options.all,
        comment: options.comment.clone().unwrap_or_default(),
        ..Default::default()
    };
    let mut rollout = NodeRollout::new(&NodeRollout::next_name(&pool, &history), spec);
    rollout.metadata.owner_references =
        snapshot.pool(&pool).and_then(|pool| pool.owner_ref(&())).map(|owner| vec![owner]);
    let chosen = chosen(&mut snapshot, &rollout);
    if options.dry_run {
        return match options.output {
            Some(Format::Json) => print_json(&chosen.iter().map(as_json).collect::<Vec<_>>()),
            _ => preview(&chosen).print(),
        };
    }
    if let Some(paused) = history.last().filter(|it| it.state().phase == RolloutPhase::Paused) {
        bail!("rollout {} is paused; resume or abort it first", paused.name());
    }
    ensure!(
        !chosen.is_empty(),
        "pool {pool} has no outdated node; to replace nodes anyway, pass --all or --node"
    );
    let api = Api::<NodeRollout>::all(client.clone());
    call(api.create(&PostParams::default(), &rollout))
        .await
        .with_context(|| format!("cannot create rollout {}", rollout.name()))?;
    print_verbatim(&format!(
        "rollout {} started, for {}",
        rollout.name(),
        counted(chosen.len(), "node")
    ))?;
    if options.watch { report::follow(client, rollout.name()).await } else { Ok(()) }
}

/// The claim and the pool of each.
fn named_claims(snapshot: &Snapshot, names: &[String]) -> Result<Vec<(String, String)>> {
    let find = |name: &String| {
        let claim = snapshot
            .claims
            .iter()
            .find(|claim| claim.name() == name || claim.state().node_name.as_ref() == Some(name));
        let claim = claim.with_context(|| {
            format!("drover has no node {name}; `drover status -o wide` lists its nodes")
        })?;
        Ok((claim.name().to_owned(), claim.spec.node_pool.clone()))
    };
    names.iter().map(find).collect()
}

/// The rollout is added to the snapshot, because starting one retries a class that was rejected.
fn chosen(snapshot: &mut Snapshot, rollout: &NodeRollout) -> Vec<NodeForecast> {
    let (now, spec) = (Timestamp::now(), &rollout.spec);
    let mut as_created = rollout.clone();
    as_created.metadata.creation_timestamp =
        Some(drover_api::condition::stored_time(Timestamp::MAX));
    snapshot.rollouts.push(as_created.into());
    let is_chosen = |node: &NodeForecast| {
        if spec.nodes.is_empty() {
            spec.all || node.drift.is_some()
        } else {
            spec.nodes.contains(&node.claim)
        }
    };
    forecast(snapshot, now)
        .into_iter()
        .filter(|node| node.pool == spec.node_pool && is_chosen(node))
        .collect()
}

fn why(node: &NodeForecast) -> String {
    node.drift.as_ref().map_or("asked for".to_owned(), ToString::to_string)
}

fn as_json(node: &NodeForecast) -> serde_json::Value {
    let held_by = node.roll_blocker.as_ref().map(ToString::to_string);
    serde_json::json!({"claim": node.claim, "why": why(node), "heldBy": held_by})
}

fn preview(chosen: &[NodeForecast]) -> Text {
    let mut text = Text::default();
    text.line(format_args!("The rollout would replace {}.", counted(chosen.len(), "node")));
    let row = |node: &NodeForecast| {
        vec![
            node.claim.clone(),
            why(node),
            node.roll_blocker.as_ref().map_or("-".to_owned(), ToString::to_string),
        ]
    };
    if !chosen.is_empty() {
        text.table(&["CLAIM", "WHY", "HELD UP BY"], chosen.iter().map(row));
    }
    text
}
