//! The agent's Prometheus metrics. Every label value is one of a fixed few.

use drover_drain::Progress;
use drover_interruption::queue::Outcome;
use drover_protocol::{AgentStatus, NoticeKind};
use prometheus_client::{
    metrics::{counter::Counter, family::Family, gauge::Gauge},
    registry::Registry,
};

type Labels<const N: usize> = [(&'static str, &'static str); N];

#[derive(Clone, Default)]
pub(crate) struct Metrics {
    pub metadata_errors: Counter,
    notices: Family<Labels<1>, Counter>,
    messages: Family<Labels<1>, Counter>,
    actions: Family<Labels<2>, Counter>,
    pods: Family<Labels<1>, Counter>,
    connected: Gauge,
    metadata_up: Gauge,
    draining: Gauge,
    pods_left: Gauge,
}

impl Metrics {
    pub(crate) fn register(&self, registry: &mut Registry) {
        let registry = registry.sub_registry_with_prefix("drover_agent");
        registry.register("notices", "Distinct notices for this instance", self.notices.clone());
        registry.register("queue_messages", "Messages read from the queue", self.messages.clone());
        registry.register("actions", "Things that the agent did or tried", self.actions.clone());
        registry.register(
            "pods_removed",
            "Pods evicted, or deleted at the last moment",
            self.pods.clone(),
        );
        registry.register(
            "metadata_errors",
            "Failed polls of the metadata service",
            self.metadata_errors.clone(),
        );
        registry.register(
            "metadata_up",
            "Whether the last poll for a spot notice worked",
            self.metadata_up.clone(),
        );
        registry.register(
            "coordinator_connected",
            "Whether the coordinator is connected",
            self.connected.clone(),
        );
        registry.register(
            "draining",
            "Whether the agent holds the node cordoned",
            self.draining.clone(),
        );
        registry.register(
            "drain_pods_left",
            "Pods that a drain still waits for",
            self.pods_left.clone(),
        );
    }

    pub(crate) fn notice(&self, kind: NoticeKind) {
        self.notices.get_or_create(&[("kind", kind.as_str())]).inc();
    }

    pub(crate) fn message(&self, outcome: Outcome) {
        self.messages.get_or_create(&[("outcome", outcome.as_str())]).inc();
    }

    pub(crate) fn action(&self, action: &'static str, worked: bool) {
        let result = if worked { "success" } else { "error" };
        self.actions.get_or_create(&[("action", action), ("result", result)]).inc();
    }

    pub(crate) fn pods(&self, progress: &Progress) {
        self.pods.get_or_create(&[("how", "evicted")]).inc_by(progress.evicted.len() as u64);
        self.pods.get_or_create(&[("how", "deleted")]).inc_by(progress.deleted.len() as u64);
    }

    /// Brings the gauges up to date, before a scrape.
    pub(crate) fn refresh(&self, status: &AgentStatus, connected: bool) {
        self.connected.set(connected.into());
        self.metadata_up.set(status.blind_since.is_none().into());
        self.draining.set(status.drain.is_some().into());
        self.pods_left.set(status.drain.as_ref().map_or(0, |drain| drain.pods_left.into()));
    }
}
