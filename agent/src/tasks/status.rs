//! Keeps the status in step with the journal and the health checks, and announces each notice once.

use std::time::Duration;

use drover_protocol::{Notice, NoticeKind};
use jiff::Timestamp;

use crate::clients::events::Severity;
use crate::context::Agent;

impl Agent {
    pub(crate) async fn keep_status(&self) {
        let notices = || self.journal.read(|state| state.notices().cloned().collect::<Vec<_>>());
        let (mut changes, mut reports) = (self.journal.changes(), self.health.reports());
        let mut known = notices();
        loop {
            let current = notices();
            for notice in &current {
                let before = known
                    .iter()
                    .find(|known| (known.kind, &known.event_id) == (notice.kind, &notice.event_id));
                let stood = before.is_some_and(|before| !before.withdrawn);
                if stood == notice.withdrawn {
                    self.announce(notice);
                }
            }
            known = current;
            let node_name = self.node.current().map(|node| node.name);
            let searching = node_name.is_none();
            self.report(|status| {
                status.version = env!("CARGO_PKG_VERSION").to_owned();
                status.shared_queue = self.shared_queue().map(str::to_owned);
                status.keeps_pods_for = self.config.keeps_pods_for();
                status.node_name = node_name;
                status.notices.clone_from(&known);
                status.report = reports.borrow_and_update().clone();
            });
            tokio::select! {
                _ = changes.changed() => {}
                Ok(()) = reports.changed() => {}
                _ = self.node.get(), if searching => {}
            }
        }
    }

    fn announce(&self, notice: &Notice) {
        if notice.withdrawn {
            return self.node.announce(Severity::Normal, "NoticeWithdrawn", notice.to_string());
        }
        let (severity, reason) = match notice.kind {
            NoticeKind::SpotInterruption => (Severity::Warning, "SpotInterruption"),
            NoticeKind::Rebalance => (Severity::Normal, "RebalanceRecommendation"),
            NoticeKind::StateChange => (Severity::Warning, "StateChange"),
            NoticeKind::CapacityReservationInterruption => {
                (Severity::Warning, "CapacityReservationInterruption")
            }
            NoticeKind::ScheduledMaintenance => (Severity::Warning, "ScheduledEvent"),
            NoticeKind::AsgTerminate | NoticeKind::AsgLaunch | NoticeKind::Unknown => {
                (Severity::Normal, "ASGLifecycle")
            }
        };
        self.metrics.notice(notice.kind);
        self.node.announce(severity, reason, format!("notice: {notice}"));
    }

    /// Stands in for the responder in a dry run.
    pub(crate) async fn rehearse(&self) {
        tracing::warn!("this is a dry run: the agent only logs what it would do to the node");
        let mut said = None;
        loop {
            let now = Timestamp::now();
            self.journal.update(|state| state.tick(now));
            let plan = self.journal.read(|state| match state.intent(&self.config, now) {
                Some(intent) if intent.evict => {
                    Some(format!("cordon and drain the node for {}", intent.reason))
                }
                Some(intent) => Some(format!("cordon the node for {}", intent.reason)),
                None => None,
            });
            if plan != said {
                tracing::info!("dry run: would {}", plan.as_deref().unwrap_or("uncordon the node"));
                said = plan;
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}
