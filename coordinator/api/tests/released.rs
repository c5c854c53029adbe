//! The API server drops a field that leaves a CRD, and refuses to update an object that lacks a
//! field newly required. Either would break what an earlier version stored.

use std::collections::BTreeSet;

use serde_json::{Value, json};

/// Later versions add lines for new fields and values, and change none.
const RELEASED: &str = include_str!("frozen/fields.txt");

/// A line for the type of each field, for each value of an enum, and for each required field.
fn describe(path: &str, schema: &Value, lines: &mut BTreeSet<String>) {
    let texts = |key: &str| schema[key].as_array().into_iter().flatten().filter_map(Value::as_str);
    lines.insert(format!("{path} {}", schema["type"].as_str().unwrap_or("untyped")));
    if schema["x-kubernetes-int-or-string"] == true && schema["pattern"].is_null() {
        lines.insert(format!("{path} integer"));
    }
    lines.extend(texts("enum").map(|value| format!("{path} = {value}")));
    lines.extend(texts("required").map(|field| format!("{path} requires {field}")));
    for (field, schema) in schema["properties"].as_object().into_iter().flatten() {
        describe(&format!("{path}.{field}"), schema, lines);
    }
    for (key, step) in [("items", "[]"), ("additionalProperties", "{}")] {
        if schema[key].is_object() {
            describe(&format!("{path}{step}"), &schema[key], lines);
        }
    }
}

fn served() -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for crd in drover_api::crds() {
        for version in crd.spec.versions.iter().filter(|it| it.served) {
            let path = format!("{}/{}", crd.spec.names.kind, version.name);
            describe(&path, &json!(version.schema)["openAPIV3Schema"], &mut lines);
        }
    }
    lines
}

#[test]
fn every_released_field_keeps_its_type_and_its_values() {
    let served = served();
    // A field may become optional.
    let promised = RELEASED.lines().filter(|line| !line.contains(" requires "));
    let lost: Vec<_> = promised.filter(|line| !served.contains(*line)).collect();
    assert!(lost.is_empty(), "earlier versions may have stored these: {lost:#?}");
}

#[test]
fn every_field_is_frozen() {
    let released: BTreeSet<_> = RELEASED.lines().map(String::from).collect();
    let new: Vec<_> = served().difference(&released).cloned().collect();
    assert!(
        new.is_empty(),
        "add these to tests/frozen/fields.txt, unless a released object would require a new field:\n{}",
        new.join("\n")
    );
}
