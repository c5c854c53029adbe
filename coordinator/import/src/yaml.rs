//! The one reader of YAML and JSON, and the writer of YAML.
//!
//! It builds a tree from the parser's events, because that is the only way to keep the line of
//! every value and the spelling of every number.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use regex::Regex;
use serde::de::IgnoredAny;
use serde::{Serialize, Serializer};
use serde_saphyr::DoubleQuoted;
use serde_saphyr::granit_parser::{Event, Parser};

use crate::placeholder::{self, pattern};
use crate::remark::{Remark, Report};
use crate::tree::{Node, Origin, Value};

/// Real manifests nest about 15 deep, and managed fields or a CRD's schema about 40.
pub(crate) const MAX_DEPTH: usize = 100;
/// What aliases may copy in one file: thousands of times what shared settings need.
const MAX_COPIED_BYTES: usize = 64 << 20;
/// Bounds the memory that a file of tiny values can take. `kubectl get pods -o yaml` reaches the
/// limit on a file's size first.
const MAX_VALUES: usize = 5_000_000;
/// Each repeated key makes one.
const MAX_WARNINGS: usize = 10_000;

/// YAML takes the braces of `[${NAME}]` for a map, so the parser sees these private characters.
const MASKS: [char; 2] = ['\u{f8f0}', '\u{f8f1}'];
static BRACED: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{([A-Za-z_][^{}\n]*)\}"));
/// An action of a Go or Jinja template, or a directive of a Terraform one, outside a comment.
static TEMPLATE: LazyLock<Regex> = LazyLock::new(|| pattern(r"(?m)^[^#\n]*?(\{\{|\{%|%\{)"));

/// The documents of a file, without the empty ones.
pub(crate) fn read(file: &Arc<str>, text: &str, report: &mut Report) -> Result<Vec<Node>, Remark> {
    parse(file, text, report)
        .or_else(|fault| parse(file, &separate_json(text).ok_or(fault)?, report))
}

/// Makes a document of each of several JSON values in a row, as `jq` writes them.
fn separate_json(text: &str) -> Option<String> {
    let mut values = serde_json::Deserializer::from_str(text).into_iter::<IgnoredAny>();
    let (mut documents, mut start) = (String::new(), 0);
    while let Some(value) = values.next() {
        let piece = value.ok().and(text.get(start..values.byte_offset()))?;
        let lines = piece.strip_suffix(piece.trim_start())?.matches('\n').count();
        documents += &"\n".repeat(lines.max(usize::from(start > 0)));
        documents.extend(["--- ", piece.trim_start()]);
        start = values.byte_offset();
    }
    Some(documents)
}

fn parse(file: &Arc<str>, text: &str, report: &mut Report) -> Result<Vec<Node>, Remark> {
    let masked = text.contains("${") && !text.contains(MASKS);
    let source = if masked {
        BRACED.replace_all(text, format!("$${}${{1}}{}", MASKS[0], MASKS[1]))
    } else {
        text.into()
    };
    let mut builder = Builder { masked, ..Builder::default() };
    for event in Parser::new_from_str(&source) {
        let (event, span) = event.map_err(|error| {
            let at = Origin::new(file, error.marker().line());
            syntax_fault(&at, text, &error.info())
        })?;
        builder.handle(event, Origin::new(file, span.start.line()), report).map_err(|fault| {
            match fault {
                Fault::Limit(remark) => remark,
                Fault::Syntax(at, cause) => syntax_fault(&at, text, cause),
            }
        })?;
    }
    Ok(builder.documents)
}

/// Blames a template where one is the likely cause. The parser often notices it a line or two late.
fn syntax_fault(at: &Origin, text: &str, cause: &str) -> Remark {
    if cause.contains("recursion limit") || cause.contains("nesting") {
        return too_deep(at);
    }
    let near = text.lines().enumerate().take(at.line as usize + 1);
    if let Some((index, _)) =
        near.clone().find(|(_, line)| line.contains(":\u{a0}") || line.starts_with('\u{a0}'))
    {
        return Remark::new(
            &Origin::new(&at.file, index + 1),
            "YAML does not take a no-break space for a space; retype the spaces of this line",
        );
    }
    let marked = near.filter(|(_, line)| TEMPLATE.is_match(line)).last();
    match marked.filter(|(index, _)| index + 4 >= at.line as usize) {
        Some((index, line)) => unrendered(&Origin::new(&at.file, index + 1), line),
        None => Remark::new(
            at,
            format!("this is not valid YAML: {cause}; check the indentation and quotes here"),
        ),
    }
}

