//! What a provider says of instances and launches.

use std::fmt;
use std::time::Duration;

use drover_api::CapacityType;
use jiff::Timestamp;

use crate::outage::Scope;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceState {
    Pending,
    Running,
    Stopping,
    Stopped,
    ShuttingDown,
    Terminated,
}

/// An instance as the cloud lists it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    pub id: String,
    pub state: InstanceState,
    /// Why it last stopped or was terminated, in the cloud's words.
    pub state_reason: Option<String>,
    pub instance_type: String,
    pub zone: String,
    pub subnet_id: String,
    pub capacity_type: CapacityType,
    pub capacity_reservation_id: Option<String>,
    pub image_id: String,
    /// When it last started.
    pub launch_time: Timestamp,
    pub pool: Option<String>,
    /// The client token of the launch that made it.
    pub token: Option<String>,
    /// While it is in a warm pool, the fingerprint that it was launched with.
    pub warm: Option<String>,
}

/// What an agent's proof of identity is checked against.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub instance: Instance,
    pub account: String,
    /// The names of the roles in its identity.
    pub roles: Vec<String>,
    /// Whether drover launched it for this cluster.
    pub managed: bool,
}

/// What the cloud says is about to happen to an instance.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Notices {
    /// None if the cloud does not list it.
    pub state: Option<InstanceState>,
    /// Whether it is stopping or ending. A warm instance is meant to be stopped, even once a claim has it.
    pub going: bool,
    /// Whether its spot request is marked for interruption.
    pub spot_interruption: bool,
    pub scheduled: Vec<ScheduledEvent>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ScheduledEvent {
    /// Such as `instance-retirement` or `system-reboot`.
    pub code: String,
    pub not_before: Option<Timestamp>,
}

/// What the cloud's status checks and scheduled events say of an instance.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Status {
    pub id: String,
    /// Whether the check of its host, of its system or of its volumes fails.
    pub is_impaired: bool,
    pub scheduled: Vec<ScheduledEvent>,
}

/// The cloud's definite answer. It can have fewer instances than were asked for, and failures beside a full count.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct LaunchResult {
    /// By id.
    pub instances: Vec<Launched>,
    pub failures: Vec<Failure>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Launched {
    pub id: String,
    pub instance_type: String,
    pub zone: String,
    pub subnet_id: String,
    pub image_id: String,
    pub capacity_type: CapacityType,
}

/// A definite reason why instances were not launched.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The cloud's error code, or a word of drover's in the same style.
    pub code: String,
    pub message: String,
    /// What to plan around. With none, the same launch is worth trying again under a new token.
    pub outage: Option<Scope>,
    /// How long the outage lasts, or how long to wait before trying again.
    pub retry_after: Duration,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.code, self.message)
    }
}

impl std::error::Error for Failure {}

impl From<Instance> for Launched {
    fn from(it: Instance) -> Self {
        let Instance { id, instance_type, zone, subnet_id, image_id, capacity_type, .. } = it;
        Self { id, instance_type, zone, subnet_id, image_id, capacity_type }
    }
}
