//! A snapshot for when the coordinator cannot be asked: it is down, or the user may only read.

use std::sync::Arc;

use anyhow::Result;
use drover_explain::comparison::for_cluster;

use crate::mirror::{Mirror, Observed};
use crate::terminal::remark;

/// `why` is what went wrong with the coordinator.
pub(crate) async fn without_coordinator(mirror: Mirror, why: &anyhow::Error) -> Result<Observed> {
    let mut mirror = mirror.with_fleet().with_planning();
    let mut observed = mirror.read().await?;
    mirror.require_drover()?;
    remark(format_args!(
        "{why:#}. Reading the API server instead, with built-in prices and no word of what EC2 has lately refused."
    ));
    let snapshot = &mut observed.snapshot;
    snapshot.catalog = Arc::new(for_cluster(drover_ec2::built_in_catalog(), snapshot));
    Ok(observed)
}
