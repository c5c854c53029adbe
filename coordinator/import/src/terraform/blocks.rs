//! Resources and module calls, with `count`, `for_each` and `dynamic` blocks expanded.

use hcl_edit::expr::Expression;
use hcl_edit::structure::{Block, Body};

use super::expression::{Context, elements, is_unknown};
use super::scope::{MAX_WORK, Scope, labels};
use super::{File, Resource, is_wanted, local_module, resource, source};
use crate::placeholder;
use crate::remark::Report;
use crate::tree::{Node, Origin};
use crate::yaml::MAX_DEPTH;

/// Arguments and blocks that are for Terraform itself.
const META: [&str; 10] = [
    "count",
    "depends_on",
    "for_each",
    "lifecycle",
    "provider",
    "providers",
    "provisioner",
    "source",
    "timeouts",
    "version",
];
/// No cluster has nearly this many groups.
const MAX_INSTANCES: usize = 1000;

/// Adds the wanted resources of a module, and of the modules that it calls.
pub(super) fn collect(scope: &Scope<'_>, found: &mut Vec<Resource>, report: &mut Report) {
    for (file, block) in
        scope.files().iter().flat_map(|file| file.body.blocks().map(move |block| (file, block)))
    {
        let (kind, address) = match (block.ident.as_str(), block.labels.first()) {
            ("resource", Some(kind)) => (kind.as_str().to_owned(), labels(block)),
            ("module", Some(_)) => (module_kind(block), format!("module.{}", labels(block))),
            _ => continue,
        };
        let at = Origin { field: Some(address.as_str().into()), ..file.origin(&block.ident) };
        let is_local = block.has_ident("module") && local_module(".".as_ref(), block).is_some();
        if !is_wanted(&kind) && !is_local {
            if kind.starts_with("module ")
                && ["ocean", "kops"].iter().any(|it| kind.contains(it))
                && !kind.contains("controller")
            {
                report.dropped(&at, "drover does not know this module; import `terraform show -json`, which has its resources");
            }
            continue;
        }
        if scope.limits.exceeded() {
            return;
        }
        // What is said of a module's count matters only if the module has nodes in it.
        let (mut aside, before) = (Report::default(), found.len());
        for (address, context) in instances(block, &address, scope, &at, &mut aside) {
            let read = || body(&block.body, file, &at, &context, true);
            if let Some(child) = scope.child(block, &address, read).filter(|_| is_local) {
                scope.limits.nested(|| {
                    collect(&child, found, report);
                    Some(())
                });
            } else if is_wanted(&kind) {
                let mut body = read();
                let id = if block.has_ident("module") { "ocean_id" } else { "id" };
                body.put(
                    "id",
                    placeholder::unknown(&at, &format!("{}{address}.{id}", scope.prefix)),
                );
                found.push(resource(&kind, &address, body, false));
            } else {
                report.note(
                    &at,
                    "the folder of this module is not among the files; if it holds nodes, add it",
                );
            }
        }
        if found.len() > before || is_wanted(&kind) {
            report.notes.extend(aside.notes);
        }
        report.faults.extend(aside.faults);
        if scope.limits.exceeded() && scope.prefix.is_empty() {
            report.fault(&at, format_args!("its expressions nest more than {MAX_DEPTH} deep or expand to more than {} MiB, which are the limits; import `terraform show -json`", MAX_WORK >> 20));
        }
    }
}

/// A copy of one of Spot's modules under another name is told by a variable that only it has.
fn module_kind(call: &Block) -> String {
    let kind = format!("module {}", source(call));
    let marks = [
        ("ocean_vng_name", "ocean-aks-np-k8s-vng"),
        ("ocean_cluster_name", "ocean-aks-np-k8s"),
        ("ocean_id", "ocean-aws-k8s-vng"),
        ("worker_instance_profile_arn", "ocean-aws-k8s"),
    ];
    let is_other_product = ["gcp", "gke", "ecs", "spark"].iter().any(|it| kind.contains(it));
    match marks.iter().find(|(variable, _)| call.body.has_attribute(variable)) {
        Some((_, module)) if !is_wanted(&kind) && !is_other_product => format!("module {module}"),
        _ => kind,
    }
}

