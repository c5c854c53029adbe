//! Carries a notice from whoever read it off the queue to the instance that it concerns.

use std::time::Duration;

use drover_protocol::{AgentReply, CoordinatorRequest, Disposition, Notice, NoticeKind, ask};
use quinn::Connection;

use crate::{Coordinator, Reason, Shared, in_time};

/// EC2 refills its allowance for Describe calls at 20 a second, and the rest of drover needs some.
pub(crate) const VERIFICATIONS_PER_SECOND: u32 = 10;
pub(crate) const VERIFICATION_BURST: u32 = 50;
/// A live agent answers in milliseconds. One that has died looks connected for some seconds more.
const AGENT_TIMEOUT: Duration = Duration::from_secs(3);

impl<C: Coordinator> Shared<C> {
    pub(crate) async fn relay_trusted(&self, notice: Notice) -> Disposition {
        let outcome = async {
            let agent = self.registry().connection(&notice.instance_id);
            if agent.is_none() && !in_time(self.coordinator.manages(&notice.instance_id)).await? {
                return Ok(Disposition::Foreign);
            }
            self.deliver(&notice, agent).await
        };
        or_retry(&notice, outcome.await)
    }

    pub(crate) async fn relay_claim(&self, claim: Notice) -> Disposition {
        or_retry(&claim, self.examine(&claim).await)
    }

    async fn examine(&self, claim: &Notice) -> Result<Disposition, Reason> {
        if claim.kind == NoticeKind::Unknown {
            return Ok(Disposition::Retry);
        }
        let agent = self.registry().connection(&claim.instance_id);
        if let Some(agent) = &agent {
            let request = CoordinatorRequest::Confirm { notice: claim.clone() };
            if let Ok(AgentReply::Confirmed { notice }) = ask(agent, &request, AGENT_TIMEOUT).await
                && (notice.kind, &notice.instance_id) == (claim.kind, &claim.instance_id)
            {
                in_time(self.coordinator.record(&notice)).await?;
                return Ok(Disposition::Recorded);
            }
        } else if !in_time(self.coordinator.manages(&claim.instance_id)).await? {
            return Ok(Disposition::Foreign);
        }
        if !self.verifications.take() {
            return Ok(Disposition::Retry);
        }
        if !in_time(self.coordinator.verify(claim)).await? {
            return Ok(Disposition::Unconfirmed);
        }
        self.deliver(claim, agent).await
    }

    /// The drain does not wait for the record, nor the record for the agent.
    async fn deliver(
        &self,
        notice: &Notice,
        agent: Option<Connection>,
    ) -> Result<Disposition, Reason> {
        let told = async {
            let request = CoordinatorRequest::Deliver { notice: notice.clone() };
            match &agent {
                Some(agent) => {
                    matches!(ask(agent, &request, AGENT_TIMEOUT).await, Ok(AgentReply::Accepted))
                }
                // The coordinator drains a node with no agent, but only an agent completes a hook.
                None => notice.hook.is_none(),
            }
        };
        let (told, recorded) = tokio::join!(told, in_time(self.coordinator.record(notice)));
        recorded?;
        // This keeps the message on the queue for a while, in case the agent comes back.
        Ok(if told { Disposition::Recorded } else { Disposition::Unconfirmed })
    }
}

fn or_retry(notice: &Notice, outcome: Result<Disposition, Reason>) -> Disposition {
    outcome.unwrap_or_else(|reason| {
        tracing::warn!("the {notice} stays on the queue: {reason}");
        Disposition::Retry
    })
}
