//! Checks a plan against a generated scenario, and bounds from below what any plan could cost.
//! Of the planner it uses only the catalog and the formula for a node's size.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use drover_ec2::Sizing;
use drover_planner::catalog::{Catalog, InstanceType};
use drover_planner::cluster::Resources;
use microlp::{ComparisonOp, OptimizationDirection, Problem};
use serde_json::{Value, json};

use crate::scenario::{Amounts, DAEMONS, Scenario};

pub(crate) const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];

/// An instance type that the pool allows, and its room beside the DaemonSets.
#[derive(Clone, Copy)]
pub struct Shape<'c> {
    it: &'c InstanceType,
    room: Amounts,
    /// Its lowest, in dollars an hour.
    price: f64,
}

pub(crate) fn amounts(of: &Resources) -> Amounts {
    [of.get("cpu"), of.get("memory") >> 20, of.get("pods"), of.get("nvidia.com/gpu")]
}

fn within(amounts: &Amounts, room: &Amounts) -> bool {
    amounts.iter().zip(room).all(|(amount, room)| amount <= room)
}

pub fn shapes<'c>(scenario: &Scenario, catalog: &'c Catalog) -> Result<Vec<Shape<'c>>> {
    let sizing = Sizing::new(&serde_json::from_value(
        json!({"subnetSelectorTerms": [], "amiFamily": "AL2023"}),
    )?);
    let allowed = |it: &&InstanceType| {
        let label = |name: &str| {
            it.label(&format!("karpenter.k8s.aws/instance-{name}")).unwrap_or_default()
        };
        scenario.arches.contains(&it.arch.as_str())
            && scenario.categories.contains(&&*label("category"))
            && !it.has_fractional_gpu()
            && label("generation").parse().is_ok_and(|it: u32| it > 2)
    };
    let shape = |it: &'c InstanceType| {
        let whole = amounts(&sizing.of(it).allocatable);
        let room =
            std::array::from_fn(|dim| whole[dim] - DAEMONS.iter().map(|it| it[dim]).sum::<i64>());
        let price = match scenario.is_spot {
            true => it.spot.values().copied().reduce(f64::min)?,
            false => it.on_demand,
        };
        Some(Shape { it, room, price })
    };
    Ok(catalog.instance_types.iter().filter(allowed).filter_map(shape).collect())
}

pub fn check(scenario: &Scenario, shapes: &[Shape], plan: &Value) -> Result<()> {
    let mut placed = vec![[0; ZONES.len()]; scenario.workloads.len()];
    let mut cost = 0.0;
    for node in plan["nodes"].as_array().context("it has no nodes")? {
        let Shape { it, room, .. } = shapes
            .iter()
            .find(|shape| node["instanceType"] == shape.it.name)
            .context("a type is not allowed")?;
        let zone = ZONES
            .iter()
            .position(|zone| node["zone"] == *zone && it.zones.iter().any(|it| it == zone));
        let zone = zone
            .filter(|_| node["capacityType"] == "on-demand")
            .context("an offering is not allowed")?;
        let mut used = [0; 4];
        for (name, count) in node["pods"].as_object().into_iter().flatten() {
            let index: usize = name.trim_start_matches("default/app-").parse()?;
            let (workload, count) = (
                scenario.workloads.get(index).context("a workload is unknown")?,
                count.as_u64().unwrap_or(0),
            );
            ensure!(!workload.amd64_only || it.arch == "amd64", "{name} is on {}", it.arch);
            ensure!(!workload.one_to_a_node || count == 1, "{count} of {name} share a node");
            used = std::array::from_fn(|dim| used[dim] + workload.request[dim] * count as i64);
            placed[index][zone] += count;
        }
        ensure!(within(&used, room), "a {} with room for {room:?} is given {used:?}", it.name);
        cost += it.on_demand;
    }
    for (index, (workload, zones)) in scenario.workloads.iter().zip(placed).enumerate() {
        ensure!(
            zones.iter().sum::<u64>() == workload.replicas,
            "app-{index} has {zones:?} of {} pods",
            workload.replicas
        );
        let is_even = zones.iter().all(|one| zones.iter().all(|other| one.abs_diff(*other) <= 1));
        ensure!(is_even || !workload.spread_by_zone, "app-{index} is spread as {zones:?}");
    }
    ensure!(
        plan["costPerHour"].as_f64().is_some_and(|it| (it - cost).abs() < 1e-4),
        "its nodes cost {cost}"
    );
    Ok(())
}

