//! `drover windows`: when a pool's windows and budgets let its nodes be disrupted.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use clap::{Args, ValueEnum};
use drover_api::disruption::{Disruption, Reason};
use drover_api::schedule::time_zone;
use drover_api::{NodeClaim, NodePool};
use drover_planner::budget_schedule::BudgetSchedule;
use drover_planner::disruption::BATCH_TIME;
use jiff::tz::TimeZone;
use jiff::{Timestamp, ToSpan, Zoned};
use kube::Api;
use kube::api::ListParams;
use serde_json::json;

use crate::connect::{Target, block_on, call};
use crate::manifests::Files;
use crate::terminal::{Text, counted, print_json, remark};

/// A day's spans past this many are summed up, for schedules that fire every few minutes.
const SPANS_SHOWN: usize = 4;
const SAMPLE_NODES: usize = 10;

#[derive(Args)]
#[command(mut_arg("paths", |it| it.required(false).help("A file or a folder with the pool [default: the cluster's pools]")))]
pub(crate) struct Options {
    #[command(flatten)]
    files: Files,
    /// The pool [default: the only one]
    #[arg(long, value_name = "NAME", add = crate::completion::pools())]
    pool: Option<String>,
    /// How many healthy nodes the pool has [default: as many as it runs, or 10]
    #[arg(long, value_name = "N")]
    nodes: Option<usize>,
    /// The moment to ask about, with its offset, such as 2027-01-09T02:30:00Z [default: now]
    #[arg(long, value_name = "TIME")]
    at: Option<Timestamp>,
    /// The calendar's time zone [default: that of the pool's first schedule]
    #[arg(long, value_name = "ZONE", value_parser = time_zone)]
    time_zone: Option<TimeZone>,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "calendar")]
    output: Format,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// The coming week
    Calendar,
    /// How many nodes may go at that moment, for each reason
    Json,
}

/// From when, until when, and how many nodes may go at once.
type Span = (Timestamp, Timestamp, usize);

pub(crate) fn run(target: &Target, options: &Options) -> Result<()> {
    let (pools, claims) = if options.files.paths.is_empty() {
        block_on(in_cluster(target))?
    } else {
        (options.files.load()?.pools, Vec::new())
    };
    let pool = choose(&pools, options.pool.as_deref())?;
    let running =
        claims.iter().filter(|it| Some(&it.spec.node_pool) == pool.metadata.name.as_ref()).count();
    let nodes = options.nodes.unwrap_or(if running == 0 { SAMPLE_NODES } else { running });
    let policy = &pool.spec.disruption;
    if let Some((field, error)) = policy.faults().first() {
        bail!("spec.disruption.{field}: {error}");
    }
    let (budget_schedule, at) =
        (BudgetSchedule::new(policy), options.at.unwrap_or_else(Timestamp::now));
    warnings(policy, &budget_schedule, nodes, at)
        .iter()
        .for_each(|warning| remark(format_args!("warning: {warning}")));
    match options.output {
        Format::Json => {
            let allowed = Reason::ALL.map(|reason| {
                (reason.as_str(), budget_schedule.allowance(reason, nodes, at).nodes())
            });
            print_json(&json!({"allowed": BTreeMap::from(allowed)}))
        }
        Format::Calendar => {
            let zone = options.time_zone.clone().map_or_else(|| first_zone(policy), Ok)?;
            calendar(&budget_schedule, nodes, &at.to_zoned(zone))?.print()
        }
    }
}

async fn in_cluster(target: &Target) -> Result<(Vec<NodePool>, Vec<NodeClaim>)> {
    let (client, all) = (target.connect().await?, ListParams::default());
    let pools = call(Api::all(client.clone()).list(&all)).await.context("cannot list the pools")?;
    Ok((pools.items, call(Api::all(client).list(&all)).await?.items))
}

