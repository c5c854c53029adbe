//! Draining when the machine stops.

use jiff::Timestamp;

use crate::clients::service;
use crate::context::Agent;
use crate::state::{SHUTDOWN_PERIOD, Shutdown};

impl Agent {
    /// Drains if the agent is being stopped because the machine is. This is no notice, and the
    /// coordinator hears of none: the machine may only be rebooting.
    pub(crate) async fn drain_for_shutdown(&self) {
        let drain = &self.config.drain;
        let wanted = drain.on_shutdown
            && !drain.cordon_only
            && !self.config.dry_run
            && self.node.current().is_some();
        let systemctl = self.host_root.join("usr/bin/systemctl");
        if !wanted || !service::machine_is_stopping(&systemctl).await {
            return;
        }
        let powers_off = service::machine_powers_off(&systemctl).await;
        let shutdown = Shutdown { since: Timestamp::now(), powers_off };
        self.journal.update(|state| state.shutting_down = Some(shutdown));
        let mut changes = self.journal.changes();
        let drained = changes.wait_for(|(_, state)| state.is_drained());
        let _either = tokio::time::timeout(SHUTDOWN_PERIOD.unsigned_abs(), drained).await;
    }
}
