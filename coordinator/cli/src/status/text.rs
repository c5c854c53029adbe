//! The status for people: the totals, a line for each pool, then whatever needs a look.

use drover_api::nodeclaim::{NoticeKind, Phase};
use drover_explain::Status;
use drover_explain::status::{NodeStatus, PoolStatus, Rollout, Totals};
use jiff::Timestamp;

use crate::terminal::{BAD, HEADING, NOTABLE, Text, counted, money, monthly, percent, span};

/// A list that is longer than this would push the pools off the screen.
const MOST_LINES: usize = 10;

pub(super) fn render(status: &Status, wide: bool) -> Text {
    let mut text = Text::default();
    summary(&mut text, status);
    text.line("");
    if status.pools.is_empty() {
        text.line("There is no NodePool, so drover launches nothing.");
    } else {
        let headings = [
            "POOL", "READY", ">NODES", ">PODS", ">COST/H", ">SPOT", ">CPU", ">MEMORY", ">GPU",
            "HEALTH",
        ];
        text.table(&headings, status.pools.iter().map(pool_row));
    }
    let most = if wide { usize::MAX } else { MOST_LINES };
    list(
        &mut text,
        "Problems",
        BAD,
        status.attention.iter().map(ToString::to_string).collect(),
        most,
    );
    let held = status.pools.iter().filter(|it| !it.targets.is_empty());
    list(
        &mut text,
        "Held to",
        Default::default(),
        held.map(|it| format!("{}: {}", it.name, it.targets.join("; "))).collect(),
        most,
    );
    let pending = status.pending.iter().map(|it| {
        format!("{}: {}, such as {}: {}", it.workload, counted(it.count, "pod"), it.pod, it.message)
    });
    list(&mut text, "Pending", NOTABLE, pending.collect(), most);
    list(&mut text, "Interruptions", NOTABLE, interruptions(status), most);
    let rollouts = status.rollouts.iter().map(rollout).collect();
    list(&mut text, "Rollouts", Default::default(), rollouts, most);
    let changing = status.nodes.iter().filter_map(change).collect();
    list(&mut text, "Under way", Default::default(), changing, most);
    if wide && !status.nodes.is_empty() {
        text.line("");
        let headings = [
            "NODE", "POOL", "TYPE", "ZONE", "CAPACITY", "PHASE", ">PODS", ">COST/H", ">CPU",
            ">MEMORY", ">AGE",
        ];
        text.table(&headings, status.nodes.iter().map(|it| node_row(it, status.at)));
    }
    text
}

fn summary(text: &mut Text, status: &Status) {
    let total = &status.total;
    let mut line = format!(
        "{} and {}, for {} an hour ({} a month)",
        counted(total.nodes, "node"),
        counted(total.pods, "pod"),
        money(total.cost_per_hour),
        monthly(total.cost_per_hour),
    );
    if total.spot_share.is_some() {
        line += &format!(", {} spot", percent(total.spot_share));
    }
    text.styled(HEADING, line);
    for pause in &status.pauses {
        let scope = pause.pool.as_ref().map_or("every pool".to_owned(), |it| format!("pool {it}"));
        let end = pause.until.map_or("`drover resume`".to_owned(), |it| format!("{it:.0}"));
        text.styled(
            NOTABLE,
            format_args!("Disruption is paused in {scope} until {end}: {}", pause.reason),
        );
    }
    if status.other_nodes > 0 {
        text.line(format_args!(
            "Not counted: {} that drover does not run.",
            counted(status.other_nodes, "node")
        ));
    }
    if status.pending_pods > 0 {
        let pods = counted(status.pending_pods, "pod");
        text.styled(NOTABLE, format_args!("{pods} pending; `drover explain pod NAME` says why."));
    }
}

fn pool_row(pool: &PoolStatus) -> Vec<String> {
    let totals = &pool.totals;
    vec![
        pool.name.clone(),
        if pool.ready { "yes" } else { "no" }.to_owned(),
        totals.nodes.to_string(),
        totals.pods.to_string(),
        money(totals.cost_per_hour),
        percent(totals.spot_share),
        percent(totals.cpu.share()),
        percent(totals.memory.share()),
        percent(totals.gpus.share()),
        health(totals),
    ]
}

fn health(totals: &Totals) -> String {
    let counts = [
        (totals.health.healthy, "healthy"),
        (totals.health.faulty, "faulty"),
        (totals.health.unknown, "unknown"),
        (totals.starting, "starting"),
        (totals.leaving, "leaving"),
    ];
    let parts = counts.iter().filter(|(count, _)| *count > 0);
    let parts: Vec<_> = parts.map(|(count, word)| format!("{count} {word}")).collect();
    if parts.is_empty() { "-".to_owned() } else { parts.join(", ") }
}

fn node_row(node: &NodeStatus, now: Timestamp) -> Vec<String> {
    let known = |it: Option<String>| it.unwrap_or_else(|| "-".to_owned());
    vec![
        node.name.clone(),
        node.pool.clone(),
        known(node.instance_type.clone()),
        known(node.zone.clone()),
        node.capacity_type.to_string(),
        node.state.clone(),
        node.pods.to_string(),
        money(node.price_per_hour),
        percent(node.cpu.share()),
        percent(node.memory.share()),
        known(node.created.map(|it| span(now.duration_since(it)))),
    ]
}

fn interruptions(status: &Status) -> Vec<String> {
    let mut lines = Vec::new();
    for it in &status.interruptions {
        let what = match it.kind {
            NoticeKind::SpotInterruption => "spot interruption",
            NoticeKind::CapacityReservationInterruption => "its capacity reservation ends",
            NoticeKind::StateChange => "the instance is stopping",
            NoticeKind::ScheduledMaintenance => "scheduled maintenance",
            NoticeKind::RebalanceRecommendation => "at risk of a spot interruption",
        };
        let due = it.deadline.map(|at| format!(", due in {}", span(at.duration_since(status.at))));
        lines.push(format!("{}: {what}{}", it.node, due.unwrap_or_default()));
    }
    let is_listed = |claim: &str| status.nodes.iter().any(|it| it.claim == claim);
    for it in status.recent_interruptions.iter().filter(|it| !is_listed(&it.name)) {
        let age = span(status.at.duration_since(it.at));
        lines.push(format!("{} (gone), {age} ago: {}", it.name, it.message));
    }
    lines
}

fn rollout(it: &Rollout) -> String {
    let all = counted(it.replaced as usize + it.remaining as usize, "node");
    format!("{}: {}, {} of {all} replaced; {}", it.name, it.phase, it.replaced, it.message)
}

fn change(node: &NodeStatus) -> Option<String> {
    if node.phase == Phase::Running && node.departure.is_none() {
        return None;
    }
    let details = [&node.departure, &node.waiting_on].into_iter().flatten();
    let details: String = details.map(|it| format!("; {}", it.message)).collect();
    Some(format!("{}: {}{details}", node.name, node.state))
}

fn list(text: &mut Text, heading: &str, style: anstyle::Style, lines: Vec<String>, most: usize) {
    if lines.is_empty() {
        return;
    }
    text.section(heading);
    for line in lines.iter().take(most) {
        text.styled(style, format_args!("  {line}"));
    }
    if lines.len() > most {
        text.line(format_args!("  and {} more; -o wide lists them", lines.len() - most));
    }
}