fn choose<'a>(pools: &'a [NodePool], name: Option<&str>) -> Result<&'a NodePool> {
    let names: Vec<_> = pools.iter().filter_map(|pool| pool.metadata.name.as_deref()).collect();
    match (name, pools) {
        (_, []) => bail!("there is no NodePool"),
        (None, [only]) => Ok(only),
        (None, _) => bail!("choose a --pool among {}", names.join(", ")),
        (Some(name), _) => (pools.iter().find(|pool| pool.metadata.name.as_deref() == Some(name)))
            .with_context(|| {
                format!("there is no NodePool {name}; choose a --pool among {}", names.join(", "))
            }),
    }
}

fn first_zone(policy: &Disruption) -> Result<TimeZone> {
    let zones = policy
        .windows
        .iter()
        .map(|it| &it.time_zone)
        .chain(policy.budgets.iter().flatten().map(|it| &it.time_zone));
    Ok(zones.flatten().next().map_or(Ok(TimeZone::UTC), |name| time_zone(name))?)
}

/// The spans between two moments in which any node may go.
fn open_spans(
    budget_schedule: &BudgetSchedule,
    reason: Reason,
    nodes: usize,
    mut from: Timestamp,
    end: Timestamp,
) -> Vec<Span> {
    let mut spans: Vec<Span> = Vec::new();
    while from < end {
        let until = budget_schedule.next_change(from).map_or(end, |change| change.min(end));
        match (budget_schedule.allowance(reason, nodes, from).nodes(), spans.last_mut()) {
            (0, _) => {}
            (count, Some(last)) if (last.1, last.2) == (from, count) => last.1 = until,
            (count, _) => spans.push((from, until, count)),
        }
        from = until;
    }
    spans
}

fn warnings(
    policy: &Disruption,
    budget_schedule: &BudgetSchedule,
    nodes: usize,
    at: Timestamp,
) -> Vec<String> {
    let windows =
        policy.windows.iter().map(|it| it.period().ok()).enumerate().map(|it| ("windows", it));
    let budgets = policy
        .budgets
        .iter()
        .flatten()
        .map(|it| it.period().ok().flatten())
        .enumerate()
        .map(|it| ("budgets", it));
    let never = windows
        .chain(budgets)
        .filter(|(_, (_, period))| period.as_ref().is_some_and(|it| it.next_start(at).is_none()));
    let mut warnings: Vec<_> = never
        .map(|(list, (index, _))| {
            format!("the schedule of {list}[{index}] never fires; correct its date")
        })
        .collect();
    for reason in Reason::ALL {
        let Some(opening) = budget_schedule.next_opening(reason, nodes, at) else {
            warnings.push(format!("the schedule never opens for {reason} nodes"));
            continue;
        };
        if matches!(reason, Reason::Drifted | Reason::Expired) {
            warnings.extend(too_short(budget_schedule, reason, nodes, opening));
        }
    }
    warnings
}

fn too_short(
    budget_schedule: &BudgetSchedule,
    reason: Reason,
    nodes: usize,
    opening: Timestamp,
) -> Option<String> {
    let spans =
        open_spans(budget_schedule, reason, nodes, opening, opening.checked_add(168.hours()).ok()?);
    let batches = |(from, until, _): &Span| {
        (until.duration_since(*from).as_secs() / i64::from(BATCH_TIME.as_secs())).unsigned_abs()
            as usize
    };
    let replaced = spans
        .iter()
        .fold(0usize, |sum, span| sum.saturating_add(batches(span).saturating_mul(span.2)));
    (replaced < nodes).then(|| {
        format!("the schedule is too short for {nodes} {reason} nodes: at {BATCH_TIME} a batch, about {replaced} are replaced in a week; lengthen it, or raise the budget")
    })
}

