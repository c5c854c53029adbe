//! Plays a story over several seeds, and prints what each cost.

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Parser, ValueEnum};
use drover_cost::scenario::Scenario;
use drover_cost::story::Story;
use drover_cost::{Look, Outcome, play, trace};
use fastrand::Rng;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Many times AWS's published rates, so that a few hours show the effect.
const INTERRUPTIONS_PER_HOUR: f64 = 0.1;

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// Every pod at once
    Burst,
    /// Traffic rises and falls, with releases at its peak
    Wave,
    /// The wave on spot nodes, of which a tenth are taken back each hour
    Spot,
    /// Services beside Jobs that come and go
    Batch,
    /// A sample of Alibaba's cluster-trace-gpu-v2025, whose CSV is read from stdin
    Trace,
}

#[derive(Parser)]
struct Flags {
    story: Kind,
    #[arg(long, default_value_t = 30)]
    minutes: u32,
    /// How many seeds to run
    #[arg(long, default_value_t = 3)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 1)]
    from: u64,
    /// A file of Deployments [default: each seed makes up 1,000 pods of its own]
    #[arg(long)]
    scenario: Option<PathBuf>,
    /// Print the cluster 30 times in each run
    #[arg(long)]
    timeline: bool,
}

fn prepare(flags: &Flags, seed: u64, csv: &str) -> Result<(Scenario, Story)> {
    let (seconds, random) = (flags.minutes * 60, &mut Rng::with_seed(seed));
    let mut scenario = match &flags.scenario {
        Some(path) => Scenario::read(&std::fs::read_to_string(path)?)?,
        None => Scenario::all(seed).into_iter().find(|it| it.name == "web-1k").context("web-1k")?,
    };
    let story = match flags.story {
        Kind::Burst => Story::burst(&scenario, seconds),
        Kind::Wave => Story::wave(&scenario, seconds, random),
        Kind::Spot => {
            scenario.is_spot = true;
            let wave = Story::wave(&scenario, seconds, random);
            Story { interruptions_per_hour: INTERRUPTIONS_PER_HOUR, ..wave }
        }
        Kind::Batch => Story::batch(&scenario, seconds, random),
        Kind::Trace => return trace::sample(csv, seconds, random),
    };
    Ok((scenario, story))
}

const COLUMNS: [&str; 10] = [
    "start s", "first", "cost", "last", "evicted", "pod-min", "launched", "writes", "pods", "run s",
];

fn row(it: &Outcome, took: f64) -> [f64; COLUMNS.len()] {
    [
        it.seconds_to_run.into(),
        it.first_cost,
        it.cost,
        it.last_cost,
        it.evictions.into(),
        it.pod_minutes_waiting.round(),
        it.launches.into(),
        it.pod_writes.into(),
        it.most_pods.into(),
        took,
    ]
}

fn print(name: &str, row: [f64; COLUMNS.len()]) {
    let cells = row.map(|it| format!("{:>9}", (it * 1000.0).round() / 1000.0));
    println!("{name:>6}{}", cells.concat());
}

fn main() -> Result<()> {
    let (flags, catalog) = (Flags::parse(), drover_ec2::built_in_catalog());
    let csv = match flags.story {
        Kind::Trace => std::io::read_to_string(std::io::stdin())?,
        _ => String::new(),
    };
    println!("{:>6}{}", "seed", COLUMNS.map(|it| format!("{it:>9}")).concat());
    let mut rows = Vec::new();
    for seed in (flags.from..).take(usize::try_from(flags.seeds)?) {
        let ((scenario, story), began) = (prepare(&flags, seed, &csv)?, Instant::now());
        let show = |it: &Look| {
            let Look { second, pods, waiting, nodes, cost, bound, evictions } = it;
            if flags.timeline && second.is_multiple_of(2 * flags.minutes) {
                let (minute, ratio) = (second / 60, cost / bound);
                println!(
                    "minute {minute:4}: {pods:5} pods, {waiting:4} waiting, {nodes:3} nodes, ${cost:7.2}/h, {ratio:.3} x the bound, {evictions} evicted"
                );
            }
        };
        rows.push(row(
            &play(&scenario, &catalog, &story, seed, show)?,
            began.elapsed().as_secs_f64(),
        ));
        rows.last().into_iter().for_each(|row| print(&seed.to_string(), *row));
    }
    let median = |column| {
        let mut values: Vec<f64> = rows.iter().map(|row| row[column]).collect();
        values.sort_by(f64::total_cmp);
        values.get(values.len() / 2).copied().unwrap_or_default()
    };
    print("median", std::array::from_fn(median));
    Ok(())
}
