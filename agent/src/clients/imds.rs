//! The instance metadata service, version 2.
//!
//! Only a 404 means that there is no event. Any other failure means that we do not know.

use std::{sync::Mutex, time::Duration};

use anyhow::{Context, Result, bail};
use drover_interruption::parse_time;
use drover_interruption::sdk;
use drover_protocol::{InstanceId, Notice, NoticeKind};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::Value;

const TIMEOUT: Duration = Duration::from_secs(2);
/// The most allowed. An expired token is answered with 401, and then replaced.
const TOKEN_SECONDS: &str = "21600";

pub(crate) struct Imds {
    http: reqwest::Client,
    endpoint: String,
    token: Mutex<Option<String>>,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Identity {
    pub instance_id: InstanceId,
    pub region: String,
    #[serde(default)]
    pub account_id: String,
    #[serde(default)]
    pub availability_zone: String,
    #[serde(default)]
    pub instance_type: String,
    #[serde(default)]
    pub private_ip: Option<String>,
    #[serde(skip)]
    pub local_hostname: String,
}

pub(crate) fn endpoint(configured: Option<&url::Url>) -> Result<String> {
    let mut machine = sdk::Machine::observe();
    machine.endpoint = configured.map(ToString::to_string).or(machine.endpoint);
    sdk::metadata_endpoint(&machine).context(
        "this machine is not an EC2 instance, or AWS_EC2_METADATA_DISABLED is set; to use a stand-in \
         for the metadata service, set AWS_EC2_METADATA_SERVICE_ENDPOINT",
    )
}

impl Imds {
    pub(crate) fn new(endpoint: String) -> Result<Self> {
        let builder = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(TIMEOUT);
        let http = builder.redirect(reqwest::redirect::Policy::none()).build()?;
        Ok(Self { http, endpoint, token: Mutex::new(None) })
    }

    pub(crate) async fn identity(&self) -> Result<Identity> {
        let document = self.get("dynamic/instance-identity/document").await?;
        let document = document.context("it has no instance identity document")?;
        let identity: Identity =
            serde_json::from_str(&document).context("its identity document is unreadable")?;
        let local_hostname = self.get("meta-data/local-hostname").await?.unwrap_or_default();
        Ok(Identity { local_hostname, ..identity })
    }

    pub(crate) async fn user_data(&self) -> Result<String> {
        self.get("user-data").await?.context("the instance has none")
    }

    /// Every notice of this kind that stands now, or `None` if the service cannot tell.
    /// `in_service` says that the instance has served, so that a warm pool is not its starting point.
    pub(crate) async fn notices(
        &self,
        kind: NoticeKind,
        instance: &InstanceId,
        in_service: bool,
    ) -> Result<Option<Vec<Notice>>> {
        let path = match kind {
            NoticeKind::SpotInterruption => "meta-data/spot/instance-action",
            NoticeKind::Rebalance => "meta-data/events/recommendations/rebalance",
            NoticeKind::ScheduledMaintenance => "meta-data/events/maintenance/scheduled",
            NoticeKind::AsgTerminate => "meta-data/autoscaling/target-lifecycle-state",
            _ => return Ok(None),
        };
        match self.get(path).await? {
            Some(body) => parse(Notice::new(kind, instance.clone()), &body, in_service),
            None => Ok(Some(Vec::new())),
        }
    }

    async fn get(&self, path: &str) -> Result<Option<String>> {
        let cached = self.token.lock().ok().and_then(|token| token.clone());
        let mut reply = self.request(path, cached).await?;
        if reply.status() == StatusCode::UNAUTHORIZED {
            reply = self.request(path, None).await?;
        }
        let status = reply.status();
        // Read to the end in every case, so that the connection can be used again.
        let body = reply.text().await?;
        match status {
            StatusCode::OK => Ok(Some(body)),
            StatusCode::NOT_FOUND => Ok(None),
            _ => bail!("it answered {status} for {path}"),
        }
    }

    async fn request(&self, path: &str, token: Option<String>) -> Result<reqwest::Response> {
        let token = match token {
            Some(token) => token,
            None => self.new_token().await.context("it gave no token")?,
        };
        let request = self.http.get(format!("{}/latest/{path}", self.endpoint));
        Ok(request.header("x-aws-ec2-metadata-token", token).send().await?)
    }

    async fn new_token(&self) -> Result<String> {
        let request = self.http.put(format!("{}/latest/api/token", self.endpoint));
        let request = request.header("x-aws-ec2-metadata-token-ttl-seconds", TOKEN_SECONDS);
        let token = request.send().await?.error_for_status()?.text().await?.trim().to_owned();
        if let Ok(mut cached) = self.token.lock() {
            *cached = Some(token.clone());
        }
        Ok(token)
    }
}

fn parse(blank: Notice, body: &str, in_service: bool) -> Result<Option<Vec<Notice>>> {
    let json: Value = serde_json::from_str(body).unwrap_or_default();
    let time = |value: &Value| value.as_str().and_then(parse_time);
    let text = |value: &Value| value.as_str().map(str::to_owned);
    let notices = match blank.kind {
        NoticeKind::AsgTerminate => match body.trim() {
            state @ ("Terminated" | "Warmed:Terminated") => {
                vec![Notice { code: Some(state.into()), ..blank }]
            }
            state if state.starts_with("Warmed:") && in_service => {
                vec![Notice { code: Some(state.into()), ..blank }]
            }
            state if state.starts_with("Warmed:") => return Ok(None),
            _ => Vec::new(),
        },
        NoticeKind::ScheduledMaintenance => {
            let events = json.as_array().context("its list of maintenance events is unreadable")?;
            let active = |event: &&Value| {
                event["State"].as_str().is_none_or(|state| state.eq_ignore_ascii_case("active"))
            };
            let notice = |event: &Value| Notice {
                deadline: time(&event["NotBefore"]),
                code: text(&event["Code"]),
                event_id: text(&event["EventId"]),
                ..blank.clone()
            };
            events.iter().filter(active).map(notice).collect()
        }
        // A 200 from something that is not the metadata service must not drain the node.
        _ if !json.is_object() => bail!("its {} notice is unreadable", blank.kind),
        _ => vec![Notice {
            deadline: time(&json["time"]),
            issued: time(&json["noticeTime"]),
            code: text(&json["action"]),
            ..blank
        }],
    };
    Ok(Some(notices))
}

#[cfg(test)]
mod tests;
