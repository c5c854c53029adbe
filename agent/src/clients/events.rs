//! Kubernetes Events about this node. A node identity may write only the core/v1 kind.

use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::{Event, EventSource, ObjectReference};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use kube::Api;

use super::kube_node::{NodeAccess, NodeHandle};

/// Also how long an Event waits for the Node to be found.
const TIMEOUT: Duration = Duration::from_secs(30);
/// `kubectl describe` is no place for more.
const MAX_MESSAGE: usize = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Severity {
    Normal,
    Warning,
}

impl NodeHandle {
    /// A failure is logged and no more: Events are a courtesy.
    pub(crate) async fn event(&self, severity: Severity, reason: &str, message: String) {
        if !self.events {
            return;
        }
        let write = async {
            let NodeAccess { name, drainer } = self.get().await;
            let events = Api::<Event>::namespaced(drainer.client().clone(), "default");
            events.create(&Default::default(), &event(name, severity, reason, &message)).await
        };
        match tokio::time::timeout(TIMEOUT, write).await {
            Ok(Ok(_)) => {}
            Ok(Err(error)) => tracing::warn!("cannot write the Event {reason}: {error}"),
            Err(_) => {
                tracing::warn!("cannot write the Event {reason}: the API server did not answer")
            }
        }
    }

    /// Logs the message and writes it as an Event, without waiting.
    pub(crate) fn announce(&self, severity: Severity, reason: &'static str, message: String) {
        match severity {
            Severity::Normal => tracing::info!("{message}"),
            Severity::Warning => tracing::warn!("{message}"),
        }
        let handle = self.clone();
        tokio::spawn(async move { handle.event(severity, reason, message).await });
    }
}

fn event(node: String, severity: Severity, reason: &str, message: &str) -> Event {
    let now = Some(Time(Timestamp::now()));
    let severity = match severity {
        Severity::Normal => "Normal",
        Severity::Warning => "Warning",
    };
    Event {
        metadata: ObjectMeta {
            name: Some(format!("{node}.{:016x}", fastrand::u64(..))),
            ..Default::default()
        },
        involved_object: ObjectReference {
            kind: Some("Node".into()),
            name: Some(node.clone()),
            // As the kubelet does, and as `kubectl describe node` looks for.
            uid: Some(node.clone()),
            ..Default::default()
        },
        type_: Some(severity.into()),
        reason: Some(reason.into()),
        message: Some(message.chars().take(MAX_MESSAGE).collect()),
        source: Some(EventSource { component: Some("drover-agent".into()), host: Some(node) }),
        count: Some(1),
        first_timestamp: now.clone(),
        last_timestamp: now,
        ..Default::default()
    }
}
