//! Pods, and the templates that pods will be made from.

use std::collections::HashSet;
use std::hash::Hash;
use std::sync::Arc;

use drover_api::{Taint, labels};
use drover_eviction::{self as eviction, DoNotDisrupt};
use jiff::Timestamp;
use k8s_openapi::api::apps::v1 as apps;
use k8s_openapi::api::core::v1 as core;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use super::devices::DeviceClaim;
use super::pod_requirements::is_reservation;
use super::{Labels, PodRequirements, Selector, each};

/// A pod.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Pod {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub labels: Arc<Labels>,
    /// The controller that would replace it.
    pub owner: Option<Owner>,
    /// The name of its Deployment or other controller, or else its own.
    pub workload: String,
    /// The node that it is bound to.
    pub node: Option<String>,
    /// Where the scheduler is evicting pods of lower priority for it.
    pub nominated_node: Option<String>,
    /// While it is pending: the claims whose reserved taint it tolerates, from the first.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reservations: Vec<String>,
    #[serde(skip_serializing_if = "DeletionCost::is_unset")]
    pub deletion_cost: DeletionCost,
    pub phase: Phase,
    pub ready: bool,
    /// When its Ready condition last turned false.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unready_since: Option<Timestamp>,
    /// The scheduler has tried and found no node for it.
    pub unschedulable: bool,
    /// Why, in the scheduler's words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduler_message: Option<Box<str>>,
    /// It has a scheduling gate, so the scheduler does not try.
    pub gated: bool,
    /// If it is being deleted, when its grace period ends.
    pub deleting: Option<Timestamp>,
    /// It stands for a static pod, or its Node owns it.
    pub mirror: bool,
    /// Nothing would make it again, and it is not marked safe to evict.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub irreplaceable: bool,
    pub do_not_disrupt: DoNotDisrupt,
    /// It asks for its successor to be Ready before it is moved voluntarily.
    pub surges: bool,
    pub created: Option<Timestamp>,
    /// The names of the PersistentVolumeClaims that it mounts.
    pub volume_claims: Vec<String>,
    /// While it is pending: the name that the claim of each of its `new_volumes` has or will have.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub ephemeral_claims: Vec<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub device_claims: Vec<DeviceClaim>,
    /// `KIND/NAME` of the PodGroup or the ProvisioningRequest that it names.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gang: Option<Box<str>>,
    pub needs: Arc<PodRequirements>,
}

/// The controller of a pod.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub kind: String,
    pub name: String,
}

/// A pod's `pod-deletion-cost`, and whose it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeletionCost {
    #[default]
    Unset,
    Drover(i32),
    User,
}

impl DeletionCost {
    fn read(meta: &ObjectMeta) -> Self {
        let annotation = |key| meta.annotations.as_ref()?.get(key);
        match annotation(labels::DELETION_COST) {
            None => Self::Unset,
            cost if cost != annotation(labels::OWN_DELETION_COST) => Self::User,
            Some(cost) => cost.parse().map_or(Self::User, Self::Drover),
        }
    }

