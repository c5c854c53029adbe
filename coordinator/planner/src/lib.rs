//! Every decision that drover makes, as functions of a [`Snapshot`] and the time.
//!
//! [`plan`] is the whole of it: [`schedule`] finds room for pods, and the lifecycle follows each
//! node from launch to termination. Nothing here reads a clock or touches a network, and the same
//! input gives the same plan.

pub mod batcher;
mod binpack;
mod bitset;
pub mod budget_schedule;
pub mod cluster;
pub mod consolidation;
pub mod disruption;
pub mod feedback;
pub mod forecast;
mod lifecycle;
pub mod output;
mod plan;
mod pool_status;
mod provisioning;
pub mod reason;
pub mod repair;
pub mod revisions;
pub mod scheduling;
pub mod snapshot;
pub mod state;
#[cfg(test)]
mod tests;
pub mod warm;

pub use drover_cloud::{catalog, class, outage};
pub use lifecycle::{instances_in_doubt, is_reboot};
pub use output::{Plan, WaitingOn};
pub use plan::plan;
pub use snapshot::Snapshot;
