//! drover-coordinator: observes the cluster and EC2, has the planner decide, and acts.
//!
//! All that must outlive the process is in Kubernetes. When anything goes wrong beyond a retry, or
//! leadership is in doubt, it exits, and the next one carries on from what it observes.

mod agents;
mod cache;
mod context;
mod events;
mod executor;
mod metrics;
mod reconcile;
mod reply;
mod run;
mod watch;

pub use run::main;
// For the simulation.
#[doc(hidden)]
pub use {
    agents::Agents,
    reconcile::{Dependencies, Reconciler},
    run::leader_election::Leadership,
};
