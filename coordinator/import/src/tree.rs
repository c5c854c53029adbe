//! The tree that every format is read into, and that every conversion writes.
//!
//! Each value remembers where it was written, wherever it is moved, so a remark about the result
//! names the user's own line and field. A conversion *takes* what it understands. That leaves a
//! null behind, so what remains was not carried over, and the nulls are the known spellings.

use std::sync::Arc;

use serde_json::Value as Json;

use crate::placeholder;

/// Where a value was written.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Origin {
    pub file: Arc<str>,
    pub line: u32,
    /// Empty until [`Node::name_fields`], which large lists of pods never need.
    pub field: Option<Arc<str>>,
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Node {
    pub at: Origin,
    pub value: Value,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Value {
    #[default]
    Null,
    /// Written without quotes. Its type is decided by the field that it ends up in.
    Plain(String),
    Text(String),
    List(Vec<Node>),
    Map(Vec<(String, Node)>),
}

/// Equal values are equal wherever they were written.
impl PartialEq for Node {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl Origin {
    pub fn new(file: &Arc<str>, line: usize) -> Self {
        Self { file: file.clone(), line: u32::try_from(line).unwrap_or(u32::MAX), field: None }
    }

    pub fn holding(&self, value: Value) -> Node {
        Node { at: self.clone(), value }
    }

    /// A value that stands in for what was written here.
    pub fn node(&self, json: impl Into<Json>) -> Node {
        self.holding(match json.into() {
            Json::Null => Value::Null,
            Json::String(text) => Value::Text(text),
            Json::Array(items) => Value::List(items.into_iter().map(|it| self.node(it)).collect()),
            Json::Object(map) => {
                Value::Map(map.into_iter().map(|(key, it)| (key, self.node(it))).collect())
            }
            scalar => Value::Plain(scalar.to_string()),
        })
    }

    pub fn map(&self) -> Node {
        self.holding(Value::Map(Vec::new()))
    }

    pub fn list(&self, items: impl IntoIterator<Item = Node>) -> Node {
        self.holding(Value::List(items.into_iter().collect()))
    }

    /// A map of the entries that have a value, in this order.
    pub fn object<'a>(&self, entries: impl IntoIterator<Item = (&'a str, Option<Node>)>) -> Node {
        let mut map = self.map();
        for (path, value) in entries {
            map.put(path, value);
        }
        map
    }
}

impl Node {
    pub fn as_str(&self) -> Option<&str> {
        match &self.value {
            Value::Plain(text) | Value::Text(text) => Some(text),
            _ => None,
        }
    }

    /// The text of a scalar, and nothing for any other value.
    pub fn text(&self) -> &str {
        self.as_str().unwrap_or_default()
    }

    pub fn as_f64(&self) -> Option<f64> {
        self.as_str()?.trim().parse().ok().filter(|number: &f64| number.is_finite())
    }

    pub fn as_i64(&self) -> Option<i64> {
        let whole =
            || self.as_f64().filter(|it| it.fract() == 0.0 && it.abs() < 1e15).map(|it| it as i64);
        self.as_str()?.trim().parse().ok().or_else(whole)
    }

