//! Takes aws-node-termination-handler's environment variables, so that its users keep their settings.
//!
//! A variable that is set either changes the configuration or is named in a remark.

use std::{
    fmt::Display,
    net::{Ipv4Addr, SocketAddr},
    str::FromStr,
};

use anyhow::{Context, Result, anyhow, bail};
use drover_protocol::NoticeKind;
use jiff::SignedDuration;

use super::{Config, Level, OnRebalance, Period, Queue, WebhookConfig, read_text};

const TAINTS: &str = "a node may not taint itself; it is cordoned";
const OWN_NODE: &str = "each agent acts on its own node only";
const FIXED: &str = "the agent has no such setting";

/// Each with the value, if any, that asks for what the agent does anyway, and why others are not taken.
const NOT_TAKEN: &[(&str, &str, &str)] = &[
    ("TAINT_NODE", "false", TAINTS),
    ("TAINT_EFFECT", "NoSchedule", TAINTS),
    ("ENABLE_OUT_OF_SERVICE_TAINT", "false", TAINTS),
    ("IGNORE_DAEMON_SETS", "true", "DaemonSet pods always stay"),
    ("DELETE_LOCAL_DATA", "true", "pods with emptyDir volumes are evicted like any other"),
    ("NODE_TERMINATION_GRACE_PERIOD", "", "see maintenance.lead_time and lifecycle.timeout"),
    ("GRACE_PERIOD", "", "use POD_TERMINATION_GRACE_PERIOD"),
    (
        "COMPLETE_LIFECYCLE_ACTION_DELAY_SECONDS",
        "-1",
        "a hook completes once volumes have detached",
    ),
    ("USE_APISERVER_CACHE", "false", "pods are always listed afresh"),
    ("WORKERS", "", OWN_NODE),
    ("CHECK_TAG_BEFORE_DRAINING", "false", OWN_NODE),
    ("CHECK_ASG_TAG_BEFORE_DRAINING", "false", OWN_NODE),
    ("MANAGED_TAG", "", OWN_NODE),
    ("MANAGED_ASG_TAG", "", OWN_NODE),
    ("USE_PROVIDER_ID", "true", OWN_NODE),
    ("DELETE_SQS_MSG_IF_NODE_NOT_FOUND", "false", OWN_NODE),
    ("SQS_MSG_VISIBILITY_TIMEOUT_SEC", "", FIXED),
    ("METADATA_TRIES", "", "the metadata service is retried without end"),
    ("KUBE_API_QPS", "", FIXED),
    ("KUBE_API_BURST", "", FIXED),
    ("UPTIME_FROM_FILE", "", "a reboot is told by the boot id"),
    ("LOG_FORMAT_VERSION", "", FIXED),
    ("PROBES_SERVER_ENDPOINT", "/healthz", "the path is /healthz"),
    ("KUBERNETES_EVENTS_EXTRA_ANNOTATIONS", "", FIXED),
];

struct Variables<'a>(&'a dyn Fn(&str) -> Option<String>);

pub(super) fn apply(
    config: &mut Config,
    lookup: &dyn Fn(&str) -> Option<String>,
) -> Result<Vec<String>> {
    let variables = Variables(lookup);
    variables.sources(config)?;
    variables.drain(config)?;
    variables.places(config)?;
    variables.webhook(config)?;
    variables.output(config)?;
    let remark = |(name, harmless, why): &(&str, &str, &str)| {
        let value = variables.text(name).filter(|value| !value.eq_ignore_ascii_case(harmless))?;
        Some(format!("{name}={value} has no effect: {why}"))
    };
    Ok(NOT_TAKEN.iter().filter_map(remark).collect())
}

