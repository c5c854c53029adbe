//! Serves one enrolled agent for as long as its connection and its certificate last.

use std::{sync::Arc, time::Duration};

use drover_protocol::{
    AgentReply, AgentRequest, AgentStatus, CoordinatorReply, CoordinatorRequest, Disposition,
    ExchangeError, InstanceId, Notice, NoticeKind, Orders, answer, ask, read_request,
};
use jiff::Timestamp;
use quinn::{Connection, RecvStream, SendStream};
use tokio::sync::{Mutex, Semaphore, watch};

use crate::{Coordinator, Reason, Shared, in_time, limit::Rate, listen::hang_up};

/// How long a connection can outlive its instance's place in the cluster.
const RECHECK: Duration = Duration::from_secs(60);
const ORDERS_TIMEOUT: Duration = Duration::from_secs(10);
const ORDERS_RETRY: Duration = Duration::from_secs(2);
/// More than an agent's journal holds.
const MAX_NOTICES: usize = 64;
/// QUIC limits open streams, but a peer can abandon them while we still work on their requests.
const REQUESTS_AT_ONCE: usize = 32;

/// Each claim makes its target query its metadata service, which is throttled.
const RELAYS_PER_SECOND: u32 = 100;
const RELAY_BURST: u32 = 1000;

struct Session<C> {
    shared: Arc<Shared<C>>,
    instance: InstanceId,
    connection: Connection,
    /// Those of the agent's notices that the coordinator has stored.
    recorded: Mutex<Vec<Notice>>,
    relays: Rate,
}

impl<C: Coordinator> Shared<C> {
    pub(crate) async fn serve_agent(
        self: Arc<Self>,
        connection: Connection,
        instance: InstanceId,
        expires: Timestamp,
    ) {
        let orders = self.registry().join(instance.clone(), connection.clone());
        let session = Arc::new(Session {
            shared: self,
            instance,
            connection,
            recorded: Mutex::default(),
            relays: Rate::new(RELAYS_PER_SECOND, RELAY_BURST),
        });
        let valid_for = expires.duration_since(Timestamp::now()).try_into().unwrap_or_default();
        tokio::select! {
            _ = session.clone().take_requests() => {}
            () = session.give_orders(orders) => {}
            () = session.until_disowned() => hang_up(&session.connection, "the instance has left the cluster"),
            () = tokio::time::sleep(valid_for) => hang_up(&session.connection, "the certificate has expired"),
        }
        session.shared.registry().leave(&session.instance, &session.connection);
        tracing::debug!(instance = %session.instance, reason = ?session.connection.close_reason(), "an agent left");
    }
}

impl<C: Coordinator> Session<C> {
    async fn until_disowned(&self) {
        loop {
            tokio::time::sleep(RECHECK).await;
            if in_time(self.shared.coordinator.manages(&self.instance)).await == Ok(false) {
                return;
            }
        }
    }

    async fn give_orders(&self, mut orders: watch::Receiver<Orders>) {
        loop {
            let request = CoordinatorRequest::Orders(orders.borrow_and_update().clone());
            if !matches!(
                ask(&self.connection, &request, ORDERS_TIMEOUT).await,
                Ok(AgentReply::Accepted)
            ) {
                tokio::time::sleep(ORDERS_RETRY).await;
            } else if orders.changed().await.is_err() {
                return;
            }
        }
    }

    async fn take_requests(self: Arc<Self>) -> Option<()> {
        let slots = Arc::new(Semaphore::new(REQUESTS_AT_ONCE));
        loop {
            let slot = slots.clone().acquire_owned().await.ok()?;
            let (send, receive) = self.connection.accept_bi().await.ok()?;
            let session = self.clone();
            tokio::spawn(async move {
                if let Err(error @ (ExchangeError::Malformed(_) | ExchangeError::TooLarge(_))) =
                    session.exchange(send, receive).await
                {
                    tracing::warn!(instance = %session.instance, "dropping an agent: {error}");
                    hang_up(&session.connection, &error.to_string());
                }
                drop(slot);
            });
        }
    }

    async fn exchange(&self, send: SendStream, receive: RecvStream) -> Result<(), ExchangeError> {
        let reply = match read_request(receive).await? {
            AgentRequest::Status(status) => match self.take_status(*status).await {
                Ok(()) => CoordinatorReply::Accepted,
                Err(reason) => CoordinatorReply::Refused { reason },
            },
            AgentRequest::Relay { .. } if !self.relays.take() => {
                CoordinatorReply::Relayed { disposition: Disposition::Retry }
            }
            AgentRequest::Relay { notice } => CoordinatorReply::Relayed {
                disposition: Box::pin(self.shared.relay_claim(*notice)).await,
            },
            _ => CoordinatorReply::Unknown,
        };
        answer(send, &reply).await
    }

    async fn take_status(&self, mut status: AgentStatus) -> Result<(), Reason> {
        if let Some(notice) =
            status.notices.iter().find(|notice| notice.instance_id != self.instance)
        {
            return Err(format!("{} may not speak for {}", self.instance, notice.instance_id));
        }
        if status.notices.len() > MAX_NOTICES {
            return Err(format!("a status may hold at most {MAX_NOTICES} notices"));
        }
        status.notices.retain(|notice| notice.kind != NoticeKind::Unknown);
        let notices = status.notices.clone();
        let mut recorded = self.recorded.lock().await;
        self.shared.registry().heard(&self.instance, &self.connection, status);
        for notice in notices.iter().filter(|notice| !recorded.contains(notice)) {
            // Boxed, like a relay, or every heartbeat would carry its size.
            Box::pin(in_time(self.shared.coordinator.record(notice))).await?;
        }
        *recorded = notices;
        Ok(())
    }
}
