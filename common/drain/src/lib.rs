//! Cordons a Kubernetes node and evicts its pods.
//!
//! Everything here works with a kubelet's own identity, keeps no state, and is safe to repeat. A
//! drain is [`Drainer::cordon`] and then [`Drainer::pass`] until nothing is left.

mod cordon;
mod evict;
mod plan;
mod volumes;

use std::time::Duration;

pub use cordon::{CORDONED_BY, WHILE_STARTING, is_cordoned_by_others};
pub use evict::Progress;
pub use plan::{BlockedBy, PodRef, Policy};

/// One slow request must not eat much of a two-minute warning.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Drainer {
    client: kube::Client,
}

#[derive(Debug, thiserror::Error)]
pub enum DrainError {
    #[error("cannot {action}")]
    Api {
        action: String,
        #[source]
        source: Box<kube::Error>,
    },
    #[error("cannot {action}: the API server did not answer in time")]
    TimedOut { action: String },
}

impl DrainError {
    /// The HTTP status that the API server answered with, if it answered.
    pub fn status(&self) -> Option<u16> {
        self.answer().map(|status| status.code)
    }

    fn answer(&self) -> Option<&kube::core::Status> {
        match self {
            Self::Api { source, .. } => match &**source {
                kube::Error::Api(status) => Some(status),
                _ => None,
            },
            Self::TimedOut { .. } => None,
        }
    }
}

impl Drainer {
    /// Builds a client of its own, because kube's default one retries a 429 for minutes, and that
    /// is how a disruption budget says no.
    pub fn new(mut config: kube::Config) -> Result<Self, kube::Error> {
        config.default_retry = false;
        Ok(Self { client: config.try_into()? })
    }

    /// For a client that does not retry.
    pub fn with_client(client: kube::Client) -> Self {
        Self { client }
    }

    pub fn client(&self) -> &kube::Client {
        &self.client
    }
}

async fn call<T>(
    action: String,
    request: impl Future<Output = kube::Result<T>>,
) -> Result<T, DrainError> {
    match tokio::time::timeout(REQUEST_TIMEOUT, request).await {
        Ok(Ok(reply)) => Ok(reply),
        Ok(Err(source)) => Err(DrainError::Api { action, source: Box::new(source) }),
        Err(_) => Err(DrainError::TimedOut { action }),
    }
}
