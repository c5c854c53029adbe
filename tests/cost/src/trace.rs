//! Reads a sample of Alibaba's cluster-trace-gpu-v2025 (Yang et al., NSDI 2025).

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use fastrand::Rng;

use crate::scenario::{Scenario, Workload};
use crate::story::{Load, Story};

const SECONDS: u32 = 31 * 24 * 3600;
/// Services are drawn until their pods in the period are this many.
const PODS: usize = 600;

/// The pods of one size in one service: when each was created and deleted.
type Lives = BTreeMap<[i64; 4], Vec<(u32, u32)>>;

/// Some of the trace's services, over a period of `seconds` that starts at random.
pub fn sample(csv: &str, seconds: u32, random: &mut Rng) -> Result<(Scenario, Story)> {
    ensure!(seconds < SECONDS, "the trace lasts 31 days");
    let from = random.u32(..SECONDS - seconds);
    let mut lines = csv.lines();
    let columns: Vec<_> = lines.next().context("the trace is empty")?.split(',').collect();
    let mut services: BTreeMap<&str, Lives> = BTreeMap::new();
    for line in lines {
        let row: BTreeMap<_, _> = columns.iter().copied().zip(line.split(',')).collect();
        let text = |column| row.get(column).with_context(|| format!("a row has no {column}"));
        let number = |column, blank: f64| match *text(column)? {
            "" => anyhow::Ok(blank),
            text => Ok(text.parse()?),
        };
        let second = |column, blank| {
            anyhow::Ok((number(column, blank)? as u32).saturating_sub(from).min(seconds))
        };
        let life = (second("creation_time", 0.0)?, second("deletion_time", f64::MAX)?);
        let request = [
            (number("cpu_request", 0.0)? * 1000.0) as i64,
            (number("memory_request", 0.0)? * 1024.0) as i64,
            1,
            number("gpu_request", 0.0)? as i64,
        ];
        if life.0 < life.1 {
            services.entry(text("app_name")?).or_default().entry(request).or_default().push(life);
        }
    }
    let mut services: Vec<_> = services.into_values().collect();
    random.shuffle(&mut services);
    let (mut workloads, mut loads, mut pods) = (Vec::new(), Vec::new(), 0);
    for service in services {
        let more: usize = service.values().map(Vec::len).sum();
        if pods + more > PODS {
            continue;
        }
        pods += more;
        for (request, lives) in service {
            let mut changes: Vec<_> = lives.iter().flat_map(|it| [it.0, it.1]).chain([0]).collect();
            changes.sort_unstable();
            changes.dedup();
            let alive = |at| lives.iter().filter(|it| (it.0..it.1).contains(&at)).count() as u32;
            let replicas = changes.into_iter().map(|at| (at, alive(at))).collect();
            workloads.push(Workload { request, ..Workload::default() });
            loads.push(Load::Service { replicas, release: None });
        }
    }
    let categories = &["c", "m", "r", "g", "p"];
    Ok((Scenario { categories, ..Scenario::of("trace", workloads) }, Story::new(seconds, loads)))
}
