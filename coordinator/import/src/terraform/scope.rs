//! What the names in one module stand for. Each is worked out when it is first needed.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::path::Path;
use std::rc::Rc;

use hcl_edit::expr::{Expression, ObjectKey};
use hcl_edit::structure::Block;

use super::expression::Context;
use super::{File, Modules, local_module};
use crate::placeholder;
use crate::tree::{Node, Origin};
use crate::yaml::MAX_DEPTH;

/// The bytes that evaluation may copy in all. A large real configuration takes a few million.
pub(super) const MAX_WORK: usize = 256 << 20;

/// Stops configurations that multiply or refer to themselves without end.
#[derive(Default)]
pub(super) struct Limits {
    work: Cell<usize>,
    depth: Cell<usize>,
    /// How often each placeholder has been made.
    unknowns: RefCell<HashMap<String, usize>>,
}

impl Limits {
    pub fn exceeded(&self) -> bool {
        self.work.get() > MAX_WORK
    }

    pub fn charge(&self, bytes: usize) -> Option<()> {
        self.work.set(self.work.get().saturating_add(bytes));
        (!self.exceeded()).then_some(())
    }

    /// The words, with a number from their second use on.
    pub fn unique(&self, words: &str) -> String {
        let mut unknowns = self.unknowns.borrow_mut();
        let uses = unknowns.entry(placeholder::named(words)).or_default();
        *uses += 1;
        if *uses == 1 { words.to_owned() } else { format!("{words} v{uses}") }
    }

    /// Runs `work` one level deeper.
    pub fn nested<T>(&self, work: impl FnOnce() -> Option<T>) -> Option<T> {
        self.charge(if self.depth.get() < MAX_DEPTH { size_of::<Node>() } else { usize::MAX })?;
        self.depth.set(self.depth.get() + 1);
        let result = work();
        self.depth.set(self.depth.get() - 1);
        result
    }
}

pub(super) struct Scope<'a> {
    modules: &'a Modules,
    folder: &'a Path,
    /// The calls that lead here, such as `module.ocean.`.
    pub prefix: String,
    pub limits: &'a Limits,
    /// Blocks by their words, such as `variable.size`, and locals as `local.NAME`.
    blocks: HashMap<String, &'a Block>,
    locals: HashMap<&'a str, &'a Expression>,
    given: HashMap<String, Node>,
    known: RefCell<HashMap<String, Rc<Node>>>,
}

impl<'a> Scope<'a> {
    pub fn new(modules: &'a Modules, folder: &'a Path, prefix: String, limits: &'a Limits) -> Self {
        let (mut blocks, mut locals) = (HashMap::new(), HashMap::new());
        for block in modules.get(folder).into_iter().flatten().flat_map(|file| file.body.blocks()) {
            limits.charge(size_of::<Node>());
            blocks.insert(format!("{}.{}", block.ident.as_str(), labels(block)), block);
            if block.has_ident("locals") {
                locals.extend(block.body.attributes().map(|it| (it.key.as_str(), &it.value)));
            }
        }
        Self {
            modules,
            folder,
            prefix,
            limits,
            blocks,
            locals,
            given: HashMap::new(),
            known: RefCell::default(),
        }
    }

