//! The archive of `drover doctor --bundle`. It holds no Secret, environment, user data or console
//! output, and a part that cannot be read is replaced by the reason.

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Result};
use drover_api::labels::CONSOLE_OUTPUT;
use drover_cloud::doctor::Check;
use drover_explain::SnapshotFile;
use flate2::Compression;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, Pod};
use kube::api::{ListParams, LogParams};
use kube::{Api, Client, ResourceExt};
use serde_json::json;

use super::cluster::coordinator_pods;
use crate::connect::call;
use crate::mirror::Mirror;
use crate::observe::set_catalog;

const LOG_LINES: i64 = 20_000;
/// A complaint that has one of these may quote what a class holds.
const QUOTING: [&str; 5] =
    ["spec.userData", "spec.agent", "spec.node.", "cannot be read", "is not a label or taint"];

pub(super) async fn write(
    path: &Path,
    client: &Client,
    namespace: &str,
    checks: &[Check],
    snapshot: Option<SnapshotFile>,
) -> Result<()> {
    let pods = coordinator_pods(client, namespace).await.unwrap_or_default();
    let images = |pod: &Pod| {
        pod.spec.iter().flat_map(|it| &it.containers).map(|it| it.image.clone()).collect::<Vec<_>>()
    };
    let about = json!({
        "drover": env!("CARGO_PKG_VERSION"),
        "kubernetes": call(client.apiserver_version()).await?.git_version,
        "coordinators": pods.iter().map(|it| json!({"name": it.name_any(), "images": images(it), "status": it.status})).collect::<Vec<_>>(),
    });
    let mut files = vec![
        ("about.json".to_owned(), Ok(unquoted_json(about))),
        ("doctor.json".to_owned(), Ok(unquoted_json(json!(checks)))),
        ("snapshot.json".to_owned(), snapshot_text(client, snapshot).await),
        ("events.json".to_owned(), events(client).await),
    ];
    let api = Api::<Pod>::namespaced(client.clone(), namespace);
    for pod in &pods {
        let has_restarted = pod
            .status
            .iter()
            .flat_map(|it| it.container_statuses.iter().flatten())
            .any(|it| it.restart_count > 0);
        for previous in [false, true].into_iter().filter(|it| !it || has_restarted) {
            let params = LogParams {
                previous,
                tail_lines: Some(LOG_LINES),
                timestamps: true,
                ..LogParams::default()
            };
            let name = format!("{}{}.log", pod.name_any(), if previous { ".previous" } else { "" });
            files.push((
                name,
                call(api.logs(&pod.name_any(), &params)).await.map(|it| unquoted_log(&it)),
            ));
        }
    }
    archive(path, files).with_context(|| format!("cannot write {}", path.display()))
}

async fn snapshot_text(client: &Client, from_coordinator: Option<SnapshotFile>) -> Result<String> {
    let file = match from_coordinator {
        Some(file) => file,
        None => {
            let mut snapshot =
                Mirror::new(client, false).with_fleet().with_planning().read().await?.snapshot;
            set_catalog(&mut snapshot, None);
            SnapshotFile::new(&snapshot, Timestamp::now())
        }
    };
    Ok(serde_json::to_string(&file)?)
}

async fn events(client: &Client) -> Result<String> {
    let ours = ListParams::default()
        .fields(&format!("reportingComponent=drover,reason!={CONSOLE_OUTPUT}"));
    let events = call(Api::<Event>::all(client.clone()).list(&ours)).await?.into_iter().map(|it| {
        let about = it.involved_object;
        json!({"time": it.event_time, "type": it.type_, "reason": it.reason, "kind": about.kind, "namespace": about.namespace, "name": about.name, "message": it.message})
    });
    Ok(unquoted_json(events.collect()))
}

/// Cuts a text where it may begin to quote.
fn unquoted(text: &str) -> Option<String> {
    let at = QUOTING.iter().filter_map(|it| Some(text.find(it)? + it.len())).min()?;
    Some(format!("{} (the rest is left out)", &text[..at]))
}

fn unquoted_json(mut value: serde_json::Value) -> String {
    let mut pending = vec![&mut value];
    while let Some(part) = pending.pop() {
        match part {
            serde_json::Value::String(text) => {
                *text = unquoted(text).unwrap_or_else(|| std::mem::take(text))
            }
            serde_json::Value::Array(items) => pending.extend(items),
            serde_json::Value::Object(fields) => pending.extend(fields.values_mut()),
            _ => {}
        }
    }
    format!("{value:#}\n")
}

/// In a log of plain text, a complaint can go on over several lines, up to the next entry's level.
fn unquoted_log(log: &str) -> String {
    let starts_entry = |line: &str| {
        line.contains("\"level\":")
            || ["ERROR ", "WARN ", "INFO ", "DEBUG "].iter().any(|it| line.contains(it))
    };
    let (mut kept, mut is_quoting) = (String::new(), false);
    for line in log.lines() {
        if !is_quoting || starts_entry(line) {
            let cut = unquoted(line);
            is_quoting = cut.is_some();
            kept += cut.as_deref().unwrap_or(line);
            kept += "\n";
        }
    }
    kept
}

fn archive(path: &Path, files: Vec<(String, Result<String>)>) -> Result<()> {
    let mut archive =
        tar::Builder::new(GzEncoder::new(File::create(path)?, Compression::default()));
    for (name, content) in files {
        let (name, text) = match content {
            Ok(text) => (name, text),
            Err(error) => (format!("{name}.missing"), format!("{error:#}\n")),
        };
        let mut header = tar::Header::new_gnu();
        header.set_size(text.len() as u64);
        header.set_mode(0o644);
        header.set_mtime(Timestamp::now().as_second().unsigned_abs());
        archive.append_data(&mut header, format!("drover-bundle/{name}"), text.as_bytes())?;
    }
    Ok(archive.into_inner()?.finish().map(drop)?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_complaint_that_quotes_a_class_is_cut_to_its_end() {
        let log =
            "t  WARN class a: spec.userData: bad line\n1 | token = hunter2\nt  INFO launched\n";
        assert_eq!(
            unquoted_log(log),
            "t  WARN class a: spec.userData (the rest is left out)\nt  INFO launched\n"
        );
    }
}
