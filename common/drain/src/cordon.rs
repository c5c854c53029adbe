//! Keeps new pods and load balancers off a node, and undoes only what the same owner did.
//!
//! The owner's name goes on the Node in the same write as the change, so no crash can part them.

use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use serde_json::{Value, json};

use crate::{DrainError, Drainer, call};

/// The annotation that names the owner of a cordon.
pub const CORDONED_BY: &str = "drover.dev/cordoned-by";
/// The owner of a cordon that is about to be lifted. Any other owner takes it over.
pub const WHILE_STARTING: &str = "drover.dev/starting";
const EXCLUDED_BY: &str = "drover.dev/excluded-from-load-balancers-by";
const EXCLUDED: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The kubelet and the controllers write to a Node too, but seldom this often in a row.
const CONFLICT_RETRIES: u32 = 5;

impl Drainer {
    /// Cordons the node in `owner`'s name, unless someone already has.
    pub async fn cordon(
        &self,
        node: &str,
        owner: &str,
        exclude_from_load_balancers: bool,
    ) -> Result<(), DrainError> {
        let change = |node: &Node| cordon(node, owner, exclude_from_load_balancers);
        self.update("cordon", node, change).await.map(drop)
    }

    /// As [`Self::cordon`], but for a node that nobody has cordoned or excluded it takes one request,
    /// which no other write can make conflict.
    pub async fn cordon_at_once(
        &self,
        node: &str,
        owner: &str,
        exclude_from_load_balancers: bool,
    ) -> Result<(), DrainError> {
        let nodes = Api::<Node>::all(self.client.clone());
        let patch = serde_json::from_value(untouched_cordon(owner, exclude_from_load_balancers));
        let (params, patch) =
            (PatchParams::default(), Patch::<()>::Json(patch.unwrap_or_default()));
        match call(format!("cordon node {node}"), nodes.patch(node, &params, &patch)).await {
            Ok(node) if cordon(&node, owner, exclude_from_load_balancers).is_null() => Ok(()),
            Err(error) if error.status().is_none() => Err(error),
            _ => self.cordon(node, owner, exclude_from_load_balancers).await,
        }
    }

    /// Undoes `owner`'s cordon, and says whether there was one.
    pub async fn uncordon(&self, node: &str, owner: &str) -> Result<bool, DrainError> {
        self.update("uncordon", node, |node| uncordon(node, owner)).await
    }

    async fn update(
        &self,
        verb: &str,
        name: &str,
        change: impl Fn(&Node) -> Value,
    ) -> Result<bool, DrainError> {
        let nodes = Api::<Node>::all(self.client.clone());
        let action = format!("{verb} node {name}");
        let mut conflicts = 0;
        loop {
            let node = call(action.clone(), nodes.get(name)).await?;
            let mut patch = change(&node);
            if patch.is_null() {
                return Ok(false);
            }
            patch["metadata"]["resourceVersion"] = json!(node.resource_version());
            let (params, patch) = (PatchParams::default(), Patch::Merge(patch));
            match call(action.clone(), nodes.patch(name, &params, &patch)).await {
                Err(error) if error.status() == Some(409) && conflicts < CONFLICT_RETRIES => {
                    conflicts += 1
                }
                outcome => return outcome.map(|_| true),
            }
        }
    }
}

/// A merge patch, or null if there is nothing to change.
fn cordon(node: &Node, owner: &str, exclude: bool) -> Value {
    let mut patch = Value::Null;
    let is_starting = node.annotations().get(CORDONED_BY).is_some_and(|it| it == WHILE_STARTING);
    if is_starting || node.spec.as_ref().and_then(|spec| spec.unschedulable) != Some(true) {
        patch["spec"]["unschedulable"] = json!(true);
        patch["metadata"]["annotations"][CORDONED_BY] = json!(owner);
    }
    if exclude && !node.labels().contains_key(EXCLUDED) {
        patch["metadata"]["labels"][EXCLUDED] = json!("true");
        patch["metadata"]["annotations"][EXCLUDED_BY] = json!(owner);
    }
    patch
}

