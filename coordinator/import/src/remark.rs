//! What is said about the input: faults, and every setting that changed or was left behind.

use std::collections::BTreeSet;
use std::fmt;

use crate::tree::{Node, Origin, Value};

/// Something to say about one place in a file. It prints as `file:line: field: message`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Remark {
    file: String,
    line: u32,
    field: String,
    message: String,
}

impl Remark {
    pub(crate) fn new(at: &Origin, message: impl fmt::Display) -> Self {
        let field = at.field.as_deref().unwrap_or_default().to_owned();
        Self { file: at.file.to_string(), line: at.line, field, message: message.to_string() }
    }
}

impl fmt::Display for Remark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = if self.line > 0 { format!(":{}", self.line) } else { String::new() };
        let field = if self.field.is_empty() { String::new() } else { format!(": {}", self.field) };
        // Keys come from the file, and must not break the line or steer the terminal.
        let whole = format!("{}{line}{field}: {}", self.file, self.message);
        f.write_str(&whole.replace(char::is_control, " "))
    }
}

impl std::error::Error for Remark {}

/// Why settings with any of these keys are not carried over.
pub(crate) type Reasons = [(&'static [&'static str], &'static str)];

pub(crate) const NO_SUCH_SETTING: &str = "drover has no such setting";

/// Sets, because a cluster's setting is met once for each of its groups.
#[derive(Default)]
pub(crate) struct Report {
    pub notes: BTreeSet<Remark>,
    pub warnings: BTreeSet<Remark>,
    pub faults: BTreeSet<Remark>,
    pub refusals: BTreeSet<Remark>,
}

impl Report {
    pub fn fault(&mut self, at: &Origin, message: impl fmt::Display) {
        self.faults.insert(Remark::new(at, message));
    }

    pub fn warn(&mut self, at: &Origin, message: impl fmt::Display) {
        self.warnings.insert(Remark::new(at, format_args!("warning: {message}")));
    }

    pub fn note(&mut self, at: &Origin, message: impl fmt::Display) {
        self.notes.insert(Remark::new(at, message));
    }

    pub fn changed(&mut self, at: &Origin, how: impl fmt::Display) {
        self.note(at, format_args!("changed: {how}"));
    }

    pub fn dropped(&mut self, at: &Origin, reason: impl fmt::Display) {
        self.note(at, format_args!("not carried over: {reason}"));
    }

    /// Takes every key that `belongs`, and lists them on one line.
    pub fn sum_up(&mut self, map: &mut Node, belongs: impl Fn(&str) -> bool, what: &str) {
        let at = map.at.clone();
        let entries = map.entries_mut().into_iter().flatten();
        let mut names = Vec::new();
        for (key, value) in entries.filter(|(key, value)| belongs(key) && !value.is_null()) {
            value.value = Value::Null;
            names.push(key.as_str());
        }
        if !names.is_empty() {
            self.dropped(&at, format_args!("{what} ({})", names.join(", ")));
        }
    }

    /// Lists everything that the conversion did not take. A near miss of a known key is a fault:
    /// the setting that its author meant would otherwise be lost.
    pub fn rest(&mut self, node: &Node, reasons: &Reasons) {
        if let Value::List(items) = &node.value {
            return items.iter().for_each(|item| self.rest(item, reasons));
        }
        if !node.is_map() && !node.is_blank() {
            let reason = if node.is_open() {
                "its value is not known here"
            } else {
                "it should hold fields"
            };
            return self.dropped(&node.at, reason);
        }
        let taken =
            node.entries().iter().filter(|(_, it)| it.is_null()).map(|(key, _)| key.as_str());
        let known = taken.chain(reasons.iter().flat_map(|(keys, _)| keys.iter().copied()));
        for (key, value) in node.entries().iter().filter(|(_, it)| !it.is_blank()) {
            let reason = reasons.iter().find(|(keys, _)| keys.contains(&key.as_str()));
            if let Some((_, reason)) = reason {
                self.dropped(&value.at, reason);
            } else if was_entered(value) {
                self.rest(value, reasons);
            } else if let Some(meant) = suggestion(key, known.clone()) {
                self.misspelt(&value.at, meant);
            } else {
                self.dropped(&value.at, NO_SUCH_SETTING);
            }
        }
    }

    pub fn misspelt(&mut self, at: &Origin, meant: &str) {
        self.fault(at, format_args!("there is no such field; did you mean {meant}?"));
    }

    /// Takes a number that is needed for a calculation, and so cannot stay a placeholder.
    pub fn number(&mut self, node: Option<Node>) -> Option<(f64, Origin)> {
        let node = node?;
        match node.as_f64() {
            Some(number) => return Some((number, node.at)),
            None => self.unusable(&node, "a number"),
        }
        None
    }

    /// Takes a switch that decides what is written, and so cannot stay a placeholder.
    pub fn flag(&mut self, node: Option<Node>) -> Option<(bool, Origin)> {
        let node = node?;
        match node.as_bool() {
            Some(flag) => return Some((flag, node.at)),
            None => self.unusable(&node, "true or false"),
        }
        None
    }

    /// Where a switch is written, if it is on.
    pub fn on(&mut self, node: Option<Node>) -> Option<Origin> {
        self.flag(node).and_then(|(on, at)| on.then_some(at))
    }

    /// Takes the entries of a map.
    pub fn entries(&mut self, node: Option<Node>) -> Vec<(String, Node)> {
        let Some(node) = node else { return Vec::new() };
        if !node.is_map() && !node.is_blank() {
            self.unusable(&node, "keys with values");
        }
        node.into_entries()
    }

    pub fn unusable(&mut self, node: &Node, wanted: &str) {
        if node.is_open() {
            self.dropped(
                &node.at,
                format_args!("{} is not known here; fill it in and import again", node.text()),
            );
        } else {
            self.fault(&node.at, format_args!("{}; write {wanted}", found(node)));
        }
    }
}

fn was_entered(node: &Node) -> bool {
    node.entries().iter().any(|(_, it)| it.is_null()) || node.items().iter().any(was_entered)
}

/// The start of a complaint about a value of the wrong kind.
pub(crate) fn found(node: &Node) -> String {
    match &node.value {
        Value::Null => "it is empty".to_owned(),
        Value::List(_) => "a list does not belong here".to_owned(),
        Value::Map(_) => "fields do not belong here".to_owned(),
        Value::Plain(text) | Value::Text(text) => {
            format!("{:?} is not valid here", text.chars().take(80).collect::<String>())
        }
    }
}

/// The known word that `word` is a slip for, if there is one.
pub fn suggestion<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Short words are all close to each other, and no field has a name this long.
    let slips = match word.len() {
        0..=3 => 0,
        4..=9 => 1,
        10..=80 => 2,
        _ => return None,
    };
    let fold = |text: &str| text.to_lowercase().replace(['_', '-'], "");
    let folded = fold(word);
    let distances = known
        .into_iter()
        .filter(|it| *it != word)
        .map(|it| (strsim::osa_distance(&folded, &fold(it)), it));
    distances.filter(|(distance, _)| *distance <= slips).min().map(|(_, it)| it)
}
