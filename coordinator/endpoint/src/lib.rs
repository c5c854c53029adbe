//! The coordinator's end of the link to its agents.
//!
//! It enrols agents, keeps what each last said, chooses who reads the queue, and carries notices from
//! whoever read them off the queue to the instance they concern. It knows nothing of EC2 or
//! Kubernetes: what it needs of them it asks of a [`Coordinator`].
//!
//! An agent's identity is its certificate. Nothing that it sends can name another instance, except
//! a relayed notice, which is only a claim until that instance or AWS bears it out.

mod authority;
mod enrol;
mod limit;
mod listen;
mod registry;
mod relay;
mod session;
mod socket;

use std::{
    collections::BTreeMap,
    net::SocketAddr,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

pub use authority::{Authority, AuthorityError};
use drover_protocol::{AgentStatus, Disposition, InstanceId, Notice, enrolment::Sts, transport};
use jiff::Timestamp;
use tokio::sync::watch;

/// Why the coordinator says no, or cannot say. Shown in the agent's log.
pub type Reason = String;

/// What the endpoint needs from the rest of the coordinator. A call that takes longer than ten
/// seconds is dropped, and counts as having failed.
pub trait Coordinator: Send + Sync + 'static {
    /// Whether this instance may enrol or connect. A refused agent tries again.
    fn admit(&self, applicant: &Applicant) -> impl Future<Output = Result<(), Reason>> + Send;

    /// Whether this instance is one of the cluster's. Asked about every instance on the queue that
    /// has no agent connected, and each minute about those that have, so it should answer from a cache.
    fn manages(&self, instance: &InstanceId) -> impl Future<Output = Result<bool, Reason>> + Send;

    /// Whether AWS bears out a relayed notice that the instance's own agent could not confirm.
    fn verify(&self, notice: &Notice) -> impl Future<Output = Result<bool, Reason>> + Send;

    /// Stores a notice so that it outlives this process. The same one may come many times, and one
    /// that is `withdrawn` takes back that of the same kind and event id.
    fn record(&self, notice: &Notice) -> impl Future<Output = Result<(), Reason>> + Send;
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Applicant {
    pub instance_id: InstanceId,
    /// What STS vouched for at enrolment. Absent when the instance shows a certificate.
    pub caller: Option<Caller>,
}

/// Anyone with an AWS account can get STS to vouch for any instance id, so both must be checked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Caller {
    pub account: String,
    /// The role's name, without its path.
    pub role: String,
}

#[derive(Clone, Debug)]
pub struct Settings {
    pub listen: SocketAddr,
    pub cluster: String,
    pub sts: Sts,
    /// How many agents read each shared queue.
    pub queue_readers: usize,
    /// Agents enrol again when half of it has passed.
    pub certificate_lifetime: Duration,
}

impl Settings {
    pub fn new(listen: SocketAddr, cluster: String, sts: Sts) -> Self {
        Self {
            listen,
            cluster,
            sts,
            // Enough that losing a node or two leaves a long poll open.
            queue_readers: 3,
            certificate_lifetime: Duration::from_secs(12 * 3600),
        }
    }
}

/// What a connected agent last said.
#[derive(Clone, Debug)]
pub struct Agent {
    pub status: Arc<AgentStatus>,
    /// Agents speak at least every 30 seconds.
    pub heard: Timestamp,
    pub reads_queue: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum BindError {
    #[error("cannot listen for agents on UDP {0}; choose a free address of this machine")]
    Socket(SocketAddr, #[source] std::io::Error),
    #[error(transparent)]
    Authority(#[from] AuthorityError),
    #[error(transparent)]
    Tls(#[from] transport::TlsError),
    #[error("cannot set up a client for STS")]
    Sts(#[source] reqwest::Error),
}

/// A handle on the server, cheap to clone. The server runs until [`Endpoint::close`].
pub struct Endpoint<C>(Arc<Shared<C>>);

impl<C> Clone for Endpoint<C> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

struct Shared<C> {
    coordinator: C,
    quic: quinn::Endpoint,
    enroller: enrol::Enroller,
    registry: Mutex<registry::Registry>,
    strangers: limit::Strangers,
    /// Bounds the calls to AWS that relayed claims can cause.
    verifications: limit::Rate,
}

impl<C: Coordinator> Endpoint<C> {
    /// Starts serving on the current Tokio runtime.
    pub fn bind(
        settings: Settings,
        authority: Authority,
        coordinator: C,
    ) -> Result<Self, BindError> {
        transport::install_crypto_provider();
        let config =
            transport::server_config(authority.certificate_pem(), &authority.server_identity()?)?;
        let quic = socket::bind(settings.listen, config, &authority)
            .map_err(|error| BindError::Socket(settings.listen, error))?;
        let shared = Arc::new(Shared {
            coordinator,
            quic,
            registry: Mutex::new(registry::Registry::new(settings.queue_readers)),
            enroller: enrol::Enroller::new(settings, authority).map_err(BindError::Sts)?,
            strangers: limit::Strangers::default(),
            verifications: limit::Rate::new(
                relay::VERIFICATIONS_PER_SECOND,
                relay::VERIFICATION_BURST,
            ),
        });
        tokio::spawn(shared.clone().listen());
        Ok(Self(shared))
    }

    pub fn local_addr(&self) -> std::io::Result<SocketAddr> {
        self.0.quic.local_addr()
    }

    /// Every connected agent that has reported.
    pub fn agents(&self) -> BTreeMap<InstanceId, Agent> {
        self.0.registry().agents()
    }

    /// Changes when an agent comes, goes or says something new; not on a heartbeat.
    pub fn changes(&self) -> watch::Receiver<()> {
        self.0.registry().changes()
    }

    /// Takes a notice that the coordinator itself read from the queue, and so needs no
    /// confirmation: records it and hands it to the instance's agent.
    pub async fn relay(&self, notice: Notice) -> Disposition {
        self.0.relay_trusted(notice).await
    }

    /// Tells every agent to dial again, and stops listening.
    pub async fn close(&self) {
        self.0.quic.close(0u32.into(), b"the coordinator is stopping");
        let _flushed = tokio::time::timeout(Duration::from_secs(1), self.0.quic.wait_idle()).await;
    }
}

impl<C> Shared<C> {
    fn registry(&self) -> MutexGuard<'_, registry::Registry> {
        lock(&self.registry)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Puts the promised deadline on a call to the [`Coordinator`].
async fn in_time<T>(call: impl Future<Output = Result<T, Reason>>) -> Result<T, Reason> {
    let outcome = tokio::time::timeout(Duration::from_secs(10), call).await;
    outcome.unwrap_or_else(|_| Err("the coordinator did not decide in time".to_owned()))
}

#[cfg(test)]
mod tests;
