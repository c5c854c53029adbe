//! `drover plan --live`: what a running cluster costs, and what drover would run instead.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, ensure};
use drover_explain::at_most;
use drover_explain::comparison::{Bill, Comparison};
use drover_explain::forecast::{self, Removal, Roll};
use drover_import::Loaded;
use drover_planner::Snapshot;
use drover_planner::catalog::Catalog;
use jiff::Timestamp;
use serde::Serialize;

use super::report::{self, Format, Report};
use super::skipped::Skipped;
use super::{Options, catalog, default_class, karpenter, objects};
use crate::connect::{Target, block_on};
use crate::mirror::Mirror;
use crate::observe::{coordinators_catalog, set_catalog};
use crate::terminal::{HEADING, Text, counted, money, monthly, percent, print_json, remark};

/// Controllers are passed over, because their pods are there to speak for them.
const DUMPED_KINDS: [&str; 12] = [
    "DeviceClass",
    "ResourceClaim",
    "ResourceClaimTemplate",
    "ResourceSlice",
    "Node",
    "Pod",
    "DaemonSet",
    "Namespace",
    "PersistentVolumeClaim",
    "PersistentVolume",
    "StorageClass",
    "CSINode",
];
const DUMP_COMMAND: &str =
    "kubectl get nodes,pods,daemonsets,namespaces,pvc,pv,storageclasses -A -o yaml";
const MOST_NAMES: usize = 5;

#[derive(Serialize)]
struct Output<'a> {
    #[serde(flatten)]
    plan: Report<'a>,
    comparison: &'a Comparison,
    /// `None` unless the files change a cluster that drover runs.
    rolls: Option<&'a [Roll]>,
    /// The nodes of pools that are deleted, or that `--prune` deletes.
    removals: &'a [Removal],
}

pub(super) fn run(target: &Target, mut files: Loaded, options: &Options) -> Result<()> {
    let (now, catalog_file, format) =
        (Timestamp::now(), options.catalog.as_deref(), options.output);
    let given = catalog_file.map(|path| catalog(Some(path))).transpose()?;
    let (mut cluster, prices) = if files.others.iter().any(|it| matches!(it.kind(), "Node" | "Pod"))
    {
        (from_dump(&mut files)?, given)
    } else {
        if !files.others.is_empty() {
            remark(
                "--live plans for the pods that run now, so only the pools and classes of the files are used",
            );
        }
        block_on(from_cluster(target, given))?
    };
    set_catalog(&mut cluster, prices);
    forecast::apply_whole(&mut cluster.overlays, files.overlays);
    forecast::apply_whole(&mut cluster.commitments, files.commitments);
    let has_files = options.prune || !(files.pools.is_empty() && files.classes.is_empty());
    let is_change = has_files && !cluster.claims.is_empty();
    let given: Vec<_> = files.pools.iter().filter_map(|it| it.metadata.name.clone()).collect();
    let mut changed = forecast::apply(&cluster, files.pools, files.classes);
    if options.prune {
        forecast::prune(&mut changed, &given);
    } else if is_change && !given.is_empty() && changed.pools.len() > given.len() {
        remark(
            "the pools that the files leave out are taken to stay; --prune forecasts their deletion",
        );
    }
    let removals = forecast::removals(&changed, now);
    let rolls = is_change.then(|| forecast::rolls(&cluster, &changed, now));
    add_missing_classes(&mut changed)?;
    let comparison = Comparison::of(&changed, now);
    let skipped: Vec<_> =
        Skipped::daemon_sets(&changed, now).filter(|_| !comparison.pools_assumed).collect();
    // The launches take the place of the nodes that there are.
    changed.claims.clear();
    if format == Format::Json {
        return print_json(&Output {
            plan: Report::new(&comparison.plan, &changed, &skipped, now),
            comparison: &comparison,
            rolls: rolls.as_deref(),
            removals: &removals,
        });
    }
    report::print(&comparison.plan, &changed, &skipped, format, now)?;
    let most = if format == Format::Wide { usize::MAX } else { MOST_NAMES };
    let mut text = Text::default();
    kept(&mut text, &comparison, most);
    bills(&mut text, &comparison);
    if let Some(rolls) = &rolls {
        forecast(&mut text, rolls, most, now);
        forecast_removals(&mut text, &removals, most);
    }
    text.print()
}

fn from_dump(files: &mut Loaded) -> Result<Snapshot> {
    files.others.retain(|it| DUMPED_KINDS.contains(&it.kind()));
    let (cluster, ..) = objects::read(&files.others)?;
    // Without either, the saving would be made up.
    ensure!(
        !cluster.nodes.is_empty(),
        "the files have pods and no nodes; save the output of `{DUMP_COMMAND}`"
    );
    ensure!(
        cluster.pods.iter().any(|it| it.node.is_some()),
        "the files have nodes and no pods on them; save the output of `{DUMP_COMMAND}`"
    );
    let has_daemons = cluster.pods.iter().any(|it| it.is_daemon());
    ensure!(
        !(has_daemons && cluster.daemon_sets.is_empty()),
        "the files have the pods of DaemonSets and not the sets; save the output of `{DUMP_COMMAND}`"
    );
    Ok(Snapshot { cluster, ..Snapshot::default() })
}

