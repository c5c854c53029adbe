//! `drover pause` and `drover resume`. They write only DisruptionPauses; the coordinator obeys.

use anyhow::{Context, Result, ensure};
use clap::Args;
use drover_api::condition::stored_time;
use drover_api::pause::DisruptionPauseSpec;
use drover_api::{DisruptionPause, Duration};
use jiff::Timestamp;
use kube::api::{DeleteParams, ListParams, Patch, PatchParams};
use kube::{Api, ResourceExt};

use crate::connect::{Target, block_on, call};
use crate::mirror::Mirror;
use crate::terminal::{print_verbatim, remark};

#[derive(Args)]
pub(crate) struct Pause {
    /// The pool to pause [default: every pool]
    #[arg(add = crate::completion::pools())]
    pool: Option<String>,
    /// How long it lasts, such as 90m or 2h [default: until `drover resume`]
    #[arg(long = "for", value_name = "DURATION")]
    lasts: Option<Duration>,
    /// Why, for whoever finds it paused
    #[arg(short = 'm', long = "message", value_name = "REASON")]
    reason: String,
}

#[derive(Args)]
pub(crate) struct Resume {
    /// The pool whose own pause ends [default: every pause ends]
    #[arg(add = crate::completion::pools())]
    pool: Option<String>,
}

fn scope(pool: Option<&String>) -> String {
    pool.map_or("every pool".to_owned(), |it| format!("pool {it}"))
}

pub(crate) fn pause(target: &Target, options: &Pause) -> Result<()> {
    ensure!(!options.reason.trim().is_empty(), "the reason is empty; say why with -m");
    ensure!(
        options.lasts.is_none_or(|it| it.as_secs() > 0),
        "--for is zero, which would pause nothing"
    );
    block_on(async {
        let client = target.connect().await?;
        if let Some(pool) = &options.pool {
            let snapshot = Mirror::new(&client, false).with_pools().read().await?.snapshot;
            let has_nodes = snapshot.claims.iter().any(|it| it.spec.node_pool == *pool);
            ensure!(
                has_nodes || !snapshot.is_pool_deleted(pool),
                "there is no NodePool {pool}; `drover status` lists the pools"
            );
        }
        let until = options.lasts.map(|it| stored_time(it.after(Timestamp::now())));
        let end = until.as_ref().map_or("`drover resume`".to_owned(), |it| it.0.to_string());
        let name = options.pool.as_ref().map_or("all".to_owned(), |it| format!("pool-{it}"));
        let spec = DisruptionPauseSpec {
            node_pool: options.pool.clone(),
            until,
            reason: options.reason.clone(),
        };
        let (params, patch) =
            (PatchParams::apply("drover").force(), Patch::Apply(DisruptionPause::new(&name, spec)));
        let stored = call(Api::<DisruptionPause>::all(client).patch(&name, &params, &patch)).await;
        stored.with_context(|| format!("cannot store DisruptionPause {name}"))?;
        let scope = scope(options.pool.as_ref());
        print_verbatim(&format!(
            "Disruption is paused in {scope} until {end}. Launches, interruptions and repair go on."
        ))
    })
}

pub(crate) fn resume(target: &Target, options: &Resume) -> Result<()> {
    block_on(async {
        let api = Api::<DisruptionPause>::all(target.connect().await?);
        let all =
            call(api.list(&ListParams::default())).await.context("cannot list DisruptionPauses")?;
        let (ended, left): (Vec<_>, Vec<_>) = all
            .into_iter()
            .partition(|it| options.pool.is_none() || it.spec.node_pool == options.pool);
        for name in ended.iter().map(ResourceExt::name_any) {
            let deleted = call(api.delete(&name, &DeleteParams::default())).await;
            deleted.with_context(|| format!("cannot delete DisruptionPause {name}"))?;
        }
        let is_in_force = |it: &&DisruptionPause| it.spec.is_in_force(Timestamp::now());
        let scope = scope(options.pool.as_ref());
        if let Some(wider) = left.iter().filter(is_in_force).find(|it| it.spec.node_pool.is_none())
        {
            anyhow::bail!(
                "{scope} is still under the pause of every pool ({}); `drover resume` ends that",
                wider.spec.reason
            );
        }
        if !ended.iter().any(|it| is_in_force(&it)) {
            remark("there was no such pause");
        }
        print_verbatim(&format!("Disruption goes on in {scope}."))
    })
}
