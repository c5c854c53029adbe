//! Everything that the planner knows. It can be written to a file and planned again.

use std::collections::BTreeMap;
use std::sync::Arc;

use drover_api::{Duration, EC2NodeClass, NodeClaim, NodePool, NodeRollout};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::catalog::Catalog;
use crate::cluster::Cluster;
use crate::outage::Outage;
use crate::provision::ObservedSizes;
use crate::refusal::Refusal;
use crate::repair::AgentHealth;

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
    /// By pool: the class that it launches from, where that is not the one that it names. The
    /// planner sets this on its own copy.
    #[serde(skip)]
    pub pool_classes: BTreeMap<String, Arc<EC2NodeClass>>,
    pub cluster: Cluster,
    /// By node: when a pod was last seen to arrive or leave.
    pub last_pod_change: BTreeMap<String, Timestamp>,
    /// What EC2 has lately refused to launch.
    pub outages: Vec<Outage>,
    /// By pod uid: the pods that the scheduler has kept from the room that they were given.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub refusals: BTreeMap<String, Refusal>,
    /// What nodes that are now gone reported of their size.
    pub observed_sizes: ObservedSizes,
    /// `None` until EC2 has answered.
    pub instances: Option<Arc<InstanceListing>>,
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
            token_prefix: String::new(),
            // Long enough for bare metal and for Windows.
            start_timeout: Duration::from_secs(15 * 60),
            seeks_savings: false,
        }
    }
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
}
