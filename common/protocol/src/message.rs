//! The requests that each side may make, and their replies.
//!
//! Status and orders are whole states, never changes, so either can be repeated or lost.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Notice, NoticeKind, enrolment, report::Report};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum AgentRequest {
    /// Asks where the proof of identity will be sent, as the signature covers the host.
    Challenge,
    Enrol {
        /// A PEM certificate request. Only its key is used.
        csr: String,
        proof: enrolment::Proof,
    },
    /// Answered with `Accepted` once the notices in it are durably recorded.
    Status(Box<AgentStatus>),
    /// Passes on what the queue said about another instance.
    Relay { notice: Box<Notice> },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum CoordinatorReply {
    Challenge(enrolment::Sts),
    Enrolled {
        /// PEM.
        certificate: String,
        valid_seconds: u64,
    },
    Accepted,
    Relayed {
        disposition: Disposition,
    },
    Refused {
        reason: String,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum CoordinatorRequest {
    Orders(Orders),
    /// Another agent claims this. The agent acts only if its metadata service agrees.
    Confirm {
        notice: Notice,
    },
    /// The coordinator has this from AWS. The agent journals it and acts.
    Deliver {
        notice: Notice,
    },
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "kebab-case", rename_all_fields = "camelCase")]
pub enum AgentReply {
    Accepted,
    /// The notice as the agent's own metadata service gives it.
    Confirmed {
        notice: Box<Notice>,
    },
    /// The metadata service does not show the event, or cannot show its kind.
    Unconfirmed,
    Refused {
        reason: String,
    },
    #[serde(other)]
    Unknown,
}

/// What became of a notice, and so what to do with the queue message that carried it.
/// A message with several notices takes the greatest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Disposition {
    /// It is stored durably.
    Recorded,
    /// The instance is not this cluster's, or not yet.
    Foreign,
    /// Neither the instance nor AWS bears it out, or not yet.
    Unconfirmed,
    /// It could not be handed over.
    #[serde(other)]
    Retry,
}

/// All that an agent has to say about its node. Sent when it changes, and as a heartbeat.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct AgentStatus {
    pub version: String,
    /// Absent until the Node has registered.
    pub node_name: Option<String>,
    /// The generation of the orders in force.
    pub generation: u64,
    /// Its own instance's notices, recently withdrawn ones included.
    pub notices: Vec<Notice>,
    pub drain: Option<DrainStatus>,
    /// Since when the metadata service has not answered, so that notices may be missed.
    pub blind_since: Option<Timestamp>,
    /// The URL of the queue that it shares with other agents, and reads when told to.
    pub shared_queue: Option<String>,
    /// Its last attempt to read the queue failed.
    pub queue_failing: bool,
    /// The kinds of forced notice for which its owner has told it to evict nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub keeps_pods_for: Vec<NoticeKind>,
    pub report: Report,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct DrainStatus {
    pub phase: DrainPhase,
    pub reason: String,
    #[serde(default)]
    pub pods_left: u32,
    /// What holds the drain up, in words.
    #[serde(default)]
    pub waiting_on: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DrainPhase {
    /// The agent keeps pods off the node, and evicts none.
    Cordoned,
    Evicting,
    Drained,
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Orders {
    /// Grows with every change. Streams overtake each other, so an older one is ignored.
    pub generation: u64,
    pub read_queue: bool,
}
