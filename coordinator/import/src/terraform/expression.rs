//! Evaluates HCL expressions when some of their inputs are unknown.
//!
//! An unknown value is an unquoted placeholder. It passes through references and templates, and
//! makes the result of anything else unknown. `None` is an error, which only `try` and `can` see.

use std::rc::Rc;

use hcl_edit::expr::{Expression, ForExpr, FuncCall, ObjectKey, Traversal, TraversalOperator};
use hcl_edit::template::{Directive, Element};

use super::scope::Scope;
use super::{functions, operators};
use crate::placeholder;
use crate::tree::{Node, Origin, Value};

/// Where an expression stands.
#[derive(Clone)]
pub(super) struct Context<'a> {
    pub scope: &'a Scope<'a>,
    /// What to call a result that cannot be known.
    words: String,
    bound: Vec<(String, Rc<Node>)>,
}

pub(super) fn is_unknown(node: &Node) -> bool {
    matches!(&node.value, Value::Plain(text) if text.starts_with('$'))
}

/// A value that has no place in a file yet.
pub(super) fn of(json: impl Into<serde_json::Value>) -> Node {
    Origin::default().node(json)
}

pub(super) fn list(items: impl IntoIterator<Item = Node>) -> Node {
    Origin::default().list(items)
}

/// Of entries with one key, the last counts. Terraform's maps are in the order of their keys.
pub(super) fn map(entries: impl IntoIterator<Item = (String, Node)>) -> Node {
    let sorted: std::collections::BTreeMap<_, _> = entries.into_iter().collect();
    Origin::default().holding(Value::Map(sorted.into_iter().collect()))
}

/// The keys and values of a collection. The key of a set's element is the element.
pub(super) fn elements(collection: Node, is_set: bool) -> Vec<(Node, Node)> {
    match collection.value {
        Value::List(items) => items
            .into_iter()
            .enumerate()
            .map(|(index, it)| (if is_set { it.clone() } else { of(index) }, it))
            .collect(),
        Value::Map(entries) => entries.into_iter().map(|(key, it)| (of(key), it)).collect(),
        _ => Vec::new(),
    }
}

impl<'a> Context<'a> {
    pub fn new(scope: &'a Scope<'a>, words: &str) -> Self {
        Self { scope, words: words.to_owned(), bound: Vec::new() }
    }

    pub fn with(&self, name: &str, value: Node) -> Self {
        let mut inner = self.clone();
        inner.bound.push((name.to_owned(), Rc::new(value)));
        inner
    }

    pub fn within(&self, argument: &str) -> Self {
        Self { words: format!("{} {argument}", self.words), ..self.clone() }
    }

    /// Named after its innermost key alone, which is enough to know it by.
    fn entry(&self, key: &str) -> Self {
        let outer = self.words.split_once('/').map_or(self.words.as_str(), |it| it.0);
        Self { words: format!("{outer}/{key}"), ..self.clone() }
    }

    /// Each has a name of its own, since nothing says that two are equal.
    fn unknown(&self) -> Node {
        placeholder::unknown(&Origin::default(), &self.scope.limits.unique(&self.words))
    }

    /// The value, or a placeholder if there is an error.
    pub fn value(&self, expression: &Expression) -> Node {
        self.evaluate(expression).unwrap_or_else(|| self.unknown())
    }

    pub fn evaluate(&self, expression: &Expression) -> Option<Node> {
        let value = self.scope.limits.nested(|| self.step(expression))?;
        self.scope.limits.charge(value.weight())?;
        Some(value)
    }

