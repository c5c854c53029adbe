//! The cached objects of one kind.
//!
//! Both the watch and the coordinator's own writes feed a store, so a round always sees what the
//! last one did, however far the watch lags. Resource versions decide which of two is the newer.

use std::collections::BTreeMap;
use std::sync::Arc;

use kube::api::ObjectMeta;

/// Namespace and name.
pub type Key = (String, String);

pub struct Store<V, I = ()> {
    rows: BTreeMap<Key, Row<V>>,
    pub index: I,
    /// The newest version that the watch has delivered.
    watched: u64,
    /// Counts the listings. One updates the rows in place, and at its end drops those it did not have.
    listing: u64,
    is_listing: bool,
    is_listed: bool,
}

/// Another way to find the objects, which is kept in step with the rows.
pub trait Index<V>: Default {
    fn insert(&mut self, _: &Key, _: &Arc<V>) {}
    fn remove(&mut self, _: &Key, _: &Arc<V>) {}
}

impl<V> Index<V> for () {}

struct Row<V> {
    version: u64,
    listing: u64,
    view: Arc<V>,
}

fn key(meta: &ObjectMeta) -> Key {
    (meta.namespace.clone().unwrap_or_default(), meta.name.clone().unwrap_or_default())
}

fn version(meta: &ObjectMeta) -> u64 {
    meta.resource_version.as_deref().and_then(|text| text.parse().ok()).unwrap_or(0)
}

impl<V, I: Default> Default for Store<V, I> {
    fn default() -> Self {
        Self {
            rows: BTreeMap::new(),
            index: I::default(),
            watched: 0,
            listing: 0,
            is_listing: false,
            is_listed: false,
        }
    }
}

impl<V: PartialEq, I: Index<V>> Store<V, I> {
    /// Whether it holds a whole listing, kept up by the watch since.
    pub fn is_current(&self) -> bool {
        self.is_listed && !self.is_listing
    }

    /// Whether it holds a whole listing, however old.
    pub fn is_listed(&self) -> bool {
        self.is_listed
    }

    pub fn begin_listing(&mut self) {
        (self.listing, self.is_listing) = (self.listing + 1, true);
    }

    pub fn end_listing(&mut self) {
        for (key, row) in self.rows.extract_if(.., |_, row| row.listing != self.listing) {
            self.index.remove(&key, &row.view);
        }
        (self.is_listed, self.is_listing) = (true, false);
    }

    /// Takes an object from the watch. Returns whether its view changed.
    pub fn observe(&mut self, meta: &ObjectMeta, view: V) -> bool {
        self.watched = self.watched.max(version(meta));
        self.put(meta, view)
    }

    /// Takes the reply to a write. If the watch is past it, the object may since have been deleted.
    pub fn wrote(&mut self, meta: &ObjectMeta, view: V) {
        if version(meta) > self.watched || self.is_listing {
            self.put(meta, view);
        }
    }

    /// Takes a deletion from the watch. A later object of the same name stays.
    pub fn observe_deletion(&mut self, meta: &ObjectMeta) {
        self.watched = self.watched.max(version(meta));
        if self.rows.get(&key(meta)).is_some_and(|row| row.version <= version(meta)) {
            self.remove(&key(meta));
        }
    }

    /// Drops a cluster-scoped object that the API server says is gone.
    pub fn forget(&mut self, name: &str) {
        self.remove(&(String::new(), name.to_owned()));
    }

    pub fn remove(&mut self, key: &Key) {
        if let Some(row) = self.rows.remove(key) {
            self.index.remove(key, &row.view);
        }
    }

    fn put(&mut self, meta: &ObjectMeta, view: V) -> bool {
        let (key, version, listing) = (key(meta), version(meta), self.listing);
        match self.rows.get_mut(&key) {
            // Versions can go back between listings, when etcd is restored.
            Some(row) if row.version > version && row.listing == listing => false,
            Some(row) if *row.view == view => {
                (row.version, row.listing) = (version, listing);
                false
            }
            _ => {
                self.remove(&key);
                let view = Arc::new(view);
                self.index.insert(&key, &view);
                self.rows.insert(key, Row { version, listing, view });
                true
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

    fn value(store: &Store<&'static str>) -> Option<&'static str> {
        store.named("a").map(|view| **view)
    }

    #[test]
    fn a_lagging_watch_does_not_undo_a_write() {
        let mut store = Store::<_>::default();
        store.wrote(&at(10), "written");
        assert!(!store.observe(&at(9), "older"));
        store.observe_deletion(&at(8));
        assert_eq!(value(&store), Some("written"));
    }

    #[test]
    fn a_late_reply_does_not_bring_a_deleted_object_back() {
        let mut store = Store::<_>::default();
        store.observe(&at(10), "written");
        store.observe_deletion(&at(11));
        store.wrote(&at(10), "written");
        assert_eq!(value(&store), None);
    }

    #[test]
    fn a_new_listing_drops_what_is_gone_and_keeps_what_was_written_meanwhile() {
        let mut store = Store::<_>::default();
        store.observe(&ObjectMeta { name: Some("gone".into()), ..at(1) }, "old");
        store.begin_listing();
        store.wrote(&at(20), "written");
        assert!(!store.is_current());
        store.end_listing();
        assert!(store.is_current());
        assert_eq!(store.to_vec(), [Arc::new("written")]);
    }

    #[test]
    fn a_listing_is_seen_as_it_goes_and_does_not_undo_a_newer_change() {
        let mut store = Store::<_>::default();
        store.observe(&at(90), "before a restore");
        store.begin_listing();
        store.observe(&at(5), "listed");
        assert_eq!(value(&store), Some("listed"));
        store.observe(&at(7), "changed meanwhile");
        store.observe(&at(6), "replayed");
        store.end_listing();
        assert_eq!(value(&store), Some("changed meanwhile"));
    }
}
