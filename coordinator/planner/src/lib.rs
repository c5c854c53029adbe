//! Every decision that drover makes, as functions of a [`Snapshot`] and the time.
//!
//! [`plan`] is the whole of it: [`provision`] finds room for pods, and the lifecycle follows each
//! node from launch to termination. Nothing here reads a clock or touches a network, and the same
//! input gives the same plan.

pub mod action;
pub mod backoff;
pub mod catalog;
pub mod cluster;
pub mod disruption;
pub mod gather;
mod lifecycle;
pub mod outage;
mod plan;
mod pool_status;
pub mod provision;
pub mod reason;
pub mod refusal;
pub mod repair;
pub mod snapshot;
pub mod trends;
pub mod warm;

pub use lifecycle::WaitingOn;
pub use plan::{Plan, plan};
pub use snapshot::Snapshot;

/// For a map that is consulted for every pod, where the standard hasher is a fifth of a round.
type PodLookup<K, V> = std::collections::HashMap<K, V, foldhash::fast::RandomState>;