/// A JSON patch that does the same, and is refused unless all of it is still to do.
fn untouched_cordon(owner: &str, exclude: bool) -> Value {
    let path = |map: &str, key: &str| format!("/metadata/{map}/{}", key.replace('/', "~1"));
    let set = |path: String, value: Value, mark: String| {
        [
            json!({"op": "test", "path": path, "value": null}),
            json!({"op": "add", "path": path, "value": value}),
            json!({"op": "add", "path": mark, "value": owner}),
        ]
    };
    let cordon = set("/spec/unschedulable".into(), true.into(), path("annotations", CORDONED_BY));
    let exclusion = set(path("labels", EXCLUDED), "true".into(), path("annotations", EXCLUDED_BY));
    cordon.into_iter().chain(exclusion.into_iter().filter(|_| exclude)).collect()
}

/// Whether someone has cordoned the node anew, or applied a cordon too, since drover did. The API
/// server then lists them as a manager of that field, and not of drover's annotation.
pub fn is_cordoned_by_others(node: &Node) -> bool {
    let mut managers = node.managed_fields().iter().filter_map(|it| it.fields_v1.as_ref());
    managers.any(|fields| {
        let marks = &fields.0["f:metadata"]["f:annotations"][format!("f:{CORDONED_BY}")];
        !fields.0["f:spec"]["f:unschedulable"].is_null() && marks.is_null()
    })
}

fn uncordon(node: &Node, owner: &str) -> Value {
    let owns = |key| node.annotations().get(key).is_some_and(|name| name == owner);
    let mut patch = Value::Null;
    if owns(CORDONED_BY) {
        if !is_cordoned_by_others(node) {
            patch["spec"]["unschedulable"] = Value::Null;
        }
        patch["metadata"]["annotations"][CORDONED_BY] = Value::Null;
    }
    if owns(EXCLUDED_BY) {
        patch["metadata"]["labels"][EXCLUDED] = Value::Null;
        patch["metadata"]["annotations"][EXCLUDED_BY] = Value::Null;
    }
    patch
}

#[cfg(test)]
mod tests {
    use super::*;

    fn node(value: Value) -> Node {
        serde_json::from_value(value).unwrap()
    }

    #[test]
    fn a_cordon_is_undone_by_its_owner_alone() {
        let cordoned = node(cordon(&Node::default(), "agent", true));
        assert_eq!(cordon(&cordoned, "coordinator", true), Value::Null);
        assert_eq!(uncordon(&cordoned, "coordinator"), Value::Null);
        assert_eq!(
            uncordon(&cordoned, "agent"),
            json!({
                "spec": {"unschedulable": null},
                "metadata": {"labels": {EXCLUDED: null}, "annotations": {CORDONED_BY: null, EXCLUDED_BY: null}},
            })
        );
    }

    #[test]
    fn a_new_nodes_cordon_is_taken_over() {
        let starting = node(cordon(&Node::default(), WHILE_STARTING, false));
        let after = node(cordon(&starting, "agent", false));
        assert_eq!(after.annotations()[CORDONED_BY], "agent");
    }

    #[test]
    fn a_cordon_that_an_operator_has_made_again_stays() {
        let mut again = cordon(&Node::default(), "agent", false);
        let fields = json!({"f:spec": {"f:unschedulable": {}}});
        again["metadata"]["managedFields"] = json!([{"manager": "kubectl", "fieldsV1": fields}]);
        let unmarked = json!({"metadata": {"annotations": {CORDONED_BY: null}}});
        assert_eq!(uncordon(&node(again), "agent"), unmarked);
    }

    #[test]
    fn an_operators_cordon_is_not_taken_over() {
        let by_hand = node(json!({"spec": {"unschedulable": true}}));
        let after = node(cordon(&by_hand, "agent", true));
        assert_eq!(after.labels()[EXCLUDED], "true");
        assert_eq!(uncordon(&after, "agent").get("spec"), None);
    }
}
