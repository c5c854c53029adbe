//! Prints a plan, for people or as JSON.

use std::collections::BTreeMap;

use anyhow::Result;
use clap::ValueEnum;
use drover_api::CapacityType;
use drover_planner::Snapshot;
use drover_planner::cluster::Resources;
use drover_planner::output::{Launch, PodSet, Provisioning, Purpose};
use drover_planner::pricing::{CommitmentUse, Prices};
use drover_planner::state::ClusterState;
use jiff::Timestamp;
use serde::Serialize;

use super::skipped::Skipped;
use crate::terminal::{BAD, HEADING, Text, counted, money, monthly, percent, print_json, remark};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Format {
    /// A line for each kind of node
    Table,
    /// A line for each node, with its pods
    Wide,
    Json,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Report<'p> {
    nodes: Vec<Node<'p>>,
    unschedulable: Vec<Unschedulable<'p>>,
    cost_per_hour: f64,
    /// With disks, addresses and licences, drover's existing nodes, and commitments, used or not.
    bill_per_hour: f64,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    commitments: Vec<CommitmentUse>,
    #[serde(skip_serializing_if = "Option::is_none")]
    prices_borrowed_from: Option<String>,
    #[serde(skip_serializing_if = "<[_]>::is_empty")]
    skipped: &'p [Skipped],
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Node<'p> {
    pool: &'p str,
    instance_type: &'p str,
    zone: &'p str,
    capacity_type: CapacityType,
    price_per_hour: f64,
    pods: BTreeMap<&'p str, u32>,
    #[serde(skip)]
    launch: &'p Launch,
}

#[derive(Serialize)]
struct Unschedulable<'p> {
    workload: &'p str,
    count: u32,
    reason: String,
}

pub(super) fn print(
    plan: &Provisioning,
    snapshot: &Snapshot,
    skipped: &[Skipped],
    format: Format,
    now: Timestamp,
) -> Result<()> {
    for it in &plan.shortfalls {
        remark(format!(
            "{} {} is {} short of its {}: {}",
            if it.purpose == Purpose::Buffer { "CapacityBuffer" } else { "pool" },
            it.pool,
            it.missing,
            purpose(it.purpose),
            it.reason
        ));
    }
    let report = Report::new(plan, snapshot, skipped, now);
    match format {
        Format::Json => print_json(&report),
        _ => report.text(plan, snapshot, format == Format::Wide).print(),
    }
}

impl<'p> Report<'p> {
    /// It names on stderr what is skipped.
    pub(super) fn new(
        plan: &'p Provisioning,
        snapshot: &Snapshot,
        skipped: &'p [Skipped],
        now: Timestamp,
    ) -> Self {
        let (cluster, prices) = (ClusterState::new(snapshot), Prices::new(snapshot, now));
        let mut priced = prices.of_claims(&cluster, |it| !it.is_leaving()).1;
        priced.extend(plan.launches.iter().filter_map(|it| prices.of_launch(it)));
        let bill = prices.commitments.bill(&priced);
        skipped.iter().for_each(remark);
        let mut nodes: Vec<_> = plan.launches.iter().filter_map(Node::new).collect();
        nodes.sort_by(|a, b| {
            a.pool
                .cmp(b.pool)
                .then(b.price_per_hour.total_cmp(&a.price_per_hour))
                .then(a.kind().cmp(&b.kind()))
        });
        let mut counts: BTreeMap<_, u32> = BTreeMap::new();
        for it in &plan.unschedulable {
            *counts.entry((it.pods.workload.as_str(), it.reason.to_string())).or_default() +=
                it.pods.count;
        }
        let unschedulable = counts.into_iter().map(|((workload, reason), count)| Unschedulable {
            workload,
            count,
            reason,
        });
        // Prices have few decimals, and their sum should not show what binary fractions add.
        Self {
            nodes,
            skipped,
            unschedulable: unschedulable.collect(),
            cost_per_hour: (plan.cost_per_hour() * 1e8).round() / 1e8,
            bill_per_hour: (bill.total * 1e8).round() / 1e8,
            commitments: bill.commitments,
            prices_borrowed_from: snapshot.catalog.borrowed_from.clone(),
        }
    }

