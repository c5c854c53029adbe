//! Probes a node's hardware and host, and judges what it finds.
//!
//! ```text
//! probes -> observations -> ledger -> status -> report, conditions, events, metrics
//! ```
//!
//! Probes do the I/O, under the host root and within a deadline. Everything after them is pure.
//! What cannot be probed is unknown, which is neither healthy nor a fault, and a machine that
//! merely lacks a device or a daemon has no verdict on it at all.

mod efa;
mod findings;
mod gpu;
mod host;
mod kernel;
mod metrics;
mod monitor;
mod neuron;
mod observation;
mod pci;
mod plugin;
mod probe;
mod recent;
mod root;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod text;

pub use config::Config;
use drover_settings::{health as config, reason};
pub use gpu::{NvmlCommand, serve_nvml};
pub use monitor::Monitor;
pub use status::{Condition, Event, Status};