pub(crate) fn unrendered(at: &Origin, text: &str) -> Remark {
    let message = if text.contains("{{") {
        "this is an unrendered Helm template, or one of its kind; render it first, as in `helm template CHART | drover import -f -`"
    } else {
        "this is an unrendered Terraform or Jinja template; render it first, or export the objects with `kubectl get -o yaml`"
    };
    Remark::new(at, message)
}

fn too_deep(at: &Origin) -> Remark {
    Remark::new(
        at,
        format!(
            "values are nested more than {MAX_DEPTH} deep, which is the limit; check that this is the right file"
        ),
    )
}

enum Fault {
    Limit(Remark),
    Syntax(Origin, &'static str),
}

/// A list or a map that has not ended yet.
struct Open {
    node: Node,
    anchor: usize,
    key: Option<Node>,
    positions: HashMap<String, usize>,
    merged: Vec<Node>,
}

#[derive(Default)]
struct Builder {
    documents: Vec<Node>,
    open: Vec<Open>,
    anchors: HashMap<usize, Node>,
    values: usize,
    copied: usize,
    masked: bool,
}

impl Builder {
    fn handle(&mut self, event: Event<'_>, at: Origin, report: &mut Report) -> Result<(), Fault> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let text = if self.masked {
                    value.replace(MASKS[0], "{").replace(MASKS[1], "}")
                } else {
                    value.into_owned()
                };
                let value = match text.as_str() {
                    _ if !style.is_plain()
                        || tag.is_some_and(|it| it.is_yaml_core_schema_tag("str")) =>
                    {
                        Value::Text(text)
                    }
                    "" | "~" | "null" | "Null" | "NULL" => Value::Null,
                    _ => Value::Plain(text),
                };
                self.add(at.holding(value), anchor_id, report)
            }
            Event::Alias { anchor_id, .. } => {
                let node = self.anchors.get(&anchor_id).cloned();
                let node =
                    node.ok_or(Fault::Syntax(at.clone(), "an alias is inside its own anchor"))?;
                self.copy(&node, &at)?;
                self.add(node, 0, report)
            }
            Event::SequenceStart { anchor_id, .. } => self.start(at.list([]), anchor_id),
            Event::MappingStart { anchor_id, .. } => self.start(at.map(), anchor_id),
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => match self.open.pop() {
                Some(open) => {
                    let anchor = open.anchor;
                    self.add(open.finish(), anchor, report)
                }
                None => Ok(()),
            },
            _ => Ok(()),
        }
    }

    fn start(&mut self, node: Node, anchor: usize) -> Result<(), Fault> {
        if self.open.len() >= MAX_DEPTH {
            return Err(Fault::Limit(too_deep(&node.at)));
        }
        self.open.push(Open {
            node,
            anchor,
            key: None,
            positions: HashMap::new(),
            merged: Vec::new(),
        });
        Ok(())
    }

    /// Charges for a copy of an anchored value.
    fn copy(&mut self, node: &Node, at: &Origin) -> Result<(), Fault> {
        self.copied += node.weight();
        if self.copied > MAX_COPIED_BYTES {
            let message = format!(
                "aliases expand to more than {} MiB, which is the limit; use fewer",
                MAX_COPIED_BYTES >> 20
            );
            return Err(Fault::Limit(Remark::new(at, message)));
        }
        if self.open.len() + node.depth() > MAX_DEPTH {
            return Err(Fault::Limit(too_deep(at)));
        }
        Ok(())
    }

    fn add(&mut self, node: Node, anchor: usize, report: &mut Report) -> Result<(), Fault> {
        self.values += 1;
        if self.values > MAX_VALUES {
            let message =
                format!("the file has more than {MAX_VALUES} values, which is the limit; split it");
            return Err(Fault::Limit(Remark::new(&node.at, message)));
        }
        if anchor != 0 {
            self.copy(&node, &node.at)?;
            self.anchors.insert(anchor, node.clone());
        }
        let is_outermost = self.open.len() == 1;
        match self.open.last_mut() {
            Some(open) => return open.add(node, is_outermost, report),
            None if node.is_null() => {}
            None => self.documents.push(node),
        }
        Ok(())
    }
}

