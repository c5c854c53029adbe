//! Pods, Nodes and NodeClaims as an API server keeps them: versioned, listed and watched.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::watch;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Pod,
    Node,
    Claim,
}

#[derive(Default)]
pub struct Objects {
    /// By kind and name, as JSON.
    stored: [BTreeMap<String, Arc<str>>; 3],
    /// Every change since the first list. An object's version is its place here, from 1.
    log: Vec<(Kind, &'static str, Arc<str>)>,
    pub changed: watch::Sender<()>,
    /// By kind: the objects of the paged list under way, and its version.
    pub listings: [(Vec<Arc<str>>, usize); 3],
}

impl Objects {
    pub fn version(&self) -> usize {
        self.log.len() + 1
    }

    pub fn all(&self, kind: Kind) -> &BTreeMap<String, Arc<str>> {
        &self.stored[kind as usize]
    }

    pub fn get(&self, kind: Kind, name: &str) -> Option<Value> {
        serde_json::from_str(self.all(kind).get(name)?).ok()
    }

    /// For an object that is there before anyone watches.
    pub fn preload(&mut self, kind: Kind, mut object: Value) {
        object["metadata"]["resourceVersion"] = json!("1");
        self.stored[kind as usize].insert(name_of(&object), object.to_string().into());
    }

    pub fn put(&mut self, kind: Kind, object: Value) -> Arc<str> {
        let name = name_of(&object);
        let event = if self.all(kind).contains_key(&name) { "MODIFIED" } else { "ADDED" };
        let text = self.record(kind, event, object);
        self.stored[kind as usize].insert(name, Arc::clone(&text));
        text
    }

    pub fn edit(
        &mut self,
        kind: Kind,
        name: &str,
        change: impl FnOnce(&mut Value),
    ) -> Option<Arc<str>> {
        let mut object = self.get(kind, name)?;
        change(&mut object);
        Some(self.put(kind, object))
    }

    pub fn delete(&mut self, kind: Kind, name: &str) -> Option<Arc<str>> {
        let object = self.get(kind, name)?;
        self.stored[kind as usize].remove(name);
        Some(self.record(kind, "DELETED", object))
    }

    /// Ends the watches that are open now, as when they have fallen too far behind.
    pub fn expire_watches(&mut self, kind: Kind) {
        let status = json!({"kind": "Status", "status": "Failure", "reason": "Expired", "message": "too old", "code": 410});
        self.log.push((kind, "ERROR", status.to_string().into()));
        self.changed.send_replace(());
    }

    /// The lines of a watch that has seen this version.
    pub fn events_after(&self, kind: Kind, version: usize) -> String {
        let events = self.log.iter().skip(version.saturating_sub(1)).filter(|it| it.0 == kind);
        events
            .map(|(_, event, object)| format!("{{\"type\":\"{event}\",\"object\":{object}}}\n"))
            .collect()
    }

    fn record(&mut self, kind: Kind, event: &'static str, mut object: Value) -> Arc<str> {
        object["metadata"]["resourceVersion"] = json!((self.version() + 1).to_string());
        let text: Arc<str> = object.to_string().into();
        self.log.push((kind, event, Arc::clone(&text)));
        self.changed.send_replace(());
        text
    }
}

pub fn name_of(object: &Value) -> String {
    object["metadata"]["name"].as_str().unwrap_or_default().to_owned()
}
