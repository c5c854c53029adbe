//! Every decision that drover makes, as functions of a [`Snapshot`] and the time.
//!
//! [`plan`] lists the steps, and docs/architecture.md shows the layers. Nothing here reads a clock or
//! touches a network, and the same input gives the same plan.

pub mod agent_upgrade;
mod binpack;
mod bitset;
pub mod budget_schedule;
pub mod cluster;
mod consolidation;
pub mod disruption;
pub mod feedback;
pub mod forecast;
mod lifecycle;
mod memory;
mod object_status;
pub mod output;
mod pacing;
mod plan;
mod pool_status;
pub mod pricing;
mod provisioning;
pub mod reason;
pub mod repair;
pub mod revisions;
pub mod scheduling;
pub mod snapshot;
pub mod state;
#[cfg(test)]
mod tests;
mod warm;

pub use drover_cloud::{catalog, class, outage};
pub use lifecycle::{instances_in_doubt, is_reboot};
pub use memory::Memory;
pub use output::{Plan, WaitingOn};
pub use pacing::CONCURRENT_ACTIONS;
pub use plan::{plan, search_for_savings};
pub use snapshot::Snapshot;
