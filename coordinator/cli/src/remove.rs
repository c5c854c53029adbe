//! `drover replace` and `drover teardown`. They delete objects, and the coordinator does the rest.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use drover_api::{NodeClaim, NodePool, labels};
use drover_planner::Snapshot;
use jiff::Timestamp;
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Client};
use serde_json::json;

use crate::connect::{Target, block_on, call_unless_gone};
use crate::mirror::Mirror;
use crate::terminal::{counted, print_verbatim, remark};

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// A teardown gives pods 2 minutes, and EC2 can take several more for bare metal.
const TEARDOWN_TIMEOUT: Duration = Duration::from_secs(20 * 60);

#[derive(Args)]
pub(crate) struct Replace {
    /// The name of a Node, a NodeClaim or an instance
    #[arg(add = crate::completion::nodes())]
    node: String,
    /// Go on even if it runs pods that have no controller, which are then lost
    #[arg(long)]
    force: bool,
}

#[derive(Args)]
pub(crate) struct Teardown {
    /// The pool to delete, with its nodes [default: every pool]
    #[arg(add = crate::completion::pools())]
    pool: Option<String>,
    /// Do it. Without this, it only says what it would do
    #[arg(long)]
    yes: bool,
}

pub(crate) fn replace(target: &Target, options: &Replace) -> Result<()> {
    block_on(async {
        let (client, name) = (target.connect().await?, &options.node);
        let snapshot = Mirror::new(&client, false).with_fleet().read().await?.snapshot;
        let claim = snapshot.claims.iter().find(|it| it.answers_to(name));
        let claim = claim.with_context(|| {
            format!("drover runs no node {name}; `drover status -o wide` lists them")
        })?;
        let pods = snapshot.cluster.pods.iter().filter(|pod| {
            pod.is_workload() && pod.node.is_some() && pod.node == claim.state().node_name
        });
        if let Some(pod) = pods.clone().find(|pod| pod.would_be_lost()).filter(|_| !options.force) {
            bail!(
                "pod {}/{} has no controller, so it would not come back; move it first, or add --force",
                pod.namespace,
                pod.name
            );
        }
        for pod in pods.filter(|pod| pod.is_protected(Timestamp::now())) {
            remark(format_args!(
                "pod {}/{} is marked do-not-disrupt, and will hold the node",
                pod.namespace, pod.name
            ));
        }
        delete::<NodeClaim>(&client, claim.name()).await?;
        print_verbatim(&format!(
            "{name} is being replaced: its pods get room first, and move within their budgets. `drover explain node {name}` follows it."
        ))
    })
}

pub(crate) fn teardown(target: &Target, options: &Teardown) -> Result<()> {
    block_on(async {
        let client = target.connect().await?;
        let (pools, claims) = doomed(&client, options.pool.as_deref()).await?;
        let what =
            format!("{} and {}", counted(pools.len(), "pool"), counted(claims.len(), "node"));
        ensure!(
            options.yes,
            "this would delete {what} within minutes, and stop their pods whatever their budgets; add --yes to do it"
        );
        tear_down(&client, options.pool.as_deref()).await?;
        print_verbatim(&format!("Deleted {what}."))
    })
}

/// Without a pool, all of them.
pub(crate) async fn tear_down(client: &Client, pool: Option<&str>) -> Result<()> {
    for pool in doomed(client, pool).await?.0 {
        delete::<NodePool>(client, &pool).await?;
    }
    let done = tokio::time::timeout(TEARDOWN_TIMEOUT, end_claims(client, pool)).await;
    done.context("nodes are left; check that the coordinator runs, and run this again")?
}

/// The names of the pools and of the claims.
async fn doomed(client: &Client, only: Option<&str>) -> Result<(Vec<String>, Vec<String>)> {
    let snapshot: Snapshot = Mirror::new(client, false).with_pools().read().await?.snapshot;
    if let Some(it) = snapshot.unreadable.first() {
        bail!("{it}, and run this again");
    }
    let is_doomed = |pool: &String| only.is_none_or(|it| it == pool);
    let pools = snapshot.pools.iter().filter_map(|it| it.metadata.name.clone()).filter(is_doomed);
    let claims = snapshot.claims.iter().filter(|it| is_doomed(&it.spec.node_pool));
    Ok((pools.collect(), claims.map(|it| it.name().to_owned()).collect()))
}

/// It looks again and again, as a launch may have been under way when its pool went.
async fn end_claims(client: &Client, only: Option<&str>) -> Result<()> {
    let mut told = std::collections::BTreeSet::new();
    let mark = json!({"metadata": {"annotations": {labels::TEARDOWN: Timestamp::now()}}});
    let (api, params, patch) =
        (Api::<NodeClaim>::all(client.clone()), PatchParams::default(), Patch::Merge(mark));
    loop {
        let (pools, claims) = doomed(client, only).await?;
        if let Some(pool) = pools.first() {
            bail!(
                "NodePool {pool} is still there or has come back; stop whatever applies it, and run this again"
            );
        } else if claims.is_empty() {
            return Ok(());
        }
        for claim in claims.into_iter().filter(|it| told.insert(it.clone())) {
            let marked = call_unless_gone(api.patch(&claim, &params, &patch)).await;
            marked.with_context(|| format!("cannot mark NodeClaim {claim}"))?;
            delete::<NodeClaim>(client, &claim).await?;
        }
        tokio::time::sleep(LOOK_EVERY).await;
    }
}

async fn delete<K>(client: &Client, name: &str) -> Result<()>
where
    K: kube::Resource<DynamicType = ()> + Clone + std::fmt::Debug + serde::de::DeserializeOwned,
{
    let (api, params) = (Api::<K>::all(client.clone()), DeleteParams::default());
    call_unless_gone(api.delete(name, &params))
        .await
        .map(drop)
        .with_context(|| format!("cannot delete {} {name}", K::kind(&())))
}
