//! `drover plan`: the nodes that drover would launch for some manifests. It needs no cluster.

mod admission;
mod karpenter;
mod live;
mod objects;
mod operators;
mod replay;
pub(crate) mod report;
mod skipped;
mod spark;
mod workloads;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use drover_api::{EC2NodeClass, NodePool};
use drover_explain::comparison::for_pools;
use drover_import::Loaded;
use drover_planner::Snapshot;
use drover_planner::catalog::Catalog;
use drover_planner::scheduling::schedule;
use jiff::Timestamp;
use report::Format;
use serde_json::json;
use skipped::Skipped;

use crate::connect::Target;
use crate::manifests::{self, Files};
use crate::terminal::remark;

/// A catalog of every type in a region is under 1 MiB.
const MOST_CATALOG_BYTES: u64 = 64 << 20;

#[derive(Args)]
#[command(mut_arg("paths", |it| it.required(false).required_unless_present("live")))]
pub(crate) struct Options {
    #[command(flatten)]
    files: Files,
    /// Compare what a running cluster costs with what drover would run, changing nothing. Files may
    /// hold pools to try, and the output of `kubectl get -o yaml` in place of the cluster
    #[arg(long)]
    live: bool,
    /// Forecast the deletion of every pool that the files leave out, as a GitOps prune would do it
    #[arg(long, requires_all = ["live", "paths"])]
    prune: bool,
    /// Instance types and prices as JSON, in place of the built-in ones for us-east-1
    #[arg(long, value_name = "FILE")]
    catalog: Option<PathBuf>,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

pub(crate) fn run(target: &Target, options: &Options) -> Result<()> {
    let mut inputs = options.files.inputs()?;
    let saved = replay::take(&mut inputs)?;
    let loaded = manifests::load(&inputs)?;
    if let Some(saved) = saved {
        ensure!(!options.live, "--live reads a cluster, not a snapshot; leave one of them out");
        let catalog = options.catalog.as_deref().map(|path| catalog(Some(path))).transpose()?;
        return replay::run(&saved, loaded, catalog, options.output);
    } else if options.live {
        return live::run(target, loaded, options);
    }
    let (mut snapshot, mut skipped) = snapshot(loaded)?;
    let prices = catalog(options.catalog.as_deref())?;
    snapshot.catalog =
        Arc::new(if options.catalog.is_some() { prices } else { for_pools(prices, &snapshot) });
    crate::observe::remark_on_prices(&snapshot.catalog);
    let now = Timestamp::now();
    skipped.extend(Skipped::daemon_sets(&snapshot, now));
    report::print(&schedule(&snapshot, now), &snapshot, &skipped, options.output, now)
}

pub(crate) fn catalog(path: Option<&Path>) -> Result<Catalog> {
    let Some(path) = path else { return Ok(drover_ec2::built_in_catalog()) };
    let read = || {
        ensure!(
            path.metadata()?.len() <= MOST_CATALOG_BYTES,
            "it is over {} MiB",
            MOST_CATALOG_BYTES >> 20
        );
        let text = std::fs::read_to_string(path)?;
        let catalog: Catalog = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
        ensure!(
            catalog.version == Catalog::VERSION,
            "its version is {}, and this drover reads version {}",
            catalog.version,
            Catalog::VERSION
        );
        Ok(catalog)
    };
    read().with_context(|| {
        format!("cannot use {} as a catalog (docs/planning.md gives the format)", path.display())
    })
}

/// The cluster that the manifests describe, with a pool and classes made up where they have none.
fn snapshot(loaded: Loaded) -> Result<(Snapshot, Vec<Skipped>)> {
    let Loaded { mut pools, mut classes, overlays, commitments, others, .. } = loaded;
    if pools.is_empty() {
        remark(
            "no NodePool is given, so planning with a default: on-demand amd64 nodes of the c, m and r families, and accelerated ones for pods that request them",
        );
        pools.push(default_pool()?);
        classes.push(default_class("default")?);
    }
    for name in pools.iter().map(|pool| &pool.spec.template.spec.node_class_ref.name) {
        if !classes.iter().any(|class| class.metadata.name.as_ref() == Some(name)) {
            remark(format!(
                "the EC2NodeClass {name} is not given, so planning with AL2023 and its default disk and kubelet"
            ));
            classes.push(default_class(name)?);
        }
    }
    pools.sort_by(|a, b| a.metadata.name.cmp(&b.metadata.name));
    let (cluster, claims, skipped) = objects::read(&others)?;
    let snapshot = Snapshot {
        overlays: overlays.into_iter().map(Arc::new).collect(),
        commitments: commitments.into_iter().map(Arc::new).collect(),
        pools: pools.into_iter().map(Arc::new).collect(),
        classes: classes.into_iter().map(drover_ec2::resolve).collect(),
        claims,
        cluster,
        ..Snapshot::default()
    };
    Ok((snapshot, skipped))
}

/// Finds the mistakes in workloads that would stop a plan.
pub(crate) fn check(objects: &[drover_import::Document]) -> Result<()> {
    objects::read(objects).map(drop)
}

fn default_pool() -> Result<NodePool> {
    let is = |key: &str, values: &[&str]| json!({"key": key, "operator": "In", "values": values});
    let requirements = [
        is("kubernetes.io/arch", &["amd64"]),
        is("karpenter.sh/capacity-type", &["on-demand"]),
        is("karpenter.k8s.aws/instance-category", &["c", "m", "r", "g", "p", "inf", "trn"]),
        // Leaves out the generations from before 2017.
        json!({"key": "karpenter.k8s.aws/instance-hypervisor", "operator": "NotIn", "values": ["xen"]}),
    ];
    let spec = json!({"template": {"spec": {"nodeClassRef": {"name": "default"}, "requirements": requirements}}});
    Ok(NodePool::new("default", serde_json::from_value(spec)?))
}

fn default_class(name: &str) -> Result<EC2NodeClass> {
    let spec = json!({"subnetSelectorTerms": [], "amiSelectorTerms": [{"alias": "al2023@latest"}]});
    Ok(EC2NodeClass::new(name, serde_json::from_value(spec)?))
}
