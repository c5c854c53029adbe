//! The calls that the coordinator makes of a cloud. AWS and the simulation both answer them.

mod types;

use std::collections::BTreeMap;

use async_trait::async_trait;
/// A launch as it is stored and sent. Only its `token` and `count` are read outside its provider.
pub use drover_api::fleet::FleetRequest as LaunchRequest;
use drover_api::nodeclaim::Offering;
use drover_api::rollout::ProvenClass;
use drover_api::{CapacityType, Taint};
use jiff::Timestamp;
pub use types::{
    Failure, Identity, Instance, InstanceState, LaunchResult, Launched, Notices, ScheduledEvent,
    Status,
};

use crate::catalog::Catalog;
use crate::class::NodeClass;

#[async_trait]
pub trait CloudProvider: Send + Sync {
    async fn catalog(&self) -> Result<Catalog, Error>;
    /// The ids of the zones that the cluster has been shifted away from, each with when that ends at
    /// the latest.
    async fn shifted_zones(&self) -> Result<BTreeMap<String, Timestamp>, Error>;

    /// By instance type: the hourly rates of the commitment with this id.
    async fn committed_rates(&self, id: &str) -> Result<BTreeMap<String, f64>, Error>;

    /// Looks the class up, and returns the status that its object is to have.
    async fn resolve(&self, class: &NodeClass, now: Timestamp) -> serde_json::Value;
    /// Renews what it has cached, and deletes what it made for launches that are over and for
    /// classes other than these.
    async fn maintain(
        &self,
        in_use: &[&LaunchRequest],
        classes: &[ProvenClass],
        now: Timestamp,
    ) -> Result<(), Error>;

    /// The most instances that can be launched now without being throttled.
    fn launch_allowance(&self) -> u32;
    /// Launches nothing. The caller stores the request before it is sent.
    async fn prepare(&self, spec: &LaunchSpec<'_>) -> Result<LaunchRequest, Failure>;
    /// After `Err` instances may or may not exist, and the same request must be sent again.
    async fn launch(&self, request: &LaunchRequest) -> Result<LaunchResult, Error>;

    /// This cluster's instances, or those of them with these ids. A new one may be missing.
    async fn list(&self, ids: Option<&[String]>) -> Result<Vec<Instance>, Error>;
    async fn statuses(&self, ids: &[String]) -> Result<Vec<Status>, Error>;
    /// What the instance has written to its console, which may be nothing yet.
    async fn console(&self, id: &str) -> Result<String, Error>;

    /// Looks up any instance of the account, to check an agent's proof.
    async fn identify(&self, id: &str) -> Result<Option<Identity>, Error>;
    /// For confirming a notice that came by another route.
    async fn notices(&self, id: &str) -> Result<Notices, Error>;
    /// Acts only on this cluster's instances, is safe to repeat, and answers for every id.
    async fn change(&self, change: Change, ids: &[String]) -> Vec<(String, Result<(), Error>)>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    Terminate,
    Reboot,
    Start,
    /// Mark a warm instance as an ordinary one.
    LeaveWarmPool,
}

/// The variant says what the caller can do next. The text names the call, the cause and the fix.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The change was understood, and the zone has no capacity for it.
    #[error("{0}")]
    NoCapacity(String),
    /// The change was understood, and will not be made.
    #[error("{0}")]
    Refused(String),
    /// It is worth trying again.
    #[error("{0}")]
    Failed(String),
}

/// A batch of like nodes to launch.
#[derive(Debug)]
pub struct LaunchSpec<'a, Class = NodeClass> {
    pub class: &'a Class,
    pub pool: &'a str,
    /// The labels to register with.
    pub labels: &'a BTreeMap<String, String>,
    pub taints: &'a [Taint],
    pub capacity_type: CapacityType,
    /// Best first.
    pub offerings: &'a [Offering],
    pub count: u32,
    /// Whether to launch none unless all can be had.
    pub all_or_nothing: bool,
    /// Never used before, and at most 64 ASCII characters.
    pub token: &'a str,
    pub agent: &'a AgentSettings,
    /// For instances of a warm pool, which stop after their first boot: a fingerprint of their settings.
    pub warm: Option<&'a str>,
}

/// How an agent finds and trusts its coordinator.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AgentSettings {
    /// `HOST:PORT` of the agent endpoint.
    pub address: String,
    /// The coordinator's CA, as PEM.
    pub ca: String,
    pub queue_url: Option<String>,
}
