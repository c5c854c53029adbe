//! `terraform show -json` of a state or of a plan, and the state file itself.

use super::{Resource, is_wanted, resource};
use crate::tree::{Node, Value};

pub(crate) fn is_state(document: &Node) -> bool {
    document.get("kind").is_none()
        && ["terraform_version", "format_version"].iter().any(|it| document.get(it).is_some())
}

pub(crate) fn from_state(mut document: Node) -> Vec<Resource> {
    let mut found = Vec::new();
    let root = document.take_any(&["planned_values.root_module", "values.root_module"]);
    let mut modules = vec![root.unwrap_or(document)];
    while let Some(mut module) = modules.pop() {
        for mut entry in module.take_items("resources") {
            if entry.str_at("mode") == "data" || !is_wanted(entry.str_at("type")) {
                continue;
            }
            let mut instances = entry.take_items("instances");
            if instances.is_empty() {
                instances.push(entry.at.clone().object([
                    ("attributes", entry.take("values")),
                    ("index_key", entry.take("index")),
                ]));
            }
            for mut instance in instances {
                let index = instance
                    .get("index_key")
                    .map(|it| format!("[{}]", it.text()))
                    .unwrap_or_default();
                let address = format!("{}.{}{index}", entry.str_at("type"), entry.str_at("name"));
                found.extend(instance.take("attributes").map(|body| {
                    resource(entry.str_at("type"), &address, without_empty(body), true)
                }));
            }
        }
        modules.extend(module.take_items("child_modules").into_iter().rev());
    }
    found
}

/// State lists every argument, with an empty value for those that are not set.
fn without_empty(mut body: Node) -> Node {
    let is_empty = |it: &Node| {
        matches!(&it.value, Value::Text(text) if text.is_empty())
            || it.value == Value::List(Vec::new())
    };
    body.visit(&mut |node| {
        if let Some(entries) = node.entries_mut() {
            // A key with a slash is a label or a tag, which may be empty on purpose.
            entries
                .retain(|(key, value)| key.contains('/') || !(value.is_null() || is_empty(value)));
        }
    });
    body
}