    pub fn files(&self) -> &'a [File] {
        self.modules.get(self.folder).map_or(&[], Vec::as_slice)
    }

    /// Takes the values of a `.tfvars` file.
    pub fn assign(&mut self, file: &File) {
        for attribute in file.body.attributes() {
            let value = Context::new(self, attribute.key.as_str()).value(&attribute.value);
            self.given.insert(attribute.key.to_string(), value);
        }
    }

    /// The scope inside a call of a module, if its folder is in the input.
    pub fn child(
        &self,
        call: &Block,
        address: &str,
        arguments: impl FnOnce() -> Node,
    ) -> Option<Scope<'a>> {
        let (folder, _) = self.modules.get_key_value(&local_module(self.folder, call)?)?;
        let mut child =
            Scope::new(self.modules, folder, format!("{}{address}.", self.prefix), self.limits);
        child.given.extend(arguments().into_entries());
        Some(child)
    }

    /// The value that a reference starts with, and how many of its names that took.
    pub fn resolve(&self, root: &str, names: &[&str]) -> (Rc<Node>, usize) {
        let used = match root {
            "var" | "local" => 1,
            _ => 2,
        }
        .min(names.len());
        let key = [&[root], &names[..used]].concat().join(".");
        if let Some(value) = self.known.borrow().get(&key) {
            return (value.clone(), used);
        }
        let words =
            key.strip_prefix("var.").map_or_else(|| format!("{}{key}", self.prefix), str::to_owned);
        let unknown = Rc::new(placeholder::unknown(&Origin::default(), &words));
        // A value that refers to itself finds this.
        self.known.borrow_mut().insert(key.clone(), unknown.clone());
        let value = self.work_out(root, &names[..used], &words).map_or(unknown, Rc::new);
        self.limits.charge(if value.depth() > MAX_DEPTH { usize::MAX } else { 0 });
        self.known.borrow_mut().insert(key, value.clone());
        (value, used)
    }

    fn work_out(&self, root: &str, names: &[&str], words: &str) -> Option<Node> {
        let context = Context::new(self, words);
        let single = |key: String| {
            self.blocks
                .get(&key)
                .filter(|it| !it.body.has_attribute("count") && !it.body.has_attribute("for_each"))
        };
        match (root, names) {
            ("var", [name]) => {
                let body = self.blocks.get(&format!("variable.{name}")).map(|it| &it.body);
                let default = || context.evaluate(&body?.get_attribute("default")?.value);
                let mut value = self.given.get(*name).cloned().or_else(default)?;
                if let Some(constraint) = body.and_then(|it| it.get_attribute("type")) {
                    fill_optional(&mut value, &constraint.value, &context);
                }
                Some(value)
            }
            ("local", [name]) => context.evaluate(self.locals.get(name)?),
            ("module", [name, output]) => {
                let call = single(format!("module.{name}"))?;
                let child = self.child(call, &format!("module.{name}"), || {
                    super::blocks::attributes(&call.body, &context)
                })?;
                let output =
                    child.blocks.get(&format!("output.{output}"))?.body.get_attribute("value")?;
                Context::new(&child, words).evaluate(&output.value)
            }
            ("kops_cluster", [name, "id"]) => self.work_out(root, &[name, "name"], words),
            (_, [name, attribute]) => context.evaluate(
                &single(format!("resource.{root}.{name}"))?.body.get_attribute(attribute)?.value,
            ),
            _ => None,
        }
    }
}

pub(super) fn labels(block: &Block) -> String {
    block.labels.iter().map(|it| it.as_str()).collect::<Vec<_>>().join(".")
}

/// Gives the `optional(TYPE, DEFAULT)` attributes of a variable's type their defaults.
fn fill_optional(value: &mut Node, constraint: &Expression, context: &Context<'_>) {
    let Some((call, inner)) =
        constraint.as_func_call().and_then(|call| Some((call, call.args.get(0)?)))
    else {
        return;
    };
    match call.name.name.as_str() {
        "optional" => {
            if let Some(default) = call.args.get(1).filter(|_| value.is_null()) {
                *value = context.value(default);
            }
            fill_optional(value, inner, context);
        }
        "list" | "set" => {
            value.items_mut().iter_mut().for_each(|item| fill_optional(item, inner, context))
        }
        "map" => value
            .entries_mut()
            .into_iter()
            .flatten()
            .for_each(|(_, item)| fill_optional(item, inner, context)),
        "object" if value.is_map() => {
            for (key, field) in inner.as_object().into_iter().flatten() {
                if let ObjectKey::Ident(name) = key
                    && context.scope.limits.charge(size_of::<Node>()).is_some()
                    && let Some(slot) = value.slot(name.as_str())
                {
                    fill_optional(slot, field.expr(), context);
                }
            }
        }
        _ => {}
    }
}
