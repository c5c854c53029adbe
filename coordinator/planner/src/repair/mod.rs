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
mod preflight;
mod silence;
mod unhealthy;

pub(crate) use devices::{mark_device_fault, missing_device};
pub use preflight::{Preflight, preflight};
pub(crate) use silence::death;
pub(crate) use unhealthy::{UnhealthyNodes, is_under_repair};
