//! Terraform's JSON syntax, rewritten as HCL with everything on the line that it had.

use crate::tree::{Node, Value};

/// The blocks that bear on nodes, and how many labels each has.
const BLOCKS: [(&str, usize); 5] =
    [("resource", 2), ("module", 1), ("variable", 1), ("output", 1), ("locals", 0)];

#[derive(Default)]
struct Writer {
    text: String,
    line: usize,
}

/// A file of variables has arguments where one of configuration has blocks.
pub(crate) fn to_hcl(file: &Node, is_variables: bool) -> String {
    let mut out = Writer { line: 1, ..Writer::default() };
    if is_variables {
        out.arguments(file, "variable");
    }
    for (kind, inside) in file.entries().iter().filter(|_| !is_variables) {
        if let Some((_, labels)) = BLOCKS.iter().find(|it| it.0 == kind) {
            out.block(kind, kind, inside, *labels);
        }
    }
    out.text
}

impl Writer {
    /// HCL needs a line for each argument, so in a dense file the numbers run ahead.
    fn start_line(&mut self, at: &Node) {
        let breaks =
            (at.at.line as usize).saturating_sub(self.line).max(usize::from(!self.text.is_empty()));
        self.text += &"\n".repeat(breaks);
        self.line += breaks;
    }

    fn block(&mut self, kind: &str, head: &str, node: &Node, labels: usize) {
        if let Value::List(items) = &node.value {
            items.iter().for_each(|it| self.block(kind, head, it, labels));
        } else if labels > 0 {
            for (label, inside) in node.entries().iter().filter(|it| it.0 != "//") {
                self.block(kind, &format!("{head} {}", quoted(label, false)), inside, labels - 1);
            }
        } else {
            self.start_line(node);
            self.text += &format!("{head} {{");
            self.arguments(node, kind);
            self.start_line(node);
            self.text.push('}');
        }
    }

    /// Only a provider's schema tells a nested block from an argument, and both are read alike.
    fn arguments(&mut self, body: &Node, kind: &str) {
        for (name, value) in body.entries().iter().filter(|it| it.0 != "//") {
            match (name.as_str(), kind) {
                ("dynamic", "resource") => self.block(kind, name, value, 1),
                ("content", "resource") if body.entry("for_each").is_some() => {
                    self.block(kind, name, value, 0)
                }
                ("type", "variable") | ("iterator", "resource") => {
                    self.start_line(value);
                    self.text += &format!("{name} = {}", value.text());
                }
                _ => {
                    self.start_line(value);
                    self.text += &format!("{name} = {}", expression(value, kind != "variable"));
                }
            }
        }
    }
}

fn expression(node: &Node, are_templates: bool) -> String {
    match &node.value {
        Value::Null => "null".to_owned(),
        Value::Plain(text) => text.clone(),
        Value::Text(text) => quoted(text, are_templates),
        Value::List(items) => format!(
            "[{}]",
            items.iter().map(|it| expression(it, are_templates)).collect::<Vec<_>>().join(", ")
        ),
        Value::Map(entries) => {
            let entries = entries.iter().filter(|it| it.0 != "//");
            let entries = entries.map(|(key, it)| {
                format!("{} = {}", quoted(key, are_templates), expression(it, are_templates))
            });
            format!("{{{}}}", entries.collect::<Vec<_>>().join(", "))
        }
    }
}

/// What is inside a template's `${}` is HCL already, and is not escaped.
fn quoted(text: &str, is_template: bool) -> String {
    let (mut out, mut depth) = (String::from('"'), 0usize);
    for (at, it) in text.char_indices() {
        let before = &text[..at];
        let opens = it == '{' && before.ends_with(['$', '%']);
        match it {
            '{' if opens && !is_template => {
                out.extend([if before.ends_with('$') { '$' } else { '%' }, it])
            }
            '{' if depth > 0 || (opens && !before.ends_with("$$") && !before.ends_with("%%")) => {
                depth += 1;
                out.push(it);
            }
            _ if depth > 0 => {
                depth -= usize::from(it == '}');
                out.push(it);
            }
            '"' | '\\' => out.extend(['\\', it]),
            _ if it.is_control() => out += &format!("\\u{:04x}", u32::from(it)),
            _ => out.push(it),
        }
    }
    out + "\""
}
