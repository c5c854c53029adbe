//! The agent's end of the link: dial, enrol, report, take orders, and dial again.
//!
//! Nothing else waits for the link. With no coordinator the agent only has no one to tell.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, anyhow};
use drover_protocol::transport::{self, DIAL_TIMEOUT, FIRST_RETRY, Identity, LAST_RETRY};
use drover_protocol::{
    AgentReply, AgentRequest, CoordinatorReply, CoordinatorRequest, Disposition, Notice, Orders,
    answer, ask, error_chain, read_request,
};
use futures::{StreamExt, stream};
use quinn::{Connection, ConnectionError};
use tokio::time::{Instant, sleep, timeout};

use super::enrol::Enrolment;
use crate::config::Coordinator;
use crate::context::{Agent, Link};

const HEARTBEAT: Duration = Duration::from_secs(20);
/// Covers the coordinator's own deadlines for asking the target, AWS and Kubernetes.
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);
const REQUESTS_AT_ONCE: usize = 16;

impl Agent {
    pub(crate) async fn keep_link(&self, coordinator: &Coordinator) {
        let mut enrolment = None;
        let (mut ceiling, mut last_complaint) = (FIRST_RETRY, String::new());
        loop {
            let began = Instant::now();
            let outcome = self.connect_once(coordinator, &mut enrolment).await;
            self.report(|status| status.generation = 0);
            if self.link.send_replace(None).is_some() {
                last_complaint.clear();
                if began.elapsed() > LAST_RETRY {
                    ceiling = FIRST_RETRY;
                }
            }
            let Err(error) = outcome else { continue };
            let complaint = error_chain(&*error);
            if complaint != last_complaint {
                tracing::warn!(
                    "no link to the coordinator at {} (UDP): {complaint}",
                    coordinator.address
                );
                last_complaint = complaint;
            }
            sleep(ceiling.mul_f64(fastrand::f64())).await;
            ceiling = (ceiling * 2).min(LAST_RETRY);
        }
    }

    /// Passes on a notice for another instance.
    pub(crate) async fn relay(&self, notice: Notice) -> Disposition {
        let Some(link) = self.link.borrow().clone() else {
            return Disposition::Retry;
        };
        match ask(
            &link.connection,
            &AgentRequest::Relay { notice: Box::new(notice) },
            REPLY_TIMEOUT,
        )
        .await
        {
            Ok(CoordinatorReply::Relayed { disposition }) => disposition,
            _ => Disposition::Retry,
        }
    }

    /// Returns `Ok` when there is a new certificate to connect with.
    async fn connect_once(
        &self,
        coordinator: &Coordinator,
        enrolment: &mut Option<Enrolment>,
    ) -> Result<()> {
        let Some(Enrolment { identity, renew_at }) = enrolment else {
            *enrolment = Some(self.enrol_at(coordinator).await?);
            return Ok(());
        };
        let lost = match dial(coordinator, Some(identity)).await {
            Ok(connection) => tokio::select! {
                () = self.send_status(&connection) => connection.closed().await.into(),
                () = self.take_requests(&connection) => connection.closed().await.into(),
                renewed = self.renew(coordinator, *renew_at) => {
                    *enrolment = Some(renewed);
                    return Ok(());
                }
            },
            Err(error) => error,
        };
        if is_tls_alert(&lost) {
            *enrolment = None;
        }
        Err(lost)
    }

    async fn enrol_at(&self, coordinator: &Coordinator) -> Result<Enrolment> {
        let connection = dial(coordinator, None).await?;
        let enrolment = self.enrol(&connection).await.context("cannot enrol");
        connection.close(0u32.into(), b"");
        self.metrics.action("enrolment", enrolment.is_ok());
        enrolment
    }

    /// The old certificate stays in use until a new one has been granted.
    async fn renew(&self, coordinator: &Coordinator, at: SystemTime) -> Enrolment {
        while let Ok(left) = at.duration_since(SystemTime::now()) {
            sleep(left.min(HEARTBEAT)).await;
        }
        loop {
            match self.enrol_at(coordinator).await {
                Ok(enrolment) => return enrolment,
                Err(error) => {
                    tracing::warn!("cannot renew the certificate yet: {}", error_chain(&*error))
                }
            }
            sleep(HEARTBEAT.mul_f64(1.0 + fastrand::f64())).await;
        }
    }

