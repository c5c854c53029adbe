//! The agent's settings. The agent checks them in full before anything starts, and a node class
//! is checked by the same code, so that a mistake is found before any node is launched.

pub mod health;
mod period;
pub mod reason;
pub mod webhook;

use std::{collections::BTreeMap, net::SocketAddr, path::PathBuf};

use anyhow::{Result, bail, ensure};
use drover_protocol::NoticeKind;
use jiff::SignedDuration;
use serde::{Deserialize, Serialize, Serializer};
use url::Url;

pub use self::period::Period;

/// Bottlerocket's user data cannot write a file, so it carries the agent's config in comments:
/// each line of the config follows this.
pub const USER_DATA_PREFIX: &str = "# drover-agent: ";

/// In a queue's URL, it gives each node a queue of its own.
pub const INSTANCE_PLACEHOLDER: &str = "{instance_id}";

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub cluster: Option<String>,
    pub dry_run: bool,
    /// Absent in standalone mode.
    pub coordinator: Option<Coordinator>,
    pub kubernetes: Kubernetes,
    pub aws: Aws,
    pub queue: Option<Queue>,
    pub notices: Notices,
    pub maintenance: Maintenance,
    pub lifecycle: Lifecycle,
    pub drain: Drain,
    pub webhook: Option<WebhookConfig>,
    pub http: Http,
    pub log: Log,
    #[serde(skip_serializing)]
    pub health: health::Config,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Coordinator {
    pub address: String,
    #[serde(serialize_with = "hidden")]
    pub ca: String,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    pub kubeconfig: PathBuf,
    /// Use the pod's service account instead of `kubeconfig`.
    pub in_cluster: bool,
    pub node_name: Option<String>,
    pub events: bool,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Aws {
    pub region: Option<String>,
    pub endpoint: Option<Url>,
    pub metadata_endpoint: Option<Url>,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    pub url: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Notices {
    /// Kinds that are reported but not acted on.
    pub ignore: Vec<NoticeKind>,
    pub rebalance: OnRebalance,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum OnRebalance {
    #[default]
    #[serde(alias = "Ignore")]
    Ignore,
    #[serde(alias = "Cordon")]
    Cordon,
    #[serde(alias = "Drain")]
    Drain,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Maintenance {
    pub lead_time: Period,
    pub lead_times: BTreeMap<String, Period>,
    /// Drains that are due at once on many nodes are scattered over this long.
    pub spread: Period,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Lifecycle {
    /// The hooks to complete. Empty: any that the queue tells of.
    pub hook_names: Vec<String>,
    pub heartbeat_interval: Period,
    /// The longest that a hook is held.
    pub timeout: Period,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Drain {
    pub cordon_only: bool,
    /// Whether to drain when systemd shuts the machine down.
    pub on_shutdown: bool,
    pub exclude_from_load_balancers: bool,
    pub max_grace_period: Option<Period>,
    pub pre_command: Vec<String>,
    pub post_command: Vec<String>,
    pub command_timeout: Period,
}

#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookConfig {
    #[serde(serialize_with = "hidden")]
    pub url: Url,
    #[serde(default, serialize_with = "hidden")]
    pub headers: BTreeMap<String, String>,
    pub template: Option<String>,
    #[serde(skip_serializing)]
    pub proxy: Option<Url>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Http {
    pub listen: Option<SocketAddr>,
    /// A second address, for `/healthz` alone.
    pub health_listen: Option<SocketAddr>,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub level: Level,
    pub json: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Error,
    Warn,
    #[default]
    Info,
    Debug,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self {
            kubeconfig: "/var/lib/kubelet/kubeconfig".into(),
            in_cluster: false,
            node_name: None,
            events: true,
        }
    }
}

impl Default for Maintenance {
    fn default() -> Self {
        Self {
            lead_time: Period::minutes(15),
            lead_times: BTreeMap::new(),
            spread: Period::minutes(60),
        }
    }
}

impl Default for Lifecycle {
    fn default() -> Self {
        Self {
            hook_names: Vec::new(),
            // Inside the shortest timeout that a hook can have, which is 30 s.
            heartbeat_interval: Period(SignedDuration::from_secs(20)),
            timeout: Period::minutes(10),
        }
    }
}

impl Default for Drain {
    fn default() -> Self {
        Self {
            cordon_only: false,
            on_shutdown: true,
            exclude_from_load_balancers: true,
            max_grace_period: None,
            pre_command: Vec::new(),
            post_command: Vec::new(),
            command_timeout: Period(SignedDuration::from_secs(30)),
        }
    }
}

const MAINTENANCE_CODES: [&str; 5] = [
    "instance-reboot",
    "system-reboot",
    "system-maintenance",
    "instance-retirement",
    "instance-stop",
];

impl Config {
    /// Finds the mistakes that a value's type does not rule out.
    pub fn check(&self) -> Result<()> {
        if let Some(Coordinator { address, .. }) = &self.coordinator {
            ensure!(
                self.cluster.as_ref().is_some_and(|name| !name.is_empty()),
                "cluster is not set; with [coordinator], put cluster = \"NAME\" at the top of the file"
            );
            ensure!(
                address.rsplit_once(':').is_some_and(|(host, port)| {
                    !host.is_empty() && !host.contains('/') && port.parse::<u16>().is_ok()
                }),
                "coordinator.address is {address:?}; write it as HOST:PORT"
            );
        }
        if let Some(Queue { url }) = &self.queue {
            let plain = url.replace(INSTANCE_PLACEHOLDER, "");
            ensure!(
                !plain.contains(['{', '}']) && Url::parse(&plain).is_ok_and(|url| url.has_host()),
                "queue.url is {url:?}; give the queue's URL, in which only {{instance_id}} is filled in"
            );
        }
        ensure!(
            !self.notices.ignore.contains(&NoticeKind::Unknown),
            "notices.ignore names an unknown kind; choose from spot-interruption, rebalance, state-change, \
             capacity-reservation-interruption, scheduled-maintenance, asg-terminate and asg-launch"
        );
        if let Some(code) =
            self.maintenance.lead_times.keys().find(|code| !MAINTENANCE_CODES.contains(&&***code))
        {
            bail!(
                "maintenance.lead_times has the unknown code {code:?}; choose from {}",
                MAINTENANCE_CODES.join(", ")
            );
        }
        for (key, period) in [
            ("lifecycle.heartbeat_interval", self.lifecycle.heartbeat_interval),
            ("lifecycle.timeout", self.lifecycle.timeout),
            ("drain.command_timeout", self.drain.command_timeout),
        ] {
            ensure!(period.0.as_secs() >= 1, "{key} is {period}; make it at least 1s");
        }
        self.webhook.as_ref().map_or(Ok(()), WebhookConfig::check)
    }

    /// The forced notices for which no pod is to be evicted, so that a coordinator evicts none either.
    pub fn keeps_pods_for(&self) -> Vec<NoticeKind> {
        let forced = [
            NoticeKind::SpotInterruption,
            NoticeKind::StateChange,
            NoticeKind::CapacityReservationInterruption,
        ];
        let is_waived = |kind: &_| self.drain.cordon_only || self.notices.ignore.contains(kind);
        forced.into_iter().filter(is_waived).collect()
    }

    /// How long before maintenance with this code the drain starts.
    pub fn lead_time(&self, code: Option<&str>) -> SignedDuration {
        let set = code.and_then(|code| self.maintenance.lead_times.get(code));
        match (set, code) {
            (Some(lead_time), _) => lead_time.0,
            // The hardware is failing, so waiting for the date is a gamble. A coordinator replaces
            // such a node itself, within the pool's budgets.
            (None, Some("instance-retirement" | "instance-stop")) if self.coordinator.is_none() => {
                SignedDuration::from_hours(30 * 24)
            }
            (None, _) => self.maintenance.lead_time.0,
        }
    }
}

fn hidden<S: Serializer>(_: &impl Sized, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str("(not shown)")
}