fn calendar(budget_schedule: &BudgetSchedule, nodes: usize, at: &Zoned) -> Result<Text> {
    let midnights: Vec<_> = (0..=7)
        .map(|days| at.checked_add(days.days())?.start_of_day())
        .collect::<Result<_, _>>()?;
    let week = |reason| -> Vec<_> {
        midnights
            .windows(2)
            .map(|day| {
                open_spans(budget_schedule, reason, nodes, day[0].timestamp(), day[1].timestamp())
            })
            .collect()
    };
    let mut weeks: Vec<(Vec<Vec<Span>>, Vec<&str>)> = Vec::new();
    for reason in Reason::ALL {
        let days = week(reason);
        match weeks.iter_mut().find(|(other, _)| *other == days) {
            Some((_, reasons)) => reasons.push(reason.as_str()),
            None => weeks.push((days, vec![reason.as_str()])),
        }
    }
    let mut text = Text::default();
    text.line(format_args!(
        "When the pool's {} may be disrupted, in {} time.",
        counted(nodes, "node"),
        at.time_zone().iana_name().unwrap_or("UTC")
    ));
    for (days, reasons) in weeks {
        text.section(reasons.join(", "));
        text.line("             00    03    06    09    12    15    18    21");
        for (midnight, spans) in midnights.iter().zip(days) {
            text.line(
                format!(
                    "{}   {}   {}",
                    midnight.strftime("%a %d %b"),
                    bar(midnight, &spans)?,
                    describe(midnight, &spans)
                )
                .trim_end(),
            );
        }
    }
    Ok(text)
}

/// A cell for each half hour of the wall clock.
fn bar(midnight: &Zoned, spans: &[Span]) -> Result<String> {
    let edge = |index: i64| -> Result<Timestamp> {
        Ok(midnight
            .date()
            .at(0, 0, 0, 0)
            .checked_add((30 * index).minutes())?
            .to_zoned(midnight.time_zone().clone())?
            .timestamp())
    };
    let cell = |index| {
        let (from, until) = (edge(index)?, edge(index + 1)?);
        Ok(if spans.iter().any(|span| span.0 < until && from < span.1) { '█' } else { '·' })
    };
    (0..48).map(cell).collect()
}

fn describe(midnight: &Zoned, spans: &[Span]) -> String {
    let clock = |at: Timestamp| match at.to_zoned(midnight.time_zone().clone()) {
        local if local.date() > midnight.date() => "24:00".to_owned(),
        local => local.strftime("%H:%M").to_string(),
    };
    let shown = spans
        .iter()
        .take(SPANS_SHOWN)
        .map(|(from, until, count)| format!("{}-{}: {count} at once", clock(*from), clock(*until)));
    let more =
        (spans.len() > SPANS_SHOWN).then(|| format!("and {} more", spans.len() - SPANS_SHOWN));
    shown.chain(more).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn policy(window: serde_json::Value) -> Disruption {
        serde_json::from_value(json!({"windows": [window]})).unwrap()
    }

    fn warnings_of(policy: &Disruption) -> Vec<String> {
        warnings(policy, &BudgetSchedule::new(policy), 100, "2027-01-04T00:00Z".parse().unwrap())
    }

    #[test]
    fn the_calendar_shows_a_window_at_its_local_time_on_both_sides_of_a_clock_change() {
        let policy = policy(
            json!({"schedule": "0 4 * * sat,mon", "duration": "90m", "timeZone": "Europe/Berlin"}),
        );
        let at = "2027-03-26T12:00Z"
            .parse::<Timestamp>()
            .unwrap()
            .to_zoned(first_zone(&policy).unwrap());
        let text = calendar(&BudgetSchedule::new(&policy), 20, &at).unwrap().plain();
        let open: Vec<_> = text.lines().filter(|line| line.contains('█')).collect();
        let bar = format!("{}███{}", "·".repeat(8), "·".repeat(37));
        assert_eq!(
            open,
            ["Sat 27 Mar", "Mon 29 Mar"]
                .map(|day| format!("{day}   {bar}   04:00-05:30: 2 at once"))
        );
    }

    #[test]
    fn a_window_that_is_too_short_or_never_opens_is_warned_of() {
        let weekly = |duration| {
            policy(json!({"schedule": "0 2 * * sat", "duration": duration, "reasons": ["Drifted"]}))
        };
        assert_eq!(warnings_of(&weekly("2h")), [""; 0]);
        assert!(warnings_of(&weekly("1h"))[0].contains("about 60 are replaced in a week"));
        let never = warnings_of(&policy(
            json!({"schedule": "0 2 30 2 *", "duration": "1h", "reasons": ["Empty"]}),
        ));
        assert_eq!(
            never,
            [
                "the schedule of windows[0] never fires; correct its date",
                "the schedule never opens for Empty nodes"
            ]
        );
    }
}
