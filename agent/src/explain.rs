//! `drover-agent explain-event`: what the agent would make of one queue message.

use std::{
    io::{Read, Write},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use drover_interruption::{MAX_BODY, UnreadableEvent, parse_event};
use drover_protocol::Notice;
use serde_json::json;

pub(crate) fn explain(file: &Path, as_json: bool) -> Result<()> {
    let notices = read(file).with_context(|| format!("cannot read {}", file.display()))?;
    if notices.is_empty() {
        eprintln!(
            "The message holds no notice, so the agent would count it and delete it. A notice needs \
             the exact source and detail-type of an interruption, and an instance id."
        );
    }
    let mut out = std::io::stdout().lock();
    if as_json {
        let row = |notice: &Notice| {
            let deadline = notice.deadline.map(|deadline| format!("{deadline:.0}"));
            json!({"kind": notice.kind, "instanceId": notice.instance_id, "deadline": deadline})
        };
        let rows: Vec<_> = notices.iter().filter(|notice| !notice.withdrawn).map(row).collect();
        writeln!(out, "{}", serde_json::to_string_pretty(&rows)?)?;
    } else {
        notices.iter().try_for_each(|notice| writeln!(out, "{notice}"))?;
    }
    Ok(())
}

fn read(file: &Path) -> Result<Vec<Notice>> {
    let source: Box<dyn Read> = if file == Path::new("-") {
        Box::new(std::io::stdin())
    } else {
        Box::new(std::fs::File::open(file)?)
    };
    let mut bytes = Vec::new();
    source.take(MAX_BODY as u64 + 1).read_to_end(&mut bytes)?;
    ensure!(bytes.len() <= MAX_BODY, UnreadableEvent::TooLarge);
    let body = String::from_utf8(bytes).ok().context("it is not UTF-8 text; save it as UTF-8")?;
    Ok(parse_event(&body)?)
}