    fn is_unset(&self) -> bool {
        *self == Self::Unset
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Phase {
    #[default]
    Pending,
    Running,
    Succeeded,
    Failed,
}

impl Pod {
    pub fn is_daemon(&self) -> bool {
        self.is_owned_by("DaemonSet")
    }

    /// Whether its containers have ended for good, so that it takes up no room.
    pub fn is_finished(&self) -> bool {
        matches!(self.phase, Phase::Succeeded | Phase::Failed)
    }

    /// Whether it is live work that does not belong to its node. A node with none is empty.
    pub fn is_workload(&self) -> bool {
        let controller = self.owner.as_ref().map(|it| it.kind.as_str());
        !(self.is_finished() || eviction::belongs_to_node(controller, self.mirror))
    }

    /// As [`Self::is_workload`], and it is not being deleted.
    pub(crate) fn is_live_workload(&self) -> bool {
        self.is_workload() && self.deleting.is_none()
    }

    /// On a node that is leaving: whether it will come back elsewhere, and has not yet.
    pub(crate) fn awaits_successor(&self) -> bool {
        // Other controllers replace a pod as soon as it starts to go.
        let is_replaced = self.deleting.is_some() && !self.is_owned_by("StatefulSet");
        self.is_workload() && self.owner.is_some() && !is_replaced
    }

    /// Whether it is running and asks not to be disrupted.
    pub fn is_protected(&self, now: Timestamp) -> bool {
        !self.is_finished() && self.deleting.is_none() && self.do_not_disrupt.holds(now)
    }

    /// Whether draining its node would be the end of work that nothing makes again.
    pub fn would_be_lost(&self) -> bool {
        self.irreplaceable && self.is_live_workload()
    }

    /// Whether its successor could be sent straight back to a node that is leaving.
    pub(crate) fn tolerates_leaving(&self) -> bool {
        self.needs.tolerates(&Taint::no_schedule(labels::LEAVING_TAINT))
    }

    /// Whether the scheduler would let it onto the claim's node while that is reserved.
    pub(crate) fn is_admitted_to(&self, claim: &str) -> bool {
        self.reservations.iter().any(|it| it == claim)
            || self.needs.tolerates(&Taint::reserved(claim))
    }

    /// The node that a DaemonSet made this pod for.
    pub(crate) fn daemon_node(&self) -> Option<&str> {
        let mut all = self.needs.node_terms.iter().flatten().flat_map(|term| &term.0);
        let name = all.find(|it| it.key == Selector::NODE_NAME).and_then(|it| it.values.first());
        name.map(String::as_str).filter(|_| self.is_daemon())
    }

    /// `NAMESPACE/KIND/NAME`.
    pub(crate) fn gang_key(&self) -> Option<String> {
        Some(format!("{}/{}", self.namespace, self.gang.as_ref()?))
    }

    pub(crate) fn is_owned_by(&self, kind: &str) -> bool {
        self.owner.as_ref().is_some_and(|owner| owner.kind == kind)
    }

    /// A pod as a controller would make it from a template.
    pub fn from_template(namespace: &str, owner: Owner, template: &core::PodTemplateSpec) -> Self {
        let metadata = template.metadata.clone().unwrap_or_default();
        Self {
            namespace: namespace.to_owned(),
            name: owner.name.clone(),
            workload: owner.name.clone(),
            owner: Some(owner),
            irreplaceable: false,
            ..Self::read(&metadata, template.spec.as_ref(), None)
        }
    }

    fn read(
        meta: &ObjectMeta,
        spec: Option<&core::PodSpec>,
        status: Option<&core::PodStatus>,
    ) -> Self {
        let name = meta.name.clone().unwrap_or_default();
        let controller = eviction::controller(meta);
        let owner = controller.map(|it| Owner { kind: it.kind.clone(), name: it.name.clone() });
        let labels = meta.labels.clone().unwrap_or_default();
        let conditions = status.map(|it| each(&it.conditions)).unwrap_or_default();
        let condition = |kind: &str| conditions.iter().find(|it| it.type_ == kind);
        let refusal = condition("PodScheduled")
            .filter(|it| it.status == "False" && it.reason.as_deref() == Some("Unschedulable"));
        let volumes = spec.map(|it| each(&it.volumes)).unwrap_or_default().iter();
        let named = |name: Option<&String>| name.filter(|it| !it.is_empty()).cloned();
        Self {
            namespace: named(meta.namespace.as_ref()).unwrap_or_else(|| "default".to_owned()),
            uid: meta.uid.clone().unwrap_or_default(),
            workload: owner.as_ref().map_or(name.as_str(), |it| workload(it, &labels)).to_owned(),
            node: named(spec.and_then(|it| it.node_name.as_ref())),
            nominated_node: named(status.and_then(|it| it.nominated_node_name.as_ref())),
            reservations: (spec.iter().filter(|it| it.node_name.is_none()))
                .flat_map(|it| each(&it.tolerations))
                .filter(|it| is_reservation(it))
                .filter_map(|it| it.value.clone())
                .collect(),
            deletion_cost: DeletionCost::read(meta),
            phase: match status.and_then(|it| it.phase.as_deref()) {
                Some("Succeeded") => Phase::Succeeded,
                Some("Failed") => Phase::Failed,
                Some("Running" | "Unknown") => Phase::Running,
                _ => Phase::Pending,
            },
            ready: condition("Ready").is_some_and(|it| it.status == "True"),
            unready_since: (condition("Ready").filter(|it| it.status != "True"))
                .and_then(|it| Some(it.last_transition_time.as_ref()?.0)),
            unschedulable: refusal.is_some(),
            scheduler_message: refusal.and_then(|it| it.message.as_deref()).map(Box::from),
            gated: spec.is_some_and(|it| !each(&it.scheduling_gates).is_empty()),
            deleting: meta.deletion_timestamp.as_ref().map(|it| it.0),
            mirror: eviction::is_static(meta),
            irreplaceable: eviction::is_irreplaceable(meta),
            do_not_disrupt: DoNotDisrupt::read(
                meta,
                status.and_then(|it| Some(it.start_time.as_ref()?.0)),
            ),
            surges: meta
                .annotations
                .as_ref()
                .and_then(|it| it.get(labels::SURGE))
                .is_some_and(|it| it == "true"),
            created: meta.creation_timestamp.as_ref().map(|it| it.0),
            ephemeral_claims: (volumes.clone())
                .filter(|it| {
                    it.ephemeral.is_some() && spec.is_some_and(|it| it.node_name.is_none())
                })
                .map(|it| format!("{name}-{}", it.name))
                .collect(),
            volume_claims: volumes
                .filter_map(|it| Some(it.persistent_volume_claim.as_ref()?.claim_name.clone()))
                .collect(),
            needs: Arc::new(
                spec.map(|spec| PodRequirements::read(meta, spec, status)).unwrap_or_default(),
            ),
            device_claims: spec.map(|it| DeviceClaim::of_pod(it, status)).unwrap_or_default(),
            gang: super::gang::gang_of(meta, spec),
            labels: Arc::new(labels),
            name,
            owner,
        }
    }
}

/// A Deployment names each of its ReplicaSets after itself and the template's hash.
fn workload<'a>(owner: &'a Owner, labels: &Labels) -> &'a str {
    let hash = labels.get("pod-template-hash").filter(|_| owner.kind == "ReplicaSet");
    hash.and_then(|hash| owner.name.strip_suffix(hash.as_str())?.strip_suffix('-'))
        .unwrap_or(&owner.name)
}

