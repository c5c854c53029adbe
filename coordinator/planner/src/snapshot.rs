//! Everything that the planner knows. It can be written to a file and planned again.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use drover_api::pause::DisruptionPauseSpec;
use drover_api::{
    DisruptionPause, Duration, EC2NodeClass, NodeClaim, NodePool, NodeRollout, labels,
};
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::cluster::{Cluster, Node};
use crate::outage::Outage;
use crate::provision::ObservedSizes;
use crate::refusal::Refusal;
use crate::repair::AgentHealth;
use crate::trends::Trends;

/// The cluster and its instances, as last observed. Any part of it may be a little out of date.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Snapshot {
    pub catalog: Arc<Catalog>,
    /// In order of name, like `classes` and `claims`.
    pub pools: Vec<Arc<NodePool>>,
    pub classes: Vec<Arc<EC2NodeClass>>,
    pub claims: Vec<Arc<NodeClaim>>,
    pub rollouts: Vec<Arc<NodeRollout>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pauses: Vec<Arc<DisruptionPause>>,
    /// Objects of drover's own kinds that exist, and so must not be taken for absent.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub unreadable: Vec<Unreadable>,
    /// By pool: the class that it launches from, where that is not the one that it names. The
    /// planner sets this on its own copy.
    #[serde(skip)]
    pub pool_classes: BTreeMap<String, Arc<EC2NodeClass>>,
    /// The pool that is tried before all others, whatever its weight. It is set likewise.
    #[serde(skip)]
    pub preferred_pool: Option<String>,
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
    /// Pods are still arriving, so choosing new nodes for them would be work in vain. The plan then
    /// seats what it can on the nodes that there are, and its launches must not be made.
    #[serde(skip)]
    pub is_gathering: bool,
}

/// Who took the snapshot.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Observer {
    /// When it began to watch. No time-out counts from earlier than this, because what nobody was
    /// there to see cannot be held against a node.
    pub since: Timestamp,
    /// The periods since then in which it could not watch, in order. Time-outs pause for them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gaps: Vec<(Timestamp, Timestamp)>,
    /// What this cluster's launch tokens start with. It comes from the cluster's own identity, so
    /// two clusters that were given the same name do not take each other's instances for orphans.
    pub token_prefix: String,
    /// How long an instance has from its launch until it is fit for pods.
    pub start_timeout: Duration,
    /// Whether this round looks for nodes to consolidate, which is too much work for every round.
    pub seeks_savings: bool,
}

impl Default for Observer {
    fn default() -> Self {
        Self {
            since: Timestamp::UNIX_EPOCH,
            gaps: Vec::new(),
            token_prefix: String::new(),
            // Long enough for bare metal and for Windows.
            start_timeout: Duration::from_secs(15 * 60),
            seeks_savings: false,
        }
    }
}

impl Observer {
    /// With a gap every half hour, these cover five days.
    const MOST_GAPS: usize = 256;

    /// When a wait that began at `start` will have been watched in full.
    pub fn after(&self, wait: Duration, start: Timestamp) -> Timestamp {
        let start = start.max(self.since);
        self.gaps.iter().fold(wait.after(start), |end, (from, until)| {
            let missed = until.duration_since(start.max(*from));
            let is_within = *from < end && missed.is_positive();
            if is_within { end.saturating_add(missed).unwrap_or(end) } else { end }
        })
    }

    pub fn note_gap(&mut self, from: Timestamp, until: Timestamp) {
        match self.gaps.last_mut() {
            Some((_, end)) if from <= *end => *end = until.max(*end),
            _ => self.gaps.push((from, until)),
        }
        if self.gaps.len() > Self::MOST_GAPS {
            self.since = self.since.max(self.gaps.remove(0).1);
        }
    }
}

/// An object that the API server holds and drover cannot decode.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unreadable {
    pub kind: String,
    pub name: String,
    pub error: String,
    /// Of a claim: the token of its launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch_token: Option<String>,
}

