//! Terraform, as configuration or as state, reduced to the resources that describe nodes.
//!
//! Configuration is evaluated as far as the files allow. What only `terraform apply` could know,
//! such as a data source, becomes a placeholder that is named after it.

mod blocks;
mod expression;
mod functions;
mod json;
mod operators;
mod scope;
mod state;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Component, Path, PathBuf};
use std::sync::{Arc, LazyLock};

use hcl_edit::Span;
use hcl_edit::structure::{Block, Body};
use regex::Regex;

pub(crate) use self::json::to_hcl;
use self::scope::{Limits, Scope};
pub(crate) use self::state::{from_state, is_state};
use crate::ocean;
use crate::placeholder::pattern;
use crate::remark::Report;
use crate::tree::{Node, Origin, Value};

/// Far above any real file. The parser takes about a second for this much.
const MAX_HCL_BYTES: usize = 8 << 20;

/// One instance of a resource, or one call of a module that is not in the input.
pub(crate) struct Resource {
    /// The resource's type, or `module SOURCE`.
    pub kind: String,
    /// Such as `kops_instance_group.nodes["a"]`.
    pub address: String,
    /// A block that is there once is a map, and one that is repeated is a list.
    pub body: Node,
    pub from_state: bool,
}

fn is_wanted(kind: &str) -> bool {
    ocean::reads(kind)
        || matches!(
            kind,
            "kops_cluster" | "kops_instance_group" | "kubectl_manifest" | "kubernetes_manifest"
        )
}

