//! An API server in memory: objects with versions and finalizers, and watches of them.

mod rest;
mod watch;

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::world::World;
pub use rest::client;
pub use watch::LAG;

pub const POOLS: &str = "nodepools";
pub const CLASSES: &str = "ec2nodeclasses";
pub const CLAIMS: &str = "nodeclaims";
pub const ROLLOUTS: &str = "noderollouts";
pub const NODES: &str = "nodes";
pub const PODS: &str = "pods";
pub const POD_BUDGETS: &str = "poddisruptionbudgets";
pub const PAUSES: &str = "disruptionpauses";
pub const DAEMON_SETS: &str = "daemonsets";
pub const CSI_NODES: &str = "csinodes";
pub const ATTACHMENTS: &str = "volumeattachments";

/// There is one namespace, so a name is enough.
#[derive(Default)]
pub struct Objects {
    version: u64,
    kinds: BTreeMap<String, Kind>,
    /// The names of each node's pods, and of each instance's claim.
    pods_by_node: BTreeMap<String, BTreeSet<String>>,
    claims_by_instance: BTreeMap<String, String>,
}

#[derive(Default)]
struct Kind {
    objects: BTreeMap<String, Value>,
    feed: watch::Feed,
}

/// The text of a field, or none if it is absent.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

pub fn name(object: &Value) -> &str {
    text(&object["metadata"]["name"])
}

pub fn is_deleting(object: &Value) -> bool {
    !object["metadata"]["deletionTimestamp"].is_null()
}

pub fn is_daemon(pod: &Value) -> bool {
    pod["metadata"]["ownerReferences"][0]["kind"] == "DaemonSet"
}

pub fn is_ready(object: &Value) -> bool {
    let mut conditions = items(&object["status"]["conditions"]).iter();
    conditions.any(|it| it["type"] == "Ready" && it["status"] == "True")
}

impl Objects {
    pub fn get(&self, kind: &str, name: &str) -> Option<&Value> {
        self.kinds.get(kind)?.objects.get(name)
    }

    pub fn all(&self, kind: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.kinds.get(kind).into_iter().flat_map(|kind| kind.objects.values())
    }

    pub fn names(&self, kind: &str) -> Vec<String> {
        self.all(kind).map(|object| name(object).to_owned()).collect()
    }

    /// With those of DaemonSets.
    pub fn all_pods_on(&self, node: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.pods_by_node.get(node).into_iter().flatten().filter_map(|name| self.get(PODS, name))
    }

    pub fn pods_on(&self, node: &str) -> impl Iterator<Item = &Value> + use<'_> {
        self.all_pods_on(node).filter(|pod| !is_daemon(pod))
    }

    pub fn claim_of(&self, instance: &str) -> Option<&Value> {
        self.get(CLAIMS, self.claims_by_instance.get(instance)?)
    }

    fn index(&mut self, kind: &str, object: &Value, is_gone: bool) {
        let own = name(object).to_owned();
        if let (PODS, Some(node)) = (kind, object["spec"]["nodeName"].as_str()) {
            let pods = self.pods_by_node.entry(node.to_owned()).or_default();
            if is_gone {
                pods.remove(&own)
            } else {
                pods.insert(own)
            };
        } else if let (CLAIMS, Some(instance)) = (kind, object["status"]["instanceId"].as_str()) {
            self.claims_by_instance.insert(instance.to_owned(), own);
        }
    }

    fn kind(&mut self, kind: &str) -> &mut Kind {
        self.kinds.entry(kind.to_owned()).or_default()
    }
}

impl World {
    pub fn create(&mut self, kind: &str, mut object: Value) {
        let metadata = &mut object["metadata"];
        metadata["uid"] = format!("uid-{}", self.objects.version).into();
        metadata["creationTimestamp"] = self.now_as_text().into();
        metadata["generation"] = 1.into();
        self.store(kind, object, "ADDED");
    }

    /// Returns whether there is such an object.
    pub fn edit(&mut self, kind: &str, name: &str, change: impl FnOnce(&mut Value)) -> bool {
        let Some(old) = self.objects.get(kind, name) else { return false };
        let mut new = old.clone();
        change(&mut new);
        if new == *old {
            return true;
        }
        if new["spec"] != old["spec"] {
            new["metadata"]["generation"] =
                (old["metadata"]["generation"].as_u64().unwrap_or(0) + 1).into();
        }
        // A pod is removed by its kubelet.
        let is_released = kind != PODS && items(&new["metadata"]["finalizers"]).is_empty();
        let event = if is_deleting(&new) && is_released { "DELETED" } else { "MODIFIED" };
        self.store(kind, new, event);
        true
    }

    /// The object stays for as long as it has finalizers.
    pub fn delete(&mut self, kind: &str, name: &str) {
        let now = self.now_as_text();
        self.edit(kind, name, |object| {
            if !is_deleting(object) {
                object["metadata"]["deletionTimestamp"] = now.into();
            }
        });
    }

    pub fn remove(&mut self, kind: &str, name: &str) {
        if let Some(object) = self.objects.get(kind, name).cloned() {
            self.store(kind, object, "DELETED");
        }
    }

    fn store(&mut self, kind: &str, mut object: Value, event: &str) {
        self.objects.version += 1;
        object["metadata"]["resourceVersion"] = self.objects.version.to_string().into();
        let name = name(&object).to_owned();
        self.stir((kind, &name));
        self.narrate(format_args!("{event} {kind} {name}: {}", Gist(&object)));
        self.announce(kind, event, &object);
        self.objects.index(kind, &object, event == "DELETED");
        let objects = &mut self.objects.kind(kind).objects;
        match event {
            "DELETED" => objects.remove(&name),
            _ => objects.insert(name, object),
        };
    }
}

/// The fields that a reader of a replay wants.
struct Gist<'a>(&'a Value);

impl std::fmt::Display for Gist<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let fields = [
            "/metadata/deletionTimestamp",
            "/spec/nodeName",
            "/spec/taints",
            "/spec/unschedulable",
            "/spec/replaces",
            "/status/phase",
            "/status/instanceId",
            "/status/departure/reason",
            "/status/waitingOn/reason",
            "/status/message",
            "/status/batch",
            "/status/disruptionsAllowed",
        ];
        let mut present = fields.iter().filter_map(|field| self.0.pointer(field));
        present.try_for_each(|value| write!(f, "{value} "))?;
        f.write_str(if is_ready(self.0) { "Ready" } else { "" })
    }
}
