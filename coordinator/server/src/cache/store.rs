//! The cached objects of one kind.
//!
//! Both the watch and the coordinator's own writes feed a store, so a round always sees what the
//! last one did, however far the watch lags. Resource versions decide which of two is the newer.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::api::ObjectMeta;

/// Namespace and name.
pub type Key = (String, String);

pub struct Store<V> {
    rows: BTreeMap<Key, Row<V>>,
    /// The newest version that the watch has delivered.
    watched: u64,
    /// The rows of a listing under way, which replace `rows` when it ends.
    listing: Option<BTreeMap<Key, Row<V>>>,
    listed: bool,
}

struct Row<V> {
    version: u64,
    view: Arc<V>,
}

fn key(meta: &ObjectMeta) -> Key {
    (meta.namespace.clone().unwrap_or_default(), meta.name.clone().unwrap_or_default())
}

fn version(meta: &ObjectMeta) -> u64 {
    meta.resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl<V> Default for Store<V> {
    fn default() -> Self {
        Self { rows: BTreeMap::new(), watched: 0, listing: None, listed: false }
    }
}

impl<V: PartialEq> Store<V> {
    /// Whether it holds a whole listing, kept up by the watch since.
    pub fn is_current(&self) -> bool {
        self.listed && self.listing.is_none()
    }

    /// Whether it holds a whole listing, however old.
    pub fn is_listed(&self) -> bool {
        self.listed
    }

    pub fn begin_listing(&mut self) {
        self.listing = Some(BTreeMap::new());
    }

    pub fn end_listing(&mut self) {
        if let Some(rows) = self.listing.take() {
            self.rows = rows;
            self.listed = true;
        }
    }

    /// Takes an object from the watch. Returns whether its view changed.
    pub fn observe(&mut self, meta: &ObjectMeta, view: V) -> bool {
        self.watched = self.watched.max(version(meta));
        self.put(meta, view)
    }

    /// Takes the reply to a write. If the watch is past it, the object may since have been deleted.
    pub fn wrote(&mut self, meta: &ObjectMeta, view: V) {
        if version(meta) > self.watched || self.listing.is_some() {
            self.put(meta, view);
        }
    }

    /// Takes a deletion from the watch. A later object of the same name stays.
    pub fn observe_deletion(&mut self, meta: &ObjectMeta) {
        self.watched = self.watched.max(version(meta));
        if self.rows.get(&key(meta)).is_some_and(|row| row.version <= version(meta)) {
            self.rows.remove(&key(meta));
        }
    }

    /// Drops a cluster-scoped object that the API server says is gone.
    pub fn forget(&mut self, name: &str) {
        self.rows.remove(&(String::new(), name.to_owned()));
    }

    fn put(&mut self, meta: &ObjectMeta, view: V) -> bool {
        let (key, version) = (key(meta), version(meta));
        match self.listing.as_mut().unwrap_or(&mut self.rows) {
            rows if rows.get(&key).is_some_and(|row| row.version > version) => false,
            rows => {
                let changed = rows.get(&key).is_none_or(|row| *row.view != view);
                rows.insert(key, Row { version, view: Arc::new(view) });
                changed
            }
        }
    }

    pub fn get(&self, meta: &ObjectMeta) -> Option<&Arc<V>> {
        self.rows.get(&key(meta)).map(|row| &row.view)
    }

    /// An object and its resource version.
    pub fn versioned(&self, namespace: &str, name: &str) -> Option<(Arc<V>, u64)> {
        let row = self.rows.get(&(namespace.to_owned(), name.to_owned()))?;
        Some((Arc::clone(&row.view), row.version))
    }

    /// A cluster-scoped object.
    pub fn named(&self, name: &str) -> Option<&Arc<V>> {
        self.rows.get(&(String::new(), name.to_owned())).map(|row| &row.view)
    }

    pub fn count(&self) -> usize {
        self.rows.len()
    }

    /// In order of namespace and name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<V>> {
        self.rows.values().map(|row| &row.view)
    }

    pub fn to_vec(&self) -> Vec<Arc<V>> {
        self.iter().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(version: u64) -> ObjectMeta {
        ObjectMeta {
            name: Some("a".into()),
            resource_version: Some(version.to_string()),
            ..Default::default()
        }
    }

    fn value(store_of: &Store<&'static str>) -> Option<&'static str> {
        store_of.named("a").map(|view| **view)
    }

    #[test]
    fn a_lagging_watch_does_not_undo_a_write() {
        let mut store_of = Store::default();
        store_of.wrote(&at(10), "written");
        assert!(!store_of.observe(&at(9), "older"));
        store_of.observe_deletion(&at(8));
        assert_eq!(value(&store_of), Some("written"));
    }

    #[test]
    fn a_late_reply_does_not_bring_a_deleted_object_back() {
        let mut store_of = Store::default();
        store_of.observe(&at(10), "written");
        store_of.observe_deletion(&at(11));
        store_of.wrote(&at(10), "written");
        assert_eq!(value(&store_of), None);
    }

    #[test]
    fn a_new_listing_drops_what_is_gone_and_keeps_what_was_written_meanwhile() {
        let mut store_of = Store::default();
        store_of.observe(&ObjectMeta { name: Some("gone".into()), ..at(1) }, "old");
        store_of.begin_listing();
        store_of.wrote(&at(20), "written");
        assert!(!store_of.is_current());
        store_of.end_listing();
        assert!(store_of.is_current());
        assert_eq!(store_of.to_vec(), [Arc::new("written")]);
    }
}