/// Standard input has no extension, so it is told by a block that no YAML file has.
pub(crate) fn is_hcl(name: &str, text: &str) -> bool {
    static BLOCK: LazyLock<Regex> = LazyLock::new(|| {
        pattern(r#"(?m)^[ \t]*(resource|module|variable)[ \t]+[-"0-9A-Za-z_ \t]+\{"#)
    });
    let extension = Path::new(name).extension().map(|it| it.to_string_lossy().to_lowercase());
    match extension.as_deref() {
        Some("tf" | "tfvars" | "tofu" | "hcl") => true,
        Some("yaml" | "yml" | "json") => false,
        _ => {
            ["resource \"", "module \"", "variable \""].iter().any(|it| text.contains(it))
                && !text.trim_start().starts_with("apiVersion")
                && BLOCK.is_match(text)
        }
    }
}

struct File {
    name: Arc<str>,
    line_starts: Vec<usize>,
    body: Body,
}

impl File {
    fn parse(name: &Arc<str>, text: &str, report: &mut Report) -> Option<Self> {
        if text.len() > MAX_HCL_BYTES {
            report.fault(
                &Origin::new(name, 0),
                format_args!(
                    "the file is larger than {} MiB, which is the limit for HCL; split it",
                    MAX_HCL_BYTES >> 20
                ),
            );
            return None;
        }
        let text = without_idle_dedents(text);
        let body = hcl_edit::parser::parse_body(&text).map_err(|error| {
            let at = Origin::new(name, error.location().line());
            report.fault(
                &at,
                format_args!(
                    "this is not valid HCL: {}; `terraform validate` says more",
                    error.message()
                ),
            );
        });
        let line_starts = text.match_indices('\n').map(|(offset, _)| offset + 1).collect();
        Some(Self { name: name.clone(), line_starts, body: body.ok()? })
    }

    fn origin(&self, item: &impl Span) -> Origin {
        let offset = item.span().map_or(0, |span| span.start);
        Origin::new(&self.name, 1 + self.line_starts.partition_point(|start| *start <= offset))
    }
}

/// Writes `<<` for each `<<-` whose text has a line with no indentation, and so loses none. If such
/// a heredoc also has an interpolation, hcl-edit 0.10 cuts characters off its lines.
fn without_idle_dedents(text: &str) -> String {
    let mut mended = String::with_capacity(text.len());
    // The marker that ends the heredoc, and the place of its dash while that may have to go.
    let mut open: Option<(&str, Option<usize>)> = None;
    for line in text.split_inclusive('\n') {
        match open {
            Some((marker, _)) if line.trim() == marker => open = None,
            Some((marker, Some(dash))) if !line.starts_with(char::is_whitespace) => {
                mended.remove(dash);
                open = Some((marker, None));
            }
            Some(_) => {}
            None if line.trim_start().starts_with(['#', '/']) => {}
            None => {
                open = line.trim_end().rsplit_once("<<").and_then(|(before, after)| {
                    let marker = after.strip_prefix('-').unwrap_or(after);
                    let is_word = |c: char| c.is_alphanumeric() || c == '_' || c == '-';
                    let dash = after.starts_with('-').then_some(mended.len() + before.len() + 2);
                    (!marker.is_empty() && marker.chars().all(is_word)).then_some((marker, dash))
                });
            }
        }
        mended.push_str(line);
    }
    mended
}

/// The files of each folder, which make one module.
type Modules = BTreeMap<PathBuf, Vec<File>>;

/// The wanted resources of every module that no other one calls.
pub(crate) fn evaluate(files: &[(Arc<str>, String)], report: &mut Report) -> Vec<Resource> {
    let mut modules = Modules::new();
    let mut values = Vec::new();
    for file in files.iter().filter_map(|(name, text)| File::parse(name, text, report)) {
        if file.name.trim_end_matches(".json").ends_with(".tfvars") {
            values.push(file);
        } else {
            modules.entry(resolve(Path::new(&*file.name), "..")).or_default().push(file);
        }
    }
    let calls = modules.iter().flat_map(|(folder, files)| {
        files.iter().flat_map(|it| it.body.get_blocks("module")).map(move |it| (folder, it))
    });
    let called: BTreeSet<_> = calls
        .filter_map(|(folder, call)| local_module(folder, call).filter(|it| it != folder))
        .collect();
    let limits = Limits::default();
    let mut resources = Vec::new();
    for folder in modules.keys().filter(|it| !called.contains(*it)) {
        // A file of values is for the module beside it or, if there is none, for all.
        let applies = |file: &&File| {
            Some(resolve(Path::new(&*file.name), ".."))
                .filter(|it| modules.contains_key(it))
                .is_none_or(|it| it == *folder)
        };
        let mut scope = Scope::new(&modules, folder, String::new(), &limits);
        values.iter().filter(applies).for_each(|file| scope.assign(file));
        blocks::collect(&scope, &mut resources, report);
    }
    resources
}

fn source(call: &Block) -> &str {
    call.body.get_attribute("source").and_then(|it| it.value.as_str()).unwrap_or_default()
}

fn local_module(folder: &Path, call: &Block) -> Option<PathBuf> {
    source(call).starts_with('.').then(|| resolve(folder, source(call)))
}

/// Joins paths without looking at the disk.
fn resolve(base: &Path, relative: &str) -> PathBuf {
    let mut path = PathBuf::new();
    for part in base.join(relative).components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if path.file_name().is_some() => drop(path.pop()),
            _ => path.push(part),
        }
    }
    path
}

/// Makes a resource of a body, in the one shape that configuration and state share.
fn resource(kind: &str, address: &str, mut body: Node, from_state: bool) -> Resource {
    // A manifest's lists are Kubernetes's own, and stay lists.
    if kind != "kubernetes_manifest" {
        body.visit(&mut |node| match node.items() {
            [only] if only.is_map() => *node = only.clone(),
            // Spot's provider writes -1 for a number that is not set.
            _ if matches!(node.value, Value::Plain(_)) && node.as_i64() == Some(-1) => {
                *node = node.at.node(())
            }
            _ => {}
        });
    }
    body.name_fields(address);
    Resource { kind: kind.to_owned(), address: address.to_owned(), body, from_state }
}
