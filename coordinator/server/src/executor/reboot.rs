//! Reboots an instance to repair it.

use anyhow::Result;
use drover_api::condition::stored_time;
use drover_api::repair::Reboot;
use drover_cloud::provider::Change;
use drover_planner::is_reboot;
use drover_planner::output::ExpectEmpty;
use kube::Resource;

use super::ActionContext;
use crate::events::EventInfo;

impl ActionContext {
    /// The call comes before its record. A crash between the two costs a second reboot of an empty
    /// node; the other way round it would cost the node.
    pub(super) async fn reboot(
        &self,
        name: &str,
        instance: &str,
        boot_id: &str,
        expect_empty: Option<&ExpectEmpty>,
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
        if let Some(expect_empty) = expect_empty
            && !self.is_vacant(expect_empty).await?
        {
            return Ok(());
        }
        if let Some((_, Err(error))) =
            self.cloud.change(Change::Reboot, &[instance.to_owned()]).await.pop()
        {
            self.events.publish(
                claim.object_ref(&()),
                EventInfo::warning("RebootFailed", error.to_string()),
            );
            return Err(error.into());
        }
        let reboot = Reboot { at: stored_time(self.now()), boot_id: boot_id.to_owned() };
        self.update_status(name, |status| status.last_reboot = Some(reboot.clone())).await?;
        self.events.publish_and_log(
            claim.object_ref(&()),
            EventInfo::normal("Rebooting", format!("rebooted instance {instance}")),
        );
        Ok(())
    }
}
