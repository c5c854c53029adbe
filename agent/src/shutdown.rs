//! Draining when the machine stops.

use jiff::Timestamp;

use crate::{agent::Agent, service, state::SHUTDOWN_PERIOD};

impl Agent {
    /// Drains if the agent is being stopped because the machine is. This is no notice, and the
    /// coordinator hears of none: the machine may only be rebooting.
    pub(crate) async fn drain_for_shutdown(&self) {
        let drain = &self.config.drain;
        let wanted = drain.on_shutdown
            && !drain.cordon_only
            && !self.config.dry_run
            && self.node.current().is_some();
        if !wanted || !service::machine_is_stopping(&self.host_root.join("usr/bin/systemctl")).await
        {
            return;
        }
        self.journal.update(|state| state.shutting_down = Some(Timestamp::now()));
        let mut changes = self.journal.changes();
        let drained = changes.wait_for(|(_, state)| state.is_drained());
        let _either = tokio::time::timeout(SHUTDOWN_PERIOD.unsigned_abs(), drained).await;
    }
}
