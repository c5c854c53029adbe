//! Holds a tree to a CRD's schema, as the API server does, and gives each scalar its type.
//!
//! A value that holds a placeholder is not judged: the schema applies to what replaces it.

use std::collections::HashMap;
use std::sync::{LazyLock, Mutex, PoisonError};

use regex::Regex;
use serde_json::{Map, Value as Json};

use crate::remark::{NO_SUCH_SETTING, Remark, Report, found, suggestion};
use crate::tree::{Node, Origin, Value, join};
use crate::yaml;

/// Fields whose text is for the node, where braces and dollar signs are nobody's business here.
pub(super) const SCRIPTS: [&str; 4] = ["userData", "content", "manifest", "configOverride"];

pub(super) struct Walk<'a> {
    pub report: &'a mut Report,
    /// Whether the object was converted. Its source may then have fields that drover lacks.
    pub converted: bool,
    pub patterns: bool,
    /// The paths of text that holds a placeholder.
    pub open_text: Vec<String>,
    /// The paths of values that a placeholder leaves with no usable value at all.
    pub open_values: Vec<String>,
    pub faulty: bool,
}

impl Walk<'_> {
    /// Tidies `node` in place. Returns it as JSON, unless it is faulty or not yet known.
    pub fn value(&mut self, node: &mut Node, schema: &Json, path: &str) -> Option<Json> {
        let is_script = SCRIPTS.iter().any(|name| path.ends_with(name));
        if node.text().contains("{{") && !is_script {
            return self.unrendered(&node.at, node.text());
        }
        if node.is_open() && !is_script {
            return self.open(node, schema, path);
        }
        match schema["type"].as_str() {
            Some("object") => self.object(node, schema, path),
            Some("array") => self.list(node, schema, path),
            Some("string") => self.text(node, schema),
            Some("integer") => self.integer(node, schema),
            Some("number") => self.number(node, schema),
            Some("boolean") => self.boolean(node),
            _ if schema["x-kubernetes-int-or-string"] == true => self.amount(node, schema),
            _ => serde_json::to_value(&*node).ok(),
        }
    }

    fn fault(&mut self, at: &Origin, message: impl std::fmt::Display) -> Option<Json> {
        self.faulty = true;
        self.report.fault(at, message);
        None
    }

    fn unrendered(&mut self, at: &Origin, text: &str) -> Option<Json> {
        self.faulty = true;
        self.report.faults.insert(yaml::unrendered(at, text));
        None
    }

    fn wrong(&mut self, node: &Node, wanted: &str) -> Option<Json> {
        self.fault(&node.at, format_args!("{}; write {wanted}", found(node)))
    }

    /// Clear enough to plan with and to convert, but not for `kubectl apply`.
    fn refused(&mut self, at: &Origin, fix: &str) {
        if !self.converted {
            self.report.refusals.insert(Remark::new(
                at,
                format_args!("the API server refuses this type of value; {fix}"),
            ));
        }
    }

    fn open(&mut self, node: &mut Node, schema: &Json, path: &str) -> Option<Json> {
        let text = node.text().to_owned();
        let is_text = schema["type"] == "string";
        let is_free = is_text
            && schema["enum"].is_null()
            && schema["pattern"].as_str().is_none_or(|it| matches(it, "word"));
        let quoted = is_text || schema["x-kubernetes-int-or-string"] == true;
        node.value = if quoted { Value::Text(text.clone()) } else { Value::Plain(text.clone()) };
        if is_free { &mut self.open_text } else { &mut self.open_values }.push(path.to_owned());
        is_free.then_some(text.into())
    }

    fn object(&mut self, node: &mut Node, schema: &Json, path: &str) -> Option<Json> {
        let at = node.at.clone();
        let Value::Map(entries) = &mut node.value else {
            return self.wrong(node, "keys with values");
        };
        if schema["x-kubernetes-preserve-unknown-fields"] == true {
            return serde_json::to_value(&*node).ok();
        }
        let none = Map::new();
        let fields = schema["properties"].as_object().unwrap_or(&none);
        let taken: Vec<_> =
            entries.iter().filter(|(_, it)| it.is_null()).map(|(key, _)| key.clone()).collect();
        let (mut json, mut meant) = (Map::new(), Vec::new());
        entries.retain_mut(|(key, value)| {
            let any_key = Some(&schema["additionalProperties"]).filter(|it| it.is_object());
            match fields.get(key).or(any_key) {
                _ if value.is_null() => false,
                _ if key.contains("{{") => self.unrendered(&value.at, key).is_some(),
                Some(schema) => {
                    json.extend(
                        self.value(value, schema, &join(path, key)).map(|it| (key.clone(), it)),
                    );
                    true
                }
                None => {
                    meant.extend(self.unknown(key, &value.at, fields, &taken));
                    false
                }
            }
        });
        let mut whole = true;
        for name in schema["required"].as_array().into_iter().flatten().filter_map(Json::as_str) {
            whole &= json.contains_key(name);
            if node.entry(name).is_none() && !meant.iter().any(|it| it == name) {
                self.fault(&at, format_args!("{name} is missing; add it"));
            }
        }
        whole.then_some(json.into())
    }

    /// Reports a field that the schema lacks, and returns the one that was probably meant.
    fn unknown(
        &mut self,
        key: &str,
        at: &Origin,
        fields: &Map<String, Json>,
        taken: &[String],
    ) -> Option<String> {
        let meant = suggestion(key, fields.keys().chain(taken).map(String::as_str));
        match meant {
            Some(meant) => {
                self.faulty = true;
                self.report.misspelt(at, meant);
            }
            None if self.converted => self.report.dropped(at, NO_SUCH_SETTING),
            None => {
                let names: Vec<_> = fields.keys().map(String::as_str).collect();
                self.fault(
                    at,
                    format_args!(
                        "there is no such field; the fields here are {}",
                        names.join(", ")
                    ),
                );
            }
        }
        meant.map(str::to_owned)
    }

    fn list(&mut self, node: &mut Node, schema: &Json, path: &str) -> Option<Json> {
        let Value::List(items) = &mut node.value else {
            return self.wrong(node, "a list");
        };
        let count = items.len() as u64;
        if let Some(most) = schema["maxItems"].as_u64().filter(|most| count > *most) {
            return self.fault(
                &node.at,
                format_args!("it has {count} items and the limit is {most}; remove some"),
            );
        }
        if let Some(least) = schema["minItems"].as_u64().filter(|least| count < *least) {
            return self
                .fault(&node.at, format_args!("it has {count} items; give at least {least}"));
        }
        let each = items.iter_mut().enumerate();
        Some(
            each.filter_map(|(index, item)| {
                self.value(item, &schema["items"], &format!("{path}[{index}]"))
            })
            .collect(),
        )
    }

    fn text(&mut self, node: &mut Node, schema: &Json) -> Option<Json> {
        let Some(text) = node.as_str().map(str::to_owned) else {
            return self.wrong(node, "text");
        };
        if matches!(node.value, Value::Plain(_))
            && (node.as_f64().is_some() || node.as_bool().is_some())
        {
            self.refused(&node.at, &format!("put it in quotes, as \"{text}\""));
        }
        let choices: Vec<_> =
            schema["enum"].as_array().into_iter().flatten().filter_map(Json::as_str).collect();
        if !choices.is_empty() && !choices.contains(&text.as_str()) {
            let hint = suggestion(&text, choices.iter().copied())
                .map(|it| format!(" (did you mean {it}?)"));
            return self.wrong(
                node,
                &format!("one of {}{}", choices.join(", "), hint.unwrap_or_default()),
            );
        }
        let length = text.chars().count() as u64;
        let (least, most) =
            (schema["minLength"].as_u64().unwrap_or(0), schema["maxLength"].as_u64());
        if length < least || most.is_some_and(|most| length > most) {
            return self.wrong(
                node,
                &most
                    .map_or("some text".to_owned(), |most| format!("{least} to {most} characters")),
            );
        }
        self.patterned(node, text, schema)
    }

    fn patterned(&mut self, node: &mut Node, text: String, schema: &Json) -> Option<Json> {
        if let Some(pattern) =
            schema["pattern"].as_str().filter(|pattern| self.patterns && !matches(pattern, &text))
        {
            return self.wrong(node, &describe(pattern));
        }
        node.value = Value::Text(text.clone());
        Some(text.into())
    }

    /// A quantity or a count of nodes. As text it means the same, however it was written.
    fn amount(&mut self, node: &mut Node, schema: &Json) -> Option<Json> {
        if matches!(node.value, Value::Plain(_))
            && node.as_i64().is_none()
            && node.as_f64().is_some()
        {
            self.refused(&node.at, &format!("put it in quotes, as \"{}\"", node.text()));
        }
        // With no pattern it may be an expression, which a whole number must not be taken for.
        if let Some(number) = node.as_i64().filter(|_| schema["pattern"].is_null()) {
            node.value = Value::Plain(number.to_string());
            return Some(number.into());
        }
        match node.as_str() {
            Some(text) => self.patterned(node, text.to_owned(), schema),
            None => self.wrong(
                node,
                &schema["pattern"]
                    .as_str()
                    .map_or("a whole number or an expression".to_owned(), describe),
            ),
        }
    }

    fn integer(&mut self, node: &mut Node, schema: &Json) -> Option<Json> {
        let bound =
            |name: &str, widest: i32| schema[name].as_f64().map_or(widest.into(), |it| it as i64);
        let (least, most) = (bound("minimum", i32::MIN), bound("maximum", i32::MAX));
        let Some(number) = node.as_i64().filter(|number| (least..=most).contains(number)) else {
            let bounded = node.as_i64().is_some() || most < i32::MAX.into();
            let range = if bounded { format!(" from {least} to {most}") } else { String::new() };
            return self.wrong(node, &format!("a whole number{range}"));
        };
        self.unquoted(node, number.into())
    }

    fn number(&mut self, node: &mut Node, schema: &Json) -> Option<Json> {
        let (least, most) = (
            schema["minimum"].as_f64().unwrap_or(f64::MIN),
            schema["maximum"].as_f64().unwrap_or(f64::MAX),
        );
        match node.as_f64().filter(|it| (least..=most).contains(it)) {
            Some(number) => self.unquoted(node, number.into()),
            None if most < f64::MAX => {
                self.wrong(node, &format!("a number from {least} to {most}"))
            }
            None => self.wrong(node, "a number"),
        }
    }

    fn boolean(&mut self, node: &mut Node) -> Option<Json> {
        match node.as_bool() {
            Some(flag) => self.unquoted(node, flag.into()),
            None => self.wrong(node, "true or false"),
        }
    }

    fn unquoted(&mut self, node: &mut Node, json: Json) -> Option<Json> {
        if matches!(node.value, Value::Text(_)) {
            self.refused(&node.at, "remove the quotes");
        }
        node.value = Value::Plain(json.to_string());
        Some(json)
    }
}

