//! What the agents' reports lead to: the check that a new node must pass, and repair.
//!
//! ```text
//! fault -> close, find room, drain -+-> reboot -> healthy: back in service
//!                                   |     '-----> not back, or faulty again -.
//!                                   '-> terminate <--------------------------'
//! ```
//!
//! A repair is a departure, so it drains like any other. Only a fault that was seen starts one:
//! an agent or a kubelet that is silent, or a probe that cannot see, does not.

mod gate;
mod health;
mod steps;
#[cfg(test)]
mod tests;
mod triage;

pub use gate::{Gate, gate};
pub use health::{AgentHealth, Devices, Fault, Remedy};
pub use steps::is_reboot;
pub(crate) use steps::{reboot, reconsider, start};
pub(crate) use triage::Triage;

/// The reason of a departure that ends with the instance's termination.
pub const UNHEALTHY: &str = "Unhealthy";
/// The reason of a departure that ends with a reboot, after which the node stays.
pub const REBOOT: &str = "Reboot";
