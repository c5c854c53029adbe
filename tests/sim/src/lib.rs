//! Weeks of a cluster's life from a seed, on a virtual clock, with the promises checked at every
//! effect. See docs/reliability.md.
//!
//! Real: the coordinator's watches, store, rounds, planner and executor, the drain code, and the
//! agent's state machine. Simulated: the API server, Kubernetes' controllers, EC2, the queue and
//! the link. Everything runs on one thread, and all chance comes from the seed.

mod agent;
mod api;
mod controllers;
mod daemon_sets;
mod ec2;
mod faults;
mod leader;
mod life;
mod promises;
mod scenario;
mod story;
#[cfg(test)]
mod tests;
mod volumes;
mod world;

use std::collections::BTreeMap;

pub use promises::Broken;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// The first promise that was broken.
    pub broken: Option<Broken>,
    /// Of every change and its time. Two runs with the same digest did the same.
    pub digest: u64,
    /// How often each kind of thing happened.
    pub tally: BTreeMap<String, u64>,
}

pub fn run(seed: u64) -> std::io::Result<Outcome> {
    // The coordinator draws names and tokens from this thread's generator.
    fastrand::seed(seed);
    Ok(virtual_time()?.block_on(life::live(seed)))
}

fn virtual_time() -> std::io::Result<tokio::runtime::Runtime> {
    tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build()
}
