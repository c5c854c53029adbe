//! Plans a snapshot again, at the time that it was taken.

use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use drover_explain::{SnapshotFile, forecast};
use drover_import::{Input, Loaded};
use drover_planner::catalog::Catalog;
use drover_planner::plan;

use super::objects;
use super::report::{self, Format};
use crate::terminal::remark;

/// Takes the snapshot, if there is one, out of the files that were given.
pub(super) fn take(inputs: &mut Vec<Input>) -> Result<Option<SnapshotFile>> {
    let found: Vec<_> =
        inputs.extract_if(.., |it| SnapshotFile::starts(it.text.as_bytes())).collect();
    ensure!(found.len() <= 1, "{} of the files are snapshots; give one", found.len());
    found
        .first()
        .map(|it| SnapshotFile::read(&it.text).with_context(|| it.name.clone()))
        .transpose()
}

/// The pools and classes of `files` replace those of the same name, and their workloads are added.
pub(super) fn run(
    file: &SnapshotFile,
    files: Loaded,
    catalog: Option<Catalog>,
    format: Format,
) -> Result<()> {
    remark(format_args!("replaying the snapshot of {:.0}", file.taken_at));
    let mut snapshot = forecast::apply(&file.snapshot, files.pools, files.classes);
    if let Some(catalog) = catalog {
        snapshot.catalog = Arc::new(catalog);
    }
    forecast::apply_whole(&mut snapshot.overlays, files.overlays);
    forecast::apply_whole(&mut snapshot.commitments, files.commitments);
    let (added, _, skipped) = objects::read(&files.others)?;
    snapshot.cluster.extend(added);
    crate::observe::remark_on_prices(&snapshot.catalog);
    report::print(
        &plan(&snapshot, file.taken_at).provisioning,
        &snapshot,
        &skipped,
        format,
        file.taken_at,
    )
}
