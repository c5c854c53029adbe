//! Objects of drover's own kinds that cannot be decoded.

use drover_api::labels;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde::{Deserialize, Serialize};

/// An object that the API server holds and drover cannot decode.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Unreadable {
    pub kind: String,
    pub name: String,
    pub error: String,
    /// Of a claim: the token of its launch.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub launch_token: Option<String>,
}

impl Unreadable {
    pub fn new(kind: &str, metadata: &ObjectMeta, error: &str) -> Self {
        Self {
            kind: kind.to_owned(),
            name: metadata.name.clone().unwrap_or_default(),
            error: error.to_owned(),
            launch_token: metadata.labels.as_ref().and_then(|it| it.get(labels::LAUNCH)).cloned(),
        }
    }

    /// Whether it may hold a limit on the disruption of this pool's nodes.
    pub(super) fn bears_on(&self, pool: &str) -> bool {
        match self.kind.as_str() {
            "NodePool" => self.name == pool,
            "NodeRollout" => self.name.rsplit_once('-').is_none_or(|(of, _)| of == pool),
            kind => kind == "DisruptionPause",
        }
    }
}

impl std::fmt::Display for Unreadable {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { kind, name, error, .. } = self;
        write!(f, "{kind} {name} cannot be read: {error}; correct that field")
    }
}
