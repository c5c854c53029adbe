//! What the agents' reports lead to: the check that a new node must pass, and repair.
//!
//! Only a fault that was seen leads to anything destructive. An agent that is silent, or that
//! cannot probe, does not.

mod gate;
mod health;

pub use gate::{Gate, gate};
pub use health::{AgentHealth, Devices, Fault, Remedy};