    fn step(&self, expression: &Expression) -> Option<Node> {
        Some(match expression {
            Expression::Null(_) => Node::default(),
            Expression::Bool(flag) => of(*flag.value()),
            Expression::Number(number) => operators::number(number.as_f64()?)?,
            Expression::String(text) => of(text.as_str()),
            Expression::Array(items) => {
                list(items.iter().map(|it| self.evaluate(it)).collect::<Option<Vec<_>>>()?)
            }
            Expression::Object(object) => {
                let entries = object.iter().map(|(key, value)| {
                    let key = self.key(key)?;
                    let value = self.entry(&key).evaluate(value.expr())?;
                    Some((key, value))
                });
                map(entries.collect::<Option<Vec<_>>>()?)
            }
            Expression::StringTemplate(template) => match template.as_single_element() {
                Some(Element::Interpolation(only)) => self.evaluate(&only.expr)?,
                _ => of(self.template(template.iter())?),
            },
            Expression::HeredocTemplate(heredoc) => of(self.template(heredoc.template.iter())?),
            Expression::Parenthesis(inner) => self.evaluate(inner.inner())?,
            Expression::Variable(name) => self.reference(name.as_str(), &[])?,
            Expression::Conditional(choice) => match self.evaluate(&choice.cond_expr)?.as_bool() {
                Some(true) => self.evaluate(&choice.true_expr)?,
                Some(false) => self.evaluate(&choice.false_expr)?,
                None => self.unknown(),
            },
            Expression::FuncCall(call) => self.call(call)?,
            Expression::Traversal(traversal) => self.traversal(traversal)?,
            Expression::UnaryOp(it) => {
                operators::unary(*it.operator.value(), &self.evaluate(&it.expr)?)
                    .unwrap_or_else(|| self.unknown())
            }
            Expression::BinaryOp(it) => {
                let (left, right) = (self.value(&it.lhs_expr), self.value(&it.rhs_expr));
                operators::binary(*it.operator.value(), &left, &right)
                    .unwrap_or_else(|| self.unknown())
            }
            Expression::ForExpr(each) => self.comprehension(each)?,
        })
    }

    fn key(&self, key: &ObjectKey) -> Option<String> {
        match key {
            ObjectKey::Ident(name) => Some(name.as_str().to_owned()),
            ObjectKey::Expression(key) => self.evaluate(key)?.as_str().map(str::to_owned),
        }
    }

    fn call(&self, call: &FuncCall) -> Option<Node> {
        let name = call.name.name.as_str();
        if name == "try" || name == "can" {
            let first = call.args.iter().find_map(|it| self.evaluate(it));
            return if name == "try" || first.as_ref().is_some_and(is_unknown) {
                first
            } else {
                Some(of(first.is_some()))
            };
        }
        let mut arguments =
            call.args.iter().map(|it| self.evaluate(it)).collect::<Option<Vec<_>>>()?;
        if call.args.expand_final() {
            let last = arguments.pop()?;
            arguments.extend(last.into_items());
        }
        Some(functions::call(name, &arguments).unwrap_or_else(|| self.unknown()))
    }

    fn traversal(&self, traversal: &Traversal) -> Option<Node> {
        let steps: Vec<_> = traversal.operators.iter().map(|it| it.value()).collect();
        match &traversal.expr {
            Expression::Variable(root) => self.reference(root.as_str(), &steps),
            start => self.follow(&self.evaluate(start)?, &steps),
        }
    }

    fn reference(&self, root: &str, steps: &[&TraversalOperator]) -> Option<Node> {
        if let Some((_, value)) = self.bound.iter().rfind(|(name, _)| name == root) {
            return self.follow(value, steps);
        }
        let names = steps.iter().map_while(|step| {
            if let TraversalOperator::GetAttr(name) = step { Some(name.as_str()) } else { None }
        });
        let (value, used) = self.scope.resolve(root, &names.take(2).collect::<Vec<_>>());
        self.follow(&value, &steps[used..])
    }

    fn follow(&self, value: &Node, steps: &[&TraversalOperator]) -> Option<Node> {
        let Some((step, rest)) = steps.split_first() else { return Some(value.clone()) };
        let key = match step {
            TraversalOperator::GetAttr(name) => of(name.as_str()),
            TraversalOperator::LegacyIndex(index) => of(*index.value()),
            TraversalOperator::Index(key) => self.evaluate(key)?,
            _ if is_unknown(value) => of(""),
            _ => {
                return value
                    .clone()
                    .into_items()
                    .iter()
                    .map(|it| self.follow(it, rest))
                    .collect::<Option<Vec<_>>>()
                    .map(list);
            }
        };
        self.scope.limits.nested(|| match &value.value {
            _ if is_unknown(value) => self.follow(
                &placeholder::unknown(&value.at, &format!("{} {}", value.text(), key.text())),
                rest,
            ),
            _ if key.is_open() && value.entry(key.text()).is_none() => Some(self.unknown()),
            Value::List(items) => {
                self.follow(items.get(usize::try_from(key.as_i64()?).ok()?)?, rest)
            }
            _ => self.follow(value.entry(key.as_str()?)?, rest),
        })
    }

