//! A snapshot for when the coordinator cannot be asked: it is down, or the user may only read.

use std::sync::Arc;

use anyhow::Result;
use drover_explain::comparison::for_cluster;

use crate::connect::Target;
use crate::coordinator::Coordinator;
use crate::mirror::{Mirror, Observed};
use crate::terminal::remark;
use drover_planner::Snapshot;
use drover_planner::catalog::Catalog;
use kube::Client;

/// `why` is what went wrong with the coordinator.
pub(crate) async fn without_coordinator(mirror: Mirror, why: &anyhow::Error) -> Result<Observed> {
    let mut mirror = mirror.with_fleet().with_planning();
    let mut observed = mirror.read().await?;
    mirror.require_drover()?;
    remark(format_args!(
        "{why:#}. Reading the API server instead, with built-in prices and no word of what EC2 has lately refused."
    ));
    set_catalog(&mut observed.snapshot, None);
    Ok(observed)
}

/// `None`, with a remark, if it cannot be asked.
pub(crate) async fn coordinators_catalog(target: &Target, client: &Client) -> Option<Catalog> {
    let asked = async {
        Coordinator::reach(target, client, target.namespace.as_deref(), 0)
            .await?
            .ask(&["catalog"])
            .await
    };
    asked.await.inspect_err(|why| remark(format_args!("{why:#}. Using built-in prices."))).ok()
}

/// Without a catalog, the built-in one is used.
pub(crate) fn set_catalog(snapshot: &mut Snapshot, catalog: Option<Catalog>) {
    snapshot.catalog =
        Arc::new(for_cluster(catalog.unwrap_or_else(drover_ec2::built_in_catalog), snapshot));
    remark_on_prices(&snapshot.catalog);
}

pub(crate) fn remark_on_prices(Catalog { region, borrowed_from, .. }: &Catalog) {
    if let Some(lender) = borrowed_from {
        remark(format_args!(
            "the nodes are in {region}, and are priced as in {lender}; `drover-coordinator catalog` writes the true prices, for --catalog"
        ));
    }
}
