//! The end of a boot: rebooting when the coordinator orders it, and draining when the machine stops.

use std::{path::PathBuf, time::Duration};

use jiff::Timestamp;

use crate::{agent::Agent, command, events::Severity, service, state::SHUTDOWN_PERIOD};

/// A reboot that has not happened by now is asked for again.
const PATIENCE: Duration = Duration::from_secs(120);

impl Agent {
    /// Drains if the agent is being stopped because the machine is. This is no notice, and the
    /// coordinator hears of none: the machine may only be rebooting.
    pub(crate) async fn drain_for_shutdown(&self) {
        let drain = &self.config.drain;
        let wanted = drain.on_shutdown
            && !drain.cordon_only
            && !self.config.dry_run
            && self.node.current().is_some();
        if !wanted || !service::machine_is_stopping(&self.systemctl()).await {
            return;
        }
        self.journal.update(|state| state.shutting_down = Some(Timestamp::now()));
        let mut changes = self.journal.changes();
        let drained = changes.wait_for(|(_, state)| state.is_drained());
        let _either = tokio::time::timeout(SHUTDOWN_PERIOD.unsigned_abs(), drained).await;
    }

    fn systemctl(&self) -> PathBuf {
        self.host_root.join("usr/bin/systemctl")
    }

    pub(crate) async fn reboot_when_ordered(&self) {
        let mut reboot = self.config.reboot.command.clone();
        if reboot.is_empty() {
            reboot = vec![self.systemctl().to_string_lossy().into_owned(), "reboot".to_owned()];
        }
        let mut changes = self.journal.changes();
        while changes.wait_for(|(_, state)| state.reboot_due()).await.is_ok() {
            let message = "rebooting, as the coordinator ordered";
            tracing::warn!("{message}");
            // The machine may be in no state to do either, so neither is waited on for long.
            let event = self.node.event(Severity::Warning, "Reboot", message.to_owned());
            let _either = tokio::join!(
                tokio::time::timeout(Duration::from_secs(2), event),
                self.journal.saved()
            );
            let outcome = command::run(&reboot, &[], PATIENCE).await;
            self.metrics.action("reboot", outcome.is_ok());
            if let Err(error) = outcome {
                let message =
                    format!("the command {reboot:?} failed: {error:#}; set reboot.command");
                self.node.announce(Severity::Warning, "RebootError", message);
            }
            tokio::time::sleep(PATIENCE).await;
        }
    }
}
