//! The Terraform functions that people use to describe nodes. `None` means that the result cannot
//! be known: the function is another one, or an argument is unknown.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::expression::{is_unknown, list, map, of};
use super::operators::{equal, number};
use crate::remark::Report;
use crate::tree::{Node, Value};
use crate::{MAX_FILE_BYTES, yaml};

/// Terraform's own limit on the result of `range`.
const MAX_RANGE: usize = 1024;

pub(super) fn call(name: &str, arguments: &[Node]) -> Option<Node> {
    match (name, arguments) {
        ("toset", [items]) if !is_unknown(items) && !items.is_null() => {
            collections("distinct", arguments)
        }
        (
            "tolist" | "toset" | "tomap" | "tostring" | "tonumber" | "tobool" | "sensitive"
            | "nonsensitive",
            [value],
        ) => Some(value.clone()),
        ("coalesce" | "coalescelist", _) => arguments
            .iter()
            .find(|it| !it.text().is_empty() || it.children().next().is_some())
            .cloned(),
        ("lookup", [from, key, default @ ..]) if from.is_map() && !key.is_open() => {
            from.entry(key.text()).or(default.first()).cloned()
        }
        ("format", [form, values @ ..]) => format(form.as_str()?, values).map(of),
        _ if arguments.iter().any(is_unknown) => None,
        _ => collections(name, arguments)
            .or_else(|| texts(name, arguments))
            .or_else(|| numbers(name, arguments)),
    }
}

fn collections(name: &str, arguments: &[Node]) -> Option<Node> {
    Some(match (name, arguments) {
        ("concat", _) => list(arguments.iter().flat_map(Node::items).cloned()),
        ("merge", _) => map(arguments.iter().flat_map(Node::entries).cloned()),
        ("length", [value]) if !value.is_open() => {
            of(value.as_str().map_or(value.children().count(), |it| it.chars().count()))
        }
        ("keys", [from]) => list(from.entries().iter().map(|(key, _)| of(key.as_str()))),
        ("values", [from]) => list(from.children().cloned()),
        ("zipmap", [keys, values]) => map(keys
            .items()
            .iter()
            .map(|it| it.text().to_owned())
            .zip(values.items().iter().cloned())),
        ("element", [from, index]) => from
            .items()
            .get(usize::try_from(index.as_i64()?).ok()?.checked_rem(from.items().len())?)?
            .clone(),
        ("one", [from]) => from.items().first().cloned().unwrap_or_default(),
        ("slice", [from, start, end]) => list(
            from.items().get(start.text().parse().ok()?..end.text().parse().ok()?)?.iter().cloned(),
        ),
        ("compact", [from]) => list(from.items().iter().filter(|it| !it.is_blank()).cloned()),
        ("flatten", [from]) => list(flatten(from)),
        ("contains", [from, value]) => of(from
            .items()
            .iter()
            .map(|it| equal(it, value))
            .collect::<Option<Vec<_>>>()?
            .contains(&true)),
        ("distinct", [from]) => {
            let mut seen = BTreeSet::new();
            list(
                from.items()
                    .iter()
                    .filter(|it| seen.insert(serde_json::to_string(it).ok()))
                    .cloned(),
            )
        }
        ("sort", [from]) => {
            let mut items = from.items().to_vec();
            items.sort_by(|a, b| a.text().cmp(b.text()));
            list(items)
        }
        _ => return None,
    })
}

fn flatten(value: &Node) -> Vec<Node> {
    match &value.value {
        Value::List(items) => items.iter().flat_map(flatten).collect(),
        _ => vec![value.clone()],
    }
}

fn texts(name: &str, arguments: &[Node]) -> Option<Node> {
    let words: Vec<_> = arguments.iter().map(Node::text).collect();
    // Changing the case or the letters of a placeholder would make it another one.
    let is_open = arguments.iter().any(Node::is_open);
    let fits = |copies: usize, text: &str| copies.saturating_mul(text.len()) <= MAX_FILE_BYTES;
    Some(match (name, words.as_slice()) {
        ("join", [glue, _]) if fits(arguments[1].items().len(), glue) => {
            of(arguments[1].items().iter().map(Node::text).collect::<Vec<_>>().join(glue))
        }
        ("split", [glue, text]) if !is_open && fits(size_of::<Node>(), text) => {
            list(text.split(glue).map(of))
        }
        ("lower", [text]) if !is_open => of(text.to_lowercase()),
        ("upper", [text]) if !is_open => of(text.to_uppercase()),
        // Between slashes, the text to replace is a regular expression.
        ("replace", [text, from, to])
            if !(is_open || (from.len() > 1 && from.starts_with('/'))) && fits(text.len(), to) =>
        {
            of(text.replace(from, to))
        }
        ("trimspace", [text]) => of(text.trim()),
        ("chomp", [text]) => of(text.trim_end_matches('\n')),
        ("trimprefix", [text, start]) => of(text.strip_prefix(start).unwrap_or(text)),
        ("trimsuffix", [text, end]) => of(text.strip_suffix(end).unwrap_or(text)),
        ("base64encode", [text]) => of(BASE64_STANDARD.encode(text)),
        ("base64decode", [text]) => of(String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()?),
        ("jsonencode" | "yamlencode", [_]) => of(serde_json::to_string(&arguments[0]).ok()?),
        ("jsondecode" | "yamldecode", [text]) => {
            yaml::read(&"".into(), text, &mut Report::default()).ok()?.pop()?
        }
        _ => return None,
    })
}

fn numbers(name: &str, arguments: &[Node]) -> Option<Node> {
    let values = arguments.iter().map(Node::as_f64).collect::<Option<Vec<_>>>()?;
    let range = |start: f64, end: f64| {
        list(
            (0..MAX_RANGE)
                .map(|it| start + it as f64)
                .take_while(|it| *it < end)
                .filter_map(number),
        )
    };
    match (name, values.as_slice()) {
        ("max", _) => number(values.into_iter().reduce(f64::max)?),
        ("min", _) => number(values.into_iter().reduce(f64::min)?),
        ("ceil", [value]) => number(value.ceil()),
        ("floor", [value]) => number(value.floor()),
        ("range", [end]) => Some(range(0.0, *end)),
        ("range", [start, end]) => Some(range(*start, *end)),
        _ => None,
    }
}

/// Knows the verbs that only put a value in.
fn format(form: &str, values: &[Node]) -> Option<String> {
    let (mut text, mut letters, mut values) = (String::new(), form.chars(), values.iter());
    while let Some(letter) = letters.next() {
        match (letter, if letter == '%' { letters.next() } else { None }) {
            ('%', Some('s' | 'd' | 'v')) => text.push_str(values.next()?.as_str()?),
            (_, Some('%') | None) => text.push(letter),
            _ => return None,
        }
    }
    Some(text)
}