    fn text(&self, plan: &Provisioning, snapshot: &Snapshot, wide: bool) -> Text {
        let mut text = Text::default();
        if !self.nodes.is_empty() {
            let mut headings = vec![
                "POOL", "TYPE", "ZONE", "CAPACITY", ">NODES", ">PODS", ">CPU", ">MEMORY", ">$/HOUR",
            ];
            headings.extend(wide.then_some("FOR"));
            let rows = self.nodes.chunk_by(|a, b| !wide && a.kind() == b.kind());
            text.table(&headings, rows.map(|nodes| row(nodes, wide)));
            text.line("");
        }
        let pods = total(plan.launches.iter().flat_map(|it| &it.pods));
        let (nodes, pods, cost) =
            (counted(self.nodes.len(), "node"), counted(pods, "pod"), self.cost_per_hour);
        match self.nodes.is_empty() {
            true => text.styled(HEADING, "No node to launch."),
            false => text.styled(
                HEADING,
                format!("{nodes} for {pods}: {} an hour, {} a month.", money(cost), monthly(cost)),
            ),
        }
        if self.bill_per_hour > 0.0 {
            text.line(format!(
                "The whole bill, with disks, addresses and commitments: {} an hour.",
                money(self.bill_per_hour)
            ));
        }
        for it in &self.commitments {
            text.line(format!("Commitment {} is {} used.", it.name, percent(Some(it.used))));
        }
        let seated = total(plan.placements.iter().flat_map(|it| &it.pods));
        if seated > 0 {
            text.line(format!("Existing nodes have room for {}.", counted(seated, "pod")));
        }
        let date =
            snapshot.catalog.date.as_ref().map(|date| format!(" as of {date}")).unwrap_or_default();
        let region = self.prices_borrowed_from.as_ref().unwrap_or(&snapshot.catalog.region);
        text.line(format!("Prices are for {region}{date}."));
        if !self.unschedulable.is_empty() {
            text.section("No room");
        }
        for it in &self.unschedulable {
            text.styled(
                BAD,
                format!("{} ({}): {}", it.workload, counted(it.count as usize, "pod"), it.reason),
            );
        }
        text
    }
}

impl<'p> Node<'p> {
    fn new(launch: &'p Launch) -> Option<Self> {
        let chosen = launch.offerings.first()?;
        let mut pods = BTreeMap::new();
        for set in &launch.pods {
            *pods.entry(set.workload.as_str()).or_default() += set.count;
        }
        Some(Self {
            pool: &launch.pool,
            instance_type: &chosen.instance_type,
            zone: &chosen.zone,
            capacity_type: launch.capacity_type,
            price_per_hour: chosen.price_per_hour,
            pods,
            launch,
        })
    }

    fn kind(&self) -> (&str, &str, &str, CapacityType) {
        (self.pool, self.instance_type, self.zone, self.capacity_type)
    }
}

/// A line for some nodes of one kind.
fn row(nodes: &[Node], wide: bool) -> Vec<String> {
    let Some(first) = nodes.first() else { return Vec::new() };
    let used = |resource| {
        let sum = |of: fn(&Launch) -> &Resources| {
            nodes.iter().map(|it| of(it.launch).get(resource) as f64).sum::<f64>()
        };
        percent(Some(sum(|it| &it.requested) / sum(|it| &it.size.allocatable)))
    };
    let mut row = vec![
        first.pool.to_owned(),
        first.instance_type.to_owned(),
        first.zone.to_owned(),
        first.capacity_type.to_string(),
        nodes.len().to_string(),
        total(nodes.iter().flat_map(|it| &it.launch.pods)).to_string(),
        used(Resources::CPU),
        used(Resources::MEMORY),
        format!("{:.4}", nodes.iter().map(|it| it.price_per_hour).sum::<f64>()),
    ];
    if wide {
        let pods: Vec<_> =
            first.pods.iter().map(|(workload, count)| format!("{count} {workload}")).collect();
        row.push(if pods.is_empty() {
            purpose(first.launch.purpose).to_owned()
        } else {
            pods.join(", ")
        });
    }
    row
}

fn total<'p>(sets: impl Iterator<Item = &'p PodSet>) -> usize {
    sets.map(|set| set.count as usize).sum()
}

fn purpose(purpose: Purpose) -> &'static str {
    match purpose {
        Purpose::Pods => "pods",
        Purpose::Replicas => "replicas",
        Purpose::Headroom => "headroom",
        Purpose::Buffer => "spare pods",
        Purpose::MinNodes => "minNodes",
    }
}
