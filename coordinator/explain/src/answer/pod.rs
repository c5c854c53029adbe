//! Why a pod is pending, or which node is on its way for it.

use std::collections::BTreeMap;

use drover_planner::Snapshot;
use drover_planner::cluster::Pod;
use drover_planner::output::{Launch, Placement, PodSet, Provisioning, UnschedulableReason};
use jiff::Timestamp;

use super::{Answer, MOST_NODES, amounts, instance};
use crate::counted;

/// In a capacity shortage there are hundreds.
const MOST_OUTAGES: usize = 5;

impl Answer {
    /// `None` if there is no such pod. `plan` must be of this snapshot.
    pub fn for_pod(
        namespace: &str,
        name: &str,
        snapshot: &Snapshot,
        plan: &Provisioning,
        now: Timestamp,
    ) -> Option<Self> {
        let pod =
            snapshot.cluster.pods.iter().find(|it| it.name == name && it.namespace == namespace)?;
        let answer = match (&pod.node, planned(pod, snapshot, plan, now)) {
            (Some(node), Some(next)) => Self {
                summary: format!("It is on node {node}, which is leaving. {}", next.summary),
                ..next
            },
            (None, Some(next)) => next,
            (_, None) => unplanned(pod),
        };
        let refusal = snapshot.refusals.get(&pod.uid).map(|it| {
            format!("Refused on node {} at {:.0}, which makes {} times", it.node, it.at, it.times)
        });
        let said = pod.scheduler_message.as_deref().filter(|_| pod.node.is_none());
        let answer = answer
            .with("What the scheduler says", said.map(str::to_owned).into_iter().chain(refusal));
        let answer = answer.with("What it requests", [amounts(&pod.needs.requests)]);
        Some(Self { name: format!("{namespace}/{name}"), ..answer })
    }

    /// `pending` is the answer for one of the pods that has no node, as they are all alike.
    pub fn for_deployment(name: String, pods: &[Pod], pending: Option<Self>) -> Self {
        let mut nodes = BTreeMap::<_, usize>::new();
        pods.iter().flat_map(|it| &it.node).for_each(|it| *nodes.entry(it).or_default() += 1);
        let count = format!(
            "It has {}, {} on a node.",
            counted(pods.len(), "pod"),
            nodes.values().sum::<usize>()
        );
        let answer = match pending {
            Some(it) => {
                Self { summary: format!("{count} {} is pending. {}", it.name, it.summary), ..it }
            }
            None if pods.is_empty() => Self::new(
                "NoPods",
                "It has no pods; if it should, see the Events of its ReplicaSet.",
            ),
            None => Self::new("Bound", count),
        };
        let lines =
            nodes.iter().map(|(node, count)| format!("{} on {node}", counted(*count, "pod")));
        Self { name, ..answer.with("Where it runs", crate::at_most(MOST_NODES, lines)) }
    }
}

fn planned(pod: &Pod, snapshot: &Snapshot, plan: &Provisioning, now: Timestamp) -> Option<Answer> {
    let holds = |set: &PodSet| {
        set.pods.iter().any(|it| it.name == pod.name && it.namespace == pod.namespace)
    };
    if let Some(placement) = plan.placements.iter().find(|it| it.pods.iter().any(holds)) {
        Some(placed(placement, snapshot))
    } else if let Some(launch) = plan.launches.iter().find(|it| it.pods.iter().any(holds)) {
        Some(launching(launch).with("What EC2 has lately refused", outages(snapshot, now)))
    } else {
        plan.unschedulable.iter().find(|it| holds(&it.pods)).map(|it| refused(&it.reason))
    }
}

fn placed(placement: &Placement, snapshot: &Snapshot) -> Answer {
    let name = placement.node.as_ref().or(placement.claim.as_ref()).map_or("", String::as_str);
    let claim = snapshot.claims.iter().find(|it| Some(it.name()) == placement.claim.as_deref());
    match claim.filter(|_| !placement.open) {
        Some(claim) => {
            let state = claim.state();
            let waiting = state.waiting_on.as_ref().map(|it| format!(": {}", it.message));
            let lines = [
                format!("{}, in pool {}", instance(claim), claim.spec.node_pool),
                format!("{}{}", state.phase, waiting.unwrap_or_default()),
            ];
            Answer::new("NodeOnItsWay", format!("Node {name} is on its way for it."))
                .with("That node", lines)
        }
        None => Answer::new(
            "HasRoom",
            format!(
                "It has room on node {name}, so no node is launched for it. \
                 If the scheduler has not bound it in a minute, it is planned anew."
            ),
        ),
    }
}

fn launching(launch: &Launch) -> Answer {
    let best = launch.offerings.first().map(|it| {
        let (name, zone, price) = (&it.instance_type, &it.zone, it.price_per_hour);
        format!(
            "{name}, {}, in {zone}, at ${price:.4} an hour, if EC2 has one",
            launch.capacity_type
        )
    });
    let summary = format!("The plan is to launch a node for it in pool {}.", launch.pool);
    Answer::new("LaunchPlanned", summary).with("That node", best)
}

fn refused(reason: &UnschedulableReason) -> Answer {
    match reason {
        UnschedulableReason::Pools(pools) if !pools.is_empty() => {
            let lines = pools.iter().map(|(pool, obstacle)| format!("{pool}: {obstacle}"));
            Answer::new(reason.code(), "No pool can launch a node for it.")
                .with("Pool by pool", lines)
        }
        _ => Answer::new(reason.code(), format!("No node can be launched for it: {reason}.")),
    }
}

/// A pod that the plan does not mention.
fn unplanned(pod: &Pod) -> Answer {
    match (&pod.node, &pod.nominated_node) {
        _ if pod.is_finished() => Answer::new("Finished", "It has finished, and needs no room."),
        _ if pod.deleting.is_some() => Answer::new("Deleting", "It is being deleted."),
        (Some(node), _) => Answer::new(
            "Bound",
            format!("It is on node {node}; `drover explain node {node}` tells more."),
        ),
        _ if pod.gated => Answer::new(
            "Gated",
            "It has a scheduling gate. No node is launched until whatever set the gate removes it.",
        ),
        _ if pod.is_daemon() => Answer::new(
            "DaemonSet",
            "It belongs to a DaemonSet and can run only on its own node, so a new node would not help.",
        ),
        (None, Some(node)) if pod.unschedulable => Answer::new(
            "Preempting",
            format!("The scheduler is evicting pods of lower priority from node {node} for it."),
        ),
        (None, _) => Answer::new(
            "NotTried",
            "No scheduler has tried it yet, and a node is launched only once one has failed. If this lasts, check its schedulerName.",
        ),
    }
}

fn outages(snapshot: &Snapshot, now: Timestamp) -> Vec<String> {
    let current = snapshot.outages.iter().filter(|it| now < it.until);
    let lines =
        current.map(|it| format!("{}: {}; tried again at {:.0}", it.scope, it.cause, it.until));
    crate::at_most(MOST_OUTAGES, lines)
}