/// Whether text fits one of the schemas' patterns, each of which is compiled once.
pub(super) fn matches(pattern: &str, text: &str) -> bool {
    static COMPILED: LazyLock<Mutex<HashMap<String, Option<Regex>>>> =
        LazyLock::new(Mutex::default);
    let mut compiled = COMPILED.lock().unwrap_or_else(PoisonError::into_inner);
    let regex = compiled.entry(pattern.to_owned()).or_insert_with(|| Regex::new(pattern).ok());
    regex.as_ref().is_some_and(|regex| regex.is_match(text))
}

/// Words for a pattern, told by a value that it accepts.
fn describe(pattern: &str) -> String {
    const SAMPLES: [(&str, &str); 6] = [
        (
            "a.b/c",
            "a name of up to 63 letters, digits and -_. with an optional domain, as in example.com/name",
        ),
        ("word", "up to 63 letters, digits and -_. that start and end with a letter or digit"),
        ("Never", "Never, or a duration in d, h, m and s such as 30s, 1h30m or 7d"),
        ("1h30m", "a duration in d, h, m and s such as 30s, 1h30m or 7d"),
        ("512Mi", "a quantity such as 4, 500m or 16Gi"),
        ("20%", "a count such as 3, or a whole percentage such as 20%"),
    ];
    let known = SAMPLES.iter().find(|(sample, _)| matches(pattern, sample));
    known.map_or_else(|| format!("text that matches {pattern}"), |(_, words)| (*words).to_owned())
}
