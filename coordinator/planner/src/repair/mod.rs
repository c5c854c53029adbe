//! What the agents' reports lead to: the check that a new node must pass, and repair.
//!
//! ```text
//! fault -> close, find room, drain -+-> reboot -> healthy: back in service
//!                                   |     '-----> not back, or faulty again -.
//!                                   '-> terminate <--------------------------'
//! ```
//!
//! A repair is a departure, so it drains like any other. A probe that cannot see starts none, and
//! silence starts one only with a second witness or after a long time.

mod devices;
mod gate;
mod health;
mod silence;
mod steps;
#[cfg(test)]
mod tests;
mod triage;

pub(crate) use devices::{mark_device_fault, missing_device};
pub use gate::{Gate, gate};
pub use health::{AgentHealth, Devices, Fault, Remedy};
pub(crate) use silence::death;
pub use steps::is_reboot;
pub(crate) use steps::{reboot, reconsider, start};
pub(crate) use triage::Triage;

/// The reason of a departure that ends with the instance's termination.
pub const UNHEALTHY: &str = "Unhealthy";
/// The reason of a departure that ends with a reboot, after which the node stays.
pub const REBOOT: &str = "Reboot";
