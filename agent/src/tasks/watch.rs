//! Polls the metadata service, each kind of notice at its own pace and none waiting for another.

use std::time::Duration;

use drover_protocol::{Notice, NoticeKind};
use jiff::Timestamp;
use tokio::time::MissedTickBehavior;

use crate::context::Agent;

/// A spot notice leaves two minutes, so it is polled fastest. Together these make under four
/// requests a second, of the thousand or so packets that an instance may send there.
const POLLS: [(NoticeKind, Duration); 4] = [
    (NoticeKind::SpotInterruption, Duration::from_millis(500)),
    (NoticeKind::AsgTerminate, Duration::from_secs(2)),
    (NoticeKind::Rebalance, Duration::from_secs(5)),
    (NoticeKind::ScheduledMaintenance, Duration::from_secs(5)),
];

impl Agent {
    pub(crate) async fn watch_metadata(&self) {
        futures::future::join_all(POLLS.map(|(kind, period)| self.poll(kind, period))).await;
    }

    /// Checks another agent's claim against our own metadata service, and acts on what that shows.
    pub(crate) async fn confirm(&self, claim: &Notice) -> Option<Notice> {
        if claim.instance_id != self.identity.instance_id {
            return None;
        }
        let shown = self
            .imds
            .notices(claim.kind, &claim.instance_id, claim.hook.is_some())
            .await
            .ok()??;
        let maintenance = claim.kind == NoticeKind::ScheduledMaintenance;
        let found =
            shown.iter().find(|notice| !maintenance || notice.deadline == claim.deadline).cloned();
        let now = Timestamp::now();
        self.journal.update(|state| {
            state.observe(claim.kind, &shown, now);
            match found {
                Some(notice) if !claim.withdrawn => {
                    if let Some(hook) = &claim.hook {
                        state.hold_hook(claim.kind, hook.clone(), now);
                    }
                    // As merged with what we knew, so that a spent event is not recorded as live.
                    state
                        .notices()
                        .find(|known| {
                            (known.kind, &known.event_id) == (notice.kind, &notice.event_id)
                        })
                        .cloned()
                }
                None if claim.withdrawn && maintenance && shown.is_empty() => {
                    state.hear(claim.clone(), now);
                    Some(claim.clone())
                }
                _ => None,
            }
        })
    }

    async fn poll(&self, kind: NoticeKind, period: Duration) {
        let mut ticks = tokio::time::interval(period);
        // This keeps the polls in step, so that they wake the agent together.
        ticks.set_missed_tick_behavior(MissedTickBehavior::Skip);
        let mut in_service = false;
        let mut failing_since = None;
        loop {
            ticks.tick().await;
            let outcome = self.imds.notices(kind, &self.identity.instance_id, in_service).await;
            let now = Timestamp::now();
            match outcome {
                Ok(shown) => {
                    if let Some(since) = failing_since.take() {
                        let blind = now.duration_since(since).as_secs_f64();
                        tracing::info!("{kind} notices can be seen again, after {blind:.1} s");
                    }
                    if let Some(shown) = shown {
                        in_service |= shown.is_empty();
                        self.journal.update(|state| state.observe(kind, &shown, now));
                    }
                }
                Err(error) => {
                    self.metrics.metadata_errors.inc();
                    failing_since.get_or_insert_with(|| {
                        tracing::warn!(
                            "cannot see {kind} notices; the metadata service failed: {error:#}"
                        );
                        now
                    });
                }
            }
            if kind == NoticeKind::SpotInterruption {
                self.report(|status| status.blind_since = failing_since);
                if self.health.is_alive() {
                    crate::clients::service::feed_watchdog();
                }
            }
        }
    }
}
