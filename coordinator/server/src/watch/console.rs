//! Gives a claim that is slow to start the end of its instance's console output. Nobody can log in
//! to a node that never joins, and it is terminated before most people look.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::Result;
use drover_api::NodeClaim;
use drover_api::labels::CONSOLE_OUTPUT;
use drover_api::nodeclaim::{LAUNCHED, Phase};
use jiff::Timestamp;
use kube::Resource;
use tokio::time::sleep;
use tracing::warn;

use crate::context::Coordinator;
use crate::events::{EventInfo, NOTE_BYTES};

const LOOK_EVERY: Duration = Duration::from_secs(2);
/// A bad image can fail a thousand nodes, and a few of them tell the whole story.
const CLAIMS_AT_ONCE: usize = 4;
/// A console is read each time that one of this many parts of the start time-out has passed.
const PARTS: i64 = 5;
const KEPT_BYTES: usize = 4096;

pub(super) async fn follow_consoles(coordinator: &Coordinator) {
    // By claim: the part in which it was last read.
    let mut read: HashMap<String, i64> = HashMap::new();
    loop {
        sleep(LOOK_EVERY).await;
        let slow: Vec<_> = {
            let (state, now) = (coordinator.cache.read(), coordinator.now());
            let timeout = state.observer.start_timeout.as_secs().into();
            state
                .claims
                .iter()
                .filter_map(|it| Some((part_of(it, timeout, now)?, it.clone())))
                .collect()
        };
        read.retain(|name, _| slow.iter().any(|it| it.1.name() == name));
        let due: Vec<_> = slow
            .iter()
            .filter(|(part, claim)| read.get(claim.name()) != Some(part))
            .take(CLAIMS_AT_ONCE)
            .collect();
        for (part, claim) in due {
            read.insert(claim.name().to_owned(), *part);
            if let Err(error) = record(coordinator, claim).await {
                warn!("cannot read the console of NodeClaim {}: {error:#}", claim.name());
            }
        }
    }
}

/// `None` unless the claim is slow for a reason that its console could show.
fn part_of(claim: &NodeClaim, timeout_seconds: i64, now: Timestamp) -> Option<i64> {
    let state = claim.state();
    let is_held = state.phase == Phase::Booting
        || (state.phase == Phase::Starting
            && state.waiting_on.as_ref().is_some_and(|it| it.reason == "HardwareCheck"));
    let launched = state.conditions.true_since(LAUNCHED).filter(|_| is_held)?;
    Some(now.duration_since(launched).as_secs() * PARTS / timeout_seconds.max(1))
        .filter(|it| *it > 0)
}

async fn record(coordinator: &Coordinator, claim: &NodeClaim) -> Result<()> {
    let Some(instance) = &claim.state().instance_id else { return Ok(()) };
    let output = plain(&coordinator.cloud.console(instance).await?);
    if !output.is_empty() {
        // The Event outlives the claim.
        coordinator.events.publish(
            claim.object_ref(&()),
            EventInfo::warning(CONSOLE_OUTPUT, end(&output, NOTE_BYTES)),
        );
        let kept = Some(end(&output, KEPT_BYTES).to_owned());
        coordinator.update_status(claim.name(), |it| it.console_output.clone_from(&kept)).await?;
    }
    Ok(())
}

/// Without blank lines, or anything that gives orders to a terminal.
fn plain(output: &str) -> String {
    let text = anstream::adapter::strip_str(output)
        .to_string()
        .replace(|it: char| it.is_control() && it != '\n', " ");
    text.lines().map(str::trim_end).filter(|it| !it.is_empty()).collect::<Vec<_>>().join("\n")
}

fn end(text: &str, bytes: usize) -> &str {
    &text[text.ceil_char_boundary(text.len().saturating_sub(bytes))..]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_end_is_kept_and_as_plain_text() {
        let output = plain("\x1b[0;32m[ OK ]\x1b[0m up\r\n\r\n\0né\r\n");
        assert_eq!(output, "[ OK ] up\nné");
        assert_eq!([1, 2, 99].map(|bytes| end(&output, bytes)), ["", "é", &output]);
    }
}
