//! An Ocean group's shutdown hours and scheduled headroom, which are both in UTC.

use serde_json::json;

use super::scaling::headroom;
use crate::remark::Report;
use crate::tree::Node;

const DAYS: [&str; 7] = ["sun", "mon", "tue", "wed", "thu", "fri", "sat"];
const DAY: u32 = 24 * 60;
const WEEK: u32 = 7 * DAY;
const SHUTDOWN_HOURS: [&str; 4] = [
    "scheduled_task.shutdown_hours",
    "scheduling.shutdown_hours",
    "scheduling_shutdown_hours",
    "shutdown_hours",
];

/// A cluster's hours shut down its groups too.
pub(super) fn inherit(group: &mut Node, cluster: &Node) {
    let hours = SHUTDOWN_HOURS.iter().find_map(|it| cluster.get(it)).cloned();
    group.put(SHUTDOWN_HOURS[0], hours);
}

pub(super) fn convert(body: &mut Node, pool: &mut Node, report: &mut Report) {
    for mut hours in SHUTDOWN_HOURS.map(|it| body.take_items(it)).concat() {
        let is_enabled = report.on(hours.take("is_enabled")).is_some();
        for window in hours.take_items("time_windows") {
            match period(window.text()) {
                _ if !is_enabled => report.dropped(&window.at, "is_enabled is not true"),
                Some((start, length)) => {
                    pool.push(
                        "shutdownHours",
                        window
                            .at
                            .node(json!({"schedule": cron(start), "duration": duration(length)})),
                    );
                    report.changed(
                        &window.at,
                        "the shutdown waits for PodDisruptionBudgets and do-not-disrupt",
                    );
                }
                None => report.dropped(
                    &window.at,
                    "it is no window such as Fri:20:00-Mon:06:00; set shutdownHours",
                ),
            }
        }
        report.rest(&hours, &[]);
    }
    scheduled_headroom(body.take_items("scheduling_task"), pool, report);
}

/// Each task sets the headroom until the next one runs.
fn scheduled_headroom(mut tasks: Vec<Node>, pool: &mut Node, report: &mut Report) {
    tasks.retain(|it| it.get("is_enabled").and_then(Node::as_bool) != Some(false));
    let starts: Option<Vec<_>> =
        tasks.iter().map(|it| weekly_starts(it.str_at("cron_expression"))).collect();
    let Some(starts) = starts else {
        let why = "a task does not run at one time on days of the week; give headroom a schedule and a duration";
        return tasks.iter().for_each(|it| report.dropped(&it.at, why));
    };
    if let Some(first) = tasks.first().filter(|_| pool.get("headroom").is_some()) {
        report.changed(
            &first.at,
            "scheduled headroom adds to the group's other headroom, which Ocean would overwrite",
        );
    }
    for (mut task, own) in tasks.into_iter().zip(&starts) {
        let mut entries = task.at.map();
        task.take_items("task_headroom")
            .into_iter()
            .for_each(|it| headroom(it, &mut entries, report));
        let until_next = |start: u32| {
            starts
                .iter()
                .flatten()
                .map(|it| (it + WEEK - start - 1) % WEEK + 1)
                .min()
                .unwrap_or(WEEK)
        };
        let mut periods: Vec<_> = own.iter().map(|it| (until_next(*it), *it)).collect();
        periods.sort_unstable();
        for alike in periods.chunk_by(|a, b| a.0 == b.0) {
            let days: String = alike[1..].iter().map(|it| format!(",{}", it.1 / DAY)).collect();
            for mut entry in entries.clone().take_items("headroom") {
                entry.set("schedule", cron(alike[0].1) + &days);
                entry.set("duration", duration(alike[0].0));
                pool.push("headroom", entry);
            }
        }
    }
}

/// The minute of the week at which `Fri:15:30-Wed:14:30` starts, and how many it lasts.
fn period(window: &str) -> Option<(u32, u32)> {
    let moment = |text: &str| {
        let [day, hour, minute] = text.trim().split(':').collect::<Vec<_>>().try_into().ok()?;
        Some(weekday(day)? * DAY + time(hour, minute)?)
    };
    let (start, end) = window.split_once('-')?;
    let (start, end) = (moment(start)?, moment(end)?);
    (start != end).then_some((start, (end + WEEK - start) % WEEK))
}

fn weekly_starts(cron: &str) -> Option<Vec<u32>> {
    let [minute, hour, "*" | "?", "*", days] = cron.split_whitespace().collect::<Vec<_>>()[..]
    else {
        return None;
    };
    let (time, mut starts) = (time(hour, minute)?, Vec::new());
    for range in days.split(',').map(|it| if matches!(it, "*" | "?") { "0-6" } else { it }) {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        starts.extend((weekday(first)?..=weekday(last)?).map(|day| day % 7 * DAY + time));
    }
    Some(starts).filter(|it| !it.is_empty())
}

fn weekday(text: &str) -> Option<u32> {
    let named = (0..).zip(DAYS).find(|it| it.1.eq_ignore_ascii_case(text)).map(|it| it.0);
    named.or(text.parse().ok().filter(|it| *it <= 7))
}

fn time(hour: &str, minute: &str) -> Option<u32> {
    let (hour, minute): (u32, u32) = (hour.parse().ok()?, minute.parse().ok()?);
    (hour < 24 && minute < 60).then(|| hour * 60 + minute)
}

fn cron(start: u32) -> String {
    format!("{} {} * * {}", start % 60, start % DAY / 60, start / DAY % 7)
}

fn duration(minutes: u32) -> String {
    format!("{}h{}m", minutes / 60, minutes % 60)
}
