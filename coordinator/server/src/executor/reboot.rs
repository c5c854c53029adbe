//! Reboots an instance to repair it.

use anyhow::Result;
use drover_api::condition::stored_time;
use drover_api::repair::Reboot;
use drover_planner::is_reboot;
use drover_planner::output::Vacated;
use kube::Resource;

use crate::context::Coordinator;
use crate::events::Note;

impl Coordinator {
    /// The call comes before its record. A crash between the two costs a second reboot of an empty
    /// node; the other way round it would cost the node.
    pub(super) async fn reboot(
        &self,
        name: &str,
        instance: &str,
        boot_id: &str,
        vacated: Option<&Vacated>,
    ) -> Result<()> {
        let Some(claim) = self.claims().get_opt(name).await?.filter(is_reboot) else {
            return Ok(());
        };
        let state = claim.state();
        if state
            .last_reboot
            .as_ref()
            .zip(state.departure.as_ref())
            .is_some_and(|(reboot, departure)| reboot.is_part_of(departure))
        {
            return Ok(());
        }
        if let Some(vacated) = vacated
            && !self.is_vacant(vacated).await?
        {
            return Ok(());
        }
        if let Some((_, Err(error))) = self.cloud.reboot(&[instance.to_owned()]).await.pop() {
            self.events
                .tell(claim.object_ref(&()), Note::warning("RebootFailed", error.to_string()));
            return Err(error.into());
        }
        let reboot = Reboot { at: stored_time(self.now()), boot_id: boot_id.to_owned() };
        self.update_status(name, |status| status.last_reboot = Some(reboot.clone())).await?;
        self.events.announce(
            claim.object_ref(&()),
            Note::normal("Rebooting", format!("rebooted instance {instance}")),
        );
        Ok(())
    }
}
