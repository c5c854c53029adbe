//! Runs the simulation over a range of seeds, or tells the story of one.

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use clap::Parser;
use tracing_subscriber::EnvFilter;

/// A third of a run is allocation.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
struct Flags {
    /// How many seeds to run
    #[arg(long, default_value_t = 10_000)]
    seeds: u64,
    /// The first of them
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Stop after this many have broken a promise
    #[arg(long, default_value_t = 10)]
    failures: u64,
    /// Stop at the first seed that breaks this promise, and pass over any other
    #[arg(long, conflicts_with = "failures")]
    promise: Option<u8>,
    /// Run this seed alone, and print all that happens
    #[arg(long, conflicts_with_all = ["seeds", "from", "failures"])]
    replay: Option<u64>,
}

type Tally = BTreeMap<String, u64>;

fn main() -> std::io::Result<ExitCode> {
    let mut flags = Flags::parse();
    if let Some(seed) = flags.replay {
        let log = tracing_subscriber::fmt().with_env_filter(EnvFilter::new("drover=info"));
        log.without_time().with_target(false).with_level(false).with_ansi(false).init();
        (flags.from, flags.seeds) = (seed, 1);
    }
    let most_failures = if flags.promise.is_some() { 1 } else { flags.failures };
    let (next, failed) = (AtomicU64::new(0), AtomicU64::new(0));
    let work = || {
        let mut tallies = Vec::new();
        while failed.load(Relaxed) < most_failures {
            let Some(index) = Some(next.fetch_add(1, Relaxed)).filter(|it| *it < flags.seeds)
            else {
                break;
            };
            let seed = flags.from.wrapping_add(index);
            let outcome = drover_sim::run(seed)?;
            let is_wanted =
                |it: &drover_sim::Broken| flags.promise.is_none_or(|wanted| it.promise == wanted);
            if let Some(broken) = outcome.broken.filter(is_wanted) {
                failed.fetch_add(1, Relaxed);
                println!("seed {seed}: {broken}");
            }
            if index % 500 == 499 {
                eprintln!("{} of {} seeds", index + 1, flags.seeds);
            }
            tallies.push(outcome.tally);
        }
        std::io::Result::Ok(tallies)
    };
    let cores = std::thread::available_parallelism()?.get();
    let tallies: Vec<Vec<Tally>> = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..cores).map(|_| scope.spawn(work)).collect();
        let joined = workers.into_iter().map(|worker| worker.join());
        joined
            .map(|it| it.unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
            .collect::<Result<_, _>>()
    })?;

    let mut total = Tally::new();
    for (what, count) in tallies.iter().flatten().flatten() {
        *total.entry(what.clone()).or_default() += count;
    }
    total.iter().for_each(|(what, count)| println!("{count:>10} {what}"));
    let (ran, failed) = (tallies.iter().flatten().count(), failed.into_inner());
    println!("{failed} of {ran} seeds broke a promise.");
    if failed > 0 && flags.replay.is_none() {
        println!("To see one: make sim REPLAY=SEED");
    }
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}
