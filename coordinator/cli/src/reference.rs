//! Writes docs/api.md from the schemas of the custom resources.

use std::collections::BTreeSet;

use anyhow::Result;
use drover_api::nodeclass::PASSED_THROUGH;
use serde_json::Value;

const INTRODUCTION: &str = "# API reference

The resources of `drover.dev/v1`. All are cluster-wide, and `kubectl get drover` lists them all.
`[]` marks the items of a list. A field marked required must be there when its parent is.

This page is generated from the types in `coordinator/api`. Edit those, then run `make crds`.
";

pub(crate) fn markdown() -> Result<String> {
    let mut page = INTRODUCTION.to_owned();
    for definition in drover_api::crds() {
        let (names, version) =
            (&definition.spec.names, serde_json::to_value(definition.spec.versions.first())?);
        let schema = &version["schema"]["openAPIV3Schema"];
        let short = names.short_names.clone().unwrap_or_default().join("`, `");
        page += &format!(
            "\n## {}\n\n{} Short name: `{short}`.\n",
            names.kind,
            prose(&schema["description"])
        );
        for part in ["spec", "status"] {
            let schema = &schema["properties"][part];
            page += &format!("\n### {} {part}\n\n", names.kind);
            let rules = rules(schema);
            if !rules.is_empty() {
                page += &format!("{rules}\n\n");
            }
            page += "| Field | Type | Meaning |\n|---|---|---|\n";
            fields(&mut page, "", schema);
        }
    }
    Ok(page.trim_end().to_owned())
}

/// A row for each field, and after it the rows of its own fields.
fn fields(page: &mut String, prefix: &str, schema: &Value) {
    let all = schema["properties"].as_object().into_iter().flatten();
    let (passed, own): (Vec<_>, Vec<_>) = all.partition(|it| it.1["description"] == PASSED_THROUGH);
    if !passed.is_empty() {
        let names: Vec<_> = passed.iter().map(|it| format!("`{}`", it.0)).collect();
        *page += &format!(
            "| `{prefix}*` | as in KubeletConfiguration | {PASSED_THROUGH} {}. |\n",
            names.join(", ")
        );
    }
    for (name, field) in own {
        let is_required = list(&schema["required"]).any(|it| it == name.as_str());
        let (inner, path) = match &field["items"] {
            Value::Null => (field, format!("{prefix}{name}")),
            items => (items, format!("{prefix}{name}[]")),
        };
        let required = if is_required { ", required" } else { "" };
        let described = if field["description"].is_null() { inner } else { field };
        let meaning = format!("{} {}", prose(&described["description"]), rules(inner));
        *page += &format!("| `{path}` | {}{required} | {} |\n", type_of(field), meaning.trim());
        fields(page, &format!("{path}."), inner);
    }
}

fn type_of(schema: &Value) -> String {
    let choices: Vec<_> =
        list(&schema["enum"]).filter_map(Value::as_str).map(|it| format!("`{it}`")).collect();
    let bound = |key: &str| schema[key].as_f64().map(|it| it.to_string());
    match schema["type"].as_str() {
        _ if !choices.is_empty() => choices.join(" or "),
        _ if schema["x-kubernetes-int-or-string"] == true => "integer or string".to_owned(),
        Some("array") => format!("list of {}", type_of(&schema["items"])),
        Some("object") if schema["additionalProperties"].is_object() => {
            format!("map of {}", type_of(&schema["additionalProperties"]))
        }
        Some("string") if schema["format"] == "date-time" => "time".to_owned(),
        Some(name) => match (bound("minimum"), bound("maximum")) {
            (Some(least), Some(most)) => format!("{name}, {least} to {most}"),
            _ => name.to_owned(),
        },
        None => "any".to_owned(),
    }
}

/// What the API server says when one of the field's rules is broken.
fn rules(schema: &Value) -> String {
    let messages: BTreeSet<_> =
        list(&schema["x-kubernetes-validations"]).map(|it| prose(&it["message"])).collect();
    let messages: Vec<_> = messages.into_iter().map(|it| format!("“{it}”")).collect();
    if messages.is_empty() {
        String::new()
    } else {
        format!("May be refused with: {}.", messages.join("; "))
    }
}

/// On one line, and safe in a table.
fn prose(text: &Value) -> String {
    text.as_str()
        .unwrap_or_default()
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
        .replace('|', "\\|")
}

fn list(value: &Value) -> impl Iterator<Item = &Value> {
    value.as_array().into_iter().flatten()
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_page_in_docs_is_what_the_types_give() {
        let page =
            std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/api.md"))
                .unwrap();
        assert!(
            page.trim_end() == super::markdown().unwrap(),
            "docs/api.md is stale; run `make crds`"
        );
    }
}
