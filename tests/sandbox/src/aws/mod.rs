//! AWS as a server on loopback, which the real SDK talks to over its real protocols.
//!
//! It is one account in one region. An action or a filter that is not modelled is refused, never
//! guessed at.

mod account;
mod autoscaling;
mod cloudformation;
mod commitments;
mod ec2;
mod eks;
mod faults;
mod iam;
mod imds;
mod instance;
mod notices;
mod pricing;
mod server;
mod setup;
mod sigv4;
mod sqs;
mod ssm;
mod sts;
mod wire;
mod zonal_shift;

use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;
use axum::Router;
use axum::serve::ListenerExt;
use jiff::{SignedDuration, Timestamp};
use tokio::net::TcpListener;
use tokio::sync::watch;

use self::account::Account;
pub use self::autoscaling::{GROUP, Hook, LAUNCH_HOOK, TERMINATE_HOOK};
pub use self::ec2::Launch;
pub(crate) use self::ec2::{instance_type, instance_types};
pub(crate) use self::eks::ClusterFacts;
pub use self::faults::{ALWAYS, Offerings};
pub use self::imds::Imds;
pub use self::instance::{Instance, State};
pub use self::notices::{SPOT_NOTICE, Via};
pub use self::setup::Mistake;
pub use self::wire::Tags;

pub const ACCOUNT: &str = "111122223333";
pub const REGION: &str = "us-east-1";
pub const ZONES: [&str; 3] = ["us-east-1a", "us-east-1b", "us-east-1c"];
pub const CLUSTER: &str = "sandbox";
/// The name of both the nodes' role and an instance profile that holds it.
pub const NODE_ROLE: &str = "node";
/// The release of the public images that the account starts with, 30 days old.
const FIRST_RELEASE: &str = "v20250101";
/// How often instances change state, and their machines follow.
pub(crate) const TICK: Duration = Duration::from_millis(100);

/// One call, as it was answered.
#[derive(Clone, Debug, serde::Serialize)]
pub struct Call {
    pub time: Timestamp,
    /// As the request's signature names it, such as `ec2`.
    pub service: String,
    pub action: String,
    /// The instance whose role signed it; none for the coordinator.
    pub instance: Option<String>,
    /// `Filter.1.Name=x` appears as `{"Filter": [{"Name": "x"}]}`.
    pub params: serde_json::Value,
    /// The code that it was refused with.
    pub error: Option<String>,
}

/// A handle on the stand-in, for looking at the account and for making things go wrong.
#[derive(Clone)]
pub struct Aws {
    shared: Arc<Shared>,
}

struct Shared {
    url: String,
    account: Mutex<Account>,
    fleet_replies_held: watch::Sender<bool>,
    is_silent: watch::Sender<bool>,
}

impl Aws {
    /// Serves, with no cluster behind it, until the current runtime stops.
    pub async fn start() -> Result<Self> {
        let ca_pem = rcgen::generate_simple_self_signed([CLUSTER.to_owned()])?.cert.pem();
        Self::start_for(ClusterFacts {
            endpoint: "https://127.0.0.1:0".into(),
            ca_pem,
            version: "1.34".into(),
        })
        .await
    }

    pub(crate) async fn start_for(cluster: ClusterFacts) -> Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let account = Mutex::new(Account::new(cluster));
        let aws = Self {
            shared: Arc::new(Shared {
                url,
                account,
                fleet_replies_held: watch::Sender::new(false),
                is_silent: watch::Sender::new(false),
            }),
        };
        aws.release_images(FIRST_RELEASE, Timestamp::now() - SignedDuration::from_hours(30 * 24));
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let router = Router::new().fallback(server::handle).with_state(aws.clone());
        tokio::spawn(axum::serve(listener, router).into_future());
        let clock = aws.clone();
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(TICK).await;
                clock.lock().advance(Timestamp::now());
            }
        });
        Ok(aws)
    }

    /// The endpoint of every service.
    pub fn url(&self) -> &str {
        &self.shared.url
    }

    /// The key of a user with every right. It is random, and means nothing outside this server.
    pub fn access_key(&self) -> String {
        self.lock().user.access.clone()
    }

    pub fn secret_key(&self) -> String {
        self.lock().user.secret.clone()
    }

    /// The calls of one action so far, or of all for `*`, oldest first.
    pub fn calls(&self, action: &str) -> Vec<Call> {
        self.lock()
            .calls
            .iter()
            .filter(|call| ec2::matches(action, &call.action))
            .cloned()
            .collect()
    }

    fn lock(&self) -> MutexGuard<'_, Account> {
        self.shared.account.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) fn zone_id(zone: &str) -> String {
    format!("use1-az{}", ZONES.iter().position(|known| *known == zone).map_or(0, |index| index + 1))
}
