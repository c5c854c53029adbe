//! How many nodes a pool's `limits` let it replace at once.
//!
//! One node that waits for its replacement does not count against them, so one always may.

use drover_api::NodePool;
use drover_api::disruption::Reason;
use drover_api::repair::NodeCount;

use crate::cluster::Resources;
use crate::output::Blocker;
use crate::state::{StateNode, departure_of, has_pods_to_evict};

#[derive(Default)]
pub(super) struct ReplacementLimits {
    /// Of each limit.
    left: Vec<(String, i64)>,
    /// Whether a node is being replaced already.
    is_replacing: bool,
    /// Whether rollouts give up a node before its replacement is launched.
    rolls_in_place: bool,
}

fn size(state_node: &StateNode, resource: &str) -> i64 {
    let reported = state_node.claim.state().capacity.get(resource);
    if resource == "nodes" { 1 } else { reported.map_or(0, |it| Resources::amount(resource, it)) }
}

impl ReplacementLimits {
    pub fn of(pool: &NodePool, state_nodes: &[StateNode]) -> Self {
        let left = pool.spec.limits.iter().map(|(resource, limit)| {
            let used: i64 = state_nodes.iter().map(|it| size(it, resource)).sum();
            (resource.clone(), Resources::amount(resource, limit).saturating_sub(used))
        });
        let surge = pool.spec.rollout.as_ref().and_then(|it| it.max_surge);
        Self {
            left: left.collect(),
            is_replacing: state_nodes
                .iter()
                .any(|it| departure_of(it.claim).is_some_and(|it| it.replace_first)),
            rolls_in_place: surge.is_some_and(|it: NodeCount| it.of(state_nodes.len().max(1)) == 0),
        }
    }

    fn needs_a_replacement(&self, state_node: &StateNode, reason: Reason) -> bool {
        let surges =
            reason == Reason::Expired || (reason == Reason::Drifted && !self.rolls_in_place);
        surges && has_pods_to_evict(state_node)
    }

    pub fn check(&self, state_node: &StateNode, reason: Reason) -> Result<(), Blocker> {
        let fits = self.left.iter().all(|(resource, left)| size(state_node, resource) <= *left);
        let is_over = self.is_replacing && !fits && self.needs_a_replacement(state_node, reason);
        if is_over { Err(Blocker::AtLimits) } else { Ok(()) }
    }

    pub fn admit(&mut self, state_node: &StateNode, reason: Reason) {
        if self.needs_a_replacement(state_node, reason)
            && std::mem::replace(&mut self.is_replacing, true)
        {
            self.left.iter_mut().for_each(|(resource, left)| *left -= size(state_node, resource));
        }
    }
}
