//! Writes to Nodes.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use drover_api::condition::stored_time;
use drover_api::disruption::Reason;
use drover_api::labels::{self, EXCLUDE_FROM_LOAD_BALANCERS};
use drover_api::nodeclaim::REGISTERED;
use drover_api::{Condition, Taint, TaintEffect};
use drover_drain::{CORDONED_BY, WHILE_STARTING, is_cordoned_by_others};
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{self as core, Node};
use kube::api::{DeleteParams, Patch, PatchParams};
use kube::{Api, Resource, ResourceExt};
use serde_json::json;
use tracing::info;

use super::ActionContext;
use crate::events::EventInfo;
use crate::reply::{ATTEMPTS, Reply, classify};

/// The value of [`EXCLUDE_FROM_LOAD_BALANCERS`] by which drover knows its own.
const BY_DROVER: &str = "drover";

fn taints(node: &mut Node) -> &mut Vec<core::Taint> {
    node.spec.get_or_insert_default().taints.get_or_insert_default()
}

fn add_taint(node: &mut Node, taint: &Taint) {
    let (key, effect) = (taint.key.clone(), taint.effect.as_str().to_owned());
    if !taints(node).iter().any(|held| held.key == key && held.effect == effect) {
        let value = Some(taint.value.clone()).filter(|value| !value.is_empty());
        taints(node).push(core::Taint { key, effect, value, time_added: None });
    }
}

fn lift_taint(node: &mut Node, key: &str) {
    taints(node).retain(|taint| taint.key != key);
}

fn is_cordoned(node: &Node) -> Option<bool> {
    node.spec.as_ref()?.unschedulable
}

/// A node that someone else has cordoned lets only daemons in already, and that cordon stays
/// theirs.
fn admit_daemons(node: &mut Node) {
    let Some(starting) = taints(node).iter_mut().find(|it| it.key == labels::STARTING_TAINT) else {
        return;
    };
    TaintEffect::PreferNoSchedule.as_str().clone_into(&mut starting.effect);
    if is_cordoned(node) != Some(true) {
        node.spec.get_or_insert_default().unschedulable = Some(true);
        node.annotations_mut().insert(CORDONED_BY.to_owned(), WHILE_STARTING.to_owned());
    }
}

fn restore_starting_taint(node: &mut Node) {
    if let Some(starting) = taints(node).iter_mut().find(|it| it.key == labels::STARTING_TAINT) {
        TaintEffect::NoSchedule.as_str().clone_into(&mut starting.effect);
        lift_own_cordon(node);
    }
}

fn open(node: &mut Node) {
    lift_taint(node, labels::STARTING_TAINT);
    lift_taint(node, labels::RESERVED_TAINT);
    lift_own_cordon(node);
}

/// Adds a taint that says when it was added.
fn add_dated_taint(node: &mut Node, taint: &Taint, now: Timestamp) {
    add_taint(node, taint);
    for held in taints(node).iter_mut().filter(|it| it.key == taint.key) {
        held.time_added.get_or_insert(stored_time(now));
    }
}

fn lift_own_cordon(node: &mut Node) {
    if node.annotations().get(CORDONED_BY).is_none_or(|owner| owner != WHILE_STARTING) {
        return;
    }
    if !is_cordoned_by_others(node) {
        node.spec.get_or_insert_default().unschedulable = None;
        // Kubernetes would lift it a moment later, and the scheduler would try the pods in vain
        // meanwhile.
        lift_taint(node, labels::UNSCHEDULABLE_TAINT);
    }
    node.annotations_mut().remove(CORDONED_BY);
}

/// A merge patch, because replacing the Node would drop fields that are newer than this program.
fn difference(old: &Node, new: &Node) -> serde_json::Value {
    let entries = |of: fn(&Node) -> &BTreeMap<String, String>| -> BTreeMap<_, _> {
        let removed = of(old).keys().map(|key| (key, None));
        removed.chain(of(new).iter().map(|(key, value)| (key, Some(value)))).collect()
    };
    json!({
        "metadata": {
            "resourceVersion": old.metadata.resource_version,
            "labels": entries(Node::labels),
            "annotations": entries(Node::annotations),
            "finalizers": new.finalizers(),
        },
        "spec": {
            "taints": new.spec.as_ref().and_then(|spec| spec.taints.as_ref()),
            "unschedulable": is_cordoned(new),
        },
    })
}

impl ActionContext {
    /// Applies `change` to the Node as it is now. Returns whether there is such a Node.
    async fn update_node(&self, name: &str, change: impl Fn(&mut Node)) -> Result<bool> {
        let nodes = Api::<Node>::all(self.kube.clone());
        for _ in 0..ATTEMPTS {
            let Some(old) = nodes.get_opt(name).await? else {
                self.cache.update(|state| state.nodes.forget(name));
                return Ok(false);
            };
            let mut new = old.clone();
            change(&mut new);
            let patch = Patch::Merge(difference(&old, &new));
            if let Reply::Done(node) =
                classify(nodes.patch(name, &PatchParams::default(), &patch).await)?
            {
                self.cache.update(|state| state.nodes.wrote(&node.metadata, (&node).into()));
                return Ok(true);
            }
        }
        bail!("Node {name} keeps changing under the write")
    }

