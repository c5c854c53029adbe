//! The agent as a reader of the queue: it keeps its own notices, and relays the others.

use std::time::Duration;

use drover_interruption::queue::{Outcome, Queue, Recipient};
use drover_protocol::{Disposition, Notice};
use drover_settings::INSTANCE_PLACEHOLDER;
use jiff::Timestamp;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::context::Agent;

/// So that a coordinator's restart does not set every agent reading.
const LINK_GRACE: Duration = Duration::from_secs(5);

impl Agent {
    /// The URL of the queue, if other agents read it too.
    pub(crate) fn shared_queue(&self) -> Option<&str> {
        let url = &self.config.queue.as_ref()?.url;
        (!url.contains(INSTANCE_PLACEHOLDER)).then_some(url)
    }

    pub(crate) async fn read_queue(&self, url: &str) {
        let queue = Queue::new(
            &self.sdk,
            url.replace(INSTANCE_PLACEHOLDER, self.identity.instance_id.as_str()),
        );
        if self.config.coordinator.is_none() || self.shared_queue().is_none() {
            return queue.read(self).await;
        }
        let (wanted, watcher) = watch::channel(false);
        tokio::join!(queue.read_while(self, watcher), self.follow_election(wanted));
    }

    /// Reads when elected, and when there is no one to elect.
    async fn follow_election(&self, wanted: watch::Sender<bool>) {
        let mut link = self.link.subscribe();
        loop {
            let elected = link.borrow_and_update().as_ref().map(|link| link.reads_queue);
            if elected.is_none()
                && timeout(LINK_GRACE, link.wait_for(Option::is_some)).await.is_ok()
            {
                continue;
            }
            wanted.send_replace(elected.unwrap_or(true));
            let _never_closed = link.changed().await;
        }
    }

    /// Takes a notice for this instance that came from AWS. Says whether it is safe on disk.
    pub(crate) async fn accept(&self, notice: Notice) -> bool {
        self.journal.update(|state| state.hear(notice, Timestamp::now()));
        self.journal.saved().await
    }
}

impl Recipient for Agent {
    async fn take(&self, notice: Notice) -> Disposition {
        if notice.instance_id == self.identity.instance_id {
            // A dry run leaves the message for whatever really handles it.
            let kept = self.accept(notice).await && !self.config.dry_run;
            return if kept { Disposition::Recorded } else { Disposition::Retry };
        }
        match (&self.config.coordinator, self.shared_queue()) {
            (Some(_), _) => self.relay(notice).await,
            (None, _) if self.config.dry_run => Disposition::Retry,
            (None, None) => Disposition::Foreign,
            // It may be a neighbour's, which gets the longer allowance to find it.
            (None, Some(_)) => Disposition::Unconfirmed,
        }
    }

    fn count(&self, outcome: Outcome) {
        self.metrics.message(outcome);
    }

    fn reachable(&self, reachable: bool) {
        self.report(|status| status.queue_failing = !reachable);
    }
}
