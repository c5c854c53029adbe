//! Terminates instances, many to a call, each only after its preconditions have been rechecked.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use drover_api::NodeClaim;
use drover_planner::output::Vacated;
use drover_planner::snapshot::InstanceState;
use kube::Resource;
use tokio::sync::{mpsc, oneshot};

use crate::cloud::Cloud;
use crate::coordinator::Coordinator;
use crate::events::Note;

const QUEUE: usize = 256;
/// The actions of one round come within this, and share a call.
const GATHER: Duration = Duration::from_millis(100);

type Request = (String, oneshot::Sender<Result<(), drover_aws::Error>>);

pub struct Terminator(mpsc::Sender<Request>);

impl Terminator {
    /// Returns the future that makes the calls, too.
    pub fn new(cloud: Arc<dyn Cloud>) -> (Self, impl Future<Output = ()>) {
        let (sender, mut queue) = mpsc::channel::<Request>(QUEUE);
        let serve = async move {
            while let Some(first) = queue.recv().await {
                tokio::time::sleep(GATHER).await;
                let more = std::iter::from_fn(|| queue.try_recv().ok());
                // A request whose action has timed out rests on checks that are too old.
                let wanted =
                    std::iter::once(first).chain(more).filter(|(_, reply)| !reply.is_closed());
                let (ids, replies): (Vec<_>, Vec<_>) = wanted.unzip();
                for ((_, outcome), reply) in cloud.terminate(&ids).await.into_iter().zip(replies) {
                    reply.send(outcome).ok();
                }
            }
        };
        (Self(sender), serve)
    }

    async fn terminate(&self, instance: &str) -> Result<()> {
        let (reply, outcome) = oneshot::channel();
        self.0.send((instance.to_owned(), reply)).await.context("the coordinator is stopping")?;
        Ok(outcome.await.context("the coordinator is stopping")??)
    }
}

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