impl Variables<'_> {
    fn sources(&self, config: &mut Config) -> Result<()> {
        let queue_mode = self.flag("ENABLE_SQS_TERMINATION_DRAINING")?;
        if let Some(url) = self.text("QUEUE_URL") {
            config.queue = Some(Queue { url });
        }
        match queue_mode {
            Some(false) => config.queue = None,
            Some(true) if config.queue.is_none() => {
                bail!("ENABLE_SQS_TERMINATION_DRAINING needs QUEUE_URL")
            }
            _ => {}
        }
        for (name, kind) in [
            ("ENABLE_SPOT_INTERRUPTION_DRAINING", NoticeKind::SpotInterruption),
            ("ENABLE_SCHEDULED_EVENT_DRAINING", NoticeKind::ScheduledMaintenance),
            ("ENABLE_ASG_LIFECYCLE_DRAINING", NoticeKind::AsgTerminate),
        ] {
            // In queue mode these switch off only the polling, and the events are still handled.
            if let Some(enabled) = self.flag(name)?.filter(|_| queue_mode != Some(true)) {
                config.notices.ignore.retain(|ignored| *ignored != kind);
                config.notices.ignore.extend((!enabled).then_some(kind));
            }
        }
        match (self.flag("ENABLE_REBALANCE_DRAINING")?, self.flag("ENABLE_REBALANCE_MONITORING")?) {
            (Some(true), _) => config.notices.rebalance = OnRebalance::Drain,
            (_, Some(true)) => config.notices.rebalance = OnRebalance::Cordon,
            (None, None) => {}
            _ => config.notices.rebalance = OnRebalance::Ignore,
        }
        Ok(())
    }

    fn drain(&self, config: &mut Config) -> Result<()> {
        set(&mut config.dry_run, self.flag("DRY_RUN")?);
        set(&mut config.drain.cordon_only, self.flag("CORDON_ONLY")?);
        set(
            &mut config.drain.exclude_from_load_balancers,
            self.flag("EXCLUDE_FROM_LOAD_BALANCERS")?,
        );
        set(
            &mut config.drain.max_grace_period,
            self.seconds("POD_TERMINATION_GRACE_PERIOD")?.map(Some),
        );
        set(&mut config.lifecycle.heartbeat_interval, self.seconds("HEARTBEAT_INTERVAL")?);
        set(&mut config.lifecycle.timeout, self.seconds("HEARTBEAT_UNTIL")?);
        Ok(())
    }

    fn places(&self, config: &mut Config) -> Result<()> {
        if let Some(name) = self.text("NODE_NAME") {
            let kubernetes = &mut config.kubernetes;
            kubernetes.node_name = Some(name);
            kubernetes.in_cluster |= self.text("KUBERNETES_SERVICE_HOST").is_some()
                && kubernetes.kubeconfig == super::Kubernetes::default().kubeconfig;
        }
        set(&mut config.aws.region, self.text("AWS_REGION").map(Some));
        set(&mut config.aws.endpoint, self.parsed("AWS_ENDPOINT")?.map(Some));
        set(&mut config.aws.metadata_endpoint, self.parsed("INSTANCE_METADATA_URL")?.map(Some));
        Ok(())
    }

    fn webhook(&self, config: &mut Config) -> Result<()> {
        if let Some(url) = self.parsed("WEBHOOK_URL")? {
            config.webhook = Some(match config.webhook.take() {
                Some(webhook) => WebhookConfig { url, ..webhook },
                None => {
                    WebhookConfig { url, headers: Default::default(), template: None, proxy: None }
                }
            });
        }
        let Some(webhook) = &mut config.webhook else {
            return Ok(());
        };
        if let Some(headers) = self.text("WEBHOOK_HEADERS") {
            webhook.headers = serde_json::from_str(&headers)
                .context("WEBHOOK_HEADERS must be a JSON object of strings")?;
        }
        set(&mut webhook.proxy, self.parsed("WEBHOOK_PROXY")?.map(Some));
        set(&mut webhook.template, self.text("WEBHOOK_TEMPLATE").map(Some));
        if let Some(path) = self.text("WEBHOOK_TEMPLATE_FILE") {
            let template = read_text(path.as_ref())
                .with_context(|| format!("cannot use WEBHOOK_TEMPLATE_FILE {path}"))?;
            webhook.template = Some(template.trim_start_matches('\u{feff}').to_owned());
        }
        Ok(())
    }

    fn output(&self, config: &mut Config) -> Result<()> {
        set(&mut config.kubernetes.events, self.flag("EMIT_KUBERNETES_EVENTS")?);
        set(&mut config.log.json, self.flag("JSON_LOGGING")?);
        set(&mut config.http.listen, self.server("PROMETHEUS", 9092)?);
        set(&mut config.http.health_listen, self.server("PROBES", 8080)?);
        if let Some(level) = self.text("LOG_LEVEL") {
            config.log.level = match &*level.to_ascii_lowercase() {
                "debug" => Level::Debug,
                "info" => Level::Info,
                "warn" | "warning" => Level::Warn,
                "error" => Level::Error,
                _ => bail!("LOG_LEVEL is {level:?}; choose debug, info, warn or error"),
            };
        }
        Ok(())
    }

    fn server(&self, name: &str, default_port: u16) -> Result<Option<Option<SocketAddr>>> {
        let port = self.parsed(&format!("{name}_SERVER_PORT"))?.unwrap_or(default_port);
        let enabled = self.flag(&format!("ENABLE_{name}_SERVER"))?;
        Ok(enabled.map(|enabled| enabled.then_some((Ipv4Addr::UNSPECIFIED, port).into())))
    }

    /// Helm sets many variables to the empty string.
    fn text(&self, name: &str) -> Option<String> {
        (self.0)(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    fn parsed<T: FromStr<Err: Display>>(&self, name: &str) -> Result<Option<T>> {
        let value = self.text(name).map(|value| value.parse()).transpose();
        value.map_err(|error| anyhow!("{name} is unusable: {error}"))
    }

    fn flag(&self, name: &str) -> Result<Option<bool>> {
        match self.text(name).map(|value| value.to_ascii_lowercase()).as_deref() {
            None => Ok(None),
            Some("true" | "t" | "1") => Ok(Some(true)),
            Some("false" | "f" | "0") => Ok(Some(false)),
            Some(other) => bail!("{name} is {other:?}; make it true or false"),
        }
    }

    /// A negative number means "not set".
    fn seconds(&self, name: &str) -> Result<Option<Period>> {
        let seconds = self.parsed::<i32>(name)?.filter(|seconds| *seconds >= 0);
        Ok(seconds.map(|seconds| Period(SignedDuration::from_secs(seconds.into()))))
    }
}

fn set<T>(setting: &mut T, value: Option<T>) {
    if let Some(value) = value {
        *setting = value;
    }
}
