//! Tells the outside world how a drain ended.
//!
//! A template's values are escaped for the inside of a JSON string, so none can change the body's shape.

use std::time::Duration;

use anyhow::Result;
use drover_protocol::NoticeKind;
use drover_settings::webhook::{Field, Piece};
use reqwest::header::HeaderMap;

use super::imds::Identity;
use crate::config::WebhookConfig;
use crate::state::Intent;

const TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_PAUSES: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(4)];

/// What commands and the webhook are told.
pub(crate) struct Facts {
    pub cluster: String,
    pub node: String,
    pub identity: Identity,
    pub intent: Intent,
    pub pods: Vec<String>,
    pub outcome: String,
}

#[derive(Clone)]
pub(crate) struct Webhook {
    config: WebhookConfig,
    headers: HeaderMap,
    template: Option<Vec<Piece>>,
}

impl Webhook {
    pub(crate) fn new(config: &WebhookConfig) -> Result<Self> {
        let (headers, template) = (config.header_map()?, config.pieces()?);
        Ok(Self { config: config.clone(), headers, template })
    }

    pub(crate) async fn post(&self, facts: &Facts) -> Result<()> {
        // Made on demand, as the system's certificates take memory and a webhook is rare.
        let mut client = reqwest::Client::builder().timeout(TIMEOUT);
        if let Some(proxy) = &self.config.proxy {
            client = client.proxy(reqwest::Proxy::all(proxy.clone())?);
        }
        let client = client.build()?;
        let mut pauses = RETRY_PAUSES.into_iter();
        loop {
            let request = client.post(self.config.url.clone()).headers(self.headers.clone());
            let reply = request.body(self.body(facts)).send().await;
            let Err(error) = reply.and_then(reqwest::Response::error_for_status) else {
                return Ok(());
            };
            let lasting =
                error.status().is_some_and(|status| status.is_client_error() && status != 429);
            match pauses.next() {
                Some(pause) if !lasting => tokio::time::sleep(pause).await,
                // A Slack URL is a secret.
                _ => return Err(error.without_url().into()),
            }
        }
    }

    fn body(&self, facts: &Facts) -> String {
        let Some(template) = &self.template else {
            return serde_json::json!({ "text": facts.slack_text() }).to_string();
        };
        let fill = |piece: &Piece| match piece {
            Piece::Text(text) => text.clone(),
            Piece::Field(field) => {
                let quoted = serde_json::Value::from(facts.field(*field)).to_string();
                quoted[1..quoted.len() - 1].to_owned()
            }
        };
        template.iter().map(fill).collect()
    }
}

impl Facts {
    fn field(&self, field: Field) -> String {
        let identity = &self.identity;
        match field {
            Field::AccountId => identity.account_id.clone(),
            Field::AvailabilityZone => identity.availability_zone.clone(),
            Field::Cluster => self.cluster.clone(),
            Field::Description => self.intent.reason.clone(),
            Field::EventID => self.event_id(),
            Field::InstanceID => identity.instance_id.to_string(),
            Field::InstanceType => identity.instance_type.clone(),
            Field::Kind => self.handler_kind().to_owned(),
            Field::LocalHostname => identity.local_hostname.clone(),
            Field::LocalIP => identity.private_ip.clone().unwrap_or_default(),
            Field::NodeName => self.node.clone(),
            Field::Outcome => self.outcome.clone(),
            Field::Pods => format!("[{}]", self.pods.join(" ")),
            Field::ProviderID => {
                format!("aws:///{}/{}", identity.availability_zone, identity.instance_id)
            }
            Field::Region => identity.region.clone(),
            Field::StartTime => self.deadline(),
        }
    }

    /// The environment of a pre- or post-drain command.
    pub(crate) fn variables(&self) -> Vec<(&'static str, String)> {
        vec![
            ("DROVER_NODE_NAME", self.node.clone()),
            ("DROVER_INSTANCE_ID", self.identity.instance_id.to_string()),
            ("DROVER_KIND", self.kind().map_or("other", NoticeKind::as_str).to_owned()),
            ("DROVER_REASON", self.intent.reason.clone()),
            ("DROVER_DEADLINE", self.deadline()),
        ]
    }

    fn slack_text(&self) -> String {
        let Self { cluster, node, identity, intent, outcome, .. } = self;
        let cluster = if cluster.is_empty() { String::new() } else { format!(" in {cluster}") };
        let (instance_type, zone) = (&identity.instance_type, &identity.availability_zone);
        let text = format!(
            "Node {node} ({instance_type}, {zone}){cluster} was {outcome} for {}",
            intent.reason
        );
        // Slack reads these three as markup, which can page a whole channel.
        text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
    }

    fn kind(&self) -> Option<NoticeKind> {
        self.intent.notice.as_ref().map(|notice| notice.kind)
    }

    fn deadline(&self) -> String {
        self.intent.deadline.map(|deadline| format!("{deadline:.0}")).unwrap_or_default()
    }

    fn event_id(&self) -> String {
        let given = self.intent.notice.as_ref().and_then(|notice| notice.event_id.clone());
        given.unwrap_or_else(|| {
            format!(
                "{}-{}",
                self.kind().map_or("other", NoticeKind::as_str),
                self.identity.instance_id
            )
        })
    }

    fn handler_kind(&self) -> &'static str {
        match self.kind() {
            Some(NoticeKind::SpotInterruption) => "SPOT_ITN",
            Some(NoticeKind::Rebalance) => "REBALANCE_RECOMMENDATION",
            Some(NoticeKind::StateChange) => "STATE_CHANGE",
            Some(NoticeKind::CapacityReservationInterruption) => {
                "CAPACITY_RESERVATION_INTERRUPTION"
            }
            Some(NoticeKind::ScheduledMaintenance) => "SCHEDULED_EVENT",
            Some(NoticeKind::AsgTerminate | NoticeKind::AsgLaunch) => "ASG_LIFECYCLE",
            Some(NoticeKind::Unknown) | None => "OTHER",
        }
    }
}

#[cfg(test)]
mod tests;
