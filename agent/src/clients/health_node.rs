//! Writes health to the agent's own Node. A condition is written only when it differs from what
//! the Node has, so it carries no heartbeat.

use std::time::Duration;

use drover_health::{Condition, Status};
use drover_protocol::error_chain;
use drover_protocol::report::State;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Node, NodeCondition};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::api::{Api, Patch, PatchParams};
use serde_json::json;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::events::Severity;
use super::kube_node::NodeHandle;

/// Server-side apply under this name removes the conditions that the agent has stopped setting.
const FIELD_MANAGER: &str = "drover-agent-health";
/// A Node that was deleted and registered again has lost its conditions.
const RECHECK: Duration = Duration::from_mins(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(30);
const RETRY: Duration = Duration::from_secs(15);
/// Keeps a flapping check from loading the API server.
const MIN_GAP: Duration = Duration::from_secs(1);

pub(crate) async fn keep_conditions(mut status: watch::Receiver<Status>, node: &NodeHandle) {
    if status.wait_for(|status| status.complete).await.is_err() {
        return;
    }
    loop {
        let access = node.get().await;
        let wanted = status.borrow().conditions.clone();
        let nodes = Api::all(access.drainer.client().clone());
        let failure = match timeout(REQUEST_TIMEOUT, write(&nodes, &access.name, &wanted)).await {
            Ok(Ok(())) => {
                sleep(MIN_GAP).await;
                if let Ok(Err(_)) =
                    timeout(RECHECK, status.wait_for(|status| status.conditions != wanted)).await
                {
                    return;
                }
                continue;
            }
            Ok(Err(error)) => error_chain(&error),
            Err(elapsed) => elapsed.to_string(),
        };
        tracing::warn!(
            "cannot set the health conditions of node {}: {failure}; trying again",
            access.name
        );
        sleep(RETRY).await;
    }
}

pub(crate) async fn send_events(mut status: watch::Receiver<Status>, node: &NodeHandle) {
    let mut sent = 0;
    loop {
        node.get().await;
        let events = match status
            .wait_for(|status| status.events.last().is_some_and(|last| last.number > sent))
            .await
        {
            Ok(status) => status.events.clone(),
            Err(_) => return,
        };
        for event in events {
            if event.number > sent {
                sent = event.number;
                let severity = if event.warning { Severity::Warning } else { Severity::Normal };
                node.event(severity, &event.reason, event.message).await;
            }
        }
    }
}

async fn write(nodes: &Api<Node>, name: &str, wanted: &[Condition]) -> kube::Result<()> {
    let node = nodes.get(name).await?;
    let current =
        node.status.as_ref().and_then(|status| status.conditions.as_deref()).unwrap_or_default();
    let conditions: Vec<_> =
        wanted.iter().map(|wanted| node_condition(wanted, current, Timestamp::now())).collect();
    if conditions.iter().all(|condition| current.contains(condition))
        && owned_conditions(&node) == conditions.len()
    {
        return Ok(());
    }
    let patch = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "status": {"conditions": conditions}});
    nodes
        .patch_status(name, &PatchParams::apply(FIELD_MANAGER).force(), &Patch::Apply(patch))
        .await
        .map(drop)
}

/// How many conditions the agent's last write left on the Node.
fn owned_conditions(node: &Node) -> usize {
    let ours = node
        .metadata
        .managed_fields
        .iter()
        .flatten()
        .find(|entry| entry.manager.as_deref() == Some(FIELD_MANAGER));
    let fields = ours.and_then(|entry| {
        entry.fields_v1.as_ref()?.0.pointer("/f:status/f:conditions")?.as_object()
    });
    fields.map_or(0, |fields| fields.keys().filter(|key| key.starts_with("k:")).count())
}

fn node_condition(wanted: &Condition, current: &[NodeCondition], now: Timestamp) -> NodeCondition {
    let status = match wanted.state {
        State::Healthy => "False",
        State::Faulty => "True",
        State::Unknown => "Unknown",
    };
    let unchanged = current
        .iter()
        .find(|condition| condition.type_ == wanted.name && condition.status == status);
    NodeCondition {
        type_: wanted.name.clone(),
        status: status.to_owned(),
        reason: Some(wanted.reason.clone()),
        message: Some(wanted.message.clone()).filter(|message| !message.is_empty()),
        last_transition_time: unchanged
            .and_then(|condition| condition.last_transition_time.clone())
            .or(Some(Time(now))),
        last_heartbeat_time: unchanged.and_then(|condition| condition.last_heartbeat_time.clone()),
    }
}