/// Also returns the best catalog that can be had.
async fn from_cluster(
    target: &Target,
    given: Option<Catalog>,
) -> Result<(Snapshot, Option<Catalog>)> {
    let client = target.connect().await?;
    let mut snapshot =
        Mirror::new(&client, false).with_fleet().with_planning().read().await?.snapshot;
    let mut catalog = given;
    if catalog.is_none() && !snapshot.claims.is_empty() {
        catalog = coordinators_catalog(target, &client).await;
    }
    // During a migration, drover's own object of a name is the one that counts.
    let Loaded { mut pools, mut classes, overlays, .. } = karpenter::read(&client).await?;
    let own =
        std::mem::replace(&mut snapshot.overlays, overlays.into_iter().map(Arc::new).collect());
    forecast::apply_whole(
        &mut snapshot.overlays,
        own.into_iter().map(Arc::unwrap_or_clone).collect(),
    );
    pools.retain(|it| snapshot.pool(it.metadata.name.as_deref().unwrap_or_default()).is_none());
    classes.retain(|it| snapshot.class(it.metadata.name.as_deref().unwrap_or_default()).is_none());
    snapshot = forecast::apply(&snapshot, pools, classes);
    Ok((snapshot, catalog))
}

fn add_missing_classes(snapshot: &mut Snapshot) -> Result<()> {
    for pool in snapshot.pools.clone() {
        let name = &pool.spec.template.spec.node_class_ref.name;
        if snapshot.class(name).is_none() {
            remark(format_args!(
                "there is no EC2NodeClass {name}, so planning with AL2023 and its default disk and kubelet"
            ));
            snapshot.classes.push(drover_ec2::resolve(default_class(name)?));
        }
    }
    Ok(())
}

fn kept(text: &mut Text, comparison: &Comparison, most: usize) {
    let mut by_reason: BTreeMap<&str, Vec<String>> = BTreeMap::new();
    for it in &comparison.kept {
        by_reason.entry(&it.reason).or_default().push(it.node.clone());
    }
    if !by_reason.is_empty() {
        text.section("Nodes that stay as they are");
    }
    for (reason, nodes) in by_reason {
        text.line(format_args!("{}: {reason}", at_most(most, nodes).join(", ")));
    }
}

fn bills(text: &mut Text, comparison: &Comparison) {
    let row = |name: &str, bill: &Bill| {
        let cost = bill.paid_per_hour;
        vec![
            name.to_owned(),
            bill.nodes.to_string(),
            bill.vcpus.to_string(),
            percent(bill.spot_share),
            money(cost),
            monthly(cost),
        ]
    };
    text.line("");
    let rows = [row("Now", &comparison.current), row("With drover", &comparison.proposed)];
    text.table(&["", ">NODES", ">VCPUS", ">SPOT", ">AN HOUR", ">A MONTH"], rows);
    text.line("");
    let (saving, current) = (comparison.saving_per_hour, comparison.current.paid_per_hour);
    let amount = format!(
        "{} a month ({})",
        monthly(saving.abs()),
        percent((current > 0.0).then(|| saving.abs() / current))
    );
    match saving {
        0.0 => text.styled(HEADING, "There is nothing to save."),
        0.0.. => text.styled(HEADING, format_args!("drover would save {amount}.")),
        _ => text.styled(HEADING, format_args!("These pools would cost {amount} more.")),
    }
    let from = &comparison.saving_from;
    for (source, saving) in [
        ("Packing", from.packing),
        ("Spot", from.spot),
        ("The use of commitments", from.commitments),
    ] {
        if saving != 0.0 {
            let verb = if saving > 0.0 { "saves" } else { "loses" };
            text.line(format_args!("  {source} {verb} {} a month.", monthly(saving.abs())));
        }
    }
    if comparison.pools_assumed {
        text.line("There is no NodePool, so each group of nodes keeps its architecture, capacity type, labels and taints. Try pools of your own with -f.");
    }
    if comparison.pending_pods > 0 {
        text.line(format_args!(
            "Not counted: {} with no node now.",
            counted(comparison.pending_pods, "pod")
        ));
    }
}

fn forecast(text: &mut Text, rolls: &[Roll], most: usize, now: Timestamp) {
    text.section("If the files are applied");
    if rolls.is_empty() {
        text.line("No node rolls.");
    }
    let mut alike: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for it in rolls {
        alike
            .entry((&it.pool, !it.certain, &it.cause, &it.fields, it.from, &it.held_by))
            .or_default()
            .push(it.node.clone());
    }
    for ((pool, unsure, cause, fields, from, held_by), nodes) in alike {
        let when = match from {
            Some(at) if at <= now => "starting at once".to_owned(),
            Some(at) => format!("starting at {at:.0}"),
            None => "but not unasked: its trigger is Manual, or no window or budget ever opens"
                .to_owned(),
        };
        let verb = if unsure { "may" } else { "would" };
        text.line(format_args!(
            "{} of pool {pool} {verb} roll, {when}",
            counted(nodes.len(), "node")
        ));
        text.line(format_args!("  because {cause}"));
        fields.iter().for_each(|it| text.line(format_args!("  changed: {it}")));
        held_by.iter().for_each(|why| text.line(format_args!("  held for now: {why}")));
        text.line(format_args!("  {}", at_most(most, nodes).join(", ")));
    }
}

fn forecast_removals(text: &mut Text, removals: &[Removal], most: usize) {
    let mut alike: BTreeMap<_, Vec<String>> = BTreeMap::new();
    for it in removals {
        alike.entry((&it.pool, &it.held_by)).or_default().push(it.node.clone());
    }
    for ((pool, held_by), nodes) in alike {
        let fate =
            held_by.as_ref().map_or("leave, room first and within its budgets".to_owned(), |why| {
                format!("stay: {why}")
            });
        text.line(format_args!(
            "{} of the deleted pool {pool} would {fate}",
            counted(nodes.len(), "node")
        ));
        text.line(format_args!("  {}", at_most(most, nodes).join(", ")));
    }
}
