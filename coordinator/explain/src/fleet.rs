//! Joins claims to their Nodes, and Nodes to their pods.

use std::collections::HashMap;

use drover_api::NodeClaim;
use drover_planner::Snapshot;
use drover_planner::cluster::{Node, Pod};

pub(crate) struct Fleet<'a> {
    /// By instance id. A claim learns the name of its Node only some time after that has joined.
    nodes: HashMap<&'a str, &'a Node>,
    pods: HashMap<&'a str, Vec<&'a Pod>>,
}

impl<'a> Fleet<'a> {
    pub fn new(snapshot: &'a Snapshot) -> Self {
        let mut pods: HashMap<&str, Vec<&Pod>> = HashMap::new();
        for pod in snapshot.cluster.pods.iter().filter(|it| !it.is_finished()) {
            if let Some(node) = &pod.node {
                pods.entry(node).or_default().push(pod);
            }
        }
        Self { nodes: snapshot.nodes_by_instance(), pods }
    }

    pub fn node_of(&self, claim: &NodeClaim) -> Option<&'a Node> {
        self.nodes.get(claim.state().instance_id.as_deref()?).copied()
    }

    /// The pods that take up room there.
    pub fn pods_on(&self, node: Option<&Node>) -> &[&'a Pod] {
        let pods = node.and_then(|node| self.pods.get(node.name.as_str()));
        pods.map_or(&[], Vec::as_slice)
    }
}
