//! `drover status`. It asks the API server alone, so it works while the coordinator is down.

mod text;

use std::io::IsTerminal;
use std::time::Duration;

use anyhow::Result;
use clap::{Args, ValueEnum};
use drover_explain::{Decision, Status};
use jiff::{SignedDuration, Timestamp};
use tokio::time::{Instant, timeout_at};

use crate::connect::{Target, block_on};
use crate::mirror::Mirror;
use crate::terminal::{print_json, print_verbatim, remark};

/// How often `--watch` sums up the changes.
const REFRESH: Duration = Duration::from_secs(1);
/// Longer than a failover takes, with room for two clocks that disagree.
const SILENT_AFTER: SignedDuration = SignedDuration::from_mins(1);

#[derive(Args)]
pub(crate) struct Options {
    /// Keep the view up to date until interrupted. With -o json, print a line for each change
    #[arg(short, long)]
    watch: bool,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Format {
    Table,
    /// The table, and a line for each node
    Wide,
    Json,
}

pub(crate) fn run(target: &Target, options: &Options) -> Result<()> {
    block_on(async {
        let client = target.connect().await?;
        let notices = format!("reason={}", Decision::NOTICE);
        let mut mirror = Mirror::new(&client, options.watch)
            .with_fleet()
            .with_decisions(&notices)
            .with_heartbeat();
        let (status, warning) = read(&mut mirror).await?;
        mirror.require_drover()?;
        if options.watch {
            return watch(mirror, (status, warning), options.output).await;
        }
        warning.iter().for_each(remark);
        match options.output {
            Format::Json => print_json(&status),
            format => text::render(&status, format == Format::Wide).print(),
        }
    })
}

/// The status, and a warning if no coordinator is keeping it up to date.
type View = (Status, Option<String>);

async fn read(mirror: &mut Mirror) -> Result<View> {
    let (observed, now) = (mirror.read().await?, Timestamp::now());
    let warning = silence(observed.last_heartbeat, now);
    Ok((Status::of(&observed.snapshot, &observed.decisions, now), warning))
}

fn silence(last_heartbeat: Option<Timestamp>, now: Timestamp) -> Option<String> {
    let last = last_heartbeat.filter(|it| now.duration_since(*it) > SILENT_AFTER)?;
    Some(format!(
        "No coordinator has led since {last:.0}, so no node is launched or removed; check its pods."
    ))
}

async fn watch(mut mirror: Mirror, (mut status, mut warning): View, format: Format) -> Result<()> {
    let redraws = format != Format::Json && std::io::stdout().is_terminal();
    let mut changed = true;
    loop {
        let text = || text::render(&status, format == Format::Wide);
        match format {
            _ if redraws => text().redraw()?,
            _ if !changed => {}
            Format::Json => print_verbatim(&serde_json::to_string(&status)?)?,
            Format::Table | Format::Wide => {
                print_verbatim(&format!("--- {:.0}", status.at))?;
                text().print()?;
            }
        }
        warning.iter().filter(|_| redraws || changed).for_each(remark);
        follow(&mut mirror).await;
        let next = read(&mut mirror).await?;
        status.at = next.0.at;
        changed = next.0 != status || next.1 != warning;
        (status, warning) = next;
    }
}

/// Takes in changes until it is time to refresh. While the watch fails, the view is not drawn
/// again, so that the warning stays on the screen.
async fn follow(mirror: &mut Mirror) {
    let mut until = Instant::now() + REFRESH;
    while let Ok(change) = timeout_at(until, mirror.next_change()).await {
        match change {
            Ok(()) => until = until.min(Instant::now() + REFRESH),
            Err(error) => {
                remark(format_args!("This is out of date: {error:#}. Trying again."));
                until = Instant::now() + crate::connect::REQUEST_TIMEOUT;
            }
        }
        // A steady stream of changes never lets the time-out fire.
        if Instant::now() >= until {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failover_is_no_silence_but_a_dead_coordinator_is() {
        let at = |second| Timestamp::from_second(second).unwrap();
        assert_eq!((silence(Some(at(0)), at(20)), silence(None, at(90))), (None, None));
        assert!(silence(Some(at(0)), at(90)).unwrap().contains("since 1970-01-01T00:00:00Z"));
    }
}