    pub(super) async fn register(
        &self,
        claim: &str,
        name: &str,
        labels: &BTreeMap<String, String>,
        annotations: &BTreeMap<String, String>,
        taints: &[Taint],
    ) -> Result<()> {
        let label = |node: &mut Node| {
            node.labels_mut().extend(labels.clone());
            node.annotations_mut().extend(annotations.clone());
            taints.iter().for_each(|taint| add_taint(node, taint));
            lift_taint(node, labels::KARPENTER_UNREGISTERED_TAINT);
            // So that `kubectl delete node` drains it and terminates its instance.
            if !node.finalizers().iter().any(|it| it == labels::FINALIZER) {
                node.finalizers_mut().push(labels::FINALIZER.to_owned());
            }
        };
        if self.update_node(name, label).await? {
            let registered = self.update_status(claim, |status| {
                status.node_name = Some(name.to_owned());
                status.conditions.set(Condition::met(REGISTERED, self.now()));
            });
            if let Some(claim) = registered.await? {
                self.events.publish_and_log(
                    claim.object_ref(&()),
                    EventInfo::normal("Registered", format!("joined as node {name}")),
                );
            }
        }
        Ok(())
    }

    pub(super) async fn admit_daemons(&self, name: &str) -> Result<()> {
        self.update_node(name, admit_daemons).await.map(drop)
    }

    pub(super) async fn restore_starting_taint(&self, name: &str) -> Result<()> {
        self.update_node(name, restore_starting_taint).await.map(drop)
    }

    pub(super) async fn reserve(&self, name: &str, claim: &str) -> Result<()> {
        let reserve = |node: &mut Node| {
            if taints(node).iter().any(|it| it.key == labels::STARTING_TAINT) {
                open(node);
                add_dated_taint(node, &Taint::reserved(claim), self.now());
            }
        };
        self.update_node(name, reserve).await.map(drop)
    }

    pub(super) async fn open(&self, name: &str) -> Result<()> {
        if self.update_node(name, open).await? {
            info!("Node {name}: open to pods");
        }
        Ok(())
    }

    pub(super) async fn taint_leaving(
        &self,
        name: &str,
        leaves_load_balancers: bool,
    ) -> Result<()> {
        let taint_leaving = |node: &mut Node| {
            if leaves_load_balancers && !node.labels().contains_key(EXCLUDE_FROM_LOAD_BALANCERS) {
                node.labels_mut()
                    .insert(EXCLUDE_FROM_LOAD_BALANCERS.to_owned(), BY_DROVER.to_owned());
                lift_taint(node, labels::LEAVING_TAINT);
            }
            add_dated_taint(node, &Taint::no_schedule(labels::LEAVING_TAINT), self.now());
        };
        self.update_node(name, taint_leaving).await.map(drop)
    }

    pub(super) async fn untaint_leaving(&self, name: &str) -> Result<()> {
        let untaint_leaving = |node: &mut Node| {
            lift_taint(node, labels::LEAVING_TAINT);
            node.labels_mut()
                .retain(|key, value| key != EXCLUDE_FROM_LOAD_BALANCERS || value != BY_DROVER);
        };
        self.update_node(name, untaint_leaving).await.map(drop)
    }

    pub(super) async fn mark_next(&self, name: &str, reason: Option<Reason>) -> Result<()> {
        let mark = |node: &mut Node| {
            lift_taint(node, labels::NEXT_TAINT);
            if let Some(reason) = reason {
                add_taint(
                    node,
                    &Taint {
                        key: labels::NEXT_TAINT.to_owned(),
                        value: reason.to_string(),
                        effect: TaintEffect::PreferNoSchedule,
                    },
                );
            }
        };
        self.update_node(name, mark).await.map(drop)
    }

    pub(super) async fn mark_device_fault(&self, name: &str, is_faulty: bool) -> Result<()> {
        let mark = |node: &mut Node| match is_faulty {
            true => add_taint(node, &Taint::no_schedule(labels::DEVICE_FAULT_TAINT)),
            false => lift_taint(node, labels::DEVICE_FAULT_TAINT),
        };
        self.update_node(name, mark).await.map(drop)
    }

    pub(super) async fn delete_node(&self, name: &str) -> Result<()> {
        self.update_node(name, |node| node.finalizers_mut().retain(|it| it != labels::FINALIZER))
            .await?;
        classify(Api::<Node>::all(self.kube.clone()).delete(name, &DeleteParams::default()).await)?;
        self.cache.update(|state| state.nodes.forget(name));
        info!("Node {name}: deleted, as its instance is gone");
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use drover_planner::cluster;

    use super::*;

    fn starting(unschedulable: Option<bool>) -> Node {
        let mut node = Node::default();
        add_taint(&mut node, &Taint::no_schedule(labels::STARTING_TAINT));
        node.spec.get_or_insert_default().unschedulable = unschedulable;
        node
    }

    #[test]
    fn opening_lifts_only_the_cordon_that_admitted_the_daemons() {
        for by_hand in [None, Some(true)] {
            let mut node = starting(by_hand);
            admit_daemons(&mut node);
            assert!(cluster::Node::from(&node).admits_only_daemons());
            assert_eq!(is_cordoned(&node), Some(true));
            open(&mut node);
            assert_eq!(is_cordoned(&node), by_hand);
            assert!(taints(&mut node).is_empty() && node.annotations().is_empty());
        }
    }

    #[test]
    fn a_node_that_is_open_is_not_cordoned_by_a_late_repeat() {
        let mut node = starting(None);
        open(&mut node);
        admit_daemons(&mut node);
        assert_eq!(is_cordoned(&node), None);
    }
}
