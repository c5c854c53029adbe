//! Joins a claim to its instance, its Node and that Node's pods.

mod departure;
mod devices;
pub mod virtual_pods;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::sync::Arc;

use drover_api::disruption::Reason;
use drover_api::nodeclaim::{LAUNCHED, REGISTERED};
use drover_api::{Duration, NodeClaim, labels};
use jiff::Timestamp;

use crate::cluster::{FastMap, Node, PROVISIONING_REQUEST, Pod, PodGroup, Resources};
use crate::output::Vacancy;
use crate::snapshot::{InstanceState, ObservedSizes, Snapshot};

pub(crate) use departure::{
    departure_of, is_going_for_good, is_replacement_for, overrides_protection, reason_of, step_of,
    teardown,
};
pub(crate) use devices::{PublishedDevices, Slices, devices_key};
pub(crate) use virtual_pods::{Asker, VirtualPods};

/// How long AWS says that a new instance can be missing from its listings.
const LISTING_LAG: Duration = Duration::from_secs(5 * 60);

/// It is built once a round, and every step reads it.
pub struct ClusterState<'a> {
    pub snapshot: &'a Snapshot,
    /// By instance id.
    nodes: FastMap<&'a str, &'a Node>,
    /// By name, for a Node whose instance has another: the pods of both.
    merged_pods: HashMap<&'a str, Vec<Arc<Pod>>>,
    claims: FastMap<*const NodeClaim, StateNode<'a>>,
    sizes: OnceCell<ObservedSizes>,
    pub(crate) devices: PublishedDevices<'a>,
    virtual_pods: OnceCell<VirtualPods>,
    gangs: OnceCell<HashMap<String, PodGroup>>,
}

#[derive(Clone, Copy)]
pub struct StateNode<'a> {
    pub claim: &'a NodeClaim,
    pub(crate) instance: InstanceObservation,
    pub node: Option<&'a Node>,
    pub pods: &'a [Arc<Pod>],
    /// What its drivers of dynamic resource allocation offer.
    pub(crate) published: Option<&'a Resources>,
}

/// What EC2's listing says of an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum InstanceObservation {
    Seen(InstanceState),
    /// There is no listing, or it may be lagging.
    Unknown,
    /// Not in a listing that should have had it.
    Missing,
}

impl<'a> ClusterState<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let (nodes, stale) = nodes_by_instance(snapshot);
        let (merged_pods, claims, sizes, virtual_pods, gangs) = Default::default();
        let mut this = Self {
            snapshot,
            nodes,
            merged_pods,
            claims,
            sizes,
            devices: PublishedDevices::new(snapshot),
            virtual_pods,
            gangs,
        };
        // Whichever of its Nodes a pod is bound to, it ends with the instance.
        for node in stale {
            let Some(chosen) = node.instance().and_then(|id| this.node_of(id)) else { continue };
            let pods = |node: &Node| snapshot.cluster.pods.on(&node.name).to_vec();
            this.merged_pods.entry(&chosen.name).or_insert_with(|| pods(chosen)).extend(pods(node));
        }
        this.claims = snapshot.claims.iter().map(|it| (Arc::as_ptr(it), this.join(it))).collect();
        this
    }

    pub(crate) fn observed_sizes(&self) -> &ObservedSizes {
        self.sizes.get_or_init(|| ObservedSizes::of(self.snapshot))
    }

    pub(crate) fn virtual_pods(&self) -> &VirtualPods {
        self.virtual_pods.get_or_init(|| VirtualPods::of(&self.snapshot.cluster))
    }

    /// By key. Volcano and KAI make a PodGroup for a lone pod too, which is no gang.
    pub(crate) fn gangs(&self) -> &HashMap<String, PodGroup> {
        self.gangs.get_or_init(|| {
            let groups = self
                .snapshot
                .cluster
                .pod_groups
                .iter()
                .map(Arc::as_ref)
                .filter(|it| it.min_pods > 1);
            groups
                .chain(&self.virtual_pods().gangs)
                .map(|it| (it.key.clone(), it.clone()))
                .collect()
        })
    }

    pub(crate) fn gang_of(&self, pod: &Pod) -> Option<&PodGroup> {
        pod.gang_key().and_then(|key| self.gangs().get(&key))
    }

    /// Whether others depend on it. A request may be deleted once its pods run.
    pub fn is_in_gang(&self, pod: &Pod) -> bool {
        pod.gang.as_ref().is_some_and(|it| it.starts_with(PROVISIONING_REQUEST))
            || self.gang_of(pod).is_some()
    }

    pub fn node_of(&self, instance: &str) -> Option<&'a Node> {
        self.nodes.get(instance).copied()
    }

    pub fn pods_on(&self, node: Option<&Node>) -> &[Arc<Pod>] {
        let Some(node) = node else { return &[] };
        let merged = self.merged_pods.get(node.name.as_str());
        merged.map_or(self.snapshot.cluster.pods.on(&node.name), Vec::as_slice)
    }

    pub fn node_of_claim<'m>(&'m self, claim: &'m NodeClaim) -> StateNode<'m> {
        let joined = self.claims.get(&std::ptr::from_ref(claim)).copied();
        let joined = joined.unwrap_or_else(|| self.join(claim));
        let merged = joined.node.and_then(|node| self.merged_pods.get(node.name.as_str()));
        let published = joined.node.and_then(|node| self.devices.counts(&node.name));
        StateNode { pods: merged.map_or(joined.pods, Vec::as_slice), published, ..joined }
    }

    fn join<'m>(&self, claim: &'m NodeClaim) -> StateNode<'m>
    where
        'a: 'm,
    {
        let state = claim.state();
        let id = state.instance_id.as_deref();
        let node = id.and_then(|id| self.node_of(id));
        let launched = state.conditions.true_since(LAUNCHED);
        // One from a warm pool can be started long after its claim was given it.
        let started_by = launched.max(state.conditions.true_since(REGISTERED));
        let instance = id
            .zip(started_by)
            .map_or(InstanceObservation::Unknown, |(id, at)| self.observe_instance(id, at));
        let pods = node.map_or(&[][..], |it| self.snapshot.cluster.pods.on(&it.name));
        StateNode { claim, instance, node, pods, published: None }
    }

    pub(crate) fn observe_instance(
        &self,
        instance: &str,
        launched_by: Timestamp,
    ) -> InstanceObservation {
        let Some(listing) = &self.snapshot.instances else {
            return InstanceObservation::Unknown;
        };
        match listing.instances.get(instance) {
            // It comes from a warm pool, and is being started.
            Some(it)
                if it.state == InstanceState::Stopped && listing.warm.contains_key(instance) =>
            {
                InstanceObservation::Unknown
            }
            // It has left its warm pool, and the listing has its new tags before its new state.
            Some(it)
                if it.state == InstanceState::Stopped
                    && listing.asked_at < LISTING_LAG.after(launched_by)
                    && self.node_of(instance).is_some_and(|node| node.ready) =>
            {
                InstanceObservation::Unknown
            }
            Some(instance) => InstanceObservation::Seen(instance.state),
            None if listing.asked_at >= LISTING_LAG.after(launched_by) => {
                InstanceObservation::Missing
            }
            None => InstanceObservation::Unknown,
        }
    }
}

