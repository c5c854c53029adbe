//! Updates the agents that come from drover's image, a few at a time.
//!
//! Their DaemonSets replace a pod only once it is deleted. Kubernetes' own rolling update would go
//! on past a failure, and cannot tell whether an agent has found its coordinator again.

use drover_api::Duration;
use drover_api::labels::AGENT_REVISION;
use drover_api::nodeclaim::INITIALIZED;
use jiff::Timestamp;

use crate::cluster::{Pod, full_name};
use crate::output::Action;
use crate::repair::is_under_repair;
use crate::snapshot::checked;
use crate::state::{ClusterState, StateNode};

/// How long after its pod was made an agent must still be reporting, before others follow.
const SETTLING: Duration = Duration::from_secs(30);

/// How far the agents of one DaemonSet are.
#[derive(Debug, Default, PartialEq)]
pub struct AgentUpgrade<'a> {
    pub daemon_set: String,
    pub outdated: usize,
    /// The first node whose agent was updated and has not come back healthy.
    pub waiting_for: Option<&'a str>,
    restart: Vec<&'a Pod>,
}

pub fn upgrades<'a>(cluster: &'a ClusterState, now: Timestamp) -> Vec<AgentUpgrade<'a>> {
    let templates = cluster.snapshot.cluster.daemon_sets.iter().map(|it| &it.template);
    let ours = templates.filter(|it| it.labels.contains_key(AGENT_REVISION));
    ours.map(|template| upgrade(template, cluster, now)).collect()
}

pub(crate) fn plan(cluster: &ClusterState, now: Timestamp) -> Vec<Action> {
    let pods = upgrades(cluster, now).into_iter().flat_map(|it| it.restart);
    pods.map(|pod| Action::RestartAgent { namespace: pod.namespace.clone(), pod: pod.name.clone() })
        .collect()
}

fn upgrade<'a>(template: &Pod, cluster: &'a ClusterState, now: Timestamp) -> AgentUpgrade<'a> {
    let is_of_set = |pod: &&Pod| {
        pod.is_daemon() && pod.namespace == template.namespace && pod.workload == template.workload
    };
    let (mut restart, mut working, mut awaited) = (Vec::new(), Vec::new(), Vec::new());
    let (mut updated, mut is_settling) = (0usize, false);
    for claim in &cluster.snapshot.claims {
        let state_node = cluster.node_of_claim(claim);
        let Some(node) =
            state_node.node.filter(|it| template.needs.node_selector.matches(&it.labels))
        else {
            continue;
        };
        let is_well = node.ready
            && checked(claim, cluster.snapshot).is_some_and(|it| it.worst_fault(None).is_none());
        // A version that finds faults where there are none must not spread while they are repaired.
        let counts = claim.is_initialized() && (!claim.is_leaving() || is_under_repair(claim));
        match state_node
            .pods
            .iter()
            .map(AsRef::as_ref)
            .filter(is_of_set)
            .find(|it| it.deleting.is_none())
        {
            Some(pod) if pod.labels.get(AGENT_REVISION) != template.labels.get(AGENT_REVISION) => {
                if node.ready && !pod.ready {
                    // This is how a rollback reaches the node at which an upgrade stopped.
                    restart.push(pod);
                } else if node.ready && counts && !claim.is_leaving() {
                    working.push((!is_well, &pod.name, pod));
                }
            }
            _ if !counts => {}
            Some(pod) if pod.ready && is_well && !claim.is_leaving() => {
                updated += 1;
                is_settling |= was_just_restarted(pod, &state_node, now);
            }
            _ => awaited.push(node.name.as_str()),
        }
    }
    let outdated = restart.len() + working.len();
    if awaited.is_empty() && !is_settling && restart.is_empty() {
        // An agent that is silent or faulty already could not show that the new version works.
        working.sort_by_key(|it| (it.0, it.1));
        let most = ((updated + outdated) / 50).clamp(3, 50);
        restart.extend(working.iter().take(updated.clamp(1, most)).map(|it| it.2));
    }
    AgentUpgrade {
        daemon_set: full_name(template),
        outdated,
        waiting_for: awaited.into_iter().min(),
        restart,
    }
}

/// The first pod of a new node does not count, or a busy cluster would never be upgraded.
fn was_just_restarted(pod: &Pod, state_node: &StateNode, now: Timestamp) -> bool {
    let opened = state_node.claim.state().conditions.true_since(INITIALIZED);
    pod.created > opened && pod.created.is_some_and(|it| now < SETTLING.after(it))
}