impl Open {
    fn add(
        &mut self,
        mut node: Node,
        is_outermost: bool,
        report: &mut Report,
    ) -> Result<(), Fault> {
        let entries = match &mut self.node.value {
            Value::Map(entries) => entries,
            Value::List(items) => {
                items.push(node);
                return Ok(());
            }
            _ => return Ok(()),
        };
        let Some(key) = self.key.take() else {
            if matches!(node.value, Value::Map(_) | Value::List(_)) {
                return Err(Fault::Syntax(node.at, "a key must be text"));
            }
            self.key = Some(node);
            return Ok(());
        };
        if matches!(&key.value, Value::Plain(text) if text == "<<") {
            self.merged.extend(node.into_items());
            return Ok(());
        }
        node.at.line = key.at.line;
        let name = key.text();
        if let Some((_, earlier)) =
            self.positions.get(name).and_then(|index| entries.get_mut(*index))
        {
            // As when `kubectl get -o yaml` is appended to a file.
            if let (true, "items", Value::List(items)) = (is_outermost, name, &mut earlier.value) {
                items.extend(node.into_items());
                return Ok(());
            } else if report.warnings.len() >= MAX_WARNINGS {
                let message = format!(
                    "{name} is repeated, after {MAX_WARNINGS} other warnings, which is the limit; remove the repeats"
                );
                return Err(Fault::Limit(Remark::new(&key.at, message)));
            } else if !is_outermost || !self.positions.contains_key("items") {
                let line = earlier.at.line;
                report.warn(
                    &key.at,
                    format_args!("{name} is repeated from line {line}; the last value is used"),
                );
            }
            *earlier = node;
        } else {
            self.positions.insert(name.to_owned(), entries.len());
            entries.push((name.to_owned(), node));
        }
        Ok(())
    }

    /// A map's own keys win over merged ones, and earlier merges over later ones.
    fn finish(mut self) -> Node {
        if let Value::Map(entries) = &mut self.node.value {
            let inherited = self.merged.into_iter().flat_map(Node::into_entries);
            let new: Vec<_> = inherited
                .filter(|(key, _)| self.positions.insert(key.clone(), 0).is_none())
                .collect();
            entries.splice(0..0, new);
        }
        self.node
    }
}

/// One document, in the order of its fields.
pub(crate) fn write(node: &Node) -> Result<String, Remark> {
    // A folded line would hide a placeholder from sed, and reads badly in a diff.
    let options = serde_saphyr::ser_options! { folded_wrap_chars: usize::MAX / 2 };
    serde_saphyr::to_string_with_options(node, options)
        .map_err(|error| Remark::new(&node.at, error))
}

impl Serialize for Node {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match &self.value {
            Value::Null => to.serialize_unit(),
            // Quoted, it is still text after it has been filled in with digits.
            Value::Text(text) if placeholder::is_in(text) && !text.contains('\n') => {
                DoubleQuoted(text).serialize(to)
            }
            Value::Text(text) => to.serialize_str(text),
            Value::Plain(text) => {
                match (text.to_ascii_lowercase().parse(), text.parse(), self.as_f64()) {
                    (Ok(flag), ..) => to.serialize_bool(flag),
                    (_, Ok(number), _) => to.serialize_i64(number),
                    (.., Some(number)) => to.serialize_f64(number),
                    _ => to.serialize_str(text),
                }
            }
            Value::List(items) => to.collect_seq(items),
            Value::Map(entries) => to.collect_map(entries.iter().map(|(key, value)| (key, value))),
        }
    }
}