impl StateNode<'_> {
    pub fn name(&self) -> String {
        self.claim.name().to_owned()
    }

    /// How much of a resource the Node offers, itself or through a driver.
    pub(crate) fn offers(&self, resource: &str) -> i64 {
        let own = self.node.map_or(0, |it| it.allocatable.get(resource));
        if own > 0 { own } else { self.published.map_or(0, |it| it.get(resource)) }
    }

    /// Whether a node that is leaving still has pods to lose.
    pub fn is_occupied(&self, now: Timestamp) -> bool {
        self.pods.iter().any(|pod| Vacancy::Drained.is_barred_by(pod, now))
    }

    /// A Ready node outvotes a listing that lacks its instance.
    pub fn is_gone(&self) -> bool {
        match self.instance {
            InstanceObservation::Seen(state) => state == InstanceState::Terminated,
            InstanceObservation::Missing => !self.node.is_some_and(|node| node.ready),
            InstanceObservation::Unknown => false,
        }
    }
}

pub(crate) fn has_pods_to_evict(state_node: &StateNode) -> bool {
    state_node.pods.iter().any(|pod| pod.is_live_workload())
}

/// The reason that the node is marked as next for.
pub(crate) fn mark_of(state_node: &StateNode) -> Option<Reason> {
    let taint = state_node.node?.taints.iter().find(|taint| taint.key == labels::NEXT_TAINT)?;
    Reason::ALL.into_iter().find(|reason| reason.as_str() == taint.value)
}

/// A kubelet that registers under a new name leaves two Nodes for one instance. The one that is
/// Ready counts, then the one that a claim has recorded, then the newer. Also returns the others.
fn nodes_by_instance(snapshot: &Snapshot) -> (FastMap<&str, &Node>, Vec<&Node>) {
    let rank = |node: &Node| {
        let mut names = snapshot.claims.iter().filter_map(|it| it.state().node_name.as_ref());
        (node.ready, names.any(|it| *it == node.name), node.created)
    };
    let (mut nodes, mut stale) = (FastMap::default(), Vec::new());
    for mut node in snapshot.cluster.nodes.iter().map(Arc::as_ref) {
        let Some(id) = node.instance() else { continue };
        let chosen: &mut &Node = nodes.entry(id).or_insert(node);
        if chosen.name != node.name {
            if (rank(node), &node.name) > (rank(chosen), &chosen.name) {
                std::mem::swap(chosen, &mut node);
            }
            stale.push(node);
        }
    }
    (nodes, stale)
}
