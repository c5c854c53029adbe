//! Terminates instances, each only after its preconditions have been rechecked.

use std::sync::Arc;

use anyhow::Result;
use drover_api::NodeClaim;
use drover_planner::output::Vacated;
use drover_planner::snapshot::InstanceState;
use kube::Resource;

use crate::context::Coordinator;
use crate::events::Note;

impl Coordinator {
    pub(super) async fn terminate(
        &self,
        claim: &str,
        instance: &str,
        vacated: Option<&Vacated>,
    ) -> Result<()> {
        let Some(claim) = self.claims().get_opt(claim).await?.filter(NodeClaim::is_leaving) else {
            return Ok(());
        };
        let note = match self.terminate_if_vacant(instance, vacated).await {
            Ok(false) => return Ok(()),
            Ok(true) => Note::normal("Terminating", format!("terminated instance {instance}")),
            Err(error) => {
                self.events.tell(
                    claim.object_ref(&()),
                    Note::warning("TerminationFailed", format!("{error:#}")),
                );
                return Err(error);
            }
        };
        self.events.announce(claim.object_ref(&()), note);
        Ok(())
    }

    pub(super) async fn terminate_orphan(
        &self,
        instance: &str,
        token: &str,
        vacated: Option<&Vacated>,
    ) -> Result<()> {
        let claims = self.claims_of_launch(token).await?;
        let may_own = |claim: &NodeClaim| {
            claim.state().instance_id.as_deref().is_none_or(|id| id == instance)
        };
        if !claims.iter().any(may_own) && self.terminate_if_vacant(instance, vacated).await? {
            tracing::warn!(
                "terminated instance {instance}, which drover launched and no NodeClaim accounts for"
            );
        }
        Ok(())
    }

    pub(super) async fn terminate_if_vacant(
        &self,
        instance: &str,
        vacated: Option<&Vacated>,
    ) -> Result<bool> {
        if let Some(vacated) = vacated
            && !self.is_vacant(vacated).await?
        {
            return Ok(false);
        }
        self.terminator.terminate(instance).await?;
        self.store.update(|state| {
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
