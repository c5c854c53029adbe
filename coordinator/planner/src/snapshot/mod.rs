//! Everything that the planner knows. It can be written to a file and planned again.

mod health;
mod instances;
mod observer;
mod optional;
mod pacing;
mod refusal;
mod sizes;
mod trends;
mod unreadable;

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_api::pause::DisruptionPauseSpec;
use drover_api::{
    Commitment, DisruptionPause, Duration, DurationOrNever, NodeClaim, NodeOverlay, NodePool,
    NodeRollout,
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::class::NodeClass;
use crate::cluster::Cluster;
use crate::outage::Outage;

pub(crate) use health::checked;
pub use health::{AgentHealth, Devices, Fault, Remedy};
pub use instances::{Instance, InstanceListing, InstanceState, InstanceStatus, WarmInstance};
pub use observer::Observer;
pub use optional::{OptionalKind, OptionalObject};
pub use pacing::{ActionState, Pacing, Savings};
pub(crate) use refusal::time_to_work_off;
pub use refusal::{Expectations, Expected, Refusal};
pub use sizes::{BUILD_LABEL, ObservedSizes};
pub(crate) use sizes::{ESTIMATED, plugins_key};
pub(crate) use trends::CHANGE_MATTERS_FOR;
pub use trends::Trends;
pub use unreadable::Unreadable;

/// The cluster and its instances, as last observed. Any part of it may be a little out of date.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Snapshot {
    pub catalog: Arc<Catalog>,
    /// In order of name, like `classes` and `claims`.
    pub pools: Vec<Arc<NodePool>>,
    /// A snapshot file holds the objects that they were resolved from.
    #[serde(skip)]
    pub classes: Vec<Arc<NodeClass>>,
    pub claims: Vec<Arc<NodeClaim>>,
    pub rollouts: Vec<Arc<NodeRollout>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<Arc<DisruptionPause>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub overlays: Vec<Arc<NodeOverlay>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub commitments: Vec<Arc<Commitment>>,
    /// Objects of drover's own kinds that exist, and so must not be taken for absent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<Unreadable>,
    pub cluster: Cluster,
    /// By node: when a pod was last seen to arrive or leave.
    pub last_pod_change: BTreeMap<String, Timestamp>,
    /// What EC2 has lately refused to launch.
    pub outages: Vec<Outage>,
    /// By pod uid: the pods that the scheduler has kept from the room that they were given.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub refusals: BTreeMap<String, Refusal>,
    #[serde(skip_serializing_if = "Trends::is_empty")]
    pub trends: Trends,
    /// What nodes that are now gone reported of their size.
    pub observed_sizes: ObservedSizes,
    /// `None` until EC2 has answered.
    pub instances: Option<Arc<InstanceListing>>,
    /// By instance id, for those that [`Snapshot::instances_in_doubt`] names.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub statuses: BTreeMap<String, InstanceStatus>,
    /// By instance id, for Nodes that are silent: when the agent was last connected since then.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub agents_last_heard: BTreeMap<String, Timestamp>,
    /// The agents that are connected now, by instance id.
    pub agents: BTreeMap<String, Arc<AgentHealth>>,
    pub observer: Observer,
    pub pacing: Pacing,
    /// What the last plan expected of kube-scheduler.
    pub expectations: Arc<Expectations>,
    /// The result of a search that has ended since the last round.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub savings: Option<Savings>,
}

impl Snapshot {
    pub fn add(&mut self, object: OptionalObject) {
        let cluster = &mut self.cluster;
        match object {
            OptionalObject::Overlay(it) => self.overlays.push(it),
            OptionalObject::Commitment(it) => self.commitments.push(it),
            OptionalObject::DeviceClass(it) => cluster.device_classes.push(it),
            OptionalObject::ResourceClaim(it) => cluster.resource_claims.push(it),
            OptionalObject::ResourceClaimTemplate(it) => cluster.resource_claim_templates.push(it),
            OptionalObject::ResourceSlice(it) => cluster.resource_slices.push(it),
            OptionalObject::PodGroup(it) => cluster.pod_groups.push(it),
            OptionalObject::PodTemplate(it) => cluster.pod_templates.push(it),
            OptionalObject::ProvisioningRequest(it) => cluster.provisioning_requests.push(it),
            OptionalObject::CapacityBuffer(it) => cluster.capacity_buffers.push(it),
        }
    }

    pub fn pool(&self, name: &str) -> Option<&NodePool> {
        self.pools.iter().find(|pool| pool.metadata.name.as_deref() == Some(name)).map(Arc::as_ref)
    }

    pub fn class(&self, name: &str) -> Option<&Arc<NodeClass>> {
        self.classes.iter().find(|class| class.name == name)
    }

    pub fn instance(&self, id: &str) -> Option<&Instance> {
        self.instances.as_ref()?.instances.get(id)
    }

    pub fn unreadable(&self, kind: &str, name: &str) -> Option<&Unreadable> {
        self.unreadable.iter().find(|it| it.kind == kind && it.name == name)
    }

    /// An object that may forbid the disruption of this pool's nodes, for all that anyone can tell.
    pub fn unreadable_limit(&self, pool: &str) -> Option<&Unreadable> {
        self.unreadable.iter().find(|it| it.bears_on(pool))
    }

    pub fn is_pool_deleted(&self, name: &str) -> bool {
        self.pool(name).is_none() && self.unreadable("NodePool", name).is_none()
    }

    /// The overlays that have no mistake, from the one that wins.
    pub(crate) fn overlays_in_order(&self) -> Vec<&drover_api::overlay::NodeOverlaySpec> {
        let mut valid: Vec<_> =
            self.overlays.iter().filter(|it| it.spec.faults().is_empty()).collect();
        valid.sort_by_key(|it| (std::cmp::Reverse(it.spec.weight), &it.metadata.name));
        valid.into_iter().map(|it| &it.spec).collect()
    }

    pub(crate) fn shifted_zones(&self, now: Timestamp) -> impl Iterator<Item = &str> {
        self.outages.iter().filter_map(move |it| match &it.scope {
            crate::outage::Scope::ZonalShift(zone) if now < it.until => Some(zone.as_str()),
            _ => None,
        })
    }

    /// The pause that holds the pool for longest.
    pub fn pause_of(&self, pool: &str, now: Timestamp) -> Option<&DisruptionPauseSpec> {
        let pauses = self.pauses.iter().map(|it| &it.spec);
        let in_force = pauses.filter(|it| it.covers(pool) && it.is_in_force(now));
        in_force.max_by_key(|it| it.until.as_ref().map_or(Timestamp::MAX, |until| until.0))
    }

    /// What EC2 has said of the claim's instance, unless that is too old to act on.
    pub(crate) fn status_of(&self, claim: &NodeClaim, now: Timestamp) -> Option<&InstanceStatus> {
        const FRESH_FOR: Duration = Duration::from_secs(60);
        let status = self.statuses.get(claim.state().instance_id.as_ref()?)?;
        (now < FRESH_FOR.after(status.asked_at)).then_some(status)
    }
}

/// How long a node's pods must stay the same. `None` if the pool removes no node that it can spare.
pub(crate) fn consolidate_after(pool: &NodePool) -> Option<Duration> {
    match pool.spec.disruption.consolidate_after {
        _ if pool.spec.replicas.is_some() => None,
        Some(DurationOrNever::Never) => None,
        Some(DurationOrNever::After(quiet)) => Some(quiet),
        None => Some(Duration::from_secs(0)),
    }
}
