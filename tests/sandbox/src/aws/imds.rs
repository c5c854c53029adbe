//! One instance's metadata service, version 2 only, on a loopback port of its own.

use std::net::Ipv4Addr;

use anyhow::Result;
use axum::Router;
use axum::extract::State;
use axum::http::request::Parts;
use axum::http::{Method, StatusCode};
use axum::response::{IntoResponse, Response};
use drover_api::CapacityType;
use jiff::{SignedDuration, Timestamp};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::account::Account;
use super::autoscaling::GROUP_TAG;
use super::notices::{HISTORY, SCHEDULED};
use super::sigv4::header;
use super::wire::date;
use super::{ACCOUNT, Aws, Instance, REGION, zone_id};

const TTL_HEADER: &str = "x-aws-ec2-metadata-token-ttl-seconds";
const LONGEST_TTL: i64 = 21_600;

/// What an instance's metadata service remembers.
#[derive(Clone, Debug, Default)]
pub(super) struct Session {
    /// Part of every token, so that raising it voids them all.
    generation: u32,
    failures: Option<(StatusCode, u32)>,
}

/// A metadata service, which stops when this is dropped.
pub struct Imds {
    url: String,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

impl Imds {
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl Aws {
    /// Serves the metadata of one instance. A [`Sandbox`](crate::Sandbox) does this for each agent.
    pub async fn serve_imds(&self, id: &str) -> Result<Imds> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let router =
            Router::new().fallback(handle).with_state((self.clone(), self.instance(id)?.id));
        let server = tokio::spawn(axum::serve(listener, router).into_future());
        Ok(Imds { url, _server: AbortOnDropHandle::new(server) })
    }

    /// Makes the instance's metadata service answer 401 to every token that it has given out.
    pub fn expire_imds_tokens(&self, id: &str) -> Result<()> {
        self.lock().instance(id)?.imds.generation += 1;
        Ok(())
    }

    /// Answers the next `requests` to the instance's metadata service with `status`.
    pub fn fail_imds(&self, id: &str, status: u16, requests: u32) -> Result<()> {
        self.lock().instance(id)?.imds.failures = Some((StatusCode::from_u16(status)?, requests));
        Ok(())
    }
}

async fn handle(
    State((aws, id)): State<(Aws, String)>,
    request: Parts,
) -> Result<Response, StatusCode> {
    let account = &mut *aws.lock();
    let session = &mut account.instance(&id).map_err(|_| StatusCode::NOT_FOUND)?.imds;
    if let Some((status, left @ 1..)) = &mut session.failures {
        *left -= 1;
        return Err(*status);
    }
    let (prefix, now) = (format!("{id}.{}.", session.generation), Timestamp::now().as_second());
    if (&request.method, request.uri.path()) == (&Method::PUT, "/latest/api/token") {
        let ttl = header(&request, TTL_HEADER).and_then(|ttl| ttl.parse::<i64>().ok());
        let ttl =
            ttl.filter(|ttl| (1..=LONGEST_TTL).contains(ttl)).ok_or(StatusCode::BAD_REQUEST)?;
        return Ok(
            ([(TTL_HEADER, ttl.to_string())], format!("{prefix}{}", now + ttl)).into_response()
        );
    }
    let token = header(&request, "x-aws-ec2-metadata-token").unwrap_or_default();
    let expiry = token.strip_prefix(&prefix).and_then(|expiry| expiry.parse::<i64>().ok());
    expiry.filter(|expiry| now <= *expiry).ok_or(StatusCode::UNAUTHORIZED)?;
    let instance = account.instances.iter().find(|it| it.id == id);
    let body = instance.and_then(|instance| item(account, instance, request.uri.path()));
    body.map(IntoResponse::into_response).ok_or(StatusCode::NOT_FOUND)
}

fn item(account: &Account, instance: &Instance, path: &str) -> Option<String> {
    if path == "/latest/dynamic/instance-identity/document" {
        return Some(identity(account, instance));
    }
    if path == "/latest/user-data" {
        return Some(instance.user_data.clone()).filter(|it| !it.is_empty());
    }
    let path = path.strip_prefix("/latest/meta-data/")?;
    if let Some(notice) = instance.metadata.get(path) {
        return Some(notice.clone());
    }
    let role = account.role_of(instance);
    Some(match path {
        "ami-id" => instance.image_id.clone(),
        "instance-id" => instance.id.clone(),
        "instance-type" => instance.instance_type.clone(),
        "instance-life-cycle" if instance.capacity_type == CapacityType::Spot => "spot".into(),
        "instance-life-cycle" => "on-demand".into(),
        "hostname" | "local-hostname" => instance.node_name.clone(),
        "local-ipv4" => instance.private_ip.to_string(),
        "placement/availability-zone" => instance.zone.clone(),
        "placement/availability-zone-id" => zone_id(&instance.zone),
        "placement/region" => REGION.into(),
        "services/partition" => "aws".into(),
        "autoscaling/target-lifecycle-state" if instance.tags.contains_key(GROUP_TAG) => {
            "InService".into()
        }
        SCHEDULED | HISTORY => "[]".into(),
        "iam/security-credentials" | "iam/security-credentials/" => role?.into(),
        _ if path.strip_prefix("iam/security-credentials/") == Some(role?) => credentials(instance),
        _ => return None,
    })
}

fn identity(account: &Account, instance: &Instance) -> String {
    let image = account.images.iter().find(|image| image.id == instance.image_id);
    let document = json!({
        "accountId": ACCOUNT,
        "architecture": image.map(|image| &image.architecture),
        "availabilityZone": instance.zone,
        "imageId": instance.image_id,
        "instanceId": instance.id,
        "instanceType": instance.instance_type,
        "pendingTime": date(instance.launched_at),
        "privateIp": instance.private_ip,
        "region": REGION,
        "version": "2017-09-30",
    });
    format!("{document:#}")
}

fn credentials(instance: &Instance) -> String {
    let now = Timestamp::now();
    let document = json!({
        "Code": "Success",
        "Type": "AWS-HMAC",
        "LastUpdated": date(now),
        "AccessKeyId": instance.keys.access,
        "SecretAccessKey": instance.keys.secret,
        "Token": instance.keys.session_token,
        "Expiration": date(now + SignedDuration::from_hours(6)),
    });
    format!("{document:#}")
}