impl Unreadable {
    pub fn new(kind: &str, metadata: &ObjectMeta, error: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            name: metadata.name.clone().unwrap_or_default(),
            error: error.to_owned(),
            launch_token: metadata.labels.as_ref().and_then(|it| it.get(labels::LAUNCH)).cloned(),
        }
    }

    /// Whether it may hold a limit on the disruption of this pool's nodes.
    fn bears_on(&self, pool: &str) -> bool {
        match self.kind.as_str() {
            "NodePool" => self.name == pool,
            "NodeRollout" => self.name.rsplit_once('-').is_none_or(|(of, _)| of == pool),
            kind => kind == "DisruptionPause",
        }
    }
}

impl std::fmt::Display for Unreadable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { kind, name, error, .. } = self;
        write!(f, "{kind} {name} cannot be read: {error}; correct that field")
    }
}

/// What EC2's status checks and scheduled events say of an instance.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceStatus {
    pub asked_at: Timestamp,
    pub is_impaired: bool,
    /// When each event that still stands may start.
    pub events: Vec<Timestamp>,
}

/// One complete answer to "which instances carry this cluster's tags?"
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct InstanceListing {
    /// When the question was put.
    pub asked_at: Timestamp,
    /// By instance id. A new instance can be missing for minutes.
    pub instances: BTreeMap<String, Instance>,
    /// More about those of them that are tagged as warm.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub warm: BTreeMap<String, crate::warm::WarmInstance>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Instance {
    pub state: InstanceState,
    pub launch_token: String,
    pub launched_at: Timestamp,
    /// Why it stopped or was terminated, in EC2's words.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub state_reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum InstanceState {
    /// Pending or running.
    Up,
    /// Stopping or stopped.
    Stopped,
    ShuttingDown,
    Terminated,
}

impl Snapshot {
    pub fn pool(&self, name: &str) -> Option<&NodePool> {
        self.pools.iter().find(|pool| pool.metadata.name.as_deref() == Some(name)).map(Arc::as_ref)
    }

    pub fn class(&self, name: &str) -> Option<&EC2NodeClass> {
        self.classes
            .iter()
            .find(|class| class.metadata.name.as_deref() == Some(name))
            .map(Arc::as_ref)
    }

    /// The class that the pool launches from.
    pub fn class_of(&self, pool: &NodePool) -> Option<&EC2NodeClass> {
        let other = pool.metadata.name.as_ref().and_then(|name| self.pool_classes.get(name));
        other.map(Arc::as_ref).or_else(|| self.class(&pool.spec.template.spec.node_class_ref.name))
    }

    pub fn instance(&self, id: &str) -> Option<&Instance> {
        self.instances.as_ref()?.instances.get(id)
    }

    /// By instance id. A kubelet that registers under a new name leaves two Nodes for one instance.
    /// The one that is Ready counts, then the one that a claim has recorded, then the newer.
    pub fn nodes_by_instance(&self) -> HashMap<&str, &Node> {
        let rank = |node: &Node| {
            let mut names = self.claims.iter().filter_map(|it| it.state().node_name.as_ref());
            (node.ready, names.any(|it| *it == node.name), node.created)
        };
        let mut nodes = HashMap::with_capacity(self.cluster.nodes.len());
        for node in self.cluster.nodes.iter().map(Arc::as_ref) {
            let Some(id) = node.instance() else { continue };
            let other = nodes.insert(id, node);
            let better = other.filter(|it| (rank(it), &it.name) > (rank(node), &node.name));
            nodes.extend(better.map(|it| (id, it)));
        }
        nodes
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

    /// Those whose status a decision waits for: a silent Node's, and one's with maintenance at hand.
    pub fn instances_in_doubt(&self, now: Timestamp) -> Vec<String> {
        let nodes = self.nodes_by_instance();
        let in_doubt = self.claims.iter().filter_map(|claim| {
            let id = claim.state().instance_id.as_ref()?;
            let is_silent = nodes.get(id.as_str()).is_some_and(|it| it.silent_since().is_some());
            let is_running = claim.state().phase != drover_api::nodeclaim::Phase::Terminating;
            let has_event = crate::lifecycle::has_maintenance_at_hand(claim, now);
            (is_running && (is_silent || has_event)).then(|| id.clone())
        });
        in_doubt.collect()
    }
}
