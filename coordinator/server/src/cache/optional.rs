//! The cached objects of the kinds that a cluster may not serve.

use std::collections::BTreeMap;

use drover_planner::snapshot::{OptionalKind, OptionalObject};

use super::store::Store;

/// By group and plural.
#[derive(Default)]
pub struct OptionalStores(BTreeMap<[&'static str; 2], Store<OptionalObject>>);

impl OptionalStores {
    pub fn of(&mut self, kind: &OptionalKind) -> &mut Store<OptionalObject> {
        self.0.entry([kind.group, kind.plural]).or_default()
    }

    /// Whether the API server has answered for every kind, if only to refuse it.
    pub fn are_listed(&self) -> bool {
        self.0.values().filter(|it| it.is_listed()).count() == OptionalKind::ALL.len()
    }

    pub fn objects(&self) -> impl Iterator<Item = &OptionalObject> {
        self.0.values().flat_map(Store::iter).map(AsRef::as_ref)
    }
}