/// The lower bounds of a scenario as its replicas change.
pub struct Bounds<'a> {
    scenario: &'a Scenario,
    shapes: Vec<Shape<'a>>,
    last: (Vec<u32>, f64),
}

impl<'a> Bounds<'a> {
    pub fn new(scenario: &'a Scenario, catalog: &'a Catalog) -> Result<Self> {
        let shapes = shapes(scenario, catalog)?;
        Ok(Self { scenario, shapes: unbeaten(&shapes), last: (Vec::new(), 0.0) })
    }

    pub fn of(&mut self, replicas: &[u32]) -> Result<f64> {
        if self.last.0 != replicas {
            let counts = replicas.iter().map(|it| u64::from(*it));
            self.last = (replicas.to_vec(), relaxation(self.scenario, counts, &self.shapes)?);
        }
        Ok(self.last.1)
    }
}

/// Without those of which a fraction of another has as much room for no more money.
fn unbeaten<'c>(shapes: &[Shape<'c>]) -> Vec<Shape<'c>> {
    let beats = |one: &Shape, other: &Shape| {
        let part = (other.price / one.price).min(1.0);
        (0..4).all(|dim| one.room[dim] as f64 * part >= other.room[dim] as f64)
            && (one.it.arch == "amd64" || other.it.arch != "amd64")
    };
    let mut kept: Vec<Shape> = Vec::new();
    for shape in shapes {
        if !kept.iter().any(|it| beats(it, shape)) {
            kept.retain(|it| !beats(shape, it));
            kept.push(*shape);
        }
    }
    kept
}

pub fn lower_bound(scenario: &Scenario, shapes: &[Shape]) -> Result<f64> {
    relaxation(scenario, scenario.workloads.iter().map(|it| it.replicas), &unbeaten(shapes))
}

/// The linear relaxation: fractions of nodes, each pod on types that hold it, and no pod rules.
fn relaxation(
    scenario: &Scenario,
    replicas: impl Iterator<Item = u64>,
    shapes: &[Shape],
) -> Result<f64> {
    let mut demand: BTreeMap<_, (u64, Vec<_>)> = BTreeMap::new();
    for (it, replicas) in scenario.workloads.iter().zip(replicas).filter(|it| it.1 > 0) {
        demand.entry((it.request, it.amd64_only)).or_default().0 += replicas;
    }
    let mut problem = Problem::new(OptimizationDirection::Minimize);
    for shape in shapes {
        let nodes = problem.add_var(shape.price, (0.0, f64::INFINITY));
        let mut rows: [Vec<_>; 4] = std::array::from_fn(|_| vec![(nodes, -1.0)]);
        for ((request, amd64_only), (_, parts)) in &mut demand {
            if within(request, &shape.room) && (!amd64_only || shape.it.arch == "amd64") {
                let pods = problem.add_var(0.0, (0.0, f64::INFINITY));
                parts.push((pods, 1.0));
                for dim in (0..4).filter(|dim| request[*dim] > 0) {
                    rows[dim].push((pods, request[dim] as f64 / shape.room[dim] as f64));
                }
            }
        }
        for row in rows {
            problem.add_constraint(row, ComparisonOp::Le, 0.0);
        }
    }
    for (pods, parts) in demand.into_values() {
        problem.add_constraint(parts, ComparisonOp::Ge, pods as f64);
    }
    Ok(problem.solve()?.solution().context("the linear program was cut short")?.objective())
}
