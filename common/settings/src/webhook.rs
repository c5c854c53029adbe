//! The headers and the template of a webhook.
//!
//! A template is text with `{{ .Field }}` in it, under aws-node-termination-handler's field names.

use anyhow::{Context, Result, anyhow, ensure};
use http::header::{CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde::Deserialize;
use serde::de::IntoDeserializer;
use serde::de::value::Error;

use crate::WebhookConfig;

/// What a template can name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
pub enum Field {
    AccountId,
    AvailabilityZone,
    Cluster,
    Description,
    EventID,
    InstanceID,
    InstanceType,
    Kind,
    LocalHostname,
    LocalIP,
    NodeName,
    Outcome,
    Pods,
    ProviderID,
    Region,
    StartTime,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Piece {
    Text(String),
    Field(Field),
}

impl WebhookConfig {
    pub(crate) fn check(&self) -> Result<()> {
        ensure!(
            matches!(self.url.scheme(), "http" | "https"),
            "webhook.url must start with https:// or http://"
        );
        self.header_map()?;
        self.pieces().map(drop)
    }

    pub fn header_map(&self) -> Result<HeaderMap> {
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in &self.headers {
            let bad =
                || format!("webhook.headers: {name:?} or its value is not valid in an HTTP header");
            let name: HeaderName = name.parse().with_context(bad)?;
            headers.insert(name, value.parse().with_context(bad)?);
        }
        Ok(headers)
    }

    /// `None` without a template.
    pub fn pieces(&self) -> Result<Option<Vec<Piece>>> {
        self.template.as_deref().map(parse).transpose().context("webhook.template is unusable")
    }
}

fn parse(mut template: &str) -> Result<Vec<Piece>> {
    let mut pieces = Vec::new();
    while let Some((text, rest)) = template.split_once("{{") {
        let (inside, rest) = rest.split_once("}}").context("a {{ has no matching }}")?;
        let name = inside.trim().strip_prefix('.').unwrap_or_default();
        let field = Field::deserialize(name.into_deserializer()).map_err(|error: Error| {
            anyhow!("{{{{{inside}}}}} is not supported; write {{{{ .Field }}}} ({error})")
        })?;
        pieces.extend([Piece::Text(text.to_owned()), Piece::Field(field)]);
        template = rest;
    }
    pieces.push(Piece::Text(template.to_owned()));
    Ok(pieces)
}
