//! Measures what `drover plan` costs to run and what its plans cost, and holds both to targets.
//!
//! Usage: planning-bench DROVER [SEED...], where DROVER is a release build. Each seed gives six
//! generated scenarios. The folder in DROVER_REFERENCE_DIR, if that is set, adds its own, with its
//! checker, its lower bounds and its figures for Karpenter.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, Result, ensure};
use drover_cost::judge;
use drover_cost::scenario::Scenario;
use drover_planner::catalog::Catalog;
use nix::sys::resource::{UsageWho, getrusage};
use nix::sys::time::TimeValLike;
use serde_json::Value;

const RUNS: usize = 5;
const REFERENCE: [&str; 6] =
    ["web-60", "web-1k", "mixed-arch-3k", "alibaba-gpu", "web-10k", "web-100k"];

struct Row {
    name: String,
    plan: Value,
    cpu_seconds: f64,
    bound: f64,
    /// The cost of Karpenter's first plan, and its solver's CPU seconds.
    karpenter: Option<(f64, f64)>,
}

fn main() -> Result<ExitCode> {
    let mut arguments = std::env::args().skip(1);
    let drover = PathBuf::from(arguments.next().context("usage: planning-bench DROVER [SEED...]")?);
    let mut seeds = arguments
        .map(|it| it.parse())
        .collect::<Result<Vec<u64>, _>>()
        .context("a seed is a whole number")?;
    if seeds.is_empty() {
        seeds.push(1);
    }
    let reference =
        std::env::var_os("DROVER_REFERENCE_DIR").map(|it| PathBuf::from(it).join("bench"));
    let mut tables = Vec::new();
    if let Some(folder) = &reference {
        tables.push((
            "Reference scenarios".to_owned(),
            REFERENCE
                .iter()
                .map(|name| of_reference(&drover, folder, name))
                .collect::<Result<Vec<_>>>()?,
        ));
    }
    let (catalog, scratch) = (drover_ec2::built_in_catalog(), tempfile::tempdir()?);
    for seed in seeds {
        let rows = Scenario::all(seed)
            .into_iter()
            .map(|it| of_generated(&drover, &it, &catalog, scratch.path()));
        tables.push((format!("Generated scenarios, seed {seed}"), rows.collect::<Result<_>>()?));
    }
    // The kernel reports the largest child so far, so this is read before any other program runs.
    let peak_mb = getrusage(UsageWho::RUSAGE_CHILDREN)?.max_rss() as f64 * 1024.0 / 1e6;
    if let Some(folder) = &reference {
        tables[0].1.iter().try_for_each(|row| check_with_reference(folder, row))?;
    }
    let mut misses: Vec<_> = tables.iter().flat_map(|(title, rows)| report(title, rows)).collect();
    println!("Every plan is valid. Peak memory of any run: {peak_mb:.0} MB.");
    misses.extend((peak_mb >= 300.0).then(|| "a run took 300 MB or more".to_owned()));
    misses.iter().for_each(|miss| println!("MISSED: {miss}"));
    Ok(if misses.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The plan, and the median CPU time of the whole process.
fn measure(drover: &Path, file: &Path, catalog: Option<&Path>) -> Result<(Value, f64)> {
    let spent = || -> Result<f64> {
        let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
        Ok((usage.user_time() + usage.system_time()).num_microseconds() as f64 / 1e6)
    };
    let mut command = Command::new(drover);
    command.args(["plan", "-o", "json", "-f"]).arg(file);
    command.args(catalog.into_iter().flat_map(|it| [Path::new("--catalog"), it]));
    let (mut first, mut seconds) = (None, Vec::new());
    for _ in 0..RUNS {
        let before = spent()?;
        let output =
            command.output().with_context(|| format!("cannot run {}", drover.display()))?;
        seconds.push(spent()? - before);
        ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        ensure!(
            *first.get_or_insert_with(|| output.stdout.clone()) == output.stdout,
            "two plans of {} differ",
            file.display()
        );
    }
    seconds.sort_by(f64::total_cmp);
    Ok((serde_json::from_slice(&first.unwrap_or_default())?, seconds[RUNS / 2]))
}

fn of_generated(
    drover: &Path,
    scenario: &Scenario,
    catalog: &Catalog,
    scratch: &Path,
) -> Result<Row> {
    let file = scratch.join("scenario.yaml");
    std::fs::write(&file, scenario.manifests())?;
    let (plan, cpu_seconds) = measure(drover, &file, None)?;
    let shapes = judge::shapes(scenario, catalog)?;
    judge::check(scenario, &shapes, &plan)
        .with_context(|| format!("the plan of {} is invalid", scenario.name))?;
    Ok(Row {
        name: scenario.name.to_owned(),
        plan,
        cpu_seconds,
        bound: judge::lower_bound(scenario, &shapes)?,
        karpenter: None,
    })
}

fn of_reference(drover: &Path, folder: &Path, name: &str) -> Result<Row> {
    let figures: Value = serde_json::from_slice(&std::fs::read(folder.join("reference.json"))?)?;
    let figure = |key: &str| figures[name][key].as_f64();
    let file = folder.join(format!("scenarios/{name}.yaml"));
    let (plan, cpu_seconds) = measure(drover, &file, Some(&folder.join("catalog.json")))?;
    let bound = figure("lowerBound")
        .with_context(|| format!("reference.json has no lower bound for {name}"))?;
    Ok(Row {
        name: name.to_owned(),
        plan,
        cpu_seconds,
        bound,
        karpenter: figure("karpenter").zip(figure("karpenterCpuSeconds")),
    })
}

fn check_with_reference(folder: &Path, row: &Row) -> Result<()> {
    let mut command = Command::new("python3");
    command
        .arg("-B")
        .arg(folder.join("check_plan.py"))
        .arg(folder.join(format!("scenarios/{}.yaml", row.name)));
    let mut checker = command
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .spawn()
        .context("cannot run python3")?;
    checker
        .stdin
        .take()
        .context("the checker has no input")?
        .write_all(&serde_json::to_vec(&row.plan)?)?;
    ensure!(checker.wait()?.success(), "the reference checker refuses the plan of {}", row.name);
    Ok(())
}

/// Prints a table, and returns the targets that it misses.
fn report(title: &str, rows: &[Row]) -> Vec<String> {
    println!(
        "{title}\n\n| Scenario | Nodes | $/h | x lower bound | x Karpenter's cost | CPU ms | Times faster |\n|---|---|---|---|---|---|---|"
    );
    let mut misses = Vec::new();
    for Row { name, plan, cpu_seconds, bound, karpenter } in rows {
        let (nodes, cost) = (
            plan["nodes"].as_array().map_or(0, Vec::len),
            plan["costPerHour"].as_f64().unwrap_or(f64::INFINITY),
        );
        let (cheaper, faster) = karpenter
            .map(|(its_cost, its_seconds)| (cost / its_cost, its_seconds / cpu_seconds))
            .unzip();
        let shown = |figure: Option<f64>, decimals: usize| {
            figure.map_or("-".to_owned(), |it| format!("{it:.decimals$}"))
        };
        println!(
            "| {name} | {nodes} | {cost:.2} | {:.4} | {} | {:.0} | {} |",
            cost / bound,
            shown(cheaper, 2),
            cpu_seconds * 1e3,
            shown(faster, 0)
        );
        // With 60 pods the bound is loose, as it leaves out anti-affinity and whole nodes.
        let (is_small, most) = (name == "web-60", if name.contains("gpu") { 1.05 } else { 1.03 });
        let targets = [
            (!is_small && cost / bound > most, format!("costs over {most} x its lower bound")),
            (
                is_small && cheaper.is_some_and(|it| it > 0.8),
                "costs over 0.80 x Karpenter's plan".to_owned(),
            ),
            (
                !is_small && faster.is_some_and(|it| it < 20.0),
                "is under 20 times faster than Karpenter".to_owned(),
            ),
        ];
        misses.extend(
            targets
                .into_iter()
                .filter(|(missed, _)| *missed)
                .map(|(_, what)| format!("{title}: {name} {what}")),
        );
    }
    let seconds =
        |name: &str| rows.iter().find(|it| it.name == name).map_or(f64::NAN, |it| it.cpu_seconds);
    let growth = seconds("web-100k") / seconds("web-10k");
    println!("\nweb-100k takes {growth:.1} times as long as web-10k.\n");
    misses.extend(
        (growth > 12.0)
            .then(|| format!("{title}: web-100k takes over 12 times as long as web-10k")),
    );
    misses
}