/// The address and the context of each instance of a block.
fn instances<'a>(
    block: &Block,
    address: &str,
    scope: &'a Scope<'a>,
    at: &Origin,
    report: &mut Report,
) -> Vec<(String, Context<'a>)> {
    let context = |address: &str| {
        Context::new(scope, address.split_once('.').map_or(address, |(_, name)| name))
    };
    let Some(repeat) =
        ["count", "for_each"].into_iter().find_map(|it| block.body.get_attribute(it))
    else {
        return vec![(address.to_owned(), context(address))];
    };
    let (value, is_count) = (context(address).value(&repeat.value), repeat.has_key("count"));
    if is_unknown(&value) {
        let what = repeat.key.as_str();
        report.note(at, format_args!("its {what} is not known here, so it is imported once; give its variables in a .tfvars file, or import `terraform show -json`"));
        let (name, value) = if is_count {
            ("count", at.node(serde_json::json!({"index": 0})))
        } else {
            ("each", placeholder::unknown(at, "each"))
        };
        return vec![(address.to_owned(), context(address).with(name, value))];
    }
    let count = value
        .as_i64()
        .or(value.as_bool().map(i64::from))
        .filter(|_| is_count)
        .map_or(value.children().count(), |it| it.max(0) as usize);
    if count > MAX_INSTANCES {
        report.fault(
            at,
            format_args!(
                "it has {count} instances and the limit is {MAX_INSTANCES}; check its {}",
                repeat.key.as_str()
            ),
        );
        return Vec::new();
    }
    if count == 0 {
        report.note(at, "it has no instances with these variables; give others in a .tfvars file");
    }
    let keyed = if is_count {
        (0..count).map(|it| (at.node(it), Node::default())).collect()
    } else {
        elements(value, true)
    };
    let instance = |(key, value): (Node, Node)| {
        let address = format!("{address}[{}]", key.text());
        let (name, entries) = if is_count {
            ("count", [("index", Some(key)), ("", None)])
        } else {
            ("each", [("key", Some(key)), ("value", Some(value))])
        };
        let context = context(&address).with(name, at.object(entries));
        (address, context)
    };
    keyed.into_iter().map(instance).collect()
}

/// The arguments of a module call, wherever they were written.
pub(super) fn attributes(body: &Body, context: &Context<'_>) -> Node {
    let arguments = body.attributes().filter(|it| !META.contains(&it.key.as_str()));
    Origin::default().object(
        arguments
            .map(|it| (it.key.as_str(), Some(context.within(it.key.as_str()).value(&it.value)))),
    )
}

fn body(source: &Body, file: &File, at: &Origin, context: &Context<'_>, is_top: bool) -> Node {
    let mut map = at.map();
    let is_setting = |name: &str| !is_top || !META.contains(&name);
    for attribute in source.attributes().filter(|it| is_setting(it.key.as_str())) {
        let name = attribute.key.as_str();
        map.put(
            name,
            context.within(name).value(&attribute.value).moved_to(&file.origin(&attribute.key)),
        );
    }
    for block in source.blocks().filter(|it| is_setting(it.ident.as_str())) {
        let at = file.origin(&block.ident);
        match block.labels.first().filter(|_| block.has_ident("dynamic")) {
            Some(name) => dynamic(block, name.as_str(), file, context)
                .into_iter()
                .for_each(|it| map.push(name.as_str(), it)),
            None => map.push(block.ident.as_str(), body(&block.body, file, &at, context, false)),
        }
    }
    map
}

fn dynamic(block: &Block, name: &str, file: &File, context: &Context<'_>) -> Vec<Node> {
    let at = file.origin(&block.ident);
    let (Some(repeat), Some(content)) =
        (block.body.get_attribute("for_each"), block.body.get_blocks("content").next())
    else {
        return Vec::new();
    };
    let collection = context.within(name).value(&repeat.value);
    if is_unknown(&collection) {
        return vec![collection.moved_to(&at)];
    }
    let iterator = block
        .body
        .get_attribute("iterator")
        .and_then(|it| it.value.as_variable())
        .map_or(name, |it| it.as_str());
    let is_set =
        matches!(&repeat.value, Expression::FuncCall(call) if call.name.name.as_str() == "toset");
    let each =
        elements(collection, is_set).into_iter().take_while(|_| !context.scope.limits.exceeded());
    let bound = each.map(|(key, value)| {
        context.with(iterator, at.object([("key", Some(key)), ("value", Some(value))]))
    });
    bound.map(|context| body(&content.body, file, &at, &context, false)).collect()
}
