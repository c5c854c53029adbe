//! Gives DaemonSets their room on a new node before it opens. A plan leaves nothing to spare, so a
//! daemon that came after the other pods could be pending for as long as the node lives.

use drover_api::nodeclaim::{DAEMONS_ADMITTED, Phase, REGISTERED};
use drover_api::{Condition, Duration, labels};
use jiff::Timestamp;

use super::machine::full_name;
use super::{Machine, Step, WaitingOn};
use crate::action::Action;
use crate::cluster::{Node, Pod};
use crate::snapshot::Snapshot;

/// A DaemonSet whose pod is not bound by now has a fault of its own, which must not hold the node.
const PATIENCE: Duration = Duration::from_secs(30);

/// `None` once the node, which is otherwise fit for pods, may open.
pub(super) fn wait(
    machine: &Machine,
    node: &Node,
    snapshot: &Snapshot,
    now: Timestamp,
) -> Option<Step> {
    let missing = missing(machine, node, snapshot);
    let mut step = Step::at(Phase::Starting).wait(WaitingOn::Daemon(full_name(missing.first()?)));
    let conditions = &machine.claim.state().conditions;
    let admitted = conditions.true_since(DAEMONS_ADMITTED);
    let starting: Vec<_> =
        node.taints.iter().filter(|it| it.key == labels::STARTING_TAINT).cloned().collect();
    if missing.iter().any(|daemon| daemon.needs.barred_by(&starting).is_some()) {
        step = step.act(Action::AdmitDaemons { node: node.name.clone() });
        if admitted.is_none() {
            return Some(Step { reached: Some(Condition::met(DAEMONS_ADMITTED, now)), ..step });
        }
    }
    let ready = node.conditions.get("Ready").and_then(|it| it.since);
    // The kubelet's clock says when it became ready, and may be ahead.
    let since =
        admitted.max(ready.filter(|at| *at <= now)).max(conditions.true_since(REGISTERED))?;
    (now < PATIENCE.after(since)).then_some(step)
}

/// The DaemonSets that will want a pod on the node once it has started, and have none there.
fn missing<'a>(machine: &Machine, node: &Node, snapshot: &'a Snapshot) -> Vec<&'a Pod> {
    let taints = node.lasting_taints(&machine.claim.spec.startup_taints);
    let suits = |set: &Pod| {
        let terms = set.needs.node_terms.as_ref();
        set.needs.barred_by(&taints).is_none()
            && set.needs.node_selector.matches(&node.labels)
            && terms.is_none_or(|terms| terms.iter().any(|term| term.matches(&node.labels)))
    };
    let is_there = |set: &Pod| {
        machine.pods.iter().any(|pod| {
            pod.is_daemon() && pod.namespace == set.namespace && pod.workload == set.workload
        })
    };
    let sets = snapshot.cluster.daemon_sets.iter().map(|set| &set.template);
    sets.filter(|set| suits(set) && !is_there(set)).collect()
}
