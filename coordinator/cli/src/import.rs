//! `drover import` and `drover validate`, which differ in what they print.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use drover_import::Loaded;
use serde_json::json;

use crate::manifests::{Files, ensure_none};
use crate::terminal::{Format, counted, print_json, print_verbatim, remark};

#[derive(clap::Args)]
pub(crate) struct Validate {
    #[command(flatten)]
    files: Files,
    /// The format of the output
    #[arg(short, long, value_name = "FORMAT", default_value = "text")]
    output: Format,
}

pub(crate) fn import(files: &Files) -> Result<()> {
    let loaded = files.read(true)?;
    ensure_none(&loaded.faults)?;
    loaded.notes.iter().for_each(remark);
    let mut kinds = BTreeMap::<_, usize>::new();
    loaded.others.iter().for_each(|it| *kinds.entry(it.kind()).or_default() += 1);
    if !kinds.is_empty() {
        let kinds: Vec<_> = kinds.iter().map(|(kind, count)| format!("{kind} ({count})")).collect();
        remark(format_args!("left out, as they are no pools or classes: {}", kinds.join(", ")));
    }
    ensure!(
        loaded.names().next().is_some(),
        "found nothing to import; give Karpenter's pools or classes, kOps's instance groups of workers, eksctl's node groups, or Terraform for Spot Ocean or kOps"
    );
    print_verbatim(loaded.to_yaml()?.strip_suffix('\n').unwrap_or_default())?;
    remark(format_args!("imported {}", tally(&loaded)));
    remind_of_placeholders(&loaded);
    Ok(())
}

pub(crate) fn validate(Validate { files, output }: &Validate) -> Result<()> {
    let mut loaded = files.read(true)?;
    loaded.faults.append(&mut loaded.refusals);
    loaded.faults.sort();
    let verdict = judge(&loaded);
    match output {
        Format::Text => {
            verdict.and_then(|()| print_verbatim(&format!("no faults in {}", tally(&loaded))))
        }
        Format::Json => {
            let error = verdict.as_ref().err().map(|it| format!("{it:#}"));
            print_json(
                &json!({"error": error, "faults": loaded.faults, "warnings": loaded.warnings, "notes": loaded.notes, "placeholders": loaded.placeholders()}),
            )?;
            verdict
        }
    }
}

fn judge(loaded: &Loaded) -> Result<()> {
    let workloads = crate::plan::check(&loaded.others);
    ensure_none(&loaded.faults).and(workloads)?;
    loaded.notes.iter().for_each(remark);
    ensure!(
        loaded.names().next().is_some() || !loaded.others.is_empty(),
        "found nothing to validate; give pools, classes or workloads"
    );
    remind_of_placeholders(loaded);
    Ok(())
}

fn tally(loaded: &Loaded) -> String {
    let count = |wanted: &str| loaded.names().filter(|(kind, _)| *kind == wanted).count();
    let classes = count("EC2NodeClass");
    let mut text = format!(
        "{} and {classes} {}",
        counted(count("NodePool"), "pool"),
        if classes == 1 { "class" } else { "classes" }
    );
    for kind in ["NodeOverlay", "Commitment"].into_iter().filter(|it| count(it) > 0) {
        text += &format!(", and {}", counted(count(kind), kind));
    }
    text
}

fn remind_of_placeholders(loaded: &Loaded) {
    let placeholders: Vec<_> = loaded.placeholders().into_iter().collect();
    if !placeholders.is_empty() {
        remark(format_args!("fill in before applying: {}", placeholders.join(" ")));
    }
}
