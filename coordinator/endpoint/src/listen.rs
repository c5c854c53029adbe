//! Accepts connections, and sorts strangers from enrolled agents.

use std::{sync::Arc, time::Duration};

use drover_protocol::{AgentRequest, CoordinatorReply, InstanceId, answer, read_request};
use jiff::Timestamp;
use quinn::{Connection, Incoming, rustls::pki_types::CertificateDer};
use tokio::time::timeout;

use crate::{Applicant, Coordinator, Shared, authority, in_time};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Covers a call to STS and a decision by the coordinator.
const ENROLMENT_TIMEOUT: Duration = Duration::from_secs(30);
/// For the peer to read the last reply and hang up.
const LINGER: Duration = Duration::from_secs(5);

impl<C: Coordinator> Shared<C> {
    pub(crate) async fn listen(self: Arc<Self>) {
        while let Some(incoming) = self.quic.accept().await {
            // Limits are kept by address, so the address has to be real first.
            if incoming.remote_address_validated() {
                tokio::spawn(self.clone().greet(incoming));
            } else if let Err(error) = incoming.retry() {
                error.into_incoming().ignore();
            }
        }
    }

    async fn greet(self: Arc<Self>, incoming: Incoming) {
        let address = incoming.remote_address();
        let Some(seat) = self.strangers.seat(address.ip()) else {
            return incoming.refuse();
        };
        let connection = match timeout(HANDSHAKE_TIMEOUT, incoming).await {
            Ok(Ok(connection)) => connection,
            failure => return tracing::debug!(%address, "a handshake failed: {failure:?}"),
        };
        let Some((instance_id, expires)) = certified(&connection) else {
            let _outcome = timeout(ENROLMENT_TIMEOUT, self.serve_stranger(&connection)).await;
            return hang_up(&connection, "enrol first");
        };
        let applicant = Applicant { instance_id, caller: None };
        if let Err(reason) = in_time(self.coordinator.admit(&applicant)).await {
            tracing::info!(instance = %applicant.instance_id, "refused an agent: {reason}");
            return hang_up(&connection, &reason);
        }
        drop(seat);
        self.serve_agent(connection, applicant.instance_id, expires).await;
    }

    /// A stranger gets one challenge and one attempt to enrol.
    async fn serve_stranger(&self, connection: &Connection) -> Option<()> {
        let address = connection.remote_address();
        for _ in 0..2 {
            let (send, receive) = connection.accept_bi().await.ok()?;
            let (reply, last) = match read_request(receive).await.ok()? {
                AgentRequest::Challenge => {
                    (CoordinatorReply::Challenge(self.enroller.sts().clone()), false)
                }
                AgentRequest::Enrol { csr, proof } => {
                    let reply =
                        self.enrol(address.ip(), &csr, &proof).await.unwrap_or_else(|reason| {
                            tracing::info!(%address, "refused an enrolment: {reason}");
                            CoordinatorReply::Refused { reason }
                        });
                    (reply, true)
                }
                _ => return None,
            };
            answer(send, &reply).await.ok()?;
            if last {
                timeout(LINGER, connection.closed()).await.ok()?;
            }
        }
        Some(())
    }
}

fn certified(connection: &Connection) -> Option<(InstanceId, Timestamp)> {
    let chain = connection.peer_identity()?.downcast::<Vec<CertificateDer<'static>>>().ok()?;
    authority::subject(chain.first()?)
}

pub(crate) fn hang_up(connection: &Connection, reason: &str) {
    connection.close(1u32.into(), reason.as_bytes());
}
