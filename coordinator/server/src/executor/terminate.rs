//! Terminates instances, each only after its preconditions have been rechecked.

use std::sync::Arc;

use anyhow::Result;
use drover_api::NodeClaim;
use drover_planner::output::ExpectEmpty;
use drover_planner::snapshot::InstanceState;
use kube::Resource;

use super::ActionContext;
use crate::events::EventInfo;

impl ActionContext {
    pub(super) async fn terminate(
        &self,
        claim: &str,
        instance: &str,
        expect_empty: Option<&ExpectEmpty>,
    ) -> Result<()> {
        let Some(claim) = self.claims().get_opt(claim).await?.filter(NodeClaim::is_leaving) else {
            return Ok(());
        };
        let info = match self.terminate_if_vacant(instance, expect_empty).await {
            Ok(false) => return Ok(()),
            Ok(true) => EventInfo::normal("Terminating", format!("terminated instance {instance}")),
            Err(error) => {
                self.events.publish(
                    claim.object_ref(&()),
                    EventInfo::warning("TerminationFailed", format!("{error:#}")),
                );
                return Err(error);
            }
        };
        self.events.publish_and_log(claim.object_ref(&()), info);
        Ok(())
    }

    pub(super) async fn terminate_orphan(
        &self,
        instance: &str,
        token: &str,
        expect_empty: Option<&ExpectEmpty>,
    ) -> Result<()> {
        let claims = self.claims_of_launch(token).await?;
        let may_own = |claim: &NodeClaim| {
            claim.state().instance_id.as_deref().is_none_or(|id| id == instance)
        };
        if !claims.iter().any(may_own) && self.terminate_if_vacant(instance, expect_empty).await? {
            tracing::warn!(
                "terminated instance {instance}, which drover launched and no NodeClaim accounts for"
            );
        }
        Ok(())
    }

    pub(super) async fn terminate_if_vacant(
        &self,
        instance: &str,
        expect_empty: Option<&ExpectEmpty>,
    ) -> Result<bool> {
        if let Some(expect_empty) = expect_empty
            && !self.is_vacant(expect_empty).await?
        {
            return Ok(false);
        }
        self.terminator.terminate(instance).await?;
        self.cache.update(|state| {
            let listed = state
                .instances
                .as_mut()
                .and_then(|listing| Arc::make_mut(listing).instances.get_mut(instance));
            if let Some(listed) = listed.filter(|listed| listed.state != InstanceState::Terminated)
            {
                listed.state = InstanceState::ShuttingDown;
            }
        });
        Ok(true)
    }
}