    /// A context for each element of a collection, or `None` if that is unknown.
    fn each(
        &self,
        collection: Node,
        key_name: Option<&str>,
        value_name: &str,
    ) -> Option<impl Iterator<Item = Self>> {
        let bind = move |(key, value)| {
            self.with(key_name.unwrap_or_default(), key).with(value_name, value)
        };
        (!is_unknown(&collection)).then(|| elements(collection, false).into_iter().map(bind))
    }

    fn comprehension(&self, source: &ForExpr) -> Option<Node> {
        let intro = &source.intro;
        let Some(each) = self.each(
            self.evaluate(&intro.collection_expr)?,
            intro.key_var.as_ref().map(|it| it.as_str()),
            intro.value_var.as_str(),
        ) else {
            return Some(self.unknown());
        };
        let mut results = Vec::new();
        for context in each {
            match source.cond.as_ref().map_or(Some(true), |it| context.value(&it.expr).as_bool()) {
                Some(true) => {}
                Some(false) => continue,
                None => return Some(self.unknown()),
            }
            let key = source
                .key_expr
                .as_ref()
                .map_or(Some(Node::default()), |it| context.evaluate(it))?;
            results.push((key.text().to_owned(), context.evaluate(&source.value_expr)?));
        }
        Some(match source.key_expr {
            None => list(results.into_iter().map(|(_, value)| value)),
            Some(_) if source.grouping => {
                results.sort_by(|a, b| a.0.cmp(&b.0));
                map(results
                    .chunk_by(|a, b| a.0 == b.0)
                    .map(|group| (group[0].0.clone(), list(group.iter().map(|it| it.1.clone())))))
            }
            Some(_) => map(results),
        })
    }

    /// An error if a directive cannot be decided, as no text would be right.
    fn template<'e>(&self, elements: impl Iterator<Item = &'e Element>) -> Option<String> {
        let mut text = String::new();
        let mut trims_next = false;
        for element in elements {
            let (before, part, after) = match element {
                Element::Literal(literal) => (
                    false,
                    if trims_next { trim_start(literal) } else { literal }.to_owned(),
                    false,
                ),
                Element::Interpolation(it) => (
                    it.strip.strip_start(),
                    self.evaluate(&it.expr)?.as_str()?.to_owned(),
                    it.strip.strip_end(),
                ),
                Element::Directive(directive) => self.directive(directive)?,
            };
            if before {
                text.truncate(text.trim_end_matches([' ', '\t']).len());
            }
            self.scope.limits.charge(part.len() + 1)?;
            text.push_str(&part);
            trims_next = after;
        }
        Some(text)
    }

    /// The text of a directive, between whether it trims what is before it and what is after it.
    fn directive(&self, directive: &Directive) -> Option<(bool, String, bool)> {
        let trimmed = |text: String, start: bool, end: bool| {
            let text = if start { trim_start(&text) } else { &text };
            if end { text.trim_end_matches([' ', '\t']) } else { text }.to_owned()
        };
        match directive {
            Directive::If(it) => {
                let (first, last) = (it.if_expr.strip, it.endif_expr.strip);
                let text = match (self.evaluate(&it.if_expr.cond_expr)?.as_bool()?, &it.else_expr) {
                    (true, other) => trimmed(
                        self.template(it.if_expr.template.iter())?,
                        first.strip_end(),
                        other.as_ref().map_or(last, |it| it.strip).strip_start(),
                    ),
                    (false, Some(other)) => trimmed(
                        self.template(other.template.iter())?,
                        other.strip.strip_end(),
                        last.strip_start(),
                    ),
                    (false, None) => String::new(),
                };
                Some((first.strip_start(), text, last.strip_end()))
            }
            Directive::For(it) => {
                let (head, last) = (&it.for_expr, it.endfor_expr.strip);
                let each = self.each(
                    self.evaluate(&head.collection_expr)?,
                    head.key_var.as_ref().map(|it| it.as_str()),
                    head.value_var.as_str(),
                )?;
                let parts = each.map(|context| {
                    Some(trimmed(
                        context.template(head.template.iter())?,
                        head.strip.strip_end(),
                        last.strip_start(),
                    ))
                });
                Some((
                    head.strip.strip_start(),
                    parts.collect::<Option<String>>()?,
                    last.strip_end(),
                ))
            }
        }
    }
}

/// `~` trims no further than the end of its own line.
fn trim_start(text: &str) -> &str {
    let text = text.trim_start_matches([' ', '\t']);
    text.strip_prefix('\n').unwrap_or(text)
}
