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
    let ((added, _, skipped), cluster) = (objects::read(&files.others)?, &mut snapshot.cluster);
    cluster.replicas.extend(added.replicas);
    cluster.pods.extend(Vec::from(added.pods));
    cluster.nodes.extend(added.nodes);
    cluster.daemon_sets.extend(added.daemon_sets);
    cluster.namespaces.extend(added.namespaces);
    cluster.volume_claims.extend(added.volume_claims);
    cluster.volumes.extend(added.volumes);
    cluster.storage_classes.extend(added.storage_classes);
    report::print(&plan(&snapshot, file.taken_at).provisioning, &snapshot, &skipped, format)
}
