//! Reboots the machine when the coordinator orders it.

use std::time::Duration;

use crate::{agent::Agent, command, events::Severity};

/// A reboot that has not happened by now is asked for again.
const PATIENCE: Duration = Duration::from_secs(120);

impl Agent {
    pub(crate) async fn reboot_when_ordered(&self) {
        let mut reboot = self.config.reboot.command.clone();
        if reboot.is_empty() {
            let systemctl = self.host_root.join("usr/bin/systemctl");
            reboot = vec![
                systemctl.to_string_lossy().into_owned(),
                "reboot".to_owned(),
            ];
        }
        let mut changes = self.journal.changes();
        while changes
            .wait_for(|(_, state)| state.reboot_due())
            .await
            .is_ok()
        {
            let message = "rebooting, as the coordinator ordered";
            tracing::warn!("{message}");
            // The machine may be in no state to do either, so neither is waited on for long.
            let event = self
                .node
                .event(Severity::Warning, "Reboot", message.to_owned());
            let _either = tokio::join!(
                tokio::time::timeout(Duration::from_secs(2), event),
                self.journal.saved()
            );
            let outcome = command::run(&reboot, &[], PATIENCE).await;
            self.metrics.action("reboot", outcome.is_ok());
            if let Err(error) = outcome {
                let message =
                    format!("the command {reboot:?} failed: {error:#}; set reboot.command");
                self.node
                    .announce(Severity::Warning, "RebootError", message);
            }
            tokio::time::sleep(PATIENCE).await;
        }
    }
}
