//! Writes to rollouts.

use anyhow::Result;
use drover_api::NodeRollout;
use drover_api::rollout::NodeRolloutSpec;
use kube::api::{DeleteParams, PostParams};
use kube::{Api, Resource};

use super::ActionContext;
use crate::events::EventInfo;
use crate::reply::{Reply, classify};

impl ActionContext {
    fn rollouts(&self) -> Api<NodeRollout> {
        Api::all(self.kube.clone())
    }

    pub(super) async fn create_rollout(&self, name: &str, spec: NodeRolloutSpec) -> Result<()> {
        let owner =
            self.cache.read().pools.named(&spec.node_pool).and_then(|pool| pool.owner_ref(&()));
        let mut rollout = NodeRollout::new(name, spec);
        rollout.metadata.owner_references = owner.map(|owner| vec![owner]);
        if let Reply::Done(rollout) =
            classify(self.rollouts().create(&PostParams::default(), &rollout).await)?
        {
            self.cache.update(|state| state.rollouts.wrote(&rollout.metadata, rollout.clone()));
            self.events.publish_and_log(
                rollout.object_ref(&()),
                EventInfo::normal("Started", &rollout.spec.comment),
            );
        }
        Ok(())
    }

    pub(super) async fn set_rollout_status(&self, rollout: &NodeRollout) -> Result<()> {
        let before = self.cache.read().rollouts.named(rollout.name()).map(|old| old.state().phase);
        let Reply::Done(rollout) = classify(
            self.rollouts().replace_status(rollout.name(), &PostParams::default(), rollout).await,
        )?
        else {
            return Ok(());
        };
        self.cache.update(|state| state.rollouts.wrote(&rollout.metadata, rollout.clone()));
        let status = rollout.state();
        if before != Some(status.phase) {
            let (reason, message) =
                (status.phase.to_string(), format!("{}: {}", status.phase, status.message));
            let info = if status.failure.is_some() {
                EventInfo::warning(&reason, message)
            } else {
                EventInfo::normal(&reason, message)
            };
            self.events.publish_and_log(rollout.object_ref(&()), info);
        }
        Ok(())
    }

    pub(super) async fn delete_rollout(&self, name: &str) -> Result<()> {
        classify(self.rollouts().delete(name, &DeleteParams::default()).await)?;
        Ok(())
    }
}