    /// Takes YAML 1.1's spellings too, as kubectl does.
    pub fn as_bool(&self) -> Option<bool> {
        match self.as_str()?.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "y" => Some(true),
            "false" | "no" | "off" | "n" => Some(false),
            _ => None,
        }
    }

    pub fn is_null(&self) -> bool {
        self.value == Value::Null
    }

    pub fn is_map(&self) -> bool {
        matches!(self.value, Value::Map(_))
    }

    /// Whether this is a scalar that the user has yet to fill in.
    pub fn is_open(&self) -> bool {
        self.as_str().is_some_and(placeholder::is_in)
    }

    /// Whether there is no scalar anywhere in it, or only empty ones.
    pub fn is_blank(&self) -> bool {
        self.text().is_empty() && self.children().all(Self::is_blank)
    }

    /// Whether any map in it has such a key.
    pub fn has_key(&self, is_wanted: &impl Fn(&str) -> bool) -> bool {
        self.entries().iter().any(|(key, _)| is_wanted(key))
            || self.children().any(|it| it.has_key(is_wanted))
    }

    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            _ => &[],
        }
    }

    pub fn entries(&self) -> &[(String, Self)] {
        match &self.value {
            Value::Map(entries) => entries,
            _ => &[],
        }
    }

    pub fn children(&self) -> impl Iterator<Item = &Self> {
        self.items().iter().chain(self.entries().iter().map(|(_, it)| it))
    }

    /// The items of a list. Anything else is a list of one, as a single Terraform block is.
    pub fn into_items(self) -> Vec<Self> {
        match self.value {
            Value::Null => Vec::new(),
            Value::List(items) => items.into_iter().filter(|it| !it.is_null()).collect(),
            _ => vec![self],
        }
    }

    /// The entries of a map that have a value.
    pub fn into_entries(self) -> Vec<(String, Self)> {
        match self.value {
            Value::Map(entries) => entries.into_iter().filter(|(_, it)| !it.is_null()).collect(),
            _ => Vec::new(),
        }
    }

    /// The value of one key, which may hold dots.
    pub fn entry(&self, key: &str) -> Option<&Self> {
        self.entries().iter().find(|(name, _)| name == key).map(|(_, it)| it)
    }

    /// The value at a dotted path, unless it is null.
    pub fn get(&self, path: &str) -> Option<&Self> {
        path.split('.').try_fold(self, Self::entry).filter(|it| !it.is_null())
    }

    pub fn str_at(&self, path: &str) -> &str {
        self.get(path).map_or("", Self::text)
    }

    pub fn get_mut(&mut self, path: &str) -> Option<&mut Self> {
        let found = path.split('.').try_fold(self, |node, key| {
            node.entries_mut()?.iter_mut().find(|(name, _)| name == key).map(|(_, it)| it)
        });
        found.filter(|it| !it.is_null())
    }

    pub fn entries_mut(&mut self) -> Option<&mut Vec<(String, Self)>> {
        match &mut self.value {
            Value::Map(entries) => Some(entries),
            _ => None,
        }
    }

    pub fn items_mut(&mut self) -> &mut [Self] {
        match &mut self.value {
            Value::List(items) => items,
            _ => &mut [],
        }
    }

    /// The place of a key in a map, made if need be.
    pub fn slot(&mut self, key: &str) -> Option<&mut Self> {
        let empty = self.at.holding(Value::Null);
        if self.is_null() {
            self.value = Value::Map(Vec::new());
        }
        let entries = self.entries_mut()?;
        let index = entries.iter().position(|(name, _)| name == key).unwrap_or_else(|| {
            entries.push((key.to_owned(), empty));
            entries.len() - 1
        });
        entries.get_mut(index).map(|(_, it)| it)
    }

    /// Moves out the value at a dotted path, and marks its first missing key as a known one.
    pub fn take(&mut self, path: &str) -> Option<Self> {
        let mut node = self;
        for key in path.split('.') {
            node.entries_mut()?;
            node = node.slot(key)?;
        }
        let taken = node.at.holding(std::mem::take(&mut node.value));
        Some(taken).filter(|it| !it.is_null())
    }

    /// Takes the first of several spellings that has a value, and the others with it.
    pub fn take_any(&mut self, paths: &[&str]) -> Option<Self> {
        paths.iter().fold(None, |first, path| first.or(self.take(path)))
    }

    /// Takes a list, or nothing.
    pub fn take_items(&mut self, path: &str) -> Vec<Self> {
        self.take(path).map(Self::into_items).unwrap_or_default()
    }

    /// Sets a dotted path, if there is a value. A parent that is no map is left for the check to find.
    pub fn put(&mut self, path: &str, value: impl Into<Option<Self>>) {
        if let Some(value) = value.into()
            && let Some(slot) = path.split('.').try_fold(self, Self::slot)
        {
            *slot = value;
        }
    }

    pub fn set(&mut self, path: &str, json: impl Into<Json>) {
        self.put(path, self.at.node(json));
    }

    /// Sets a path that has no value yet, and says whether it did.
    pub fn set_default(&mut self, path: &str, json: impl Into<Json>) -> bool {
        let unset = self.get(path).is_none();
        if unset {
            self.set(path, json);
        }
        unset
    }

    /// Sets one key, which may hold dots, of the map at a path.
    pub fn put_entry(&mut self, path: &str, key: &str, value: Self) {
        if let Some(slot) = path.split('.').chain([key]).try_fold(self, Self::slot) {
            *slot = value;
        }
    }

    /// Adds to the list at a path.
    pub fn push(&mut self, path: &str, item: Self) {
        let Some(slot) = path.split('.').try_fold(self, Self::slot) else { return };
        match &mut slot.value {
            Value::List(items) => items.push(item),
            Value::Null => *slot = item.at.clone().list([item]),
            _ => {}
        }
    }

    /// Lays `other` over this value: maps are merged key by key, and anything else is replaced.
    pub fn overlay(&mut self, other: Self) {
        if self.is_map() && other.is_map() {
            for (key, value) in other.into_entries() {
                if let Some(slot) = self.slot(&key) {
                    slot.overlay(value);
                }
            }
        } else if !other.is_null() {
            *self = other;
        }
    }

    /// Records in each value the path by which its author knows it.
    pub fn name_fields(&mut self, path: &str) {
        self.at.field = Some(path.into());
        match &mut self.value {
            Value::List(items) => {
                for (index, item) in items.iter_mut().enumerate() {
                    item.name_fields(&format!("{path}[{index}]"));
                }
            }
            Value::Map(entries) => {
                for (key, value) in entries {
                    value.name_fields(&join(path, key));
                }
            }
            _ => {}
        }
    }

    /// Makes this value and all in it come from one place.
    pub fn moved_to(mut self, at: &Origin) -> Self {
        self.visit(&mut |node| node.at = at.clone());
        self
    }

    /// Calls `change` on every value, inner ones first.
    pub fn visit(&mut self, change: &mut impl FnMut(&mut Self)) {
        self.items_mut().iter_mut().for_each(|item| item.visit(change));
        self.entries_mut().into_iter().flatten().for_each(|(_, value)| value.visit(change));
        change(self);
    }

    /// The deepest value on a path such as `spec.tags.a.b/c` or `terms[1].id`.
    pub fn nearest(&self, path: &str) -> &Self {
        match self.step(path) {
            Some((index, rest)) => {
                self.children().nth(index).map_or(self, |child| child.nearest(rest))
            }
            None => self,
        }
    }

    /// Moves out the value at such a path. An item leaves its list.
    pub fn remove(&mut self, path: &str) -> Option<Self> {
        let (index, rest) = self.step(path)?;
        match &mut self.value {
            Value::List(items) if rest.is_empty() => Some(items.remove(index)),
            Value::Map(entries) if rest.is_empty() => Some(entries.remove(index).1),
            Value::List(items) => items[index].remove(rest),
            Value::Map(entries) => entries[index].1.remove(rest),
            _ => None,
        }
    }

    /// Which child a path leads into, and the rest of the path.
    fn step<'a>(&self, path: &'a str) -> Option<(usize, &'a str)> {
        let (index, rest) = match path.strip_prefix('[').and_then(|it| it.split_once(']')) {
            Some((index, rest)) => {
                (index.parse().ok().filter(|it| *it < self.items().len())?, rest)
            }
            None => {
                let keys = self.entries().iter().enumerate();
                let rests = keys.filter_map(|(index, (key, _))| {
                    Some((index, path.strip_prefix(key.as_str())?))
                });
                rests
                    .filter(|(_, rest)| rest.is_empty() || rest.starts_with(['.', '[']))
                    .min_by_key(|(_, rest)| rest.len())?
            }
        };
        Some((index, rest.strip_prefix('.').unwrap_or(rest)))
    }

    /// Roughly the bytes that a copy takes.
    pub fn weight(&self) -> usize {
        let keys: usize = self.entries().iter().map(|(key, _)| key.len()).sum();
        size_of::<Self>()
            + self.text().len()
            + keys
            + self.children().map(Self::weight).sum::<usize>()
    }

    pub fn depth(&self) -> usize {
        self.children().map(Self::depth).max().map_or(0, |deepest| deepest + 1)
    }
}

pub(crate) fn join(path: &str, key: &str) -> String {
    if path.is_empty() { key.to_owned() } else { format!("{path}.{key}") }
}
