//! Reads health off a Node's conditions. Silence is neither healthy nor broken.

use drover_api::nodeclaim::Phase;
use drover_planner::cluster::Node;
use drover_planner::snapshot::{AgentHealth, Remedy};
use serde::Serialize;

/// Other tools set conditions for which true is good, so only names like these count as faults:
/// those of the kubelet, of the agent, and of node-problem-detector.
const FAULT_ENDINGS: [&str; 10] = [
    "Problem",
    "Unhealthy",
    "Pressure",
    "Unavailable",
    "Deadlock",
    "ReadonlyFilesystem",
    "Shutdown",
    "Fatal",
    "UnregisterNetDevice",
    "Restart",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Health {
    Healthy,
    Faulty,
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Problem {
    /// One word in CamelCase.
    pub reason: String,
    pub message: String,
}

pub(super) fn problems(node: Option<&Node>, agent: Option<&AgentHealth>) -> Vec<Problem> {
    let faults = agent.iter().flat_map(|it| &it.faults);
    let mut problems: Vec<_> = faults
        .map(|it| {
            let action = match it.remedy {
                Some(Remedy::Reboot) => "reboot",
                Some(Remedy::Replace) => "replace",
                None => "report",
            };
            Problem {
                reason: it.reason.clone(),
                message: format!("{} (action: {action})", it.message),
            }
        })
        .collect();
    for (name, condition) in node.iter().flat_map(|it| &it.conditions) {
        let is_fault = FAULT_ENDINGS.iter().any(|ending| name.ends_with(ending));
        let is_new = !problems.iter().any(|it| it.reason == condition.reason);
        if is_fault && is_new && condition.status == "True" {
            problems.push(Problem {
                reason: condition.reason.clone(),
                message: format!("the condition {name} is true"),
            });
        }
    }
    problems
}

pub(super) fn overall(node: Option<&Node>, problems: &[Problem], phase: Phase) -> Health {
    match node.and_then(|it| status_of(it, "Ready")) {
        _ if !problems.is_empty() => Health::Faulty,
        Some("True") => Health::Healthy,
        // Every node is not Ready as it starts and as it stops.
        Some("False") if phase == Phase::Running => Health::Faulty,
        _ => Health::Unknown,
    }
}

pub(super) fn of_gpus(node: &Node) -> Health {
    match status_of(node, "GpuProblem") {
        Some("True") => Health::Faulty,
        // The condition has no heartbeat, so it is only as fresh as the node is.
        Some("False") if node.ready => Health::Healthy,
        _ => Health::Unknown,
    }
}

fn status_of<'a>(node: &'a Node, condition: &str) -> Option<&'a str> {
    Some(&node.conditions.get(condition)?.status)
}
