//! The STS request by which an agent proves which instance it is.
//!
//! The agent signs a `GetCallerIdentity` call and does not send it. It hands over the signature
//! alone, and the coordinator builds the same request from the parts fixed here. One signed header
//! ties the signature to the cluster and to the agent's key, so a copy is of no use to anyone else.

use serde::{Deserialize, Serialize};

pub const BODY: &str = "Action=GetCallerIdentity&Version=2011-06-15";
pub const CONTENT_TYPE: &str = "application/x-www-form-urlencoded";
pub const BINDING_HEADER: &str = "x-drover-binding";

/// The STS endpoint that the coordinator calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Sts {
    pub url: String,
    pub region: String,
}

/// The parts of a Signature Version 4 that only the agent can supply.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Proof {
    pub access_key_id: String,
    /// `X-Amz-Date`, as in `20310304T100000Z`.
    pub date: String,
    #[serde(default)]
    pub session_token: Option<String>,
    pub signature: String,
}

impl std::fmt::Debug for Proof {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Proof").field("date", &self.date).finish_non_exhaustive()
    }
}

/// The value of [`BINDING_HEADER`].
pub fn binding(cluster: &str, csr: &str) -> String {
    let text = format!("drover enrolment 1\0{cluster}\0{csr}");
    hex::encode(ring::digest::digest(&ring::digest::SHA256, text.as_bytes()))
}