    /// Repeats a status until it is accepted, which means that its notices are recorded.
    async fn send_status(&self, connection: &Connection) {
        let mut status = self.status.subscribe();
        while connection.close_reason().is_none() {
            let request = AgentRequest::Status(Box::new(status.borrow_and_update().clone()));
            match ask(connection, &request, REPLY_TIMEOUT).await {
                Ok(CoordinatorReply::Accepted) => drop(timeout(HEARTBEAT, status.changed()).await),
                Ok(CoordinatorReply::Refused { reason }) => {
                    tracing::warn!("the coordinator did not take this node's status: {reason}");
                    sleep(Duration::from_secs(2)).await;
                }
                _ => sleep(Duration::from_secs(1)).await,
            }
        }
    }

    async fn take_requests(&self, connection: &Connection) {
        let streams =
            stream::unfold((), |()| async { Some((connection.accept_bi().await.ok()?, ())) });
        let exchange = |(send, receive)| async move {
            let reply = match read_request(receive).await {
                Ok(request) => self.reply(request, connection).await,
                Err(error) => AgentReply::Refused { reason: error.to_string() },
            };
            let _asked_again_if_lost = answer(send, &reply).await;
        };
        streams.for_each_concurrent(REQUESTS_AT_ONCE, exchange).await;
    }

    async fn reply(&self, request: CoordinatorRequest, connection: &Connection) -> AgentReply {
        let refuse = |reason: &str| AgentReply::Refused { reason: reason.to_owned() };
        match request {
            CoordinatorRequest::Orders(orders) => {
                self.obey(orders, connection);
                AgentReply::Accepted
            }
            CoordinatorRequest::Confirm { notice } => match self.confirm(&notice).await {
                Some(notice) => AgentReply::Confirmed { notice: Box::new(notice) },
                None => AgentReply::Unconfirmed,
            },
            CoordinatorRequest::Deliver { notice }
                if notice.instance_id != self.identity.instance_id =>
            {
                refuse("the notice is for another instance")
            }
            CoordinatorRequest::Deliver { notice } => match self.accept(notice).await {
                true => AgentReply::Accepted,
                false => refuse("the journal cannot be written"),
            },
            CoordinatorRequest::Unknown => AgentReply::Unknown,
        }
    }

    fn obey(&self, orders: Orders, connection: &Connection) {
        if self.link.borrow().is_some() && orders.generation <= self.status.borrow().generation {
            return;
        }
        let link = Link { connection: connection.clone(), reads_queue: orders.read_queue };
        if self.link.send_replace(Some(link)).is_none() {
            tracing::info!("connected to the coordinator");
        }
        self.report(|status| status.generation = orders.generation);
    }
}

/// Looks the name up afresh and takes any of its addresses, so that a dead one is not kept.
async fn dial(coordinator: &Coordinator, identity: Option<&Identity>) -> Result<Connection> {
    let attempt = async {
        let addresses = tokio::net::lookup_host(&coordinator.address)
            .await
            .context("cannot look up its name")?;
        let address =
            fastrand::choice(addresses.collect::<Vec<_>>()).context("its name has no address")?;
        let local: SocketAddr = match address {
            SocketAddr::V4(_) => (Ipv4Addr::UNSPECIFIED, 0).into(),
            SocketAddr::V6(_) => (Ipv6Addr::UNSPECIFIED, 0).into(),
        };
        let config = transport::client_config(&coordinator.ca, identity)?;
        Ok(quinn::Endpoint::client(local)?
            .connect_with(config, address, transport::SERVER_NAME)?
            .await?)
    };
    timeout(DIAL_TIMEOUT, attempt).await.unwrap_or_else(|_| Err(anyhow!("it does not answer")))
}

/// The coordinator has rejected our certificate: QUIC carries TLS alerts as codes 0x100 to 0x1ff.
fn is_tls_alert(error: &anyhow::Error) -> bool {
    matches!(error.downcast_ref(), Some(ConnectionError::ConnectionClosed(close)) if u64::from(close.error_code) >> 8 == 1)
}
