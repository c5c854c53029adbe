//! Joins a claim to its instance, its Node and that Node's pods.

use std::collections::HashMap;

use drover_api::nodeclaim::{Departure, LAUNCHED, REGISTERED};
use drover_api::{Duration, NodeClaim};
use jiff::Timestamp;

use crate::action::Vacancy;
use crate::cluster::{Node, Pod};
use crate::snapshot::{InstanceState, Snapshot};
use crate::{PodLookup, reason};

/// How long AWS says that a new instance can be missing from its listings.
const LISTING_LAG: Duration = Duration::from_secs(5 * 60);

pub(crate) struct Fleet<'a> {
    snapshot: &'a Snapshot,
    nodes: HashMap<&'a str, &'a Node>,
    pods: PodLookup<&'a str, Vec<&'a Pod>>,
}

pub(crate) struct Machine<'a> {
    pub claim: &'a NodeClaim,
    pub instance: Sighting,
    pub node: Option<&'a Node>,
    pub pods: &'a [&'a Pod],
}

/// What EC2's listing says of an instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Sighting {
    Seen(InstanceState),
    /// There is no listing, or it may be lagging.
    Unknown,
    /// Not in a listing that should have had it.
    Missing,
}

impl<'a> Fleet<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let nodes = snapshot.nodes_by_instance();
        let mut pods: PodLookup<&str, Vec<&Pod>> = PodLookup::default();
        for pod in &snapshot.cluster.pods {
            if let Some(node) = &pod.node {
                pods.entry(node).or_default().push(pod);
            }
        }
        // Whichever of its Nodes a pod is bound to, it ends with the instance.
        for node in &snapshot.cluster.nodes {
            let chosen = node.instance().and_then(|id| nodes.get(id));
            if let Some(chosen) = chosen.filter(|it| it.name != node.name) {
                let others = pods.remove(node.name.as_str()).unwrap_or_default();
                pods.entry(&chosen.name).or_default().extend(others);
            }
        }
        Self { snapshot, nodes, pods }
    }

    pub fn node_of(&self, instance: &str) -> Option<&'a Node> {
        self.nodes.get(instance).copied()
    }

    pub fn pods_on(&self, node: Option<&Node>) -> &[&'a Pod] {
        node.and_then(|node| self.pods.get(node.name.as_str())).map_or(&[], Vec::as_slice)
    }

    pub fn machine<'m>(&'m self, claim: &'m NodeClaim) -> Machine<'m> {
        let state = claim.state();
        let id = state.instance_id.as_deref();
        let node = id.and_then(|id| self.node_of(id));
        let launched = state.conditions.true_since(LAUNCHED);
        // One from a warm pool can be started long after its claim was given it.
        let started_by = launched.max(state.conditions.true_since(REGISTERED));
        let instance =
            id.zip(started_by).map_or(Sighting::Unknown, |(id, at)| self.sighting(id, at));
        Machine { claim, instance, node, pods: self.pods_on(node) }
    }

    pub fn sighting(&self, instance: &str, launched_by: Timestamp) -> Sighting {
        let Some(listing) = &self.snapshot.instances else {
            return Sighting::Unknown;
        };
        match listing.instances.get(instance) {
            // It comes from a warm pool, and is being started.
            Some(it)
                if it.state == InstanceState::Stopped && listing.warm.contains_key(instance) =>
            {
                Sighting::Unknown
            }
            // It has left its warm pool, and the listing has its new tags before its new state.
            Some(it)
                if it.state == InstanceState::Stopped
                    && listing.asked_at < LISTING_LAG.after(launched_by)
                    && self.node_of(instance).is_some_and(|node| node.ready) =>
            {
                Sighting::Unknown
            }
            Some(instance) => Sighting::Seen(instance.state),
            None if listing.asked_at >= LISTING_LAG.after(launched_by) => Sighting::Missing,
            None => Sighting::Unknown,
        }
    }
}

impl Machine<'_> {
    pub fn name(&self) -> String {
        self.claim.name().to_owned()
    }

    /// Whether a node that is leaving still has pods to lose.
    pub fn is_occupied(&self, now: Timestamp) -> bool {
        self.pods.iter().any(|pod| Vacancy::Drained.is_barred_by(pod, now))
    }

    /// A Ready node outvotes a listing that lacks its instance.
    pub fn is_gone(&self) -> bool {
        match self.instance {
            Sighting::Seen(state) => state == InstanceState::Terminated,
            Sighting::Missing => !self.node.is_some_and(|node| node.ready),
            Sighting::Unknown => false,
        }
    }

    /// The departure that follows if something outside drover has ended the instance or its Node.
    pub(super) fn loss(&self, snapshot: &Snapshot, now: Timestamp) -> Option<Departure> {
        let state = self.claim.state();
        let room_first = |reason, why| {
            Some(Departure { replace_first: true, ..Departure::new(reason, why, now) })
        };
        let (reason, how) = match self.instance {
            Sighting::Seen(InstanceState::Stopped) => ("InstanceStopped", "was stopped"),
            Sighting::Seen(InstanceState::ShuttingDown | InstanceState::Terminated) => {
                ("InstanceTerminated", "was terminated")
            }
            _ if self.is_gone() => ("InstanceTerminated", "vanished from EC2's listing"),
            _ if self.node.map_or(state.conditions.is_true(REGISTERED), |node| node.deleting) => {
                return room_first("NodeDeleted", "the Node was deleted");
            }
            // The new Node has the starting taint, and none of the labels that drover adds.
            _ if self
                .node
                .zip(state.node_name.as_ref())
                .is_some_and(|(it, had)| it.name != *had) =>
            {
                return room_first("NodeRenamed", "its kubelet has registered under another name");
            }
            _ => return None,
        };
        let listed = state.instance_id.as_deref().and_then(|id| snapshot.instance(id));
        let given = listed.and_then(|it| it.state_reason.as_deref());
        let (reason, when) = match given {
            Some(it) if it.starts_with("Server.SpotInstance") => {
                (reason::SPOT_INTERRUPTION, "by EC2")
            }
            _ if self.claim.is_initialized() => (reason, "outside drover"),
            _ => (reason::NEVER_STARTED, "before it was fit for pods"),
        };
        let given = given.map(|it| format!(": {it}{}", advice(it))).unwrap_or_default();
        Some(Departure::new(reason, format!("the instance {how} {when}{given}"), now))
    }
}

fn advice(state_reason: &str) -> &'static str {
    // EC2 gives the second when it may not use a volume's key.
    if state_reason.contains("KMS") || state_reason.starts_with("Client.InternalError") {
        "; if its volumes are encrypted with a key of your own, add that to the stack's KmsKeyArns"
    } else {
        ""
    }
}

pub(crate) fn full_name(pod: &Pod) -> String {
    format!("{}/{}", pod.namespace, pod.name)
}

/// The first by name, so that a message about one of several pods is the same every round.
pub(crate) fn first_by_name<'a>(pods: impl Iterator<Item = &'a Pod>) -> Option<&'a Pod> {
    pods.min_by_key(|pod| (&pod.namespace, &pod.name))
}
