//! Gives DaemonSets their room on a new node before it opens. A plan leaves nothing to spare, so a
//! daemon that came after the other pods could be pending for as long as the node lives.
//!
//! Those that do not tolerate the starting taint are let in by a cordon. `kubectl cordon` does
//! nothing to a node that has one, so it lasts only for as long as a daemon is on its way.

use drover_api::{Taint, labels};

use crate::cluster::{Node, Pod, Resources};
use crate::output::Action;
use crate::snapshot::Snapshot;
use crate::state::StateNode;

/// The DaemonSets that will want a pod on the node once it has started, have none there, and fit.
pub(super) fn missing<'a>(
    state_node: &StateNode,
    node: &Node,
    snapshot: &'a Snapshot,
) -> Vec<&'a Pod> {
    let passing: Vec<_> = node.passing_taints(&state_node.claim.spec.startup_taints).collect();
    let mut taints = node.taints_of_others();
    taints.retain(|taint| !passing.contains(&taint));
    let mut free = node.allocatable.clone();
    state_node.pods.iter().for_each(|pod| free.add(&pod.needs.requests, -1));
    let suits = |set: &Pod| {
        let terms = set.needs.node_terms.as_ref();
        let fits = |(name, amount)| amount <= free.get(name) || Resources::is_extended(name);
        set.needs.barred_by(&taints).is_none()
            && set.needs.node_selector.matches(&node.labels)
            && terms.is_none_or(|terms| terms.iter().any(|term| term.matches(&node.labels)))
            && set.needs.requests.iter().all(fits)
    };
    let is_there = |set: &Pod| {
        state_node.pods.iter().any(|pod| {
            pod.is_daemon() && pod.namespace == set.namespace && pod.workload == set.workload
        })
    };
    let sets = snapshot.cluster.daemon_sets.iter().map(|set| &set.template);
    sets.filter(|set| suits(set) && !is_there(set)).collect()
}

/// What has to change for the node to let in those of the `missing` that only drover keeps out.
pub(super) fn admission(node: &Node, missing: &[&Pod]) -> Option<Action> {
    let (others, starting) = (node.taints_of_others(), Taint::no_schedule(labels::STARTING_TAINT));
    // The DaemonSet controller adds tolerations for Kubernetes' own taints, but for `not-ready`.
    let is_barred_by_others = |daemon: &Pod| {
        let bars = |it: &&Taint| daemon.needs.barred_by(std::slice::from_ref(it)).is_some();
        others.iter().filter(bars).any(|it| {
            !it.key.starts_with("node.kubernetes.io/")
                || *it == Taint::no_schedule("node.kubernetes.io/not-ready")
        })
    };
    let is_wanted =
        missing.iter().any(|it| !it.needs.tolerates(&starting) && !is_barred_by_others(it));
    let name = node.name.clone();
    match (is_wanted, node.admits_only_daemons()) {
        (true, false) => Some(Action::AdmitDaemons { node: name }),
        (false, true) => Some(Action::RestoreStartingTaint { node: name }),
        _ => None,
    }
}