/// Converts pods so that those with equal labels or needs share one copy of them.
#[derive(Debug, Default)]
pub struct Interner {
    labels: Shared<Labels>,
    needs: Shared<PodRequirements>,
}

impl Interner {
    pub fn pod(&mut self, pod: &core::Pod) -> Pod {
        let view = Pod::read(&pod.metadata, pod.spec.as_ref(), pod.status.as_ref());
        Pod { labels: self.labels.share(view.labels), needs: self.needs.share(view.needs), ..view }
    }
}

#[derive(Debug, Default)]
struct Shared<T> {
    values: HashSet<Arc<T>>,
    after_last_sweep: usize,
}

impl<T: Eq + Hash> Shared<T> {
    fn share(&mut self, value: Arc<T>) -> Arc<T> {
        if let Some(known) = self.values.get(&value) {
            return Arc::clone(known);
        }
        // Sweeping each time the set has doubled bounds it at a constant cost for each value.
        if self.values.len() > 2 * self.after_last_sweep {
            self.values.retain(|it| Arc::strong_count(it) > 1);
            self.after_last_sweep = self.values.len();
        }
        self.values.insert(Arc::clone(&value));
        value
    }
}

/// A number of pods, all like `template`, that a controller will create.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Replicas {
    pub template: Arc<Pod>,
    pub count: u32,
}

/// A DaemonSet, whose pod takes room on each node that suits it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DaemonSet {
    /// Its `namespace` and `name` are the DaemonSet's.
    pub template: Pod,
}

impl From<&apps::DaemonSet> for DaemonSet {
    fn from(set: &apps::DaemonSet) -> Self {
        let name = set.metadata.name.clone().unwrap_or_default();
        let owner = Owner { kind: "DaemonSet".to_owned(), name };
        let namespace = set.metadata.namespace.as_deref().unwrap_or("default");
        Self { template: Pod::from_template(namespace, owner, &set.spec.template) }
    }
}

/// A PodTemplate, as a pod of its namespace and name.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PodTemplate(pub Pod);

impl From<&core::PodTemplate> for PodTemplate {
    fn from(it: &core::PodTemplate) -> Self {
        let owner = Owner {
            kind: "PodTemplate".to_owned(),
            name: it.metadata.name.clone().unwrap_or_default(),
        };
        let namespace = it.metadata.namespace.as_deref().unwrap_or("default");
        Self(Pod::from_template(namespace, owner, &it.template.clone().unwrap_or_default()))
    }
}

pub(crate) fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace, pod.name)
}

/// The first by name, so that a message about one of several pods is the same every round.
pub(crate) fn first_by_name<'a>(pods: impl Iterator<Item = &'a Pod>) -> Option<&'a Pod> {
    pods.min_by_key(|pod| (&pod.namespace, &pod.name))
}
